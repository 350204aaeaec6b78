"""A cached fit is reused only for the very same model."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from bayeszoo.case_studies.toolkit import run as run_module
from bayeszoo.case_studies.toolkit.folder import RunFolder
from bayeszoo.declare import likelihood_term, observed_between, prior_constraint
from bayeszoo.evidence import log_evidence, prior_sensitivity
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.adapter.template import model_checksum
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

Y = np.linspace(0.1, 2, 3000)


def outside(k):
    return pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(k * x))


def custom(x, k):
    return pm.CustomDist.dist(x, logp=lambda y, x: -k * (y - x) ** 2, logcdf=lambda y, x: -k * x**2)


class Scaled(pytensor.graph.Op):
    """Its equality overlooks the factor."""

    __props__, itypes, otypes = (), (pt.dscalar,), (pt.dscalar,)

    def __init__(self, factor):
        self.factor = factor

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(self.factor * inputs[0])


def summed(x, k):
    steps = pytensor.scan(lambda z: z * k, outputs_info=x, n_steps=3, return_updates=False)
    return steps[-1]


# Each adds to a model in one way for k = 1, and in a slightly different way for k = 2.
EDITS = {
    "number": lambda x, k: pm.Normal("y", x, 1 + k * 1e-14, observed=Y),
    "family": lambda x, k: (pm.Normal, pm.Laplace)[k - 1]("y", x, 1, observed=Y),
    "function": lambda x, k: pm.Normal("y", (pt.sin, pt.tanh)[k - 1](x), observed=Y),
    "order": lambda x, k: pm.Normal("y", (x - 1, 1 - x)[k - 1], observed=Y),
    "axis": lambda x, k: pm.Normal("z", (x * np.eye(2)).sum(k - 1)),
    "slice": lambda x, k: pm.Normal("z", (x * Y)[::k][1]),
    "name": lambda x, k: pm.Normal(f"z{k}", x),
    "labels": lambda x, k: pm.modelcontext(None).add_coord("group", ["a", "b" * k]),
    "pm.Data": lambda x, k: pm.Normal("y", x * pm.Data("k", float(k)), observed=Y),
    "transform": lambda x, k: pm.HalfNormal("z", **[{}, {"default_transform": None}][k - 1]),
    "bound": lambda x, k: pm.Truncated("z", pm.Gamma.dist(2, 1), upper=k),
    "truncated": lambda x, k: pm.Truncated("z", (pm.Gumbel, pm.Logistic)[k - 1].dist(2, 1), 0),
    "role": lambda x, k: (prior_constraint, likelihood_term)[k - 1]("term", x > 0),
    "interval": lambda x, k: observed_between(pm.Normal("z", x), 0, k),
    "ends": lambda x, k: pm.Normal("z", transform=pm.distributions.transforms.Interval(0, k)),
    "start": lambda x, k: pm.Normal("z", initval=float(k)),
    "data name": lambda x, k: pm.Normal("y", x * pm.Data(f"k{k}", 3.0), observed=Y),
    "part": lambda x, k: pm.Mixture("z", [0.5, 0.5], (pm.Normal, pm.Moyal)[k - 1].dist([x, 1])),
    "scan": lambda x, k: pm.Normal("y", summed(x, k), observed=Y),
}


OWN_PYTHON = {
    "function": lambda x, k: pm.Normal("y", outside(k)(x), observed=Y),
    "operation": lambda x, k: pm.Normal("y", Scaled(k)(x), observed=Y),
    "density": lambda x, k: pm.CustomDist("y", x, logp=lambda y, x: -k * (y - x) ** 2, observed=Y),
    "mixture": lambda x, k: pm.Mixture("y", [0.5, 0.5], [custom(x, k), custom(x, 5)], observed=Y),
    "censored": lambda x, k: pm.Censored("y", custom(x, k), None, 2, observed=Y),
    "dist": lambda x, k: pm.CustomDist(
        "y", x, dist=lambda x, size: pm.Normal.dist(x + k, size=size), observed=Y
    ),
    "scan": lambda x, k: pm.Normal(
        "y",
        pytensor.scan(Scaled(k), outputs_info=x, n_steps=2, return_updates=False)[-1],
        observed=Y,
    ),
}


def graph_of(edit, k):
    with pm.Model() as model:
        edit(pm.Normal("x"), k)
    return read_model(model)


def checksum_of(edit, k):
    return model_checksum(graph_of(edit, k))


@pytest.mark.parametrize("kind", OWN_PYTHON)
def test_a_users_python_is_never_vouched_for(kind):
    assert not checksum_of(OWN_PYTHON[kind], 1).complete


def test_operations_that_claim_to_be_equal_keep_their_own_numbers():
    for k in (1, 2):
        found = compile_graph(graph_of(OWN_PYTHON["operation"], k)).terms(np.ones((1, 1)))
        assert found.likelihood == pytest.approx(stats.norm.logpdf(Y, k).sum())


def test_an_array_edited_in_place_reaches_no_other_model():
    def selecting(mask, slopes):
        return compile_graph(
            graph_of(lambda x, k: pm.Normal("y", (x * slopes * mask).sum(), observed=0.0), 1)
        )

    mask, slopes = np.array([True, False, False]), np.array([3.0, 4.0, 5.0])
    first = selecting(mask.copy() | True, slopes)
    selecting(mask, slopes)
    mask[:], slopes[:] = [False, True, False], 7.0
    again = selecting(np.array([True, False, False]), np.array([3.0, 4.0, 5.0]))
    found = [model.terms(np.ones((1, 1))).likelihood[0] for model in (first, again)]
    assert found == pytest.approx(stats.norm.logpdf([12, 3]))


def test_sensitivity_follows_the_names_of_the_data():
    y = np.array([1.5, 2.5])

    def exact(mean, sd):
        return stats.multivariate_normal([mean] * 2, np.eye(2) + sd**2).logpdf(y)

    with pm.Model() as null:
        pm.Normal("y", observed=y)
    for names, truth in [("uv", exact(3, 2.1)), ("vu", exact(9, 0.7))]:
        with pm.Model() as model:
            mean = pm.Normal("mean", pm.Data(names[0], 3.0), pm.Data(names[1], 0.7))
            pm.Normal("y", mean, observed=y)
        fit = log_evidence(model, random_seed=1)
        row = prior_sensitivity(fit, null, "v", [3], random_seed=1).table.loc[3]
        assert abs(row["log_bf"] - truth + exact(0, 0)) < 4 * row["se"] + 1e-6


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_changes_the_checksum_and_a_rebuild_does_not(kind):
    first, again, edited = (checksum_of(EDITS[kind], k) for k in (1, 1, 2))
    assert first == again != edited
    assert first.complete


@settings(max_examples=10)
@given(st.integers(0, Y.size - 1))
def test_the_last_digit_of_any_observation_counts(row):
    def edit(x, k):
        y = Y.copy()
        y[row] = np.nextafter(y[row], k * 10 - 15)
        pm.Normal("y", x, observed=y)

    assert checksum_of(edit, 1) != checksum_of(edit, 2)


@pytest.mark.parametrize("changed", ["versions", "engine_checksum"])
def test_another_version_fits_again(changed, tmp_path, monkeypatch):
    def reused():
        with pm.Model() as model:
            pm.Normal("y", observed=Y)
        run = run_module.Run(1, RunFolder(tmp_path, tmp_path))
        run.fit(changed, model)
        return run.reused

    assert (reused(), reused()) == ([], [changed])
    monkeypatch.setattr(run_module, changed, lambda: "another")
    assert reused() == []


def test_a_curve_is_redone_with_its_fit(tmp_path):
    def varied():
        said = []
        run = run_module.Run(1, RunFolder(tmp_path, tmp_path), said.append, cache=cache)
        with pm.Model() as null:
            pm.Normal("y", observed=1.0)
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("x"), observed=1.0)
        curve = run.sensitivity(run.fit("x", model), run.fit("null", null), "x", [2])
        return "Varying the prior on x" in said, curve.table["log_bf"].tolist()

    cache = run_module.Cache(folder=tmp_path / "cache")
    _, curve = varied()
    assert varied() == (False, curve)
    next(cache.folder.glob("*.nc")).unlink()
    assert varied() == (True, curve)
    (entry,) = cache.folder.glob("*.json")
    entry.write_bytes(entry.read_bytes().replace(repr(curve[0]).encode(), b"0.5"))
    assert varied() == (True, curve)
