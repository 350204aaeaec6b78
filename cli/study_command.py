"""Build a study's command line from its dataclass of options, and run it."""

import inspect
from dataclasses import fields
from pathlib import Path
from typing import Any

import typer

from ..case_studies import Study
from ..case_studies.toolkit import Outcome, run_study
from ..case_studies.toolkit.options import annotations_of
from ..case_studies.toolkit.runner import DEFAULT_SEED
from .scheduler import SCHEDULER_HELP, executor_at
from .terminal import progress, show, show_progress


def run_from_arguments(study: Study, arguments: list[str], name: str) -> int:
    """Return the exit status. ``name`` is the command as its help shows it."""

    def command(quiet: bool, scheduler: str | None, **options: Any) -> int:
        with executor_at(scheduler) as executor:
            try:
                outcome = run_study(study, executor=executor, **progress(quiet), **options)
            except KeyboardInterrupt:
                show_progress("Interrupted. Run it again to carry on from the finished fits.")
                raise
        _show_outcome(outcome)
        return int(not outcome.answered)

    parameters = _parameters(study.script.Options)
    command.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportFunctionMemberAccess]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(help=study.question)(command)
    return app(args=arguments, prog_name=f"bayeszoo {name}", standalone_mode=False) or 0


def _parameters(options_class: type) -> list[inspect.Parameter]:
    annotations = annotations_of(options_class)
    declared: list[tuple[str, Any, Any]] = []
    for field in fields(options_class):
        # None stands for "not given", so that a named data set's own value can apply.
        default = "" if field.default is None else f" Default: {field.default}."
        details = typer.Option(
            None,
            help=field.metadata.get("help", "") + default,
            metavar=field.metadata.get("metavar"),
        )
        declared.append((field.name, annotations[field.name] | None, details))
    out_help = "The run folder, which must be new or empty. Default: runs/STUDY-DATE-TIME."
    declared += [
        ("out", Path | None, typer.Option(None, help=out_help, metavar="DIR")),
        ("seed", int, typer.Option(DEFAULT_SEED, help="Seed for the sampling.", metavar="N")),
        ("fresh", bool, typer.Option(False, "--fresh", help="Fit even unchanged models again.")),
        ("scheduler", str | None, typer.Option(None, help=SCHEDULER_HELP, metavar="ADDRESS")),
        ("quiet", bool, typer.Option(False, "--quiet", help="Show no progress.")),
    ]
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=details, annotation=kind)
        for name, kind, details in declared
    ]


def _show_outcome(outcome: Outcome) -> None:
    for note in outcome.results["data"]["notes"]:
        show(note, "dim")
    show(outcome.results["headline"], "bold")
    for warning in outcome.results["warnings"]:
        show(f"Warning: {warning}", "yellow")
    show(f"Report: {outcome.folder / 'report.html'}")
