"""The three ready comparisons, against integrals that share no code with the estimators."""

import json
from itertools import product

import numpy as np
import pytest
from bayeszoo.case_studies.catalogue import COMPARISONS, file_to_compare
from bayeszoo.cli import main
from bayeszoo.evidence import log_evidence
from bayeszoo.models.comparisons import item_response, local_level, mixed
from checks import assert_right
from scipy import optimize, special, stats

POINTS = 2**13


def integral(log_density, start):
    """Importance sampling from a Student t that is refitted to its draws: log Z and its error."""
    peak = optimize.minimize(lambda x: -log_density(x[None])[0], start)
    centre, shape, rng = peak.x, peak.hess_inv, np.random.default_rng(0)
    for count in [POINTS // 4] * 5 + [POINTS]:
        proposal = stats.multivariate_t(centre, shape, df=8)
        points = proposal.rvs(count, rng)
        log_weights = log_density(points) - proposal.logpdf(points)
        weights = special.softmax(log_weights)
        centre, shape = weights @ points, np.cov(points.T, aweights=weights)
    error = weights.std() * np.sqrt(POINTS)
    assert error < 0.012
    return special.logsumexp(log_weights) - np.log(POINTS), error


def log_half_normal(log_sd, scale):
    return stats.halfnorm(0, scale).logpdf(np.exp(log_sd)) + log_sd


def assert_agrees(model, log_density, start):
    truth, error = integral(log_density, start)
    assert_right(log_evidence(model, random_seed=1, progressbar=False), truth, slack=3 * error)


@pytest.mark.parametrize(("name", "size"), [("shared", 4), ("independent", 5), ("correlated", 6)])
def test_the_sleep_study(name, size):
    y, day = mixed.reaction.reshape(18, 10), np.arange(10.0)
    assert np.polyfit(day, y.mean(axis=0), 1) == pytest.approx([10.467, 251.405], abs=1e-3)

    def log_density(points):
        intercept, slope, noise, a, b, turn = np.pad(points, [(0, 0), (0, 6 - size)]).T
        sd_a, sd_b, rho = np.exp(a), np.exp(b) * (size > 4), np.tanh(turn)
        prior = stats.norm(250, 100).logpdf(intercept) + stats.norm(0, 20).logpdf(slope)
        prior += log_half_normal(noise, 50) + log_half_normal(a, 50)
        prior += (size > 4) * log_half_normal(b, 10) + (size > 5) * np.log((1 - rho**2) / 2)
        patterns = [np.eye(10), np.ones((10, 10)), np.outer(day, day), np.add.outer(day, day)]
        parts = [np.exp(2 * noise), sd_a**2, sd_b**2, rho * sd_a * sd_b]
        covariance = np.einsum("kn,kij->nij", parts, patterns)
        rest = y.T - (intercept[:, None] + slope[:, None] * day)[..., None]
        misfit = (rest * np.linalg.solve(covariance, rest)).sum(axis=(1, 2))
        return prior - misfit / 2 - 9 * np.linalg.slogdet(2 * np.pi * covariance)[1]

    model = mixed.mixed(mixed.reaction, mixed.days, mixed.subject, name)
    assert_agrees(model, log_density, [251, 10, 3.3, 3.3, 1.8, 0][:size])


@pytest.mark.parametrize(("name", "size"), [("Rasch", 6), ("two parameters", 10)])
def test_the_lsat(name, size):
    assert item_response.answers.sum(axis=0).tolist() == [924, 709, 553, 763, 870]
    signs = np.array(list(product([-1, 1], repeat=5)))
    counts = np.r_[item_response.FIRST_WRONG, item_response.FIRST_RIGHT]
    nodes, weights = special.roots_hermitenorm(31)

    def log_density(points):
        # An item's pass rate fixes its difficulty over this stretch, which straightens a ridge.
        log_slope = points[:, 5:]
        stretch = np.sqrt(1 + np.exp(2 * log_slope) / 3) * np.ones(5)
        difficulty = points[:, :5] * stretch
        odds = np.exp(log_slope)[:, None] * nodes[:, None] - difficulty[:, None]
        given = special.log_expit(odds) @ (signs > 0).T + special.log_expit(-odds) @ (signs < 0).T
        patterns = np.log(weights / weights.sum() @ np.exp(given))
        prior = (stats.norm(0, 2.5).logpdf(difficulty) + np.log(stretch)).sum(axis=1)
        return prior + stats.norm(0, 0.5).logpdf(log_slope).sum(axis=1) + patterns @ counts

    assert_agrees(item_response.models[name], log_density, np.zeros(size))


def test_the_nile_from_the_command_line(tmp_path):
    def kalman(log_noise, log_step):
        mean, variance, total = 1000.0, 300.0**2, log_half_normal(log_noise, 200)
        for y in local_level.flow:
            spread = variance + np.exp(2 * log_noise)
            total = total + stats.norm.logpdf(y, mean, np.sqrt(spread))
            mean = mean + variance / spread * (y - mean)
            variance = variance - variance**2 / spread + np.exp(2 * log_step)
        return total

    assert local_level.flow.mean() == pytest.approx(919.35)
    noise, step = np.arange(3, 6, 0.03), np.arange(-1, 6, 0.05)[:, None]
    truths = {
        "constant level": special.logsumexp(kalman(noise, -np.inf), b=0.03),
        "local level": special.logsumexp(
            kalman(noise, step) + log_half_normal(step, 200), b=0.03 * 0.05
        ),
    }
    run = tmp_path / "run"
    assert main(["compare", "local-level", "--vary", "none", "--out", str(run)]) == 0
    fits = json.loads((run / "results.json").read_text())["models"]
    for name, truth in truths.items():
        assert fits[name]["reliable"]
        assert abs(fits[name]["log_z"] - truth) < 4 * fits[name]["se"] + 1e-3 < 0.12
    assert (run / "source" / "local_level.py").is_file()


def test_every_listed_name_has_its_file():
    folder = file_to_compare("mixed").parent
    assert {*map(file_to_compare, COMPARISONS)} == {*folder.glob("[a-z]*.py")}
