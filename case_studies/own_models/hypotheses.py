"""Hypotheses about order and intervals, in the report of ``bayeszoo compare``."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ...data import InputError
from ...evidence import Evidence, EvidenceError, hypothesis
from ...evidence.plots import plot_estimates
from ...evidence.referee.hypotheses import condition_of
from ...evidence.remote import run_all
from ...inference.adapter import ModelGraph
from ..toolkit import COLOURS, Report, Run, new_figure, strength_of, with_error


def models_with(statement: str, graphs: Mapping[str, ModelGraph]) -> list[str]:
    """The models in which the statement has a meaning. It is an error if there is none."""
    reasons = {}
    for name, graph in graphs.items():
        try:
            condition_of(statement, graph)
        except EvidenceError as error:
            reasons[name] = error
    if len(reasons) == len(graphs):
        fullest = max(graphs, key=lambda name: len(graphs[name].free))
        raise InputError(f"--hypothesis fits no model. In {fullest!r}: {reasons[fullest]}")
    return [name for name in graphs if name not in reasons]


def _tested(model: pm.Model, statement: str, target_se: float, seed: int) -> dict[str, Any]:
    try:
        factor = hypothesis(model, statement, target_se=target_se, random_seed=seed)
    except EvidenceError as error:
        raise InputError(f"--hypothesis {statement!r} cannot be tested. {error}") from error
    inside = factor.fits[0]
    numbers = {"log_bf": factor.log_bf, "se": factor.se, "log_z": inside.log_z, "z_se": inside.se}
    return {key: float(x) for key, x in numbers.items()} | {"problems": factor.problems}


def add_hypotheses(
    report: Report,
    hosts: Mapping[str, str],
    models: Mapping[str, pm.Model],
    fits: Mapping[str, Evidence],
    run: Run,
    target_se: float,
) -> None:
    """``hosts`` names the model in which to test each statement."""
    answer = report.answer["hypotheses"] = {}
    for statement, name in hosts.items():
        run.say(f"Testing {statement} in {name}")
        purpose, whole = f"hypothesis {statement}", fits[name]
        job = partial(_tested, models[name], statement, target_se, run.seed_for(purpose))
        (found,) = run_all([job], run.executor, None, run.checkpoint(purpose, [whole], target_se))
        answer[statement] = {
            "model": name,
            "log_bf": found["log_bf"],
            "se": found["se"],
            "unrestricted_log_bf": found["log_z"] - whole.log_z,
            "unrestricted_se": np.hypot(found["z_se"], whole.se),
            "reliable": not found["problems"],
        }
        word = strength_of(found["log_bf"], found["se"])
        side = "on" if word == "inconclusive" else "for" if found["log_bf"] > 0 else "against"
        report.headline += (
            f" Within {name!r}, the evidence {side} {statement} is {word} (log Bayes factor "
            f"{with_error(found['log_bf'], found['se'])})."
        )
        if found["problems"]:
            report.warn(f"The test of {statement} is not reliable. {' '.join(found['problems'])}")
    table = pd.DataFrame.from_dict(answer, orient="index").rename_axis("hypothesis")
    report.section("Hypotheses")
    figure, axis = new_figure(height=1.0 + 0.3 * len(table))
    axis.axvspan(-1, 1, color=COLOURS["guide"], alpha=0.15, linewidth=0)
    plot_estimates(table, "log_bf", "log Bayes factor over the complement", axis)
    report.figure(
        "hypotheses", figure, "Each statement against its negation. The grey band is inconclusive."
    )
    titles = {"log_bf": "over its complement", "unrestricted_log_bf": "over the whole model"}
    report.table(
        "hypotheses",
        table.reset_index().rename(columns=titles),
        "Log Bayes factors. A hypothesis is its model with the prior cut down to where the "
        "statement holds, so it supposes that model, and depends on its prior.",
        {"over its complement": "±se", "over the whole model": "±unrestricted_se"},
    )
