"""The check of fit of each model that an edit has added with ``run.rival``."""

from .model_check import check_observed
from .report import Report
from .run import Run
from .wording import preference


def check_rivals(report: Report, run: Run) -> None:
    """Each is checked as the study's own winner was, and warned of unless it has clearly lost."""
    ordered = any("neighbour correlation" in check.p_values for check in report.checks.values())
    fits = {name: fit for name, fit in run.rival_fits.items() if name not in run.failed}
    if fits:
        report.section("Do the rivals describe the data?")
    for name, fit in fits.items():
        with run.optional(f"The check of the fit of {name!r}"):
            checks, unchecked = check_observed(fit, run.rng, ordered=ordered)
            found = report.answer.setdefault("rivals", {}).setdefault(name, {})
            found["fits_data"] = all(check.fits for check in checks.values()) if checks else None
            for subject, check in checks.items():
                verdict = "describes" if check.fits else "does not describe"
                p_values = ", ".join(f"{test} {p:.3f}" for test, p in check.p_values.items())
                reasons = "".join(f": {problem}" for problem in check.problems[:1])
                sentence = f"The rival {name!r} {verdict} {subject}{reasons}."
                report.text(f"{sentence} The p-values are: {p_values}.")
                if not check.fits and preference(found.get("log_bf", 0), found.get("se", 0)) >= 0:
                    report.warn(sentence)
            if unchecked:
                report.text(f"For {name!r}: {unchecked}")
