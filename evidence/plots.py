"""Figures of evidences. Each draws on the axes given, or on new ones, and returns them."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np


def _axes(ax: Any) -> Any:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _with_errors(ax: Any, names: list[Any], values: Any, errors: Any) -> None:
    rows = np.arange(len(names))
    ax.errorbar(values, rows, xerr=np.where(np.isfinite(errors), errors, 0), fmt="o", capsize=3)
    ax.set_yticks(rows, [str(name) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def plot_comparison(table: Any, ax: Any) -> Any:
    ax = _axes(ax)
    relative = table["log_z"].to_numpy() - table["log_z"].max()
    flags = ["" if reliable else " (not reliable)" for reliable in table["reliable"]]
    names = [f"{name}{flag}" for name, flag in zip(table.index, flags, strict=True)]
    _with_errors(ax, names, relative, table["se"].to_numpy())
    if np.ptp(relative[np.isfinite(relative)]) > 50:
        ax.set_xscale("symlog", linthresh=10)
    ax.axvline(0, color="0.7", zorder=0)
    ax.set_xlabel("log evidence, relative to the highest")
    return ax


def plot_evidence(estimates: dict[str, Any], diagnostics: dict[str, Any], ax: Any) -> Any:
    ax = _axes(ax)
    if "log_volume" not in diagnostics:
        _with_errors(ax, list(estimates), *np.array(list(estimates.values())).T)
        ax.set_xlabel("log evidence")
        return ax
    volume, height = (np.array(diagnostics[x]) for x in ("log_volume", "log_likelihood"))
    mass = volume + height
    ax.plot(volume, np.exp(height - height.max()), label="likelihood L")
    ax.fill_between(volume, np.exp(mass - mass.max()), alpha=0.3, label="posterior mass, L X")
    ax.set(xlabel="log prior volume X", ylabel="relative to the highest")
    ax.legend()
    return ax


def plot_factor_curve(table: Any, label: str, ax: Any) -> Any:
    """A log Bayes factor against the index of ``table``, over the band that is inconclusive."""
    ax, x = _axes(ax), table.index.to_numpy()
    ax.axhspan(-1, 1, color="0.92", zorder=0, label="inconclusive")
    errors = np.where(np.isfinite(table["se"]), table["se"], 0)
    ax.errorbar(x, table["log_bf"], errors, fmt="o-", markersize=3, capsize=2)
    if not table["reliable"].all():
        doubtful = ~table["reliable"].to_numpy()
        ax.plot(x[doubtful], table["log_bf"][doubtful], "kx", markersize=9, label="not reliable")
    ax.set_xlabel(label, parse_math=False)
    ax.set_ylabel("log Bayes factor")
    ax.legend()
    return ax


def plot_calibration(forecasts: Any, outcomes: Any, ax: Any) -> Any:
    ax = _axes(ax)
    bins = np.minimum((forecasts * 8).astype(int), 7)
    groups = [bins == k for k in np.unique(bins)]
    stated = np.array([forecasts[group].mean() for group in groups])
    errors = [np.sqrt((forecasts * (1 - forecasts))[x].sum()) / x.sum() for x in groups]
    ax.plot([0, 1], [0, 1], color="0.7", label="calibrated")
    ax.errorbar(stated, [outcomes[group].mean() for group in groups], errors, fmt="o", capsize=3)
    ax.set(xlabel="probability given to a model", ylabel="share in which it made the data")
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.05, 1.05))
    ax.legend()
    return ax


def plot_estimates(table: Any, column: str, label: str, ax: Any) -> Any:
    ax = _axes(ax)
    _with_errors(ax, list(table.index), table[column].to_numpy(), table["se"].to_numpy())
    ax.axvline(0, color="0.7", zorder=0)
    ax.set_xlabel(label)
    return ax
