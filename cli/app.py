"""The commands. None imports PyMC until it has a model to run, so help appears at once."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from ..case_studies import STUDIES, load_study
from ..data import DATA_SETS, InputError
from .terminal import show, show_error, show_table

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
    """Show the studies and the named data sets."""
    show_table("Studies: bayeszoo run STUDY", STUDIES.items())
    show("")
    show_table(
        "Data sets: bayeszoo run STUDY --data NAME",
        [(name, each.study, each.summary) for name, each in DATA_SETS.items()],
    )


@app.command(
    context_settings={"allow_extra_args": True, "allow_interspersed_args": False},
)
def run(
    context: typer.Context,
    study: Annotated[str, typer.Argument(help=", ".join(STUDIES))],
) -> None:
    """Run a study and write its report.

    `bayeszoo run STUDY --help` shows that study's options.
    """
    loaded = load_study(study)
    from .study_command import run_from_arguments

    run_from_arguments(loaded, context.args)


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
