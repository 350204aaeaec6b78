"""Run a study from its options to a finished folder."""

import json
import math
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from ...data import InputError
from ...evidence import EvidenceError
from ..catalogue import Study, load_study
from ..user_code import own_line
from .cache import Cache
from .diagnostics import (
    add_diagnostics,
    failure_warnings,
    misfit_warnings,
    none_of,
    numerical_warnings,
)
from .failures import cause_of, is_from_engine
from .folder import run_folder
from .options import resolve_options
from .page import write_page
from .plots import STYLE
from .provenance import output_checksums, record_provenance
from .report import Report
from .rivals import add_rivals
from .run import Run

FORMAT_VERSION = 1
DEFAULT_SEED = 1


@dataclass(frozen=True)
class Outcome:
    folder: Path
    results: dict[str, Any]
    """The contents of results.json."""
    reused: tuple[str, ...] = ()
    """The models that were unchanged since an earlier run, and so were not fitted again."""
    answered: bool = True
    """False if a failure left the study with no answer. The folder then holds what it finished."""


def run_study(
    study: str | Study,
    *,
    out: str | Path | None = None,
    seed: int = DEFAULT_SEED,
    say: Callable[[str], None] = lambda line: None,
    progressbar: bool = False,
    fresh: bool = False,
    executor: Executor | None = None,
    **given: Any,
) -> Outcome:
    """What ``bayeszoo run`` does. The study's options are keywords, with _ for -."""
    study = load_study(study) if isinstance(study, str) else study
    if seed < 0:
        raise InputError(f"--seed must not be negative, and is {seed}.")
    given = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in given.items()
        if value is not None
    }
    options = resolve_options(study.script.Options, study.name, given)
    target = Path(out or f"runs/{re.sub(r'\W+', '-', study.name)}-{datetime.now():%Y%m%d-%H%M%S}")
    with run_folder(target, exact=out is not None) as folder, matplotlib.rc_context(STYLE):
        run = Run(seed, folder, say, progressbar, executor, Cache(reuse=not fresh))
        report, answered = _analysed(study, options, run)
        add_rivals(report, run)
        provenance = record_provenance(study, given, options, run)
        misfits = misfit_warnings(report, run)
        warnings = [
            *failure_warnings(run),
            *report.warnings,
            *dict.fromkeys(run.warnings),
            *numerical_warnings(report, run),
        ]
        if misfits:  # the headline gets quoted without the warnings under it
            subject = "The winner does not fit" if report.checked_model else f"{none_of(run)} fits"
            report.headline = f"{subject}, so this is not to be trusted: {report.headline}"
        verdict: dict[str, Any] = {"fits_data": not misfits} if report.checks else {}
        needed = [name for name in run.failed if name not in run.side_fits]
        if needed and answered:
            report.headline = f"{_failure_of(needed)}, so this is not reliable: {report.headline}"
        if run.failed or not answered:
            verdict |= {"failed": run.failed, "reliable": answered and not needed}
        add_diagnostics(report, run)
        results = _as_json(
            {
                "format_version": FORMAT_VERSION,
                "headline": report.headline,
                "warnings": misfits + warnings,
                "answer": report.answer | verdict,
                "data": {"description": run.data_description, "notes": run.data_notes},
                "models": {name: asdict(fit) for name, fit in run.fits.items()},
                "provenance": provenance,
            }
        )
        write_page(report, folder, study=study, misfits=misfits, warnings=warnings, results=results)
        results["provenance"]["checksums"]["outputs"] = output_checksums(folder.draft)
        text = json.dumps(results, indent=2, allow_nan=False)
        (folder.draft / "results.json").write_text(text + "\n", encoding="utf-8")
    run.cache.trim()
    if run.cache.failure:
        say(f"{run.cache.failure} They will be fitted again next time.")
    return Outcome(folder.final, results, tuple(run.reused), answered)


def _analysed(study: Study, options: Any, run: Run) -> tuple[Report, bool]:
    """The study's report; or, if it cannot go on from a failure, one of what was finished."""
    try:
        return study.script.analyse(options, run), True
    except Exception as error:
        if isinstance(error, InputError | OSError):
            raise
        if run.failed:
            cause = f"{_failure_of(run.failed)}."
            # This error is usually a result of the failed fit, but may be a mistake in other code.
            if last := own_line(error) or (isinstance(error, EvidenceError) and str(error)):
                run.warnings.append(f"After that failure, the study stopped here: {last}")
        elif is_from_engine(error):
            cause = f"A calculation that it needs failed. {cause_of(error)}"
        else:
            raise
        return Report(f"There is no answer. {cause}", {}), False


def _failure_of(names: list[str]) -> str:
    return f"The fit of {' and of '.join(map(repr, names))} failed"


def _as_json(value: Any) -> Any:
    """Plain lists, numbers and text. Strict JSON has no NaN or infinity, so those become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
