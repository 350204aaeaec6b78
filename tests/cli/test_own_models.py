"""A user's day: compare the models in a file, edit them, be interrupted, and verify the result."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bayeszoo.cli import main
from bayeszoo.evidence.api import refit
from scipy import stats
from scipy.special import logit

Y = np.array([0.9, 0.2, 1.6, 0.4, 1.1, -0.3, 0.8])
MODELS = """\
import numpy as np
import pymc as pm
from widths import WIDE

y = np.loadtxt("y.txt")
with pm.Model() as zero:
    pm.Normal("y", 0, 1, observed=y)
with pm.Model() as shifted:
    mean = pm.Normal("mean", 0, WIDE)
    pm.Normal("y", mean, 1, observed=y)
"""
RIVAL = """\
with pm.Model() as rival:
    pm.Normal("y", pm.Normal("mean", 0, 0.3), 1, observed=y)
"""
QUICK = ["--vary", "none"]


def exact(width, y=Y):
    return stats.multivariate_normal(np.zeros(y.size), np.eye(y.size) + width**2).logpdf(y)


def assert_exact(fit, width, y=Y):
    assert abs(fit["log_z"] - exact(width, y)) < 4 * fit["se"] + 1e-6


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("BAYESZOO_CACHE", str(tmp_path / "cache"))
    Path("mine.py").write_text(MODELS)
    Path("widths.py").write_text("WIDE = 2\n")
    np.savetxt("y.txt", Y)
    return folder


def compare(out, *words):
    assert main(["compare", "mine.py", "--out", out, *words]) == 0
    return json.loads(Path(out, "results.json").read_text())


def fitted(capsys):
    return re.findall(r"^(\w+): log Z = [^(\n]*$", capsys.readouterr().err, re.MULTILINE)


def test_the_report_agrees_with_closed_forms():
    results = compare("run", "--accumulate", "--prior", "1,3")
    answer = results["answer"]
    assert_exact(results["models"]["zero"], 0)
    assert_exact(results["models"]["shifted"], 2)
    odds = 3 * np.exp(exact(2) - exact(0))
    assert answer["probability"] == pytest.approx(odds / (1 + odds), abs=answer["se"] + 1e-6)
    assert answer["inclusion"]["mean"]["log_bf"] == pytest.approx(answer["log_bf"])
    (curve,) = answer["sensitivity"]
    truth = [exact(2 * factor) - exact(0) for factor in curve["factor"]]
    assert (np.abs(np.subtract(curve["log_bf"], truth)) < 4 * np.array(curve["se"])).all()
    growth = answer["accumulation"]
    truth = [exact(2, Y[:n]) - exact(0, Y[:n]) for n in growth["observations"]]
    assert (np.abs(np.subtract(growth["log_bf"], truth)) < 4 * np.array(growth["se"])).all()
    assert answer["loo"]["zero"]["elpd_loo"] == pytest.approx(exact(0))


@pytest.mark.parametrize(("shift", "fragile"), [(0.2, True), (2.0, False)])
def test_a_conclusion_that_turns_on_a_prior_is_announced(shift, fragile):
    np.savetxt("y.txt", Y + shift)
    assert (
        exact(5, Y + shift) - exact(0, Y + shift) < 1 < exact(1, Y + shift) - exact(0, Y + shift)
    ) == fragile
    results = compare("run")
    assert results["answer"]["fragile"] == fragile
    assert any("turns on a prior" in each for each in results["warnings"]) == fragile


def test_only_what_changed_is_fitted_again(capsys):
    first = compare("1", *QUICK)
    assert fitted(capsys) == ["zero", "shifted"]
    again = compare("2", *QUICK)
    assert fitted(capsys) == []
    assert (again["models"], again["answer"]) == (first["models"], first["answer"])
    Path("mine.py").write_text(MODELS + RIVAL)
    assert_exact(compare("3", *QUICK)["models"]["rival"], 0.3)
    assert fitted(capsys) == ["rival"]
    Path("widths.py").write_text("WIDE = 3\n")
    assert_exact(compare("4", *QUICK)["models"]["shifted"], 3)
    assert fitted(capsys) == ["shifted"]
    np.savetxt("y.txt", Y + 1e-9)
    for out, words in enumerate([[], ["--seed", "2"], ["--target-se", "0.05"], ["--fresh"]], 5):
        compare(str(out), *QUICK, "--models", "zero", *words)
        assert fitted(capsys) == ["zero"]


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch, capsys):
    first = compare("1", *QUICK)["models"]
    for path in (tmp_path / "cache" / "fits").iterdir():
        path.write_bytes(path.read_bytes()[:1000])
    assert compare("2", *QUICK)["models"] == first
    monkeypatch.setenv("BAYESZOO_CACHE", "y.txt")
    assert compare("3", *QUICK)["models"] == first
    assert "Could not keep fits" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "words", "cause"),
    [
        ("0, WIDE", "0, WDIE", [], r"mine.py, line 9, .*NameError.*WDIE"),
        ("0, WIDE)", "0, WIDE))", [], r"mine.py, line 9, .*SyntaxError"),
        ("mean, 1,", "mean, 1, mu=0,", [], r"mine.py, line 10, .*TypeError"),
        ("y.txt", "gone.txt", [], r"mine.py, line 5, .*gone.txt"),
        ("y = np", "raise SystemExit\ny = np", [], "exited before its end"),
        (MODELS, "x = 1", [], "defines no model"),
        ('Normal("mean", 0, WIDE)', 'Flat("mean")', [], "'mean'"),
        ("mean, 1, observed=y", "mean, 1, observed=y[1:]", [], "different data"),
        ("", "", ["--vary", "mena"], "no model has 'mena'"),
        ("", "", ["--hypothesis", "mena > 0"], r"fits no model.*'mena'.*\['mean'\]"),
        ("", "", ["--hypothesis", "mean == 0"], "cannot be tested"),
        ("", "", ["--prior", "1"], "2 positive numbers"),
        ("", "", ["--models", "other"], "chooses from: zero, shifted"),
    ],
)
def test_a_mistake_gets_one_line(old, new, words, cause, capsys):
    Path("mine.py").write_text(MODELS.replace(old, new))
    assert main(["compare", "mine.py", "--quiet", *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(cause, line)
    assert sorted(path.name for path in Path().iterdir()) == ["mine.py", "widths.py", "y.txt"]


def test_a_name_stays_text_in_every_file():
    Path("mine.py").write_text(MODELS + "named = {'=1+1': zero, '<b>$x^{ & | 5%': shifted}\n")
    compare("run", *QUICK)
    assert "<b>" not in Path("run/report.html").read_text()
    csv, markdown, latex = (
        Path(f"run/tables/comparison.{suffix}").read_text() for suffix in ("csv", "md", "tex")
    )
    assert "\n'=1+1," in csv
    assert r"| &lt;b>\$x^{ &amp; \| 5% |" in markdown
    assert r"\textless{}b\textgreater{}\$x\textasciicircum{}\{ \& \textbar{} 5\% & " in latex


def test_bambi_models():
    pytest.importorskip("bambi")
    Path("mine.py").write_text(
        "import bambi as bmb, numpy as np, pandas as pd\n"
        "data = pd.DataFrame({'y': np.loadtxt('y.txt'), 'x': np.arange(7.0) - 3})\n"
        "unit = bmb.Prior('Normal', mu=0, sigma=1)\n"
        "flat = bmb.Model('y ~ 1', data, priors={'Intercept': unit, 'sigma': 1})\n"
        "line = bmb.Model('y ~ x', data, priors={'Intercept': unit, 'x': unit, 'sigma': 1})\n"
    )
    results = compare("run")
    assert not any("Bambi" in warning for warning in results["warnings"])
    models, x = results["models"], np.arange(7.0) - 3
    assert_exact(models["flat"], 1)
    truth = stats.multivariate_normal(np.zeros(7), np.eye(7) + 1 + np.outer(x, x)).logpdf(Y)
    assert abs(models["line"]["log_z"] - truth) < 4 * models["line"]["se"] + 1e-6
    Path("mine.py").write_text(Path("mine.py").read_text().replace("'x': unit, ", ""))
    assert "Bambi chose some priors of 'line'," in compare("default", *QUICK)["warnings"][-1]


def test_verify_needs_only_the_folder(project, tmp_path, monkeypatch, capsys):
    results = compare("run")
    folder = Path(shutil.move("run", tmp_path / "sent"))
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    capsys.readouterr()

    def verdict():
        status = main(["verify", "sent", "--quiet"])
        return status, capsys.readouterr().out

    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert verdict() == (0, "The results are identical.\n")
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    results["provenance"]["seed"] = 2
    (folder / "results.json").write_text(json.dumps(results))
    status, shown = verdict()
    assert (status, shown.splitlines()[0]) == (0, "The results are equal within the error.")

    results["models"]["shifted"]["log_z"] += 1
    (folder / "results.json").write_text(json.dumps(results))
    status, shown = verdict()
    assert status == 1
    assert "The log Z of 'shifted' was" in shown

    np.savetxt(folder / "source" / "y.txt", Y + 1)
    status, shown = verdict()
    assert status == 1
    assert "source/y.txt has changed" in shown


def test_verify_warns_that_it_runs_code(capsys):
    assert main(["verify", "--help"]) == 0
    assert "runs the folder's code" in capsys.readouterr().out


def command(*words, prelude=""):
    script = f"import sys; from bayeszoo.cli import main; {prelude}sys.exit(main())"
    return [sys.executable, "-c", script, "compare", "mine.py", *QUICK, *words]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_loses_no_finished_model(name, capsys):
    compare("earlier", *QUICK, "--models", "zero", "--seed", "5")
    earlier = {path: path.read_bytes() for path in Path("earlier").rglob("*") if path.is_file()}
    # A process started in the background inherits an ignored SIGINT, which a terminal's does not.
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    words = command("--out", "run", prelude=prelude)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("zero: log Z"))
        process.send_signal(getattr(signal, name))
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == {"SIGINT": 130, "SIGKILL": -9}[name]
    assert not Path("run").exists()
    assert all(path.read_bytes() == content for path, content in earlier.items())
    capsys.readouterr()
    assert_exact(compare("run", *QUICK)["models"]["shifted"], 2)
    assert "zero" not in fitted(capsys)


def test_a_full_disk_loses_no_finished_model(capsys):
    pytest.importorskip("resource")
    small = compare("earlier", *QUICK, "--seed", "5")["models"]
    sizes = [Path("earlier", fit["draws"]).stat().st_size for fit in small.values()]
    limit = sum(sizes) // 2  # room for the first fit, and not for the second
    prelude = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit})); "
    done = subprocess.run(command("--out", "run", prelude=prelude), capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert done.stderr.splitlines()[-1].startswith("Error: There is no room"), done.stderr
    assert not list(Path().glob("*run*"))
    capsys.readouterr()
    assert_exact(compare("run", *QUICK)["models"]["shifted"], 2)
    assert fitted(capsys) == ["shifted"]


def test_a_dask_cluster_gives_the_local_numbers():
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = compare("remote", "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 3  # two models, and the widest prior
    local = compare("local", "--fresh")
    assert (remote["models"], remote["answer"]) == (local["models"], local["answer"])


def test_the_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(["compare", "mine.py", "--scheduler", "unused"]) == 1
    assert "bayeszoo[dask]" in capsys.readouterr().err


def test_hypotheses_agree_with_the_normal_posterior_and_can_be_verified(capsys):
    statements = ["mean > 0", "|mean| < 0.1"]
    results = compare("run", *QUICK, *(x for text in statements for x in ("--hypothesis", text)))
    variance = 1 / (Y.size + 0.25)
    posterior, prior = stats.norm(variance * Y.sum(), variance**0.5), stats.norm(0, 2)
    for text, ends in zip(statements, [(0, np.inf), (-0.1, 0.1)], strict=True):
        found = results["answer"]["hypotheses"][text]
        after, before = (np.diff(each.cdf(ends))[0] for each in (posterior, prior))
        assert found["model"] == "shifted"
        assert abs(found["log_bf"] - logit(after) + logit(before)) < 4 * found["se"]
        gap = found["unrestricted_log_bf"] - np.log(after / before)
        assert abs(gap) < 4 * found["unrestricted_se"]
    command = results["provenance"]["command"]
    assert "--hypothesis 'mean > 0' --hypothesis '|mean| < 0.1'" in command
    assert {"hypotheses.png", "inclusion.png"} <= {x.name for x in Path("run/figures").iterdir()}
    capsys.readouterr()
    assert main(["verify", "run", "--quiet"]) == 0
    assert capsys.readouterr().out == "The results are identical.\n"


@pytest.mark.parametrize(("scale", "fits"), [(1, True), (8, False)])
def test_the_winner_is_checked_against_the_data(scale, fits):
    np.savetxt("y.txt", scale * Y)
    results = compare("run", *QUICK)
    assert results["answer"]["fits_data"] == fits
    assert results["headline"].startswith("The winner does not fit") != fits


def test_a_probability_against_a_density_is_announced():
    np.savetxt("y.txt", [1, 0, 2, 1, 0])
    counts = 'with pm.Model() as counts:\n    pm.Poisson("y", 1, observed=y)\n'
    Path("mine.py").write_text(MODELS + counts)
    assert "'counts' gives the data a probability" in compare("run", *QUICK)["warnings"][0]


def test_calibration_and_accumulation_carry_on_after_an_interruption(monkeypatch):
    words, calls, stop_at = [*QUICK, "--accumulate", "--calibrate", "20"], [], 25

    def counted(*arguments):
        calls.append(arguments)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return refit(*arguments)

    whole = compare("whole", *words, "--seed", "2")["answer"]
    shutil.rmtree(os.environ["BAYESZOO_CACHE"])
    monkeypatch.setattr("bayeszoo.evidence.referee.calibration.refit", counted)
    assert main(["compare", "mine.py", *words, "--seed", "2"]) == 130
    monkeypatch.setattr("bayeszoo.evidence.referee.accumulation.refit", counted)
    assert compare("resumed", *words, "--seed", "2")["answer"] == whole
    assert len(calls) == stop_at + 20  # the second ten simulations, with two models each
    compare("other weights", *words, "--seed", "2", "--prior", "2,1")
    assert len(calls) == stop_at + 20 + 40


def test_verify_sees_edited_results_and_data_read_from_outside(project, capsys):
    Path("mine.py").write_text(MODELS.replace('"y.txt"', repr(str(project / "y.txt"))))
    np.savetxt("y.txt", 8 * Y)
    results = compare("run", *QUICK)
    shutil.rmtree("run/draws")
    capsys.readouterr()
    assert main(["verify", "run", "--quiet"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "did not read source/y.txt" in shown
    assert "2 files of the results cannot be checked" in shown

    Path("run/tables/comparison.tex").write_text("a better number")
    Path("run/results.json").write_text(json.dumps(results | {"warnings": []}))
    assert main(["verify", "run", "--quiet"]) == 1
    shown = " ".join(capsys.readouterr().out.split())
    assert "tables/comparison.tex has changed" in shown
    assert "a warning that results.json lacks" in shown


def test_tables_and_equations_read_as_a_paper_would_have_them():
    np.savetxt("y.txt", Y + 3000)
    Path("mine.py").write_text(
        MODELS.replace('"y", 0, 1', '"y", pm.Normal("mean", 2990, 1), 1')
        .replace('"mean", 0, WIDE', '"mean", 3000, tau=pm.Data("precision", 0.25)')
        .replace("zero", "Δ")
    )
    compare("run", *QUICK)
    table = Path("run/tables/comparison.tex").read_text()
    assert r"$\Delta$" in table
    assert r"\textgreater{}0.999" in table
    variance = 1 / (Y.size + 0.25)
    low = Path("run/tables/averaged-parameters.md").read_text().splitlines()[2].split("|")[3]
    assert float(low) == pytest.approx(3000 + variance * Y.sum() - 1.96 * variance**0.5, abs=0.1)
    assert "<mn>1</mn><msqrt><mi>precision</mi></msqrt>" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("family", "exact_mass"),
    [
        ("BetaBinomial('y', n=10, alpha=2, beta=3", stats.betabinom(10, 2, 3)),
        ("HyperGeometric('y', N=50, k=20, n=10", stats.hypergeom(50, 20, 10)),
    ],
)
def test_a_winner_with_no_cdf_for_a_vector_is_checked(family, exact_mass):
    y = [3, 5, 4, 2, 6, 4]
    Path("mine.py").write_text(
        f"import pymc as pm\nwith pm.Model() as wins:\n    pm.{family}, observed={y})\n"
        f"with pm.Model() as loses:\n    pm.Binomial('y', 10, 0.9, observed={y})\n"
    )
    results = compare("run")
    assert results["models"]["wins"]["log_z"] == pytest.approx(exact_mass.logpmf(y).sum())
    assert (results["answer"]["fits_data"], results["warnings"]) == (True, [])


def test_an_edit_to_a_module_elsewhere_is_seen(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    Path("mine.py").write_text(
        "import far, numpy as np, pymc as pm, pytensor, pytensor.tensor as pt\n"
        "scaled = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(far.f(x)))\n"
        "with pm.Model() as own:\n"
        "    pm.Normal('y', scaled(pm.Normal('x')), observed=np.loadtxt('y.txt'))\n"
    )
    # The edit leaves alone the few points by which a fit recognises its own model.
    for out, formula, mean in [("1", "0.0", 0), ("2", "float(abs(x) > 0.6)", 1)]:
        (tmp_path / "elsewhere" / "far.py").write_text(f"def f(x): return {formula}")
        fit = compare(out, "--target-se", "0.1")["models"]["own"]
        del sys.modules["far"]
        share = 2 * stats.norm.sf(0.6)
        truth = np.log(stats.norm.pdf(Y[:, None], [0, mean]).prod(axis=0) @ [1 - share, share])
        assert abs(fit["log_z"] - truth) < 4 * fit["se"] + 1e-6
