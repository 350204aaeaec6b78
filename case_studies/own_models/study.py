"""Compare the models in a user's own Python file: what ``bayeszoo compare`` does."""

import os
import runpy
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pymc as pm

from ...data import InputError
from ...evidence import Evidence, compare
from ...evidence.methods.choice import Method
from ...evidence.ratio import comparability
from ...evidence.result import Basis
from ...inference.adapter import ModelGraph, as_pymc, compile_graph, read_model
from ...inference.adapter.edits import has_width
from ...inference.adapter.from_bambi import built, default_priors_warning, is_bambi
from ..catalogue import COMPARE, Study
from ..toolkit import Report, Run, add_cross_validation, add_sensitivity, comma_separated, option
from ..toolkit.failures import cause_of
from ..user_code import running
from . import report as sections
from .hypotheses import add_hypotheses, models_with

QUESTION = "Which of these models do the data support?"
MOST_MODELS, MOST_PRIORS_VARIED = 200, 3


@dataclass(frozen=True)
class Options:
    models: str | None = option(None, "Compare only these. Default: all in the file.", "A,B")
    prior: str | None = option(None, "A prior weight for each model. Default: equal.", "W,W")
    method: Method = option("auto", "The estimator.")
    target_se: float = option(
        0.02, "The error to aim for in each log evidence.", "SE", positive=True
    )
    vary: str | None = option(
        None,
        "Variables or pm.Data whose prior width to vary, or 'none'. Default: up to three of those "
        "in which the two leading models differ.",
        "NAME,NAME",
    )
    accumulate: bool = option(False, "Refit the two leading models as the rows accumulate.")
    calibrate: int | None = option(
        None, "Check the probabilities on this many simulated data sets.", "N", positive=True
    )
    hypothesis: list[str] | None = option(
        None,
        "Test a statement such as 'a > b' or '|delta| < 0.1' in the most probable model that has "
        "its variables. May be repeated.",
        "TEXT",
    )


@contextmanager
def models_in(file: Path) -> Iterator[Study]:
    """A study of the models in a file. While it is open, an error names the user's own line."""
    file = Path(os.path.abspath(file.expanduser()))
    if not file.is_file() or file.suffix != ".py":
        raise InputError(f"{file} is not a Python file. Give one that defines PyMC models.")
    with running(file.parent) as code:

        def load_and_analyse(options: Options, run: Run) -> Report:
            code.read(file)
            code.widely, arguments, sys.argv = True, sys.argv, [str(file)]
            try:
                with redirect_stdout(sys.stderr):  # standard output is for the answer
                    names = runpy.run_path(str(file), run_name="models_to_compare")
            except SystemExit as error:
                raise InputError(f"{file.name} exited before its end.") from error
            finally:
                code.widely, sys.argv = False, arguments
            code.send_by_value()
            run.data_description = file.name
            found = _found_in(names, file.name)
            report = analyse({name: as_pymc(x) for name, x in found.items()}, options, run)
            report.warnings += default_priors_warning(
                {repr(name): model for name, model in found.items() if name in run.fits}
            )
            return report

        script = SimpleNamespace(Options=Options, analyse=load_and_analyse)
        yield Study(COMPARE, QUESTION, script, code, file)


def _found_in(names: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Models at the top level, or in a dict, list or tuple there. Each is counted once."""
    candidates: list[tuple[str, Any]] = []
    for name, value in names.items():
        if isinstance(value, dict) and not name.startswith("_"):
            candidates += [(x if isinstance(x, str) else f"{name}[{x}]", value[x]) for x in value]
        elif isinstance(value, list | tuple) and not name.startswith("_"):
            candidates += [(f"{name}[{i}]", item) for i, item in enumerate(value)]
    # A loop's variable is only another name for the last model, so a dict's own names come first.
    candidates += [(name, value) for name, value in names.items() if not name.startswith("_")]
    models, seen = {}, []
    for name, value in candidates:
        # A model inside another is a part of it.
        whole = is_bambi(value) or (isinstance(value, pm.Model) and value.parent is None)
        if whole and value not in seen:
            if name in models:
                raise InputError(f"{origin} has two models called {name!r}. Rename one.")
            models[name] = value
            seen += [value, built(value)] if is_bambi(value) else [value]
    if not models:
        raise InputError(
            f"{origin} defines no model at its top level. Name each one, as in `with pm.Model() "
            'as linear:`, outside any function or `if __name__ == "__main__"`.'
        )
    return models


def analyse(found: dict[str, pm.Model], options: Options, run: Run) -> Report:
    models = _chosen(found, options)
    weights = _weights(options.prior, len(models))
    if options.calibrate is not None and options.calibrate < 10:
        raise InputError("--calibrate needs at least 10 simulations. Try 200.")
    named = [] if options.vary == "none" else _listed(options.vary or "")
    if len(models) < 2 and (options.calibrate or options.accumulate or named):
        raise InputError("--vary, --accumulate and --calibrate need two models to compare.")
    graphs = {name: read_model(model) for name, model in models.items()}
    _refuse_other_data(graphs)
    known = {x for graph in graphs.values() for x in (*graph.free, *graph.named_data)}
    if unknown := [x for x in named if known.isdisjoint([x, x.rpartition("[")[0]])]:
        raise InputError(f"--vary: no model has {unknown[0]!r}. They have: {sorted(known)}.")
    hosts = {text: models_with(text, graphs) for text in options.hypothesis or ()}

    fits = run.fit_each(models, method=options.method, target_se=options.target_se)
    fits = {name: fit for name, fit in fits.items() if name not in run.failed}
    weights = weights and [x for name, x in zip(models, weights, strict=True) if name in fits]
    comparison = compare(fits, weights)
    report = sections.ranking_report(comparison, run.failed)
    report.warnings += _mixed_measures(graphs)
    ranked = list(comparison.table.sort_values("log_posterior", ascending=False).index)
    with run.optional("The check of the winner's fit"):
        sections.add_checks(report, comparison, run)
    leaders = {text: [x for x in ranked if x in names] for text, names in hosts.items()}
    if leaders := {text: names[0] for text, names in leaders.items() if names}:
        with run.optional("The test of the hypotheses"):
            add_hypotheses(report, leaders, models, fits, run, options.target_se)
    if len(fits) > 1:
        pair = {name: fits[name] for name in ranked[:2]}
        if options.vary != "none":
            _vary_priors(report, run, pair, named, max(0.05, 2.5 * options.target_se))
        with run.optional("The averaging"):
            sections.add_averages(report, comparison, run)
        add_cross_validation(report, fits)
        if options.accumulate:
            with run.optional("The refitting as the rows accumulate"):
                sections.add_accumulation(report, pair, run)
        if options.calibrate:
            with run.optional("The calibration"):
                sections.add_calibration(report, fits, options.calibrate, weights, run)
    report.section("The models")
    for name, model in models.items():
        report.model(model, f"{name}, as read from the model that ran.")
    return report


def _refuse_other_data(graphs: Mapping[str, ModelGraph]) -> None:
    bases = {}
    for name, graph in graphs.items():
        try:
            bases[repr(name)] = Basis.of(compile_graph(graph))
        except Exception as error:
            cause_of(error)  # a mistake stops the run here, and a breakdown is left to the fit
    if bases:
        comparability(bases)


def _mixed_measures(graphs: Mapping[str, ModelGraph]) -> list[str]:
    """A probability and a density have different units, so their ratio is no Bayes factor."""
    counted = {
        name: sum("float" not in each.dtype for each in graph.observed.values())
        for name, graph in graphs.items()
        if graph.observed
    }
    discrete, continuous = (
        [x for x in counted if bool(counted[x]) == kind] for kind in (True, False)
    )
    if not (discrete and continuous):
        return []
    return [
        f"{discrete[0]!r} gives the data a probability and {continuous[0]!r} gives them a density. "
        "Their ratio is a Bayes factor only where that density is nearly flat from one whole "
        "number to the next. Give every model a discrete distribution."
    ]


def _listed(text: str) -> list[str]:
    return [word.strip() for word in comma_separated(text) if word.strip()]


def _chosen(found: dict[str, pm.Model], options: Options) -> dict[str, pm.Model]:
    names = list(found) if options.models is None else _listed(options.models)
    if not names or set(names) - set(found):
        raise InputError(f"--models chooses from: {', '.join(found)}.")
    if len(names) > MOST_MODELS:
        raise InputError(f"There are {len(names):,} models; the limit is {MOST_MODELS}.")
    return {name: found[name] for name in names}


def _weights(text: str | None, count: int) -> list[float] | None:
    if text is None:
        return None
    try:
        weights = [float(word) for word in _listed(text)]
    except ValueError:
        weights = []
    if len(weights) != count or not all(0 < weight < float("inf") for weight in weights):
        raise InputError(f"--prior takes {count} positive numbers, one for each model in order.")
    return weights


def _vary_priors(
    report: Report, run: Run, pair: dict[str, Evidence], named: list[str], target_se: float
) -> None:
    """A prior that both models share mostly cancels, so the others are the ones to vary."""
    first, second = pair.values()
    graphs = [fit.compiled().graph for fit in pair.values()]
    free = dict.fromkeys(name for graph in graphs for name in graph.free)
    wide = [x for x in free if all(has_width(graph, x) for graph in graphs if x in graph.free)]
    shapes = [fit.compiled().structure.shapes for fit in pair.values()]
    differing = [x for x in free if shapes[0].get(x) != shapes[1].get(x)] or list(free)
    varied = named or [x for x in differing if x in wide][:MOST_PRIORS_VARIED]
    for variable in varied:
        curve = run.sensitivity(first, second, variable, target_se=target_se)
        prior = f"the width of the prior on {variable}"
        add_sensitivity(report, {" over ".join(pair): curve}, prior, chosen=True)
    if not named and (left := [x for x in differing if x not in varied]):
        report.text(
            f"The priors on {', '.join(left)} were not varied. Name a variable with --vary, or "
            "put a number of its prior in a pm.Data and name that."
        )
