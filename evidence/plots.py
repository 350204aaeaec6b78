"""Figures of evidences. Each draws on the axes given, or on new ones, and returns them."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np

if TYPE_CHECKING:
    from .comparison import Comparison
    from .result import Evidence


def _axes(ax: Any) -> Any:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _with_errors(ax: Any, names: list[Any], values: Any, errors: Any) -> None:
    rows = np.arange(len(names))
    ax.errorbar(values, rows, xerr=np.where(np.isfinite(errors), errors, 0), fmt="o", capsize=3)
    ax.set_yticks(rows, [str(name) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def plot_comparison(comparison: "Comparison", ax: Any) -> Any:
    ax, table = _axes(ax), comparison.table
    relative = table["log_z"].to_numpy() - table["log_z"].max()
    flags = ["" if reliable else " (not reliable)" for reliable in table["reliable"]]
    names = [f"{name}{flag}" for name, flag in zip(table.index, flags, strict=True)]
    _with_errors(ax, names, relative, table["se"].to_numpy())
    if np.ptp(relative[np.isfinite(relative)]) > 50:
        ax.set_xscale("symlog", linthresh=10)
    ax.axvline(0, color="0.7", zorder=0)
    ax.set_xlabel("log evidence, relative to the highest")
    return ax


def plot_evidence(fit: "Evidence", ax: Any) -> Any:
    ax = _axes(ax)
    if "log_volume" not in fit.diagnostics:
        _with_errors(ax, list(fit.estimates), *np.array(list(fit.estimates.values())).T)
        ax.set_xlabel("log evidence")
        return ax
    volume, height = (np.array(fit.diagnostics[x]) for x in ("log_volume", "log_likelihood"))
    mass = volume + height
    ax.plot(volume, np.exp(height - height.max()), label="likelihood L")
    ax.fill_between(volume, np.exp(mass - mass.max()), alpha=0.3, label="posterior mass, L X")
    ax.set(xlabel="log prior volume X", ylabel="relative to the highest")
    ax.legend()
    return ax
