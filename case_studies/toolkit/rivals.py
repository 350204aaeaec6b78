"""A section on each model that an edit has added with ``run.rival``."""

import math

from ...evidence.ratio import comparability, preference
from ...evidence.result import with_error
from .goodness_of_fit import check_observed
from .report import Report
from .run import Run


def add_rivals(report: Report, run: Run) -> None:
    """Each is set against the study's own models and checked as their winner was."""
    for name, (model, _) in run.rivals.items():
        if name not in run.failed:
            report.section(f"The rival {name!r}")
            lost = _compare(report, run, name) < 0
            with run.optional(f"The check of the fit of {name!r}"):
                _check(report, run, name, warn=not lost)
            report.model(model)


def _compare(report: Report, run: Run, name: str) -> int:
    """Returns the ``preference`` for the rival over the best other model of the same data."""
    others = run.fits.keys() - run.rivals.keys() - run.side_fits - {*run.failed}
    data = run.bases[name].checksum
    alike = [x for x in run.fits if x in others and run.bases[x].checksum == data]
    if not alike:
        report.warn(f"{name!r} is of other data than the study's models, so is not compared.")
        return 0
    best = max(alike, key=lambda other: run.fits[other].log_z)
    report.warnings += comparability({repr(x): run.bases[x] for x in (name, best)}).problems
    ours, theirs = run.fits[name], run.fits[best]
    log_bf, se = ours.log_z - theirs.log_z, math.hypot(ours.se, theirs.se)
    report.answer.setdefault("rivals", {})[name] = {"over": best, "log_bf": log_bf, "se": se}
    sentence = (
        f"The log Bayes factor of {name!r} over the best of the study's own models, "
        f"{best!r}, is {with_error(log_bf, se)}."
    )
    report.text(sentence)
    if (side := preference(log_bf, se)) >= 0:
        report.warn(f"{sentence} The answer above leaves that rival out.")
    return side


def _check(report: Report, run: Run, name: str, *, warn: bool) -> None:
    ordered = any("neighbour correlation" in check.p_values for check in report.checks.values())
    checks, unchecked = check_observed(run.rivals[name][1], run.rng, ordered=ordered)
    fits = all(check.fits for check in checks.values()) if checks else None
    report.answer.setdefault("rivals", {}).setdefault(name, {})["fits_data"] = fits
    for subject, check in checks.items():
        verdict = "describes" if check.fits else "does not describe"
        reason = f": {check.problems[0]}" if check.problems else ""
        sentence = f"The rival {name!r} {verdict} {subject}{reason}."
        p_values = ", ".join(f"{test} {p:.3f}" for test, p in check.p_values.items())
        report.text(f"{sentence} The p-values are: {p_values}.")
        if warn and not check.fits:
            report.warn(sentence)
    if unchecked:
        report.text(unchecked)
