"""``bayeszoo new`` and ``bayeszoo run DIR``."""

import ast
import json
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from bayeszoo.case_studies import STUDIES
from bayeszoo.cli import main
from scipy import special, stats

DOCS = Path(__file__).resolve().parents[2] / "docs"
SUCCESSES, TRIALS = np.array([3, 9, 4, 12]), np.array([20, 20, 15, 25])


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit(path, old, new):
    text = Path(path).read_text()
    Path(path).write_text(text.replace(old, new, 1))
    return text[: text.index(old)].count("\n") + 1


@pytest.mark.parametrize("extent", [[], ["--all"]])
@pytest.mark.parametrize("study", STUDIES)
def test_each_copy_loads_with_its_own_models_and_the_same_options(study, extent, capsys):
    assert main(["new", study, "mine", *extent]) == 0
    assert list(Path("mine/models").glob("*.py"))
    assert Path("mine/report.py").exists() == bool(extent)
    flags = []
    for name in (study, "mine"):
        capsys.readouterr()
        assert main(["run", name, "--help"]) == 0
        flags.append(re.findall(r"--[\w-]+", capsys.readouterr().out))
    assert flags[0] == flags[1]


def documented():
    """The (module, name) pairs in the manual's tables of imports."""
    rows = re.findall(r"^\| `(bayeszoo[\w.]+)` \|(.*)", (DOCS / "api.md").read_text("utf-8"), re.M)
    parts = (DOCS / "editing.md").read_text("utf-8").partition("| From `toolkit` |")[2]
    rows += [("bayeszoo.case_studies.toolkit", x) for x in re.findall(r"^\|(.*?)\|", parts, re.M)]
    return {(module, name) for module, text in rows for name in re.findall(r"`(\w+)[`(]", text)}


@pytest.mark.parametrize("study", STUDIES)
def test_a_copy_is_two_short_files_that_import_documented_names(study):
    main(["new", study, "mine"])
    texts = [path.read_text("utf-8") for path in Path("mine").rglob("*.py")]
    assert len(texts) == 2
    assert sum(len(text.splitlines()) for text in texts) <= 600
    imported = {
        (getattr(node, "module", None) or alias.name, alias.name)
        for text in texts
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    ours = {pair for pair in imported if pair[0].startswith("bayeszoo")}
    assert ours
    assert sorted(ours - documented()) == []


def test_every_documented_name_exists():
    assert not [(x, name) for x, name in documented() if not hasattr(import_module(x), name)]


def test_an_added_lifetime_law_is_in_the_headline_and_the_tables():
    np.savetxt("lives.txt", np.random.default_rng(0).gamma(3, size=30))
    main(["new", "light-bulbs", "mine"])
    gamma = (
        '    if family == "gamma":\n'
        '        shape, scale = pm.LogNormal("shape", 0, spread), pm.LogNormal("scale", 0, 2)\n'
        '        return pm.Gamma, {"alpha": shape, "beta": 1 / (typical * scale)}\n'
    )
    edit("mine/models/light_bulbs.py", "    raise ValueError(", f"{gamma}    raise ValueError(")
    edit("mine/study.py", '"lognormal")', '"lognormal", "gamma")')
    assert main(["run", "mine", "--data", "lives.txt", "--out", "run"]) == 0
    results = json.loads(Path("run/results.json").read_text())
    families = results["answer"]["families"]
    best = max(families, key=lambda family: results["models"][family]["log_z"])
    assert f"Of 4 distributions the {best} is" in results["headline"]
    shape, _, scale = stats.gamma.fit(np.loadtxt("lives.txt"), floc=0)
    estimate = families["gamma"]["estimate"]
    typical = stats.gmean(np.loadtxt("lives.txt"))
    assert estimate == pytest.approx({"shape": shape, "scale": scale / typical}, rel=1e-4)
    assert results["answer"]["fits_data"]
    for table in ("evidence", "estimates", "cross-validation"):
        assert "gamma" in Path(f"run/tables/{table}.csv").read_text()


def bulbs_with(old, new):
    np.savetxt("lives.txt", np.random.default_rng(0).exponential(500, size=60))
    main(["new", "light-bulbs", "mine"])
    edit("mine/models/light_bulbs.py", old, new)
    edit("mine/study.py", '("exponential", "Weibull", "lognormal")', '("exponential",)')
    return main(["run", "mine", "--data", "lives.txt", "--out", "run"])


def test_an_edited_prior_of_the_mean_life_is_described_and_doubted():
    assert bulbs_with('LogNormal("theta", log_time, 2)', 'Uniform("theta", 100, 350)') == 0
    assert "tail of its prior" in Path("run/results.json").read_text()
    assert "about 110 to 340; EM" in Path("run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("parameter", ['"lam":', '"scale": typical *'])
def test_a_theta_that_is_not_the_mean_is_not_quoted_as_one(parameter, capsys):
    old = '"scale": pm.LogNormal("theta", log_time, 2)'
    assert bulbs_with(old, f'{parameter} pm.LogNormal("theta", 0, 5)') != 0
    assert "in this model it is not" in capsys.readouterr().err


RIVALS = """\
import numpy as np, pymc as pm
from bayeszoo.case_studies.toolkit import DataOptions as Options, Report

def noise(sd):
    with pm.Model() as model:
        pm.Normal("y", 0, sd, observed=np.random.default_rng(0).normal(0, 10, 40))
    return model

def analyse(options, run):
    run.fit("own", noise(2))
    for name, sd in {"worse": 1, "better": 4, "right": 10}.items():
        run.rival(name, noise(sd))
    return Report("Noise.", {})
"""


def test_each_rival_is_checked_and_a_misfit_is_announced_unless_it_lost():
    main(["new", "beta-binomial", "mine"])
    Path("mine/study.py").write_text(RIVALS)
    assert main(["run", "mine", "--out", "run"]) == 0
    results = json.loads(Path("run/results.json").read_text())
    fits = {name: found["fits_data"] for name, found in results["answer"]["rivals"].items()}
    assert fits == {"worse": False, "better": False, "right": True}
    (misfit,) = (each for each in results["warnings"] if "does not describe" in each)
    assert misfit.startswith("The rival 'better'")


def test_an_edited_prior_is_run_reported_and_verified(capsys):
    np.savetxt("groups.txt", np.c_[SUCCESSES, TRIALS], header="successes trials")
    main(["new", "beta-binomial", "mine"])
    for _ in ("shared", "varying"):
        edit("mine/models/beta_binomial.py", '"mean", 1, 1', '"mean", 3.25, 7')
    rival = (
        "    import pymc as pm\n"
        "    with pm.Model() as known:\n"
        f"        pm.Binomial('k', {TRIALS.tolist()}, 0.35, observed={SUCCESSES.tolist()})\n"
        "    run.rival('known rate', known)\n"
    )
    edit("mine/study.py", "    return report\n", f"{rival}    return report\n")
    assert main(["run", "mine", "--data", "groups.txt", "--chains", "50", "--out", "run"]) == 0
    results = json.loads(Path("run/results.json").read_text())
    exact = np.log(special.comb(TRIALS, SUCCESSES)).sum() - special.betaln(3.25, 7)
    exact += special.betaln(3.25 + SUCCESSES.sum(), 7 + (TRIALS - SUCCESSES).sum())
    fit = results["models"]["shared rate"]
    assert abs(fit["log_z"] - exact) < 4 * fit["se"] + 1e-6
    versus = results["answer"]["rivals"]["known rate"]
    best = max(results["models"][name]["log_z"] for name in ("shared rate", "varying rates"))
    assert versus["log_bf"] == pytest.approx(
        stats.binom.logpmf(SUCCESSES, TRIALS, 0.35).sum() - best
    )
    assert any("leaves that rival out" in each for each in results["warnings"])
    assert "<mn>3.25</mn>" in Path("run/report.html").read_text()
    assert results["provenance"]["command"].startswith("bayeszoo run ./mine --")
    Path("mine").rename("gone")
    Path("groups.txt").unlink()
    capsys.readouterr()
    assert main(["verify", "run"]) == 0
    assert capsys.readouterr().out == "The results are identical.\n"


@pytest.mark.parametrize(
    ("new", "cause"),
    [("pm.Betta(", "AttributeError"), ("pm.Beta(1, 2, 3, ", "TypeError"), ("pm Beta(", "Syntax")],
)
def test_an_error_points_at_the_users_line(new, cause, capsys):
    main(["new", "beta-binomial", "mine"])
    path = Path("mine/models/beta_binomial.py")
    number = edit(path, "pm.Beta(", new)
    assert main(["run", "mine", "--quiet"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Error: {path}, line {number}, ")
    assert cause in line


def test_a_folder_is_never_overwritten_or_mistaken(capsys):
    assert main(["new", "pentaquark", "pentaquark"]) == 0
    Path("empty").mkdir()
    for words, cause in {
        "new saturn pentaquark": "never overwritten",
        "new nothing here": "no study 'nothing'",
        "run pentaquark": "Write ./pentaquark",
        "run empty": "is not a study",
        "verify empty": "not a run folder",
        "compare empty": "not a Python file",
    }.items():
        assert main(words.split()) == 1
        assert cause in capsys.readouterr().err


def test_the_check_of_fit_follows_an_edited_likelihood():
    x = np.linspace(0, 10, 40)
    y = 1 + 0.5 * x + 0.3 * np.random.default_rng(0).normal(size=40)
    y[[7, 25]] += [5, -4]
    np.savetxt("points.txt", np.c_[x, y, np.full(40, 0.3)], header="x y sigma")
    main(["new", "polynomial-order", "mine"])
    model = "mine/models/polynomial.py"
    edit(model, 'pm.Normal("y", expected, ', 'pm.StudentT("y", nu=2, mu=expected, sigma=')
    edit("mine/study.py", "[10, 30, 100, 300, 1000, 3000], 1000", "[10, 30], 20")
    assert main(["run", "mine", "--data", "points.txt", "--max-degree", "1", "--out", "run"]) == 0
    results = json.loads(Path("run/results.json").read_text())
    assert results["answer"]["fits_data"]
    assert sum("closed form" in warning for warning in results["warnings"]) == 1


def test_a_misfit_is_not_blamed_on_a_rival():
    x = np.linspace(0, 1, 20)
    np.savetxt("points.txt", np.c_[x, 9 * (-1) ** np.arange(20), np.ones(20)], header="x y sigma")
    main(["new", "polynomial-order", "mine"])
    edit("mine/study.py", "[10, 30, 100, 300, 1000, 3000], 1000", "[10, 30], 20")
    rival = (
        "    import pymc as pm\n"
        "    with pm.Model() as wide:\n"
        "        pm.Normal('y', 0, 9, observed=y)\n"
        "    run.rival('wide', wide)\n"
    )
    edit("mine/study.py", "    main = ladder(", rival + "    main = ladder(")
    assert main(["run", "mine", "--data", "points.txt", "--max-degree", "1", "--out", "run"]) == 0
    results = json.loads(Path("run/results.json").read_text())
    assert results["headline"].startswith("No model of the study's own fits")
    assert results["warnings"][0].startswith("No model of the study's own describes")
