"""Every reason to doubt a number, and the one function that judges them.

An estimator only measures: it maps the names of rules to values. ``judge`` sets each value against
its rule, and a result is reliable if all its checks pass. To add a check, add a rule here, measure
it where the numbers are, and make it fire in ``tests/evidence/test_checks.py``. The manual's table
is made from ``RULES``.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..inference.adapter.examination import NOISE_REMEDY


class Rule(NamedTuple):
    measures: str
    threshold: float  # the worst value that passes; 0 where the value is 1 for yes and 0 for no
    message: str  # formatted with ``value`` and the measurement's details
    remedy: str
    at_least: bool = False  # whether it is low values that fail


_RESHAPE = "Reparameterise the model or narrow its priors, or check with method='nested'."
_MORE_TIME, _NO_TRACE, _SMC = "Allow more time.", "Leave out idata=.", "Use method='smc'."
_AUTO, _BRIDGE = (f"Use method='{name}', which assumes no shape." for name in ("auto", "bridge"))
_TWO_RUNS = "Two independent runs gave {first} and {second}, so one missed part of the posterior."

# A result's problems come in this order, so a cause is listed before its effects.
# fmt: off
_EVERY_FIT = {
    "support": Rule(
        "Whether the data were impossible at every point tried", 0,
        "{cause} The evidence is zero, or too small to find.",
        "Check that the priors allow the data."),
    "explored": Rule(
        "Whether tempering was stopped short of the posterior", 0,
        "The run was stopped before it had explored the posterior, so this log Z may be far too "
        "low.", "Allow more time, or use priors nearer to the data."),
    "time limit": Rule(
        "Whether the time ran out, in any work that samples", 0,
        "The time limit came before {unfinished}.", _MORE_TIME),
    "rounding noise": Rule(
        "The mean rounding error of the log density, over the lesser of `target_se` and 0.1", 1,
        "{account}", NOISE_REMEDY),
    "undefined density": Rule(
        "The share of the points tried near the posterior at which the density is NaN", 0.01,
        "The density is NaN at {value:.0%} of the points tried near the posterior, and was taken "
        "as zero there.", "Find the overflow or the invalid parameter, and work in logarithms."),
    "probability": Rule(
        "For discrete data, log Z less four standard errors", 1e-6,
        "The data are discrete, so their probability cannot exceed 1, yet log Z is {log_z:.3g} "
        "for {names}.",
        "Check that the density sums to 1 over all outcomes, and that no huge numbers cancel."),
}
_TEMPERING = {
    "agreement": Rule(
        "The gap between two independent runs, in standard errors", 3.5, _TWO_RUNS, _RESHAPE),
    "scatter": Rule(
        "The error of their mean, over the larger of `target_se` and the error they claim", 1.5,
        _TWO_RUNS, _RESHAPE),
    "earlier run": Rule(
        "How far a smaller, earlier run lies above the result, in standard errors", 4,
        "An earlier, smaller run found more evidence than the final ones.", _RESHAPE),
    # By Markov's inequality, an unbiased estimate is this much too high under 5% of the time.
    "lost mode": Rule(
        "The raw tempering estimate less the result, beyond two standard errors", 3,
        "Tempering found {excess:.1f} more log evidence than the final particles account for, so "
        "a mode was lost on the way.", _RESHAPE),
    "settled": Rule(
        "Whether the chains drift, few proposal draws land among them, or importance sampling "
        "finds more mass than they hold", 0,
        "The sampling has not settled on the posterior: the chains still drift, or the proposal "
        "fitted to them meets mass that they do not.", f"{_RESHAPE} With a trace, leave it out."),
    "distinct particles": Rule(
        "The share of the particles that are not copies", 0.3,
        "Most particles are copies of a few, which no move could shift.",
        "Look for hard walls and thin ridges, and reparameterise.", at_least=True),
    # A search that has just turned up much of the posterior has probably not turned up all of it.
    "new modes": Rule(
        "The share of the mass in modes that tempering missed, where there are over eight", 0.3,
        "The search keeps finding new modes, so more may be missing.",
        "Narrow the priors, or split the problem."),
    "second opinion": Rule(
        "The gap between nested sampling and tempering, in standard errors", 3.5,
        "Tempering gives {other}, which disagrees. The lower figure has probably missed a mode, or "
        "the moves mixed badly.", "Compare with method='auto'."),
}
_TRACES = {
    "R-hat": Rule(
        "The largest split R-hat, which is infinite if a chain never moves", 1.05,
        "The chains have not converged: R-hat is {value:.2f} for {where}.",
        "Sample for longer, or leave out idata= and let SMC find the posterior."),
    "divergences": Rule(
        "The share of divergent transitions", 0.01,
        "{value:.0%} of the trace's transitions diverged, so it has missed part of the posterior.",
        "Reparameterise, or leave out idata=."),
    "stationary": Rule(
        "How far the model's own moves shift the draws, in standard errors", 5,
        "The draws do not follow this model's posterior: its own moves shift them.",
        "Check that the trace is of this model and these data, or leave out idata=."),
    "further sampling": Rule(
        "The gap between the trace's estimate and that from further sampling, in standard errors",
        4, "The trace alone gives {alone}, and further sampling disagrees, so the trace has not "
        "covered the posterior.", _NO_TRACE),
    "importance sampling": Rule(
        "How far importance sampling lies above the result, in standard errors beyond 0.05", 4,
        "Importance sampling gives {weighed}, so there is mass beside the trace that it has not "
        "covered.", _NO_TRACE),
    "missed mode": Rule(
        "The share of the posterior that a search finds in modes outside the trace", 0.03,
        "The trace has missed a mode that holds about {value:.0%} of the posterior, so this log Z "
        "is too low.", "Leave out idata= and let SMC find every mode."),
}
_LAPLACE = {
    "smooth peak": Rule(
        "Whether the climb ended anywhere but at a smooth peak", 0,
        "The posterior has no smooth peak to expand about.",
        "Look for an unbounded variable or a kink in the density, or use method='auto'."),
    "edge of the prior": Rule(
        "Whether the best fit lies on a bound", 0,
        "The best fit puts '{name}' at the edge of its prior.", _AUTO),
    "Gaussian error": Rule(
        "The gap in log Z between the approximation and sampling", 0.2,
        "A Gaussian fits the posterior badly: sampling puts log Z {shift:+.2f} away.", _AUTO),
    "Gaussian overlap": Rule(
        "The overlap of the Gaussians with the posterior", 0.6,
        "A Gaussian fits the posterior badly: the two overlap by {value:.0%}.", _AUTO, True),
}
_LARGE = {
    "peak in the scales": Rule(
        "Whether the evidence lacks a peak in the scales", 0,
        "The evidence has no clear peak in {names}.", "Narrow the prior, or fix it."),
    "Gaussian support": Rule(
        "Whether a draw from the Gaussian is impossible", 0,
        "The Gaussian reaches where the model's density is zero.", _BRIDGE),
    "next term": Rule(
        "The next term of Laplace's expansion, where it exceeds the scatter of the probes", 0.2,
        "The posterior is not Gaussian: the next term of the expansion is {term:+.3g}, which the "
        "error includes.", _BRIDGE),
    "mixing": Rule(
        "A scale's drift, or the gap between its chains, over its spread", 1,
        "The chains have not settled in '{name}'.",
        "Give it an initval near its posterior, or narrow its prior."),
    "annealing gap": Rule(
        "The error left between the two bounds, over the larger of `target_se` and 0.1", 5,
        "Annealing could only place log Z between {low:.6g} and {high:.6g}.",
        "If that is close enough, raise target_se to accept it."),
    # By Markov's inequality, either bound is wrong by three or more under 5% of the time.
    "crossed bounds": Rule(
        "How far the lower bound lies above the upper, in standard errors, if by over 3", 4,
        "The lower bound on log Z, {low}, is above the upper, {high}, so the chains have missed "
        "part of the posterior.", _SMC),
    "lower bound": Rule(
        "How far Laplace's lower bound lies above the result, in standard errors, if by over 1", 4,
        "Laplace's method shows that log Z is at least {low}, so the chains have missed the peak "
        "that it found.", _SMC),
    "peak along an axis": Rule(
        "The log height of another peak along a small variable, relative to the main one", -6,
        "The density has another peak along '{name}', which log Z leaves out.",
        "Narrow that prior to one peak at a time, or use method='smc'."),
    "second climb": Rule(
        "Whether a climb from elsewhere reaches a high peak that log Z leaves out", 0,
        "A second climb reached another peak of a similar height or more, so log Z is too low.",
        "Order any components that can swap, or use method='smc'."),
}
_ERROR_BAR = {
    "precision": Rule(
        "`se` over `target_se`, except for Laplace's method and large models", 1.5,
        "The run stopped with a standard error of {se:.2g}, short of the target {target:.2g}.",
        "Raise target_se if that is enough. Or reparameterise, or pass a longer trace."),
    "finite error": Rule(
        "Whether `se` is infinite for no other reason", 0,
        "The error of log Z could not be measured.", "Try another method."),
}
_SEVERAL_FITS = {
    "same order": Rule(
        "Whether the models' observed values match only as a set", 0,
        "The observed values of {first} and {second} are in different orders, and may be different "
        "outcomes with the same counts.", "Give both the rows in one order."),
    "same data": Rule(
        "Whether the observed values differ, where a likelihood term may hold the rest", 0,
        "The observed values of {first} and {second} differ, and a likelihood term may or may not "
        "make up the difference.", "Write the data of both in the same way."),
    "density ratio": Rule(
        "The gap between a Savage-Dickey ratio and separate fits, in standard errors", 4,
        "The {name} density ratio gives {ratio} and separate fits give {apart}, so the fit of "
        "{side} may have missed a mode.", "Use bayes_factor with a smaller target_se."),
    "other widths": Rule(
        "How far the draws of all widths put log Z above one width's fit, in standard errors "
        "beyond 0.1", 4, "Its fit gives {own}, but with the draws at other widths it is {pooled}, "
        "so the fit missed a mode.", _RESHAPE),
    "repeated fit": Rule(
        "The gap between `accumulate`'s last fit and the whole fit, in standard errors", 4,
        "Two fits of {name} gave {first} and {second}, so one missed part of the posterior.",
        _RESHAPE),
    "calibration": Rule(
        "The p-value of the simulated probabilities", 0.002,
        "The probabilities do not match how often each model made the data.",
        "Check that every density is normalised, and describes what its random method draws.",
        at_least=True),
    "simulated fits": Rule(
        "The share of simulations with an unreliable fit", 0.05,
        "{account}", "Mend that, and calibrate again."),
    "LOO applies": Rule(
        "Whether a model has no leave-one-out score", 0,
        "'{name}' has no LOO, since {cause}.", "Rank it by its evidence."),
    "LOO tail": Rule(
        "The largest Pareto shape of the leave-one-out weights", 0.7,
        "Some observation is too influential for LOO's approximation (Pareto shape {value:.2f}).",
        "Refit without it, or use K-fold cross-validation."),
}
# fmt: on
SECTIONS = {
    "Every fit": _EVERY_FIT,
    "Tempering and nested sampling": _TEMPERING,
    "A trace": _TRACES,
    "Laplace's method": _LAPLACE,
    "Large models": _LARGE,
    "The error bar": _ERROR_BAR,
    "Results built on several fits": _SEVERAL_FITS,
}
RULES = {name: rule for section in SECTIONS.values() for name, rule in section.items()}

type Measurements = dict[str, float | tuple[float, dict[str, Any]]]


def measured(value: float, /, **details: Any) -> tuple[float, dict[str, Any]]:
    """A value, with what its rule's message needs."""
    return value, details


class Check(NamedTuple):
    name: str
    value: float
    threshold: float
    passed: bool
    problem: str = ""  # the message and the remedy, if it failed
    where: str = ""  # the inner fit that it was made on, if any

    @property
    def limit(self) -> str:
        """The values that pass."""
        at_least = self.name in RULES and RULES[self.name].at_least
        return f"{'≥' if at_least else '≤'} {self.threshold:g}"


class Checks(tuple[Check, ...]):
    """The checks that ran, each with its value and threshold. Prints as a table.

    It is also made from checks that were stored as JSON, and from bare sentences, each of which
    is a failed check named "stated".
    """

    def __new__(cls, checks: Iterable[Any] = ()) -> "Checks":
        rows: Any = (("stated", 1, 0, False, x) if isinstance(x, str) else x for x in checks)
        return super().__new__(cls, (Check(*row) for row in rows))

    def __add__(self, others: Iterable[Any]) -> "Checks":  # pyright: ignore[reportIncompatibleMethodOverride]
        return Checks([*self, *others])

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self)

    @property
    def problems(self) -> list[str]:
        failed = (check for check in self if not check.passed)
        return list(dict.fromkeys(_joined(check.where, check.problem) for check in failed))

    def within(self, where: str) -> "Checks":
        """As the checks of an inner fit, whose problems then begin with ``where``."""
        return Checks(check._replace(where=_joined(where, check.where)) for check in self)

    def __repr__(self) -> str:
        rows = [f"{'check':<20}{'value':>10}{'threshold':>11}"] + [
            f"{x.name:<20}{x.value:>10.3g}{x.limit:>11}  "
            f"{'passed' if x.passed else 'FAILED'}  {x.where}".rstrip()
            for x in self
        ]
        return "\n".join(rows)


def _joined(*parts: str) -> str:
    return ": ".join(part for part in parts if part)


def judge(measurements: Mapping[str, Any]) -> Checks:
    """Set each measurement against its rule. A value of NaN fails."""
    if unknown := sorted(measurements.keys() - RULES.keys()):
        raise LookupError(f"{unknown[0]!r} was measured, but has no rule in evidence/checks.py.")
    checks = []
    for name in sorted(measurements, key=list(RULES).index):
        rule, found = RULES[name], measurements[name]
        value, details = found if isinstance(found, tuple) else (found, {})
        passed = bool(value >= rule.threshold if rule.at_least else value <= rule.threshold)
        problem = "" if passed else f"{rule.message.format(value=value, **details)} {rule.remedy}"
        checks.append(Check(name, float(value), rule.threshold, passed, problem))
    return Checks(checks)
