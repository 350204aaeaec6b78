import re

import numpy as np
import pymc as pm
import pytest
from bayeszoo.case_studies.pentaquark import study as pentaquark
from bayeszoo.case_studies.spectral_lines import study as spectral_lines
from bayeszoo.case_studies.toolkit import (
    as_odds,
    as_probability,
    check_counts,
    check_measurements,
    preference,
    strength_of,
    the_data_prefer,
    with_error,
)
from bayeszoo.case_studies.toolkit.equations import equations_of
from bayeszoo.case_studies.toolkit.folder import run_folder
from bayeszoo.case_studies.toolkit.options import resolve_options
from bayeszoo.evidence import BayesFactor
from bayeszoo.models.spectral_lines import spectral_lines as spectral_model
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats


def test_scatter_p_value_is_the_chi_squared_tail_when_nothing_is_fitted():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 1.1, 40)
    check = check_measurements(y, np.zeros((5, 40)), np.array(1.0), rng)
    exact = stats.chi2.sf(y @ y, 40)
    assert check.deviance == pytest.approx(y @ y)
    assert abs(check.p_values["scatter"] - exact) < 4 * np.sqrt(exact * (1 - exact) / 8000)


def test_sparse_counts_from_the_model_pass():
    rng = np.random.default_rng(0)
    mean = np.geomspace(50, 0.02, 40)
    assert all(check_counts(rng.poisson(mean), mean[None], rng).fits for _ in range(10))


@pytest.mark.parametrize(
    ("flaw", "complaint"),
    [(np.sin(np.arange(200) / 5), "move together"), (7.0 * (np.arange(200) == 9), "too far")],
)
def test_a_flaw_is_caught_even_when_the_noise_level_absorbs_it(flaw, complaint):
    rng = np.random.default_rng(0)
    y = rng.normal(size=200) + flaw
    (problem,) = check_measurements(y, np.zeros((1, 200)), y.std(), rng).problems
    assert complaint in problem


def test_error_bars_that_are_too_large_are_noticed():
    rng = np.random.default_rng(0)
    assert check_measurements(rng.normal(size=50), np.zeros((1, 50)), np.array(3.0), rng).too_good


def as_text(lines):
    return [re.sub(r"<[^>]*>", "", f"{left} {relation} {right}") for left, relation, right in lines]


def test_equations_follow_the_model():
    x = np.linspace(0, 10, 21)
    model = spectral_model(x, x % 3, 2, shape="lorentzian", width=1.5, max_amplitude=7)
    equations = equations_of(model)
    assert as_text(equations.likelihood)[:2] == [
        "yi \u223c Normal(expectedi,noise)",
        "expectedi = backgroundi+∑kcomponentki",
    ]
    assert "width = 1.5" in as_text(equations.likelihood)
    assert "amplitudek \u223c Uniform(0,7)" in as_text(equations.priors)


def test_equations_of_a_plain_pymc_model_keep_their_brackets_and_name_ambiguous_parameters():
    with pm.Model() as model:
        a, b = pm.Exponential("a", lam=4), pm.Normal("b", shape=3)
        pm.Normal("y", 2 * (a - (b[0] + 1)), pm.math.sigmoid(a), observed=[1.0, 2.0])
    equations = equations_of(model)
    assert as_text(equations.likelihood) == ["y \u223c Normal(2·(a\u2212(b[0]+1)),sigmoid(a))"]
    assert as_text(equations.priors)[0] == "a \u223c Exponential(mean=0.25)"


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
