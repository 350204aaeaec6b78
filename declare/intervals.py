"""Data that say only that a variable lay in an interval, as a censored lifetime does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.distributions.transforms import _default_transform
from pytensor.compile.mode import Mode
from scipy.special import gammaln

from .marks import likelihood_term

_SUPPORT_BY_TRANSFORM = {"log": (0.0, np.inf), "logodds": (0.0, 1.0)}


@dataclass(frozen=True, eq=False)
class Interval:
    """``count`` units like each element of the variable ``name`` lay in (``low``, ``high``]."""

    name: str
    low: NDArray
    high: NDArray
    count: NDArray
    log_ways: float  # of dealing the units of each group out to its intervals
    support: tuple[float, float]

    @property
    def one_each(self) -> bool:
        return bool((self.count == 1).all())

    def log_indicator(self, variable: Any) -> Any:
        inside = (variable > self.low) & (variable <= self.high)
        return pt.switch(inside, np.float64(self.log_ways / self.low.size), -np.inf)

    def log_mass(self, variable: Any) -> Any:
        """The log probability of each interval."""
        ends = zip((self.low, self.high), self.support, (-np.inf, np.inf), strict=True)
        low, high = (
            None if (end == limit).all() else pt.as_tensor(np.where(end == limit, absent, end))
            for end, limit, absent in ends
        )
        # Unnamed, or PyMC names each CDF, and a report would print them.
        return pt.broadcast_to(log_mass_between(unnamed(variable), low, high), self.low.shape)

    def log_likelihood(self, variable: Any) -> Any:
        """The probability of what was seen, with the variable integrated out."""
        return self.count * self.log_mass(variable) + self.log_ways / self.low.size


def unnamed(variable: Any) -> Any:
    """The variable's distribution, apart from the model."""
    copy = variable.owner.clone().outputs[variable.index]
    copy.name = None
    return copy


def log_mass_between(variable: Any, low: Any, high: Any) -> Any:
    """log P(low < variable <= high), from whichever tail keeps its digits. None is no bound."""
    if low is None and high is None:
        return pt.zeros(())
    # An infinite bound gets a harmless value, or its slope would spoil the gradient.
    ends = [(pt.isinf(x), pt.switch(pt.isinf(x), 0.5, x)) for x in (low, high) if x is not None]
    (no_low, low_at), (no_high, high_at) = ends[0], ends[-1]
    if low is None:
        return pt.switch(no_high, 0.0, pm.logcdf(variable, high_at, warn_rvs=False))
    above_low = pt.switch(no_low, 0.0, pm.logccdf(variable, low_at, warn_rvs=False))
    if high is None:
        return above_low
    in_upper_tail = above_low < np.log(0.5)
    below_low, below_high = (pm.logcdf(variable, x, warn_rvs=False) for x in (low_at, high_at))
    larger = pt.switch(in_upper_tail, above_low, below_high)
    smaller = pt.switch(in_upper_tail, pm.logccdf(variable, high_at, warn_rvs=False), below_low)
    gap = pt.switch(pt.isinf(smaller) | no_low | no_high, -700.0, smaller - larger)
    between = larger + pt.log1mexp(pt.clip(gap, -700.0, -1e-300))
    if variable.type.dtype.startswith("float"):
        # Where the two tails agree to rounding, the density at the middle does better.
        middle = pm.logp(variable, (low_at + high_at) / 2, warn_rvs=False)
        middle += pt.log(pt.maximum(high_at - low_at, 1e-300))
        agree = pt.abs(pt.exp(middle - larger) + gap) < 1e-12 * (1 - larger)
        between = pt.switch((gap > -1e-6) & agree, middle, between)
    return pt.switch(no_high, above_low, pt.switch(no_low, below_high, between))


def interval_of(term: Any) -> Interval | None:
    """What a potential of a model says, if ``observed_between`` made it."""
    return getattr(term.tag, "bayeszoo_interval", None)


def observed_between(
    variable: Any,
    low: ArrayLike = -np.inf,
    high: ArrayLike = np.inf,
    *,
    count: ArrayLike = 1,
    group: ArrayLike | None = None,
) -> Any:
    """Count it as data that ``low < variable <= high``, element by element.

    Args:
        variable: A free variable whose distribution has a CDF.
        low: Numbers, of which any may be ``-inf``.
        high: Numbers, of which any may be ``inf``.
        count: How many independent units each element stands for.
        group: A label for each element. Within a group only the number of units in each interval
            was recorded, so the likelihood has a binomial or multinomial coefficient.
    """
    model: Any = pm.modelcontext(None)
    if not any(variable is free for free in model.free_RVs):
        raise TypeError(f"observed_between takes a free variable of the model, not {variable}.")
    name = variable.name
    if variable.owner.op.ndim_supp:
        raise TypeError(f"'{name}' is multivariate, and observed_between needs a univariate CDF.")
    shape = tuple(variable.shape.eval(mode=Mode(linker="py", optimizer="fast_compile")))
    try:
        low, high, count = (
            np.broadcast_to(np.asarray(x, float), shape) for x in (low, high, count)
        )
        group = None if group is None else np.broadcast_to(group, shape)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The bounds, counts and groups of '{name}' must be plain numbers that fit its shape, "
            f"{tuple(map(int, shape))}."
        ) from error
    transform = getattr(_default_transform(variable.owner.op, variable), "name", "")
    support = _SUPPORT_BY_TRANSFORM.get(transform, (-np.inf, np.inf))
    low, high = np.maximum(low, support[0]), np.minimum(high, support[1])
    if not low.size or not (low < high).all():
        raise ValueError(
            f"Each interval of '{name}' needs low < high, inside the values that it can take. "
            "Give a value that is known exactly to an observed variable."
        )
    if not (np.isfinite(count) & (count >= 1) & (count == np.round(count))).all():
        raise ValueError(f"Each count of '{name}' must be a whole number, at least 1.")
    log_ways = 0.0 if group is None else _log_ways(name, low, high, count, group)
    interval = Interval(name, np.asarray(low), np.asarray(high), count.copy(), log_ways, support)
    try:
        log_mass = interval.log_mass(variable)
    except NotImplementedError as error:
        raise TypeError(f"PyMC has no CDF for '{name}', which observed_between needs.") from error
    # To plain PyMC an element is one unit, and the others that it stands for are integrated out.
    others = 0.0 if interval.one_each else (interval.count - 1) * log_mass
    term = likelihood_term(
        f"{model.name_of(name)}_interval", interval.log_indicator(variable) + others
    )
    term.tag.bayeszoo_interval = interval
    term.tag.shown_as = ("between", [variable, pt.as_tensor(low), pt.as_tensor(high)])
    return term


def _log_ways(name: str, low: NDArray, high: NDArray, count: NDArray, group: NDArray) -> float:
    columns = {"group": group, "low": low, "high": high, "count": count}
    frame = pd.DataFrame({label: np.ravel(column) for label, column in columns.items()})
    cells: Any = frame.groupby(["group", "low", "high"], as_index=False, dropna=False).sum()
    by_group = cells.groupby("group", dropna=False)
    if (by_group["high"].shift() > cells["low"]).any():
        raise ValueError(f"Two intervals in one group of '{name}' overlap, so they are not counts.")
    return float(gammaln(by_group["count"].sum() + 1).sum() - gammaln(cells["count"] + 1).sum())
