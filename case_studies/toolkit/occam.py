"""The odds along a ladder of ever larger models, split into best fit and Occam factor."""

from collections.abc import Mapping

import numpy as np

from ...evidence import Comparison
from .plots import COLOURS, legend_above, new_figure
from .report import Report

_PARTS = {"best fit": "log_l_max", "Occam factor": "log_occam", "log odds": "log_z"}


def add_occam_factors(
    report: Report, ladder: Comparison, rung: str, exact: Mapping[str, np.ndarray] | None = None
) -> None:
    """Each model is named by its ``rung``, a whole number. ``exact`` has log Z by other means."""

    def column(name: str) -> np.ndarray:
        return ladder.table[name].to_numpy(float, na_value=np.nan)

    sizes, best = list(ladder.table.index), list(ladder.table.index).index(ladder.best)
    parts = {label: column(name) - column(name)[best] for label, name in _PARTS.items()}
    report.section("Best fit against Occam factor")
    report.formula(r"\log Z = \log L_{\max} + \log(\text{Occam factor})")
    report.text(
        f"A higher {rung} always fits at least as well. It pays through the Occam factor: the "
        "share of its prior that survives the data. The odds are the product of the two."
    )
    figure, (left, right) = new_figure(1, 2, width_ratios=[3, 2])
    for (label, values), colour in zip(parts.items(), ("part", "rival", "fit"), strict=True):
        left.plot(sizes, values, "o-", color=COLOURS[colour], label=label)
    floor = min(1.4 * parts["log odds"][best:].min(), 1.2 * np.nanmin([*parts["Occam factor"], -9]))
    ceiling = 1.2 * np.nanmax([1.0, *parts["best fit"], *parts["Occam factor"]])
    left.set(xlabel=rung, ylabel=f"log ratio to {rung} {ladder.best}", ylim=(floor, ceiling))
    left.axhline(0, color=COLOURS["guide"], linewidth=0.8, zorder=0)
    legend_above(left)
    right.bar(sizes, column("probability"), color=COLOURS["fit"])
    right.set(xlabel=rung, ylabel="probability", ylim=(0, 1))
    for axis in (left, right):
        axis.xaxis.get_major_locator().set_params(integer=True)
    report.figure("odds", figure, f"The {rung}s were equally probable before the data.")
    evidences = {rung: sizes, "log Z": column("log_z"), "se": column("se"), **(exact or {})}
    shown = parts | {"AIC": column("aic"), "BIC": column("bic")}
    report.table(
        f"{rung}s",
        evidences | shown,
        f"The best fit and the Occam factor add up to the log odds against {rung} {ladder.best}. "
        "Lower is better for AIC and BIC.",
        dict.fromkeys(shown, "z.2f") | dict.fromkeys(exact or (), ".4f") | {"log Z": "±se"},
    )
