"""Probabilities built by hand keep their digits at an outlier, in value and in slope."""

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.declare import likelihood_term
from bayeszoo.evidence import log_evidence
from bayeszoo.inference.adapter import compile_graph, read_model
from checks import assert_right
from scipy import special, stats

Y = np.array([0.0, 0.3, -1.2, 2.0, 0.7, 100.0])
MEANS, WEIGHTS = np.array([-0.1, 0.4]), np.array([0.3, 0.7])


def density(y, mean, s):
    return pt.exp(pm.logp(pm.Normal.dist(mean, s), y))


def table(s):
    return density(Y[:, None], MEANS, s)


def mixture(s, weights=WEIGHTS, means=MEANS):
    return [sum(w * mp.npdf(y, m, s) for w, m in zip(weights, means, strict=True)) for y in Y]


def with_zero(s):
    return density(Y[:, None], np.array([-0.1, 0.4, 100]), s), np.array([0.3, 0.7, 0])


def bell(y, mean, s):
    return pt.exp(-(((y - mean) / s) ** 2) / 2) / (s * np.sqrt(2 * np.pi))


MIXTURES = {
    "add": lambda s: sum(w * density(Y, m, s) for w, m in zip(WEIGHTS, MEANS, strict=True)),
    "formula": lambda s: 0.3 * bell(Y, -0.1, s) + 0.7 * bell(Y, 0.4, s),
    "sum": lambda s: (WEIGHTS * table(s)).sum(axis=1),
    "mean": lambda s: (2 * WEIGHTS * table(s)).mean(axis=-1),
    "dot": lambda s: pt.dot(table(s), WEIGHTS),
    "matmul": lambda s: WEIGHTS @ table(s).T,
    "stack": lambda s: pt.stack([0.3 * bell(Y, -0.1, s), 0.7 * bell(Y, 0.4, s)]).sum(axis=0),
    "columns": lambda s: 0.3 * table(s)[:, 0] + 0.7 * pm.Deterministic("d", table(s))[:, 1],
    "product": lambda s: pt.prod(table(s) @ WEIGHTS),
    "powers": lambda s: pt.sqrt((table(s) @ WEIGHTS) ** 2),
    "zero weight": lambda s: pt.mul(*with_zero(s)).sum(axis=1),
    "zero weight in a dot": lambda s: pt.dot(*with_zero(s)),
    "negative weight": lambda s: table(s) @ np.array([-0.2, 0.7]) + 0.5 * bell(Y, -0.1, s),
    "difference": lambda s: table(s) @ np.array([0.5, 0.7]) - 0.2 * bell(Y, -0.1, s),
}
FORMS = {name: (form, mixture) for name, form in MIXTURES.items()} | {
    "one density": (lambda s: bell(Y, 0, s), lambda s: mixture(s, [1], [0])),
    "overflow": (
        lambda s: 2 / bell(Y, 0, s) + 1 / bell(Y, 0, s),
        lambda s: [3 / mp.npdf(y, 0, s) for y in Y],
    ),
    "inflated": (
        lambda s: s / 5 * (Y == 0) + 0.8 * bell(Y, 0, s),
        lambda s: [s / 5 * (y == 0) + 0.8 * mp.npdf(y, 0, s) for y in Y.tolist()],
    ),
    "switch": (
        lambda s: pt.switch(Y < 1, s, bell(Y, 0, s)),
        lambda s: [s if y < 1 else mp.npdf(y, 0, s) for y in Y],
    ),
    "plain product": (
        lambda s: pt.prod(s / np.arange(1, 400)),
        lambda s: [s / k for k in range(1, 400)],
    ),
}


def assert_matches(model, probabilities):
    """Of a model whose one variable is the log of s."""

    def truth(u):
        return sum(map(mp.log, probabilities(mp.exp(u))))

    compiled, at = compile_graph(read_model(model)), np.array([[-0.2], [0.3]])
    terms, slopes = compiled.gradient(at, [0, 0, 1])
    with mp.workdps(400):
        values = [float(truth(mp.mpf(u))) for u in at[:, 0]]
        steps = [float(mp.diff(truth, u, h=mp.mpf(1e-20))) for u in at[:, 0]]
    np.testing.assert_allclose(
        [terms.likelihood, compiled.terms(at).likelihood], [values] * 2, 1e-9
    )
    np.testing.assert_allclose(slopes[:, 0], steps, 1e-8)


@pytest.mark.parametrize(("form", "truth"), FORMS.values(), ids=FORMS)
def test_the_log_of_an_expression_in_exponentials(form, truth):
    with pm.Model() as model:
        likelihood_term("y", pt.log(form(pt.exp(pm.Normal("u")))))
    assert_matches(model, truth)


X = np.array([0.5, -1.0, 2.0, 99.0, -99.0, 99.0, -99.0, 400.0])
CUTS, RANKS = np.array([-1.0, 1.0]), np.array([0, 1, 2, 0, 2, 1, 1, 0])


def logistic(z):
    return 1 / (1 + mp.exp(-z))


def ordinal(cdf, x):
    ends = [-mp.inf, *CUTS, mp.inf]
    return lambda s: [
        abs(cdf(side * (ends[k + 1] - s * z)) - cdf(side * (ends[k] - s * z)))
        for z, k, side in zip(x, RANKS, np.sign(x).tolist(), strict=True)
    ]


ORDINALS = {
    "logistic": (
        lambda s: pm.OrderedLogistic("y", 3 * s * X, CUTS, observed=RANKS),
        ordinal(logistic, 3 * X),
    ),
    "probit": (lambda s: pm.OrderedProbit("y", s * X, CUTS, observed=RANKS), ordinal(mp.ncdf, X)),
    "multinomial": (
        lambda s: pm.OrderedMultinomial("y", s * X, CUTS, 1, observed=np.eye(3, dtype=int)[RANKS]),
        ordinal(logistic, X),
    ),
}


@pytest.mark.parametrize(("likelihood", "truth"), ORDINALS.values(), ids=ORDINALS)
def test_an_ordinal_outcome_at_a_far_predictor(likelihood, truth):
    with pm.Model() as model:
        likelihood(pt.exp(pm.Normal("u")))
    assert_matches(model, truth)


LINKS = {
    "quotient": (lambda z: 1 / (1 + pt.exp(-z)), logistic),
    "odds": (lambda z: pt.exp(z) / (pt.exp(z) + 1), logistic),
    "power": (lambda z: pm.Deterministic("p", (1 + pt.exp(-z)) ** -1), logistic),
    "invlogit": (lambda z: pm.math.invlogit(z)[np.arange(len(X))], logistic),
    "invprobit": (lambda z: pm.math.invprobit(z / 25), lambda z: mp.ncdf(z / 25)),
}


@pytest.mark.parametrize(("link", "cdf"), LINKS.values(), ids=LINKS)
@pytest.mark.parametrize("family", ["binary", "beta"])
def test_a_probability_that_rounds_to_one(link, cdf, family):
    with pm.Model() as model:
        p = link(pt.exp(pm.Normal("u")) * X)
        if family == "binary":
            pm.Bernoulli("y", p, observed=X < 0)
        else:
            pm.Beta("y", mu=p, nu=20, observed=np.full(len(X), 0.75))

    def beta(z):
        a, b = 20 * cdf(z), 20 * cdf(-z)
        with mp.workdps(60):
            return 0.75 ** (a - 1) * 0.25 ** (b - 1) / mp.beta(a, b)

    each = beta if family == "beta" else lambda z: cdf(-abs(z))
    assert_matches(model, lambda s: [each(s * x) for x in X])


def test_the_evidence_of_a_hand_written_mixture_with_an_outlier():
    y = np.append(np.random.default_rng(0).normal(size=3000), 100)
    with pm.Model() as model:
        s = pm.LogNormal("s")
        likelihood_term("y", pt.log(0.5 * density(y, -0.1, s) + 0.5 * density(y, 0.1, s)))
    u = np.linspace(0.5, 1, 501)
    each = [stats.norm.logpdf(y, mean, np.exp(u)[:, None]) - np.log(2) for mean in (-0.1, 0.1)]
    truth = special.logsumexp(np.logaddexp(*each).sum(1) + stats.norm.logpdf(u)) + np.log(0.001)
    assert_right(log_evidence(model, random_seed=2), truth)
