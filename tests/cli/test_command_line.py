import subprocess
import sys

import pytest
from bayeszoo.case_studies import STUDIES
from bayeszoo.cli import main
from bayeszoo.data import DATA_SETS


def test_help_and_list_do_not_import_pymc():
    script = (
        "import sys; from bayeszoo.cli import main;"
        "statuses = [main(words) for words in ([], ['--help'], ['list'], ['run', '--help'])];"
        "sys.exit(any(statuses) or 'pymc' in sys.modules or 'pytensor' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(name in done.stdout for name in [*STUDIES, *DATA_SETS])


@pytest.mark.parametrize("study", STUDIES)
def test_each_study_has_its_own_help(study, capsys):
    assert main(["run", study, "--help"]) == 0
    shown = capsys.readouterr().out
    assert all(words in shown for words in (f"bayeszoo run {study}", "--data", "--out", "--seed"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("walk", "No such command"),
        ("run nothing", "no study 'nothing'"),
        ("run pentaquark --data missing.csv", "no file or named data set 'missing.csv'"),
        ("run pentaquark --data .", "is a folder"),
        ("run pentaquark --data counts.csv", "not clear which columns"),
        ("run pentaquark --data counts.csv --columns mass,events", "no column 'events'"),
        ("run pentaquark --data counts.csv --columns 1", "takes X,Y"),
        ("run pentaquark --data counts.csv --columns 1,2 --range -9 -1e-3", "No data lie in"),
        ("run pentaquark --data counts.csv --columns 1,2 --range 1 4", "Only 4 distinct"),
        ("run pentaquark --data counts.csv --columns 1,negative", "count -1 at 'mass' = 7"),
        ("run pentaquark --data counts.csv --columns 1,weighted", "not a whole number"),
        ("run pentaquark --columns 1,2", "give one with --data"),
        ("run pentaquark --mass-range 0 1", "within the bins"),
        ("run pentaquark --height-scale 0", "must be positive"),
        ("run pentaquark --height-scale nan", "must be finite"),
        ("run pentaquark --background spline", "--background"),
        ("run pentaquark --seed -1", "--seed"),
        ("run pentaquark --out counts.csv", "never overwritten"),
        ("run pentaquark --out counts.csv/run", "Cannot write"),
        ("run spectral-lines --data counts.csv --columns 1,3 --noise poisson", "is negative"),
        ("run spectral-lines --data counts.csv --columns 1,2 --noise given", "needs error bars"),
        ("run spectral-lines --known-width 2 --widths each", "fixes the width"),
        ("run spectral-lines --colour red", "No such option"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{m},{m % 5},{-1 if m == 7 else 3},{m / 4}" for m in range(1, 31)]
    (tmp_path / "counts.csv").write_text("\n".join(["mass,n,negative,weighted", *rows]))
    assert main(words.split()) != 0
    captured = capsys.readouterr()
    (line,) = captured.err.splitlines()
    assert line.startswith("Error: ")
    assert cause in line
    assert captured.out == ""
    assert [path.name for path in tmp_path.iterdir()] == ["counts.csv"]
