"""A fit that breaks down is reported as failed, and the run keeps all else that it can."""

import json
from pathlib import Path

import numpy as np
import pytest
from bayeszoo.case_studies.pentaquark import study as pentaquark
from bayeszoo.case_studies.toolkit import run as run_module
from bayeszoo.cli import main
from bayeszoo.evidence import log_evidence
from scipy import stats

MODELS = """\
import numpy as np, pymc as pm, pytensor, pytensor.tensor as pt

@pytensor.wrap_py([pt.dscalar], [pt.dscalar])
def solved(x):
    return np.linalg.inv(np.zeros((1, 1)))[0, 0]

with pm.Model() as broken:
    pm.Normal("y", solved(pm.Normal("mean")), observed=2.0)
with pm.Model() as zero:
    pm.Normal("y", observed=2.0)
with pm.Model() as one:
    pm.Normal("y", 1, observed=2.0)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BAYESZOO_CACHE", str(tmp_path / "cache"))


def finished(status, *words):
    assert main([*words, "--out", "run"]) == status
    return json.loads(Path("run/results.json").read_text())


def singular(*_, **__):
    raise np.linalg.LinAlgError("Singular matrix")


def test_the_other_models_are_compared_and_the_answer_is_not_reliable():
    Path("mine.py").write_text(MODELS)
    results = finished(0, "compare", "mine.py", "--prior", "5,1,2")
    answer, record = results["answer"], results["models"]["broken"]
    assert (answer["reliable"], answer["failed"]) == (False, ["broken"])
    odds = 2 * stats.norm.pdf(1) / stats.norm.pdf(2)
    shares = {"broken": None, "zero": 1 / (1 + odds), "one": odds / (1 + odds)}
    assert answer["probabilities"] == pytest.approx(shares)
    assert (record["method"], record["log_z"], record["reliable"]) == ("failed", None, False)
    assert results["headline"].startswith("The fit of 'broken' failed, so this is not reliable")
    assert "mine.py, line 5" in results["warnings"][0]
    assert "LinAlgError: Singular matrix" in Path("run/report.html").read_text()
    assert main(["verify", "run", "--quiet"]) == 0


def test_with_every_fit_failed_there_is_a_report_and_no_answer():
    Path("mine.py").write_text(MODELS)
    results = finished(1, "compare", "mine.py", "--models", "broken")
    assert results["answer"] == {"failed": ["broken"], "reliable": False}
    assert results["headline"].startswith("There is no answer")


def test_a_failure_does_not_hide_a_mistake_in_another_model():
    Path("mine.py").write_text(MODELS.replace('"y", 1,', '"y", pm.Flat("level"),'))
    assert "'level'" in finished(1, "compare", "mine.py")["warnings"][1]


def test_a_slip_in_the_users_code_still_stops_the_run(capsys):
    Path("mine.py").write_text(MODELS.replace("np.linalg", "numpy.linalg"))
    assert main(["compare", "mine.py"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "mine.py, line 5" in line and "NameError" in line


def test_a_failed_curve_costs_only_itself(monkeypatch):
    Path("mine.py").write_text(MODELS.replace('solved(pm.Normal("mean"))', 'pm.Normal("mean")'))
    monkeypatch.setattr(run_module, "prior_sensitivity", singular)
    results = finished(0, "compare", "mine.py", "--models", "broken,zero")
    assert results["answer"]["best"] == "broken"
    assert any("'mean' was not tested. It failed. LinAlg" in x for x in results["warnings"])


def test_a_search_for_lines_does_not_take_a_failure_for_a_fall(monkeypatch):
    def failing(model, **options):
        lines = model["position"].shape.eval()[0] if "position" in model else 0
        return singular() if lines > 1 else log_evidence(model, **options)

    x = np.linspace(0, 10, 40)
    y = np.random.default_rng(0).normal(8 * np.exp(-((x - 4) ** 2)))
    np.savetxt("scan.txt", np.c_[x, y])
    monkeypatch.setattr(run_module, "log_evidence", failing)
    choices = ["--shape", "gaussian", "--background", "constant", "--target-se", "0.2"]
    results = finished(0, "run", "spectral-lines", "--data", "scan.txt", *choices)
    answer = results["answer"]
    assert (answer["count"], answer["failed"], answer["reliable"]) == (1, ["2 lines"], False)
    assert not answer["windows"][0]["turned_down"]


def test_a_failed_family_of_lifetimes_leaves_the_others(monkeypatch):
    def failing(model, **options):
        return singular() if "shape" in model else log_evidence(model, **options)

    np.savetxt("lives.txt", np.random.default_rng(0).gamma(3, size=30))
    monkeypatch.setattr(run_module, "log_evidence", failing)
    results = finished(0, "run", "light-bulbs", "--data", "lives.txt")
    answer = results["answer"]
    assert (answer["failed"], answer["reliable"]) == (["Weibull"], False)
    assert answer["theta_mle"] == pytest.approx(np.loadtxt("lives.txt").mean(), rel=1e-5)
    assert list(answer["families"]) == ["exponential", "lognormal"]
    assert results["headline"].startswith("The fit of 'Weibull' failed")
    assert "Of 2 distributions" in results["headline"]


def test_failed_cross_checks_of_a_peak_leave_its_answer(monkeypatch):
    def failing(model, **options):
        return singular() if options.get("method") == "laplace" else log_evidence(model, **options)

    m = np.arange(0.5, 30)
    counts = np.random.default_rng(0).poisson(20 + 18 * np.exp(-0.5 * (m - 11) ** 2))
    np.savetxt("counts.txt", np.c_[m, counts])
    monkeypatch.setattr(run_module, "log_evidence", failing)
    monkeypatch.setattr(pentaquark, "savage_dickey", singular)
    results = finished(0, "run", "pentaquark", "--data", "counts.txt", "--background", "constant")
    answer = results["answer"]
    assert (answer["failed"], answer["reliable"]) == (["peak (Laplace)", "no peak (Laplace)"], True)
    assert list(answer["methods"]) == ["SMC"]
    assert any("Savage-Dickey ratio failed" in each for each in results["warnings"])
