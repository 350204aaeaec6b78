"""The parts of the spectral-lines study that need no sampling."""

import numpy as np
import pytest
from bayeszoo.case_studies.spectral_lines.search import Candidate, LineSearch
from bayeszoo.case_studies.spectral_lines.summary import consistent_labels, line_table
from bayeszoo.data import Series
from bayeszoo.data.windows import find_windows
from bayeszoo.models.spectral_lines_simulator import SimulatedSpectrum
from hypothesis import given, settings
from hypothesis import strategies as st

SHAPES, BACKGROUNDS = ["gaussian", "lorentzian"], ["constant", "linear", "exponential"]


@given(
    truth=st.builds(
        Candidate, st.integers(1, 6), st.sampled_from(SHAPES), st.sampled_from(BACKGROUNDS)
    ),
    visible=st.integers(0, 7),
    occam=st.floats(2, 7),
)
def test_the_search_finds_the_truth_though_spare_lines_can_patch_a_wrong_model(
    truth, visible, occam
):
    def log_z(model):
        needed = truth.count + (model.shape != truth.shape) + (model.background != truth.background)
        return -100.0 * max(needed - model.count, 0) - occam * model.count

    search = LineSearch(SHAPES, BACKGROUNDS, max_count=10)
    search.explore(log_z, visible)
    assert search.winner == truth
    assert [rung.count for rung in search.ladder()][: truth.count + 2] == list(
        range(truth.count + 2)
    )
    assert search.turned_down()
    assert search.count_probabilities().sum() == pytest.approx(1)


def test_evidence_that_falls_slowly_is_followed_until_it_has_clearly_fallen():
    search = LineSearch(["gaussian"], ["constant"], max_count=20)
    search.explore(lambda model: -0.7 * model.count, 0)
    assert search.turned_down()
    assert search.ladder()[-1].count == 4


def test_evidence_that_keeps_rising_is_not_called_turned_down():
    search = LineSearch(["gaussian"], ["constant"], max_count=4)
    search.explore(lambda model: 5.0 * model.count, 1)
    assert (search.winner.count, search.turned_down()) == (4, False)


def test_no_lines_has_the_same_prior_as_any_other_count():
    search = LineSearch(SHAPES, BACKGROUNDS, max_count=1)
    search.log_z = {Candidate(1, shape, "linear"): 0.0 for shape in SHAPES}
    search.log_z[Candidate(0, "gaussian", "linear")] = 0.0
    np.testing.assert_allclose(search.count_probabilities(), [0.5, 0.5])


@settings(max_examples=20)
@given(seed=st.integers(0, 10_000), groups=st.integers(8, 30), unit=st.sampled_from([1e-6, 1, 1e6]))
def test_windows_stay_small_cover_every_point_and_cut_no_line(seed, groups, unit):
    rng = np.random.default_rng(seed)
    centres = 60 * np.arange(groups) + rng.uniform(25, 35, groups)
    positions = np.r_[centres, centres[::3] + 5]
    truth = SimulatedSpectrum(tuple(positions), tuple(rng.uniform(15, 60, positions.size)), 4, 9, 1)
    x = np.arange(60.0 * groups)
    windows = find_windows(Series(unit * x, unit * truth.draw(x, rng)))
    np.testing.assert_array_equal(np.concatenate([w.series.x for w in windows]), unit * x)
    assert max(window.visible_peaks for window in windows) <= 4
    cuts = np.array([window.series.x[0] / unit for window in windows[1:]])
    assert (truth.expected(cuts) - truth.background).max() < 0.1


def test_noise_alone_shows_no_peaks():
    x = np.arange(2000.0)
    (window,) = find_windows(Series(x, np.random.default_rng(0).normal(size=x.size)))
    assert window.visible_peaks == 0


def test_a_narrow_and_a_broad_line_at_one_place_are_told_apart():
    rng = np.random.default_rng(0)
    position = rng.normal([10.0, 10.5], [0.1, 1.0], (500, 2))
    width, amplitude = rng.normal([1, 8], 0.1, (500, 2)), rng.normal([9, 3], 0.2, (500, 2))
    shuffle = rng.random((500, 2)).argsort(axis=1)
    mixed = [np.take_along_axis(each, shuffle, axis=1) for each in (position, width, amplitude)]
    np.testing.assert_array_equal(np.take_along_axis(mixed[1], consistent_labels(*mixed), 1), width)


def test_lines_at_the_edge_or_on_top_of_another_are_flagged():
    draws = {
        "position": np.random.default_rng(0).normal([50.0, 50.5, 53.0, 99.0], 0.1, (200, 4)),
        "width": np.full((200, 4), 4.0),
        "amplitude": np.tile([9.0, 2.0, 5.0, 5.0], (200, 1)),
    }
    flags = line_table(draws, (0, 100), None, 20)["flag"].tolist()
    assert flags == ["", "on top of a stronger line", "", "at the edge of the range"]
