"""Every release must open the run folder and the fit in tests/fixtures. Never rewrite those."""

import json
import shutil
from pathlib import Path

import arviz
import h5netcdf
import numpy as np
import pytest
from bayeszoo.case_studies.verification import compare_results, read_results, verify
from bayeszoo.data import InputError
from bayeszoo.evidence import load
from scipy import stats

RUN = Path(__file__).parent.parent / "fixtures" / "format-1"
SEALED = RUN.parent / "fit-format-2" / "shifted.nc"


@pytest.mark.parametrize("path", [RUN / "draws" / "shifted.nc", SEALED])
def test_a_fit_of_each_format_opens(path):
    fit, y = load(path), np.loadtxt(RUN / "source" / "simulated.txt")
    exact = stats.multivariate_normal(np.zeros(y.size), np.eye(y.size) + 4).logpdf(y)
    assert abs(fit.log_z - exact) < 4 * fit.se + 1e-6
    draws, variance = fit.idata["posterior"]["mean"].to_numpy(), 1 / (y.size + 0.25)
    assert abs(draws.mean() - variance * y.sum()) < 4 * np.sqrt(2 * variance / draws.size)


def test_a_fit_of_format_1_keeps_its_problems(tmp_path):
    path = shutil.copyfile(RUN / "draws" / "shifted.nc", tmp_path / "fit.nc")
    with h5netcdf.File(path, "a") as file:
        summary = json.loads(file.attrs["bayeszoo"])
        file.attrs["bayeszoo"] = json.dumps(summary | {"problems": ["One.", "Two."]})
    load(path).save(tmp_path / "again.nc")
    for fit in (load(path), load(tmp_path / "again.nc")):
        assert fit.problems == ["One.", "Two."] and not fit.reliable
        assert fit.budget == {"not itemised": summary["se"]}


def test_a_fit_of_format_2_has_its_checks():
    fit = load(SEALED)
    assert "agreement" in [check.name for check in fit.checks] and fit.reliable
    assert fit.budget.se == pytest.approx(fit.se) and "Tempering" in fit.reason


def test_arviz_opens_a_sealed_fit():
    assert arviz.from_netcdf(SEALED)["posterior"].equals(load(SEALED).idata["posterior"])


def test_damage_anywhere_is_noticed(tmp_path):
    whole, path = SEALED.read_bytes(), tmp_path / "fit.nc"
    starts = [*range(0, len(whole), 2048), len(whole) - 1]
    for start in starts:
        block = whole[start : start + 4096]
        zeroed = whole[:start] + bytes(len(block)) + whole[start + 4096 :]
        flipped = whole[:start] + bytes([block[0] ^ 1]) + whole[start + 1 :]
        for content in {zeroed, flipped, whole[:start]} - {whole}:
            path.write_bytes(content)
            with pytest.raises(ValueError, match="is damaged"):
                load(path)


def test_a_run_folder_of_format_1_verifies():
    found = verify(RUN)
    assert found.verdict != "different", found


def test_a_newer_format_is_refused(tmp_path):
    folder = Path(shutil.copytree(RUN, tmp_path / "run"))
    (folder / "results.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        verify(folder)
    with h5netcdf.File(folder / "draws" / "shifted.nc", "a") as file:
        file.attrs["bayeszoo"] = json.dumps({"format_version": 99})
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        load(folder / "draws" / "shifted.nc")


@pytest.mark.parametrize(
    ("change", "new_version", "verdict"),
    [
        ({}, False, "identical"),
        ({}, True, "identical"),
        ({"probability": 0.123}, False, "different"),
        ({"best": "another"}, True, "different"),
        ({"log_bf": 2.3}, True, "equal within the error"),
        ({"log_bf": 2.6}, True, "different"),
    ],
)
def test_a_changed_answer_is_noticed(change, new_version, verdict):
    before, after = read_results(RUN), read_results(RUN)
    before["answer"] |= {"log_bf": 2.0, "se": 0.1}
    after["answer"] = before["answer"] | change
    after["provenance"]["versions"] |= {"pymc": "99"} if new_version else {}
    found = compare_results(before, after)
    assert found.verdict == verdict
    assert any("is now 99" in remark for remark in found.remarks) == new_version
