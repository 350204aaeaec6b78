"""A cached fit is reused only for the very same model."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from bayeszoo.case_studies.toolkit import run as run_module
from bayeszoo.case_studies.toolkit.fingerprint import model_checksum
from bayeszoo.case_studies.toolkit.folder import RunFolder
from bayeszoo.declare import likelihood_term, observed_between, prior_constraint
from hypothesis import given, settings
from hypothesis import strategies as st

Y = np.linspace(0.1, 2, 3000)


def outside(k):
    return pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(k * x))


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
    "density": lambda x, k: pm.CustomDist("y", x, logp=lambda y, x: -k * (y - x) ** 2, observed=Y),
    "dist": lambda x, k: pm.CustomDist(
        "z", x, dist=lambda x, size: k + pm.Normal.dist(x, size=size)
    ),
    "black box": lambda x, k: pm.Normal("y", outside(k)(x), observed=Y),
    "scan": lambda x, k: pm.Normal("y", summed(x, k), observed=Y),
}


def checksum_of(edit, k):
    with pm.Model() as model:
        edit(pm.Normal("x"), k)
    return model_checksum(model)


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_changes_the_checksum_and_a_rebuild_does_not(kind):
    first, again, edited = (checksum_of(EDITS[kind], k) for k in (1, 1, 2))
    assert first == again != edited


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
