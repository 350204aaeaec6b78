"""The Bayes factor between two models, and what must be true for it to mean anything."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import expit

from ..inference import EvidenceError
from ..inference.adapter import AnyModel, Potentials, as_pymc, compile_graph, is_model, read_model
from ..inference.monitor import RandomSeed, expired, seconds_left, seed_of, time_limited
from .api import log_evidence
from .checks import Checks, judge, measured
from .remote import run_sharing_time
from .result import Basis, Estimate, Evidence, Split, Verdict, with_error

# Jeffreys's scale as Trotta (2007) has it: the natural log at which each word starts.
_WEAK, _MODERATE, _STRONG = 1.0, 2.5, 5.0
_STANDARD_ERRORS = 2.0


def preference(log_bf: float, se: float = 0.0) -> int:
    """1 if the data prefer the first model, -1 if the second, and 0 if they cannot tell.

    They prefer one if the Bayes factor is more than inconclusive on Jeffreys's scale, and its
    Monte Carlo error could not have given it that sign.
    """
    clear = abs(log_bf) >= _WEAK and abs(log_bf) > _STANDARD_ERRORS * se
    return int(np.sign(log_bf)) if clear else 0


def strength_of(log_bf: float, se: float = 0.0) -> str:
    """The word on Jeffreys's scale, which is "inconclusive" wherever there is no preference."""
    if not preference(log_bf, se):
        return "inconclusive"
    return "weak" if abs(log_bf) < _MODERATE else "moderate" if abs(log_bf) < _STRONG else "strong"


def from_log(log_value: float) -> str:
    """exp(log_value) to three digits, however far past a float's range it is."""
    if abs(log_value) < 9 or not np.isfinite(log_value):
        return f"{np.exp(log_value):.4g}"
    power, fraction = divmod(log_value / np.log(10), 1)
    digits, carry = f"{10**fraction:.2e}".split("e")
    return f"{digits}e{int(power) + int(carry):+d}"


@dataclass(repr=False, eq=False)
class BayesFactor(Verdict):
    """The evidence of the first model over that of the second, as a natural log."""

    log_bf: float
    se: float
    method: str
    checks: Checks
    fits: tuple[Evidence, ...] = ()
    estimates: dict[str, Estimate] = field(default_factory=dict)
    split: Split | None = None
    prior_odds: float = 1.0
    names: tuple[str, str] = ("the first model", "the second model")

    @property
    def log_posterior_odds(self) -> float:
        return self.log_bf + float(np.log(self.prior_odds))

    @property
    def posterior_odds(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_posterior_odds))

    @property
    def probability(self) -> float:
        """Of the first model, if one of the two is true."""
        return float(expit(self.log_posterior_odds))

    @property
    def probability_se(self) -> float:
        """Half the width of the interval that one standard error of the log spans."""
        low, high = expit(self.log_posterior_odds + np.array([-self.se, self.se]))
        return float((high - low) / 2)

    @property
    def strength(self) -> str:
        word = strength_of(self.log_bf, self.se)
        return (
            word if word == "inconclusive" else f"{word} evidence for {self.names[self.log_bf < 0]}"
        )

    def _headline(self) -> str:
        odds = (
            "" if self.prior_odds == 1 else f", posterior odds {from_log(self.log_posterior_odds)}"
        )
        return (
            f"log BF = {with_error(self.log_bf, self.se)} (BF = {from_log(self.log_bf)}{odds}; "
            f"{self.strength}; {self.method})"
        )


def comparability(bases: Mapping[str, Basis]) -> Checks:
    """Raises ``EvidenceError`` where the models certainly cannot be compared."""
    (first, basis), *others = bases.items()
    checks = Checks()
    for name, other in others:
        if other.improper != basis.improper:
            odd = sorted(set(other.improper) ^ set(basis.improper))[0]
            raise EvidenceError(
                f"The improper prior {odd} is declared as shared by only one of {first} and "
                f"{name}, so its constant does not cancel. Give it a proper prior."
            )
        same, hidden = other.checksum == basis.checksum, basis.hidden_data + other.hidden_data
        if not same and (not hidden or (hidden == 2 and basis.observations == other.observations)):
            raise EvidenceError(
                f"The observed values of {first} and {name} differ ({basis.observations} and "
                f"{other.observations} values), so these are different data. Give both "
                "the same observations, in the same precision. "
                "To compare y with log y, use a distribution for y itself."
            )
        moved = same and any(
            other.orders.get(x, order) != order for x, order in basis.orders.items()
        )
        doubts = {"same order": moved, "same data": not same}
        checks += judge({x: measured(doubts[x], first=first, second=name) for x in doubts})
    return checks


def potentials_of(model: AnyModel, potentials: Potentials | None) -> Potentials:
    """The roles, among those given for several models, of the potentials that this one has."""
    names = {term.name for term in as_pymc(model).potentials}
    return {name: role for name, role in (potentials or {}).items() if name in names}


def fit_all(
    models: Mapping[str, Any],
    random_seed: RandomSeed,
    executor: Executor | None = None,
    **options: Any,
) -> dict[str, Evidence]:
    """Fit each model that is not yet a fit. Models of different data are refused first."""
    options.pop("time_limit", None)  # it is the whole call's, and already in force
    potentials = dict(options.pop("potentials", None) or {})
    if options.get("idata") is not None:
        raise ValueError("A trace belongs to one model. Pass log_evidence(model, idata=trace).")
    roles, bases, compiled = {}, {}, {}
    for name, model in models.items():
        if isinstance(model, Evidence):
            bases[name] = model.basis
            continue
        if not is_model(model):
            raise TypeError(f"Expected a model or a fit for {name}, not {type(model).__name__}.")
        roles[name] = potentials_of(model, potentials)
        compiled[name] = compile_graph(read_model(model, roles[name]))
        bases[name] = Basis.of(compiled[name])
    if roles and (unused := potentials.keys() - {term for x in roles.values() for term in x}):
        raise EvidenceError(f"potentials= names '{unused.pop()}', which none of the models has.")
    comparability(bases)
    seed = seed_of(random_seed)
    options |= {"progressbar": False} if executor else {}
    seeds = {name: [*seed, i] for i, name in enumerate(models)}
    order, timed = list(roles), seconds_left() < np.inf
    if timed:  # the cheapest go first, and leave what they do not need to the others
        order.sort(key=lambda name: compiled[name].cost * compiled[name].dimension)
    fit_one = _fit_to_send if executor and timed else log_evidence
    plain = {name: as_pymc(models[name]) for name in order}  # Bambi's cannot be sent to a worker
    jobs = [
        partial(fit_one, plain[name], potentials=roles[name], random_seed=seeds[name], **options)
        for name in order
    ]
    fitted = dict(zip(order, run_sharing_time(jobs, executor), strict=True))
    for name, fit in fitted.items():
        fit.model = fit.model or compiled[name]
    return dict(models) | fitted


def _fit_to_send(model: pm.Model, **options: Any) -> Evidence:
    """A worker sends its draws and its maximum too, so it must make them within the limit."""
    fit = log_evidence(model, **options)
    in_full = not expired()
    _ = fit.idata
    if in_full and expired():
        fit.checks += judge({"time limit": measured(1, unfinished="its draws were made")})
    _ = fit.maximum
    return fit


def checks_of(fits: Mapping[str, Evidence]) -> Checks:
    """Each fit's own checks under its name, and those of whether the fits can be compared."""
    own = Checks(check for name, fit in fits.items() for check in fit.checks.within(f"For {name}"))
    return own + comparability({name: fit.basis for name, fit in fits.items()})


def ratio_of(fits: Mapping[str, Evidence], prior_odds: float = 1.0) -> BayesFactor:
    (first, a), (second, b) = fits.items()
    if a.log_z == b.log_z == -np.inf:
        raise EvidenceError("The data are impossible under both models.")
    split = Split(*np.subtract(a.split, b.split).tolist()) if a.split and b.split else None
    method = a.method if a.method == b.method else f"{a.method} and {b.method}"
    se = 0.0 if a is b else float(np.hypot(a.se, b.se))
    return BayesFactor(
        a.log_z - b.log_z,
        se,
        method,
        checks_of(fits),
        (a, b),
        {},
        split,
        prior_odds,
        (first, second),
    )


@time_limited
def bayes_factor(
    model_a: AnyModel | Evidence,
    model_b: AnyModel | Evidence,
    method: str = "auto",
    *,
    prior_odds: float = 1.0,
    target_se: float = 0.02,
    random_seed: RandomSeed = None,
    **options: Any,
) -> BayesFactor:
    """The Bayes factor of ``model_a`` over ``model_b``, each a model or a finished fit.

    ``target_se`` is for the log Bayes factor, and ``time_limit`` for the whole call. The other
    ``options`` are those of ``log_evidence``.
    """
    if not 0 < prior_odds < np.inf:
        raise ValueError(f"prior_odds must be a positive number, not {prior_odds}.")
    models = {"the first model": model_a, "the second model": model_b}
    fits = fit_all(models, random_seed, method=method, target_se=target_se / np.sqrt(2), **options)
    return ratio_of(fits, prior_odds)
