"""A study's link to the outside: it reads data, fits models and keeps files through a Run."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pymc as pm

from ...data import InputError, Series, Table, locate, read_series, read_tables, sha256_of
from ...evidence import Evidence, EvidenceError, Sensitivity, load, log_evidence, prior_sensitivity
from ...evidence.ratio import potentials_of
from ...evidence.remote import as_finished
from ...evidence.result import Basis, with_error
from ...inference.adapter import compile_graph, read_model
from ...inference.adapter.template import checksum, model_checksum
from .cache import Cache, CachedJobs, engine_checksum, versions
from .failures import FAILED, cause_of, failed_fit
from .folder import RunFolder
from .options import SeriesOptions, TableOptions

# Factors on a prior's width. They include 3 and 1/3, within which a change of verdict is fragile.
_WIDER = (1.25, 1.6, 2, 2.5, 3, 4, 5, 6.3, 8, 10)
_FACTORS = (*(math.ceil(1e4 / factor) / 1e4 for factor in _WIDER), *_WIDER)


@dataclass(frozen=True)
class FitRecord:
    """What is kept of a fit once its draws are on disk."""

    log_z: float
    se: float
    reliable: bool
    problems: tuple[str, ...]
    method: str
    n_evaluations: int
    draws: str | None
    checksum: str
    """Of the model and its data."""
    reason: str = ""
    notes: tuple[str, ...] = ()
    budget: dict[str, float] = field(default_factory=dict)
    checks: tuple[dict[str, Any], ...] = ()


@dataclass
class Run:
    """Records what the study does, so that the folder and the report need no further telling."""

    seed: int
    folder: RunFolder
    say: Callable[[str], None] = lambda line: None
    """Tell the user of progress, in one line."""
    progressbar: bool = False
    executor: Executor | None = None
    cache: Cache = field(default_factory=Cache)
    reused: list[str] = field(default_factory=list)
    """The fits that came from the cache."""
    warnings: list[str] = field(default_factory=list)
    fits: dict[str, FitRecord] = field(default_factory=dict)
    side_fits: set[str] = field(default_factory=set)
    data_files: list[dict[str, str]] = field(default_factory=list)
    data_description: str = ""
    data_notes: list[str] = field(default_factory=list)
    bases: dict[str, Basis] = field(default_factory=dict)
    rivals: dict[str, tuple[pm.Model, Evidence]] = field(default_factory=dict)
    _origins: WeakKeyDictionary[Evidence, tuple[str | None, bool]] = field(
        default_factory=WeakKeyDictionary
    )
    """Each fit's key in the cache, and whether this run made it."""

    def seed_for(self, purpose: str) -> int:
        """A seed that depends on the run's seed and the purpose, but not on what ran before."""
        digest = hashlib.sha256(f"{self.seed} {purpose}".encode()).digest()
        return int.from_bytes(digest[:4]) >> 1

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(self.seed_for(purpose))

    def simulated(self, description: str) -> None:
        """Label the data as simulated, and say how they were made."""
        self.data_description = "Simulated data"
        self.data_notes.append(description)

    def files(self, file_or_name: str) -> tuple[Path, ...]:
        """The files behind an option such as ``--data``. A user's own are copied into the run."""
        source = locate(file_or_name)
        for path in source.paths:
            taken = [file["name"] for file in self.data_files]  # two folders may hold one name
            name = f"{path.name} ({len(taken) + 1})" if path.name in taken else path.name
            record = {"name": name, "sha256": sha256_of(path), "given": file_or_name}
            if source.data_set is None:
                copy = shutil.copyfile(path, self.folder.new_file("data", path.stem, path.suffix))
                record["copy"] = copy.relative_to(self.folder.draft).as_posix()
            self.data_files.append(record)
        named = source.data_set
        description = f"{named.summary} ({named.credit})" if named else source.paths[0].name
        self.data_description = self.data_description or description
        return source.paths

    def table(self, options: TableOptions) -> Table:
        """The table that ``--data`` names. Add the notes of any selection to ``data_notes``."""
        if options.data is None:
            raise InputError("Give a file or a named data set with --data.")
        paths = locate(options.data).paths
        table = read_tables(paths, sheet=options.sheet, decimal=options.decimal)
        self.files(options.data)  # only now, so that a file past the size limit is never copied
        return table

    def series(
        self, options: SeriesOptions, built_in: Series | None = None, *, replicates: bool = True
    ) -> Series:
        """The points that the options choose, from ``--data`` or else from ``built_in``.

        Passes over the same x are pooled as ``replicates``. Without that, the user must choose one.
        """
        if options.data is None and built_in is not None:
            if options.columns is not None:
                raise InputError("--columns chooses from a file: give one with --data.")
            series = built_in.between(*sorted(options.range)) if options.range else built_in
        else:
            table, columns = self.table(options), options.column_list()
            series = read_series(table, columns, options.range, replicates=replicates)
        self.data_notes += series.notes
        return replace(
            series,
            x_label=options.x_label or series.x_label,
            y_label=options.y_label or series.y_label,
        )

    def fit(self, name: str, model: pm.Model, *, side: bool = False, **options: Any) -> Evidence:
        """The model's evidence, recorded under ``name``; ``options`` go to ``log_evidence``.

        An unreliable fit is announced at the top of the report, unless it is a ``side`` fit: one
        that the answer does not rest on, which the diagnostics alone list. A fit that breaks
        down is announced too, and comes back with the method "failed", no draws and log Z = -inf.
        """
        return self.fit_each({name: model}, side=side, **options)[name]

    def rival(self, name: str, model: pm.Model, **options: Any) -> Evidence:
        """Fit a further model, which the report sets against the study's best of the same data."""
        fit = self.fit(name, model, **options)
        self.rivals[name] = model, fit
        return fit

    def fit_each(
        self, models: Mapping[str, pm.Model], *, side: bool = False, **options: Any
    ) -> dict[str, Evidence]:
        """``fit`` for each model, side by side if the run has an executor."""
        roles = options.get("potentials")
        own = {
            name: options | {"potentials": potentials_of(x, roles)} for name, x in models.items()
        }
        graphs = {name: read_model(x, own[name]["potentials"]) for name, x in models.items()}
        sums = {name: model_checksum(graph) for name, graph in graphs.items()}
        keys = {
            x: self._key(x, sums[x].digest, own[x]) if sums[x].complete else None for x in models
        }
        fits, jobs = {}, {}

        def finish(name: str, fit: Evidence) -> None:
            self.fits[name] = self._store(name, fit, keys[name], sums[name].digest, name in jobs)
            fits[name], self._origins[fit] = fit, (keys[name], name in jobs)
            self.bases[name] = fit.basis

        for name, model in models.items():
            read = partial(load, model=model, potentials=own[name]["potentials"])
            if found := keys[name] and self.cache.fetch(f"{keys[name]}.nc", read):
                finish(name, found)
            else:
                bar, seed = self.progressbar and not self.executor, self.seed_for(name)
                jobs[name] = partial(_fitted, model, random_seed=seed, progressbar=bar, **own[name])
        with closing(as_finished(jobs, self.executor)) as results:
            for name, result in results:
                try:
                    fit = result()
                    fit.model = fit.model or compile_graph(graphs[name])  # not sent by a worker
                except Exception as error:
                    fit, keys[name] = failed_fit(name, graphs[name], error), None
                finish(name, fit)
        self.fits |= {name: self.fits.pop(name) for name in models}  # in order, however they ended
        self.side_fits.update(models if side else ())
        return {name: fits[name] for name in models}

    def _key(self, purpose: str, *inputs: Any) -> str | None:
        """None where the inputs could not be recognised again."""
        found = checksum(self.seed, purpose, inputs, versions(), engine_checksum())
        return found.digest if found.complete else None

    def _store(
        self, name: str, fit: Evidence, key: str | None, model: str, fresh: bool
    ) -> FitRecord:
        if fit.method == FAILED:
            self.say(f"{name}: {fit.problems[0]}")
            return FitRecord(math.nan, math.nan, False, tuple(fit.problems), FAILED, 0, None, model)
        path = self.folder.new_file("draws", name, ".nc")
        if not fresh:
            self.reused.append(name)
        elif key:  # the cache first, so that the fit survives a full disk under the run folder
            self.cache.keep(f"{key}.nc", fit.save)
        if not key or self.cache.failure or not self.cache.copy_out(f"{key}.nc", path):
            fit.save(path)
        remarks = ["unreliable"] * (not fit.reliable) + ["unchanged, so reused"] * (not fresh)
        remark = f"  ({'; '.join(remarks)})" if remarks else ""
        self.say(f"{name}: log Z = {with_error(fit.log_z, fit.se)}{remark}")
        return FitRecord(
            float(fit.log_z),
            float(fit.se),
            bool(fit.reliable),
            tuple(fit.problems),
            fit.method,
            int(fit.n_evaluations),
            path.relative_to(self.folder.draft).as_posix(),
            model,
            fit.reason,
            tuple(fit.notes),
            dict(fit.budget),
            tuple(check._asdict() for check in fit.checks),
        )

    def sensitivity(
        self,
        a: Evidence,
        b: Evidence,
        variable: str,
        factors: Sequence[float] | None = None,
        target_se: float = 0.1,
    ) -> Sensitivity | None:
        """``prior_sensitivity`` of two of this run's fits, for ``add_sensitivity``.

        Where the models have no such prior to widen, as after an edit, the report says so.
        """
        grid = [float(factor) for factor in (_FACTORS if factors is None else factors)]
        purpose = f"sensitivity to {variable}"
        kept = self.checkpoint(purpose, [a, b], grid, target_se)
        if stored := kept.get(0):
            table = pd.DataFrame(stored["table"]).set_index("factor")
            return Sensitivity(**stored | {"table": table})
        if FAILED in (a.method, b.method):
            return None
        self.say(f"Varying the prior on {variable}")
        seed, executor = self.seed_for(purpose), self.executor
        try:
            curve = prior_sensitivity(
                a, b, variable, grid, target_se=target_se, executor=executor, random_seed=seed
            )
        except Exception as error:
            cause = error if isinstance(error, EvidenceError) else f"It failed. {cause_of(error)}"
            self.warnings.append(f"The sensitivity to {variable!r} was not tested. {cause}")
            return None
        kept[0] = vars(curve) | {"table": curve.table.reset_index().to_dict("list")}
        return curve

    def checkpoint(self, purpose: str, fits: Iterable[Evidence], *settings: Any) -> CachedJobs:
        """For work on some of this run's fits that is seeded by ``seed_for(purpose)``.

        It is redone whenever one of those fits is.
        """
        fits = list(fits)
        keys, fresh = zip(*(self._origins[fit] for fit in fits), strict=True)
        # An interrupted --fresh run can leave new fits beside old work, so their results are keyed.
        results = [(fit.log_z, fit.se) for fit in fits]
        key = self._key(purpose, keys, np.array(results), settings) if all(keys) else None
        return CachedJobs(self.cache, key, reuse=not any(fresh))

    def resumable(self, purpose: str, fits: Iterable[Evidence], *settings: Any) -> dict[str, Any]:
        """The seed, executor and ``checkpoint`` for a long analysis, as its keyword arguments."""
        seed, kept = self.seed_for(purpose), self.checkpoint(purpose, fits, *settings)
        return {"random_seed": seed, "executor": self.executor, "checkpoint": kept}

    @contextmanager
    def optional(self, subject: str, *, may_refuse: bool = False) -> Iterator[None]:
        """For a part of the report that the answer does not need. A failure becomes a warning.

        With ``may_refuse``, so does an ``EvidenceError``: a method that does not suit the model.
        """
        try:
            yield
        except Exception as error:
            cause = error if may_refuse and isinstance(error, EvidenceError) else cause_of(error)
            self.warnings.append(f"{subject} failed, and is left out. {cause}")

    @property
    def failed(self) -> list[str]:
        """The fits that broke down."""
        return [name for name, fit in self.fits.items() if fit.method == FAILED]

    def keep_draws(self, name: str, idata: Any) -> None:
        """Save draws that did not come from ``fit``."""
        content = bytes(idata.to_netcdf(engine="h5netcdf"))  # HDF5 itself crashes on a full disk
        self.folder.new_file("draws", name, ".nc").write_bytes(content)

    def output_file(self, name: str) -> Path:
        """Where to write a product of the study's own, such as a restored image."""
        return self.folder.new_file(".", Path(name).stem, Path(name).suffix)


def _fitted(model: pm.Model, **options: Any) -> Evidence:
    fit = log_evidence(model, **options)
    _ = fit.idata, fit.maximum  # these are made on demand, and can fail as the fit can
    return fit
