"""Any name that PyMC accepts for a variable, a dimension or a label works throughout."""

import numpy as np
import pymc as pm
import pytest
from bayeszoo.evidence import compare, hypothesis, load, log_evidence, savage_dickey
from scipy import stats
from scipy.special import logit

Y = np.array([0.5, 1.0])
POSTERIOR = stats.norm(Y[1] / 2, 0.5**0.5)


@pytest.mark.parametrize(
    ("name", "dim"),
    [
        ("1|group", "group__factor_dim"),
        ("C(x, Treatment)[T.b]", "m/s"),
        ("速度 \u00b5", "a b"),
        ("single", "组"),
        ("draw", "g"),
        ("lambda", "g"),
    ],
)
def test_a_name_changes_no_number(name, dim, tmp_path):
    with pm.Model(coords={dim: ["a/b", "乙"]}) as model:
        pm.Normal("p(y, n)", pm.Normal(name, dims=dim), observed=Y, dims=dim)
    quick = {"target_se": 0.1, "random_seed": 1}
    log_evidence(model, **quick).save(tmp_path / "fit.nc")
    fit = load(tmp_path / "fit.nc", model=model)
    assert abs(fit.log_z - stats.norm.logpdf(Y, 0, 2**0.5).sum()) < 4 * fit.se + 1e-6
    assert compare({name: fit}).table["log_l_max"][name] == pytest.approx(-np.log(2 * np.pi))
    point = savage_dickey(model, {f"{name}[乙]": 0.0}, fit=fit, **quick)
    exact = stats.norm.logpdf(0) - POSTERIOR.logpdf(0)
    assert abs(point.log_bf - exact) < 4 * point.se + 1e-6
    small = hypothesis(model, f"|{name}[乙]| < 1", **quick)
    after, before = (np.diff(x.cdf([-1, 1]))[0] for x in (POSTERIOR, stats.norm))
    assert abs(small.log_bf - logit(after) + logit(before)) < 4 * small.se


def test_a_dimension_may_be_used_twice():
    with pm.Model(coords={"g": ["a", "b"]}) as model:
        pm.Normal("y", pm.Normal("x", dims=("g", "g")), observed=np.eye(2))
    found = compare({"square": model}, random_seed=1).table["log_l_max"]["square"]
    assert found == pytest.approx(-2 * np.log(2 * np.pi))
