import numpy as np
import pytest
from bayeszoo.case_studies.pentaquark import study as pentaquark
from bayeszoo.case_studies.spectral_lines import study as spectral_lines
from bayeszoo.case_studies.toolkit import (
    as_odds,
    as_probability,
    preference,
    strength_of,
    the_data_prefer,
    with_error,
)
from bayeszoo.case_studies.toolkit.folder import run_folder
from bayeszoo.case_studies.toolkit.options import resolve_options
from bayeszoo.evidence import BayesFactor
from hypothesis import given
from hypothesis import strategies as st


@given(st.floats(-1e15, 1e15), st.floats(1e-12, 1e12))
def test_rounding_never_costs_more_than_a_tenth_of_the_error(value, error):
    shown_value, shown_error = map(float, with_error(value, error).split("±"))
    assert abs(shown_value - value) <= 0.1 * error + 1e-15 * abs(value)
    assert shown_error == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize(
    ("log_bf", "se", "side", "word"),
    [(0.9, 0.01, 0, "inconclusive"), (1.5, 0.8, 0, "inconclusive"), (-1.5, 0.1, -1, "weak")],
)
def test_reports_and_results_have_one_rule_for_a_preference(log_bf, se, side, word):
    assert (preference(log_bf, se), strength_of(log_bf, se)) == (side, word)
    assert BayesFactor(log_bf, se, "smc", []).strength.startswith(word)
    assert ("prefer b to a" if side else "cannot tell") in the_data_prefer("a", "b", log_bf, se)


def test_odds_and_probabilities_in_words():
    assert as_odds(np.log(1234)) == "1,200 to 1"
    assert as_odds(-5000) == "about 10²¹⁷¹ to 1"
    assert [as_probability(p) for p in (1.0, 0.9971, 0.5)] == ["above 99.9%", "99.7%", "50%"]


def test_flags_override_a_data_sets_options_which_override_the_defaults():
    atlas = resolve_options(pentaquark.Options, "pentaquark", {"data": "atlas"})
    given = resolve_options(
        pentaquark.Options, "pentaquark", {"data": "atlas", "background": "cubic"}
    )
    borrowed = resolve_options(spectral_lines.Options, "spectral-lines", {"data": "atlas"})
    assert (atlas.background, given.background) == ("power-law", "cubic")
    assert (borrowed.columns, borrowed.background) == ("1,2", None)


def test_two_runs_that_race_for_a_folder_are_both_kept(tmp_path):
    with run_folder(tmp_path / "run") as slow:
        (slow.draft / "name").write_text("slow")
        with run_folder(tmp_path / "run") as quick:
            (quick.draft / "name").write_text("quick")
    assert [(each.final / "name").read_text() for each in (quick, slow)] == ["quick", "slow"]
