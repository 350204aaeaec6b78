"""All that is known about each of PyMC's families, in one table keyed on the operation's class.

A row states only what differs from the defaults of ``Family``. Those claim nothing, so a family
with no row, such as a user's own, keeps PyMC's formulas and is given no shortcut.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ....declare.neighbours import NeighbourField
from . import formulas, special
from .factors import Factors, categorical_factors, multivariate_normal_factors, normal_factors
from .incomplete import beta_tails, gamma_tails
from .special import LOG_2, Tails, hazard_tails, log_poisson

Conditional = Enum("Conditional", ["NORMAL", "GAMMA", "BETA", "DIRICHLET"])


@dataclass(frozen=True)
class Family:
    """Parameters come in PyTensor's order. A formula takes the value before them."""

    distribution: Any = None
    support: Callable[..., tuple[Any, Any]] = lambda *_: (None, None)  # None where it has no end

    # Our own formulas, where PyMC's lose their digits.
    density: Callable[..., Any] | None = None
    tails: Callable[..., Tails] | None = None
    draw: Callable[..., Any] | None = None  # where PyMC's draws can stray from the density
    natural: Callable[..., Any] = lambda *given: given  # from PyMC's parameters to those used here

    # As a prior.
    improper: bool = False
    summable: bool = False  # its values are few and have cheap bounds, so they may be summed over
    simplex: bool = False
    own_coordinates: bool = False  # its coordinates here are not those that PyMC's samplers use
    log_concave: bool = False  # wherever the parameters leave it no pole
    location: int | None = None  # the position of a parameter that moves the whole density
    widen: Callable[..., list[Any]] | None = None  # from a factor and the parameters to new ones
    # Where the density of the distance d from an end goes as d^(a - 1), the position of the
    # parameter a: for the lower end, and the upper. The distance from infinity is 1 / x.
    poles: tuple[int | None, int | None] | None = None

    # For Gibbs sampling.
    factors: Callable[..., Factors] | None = None
    conditional: Conditional | None = None  # what its full conditional may be, as a prior
    flat_between_bounds: bool = False  # its parameters are the bounds, and do nothing else

    # For printing, where a reader could mistake PyTensor's parameters for others.
    parameter_names: tuple[str, ...] = ()

    @property
    def discrete(self) -> bool:
        return issubclass(self.distribution, pm.Discrete)

    def parameters(self, given: Any) -> list[Any]:
        return [*self.natural(*(x.astype("float64") for x in given))]

    def log_density(self, x: Any, *parameters: Any) -> Any:
        assert self.density is not None
        x, (low, high) = x.astype("float64"), self.support(*parameters)
        result = self.density(x, *parameters)
        result = result if low is None else pt.switch(x < low, -np.inf, result)
        return result if high is None else pt.switch(x > high, -np.inf, result)

    def log_tails(self, x: Any, *parameters: Any) -> Tails:
        assert self.tails is not None
        x, (low, high) = x.astype("float64"), self.support(*parameters)
        if self.discrete:
            x, inside = pt.floor(x), low
            below = x < low
        else:
            below = x <= (-np.inf if low is None else low)
            inside = 0.0 if low is None else 2 * low + 1 if high is None else (low + high) / 2
        above = x >= (np.inf if high is None else high)
        # At an end of the support the formula's slope is infinite, and would spoil the gradient.
        lower, upper = self.tails(pt.switch(below | above, inside, x), *parameters)
        return (
            pt.switch(below, -np.inf, pt.switch(above, 0.0, lower)),
            pt.switch(below, 0.0, pt.switch(above, -np.inf, upper)),
        )


def _positive(*_: Any) -> tuple[Any, Any]:
    return 0.0, None


def _unit(*_: Any) -> tuple[Any, Any]:
    return 0.0, 1.0


def _up_to_first(n: Any, *_: Any) -> tuple[Any, Any]:
    return 0.0, n


def _finite(distribution: Any, support: Any, density: Any, **facts: Any) -> Family:
    """A family whose tails are sums over all its values."""

    def tails(k: Any, *parameters: Any) -> Tails:
        columns = [x[..., None] for x in parameters]
        low, high = (pt.as_tensor(end) for end in support(*columns))
        values = low + pt.arange((high - low).max() + 1)
        log_masses = pt.switch(values > high, -1e300, density(pt.minimum(values, high), *columns))
        return formulas.masked_tails(k, values, log_masses)

    return Family(distribution, support, density, tails, **facts)


def _scales(position: int, power: int = 1) -> Callable[..., list[Any]]:
    """Widen a family whose parameter at ``position`` goes as this power of its width."""
    return lambda factor, *given: [
        x * factor**power if i == position else x for i, x in enumerate(given)
    ]


def _stretches_bounds(factor: Any, lower: Any, upper: Any) -> list[Any]:
    # An amplitude or a scale keeps its bound at zero.
    pivot = pt.switch(pt.eq(lower * upper, 0), 0.0, (lower + upper) / 2)
    return [pivot + factor * (bound - pivot) for bound in (lower, upper)]


_ROWS = [
    Family(pm.Flat, improper=True, factors=lambda x: Factors(), conditional=Conditional.NORMAL),
    Family(
        pm.HalfFlat,
        _positive,
        improper=True,
        factors=lambda x: Factors(),
        conditional=Conditional.GAMMA,
    ),
    Family(
        pm.Normal,
        location=0,
        tails=lambda x, mean, sd: special.normal_tails((x - mean) / sd),
        log_concave=True,
        widen=_scales(1),
        factors=normal_factors,
        conditional=Conditional.NORMAL,
    ),
    Family(
        pm.LogNormal,
        _positive,
        tails=lambda x, mean, sd: special.normal_tails((pt.log(x) - mean) / sd),
        widen=_scales(1),
        factors=lambda x, mean, sd: normal_factors(pt.log(x), mean, sd),
    ),
    Family(
        pm.HalfNormal,
        lambda origin, sd: (origin, None),
        tails=lambda x, origin, sd: special.half_normal_tails(formulas.log_ratio(x - origin, sd)),
        log_concave=True,
        widen=_scales(1),
        factors=normal_factors,
        conditional=Conditional.GAMMA,
        parameter_names=("origin", "scale"),
    ),
    Family(pm.TruncatedNormal, log_concave=True, widen=_scales(1)),
    Family(pm.Moyal, tails=lambda x, at, s: special.half_normal_tails((at - x) / s / 2)[::-1]),
    Family(pm.SkewNormal, location=0, density=formulas.skew_normal, widen=_scales(1)),
    Family(
        pm.ExGaussian,
        density=lambda x, at, sd, nu: (
            formulas.ex_gaussian_excess((x - at) / sd, sd / nu) - pt.log(nu)
        ),
        tails=formulas.ex_gaussian_tails,
    ),
    Family(pm.Wald, lambda mean, shape, shift: (shift, None), tails=formulas.wald_tails),
    Family(pm.Rice, _positive, formulas.rice),
    Family(pm.VonMises, lambda *_: (-np.pi, np.pi), formulas.von_mises, own_coordinates=True),
    Family(
        pm.StudentT,
        location=1,
        density=formulas.student_t,
        tails=formulas.student_t_tails,
        widen=_scales(2),
    ),
    Family(
        pm.HalfStudentT,
        _positive,
        lambda x, nu, s: LOG_2 + formulas.student_t(x, nu, 0.0, s),
        formulas.half_t_tails,
        widen=_scales(1),
    ),
    Family(
        pm.SkewStudentT,
        density=formulas.skew_t,
        tails=lambda x, a, b, at, s: beta_tails(
            a, b, 2 * pt.arcsinh((x - at) / s / pt.sqrt(a + b))
        ),
    ),
    Family(pm.Cauchy, location=0, tails=formulas.cauchy_tails, widen=_scales(1)),
    Family(pm.HalfCauchy, _positive, tails=formulas.half_cauchy_tails, widen=_scales(0)),
    Family(
        pm.Laplace,
        location=0,
        tails=lambda x, at, s: special.symmetric_tails(
            x - at, -special.magnitude(x - at) / s - LOG_2
        ),
        log_concave=True,
        widen=_scales(1),
        factors=lambda x, mean, b: Factors([(-1.0, b)], [pt.abs(x - mean) / b]),
    ),
    Family(
        pm.Logistic,
        location=0,
        tails=lambda x, at, s: (-pt.softplus((at - x) / s), -pt.softplus((x - at) / s)),
        widen=_scales(1),
    ),
    Family(
        pm.Gumbel,
        location=0,
        tails=lambda x, at, s: hazard_tails((at - x) / s)[::-1],
        widen=_scales(1),
    ),
    Family(
        pm.Exponential,
        _positive,
        tails=lambda x, mean: (hazard_tails(formulas.log_ratio(x, mean))[0], -x / mean),
        log_concave=True,
        widen=_scales(0),
        factors=lambda x, mean: Factors([(-1.0, mean)], [x / mean]),
        conditional=Conditional.GAMMA,
        parameter_names=("mean",),
    ),
    Family(
        pm.Weibull,
        _positive,
        tails=lambda x, k, s: hazard_tails(k * formulas.log_ratio(x, s)),
        widen=_scales(1),
        factors=lambda x, k, scale: Factors([(k - 1, x), (-k, scale)], [(x / scale) ** k]),
        conditional=Conditional.GAMMA,
        parameter_names=("shape", "scale"),
    ),
    Family(
        pm.Pareto,
        lambda a, least: (least, None),
        lambda x, a, least: formulas.log_ratio(a, x) - a * pt.log1p((x - least) / least),
        lambda x, a, least: hazard_tails(pt.log(a * pt.log1p((x - least) / least))),
    ),
    Family(
        pm.Gamma,
        _positive,
        formulas.gamma,
        lambda x, a, s: gamma_tails(a, formulas.log_ratio(x, s)),
        log_concave=True,
        widen=_scales(1),
        poles=(0, None),
        factors=lambda x, a, scale: Factors([(a - 1, x), (-a, scale)], [x / scale]),
        conditional=Conditional.GAMMA,
        parameter_names=("shape", "scale"),
    ),
    Family(
        pm.InverseGamma,
        _positive,
        formulas.inverse_gamma,
        lambda x, a, b: gamma_tails(a, formulas.log_ratio(b, x))[::-1],
        widen=_scales(1),
        poles=(None, 0),
        factors=lambda x, a, b: Factors([(-a - 1, x), (a, b)], [b / x]),
        conditional=Conditional.GAMMA,
        parameter_names=("shape", "scale"),
    ),
    Family(
        pm.Beta,
        _unit,
        formulas.beta,
        lambda x, a, b: beta_tails(a, b, formulas.logit_of(x)),
        log_concave=True,
        widen=lambda factor, a, b: [a / factor**2, b / factor**2],
        poles=(0, 1),
        factors=lambda x, a, b: Factors([(a - 1, x), (b - 1, 1 - x)]),
        conditional=Conditional.BETA,
    ),
    Family(
        pm.Kumaraswamy,
        _unit,
        formulas.kumaraswamy,
        lambda x, a, b: hazard_tails(pt.log(b) + special.log_hazard_of(a * pt.log(x))),
    ),
    Family(
        pm.Uniform,
        lambda low, high: (low, high),
        tails=lambda x, a, b: (formulas.log_ratio(x - a, b - a), formulas.log_ratio(b - x, b - a)),
        log_concave=True,
        widen=_stretches_bounds,
        factors=lambda x, low, high: Factors(),
        flat_between_bounds=True,
    ),
    Family(pm.Triangular, lambda low, peak, high: (low, high), tails=formulas.triangular_tails),
    Family(
        pm.Bernoulli,
        _unit,
        tails=lambda k, p: (pt.log(1 - p), pt.log(p)),
        summable=True,
        factors=lambda x, p: Factors([(x, p), (1 - x, 1 - p)]),
    ),
    Family(
        pm.Binomial,
        _up_to_first,
        formulas.binomial,
        lambda k, n, p: beta_tails(k + 1, pt.maximum(n - k, 1), special.log_odds(p))[::-1],
        summable=True,
        factors=lambda x, n, p: Factors([(x, p), (n - x, 1 - p)]),
    ),
    Family(
        pm.Poisson,
        _positive,
        lambda k, mean: log_poisson(k, mean, pt.log(mean)),
        lambda k, mean: gamma_tails(k + 1, pt.log(mean))[::-1],
        factors=lambda x, mean: Factors([(x, mean)], [mean]),
    ),
    Family(
        pm.NegativeBinomial,
        _positive,
        formulas.negative_binomial,
        lambda k, n, logit: beta_tails(n, k + 1, logit),
        formulas.negative_binomial_draws,
        natural=lambda n, p: (n, special.log_odds(p)),
        factors=lambda x, n, p: Factors([(n, p), (x, 1 - p)]),
    ),
    Family(
        pm.Geometric,
        lambda p: (1.0, None),
        tails=lambda k, p: hazard_tails(pt.log(-k * pt.log1p(-p))),
        factors=lambda x, p: Factors([(1.0, p), (x - 1, 1 - p)]),
    ),
    Family(
        pm.DiscreteWeibull,
        _positive,
        formulas.discrete_weibull,
        lambda k, q, shape: hazard_tails(pt.log(-pt.log(q)) + shape * pt.log1p(k)),
    ),
    Family(
        pm.DiscreteUniform,
        lambda low, high: (low, high),
        tails=lambda k, a, b: (
            formulas.log_ratio(k - a + 1, b - a + 1),
            formulas.log_ratio(b - k, b - a + 1),
        ),
        summable=True,
    ),
    Family(
        pm.Categorical,
        lambda p: (0.0, p.shape[-1] - 1),
        tails=lambda k, p: formulas.masked_tails(k, pt.arange(p.shape[-1]), pt.log(p)),
        summable=True,
        factors=categorical_factors,
    ),
    _finite(pm.BetaBinomial, _up_to_first, formulas.beta_binomial, summable=True),
    _finite(
        pm.HyperGeometric,
        lambda good, bad, n: (pt.maximum(n - bad, 0), pt.minimum(good, n)),
        formulas.hypergeometric,
    ),
    Family(pm.Multinomial, density=formulas.multinomial, factors=lambda x, n, p: Factors([(x, p)])),
    Family(pm.DirichletMultinomial, density=formulas.dirichlet_multinomial),
    Family(
        pm.Dirichlet,
        density=formulas.dirichlet,
        simplex=True,
        widen=_scales(0, -2),
        poles=(0, None),
        factors=lambda x, a: Factors([(a - 1, x)]),
        conditional=Conditional.DIRICHLET,
    ),
    Family(pm.StickBreakingWeights, density=formulas.stick_breaking),
    Family(
        pm.MvNormal,
        widen=_scales(1, 2),
        factors=multivariate_normal_factors,
        conditional=Conditional.NORMAL,
    ),
    Family(pm.ZeroSumNormal, widen=_scales(0)),
    Family(pm.ICAR, own_coordinates=True),
    Family(pm.MvStudentT, density=formulas.multivariate_t, widen=_scales(2, 2)),
    Family(pm.Wishart, density=formulas.wishart),
    Family(NeighbourField, parameter_names=("level", "level sd", "scale", "kind", "log constant")),
]
FAMILIES: dict[type, Family] = {row.distribution.rv_type: row for row in _ROWS}


def family_of(variable: Any) -> Family:
    """A subclass may have any density, so only the exact class of the operation counts."""
    return FAMILIES.get(type(variable.owner.op), Family())
