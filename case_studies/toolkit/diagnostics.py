"""The part of every report that says how far to trust it."""

import pandas as pd

from ...evidence import Check
from ...evidence.referee.residuals import THRESHOLD
from .report import Report
from .run import Run


def none_of(run: Run) -> str:
    """A rival has its own check, so a misfit says nothing of it."""
    return "No model of the study's own" if run.rivals else "No model"


def misfit_warnings(report: Report, run: Run) -> list[str]:
    failed = {x: "; ".join(check.problems) for x, check in report.checks.items() if not check.fits}
    if report.checked_model:
        return [
            f"The most probable model, {report.checked_model!r}, does not describe {subject}: "
            f"{problems}. A wrong model can still win, so do not quote these numbers. Try another "
            "likelihood or shape."
            for subject, problems in failed.items()
        ]
    return [
        f"{none_of(run)} describes {subject}: {problems}. The evidence only ranks models that are "
        "all wrong, so do not quote these numbers. Try another model, or a narrower part of the "
        "data."
        for subject, problems in failed.items()
    ]


def failure_warnings(run: Run) -> list[str]:
    unknown = (
        " Its evidence is unknown, so it may be the best model. Every ranking and probability "
        "leaves it out, and no Bayes factor against it holds. Try another --seed."
    )
    return [
        f"For {name!r}: {run.fits[name].problems[0]}{unknown * (name not in run.side_fits)}"
        for name in run.failed
    ]


def numerical_warnings(report: Report, run: Run) -> list[str]:
    warnings = [
        f"The scatter of {subject} is far smaller than the stated noise. If the error bars are too "
        "large, or the data were smoothed, the evidence understates real features."
        for subject, check in report.checks.items()
        if check.too_good
    ]
    return warnings + [
        f"The evidence for {name!r} is not reliable. {' '.join(fit.problems)}"
        for name, fit in run.fits.items()
        if not fit.reliable and name not in (*run.side_fits, *run.failed)
    ]


def add_diagnostics(report: Report, run: Run) -> None:
    if report.checks or run.fits:
        report.section("Diagnostics")
    if report.checks:
        checks = [
            {"data": subject, "points": check.points, "deviance": check.deviance}
            | {f"p: {name}": p for name, p in check.p_values.items()}
            | {"fits": check.fits}
            for subject, check in report.checks.items()
        ]
        frame = pd.DataFrame(checks)
        report.table(
            "goodness-of-fit",
            frame,
            "Goodness of fit of the winning model. Each p is the share of data sets simulated from "
            f"the fit that are at least as extreme as the real one; below {THRESHOLD} it fails. "
            "The deviance is that of the average fit: chi-squared for Gaussian noise.",
            dict.fromkeys(frame.columns, ".3f") | {"deviance": ".1f"},
        )
    if run.fits:
        fits = [
            {
                "model": name,
                "log Z": fit.log_z,
                "se": fit.se,
                "method": fit.method,
                "evaluations": fit.n_evaluations,
                "reliable": fit.reliable,
                "problems": " ".join(fit.problems),
            }
            for name, fit in run.fits.items()
        ]
        frame = pd.DataFrame(fits)
        report.table(
            "all-fits",
            frame if any(fit["problems"] for fit in fits) else frame.drop(columns="problems"),
            "Every model that was fitted, with the natural log of its evidence and the standard "
            "error of that log.",
            {"log Z": "±se"},
        )
        _add_budgets(report, run)
        _add_checks(report, run)


def _add_budgets(report: Report, run: Run) -> None:
    fits = {name: fit for name, fit in run.fits.items() if name not in run.failed}
    terms = dict.fromkeys((term for fit in fits.values() for term in fit.budget), 0.0)
    rows = [
        {"model": name, "se": fit.se, **terms, **fit.budget}
        | {"why this method": " ".join([fit.reason, *fit.notes])}
        for name, fit in fits.items()
    ]
    if rows:
        caption = "The parts of each standard error, whose squares add up to its square."
        report.table("error-budgets", rows, caption, dict.fromkeys(["se", *terms], ".2g"))


def _add_checks(report: Report, run: Run) -> None:
    made = [(name, Check(**x)) for name, fit in run.fits.items() for x in fit.checks]
    if not made:
        return
    frame = pd.DataFrame(
        {"model": name, "check": x.name, "value": x.value, "threshold": x.limit}
        | {"failed": not x.passed, "inner fit": x.where}
        for name, x in made
    )
    summary = frame.groupby(["check", "threshold"], sort=False, as_index=False).agg(
        lowest=("value", "min"),
        highest=("value", "max"),
        made=("failed", "size"),
        failed=("failed", "sum"),
    )
    report.table(
        "checks",
        pd.DataFrame(summary),
        "The checks of all fits: the values that pass, the range of those found, and how many "
        "checks were made and failed. A check of yes or no gives 1 or 0. The table all-checks in "
        "the run folder has each one.",
        {"lowest": ".3g", "highest": ".3g"},
    )
    report.export("all-checks", frame, {"value": ".3g"})
