"""Effects are integrated out however they are written, and never where they only nearly can be."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.evidence import log_evidence
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.monitor import Monitor
from bayeszoo.inference.structure import polynomial
from bayeszoo.inference.structure.importance import sample_reduced
from bayeszoo.inference.structure.reduction import reductions, sample_by_structure
from bayeszoo.inference.structure.sites import SiteEffects
from checks import assert_right
from scipy import linalg, special, stats

RNG = np.random.default_rng(0)  # all data here are simulated
N, K, NOISE = 24, 6, 0.5
GROUP, OTHER, X = np.arange(N) % K, np.arange(N) // K, RNG.normal(size=N)
Z, Z2 = np.eye(K)[GROUP], np.eye(N // K)[OTHER]
Y = RNG.normal(size=K)[GROUP] + RNG.normal(0, NOISE, N)
LOG_S = np.linspace(-9, 2.5, 231)
RING = np.roll(np.eye(K), 1, 0) + np.roll(np.eye(K), -1, 0)
PAIR = np.array([[1.0, 0.6], [0.6, 0.8]])
SLOPES = np.stack([Z, Z * X[:, None]], axis=2).reshape(N, -1)
SUMS, STEPS = np.tri(N), linalg.inv(np.eye(N) - 0.7 * np.eye(N, k=-1))
NEAR = np.exp(-0.5 * (X[:, None] - X) ** 2) + 1e-6 * np.eye(N)
START = {"init_dist": pm.Normal.dist(0, 1), "shape": N}


def over_the_scale(log_likelihood):
    """Log Z and the posterior weights on LOG_S, for a scale that is HalfNormal(1)."""
    masses = [log_likelihood(s) + stats.halfnorm.logpdf(s) + np.log(s) for s in np.exp(LOG_S)]
    return special.logsumexp(masses) + np.log(LOG_S[1] - LOG_S[0]), special.softmax(masses)


def chain(steps, s):
    return steps @ np.diag([1] + [s**2] * (N - 1)) @ steps.T


def normal(name="a", mean=0.0, sd=1.0, size=K):
    return pm.Normal(name, mean, sd, shape=size)


def slopes(effects):
    return effects[GROUP, 0] + effects[GROUP, 1] * X


# Each row: the mean as PyMC code, and its prior covariance, both given the scale.
GAUSSIAN = {
    "centred": (lambda s: normal(sd=s)[GROUP], lambda s: s**2 * Z @ Z.T),
    "scaled after indexing": (
        lambda s: X * normal()[GROUP] * s,
        lambda s: s**2 * np.outer(X, X) * (Z @ Z.T),
    ),
    "design matrix": (lambda s: Z @ (s * normal()), lambda s: s**2 * Z @ Z.T),
    "nested": (
        lambda s: normal(mean=normal("b", normal("c", size=()), s, 3)[GROUP[:K] // 2])[GROUP],
        lambda s: 1 + Z @ Z.T + s**2 * (GROUP[:, None] // 2 == GROUP // 2),
    ),
    "crossed": (
        lambda s: normal(sd=s)[GROUP] - normal("b", size=N // K)[OTHER],
        lambda s: s**2 * Z @ Z.T + Z2 @ Z2.T,
    ),
    "correlated slopes": (
        lambda s: slopes(pm.MvNormal("a", np.zeros(2), s**2 * PAIR, shape=(K, 2))),
        lambda s: s**2 * SLOPES @ np.kron(np.eye(K), PAIR) @ SLOPES.T,
    ),
    "zero sum": (
        lambda s: pm.ZeroSumNormal("a", s, shape=K)[GROUP],
        lambda s: s**2 * Z @ (np.eye(K) - 1 / K) @ Z.T,
    ),
    "random walk with drift": (
        lambda s: pm.GaussianRandomWalk("a", normal("drift", size=()), s, **START),
        lambda s: chain(SUMS, s) + np.outer(np.arange(N), np.arange(N)),
    ),
    "cumulative sum": (lambda s: (s * normal(size=N)).cumsum(), lambda s: s**2 * SUMS @ SUMS.T),
    "autoregression": (lambda s: pm.AR("a", [0.7], s, **START), lambda s: chain(STEPS, s)),
    "neighbours": (
        lambda s: pm.CAR("a", np.zeros(K), RING, 0.8, s**-2)[GROUP],
        lambda s: s**2 * Z @ linalg.inv(2 * np.eye(K) - 0.8 * RING) @ Z.T,
    ),
    "process": (lambda s: pt.linalg.cholesky(s**2 * NEAR) @ normal(size=N), lambda s: s**2 * NEAR),
}


def scaled_model(write):
    with pm.Model() as model:
        write(pm.HalfNormal("s"))
    return model


def assert_integrated(model, truth, how):
    fit = log_evidence(model, random_seed=1)
    assert fit.method == "structure" and how in fit.notes[0] and "'a'" in fit.notes[0]
    assert_right(fit, truth, largest_se=0.02)
    assert {x.name for x in model.free_RVs} <= set(fit.idata.posterior)
    return fit


@pytest.mark.parametrize("name", GAUSSIAN)
def test_gaussian_effects_however_they_are_written(name):
    mean, covariance = GAUSSIAN[name]

    def total(s):
        return covariance(s) + NOISE**2 * np.eye(N)

    model = scaled_model(
        lambda s: pm.Normal("y", pm.Deterministic("m", mean(s)), NOISE, observed=Y)
    )
    truth, weights = over_the_scale(lambda s: stats.multivariate_normal.logpdf(Y, cov=total(s)))
    draws = assert_integrated(model, truth, "exactly").idata.posterior["m"].values.reshape(-1, N)
    gains = [covariance(s) @ linalg.inv(total(s)) for s in np.exp(LOG_S)]
    means = np.array([gain @ Y for gain in gains])
    centre = weights @ means
    spread = np.sqrt(
        weights @ [NOISE**2 * np.diag(x) for x in gains] + weights @ (means - centre) ** 2
    )
    assert np.abs((draws.mean(axis=0) - centre) / spread).max() < 4.5 / np.sqrt(len(draws))
    assert np.abs(draws.std(axis=0) / spread - 1).max() < 5 / np.sqrt(len(draws))


SD = np.where(OTHER < 2, 1.0, 0.0)
ROWS = {
    "noise by class": (
        lambda s, m: pm.Normal(
            "y", m, pt.stack([NOISE, s])[SD.astype(int)] * (1 + X**2), observed=Y
        ),
        lambda s: (np.where(SD, s, NOISE) * (1 + X**2), 0.0),
    ),
    "noise by row": (
        lambda s, m: pm.Normal("y", m, pt.sqrt(NOISE**2 + s * X**2), observed=Y),
        lambda s: (np.sqrt(NOISE**2 + s * X**2), 0.0),
    ),
    "log-normal": (
        lambda s, m: pm.LogNormal("y", m, s, observed=np.exp(Y)),
        lambda s: (np.full(N, s), -Y.sum()),
    ),
    "huge level": (
        lambda s, m: pm.Normal("y", m + 1e8, s, observed=Y + 1e8),
        lambda s: (np.full(N, s), 0.0),
    ),
    "multivariate": (
        lambda s, m: pm.MvNormal("y", m, s**2 * np.eye(N), observed=Y),
        lambda s: (np.full(N, s), 0.0),
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_gaussian_data_however_they_are_written(name):
    observe, noise = ROWS[name]
    model = scaled_model(lambda s: observe(s, normal()[GROUP] + normal("b", size=()) * X))

    def log_likelihood(s):
        sd, jacobian = noise(s)
        covariance = Z @ Z.T + np.outer(X, X) + np.diag(sd**2)
        return (
            stats.multivariate_normal.logpdf(Y, cov=covariance, allow_singular=s < 1e-3) + jacobian
        )

    assert_integrated(model, over_the_scale(lambda s: log_likelihood(max(s, 1e-3)))[0], "exactly")


def test_with_nothing_left_the_answer_has_no_error():
    with pm.Model() as model:
        pm.Normal("y", normal()[GROUP], NOISE, observed=Y)
    truth = stats.multivariate_normal.logpdf(Y, cov=Z @ Z.T + NOISE**2 * np.eye(N))
    fit = log_evidence(model, random_seed=1)
    assert fit.reliable and fit.se < 1e-12 and fit.log_z == pytest.approx(truth, abs=1e-9)


def test_crossed_factors_large_enough_for_a_dense_corner():
    rng = np.random.default_rng(1)
    first, second = rng.integers(150, size=900), rng.integers(90, size=900)
    y = rng.normal(size=150)[first] + rng.normal(size=90)[second] + rng.normal(size=900)
    with pm.Model() as model:
        pm.Normal("y", normal(size=150)[first] + normal("b", size=90)[second], observed=y)
    covariance = np.eye(900) + (first[:, None] == first) + (second[:, None] == second)
    assert next(reductions(compile_graph(read_model(model))))._factor.dense_from < 200
    truth = stats.multivariate_normal.logpdf(y, cov=covariance)
    assert log_evidence(model).log_z == pytest.approx(truth, abs=1e-7)


U = np.linspace(-12, 12, 2401)
COUNTS, WON = RNG.poisson(np.exp(Y)), (Y > 0).astype(int)


def by_grid(log_prior, log_rows, groups=Z):
    """Log Z, and the posterior mean of the first group's effect, which is s times a grid value."""

    def masses(s):
        return groups.T @ log_rows(s * U) + log_prior + np.log(U[1] - U[0])

    truth, weights = over_the_scale(lambda s: special.logsumexp(masses(s), axis=1).sum())
    return truth, weights @ [s * special.softmax(masses(s)[0]) @ U for s in np.exp(LOG_S)]


def poisson_rows(a):
    return stats.poisson.logpmf(COUNTS[:, None], np.exp(np.clip(a, -30, 30)))


GROUPED = {
    "counts": (
        lambda s: pm.Poisson("y", pt.exp(normal(sd=s)[GROUP]), observed=COUNTS),
        stats.norm.logpdf(U),
        poisson_rows,
    ),
    "a logistic prior": (
        lambda s: pm.Bernoulli("y", logit_p=Z @ pm.Logistic("a", 0, s / 2, shape=K), observed=WON),
        stats.logistic.logpdf(U, 0, 0.5),
        lambda a: special.log_expit((2 * WON[:, None] - 1) * a),
    ),
    "a potential": (
        lambda s: pm.Potential("y", -2 * pt.log(pt.cosh(Y - normal(sd=s)[GROUP])).sum() + 1),
        stats.norm.logpdf(U),
        lambda a: -2 * np.log(np.cosh(Y[:, None] - a)) + 1 / N,
    ),
}


@pytest.mark.parametrize("name", GROUPED)
def test_small_groups_by_quadrature(name):
    write, log_prior, log_rows = GROUPED[name]
    truth, mean = by_grid(log_prior, log_rows)
    roles = {"y": "likelihood"} if name == "a potential" else None
    fit = log_evidence(scaled_model(write), random_seed=1, potentials=roles)
    assert "quadrature" in fit.notes[0]
    assert_right(fit, truth, largest_se=0.02)
    draws = fit.idata.posterior["a"].values[..., 0].ravel()
    assert abs(draws.mean() - mean) < 4 * draws.std() / np.sqrt(len(draws))


def test_pairs_by_quadrature():
    model = scaled_model(
        lambda s: pm.Poisson("y", pt.exp(slopes(s * normal(size=(K, 2)))), observed=COUNTS)
    )
    u = np.linspace(-6, 6, 97)
    prior = np.add.outer(*[stats.norm.logpdf(u) + np.log(u[1] - u[0])] * 2).ravel()
    odds = (u[:, None] + X[:, None, None] * u).reshape(N, -1)
    truth, _ = over_the_scale(
        lambda s: special.logsumexp(Z.T @ poisson_rows(s * odds) + prior, axis=1).sum()
    )
    assert_integrated(model, truth, "quadrature")


def test_identical_groups_are_computed_once_and_drawn_apart():
    rng = np.random.default_rng(2)
    won = rng.binomial(1, special.expit(rng.normal(size=(1500, 1))), (1500, 4))
    model = scaled_model(
        lambda s: pm.Bernoulli("y", logit_p=s * normal(size=(1500, 1)), observed=won)
    )
    assert next(reductions(compile_graph(read_model(model))))._heights.sums.shape[1] < 40
    wins, people = np.arange(5)[:, None], np.bincount(won.sum(axis=1))
    weights = stats.norm.logpdf(U) + np.log(U[1] - U[0])

    def log_likelihood(s):
        each = wins * special.log_expit(s * U) + (4 - wins) * special.log_expit(-s * U)
        return people @ special.logsumexp(each + weights, axis=1)

    scales = np.linspace(0.6, 1.4, 161)
    masses = [log_likelihood(s) + stats.halfnorm.logpdf(s) for s in scales]
    fit = assert_integrated(model, special.logsumexp(masses) + np.log(0.005), "quadrature")
    first, second = fit.idata.posterior["a"].values.reshape(2000, -1).T[won.sum(axis=1) == 2][:2]
    assert abs(np.corrcoef(first, second)[0, 1]) < 4 / np.sqrt(2000)


@pytest.mark.parametrize("copies", [1, 400])
def test_a_change_of_variables_is_exact_even_with_few_outcomes_in_a_group(copies, monkeypatch):
    """One copy needs annealing, and many have their identical rows counted once."""
    monkeypatch.setattr("bayeszoo.inference.structure.reduction.grouped_form", lambda _: None)
    group = np.tile(np.arange(120) // 2 if copies == 1 else GROUP, copies)
    won = np.tile(
        np.random.default_rng(3).integers(2, size=60).repeat(2) if copies == 1 else WON, copies
    )
    won[::7] ^= 1
    size = int(group.max()) + 1
    model = scaled_model(
        lambda s: pm.Bernoulli("y", logit_p=normal(sd=s, size=size)[group], observed=won)
    )
    wins, trials = (np.bincount(group, x)[:, None] for x in (won, np.ones(len(won))))
    fine = np.linspace(-8, 8, 4001)

    def log_likelihood(s):
        each = wins * special.log_expit(s * fine) + (trials - wins) * special.log_expit(-s * fine)
        return special.logsumexp(each + stats.norm.logpdf(fine) + np.log(0.004), axis=1).sum()

    reduced = next(reductions(compile_graph(read_model(model))))
    assert isinstance(reduced, SiteEffects)
    assert (reduced._density.cost < reduced.whole.cost / 10) == (copies > 1)
    assert_integrated(model, over_the_scale(log_likelihood)[0], "change of variables")


def normal_rows(mean):
    return lambda a: stats.norm.logpdf(Y[:, None], mean(a), NOISE)


NEARLY = {
    "a slight curve": (lambda a: a + 0.05 * a**2, Y),
    "two mirrored peaks": (lambda a: abs(a), Y),
    "a cap that the posterior reaches": (lambda a: pt.minimum(a, 0.4), Y),
}


@pytest.mark.parametrize("name", NEARLY)
def test_a_mean_that_is_nearly_linear_is_not_taken_as_linear(name):
    bend, y = NEARLY[name]
    model = scaled_model(lambda s: pm.Normal("y", bend(normal(sd=s))[GROUP], NOISE, observed=y))
    grid = pt.dvector()
    bent = pm.compile([grid], bend(grid), mode="FAST_COMPILE")
    fit = log_evidence(model, random_seed=1)
    assert not any("exactly" in note for note in fit.notes)
    assert_right(fit, by_grid(stats.norm.logpdf(U), normal_rows(bent))[0], slack=1e-3)


def test_a_narrow_second_peak_in_a_group_is_not_missed():
    y = np.array([1.5, 0.2, -0.5, 0.1, 0.8])
    with pm.Model() as model:
        parts = [pm.Normal.dist(normal(size=5), 0.003), pm.Normal.dist(np.zeros(5), 1.0)]
        pm.Mixture("y", [0.9, 0.1], parts, observed=y)
    truth = np.log(0.9 * stats.norm.pdf(y, 0, np.hypot(1, 0.003)) + 0.1 * stats.norm.pdf(y)).sum()
    fit = log_evidence(model, random_seed=1)
    assert fit.method == "smc"
    assert not fit.reliable or abs(fit.log_z - truth) < 4 * fit.se


def test_a_wrong_reading_of_the_graph_is_caught_by_the_whole_density(monkeypatch):
    monkeypatch.setattr(polynomial, "_summands", linear_and_tanh(polynomial._summands))
    model = scaled_model(lambda s: pm.Normal("y", pt.tanh(normal(sd=s))[GROUP], NOISE, observed=Y))
    assert next(reductions(compile_graph(read_model(model)))).how == "exactly"
    fit = log_evidence(model, random_seed=1)
    assert_right(fit, by_grid(stats.norm.logpdf(U), normal_rows(np.tanh))[0], slack=1e-3)


def linear_and_tanh(summands):
    return lambda node: [0] if node.op == pt.tanh else summands(node)


def test_a_second_peak_in_what_is_left_is_weighed():
    """The data fit a scale of either sign, and the prior prefers one."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("s", 0.5) * normal()[GROUP], NOISE, observed=Y)
    scales = np.linspace(-7, 7, 701)
    masses = [
        stats.multivariate_normal.logpdf(Y, cov=s**2 * Z @ Z.T + NOISE**2 * np.eye(N))
        for s in scales
    ] + stats.norm.logpdf(scales, 0.5)
    fit = assert_integrated(model, special.logsumexp(masses) + np.log(0.02), "exactly")
    share = special.softmax(masses)[scales < 0].sum()
    assert abs((fit.idata.posterior["s"] < 0).mean() - share) < 4 * np.sqrt(0.25 / 2000)


def test_a_frequency_with_many_peaks_is_left_to_tempering():
    t = np.sort(np.random.default_rng(4).uniform(0, 30, N))
    y = np.sin(2.2 * t) + Y / 3

    def design(frequency, lib):
        return lib.stack([f(k * frequency * t) for k in (1, 2) for f in (lib.sin, lib.cos)], axis=1)

    with pm.Model() as model:
        pm.Normal("y", design(pm.Uniform("f", 0.5, 5), pt) @ normal(size=4), NOISE, observed=y)
    columns = [design(f, np) for f in np.linspace(0.5, 5, 3001)]
    masses = [
        stats.multivariate_normal.logpdf(y, cov=x @ x.T + NOISE**2 * np.eye(N)) for x in columns
    ]
    fit = log_evidence(model, random_seed=1)
    assert fit.method == "smc"
    assert_right(fit, special.logsumexp(masses) - np.log(3000), slack=1e-3)


def test_both_signs_of_a_factor_are_counted_on_every_seed():
    y = np.random.default_rng(5).multivariate_normal([0, 0], [[2, 1.6], [1.6, 2]], 30)
    with pm.Model() as model:
        pm.Normal("y", normal(size=(30, 1)) * normal("loading", size=2), NOISE, observed=y)
    grid = np.linspace(-3, 3, 121)
    loadings = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    variance = NOISE**2 + (loadings**2).sum(axis=1)
    squares = (y**2).sum() - ((y @ loadings.T) ** 2).sum(axis=0) / variance
    masses = -squares / 2 / NOISE**2 - 15 * np.log(variance * NOISE**2) - 30 * np.log(2 * np.pi)
    truth = special.logsumexp(masses + stats.norm.logpdf(loadings).sum(axis=1), b=0.05**2)
    for seed in range(6):
        fit = log_evidence(model, random_seed=seed)
        assert fit.method == "structure"
        assert_right(fit, truth)


def test_three_exchangeable_scales_are_not_taken_for_two_peaks():
    """Three levels of spread and three labels for them: six peaks, each a sixth of the mass."""
    y = np.random.default_rng(6).normal(size=(3, 30)) * [[0.7], [3], [12]]
    with pm.Model() as model:
        scales = pt.sort(pm.LogNormal("s", 1, 1.5, shape=3))
        pm.Normal("y", scales[:, None] * normal(size=(3, 30)), NOISE, observed=y)
    u = np.linspace(-4, 6, 501)
    rows = stats.norm.logpdf(y[..., None], 0, np.hypot(np.exp(u), NOISE)).sum(axis=1)
    each = special.logsumexp(rows + stats.norm.logpdf(u, 1, 1.5), axis=1, b=0.02)
    reduced = next(reductions(compile_graph(read_model(model))))
    for seed in range(6):
        found = sample_reduced(reduced, 0.02, np.random.default_rng(seed), Monitor())
        assert found is None or abs(found[1].log_z - each.sum() - np.log(6)) < 0.1


def test_both_sides_of_a_forbidden_gap_are_counted():
    with pm.Model() as model:
        level = pm.Normal("level", 0, 3)
        pm.Potential("gap", pt.switch(abs(level) > 2.5, 0.0, -np.inf))
        pm.Normal("y", level + normal()[GROUP], NOISE, observed=Y - Y.mean())
    levels = np.linspace(2.5, 6, 3501)[:-1] + 0.0005
    noise = stats.multivariate_normal(cov=Z @ Z.T + NOISE**2 * np.eye(N))
    masses = noise.logpdf(Y - Y.mean() - levels[:, None]) + stats.norm.logpdf(levels, 0, 3)
    for seed in range(4):
        fit = log_evidence(model, potentials={"gap": "likelihood"}, random_seed=seed)
        assert_right(fit, special.logsumexp(masses, b=2 * 0.001))


@pytest.mark.parametrize(("level", "freedom"), [(600, 3), (170, 3), (1000, 1), (1e6, 7)])
def test_data_far_in_the_tail_of_the_intercepts_prior(level, freedom):
    """A second peak, at which the groups' scale absorbs the level, is the one nearer the prior."""
    with pm.Model() as model:
        mean = pm.StudentT("mean", freedom, mu=0, sigma=2.5)
        pm.Normal("y", mean + pm.HalfCauchy("s", 2.5) * normal(size=N), NOISE, observed=level + Y)
    log_s, t = np.linspace(-9, 18, 541)[:, None], np.linspace(-16, 16, 3201)
    variance = np.exp(2 * log_s) + NOISE**2

    def about(centre, side):
        means = centre + 0.1 * np.sinh(t)
        squares = N * ((level + Y.mean() - means) ** 2 + Y.var())
        masses = -squares / 2 / variance - N / 2 * np.log(2 * np.pi * variance)
        masses += stats.t.logpdf(means, freedom, 0, 2.5) + np.log(0.1 * np.cosh(t))
        masses += stats.halfcauchy.logpdf(np.exp(log_s), 0, 2.5) + log_s
        return special.logsumexp(masses[:, side * (means - level / 2) > 0], b=0.05 * 0.01)

    truth = np.logaddexp(about(0, -1), about(level, 1))
    for seed in range(3):
        assert_right(log_evidence(model, random_seed=seed), truth, slack=1e-3)


def outlying_group():
    own = pm.StudentT("a", 4, mu=0, sigma=2, shape=5)
    pm.StudentT("y", 4, mu=own, sigma=1, observed=[0.3, -1.2, 0.8, 1.9, 999.0])


def two_narrow_classes():
    own = pm.NormalMixture("a", [0.5, 0.5], mu=[0, 5], sigma=0.01, shape=5)
    pm.Normal("y", own, 2, observed=[0.2, 2.5, 4.8, 3.1, 1.9])


@pytest.mark.parametrize("write", [outlying_group, two_narrow_classes])
def test_a_group_with_a_far_second_peak_is_not_left_to_quadrature(write):
    with pm.Model() as model:
        write()
    compiled = compile_graph(read_model(model))
    assert next(reductions(compiled)).how.startswith("by quadrature")
    assert sample_by_structure(compiled, 0.02, [1], Monitor()) is None
