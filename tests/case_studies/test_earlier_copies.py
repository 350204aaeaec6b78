"""A study copied by release 0.1.0 still runs. That release wrote the fixtures; never edit them."""

import importlib
from pathlib import Path

import numpy as np
from bayeszoo.case_studies.editing import edited_study
from bayeszoo.case_studies.toolkit import Run, SeriesOptions, run_study
from bayeszoo.case_studies.toolkit.folder import RunFolder
from scipy import special

RELEASE = Path(__file__).parent.parent / "fixtures" / "release-0.1.0"


def test_every_name_that_the_eight_copies_import_is_there():
    pairs = [line.split() for line in (RELEASE / "imports.txt").read_text().splitlines()]
    assert len(pairs) > 50
    assert not [(x, name) for x, name in pairs if not hasattr(importlib.import_module(x), name)]


def test_a_whole_copy_runs(tmp_path):
    successes, trials = np.array([3, 9, 4, 12]), np.array([20, 20, 15, 25])
    np.savetxt(tmp_path / "groups.txt", np.c_[successes, trials], header="successes trials")
    with edited_study(RELEASE / "beta-binomial") as study:
        outcome = run_study(study, data=tmp_path / "groups.txt", chains=50, out=tmp_path / "run")
    exact = np.log(special.comb(trials, successes)).sum()
    exact += special.betaln(1 + successes.sum(), 1 + (trials - successes).sum())
    fit = outcome.results["models"]["shared rate"]
    assert fit["se"] < 0.05
    assert abs(fit["log_z"] - exact) < 4 * fit["se"] + 1e-6
    assert outcome.results["answer"]["fits_data"]


def test_the_call_that_its_regression_makes_reads_replicates_whole(tmp_path):
    x = np.tile(np.arange(8.0), 3)
    np.savetxt(tmp_path / "passes.txt", np.c_[x, np.random.default_rng(0).normal(x)])
    run = Run(1, RunFolder(tmp_path, tmp_path))
    assert run.series(SeriesOptions(data=str(tmp_path / "passes.txt")), None).x.size == 24
