"""What an estimate of the evidence consists of, how it prints, and how it is stored."""

import hashlib
import io
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..inference import Optimum
from ..inference.adapter import (
    AnyModel,
    CompiledModel,
    Potentials,
    compile_graph,
    read_model,
)
from ..inference.monitor import expired
from .checks import Checks, Measurements, judge, measured
from .seal import is_intact, is_sealed, sealed

FORMAT_VERSION = 2
_TABLE_STYLE = {"float_format": "{:.3f}".format, "na_rep": "-"}

# Batches of the free variables by name, each with its log importance weights.
type MoreDraws = Callable[[np.random.Generator], Iterator[tuple[dict[str, np.ndarray], np.ndarray]]]


class Estimate(NamedTuple):
    log_z: float
    se: float

    def __str__(self) -> str:
        return with_error(*self)

    def above(self, other: "Estimate", floor: float = 0.0, margin: float = 0.0) -> float:
        """Over another, independent one, beyond ``margin``, in standard errors of the gap."""
        spread = max(math.hypot(self.se, other.se, floor), 1e-300)
        return float(self.log_z - other.log_z - margin) / spread if spread < np.inf else 0.0

    def distance(self, other: "Estimate", floor: float = 0.0) -> float:
        return abs(self.above(other, floor))


class Budget(dict[str, float]):
    """The independent parts of a standard error, by name. Their squares add up to its square."""

    def __init__(self, terms: Mapping[str, float] | Any = ()) -> None:
        super().__init__((name, float(term)) for name, term in dict(terms).items() if term)

    @property
    def se(self) -> float:
        return math.hypot(*self.values())

    def __repr__(self) -> str:
        rows = [*self.items(), ("se, in quadrature", self.se)]
        return "\n".join(f"{name:<24}{term:>10.2g}" for name, term in rows)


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
    """A result that is reliable if all its ``checks`` passed. It prints those that did not."""

    checks: Checks
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.checks = Checks(self.checks)

    @property
    def problems(self) -> list[str]:
        """A sentence for each failed check, with its remedy."""
        return self.checks.problems

    @property
    def reliable(self) -> bool:
        return self.checks.passed

    def _headline(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        verdict = "reliable" if self.reliable else "NOT reliable"
        problems = (f"- {problem}" for problem in self.problems)
        return "\n".join([f"{self._headline()}: {verdict}", *problems, *self.notes])

    def _repr_html_(self) -> str:
        return _preformatted(repr(self))


class Tabled(Verdict):
    """A result that prints its ``table`` above the verdict."""

    table: Any

    def _shown(self) -> Any:
        return self.table

    def __repr__(self) -> str:
        return f"{self._shown().to_string(**_TABLE_STYLE)}\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return self._shown().to_html(**_TABLE_STYLE) + _preformatted(super().__repr__())


@dataclass(repr=False, eq=False)
class Evidence(Verdict):
    """The natural log of a model's evidence, with its standard error and the case against it.

    ``checks`` shows every check that ran, ``budget`` the parts of ``se``, and ``reason`` why the
    method was chosen.
    """

    log_z: float
    se: float
    method: str
    checks: Checks
    estimates: dict[str, Estimate]
    n_evaluations: int
    basis: Basis
    # The draws and the maximum take time that many callers never need to spend.
    make_idata: Callable[[], xr.DataTree]
    make_maximum: Callable[["Evidence"], Optimum | None]
    split: Split | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    model: CompiledModel | None = None  # a fit read from a file has none unless it is given one
    budget: Budget = field(default_factory=Budget)
    reason: str = ""
    notes: list[str] = field(default_factory=list)  # pyright: ignore[reportIncompatibleVariableOverride]
    more_draws: MoreDraws | None = None  # where they are cheap; not kept in a file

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
        local = ("make_idata", "make_maximum", "more_draws", "model")
        return vars(self) | results | dict.fromkeys(local)


_PLAIN_FIELDS = (
    *("log_z", "se", "method", "problems", "estimates", "n_evaluations", "split", "diagnostics"),
    *("checks", "budget", "reason", "notes"),
)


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
    model: AnyModel | None = None,
    potentials: Potentials | None = None,
) -> Evidence:
    """Open a fit that ``Evidence.save`` wrote. Further analyses need its ``model`` as well."""
    tree, summary = _read(path)
    del summary["format_version"]
    maximum, basis = summary.pop("maximum"), summary["basis"]
    if maximum:
        estimate = {name: np.asarray(value) for name, value in maximum["estimate"].items()}
        maximum = Optimum(**maximum | {"estimate": estimate})
    problems = summary.pop("problems")  # format 1 has only these, and no checks or budget
    summary |= {
        "checks": summary.get("checks", problems),
        "budget": Budget(summary.get("budget", {"not itemised": summary["se"]})),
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
    """What one method found and measured, before the prior's normalising constant is taken off."""

    method: str
    log_z: float
    budget: Mapping[str, float] = field(default_factory=dict)  # the parts of its standard error
    measurements: Measurements = field(default_factory=dict)  # by the names in checks.py
    estimates: dict[str, Estimate] = field(default_factory=dict)
    evaluations: int = 0
    chains: Callable[[], list[dict[str, np.ndarray]]] = list
    more_draws: MoreDraws | None = None
    idata: Any = None  # draws that the user gave, in place of chains
    split: Split | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # lines to print under the headline
    inner: Checks = field(default_factory=Checks)  # of any fit that this one rests on
    held_to_target: bool = True  # false where more work would not bring the error down to it

    @property
    def estimate(self) -> Estimate:
        return Estimate(float(self.log_z), Budget(self.budget).se)

    def judged(self, target_se: float) -> Checks:
        """Its own checks, those that every sampled estimate gets, and those of its inner fits."""
        se, found = self.estimate.se, dict(self.measurements)
        if self.method != "exact":
            found["time limit"] = measured(expired(), unfinished="the fit and its checks were done")
            if se < np.inf and self.held_to_target:
                found["precision"] = measured(se / target_se, se=se, target=target_se)
            found["finite error"] = not se < np.inf and judge(found).passed
        return judge(found) + self.inner
