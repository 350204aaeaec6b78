"""The commands. None imports PyMC until it has a model to run, so help appears at once."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from ..case_studies import STUDIES, load_study
from ..case_studies.catalogue import COMPARISON_OPTIONS, COMPARISONS, file_to_compare
from ..case_studies.editing import MANIFEST, SCRIPT, copy_study, edited_study
from ..case_studies.user_code import as_typed
from ..data import DATA_SETS, InputError
from .demo_command import demo
from .scheduler import SCHEDULER_HELP, executor_at
from .terminal import progress, show, show_error, show_table

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def bayeszoo(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Which model do the data support, and how far can you trust that number?"""
    if show_version:
        show(f"bayeszoo {version('bayeszoo')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


@app.command("list")
def list_studies() -> None:
    """Show the studies, the comparisons and the named data sets."""
    show_table("Studies: bayeszoo run STUDY", STUDIES.items())
    show("")
    show_table("Comparisons: bayeszoo compare NAME", COMPARISONS.items())
    show("")
    show_table(
        "Data sets: bayeszoo run STUDY --data NAME",
        [(name, each.study, each.summary) for name, each in DATA_SETS.items()],
    )


_OWN_OPTIONS = {"allow_extra_args": True, "allow_interspersed_args": False}


@app.command(context_settings=_OWN_OPTIONS)
def run(
    context: typer.Context,
    study: Annotated[
        str, typer.Argument(help=f"{', '.join(STUDIES)}, or a folder from `bayeszoo new`")
    ],
) -> None:
    """Run a study, or your edited copy of one, and write its report.

    `bayeszoo run STUDY --help` shows that study's options.
    """
    folder = Path(study).expanduser()
    if study in STUDIES and (folder / MANIFEST).is_file():
        raise InputError(
            f"{study!r} is both a built-in study and a folder here. Write ./{study} for your copy, "
            "or run the built-in one from another folder."
        )
    edited = study not in STUDIES and folder.is_dir()
    with edited_study(folder) if edited else nullcontext(load_study(study)) as loaded:
        from .study_command import run_from_arguments

        status = run_from_arguments(loaded, context.args, f"run {study}")
    raise typer.Exit(status)


@app.command()
def new(
    study: Annotated[str, typer.Argument(help=", ".join(STUDIES))],
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.", metavar="DIR")],
    everything: Annotated[
        bool, typer.Option("--all", help="Also copy the figures, the wording and every helper.")
    ] = False,
) -> None:
    """Copy a study's model file and script into a folder, for you to edit."""
    for path in copy_study(study, folder, everything=everything):
        show(str(path), "dim")
    name = f"./{folder}" if str(folder) in STUDIES else str(folder)
    show(f"Edit the priors and the likelihood in {folder / 'models'}, and the choice of models in")
    show(f"{folder / SCRIPT}. Then: {as_typed(['bayeszoo', 'run', name])}")


@app.command(context_settings=_OWN_OPTIONS)
def compare(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="It is run as Python.", metavar="FILE.py")],
) -> None:
    """Compare every PyMC or Bambi model at the top level of a file.

    In place of a file, name one of the comparisons that `bayeszoo list` shows.
    `bayeszoo compare FILE.py --help` shows the options, which follow the file's name.
    """
    from ..case_studies.own_models import models_in
    from .study_command import run_from_arguments

    with models_in(file_to_compare(file)) as study:
        words = [*COMPARISON_OPTIONS.get(str(file), ()), *context.args]
        status = run_from_arguments(study, words, "compare FILE.py")
    raise typer.Exit(status)


@app.command()
def verify(
    folder: Annotated[Path, typer.Argument(help="A run folder.", metavar="RUN_DIR")],
    scheduler: Annotated[str | None, typer.Option(help=SCHEDULER_HELP, metavar="ADDRESS")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Repeat a run from its folder alone, and compare the results.

    This runs the folder's code, so verify only a folder that you trust. The results are identical,
    equal within the error, or different, and only the last exits with status 1.
    """
    from ..case_studies import verification

    with executor_at(scheduler) as executor:
        found = verification.verify(folder, executor=executor, **progress(quiet))
    show(f"The results are {found.verdict}.", "bold")
    for line in found.differences:
        show(line, "red")
    for line in found.remarks:
        show(line)
    raise typer.Exit(int(found.verdict == "different"))


app.command()(demo)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Bad input is one line, not a traceback."""
    try:
        return app(args=arguments, prog_name="bayeszoo", standalone_mode=False) or 0
    except typer.TyperException as error:
        show_error(error.format_message())
        return error.exit_code
    except (InputError, OSError) as error:
        show_error(str(error))
        return 1
    except Exception as error:
        # Importing EvidenceError would import PyMC; if it was raised, that has happened already.
        evidence = sys.modules.get("bayeszoo.evidence")
        if evidence is None or not isinstance(error, evidence.EvidenceError):
            raise
        show_error(str(error))
        return 1
