"""The machinery that every study shares, driven by a study small enough to check by hand."""

import json
import re
import shlex
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from bayeszoo.case_studies import Study
from bayeszoo.case_studies.toolkit import (
    Report,
    SeriesOptions,
    check_measurements,
    evaluate_terms,
    fit_figure,
    option,
    posterior_draws,
    run_study,
)
from bayeszoo.data import InputError, sha256_of
from bayeszoo.evidence import load
from scipy import stats

Y = np.array([0.3, -0.9, 1.2, 0.1, 0.8, -0.2])


@dataclass(frozen=True)
class Options(SeriesOptions):
    noise: float = option(1.0, "The error bar.", positive=True)
    interrupt: bool = option(False, "Stop half way.")


def analyse(options, run):
    series = run.series(options)
    with pm.Model() as model:
        mean = pm.Normal("<i>mean", 0, 2)
        pm.Normal("y", mean, options.noise, observed=series.y)
    fit = run.fit("../=1+1 <b>", model, target_se=0.05)
    if options.interrupt:
        raise KeyboardInterrupt
    draws = evaluate_terms(model, [mean.name], posterior_draws(fit.idata))[mean.name]
    expected = np.repeat(draws[:, None], series.x.size, axis=1)
    check = check_measurements(series.y, expected, np.array(options.noise), run.rng("check"))
    report = Report(f"The mean of {series.y_label}.", {"nan": np.nan}, {"the data": check})
    report.section("Fit")
    report.figure("fit", fit_figure(series, expected, check.residuals)[0], "The fit.")
    report.table("names", pd.DataFrame({"=A1": ["=1+1", "<b>"], "n": [-1.5, 2]}), "Names.")
    report.model(model)
    return report


STUDY = Study("mean", "What is the mean?", sys.modules[__name__])


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "my data; 1.csv"
    pd.DataFrame({r"$\oops$": np.arange(Y.size), "<script>": Y}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def finished(sample, tmp_path_factory):
    return run_study(STUDY, data=sample, out=tmp_path_factory.mktemp("empty"), seed=3)


def test_results_hold_the_evidence_and_the_provenance(finished, sample):
    results = json.loads((finished.folder / "results.json").read_text())
    assert results == finished.results
    assert results["format_version"] == 1
    assert results["answer"] == {"nan": None, "fits_data": True}
    (fit,) = results["models"].values()
    exact = stats.multivariate_normal(np.zeros(Y.size), np.eye(Y.size) + 4).logpdf(Y)
    assert abs(fit["log_z"] - exact) < 4 * fit["se"] + 1e-6
    assert load(finished.folder / fit["draws"]).log_z == fit["log_z"]
    provenance = results["provenance"]
    assert shlex.split(provenance["command"])[3:] == ["--data", str(sample), "--seed", "3"]
    assert provenance["checksums"]["data"] == {sample.name: sha256_of(sample)}
    copy = finished.folder / provenance["data_copies"][sample.name]
    assert copy.read_bytes() == sample.read_bytes()
    for name, checksum in provenance["checksums"]["source"].items():
        assert sha256_of(finished.folder / "source" / name) == checksum


def test_the_page_stands_alone_and_each_figure_and_table_is_a_file(finished):
    page = (finished.folder / "report.html").read_text()
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"]
    for name in ("figures/fit.png", "figures/fit.pdf", "tables/names.csv", "tables/all-fits.csv"):
        assert (finished.folder / name).stat().st_size > 0


def test_the_diagnostics_show_the_checks_the_budget_and_the_reason(finished):
    (record,) = finished.results["models"].values()
    fit, tables = load(finished.folder / record["draws"]), finished.folder / "tables"
    assert record["checks"] == [check._asdict() for check in fit.checks]
    assert list(pd.read_csv(tables / "all-checks.csv")["check"]) == [x.name for x in fit.checks]
    assert pd.read_csv(tables / "error-budgets.csv")["sampling"][0] == pytest.approx(
        fit.budget["sampling"]
    )
    page = (finished.folder / "report.html").read_text(encoding="utf-8")
    assert fit.reason in page and "distinct particles" in page


def test_a_users_text_stays_text(finished):
    page = (finished.folder / "report.html").read_text()
    assert not any(tag in page for tag in ("<script>", "<b>", "<i>mean"))
    assert "&lt;script&gt;" in page
    assert (finished.folder / "tables/names.csv").read_text().split() == [
        "'=A1,n",
        "'=1+1,-1.5",
        "<b>,2.0",
    ]
    assert len(list((finished.folder / "draws").iterdir())) == 1


def test_the_same_seed_gives_the_same_numbers(finished, sample, tmp_path):
    again = run_study(STUDY, data=sample, out=tmp_path / "again", seed=3)
    assert again.results["models"] == finished.results["models"]


def test_a_misfit_is_the_first_thing_said(sample, tmp_path):
    outcome = run_study(STUDY, data=sample, out=tmp_path / "run", noise=0.1)
    page = (outcome.folder / "report.html").read_text()
    assert outcome.results["answer"]["fits_data"] is False
    assert page.index("No model describes the data") < page.index("The mean of")


def test_a_run_is_never_overwritten(finished, sample):
    before = (finished.folder / "results.json").read_bytes()
    with pytest.raises(InputError, match="never overwritten"):
        run_study(STUDY, data=sample, out=finished.folder)
    assert (finished.folder / "results.json").read_bytes() == before


def test_an_interrupted_run_leaves_nothing(sample, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_study(STUDY, data=sample, out=tmp_path / "run", interrupt=True)
    assert list(tmp_path.iterdir()) == []
