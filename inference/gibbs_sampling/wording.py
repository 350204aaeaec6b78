"""Write a conditional's parameters as formulas in the other variables, where they are linear."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..adapter import State


def formulas(parameters: Sequence[NDArray], probes: State, neighbours: Sequence[str]) -> str | None:
    """Such as "x + 2, 20 - x", fitted to the parameters at the probes and kept only if exact."""
    count = parameters[0].shape[-1] if parameters else 0
    columns = {
        name if probes[name].ndim == 1 else f"sum({name})": probes[name].reshape(-1, count).sum(0)
        for name in (neighbours if count else ())
    }
    columns[""] = np.ones(count)
    written = [_formula(np.reshape(x, (-1, count)).astype(float), columns) for x in parameters]
    return ", ".join(x for x in written if x) if written and all(written) else None


def _formula(rows: NDArray, columns: dict[str, NDArray]) -> str | None:
    if len(rows) > 4 and not (rows == rows[0]).all():
        return None
    design = np.stack(list(columns.values()), axis=1).astype(float)
    units = np.abs(design).max(axis=0) + 1e-300
    rows = rows[:1] if (rows == rows[0]).all() else rows
    if not (np.isfinite(rows).all() and np.isfinite(design).all()):
        return None
    fitted, _, rank, _ = np.linalg.lstsq(design / units, rows.T)
    noise = 1e-11 * np.abs(rows).max()
    if rank < len(columns) or np.abs((design / units) @ fitted - rows.T).max() > noise:
        return None
    fitted = np.where(np.abs(fitted) > 10 * noise, fitted / units[:, None], 0.0)
    sums = [_sum(dict(zip(columns, row, strict=True))) for row in fitted.T]
    return sums[0] if len(sums) == 1 else f"[{', '.join(sums)}]"


def _sum(coefficients: dict[str, float]) -> str:
    text = ""
    for name, value in sorted(coefficients.items(), key=lambda item: item[1] < 0):
        size = f"{abs(value):.6g}"
        if value:
            text += " - " if value < 0 else " + "
            text += name if name and size == "1" else f"{size} {name}".strip()
    return text[3:] if text.startswith(" + ") else "-" + text[3:] if text else "0"
