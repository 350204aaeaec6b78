"""A study's link to the outside: it reads data, fits models and keeps files through a Run."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm

from ...data import InputError, Series, Table, locate, read_series, read_tables, sha256_of
from ...evidence import Evidence, log_evidence
from .folder import RunFolder
from .options import SeriesOptions, TableOptions
from .wording import with_error


@dataclass(frozen=True)
class FitRecord:
    """What is kept of a fit once its draws are on disk."""

    log_z: float
    se: float
    reliable: bool
    problems: tuple[str, ...]
    method: str
    n_evaluations: int
    draws: str


@dataclass
class Run:
    """Records what the study does, so that the folder and the report need no further telling."""

    seed: int
    folder: RunFolder
    say: Callable[[str], None] = lambda line: None
    """Tell the user of progress, in one line."""
    progressbar: bool = False
    fits: dict[str, FitRecord] = field(default_factory=dict)
    side_fits: set[str] = field(default_factory=set)
    data_files: list[dict[str, str]] = field(default_factory=list)
    data_description: str = ""
    data_notes: list[str] = field(default_factory=list)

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
            record = {"name": path.name, "sha256": sha256_of(path)}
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

    def series(self, options: SeriesOptions, built_in: Series | None = None) -> Series:
        """The points that the options choose, from ``--data`` or else from ``built_in``."""
        if options.data is None and built_in is not None:
            if options.columns is not None:
                raise InputError("--columns chooses from a file: give one with --data.")
            series = built_in.between(*sorted(options.range)) if options.range else built_in
        else:
            series = read_series(self.table(options), options.column_list(), options.range)
        self.data_notes += series.notes
        return replace(
            series,
            x_label=options.x_label or series.x_label,
            y_label=options.y_label or series.y_label,
        )

    def fit(self, name: str, model: pm.Model, *, side: bool = False, **options: Any) -> Evidence:
        """The model's evidence, recorded under ``name``; ``options`` go to ``log_evidence``.

        An unreliable fit is announced at the top of the report, unless it is a ``side`` fit: one
        that the answer does not rest on, which the diagnostics alone list.
        """
        fit = log_evidence(
            model, random_seed=self.seed_for(name), progressbar=self.progressbar, **options
        )
        path = self.folder.new_file("draws", name, ".nc")
        fit.save(path)
        self.fits[name] = FitRecord(
            float(fit.log_z),
            float(fit.se),
            bool(fit.reliable),
            tuple(fit.problems),
            fit.method,
            int(fit.n_evaluations),
            path.relative_to(self.folder.draft).as_posix(),
        )
        if side:
            self.side_fits.add(name)
        verdict = "" if fit.reliable else "  (unreliable)"
        self.say(f"{name}: log Z = {with_error(fit.log_z, fit.se)}{verdict}")
        return fit

    def keep_draws(self, name: str, idata: Any) -> None:
        """Save draws that did not come from ``fit``."""
        idata.to_netcdf(self.folder.new_file("draws", name, ".nc"), engine="h5netcdf")

    def output_file(self, name: str) -> Path:
        """Where to write a product of the study's own, such as a restored image."""
        return self.folder.new_file(".", Path(name).stem, Path(name).suffix)
