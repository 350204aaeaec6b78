"""The evidence against a prior's scale, for models too large to fit again at each value.

Where the scale is itself a variable, Bayes's theorem gives the evidence at each value of it as
posterior density over prior density, times a constant. The posterior of its log is taken to be
Gaussian, so the curve is shown only within three standard deviations.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ...evidence import Evidence
from ...inference.adapter.uncompiled import NUMPY_MODE
from .plots import COLOURS, axis_label, new_figure
from .report import Report

_STEPS = np.linspace(-3, 3, 61)  # in posterior standard deviations


def add_scale_evidence(
    report: Report, scales: Mapping[str, tuple[Evidence, str]], harmless: Collection[str] = ()
) -> None:
    """``scales`` gives, for each prior by name, its fit and its positive variable.

    There is no warning for the ``harmless`` priors, whose scales the answer does not follow.
    """
    curves = {}
    for label, (fit, name) in scales.items():
        graph = fit.compiled().graph
        # An edit may have fixed the scale, or given its prior a parent.
        if name in graph.free and not graph.free_ancestors(graph.free[name].owner.inputs):
            logs = np.log(fit.idata["posterior"][name].to_numpy())
            early, late = (np.mean(half) for half in np.array_split(logs, 2, axis=1))
            if abs(late - early) > logs.std():
                report.text(
                    f"The chains were still moving in {name} ({label}), from {np.exp(early):.3g} "
                    f"to {np.exp(late):.3g}, so they cannot show the evidence against it. The "
                    "error of log Z allows for that movement."
                )
                continue
            values = np.exp(logs.mean() + logs.std() * _STEPS)
            density: Any = pm.logp(graph.free[name], values)
            log_z = -(_STEPS**2) / 2 - density.eval(mode=NUMPY_MODE) - np.log(values)
            log_z[~np.isfinite(log_z)] = np.nan  # outside the prior
            log_z -= np.nanmax(log_z)
            curves[label, name] = pd.DataFrame({"value": values, "log_z": log_z})
    if not curves:
        return
    report.section("Does the conclusion turn on a prior's scale?")
    figure, axes = new_figure(1, len(curves), height=2.8, sharey=True, squeeze=False)
    for axis, ((label, name), curve) in zip(axes.flat, curves.items(), strict=True):
        peak, used = int(np.nanargmax(curve["log_z"])), curve["value"][len(curve) // 2]
        axis.plot(curve["value"], curve["log_z"])
        axis.axvline(used, color=COLOURS["guide"], linestyle=":")
        axis.set(title=axis_label(label), xlabel=axis_label(name))
        axis.locator_params("x", nbins=4)
        summary = {"prior": label, "variable": name, "peak": curve["value"][peak], "used": used}
        summary["fragile"] = bool(abs(_STEPS[peak]) > 1 and label not in harmless)
        report.answer.setdefault("scales", []).append(summary)
        if summary["fragile"]:
            report.warn(
                f"The data alone do not settle {name} ({label}): its value of {used:.3g} turns on "
                "its default prior."
            )
    axes[0, 0].set_ylabel("log evidence, less the highest")
    report.figure(
        "scales",
        figure,
        "The evidence at each value of a prior's scale, which the fit integrates over. Where it "
        "peaks at the posterior's centre (dotted), the data set the scale and its own prior does "
        "not. This supposes a Gaussian posterior for the log of the scale, and is not a refit.",
    )
    frames = [curve.assign(prior=label, variable=name) for (label, name), curve in curves.items()]
    report.export("scales", pd.concat(frames).loc[:, ["prior", "variable", "value", "log_z"]])
