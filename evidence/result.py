"""What an estimate of the evidence consists of, how it prints, and how it is stored."""

import hashlib
import io
import json
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from ..inference import Optimum
from ..inference.adapter import CompiledModel, Potentials, compile_graph, read_model
from .seal import is_intact, is_sealed, sealed

FORMAT_VERSION = 2
_TABLE_STYLE = {"float_format": "{:.3f}".format, "na_rep": "-"}


class Estimate(NamedTuple):
    log_z: float
    se: float

    def distance(self, other: "Estimate", floor: float = 0.0) -> float:
        """From another, independent estimate, in standard errors of the difference."""
        spread = np.sqrt(self.se**2 + other.se**2 + floor**2)
        return float(abs(self.log_z - other.log_z) / max(spread, 1e-300))


class Split(NamedTuple):
    """Trotta's (2007) three parts of a Laplace log evidence, or of a log Bayes factor."""

    likelihood_ratio: float  # L: the log likelihood at the mode
    posterior_volume: float  # C: the log volume that the posterior fills
    prior_width: float  # F: the log prior density there, which falls as the prior widens


@dataclass(frozen=True)
class Basis:
    """What two evidences must share before their ratio means anything."""

    observations: int
    checksum: str  # of the observed values, whatever their order or grouping
    hidden_data: bool  # whether a likelihood term may hold data that cannot be seen
    improper: tuple[str, ...]
    orders: dict[str, str]  # a checksum of each array so full of ties that only its order tells
    signature: tuple[float, ...]  # of the whole model, to recognise its own fit

    @classmethod
    def of(cls, model: CompiledModel) -> "Basis":
        arrays = [np.zeros(0), *(np.ravel(y) for y in model.observations.values())]
        values = np.sort(np.concatenate(arrays).astype(np.float64)) + 0.0
        graph = model.graph
        improper = [f"{name} ~ {graph.free[name].owner.op.name}" for name in graph.shared_improper]
        checksum = hashlib.sha256(values.tobytes()).hexdigest()
        orders = {
            f"{name} {y.shape}": hashlib.sha256((y + 0.0).tobytes()).hexdigest()
            for name, y in model.observations.items()
            if 2 * len(np.unique(y)) <= y.size
        }
        hidden, signature = bool(graph.likelihood_terms), np.nan_to_num(model.signature()).tolist()
        return cls(len(values), checksum, hidden, tuple(sorted(improper)), orders, tuple(signature))

    def is_of(self, model: CompiledModel) -> bool:
        other = Basis.of(model)
        close = np.allclose(self.signature, other.signature, rtol=1e-9, atol=1e-9)
        return self.checksum == other.checksum and bool(close)


def with_error(value: float, error: float) -> str:
    """A value and its error, both rounded to two significant figures of the error."""
    if error == 0:
        return f"{value:z.8g}"
    if not (np.isfinite(value) and 0 < error < np.inf):
        return f"{value:.6g} ± {error:.2g}"
    decimals = 1 - math.floor(math.log10(error))
    if decimals > 7 or decimals < -5:
        digits = 1 + math.floor(math.log10(max(abs(value), error))) + decimals
        return f"{value:#.{min(digits, 16)}g} ± {error:.1e}"
    shown = max(decimals, 0)
    return f"{round(value, decimals):z.{shown}f} ± {round(error, decimals):.{shown}f}"


def _preformatted(text: str) -> str:
    return f"<pre style='white-space: pre-wrap'>{escape(text)}</pre>"


class Verdict:
    """A result that is reliable unless it has problems, and prints them."""

    problems: list[str]

    @property
    def reliable(self) -> bool:
        return not self.problems

    def _headline(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        verdict = "reliable" if self.reliable else "NOT reliable"
        return "\n".join([f"{self._headline()}: {verdict}", *(f"- {p}" for p in self.problems)])

    def _repr_html_(self) -> str:
        return _preformatted(repr(self))


class Tabled(Verdict):
    """A result that prints its ``table`` above the verdict, and any ``notes`` below."""

    table: Any
    notes: Sequence[str] = ()

    def _shown(self) -> Any:
        return self.table

    def _text(self) -> str:
        return "\n".join([super().__repr__(), *self.notes])

    def __repr__(self) -> str:
        return f"{self._shown().to_string(**_TABLE_STYLE)}\n{self._text()}"

    def _repr_html_(self) -> str:
        return self._shown().to_html(**_TABLE_STYLE) + _preformatted(self._text())


@dataclass(repr=False, eq=False)
class Evidence(Verdict):
    """The natural log of a model's evidence, with its standard error and the case against it."""

    log_z: float
    se: float
    method: str
    problems: list[str]
    estimates: dict[str, Estimate]
    n_evaluations: int
    basis: Basis
    # The draws and the maximum take time that many callers never need to spend.
    make_idata: Callable[[], xr.DataTree]
    make_maximum: Callable[["Evidence"], Optimum | None]
    split: Split | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    model: CompiledModel | None = None  # a fit read from a file has none unless it is given one

    def compiled(self) -> CompiledModel:
        if self.model is None:
            raise ValueError("This needs the fit's model. Open it with load(path, model=model).")
        return self.model

    @cached_property
    def idata(self) -> xr.DataTree:
        """Draws from the posterior, as ArviZ holds them."""
        return self.make_idata()

    @cached_property
    def maximum(self) -> Optimum | None:
        """The maximum of the likelihood, found from the posterior's draws."""
        return self.make_maximum(self)

    def _headline(self) -> str:
        return f"log Z = {with_error(self.log_z, self.se)} ({self.method})"

    def plot(self, ax: Any = None) -> Any:
        """Likelihood against prior volume for nested sampling, and otherwise every estimate."""
        from .plots import plot_evidence

        return plot_evidence(self.estimates, self.diagnostics, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which ArviZ also opens. It appears whole or not at all.

        A checksum follows the netCDF data, by which ``load`` notices any damage.
        """
        maximum = self.maximum
        summary = {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "basis": asdict(self.basis),
            "maximum": maximum and asdict(maximum),
        }
        tree = self.idata.copy()
        tree.attrs["bayeszoo"] = json.dumps(summary, default=_plain)
        partial = Path(f"{path}.{os.getpid()}.partial")
        try:
            # Built in memory, since HDF5 crashes the process when its own write fails.
            partial.write_bytes(sealed(bytes(tree.to_netcdf(engine="h5netcdf"))))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def __getstate__(self) -> dict[str, Any]:
        """A fit sent to another process takes its results with it, and not its compiled model."""
        results = {"idata": self.idata, "maximum": self.maximum}
        return vars(self) | results | {"make_idata": None, "make_maximum": None, "model": None}


_PLAIN_FIELDS = "log_z se method problems estimates n_evaluations split diagnostics".split()  # noqa: SIM905


def _plain(value: Any) -> Any:
    numeric = isinstance(value, np.ndarray | np.number | np.bool_)
    return value.tolist() if numeric else str(value)


def _read(path: str | os.PathLike[str]) -> tuple[xr.DataTree, dict[str, Any]]:
    """HDF5 can hang or crash on a damaged file, so the bytes are judged before it sees them."""
    content = Path(path).expanduser().read_bytes()
    version = max(map(int, re.findall(rb'\{"format_version": (\d+)', content)), default=0)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this bayeszoo reads up to {FORMAT_VERSION}. "
            "Upgrade bayeszoo."
        )
    damaged = ValueError(
        f"{path} is damaged, has been changed by another program, or was not written by "
        "Evidence.save. Restore it from a copy, or fit the model again."
    )
    if not (is_intact(content) if is_sealed(content) else version == 1):  # 1 has no checksum
        raise damaged
    try:
        with xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as stored:
            tree = stored.load()
        return tree, json.loads(tree.attrs.pop("bayeszoo"))
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise damaged from error


def load(
    path: str | os.PathLike[str],
    model: pm.Model | None = None,
    potentials: Potentials | None = None,
) -> Evidence:
    """Open a fit that ``Evidence.save`` wrote. Further analyses need its ``model`` as well."""
    tree, summary = _read(path)
    del summary["format_version"]
    maximum, basis = summary.pop("maximum"), summary["basis"]
    if maximum:
        estimate = {name: np.asarray(value) for name, value in maximum["estimate"].items()}
        maximum = Optimum(**maximum | {"estimate": estimate})
    summary |= {
        "estimates": {name: Estimate(*pair) for name, pair in summary["estimates"].items()},
        "basis": Basis(**basis | {name: tuple(basis[name]) for name in ("improper", "signature")}),
        "split": summary["split"] and Split(*summary["split"]),
    }
    fit = Evidence(**summary, make_idata=lambda: tree, make_maximum=lambda _: maximum)
    if model is not None:
        fit.model = compile_graph(read_model(model, potentials))
        if not fit.basis.is_of(fit.model):
            raise ValueError(f"{path} is a fit of another model, or of other data.")
    return fit


@dataclass
class Finding:
    """What one method found, before the prior's normalising constant is taken off."""

    method: str
    estimate: Estimate
    problems: list[str] = field(default_factory=list)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    evaluations: int = 0
    chains: Callable[[], list[dict[str, np.ndarray]]] = list
    idata: Any = None  # draws that the user gave, in place of chains
    split: Split | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
