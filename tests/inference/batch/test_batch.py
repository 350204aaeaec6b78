"""Batched evaluation against PyTensor's own evaluation, one point at a time."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from bayeszoo.inference.batch import Program, fusion, program, simplify, vector
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

RNG = np.random.default_rng(0)
MATRIX, GRID, GROUPS = RNG.normal(size=(5, 4)), np.linspace(-2, 2, 9), np.array([0, 3, 3, 1, 0])


def covariance(a):
    return a @ a.T + pt.eye(3)


def scanned(a, b, k):
    def step(x, before, last, weight):
        return pt.tanh(weight * last + 0.3 * before + x)

    taps = {"initial": a[:2, 0], "taps": [-2, -1]}
    return pytensor.scan(step, [b], [taps], [a[2, 1]], return_updates=False)


GRAPHS = {
    "profiles": lambda a, b, k: b @ pt.exp(-((GRID - b[:, None]) ** 2) / pt.softplus(a[0, 0])),
    "functions": lambda a, b, k: pt.log1p(a**2) * pt.sin(b) - pt.cos(a) / pt.sqrt(1 + b**4),
    "branches": lambda a, b, k: pt.switch((a > 0) & ~(b > 1), pt.log(abs(a)), pt.maximum(a, b)),
    "products": lambda a, b, k: (MATRIX @ b).sum() + (a @ MATRIX.T) ** 2 + (a @ b)[:, None],
    "gather": lambda a, b, k: b[GROUPS] * a[GROUPS % 3, GROUPS] + a[::-1, 1:3].sum(),
    "scatter": lambda a, b, k: b[GROUPS].inc(a[0, 0]) ** 2 + a[1, :2].set(b[2:]).prod(axis=0),
    "reshape": lambda a, b, k: pt.concatenate([a.T.reshape((6, 2)), b.reshape((2, 2))]).cumsum(0),
    "reductions": lambda a, b, k: (
        pt.logsumexp(a * b, axis=0) + pt.special.softmax(a, axis=1).max(0)
    ),
    "discrete index": lambda a, b, k: a[:, k] * b[k] + pt.sort(b)[:2],
    "cholesky": lambda a, b, k: pt.linalg.solve_triangular(
        pt.linalg.cholesky(covariance(a)), a * b, lower=True
    ),
    "scan": scanned,
}


def evaluate_both(outputs, inputs, count=7):
    rng = np.random.default_rng(1)
    values = [
        rng.normal(size=(3, 4, count)),
        rng.normal(size=(4, count)),
        rng.integers(4, size=(2, count)),
    ]
    batched = Program(inputs, outputs).bind({})(*values)
    single = pytensor.function(
        inputs, outputs, mode=pytensor.Mode("py", None), on_unused_input="ignore"
    )
    for point in range(count):
        for got, wanted in zip(batched, single(*(x[..., point] for x in values)), strict=True):
            np.testing.assert_allclose(got[..., point], wanted, rtol=1e-9, atol=1e-11)


def symbols():
    return [pt.tensor(shape=(3, 4)), pt.tensor(shape=(4,)), pt.tensor(dtype="int64", shape=(2,))]


@pytest.mark.filterwarnings("ignore:PyTensor could not link")
@pytest.mark.parametrize("name", GRAPHS)
def test_values_and_gradients_match_pytensor(name):
    inputs = symbols()
    result = GRAPHS[name](*inputs)
    gradients = pytensor.grad(pt.sin(result).sum(), inputs[:2])
    evaluate_both(simplify([result, *gradients]), inputs)


@pytest.mark.parametrize("name", ["profiles", "functions", "branches", "reductions"])
def test_fused_kernels_match_pytensor(name, monkeypatch):
    monkeypatch.setattr(fusion, "_WORTH_COMPILING", 0)
    inputs = symbols()
    before = fusion._compile.cache_info()
    evaluate_both([GRAPHS[name](*inputs)], inputs)
    assert fusion._compile.cache_info() != before


@pytest.mark.parametrize("name", ["profiles", "functions", "branches", "reductions"])
def test_kernels_for_a_lone_point_match_pytensor(name, monkeypatch):
    monkeypatch.setattr(fusion, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(program, "_MANY_UNKNOWNS", 0)
    inputs = symbols()
    result = GRAPHS[name](*inputs)
    evaluate_both(simplify([result, *pytensor.grad(pt.sin(result).sum(), inputs[:2])]), inputs, 1)


@pytest.mark.parametrize("fused", [False, True])
def test_choices_match_pytensor_in_every_order_of_their_operands(fused, monkeypatch):
    monkeypatch.setattr(fusion, "_WORTH_COMPILING", 0 if fused else np.inf)
    x, y, z = inputs = [pt.tensor(shape=(343,)) for _ in range(3)]
    outputs = [pt.clip(x, y, z), pt.maximum(x, y), pt.minimum(x, y), pt.switch(x, y, z)]
    outputs += [x < y, x <= y, pt.eq(x, y), pt.neq(x, y), pt.isnan(x), pt.isinf(x), pt.sign(x)]
    edges = [-np.inf, -2.0, 0.0, 0.5, 2.0, np.inf, np.nan]
    values = np.reshape(np.meshgrid(edges, edges, edges), (3, -1))
    ours = Program(inputs, outputs).bind({})(*values[..., None])
    theirs = pytensor.function(inputs, outputs, mode=pytensor.Mode("py", None))(*values)
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(got[..., 0], wanted)


def test_a_probit_keeps_its_far_tails():
    x, points = pt.dscalar(), np.array([-60.0, -9.0, 0.0, 0.3, 9.0, 60.0])
    logs = simplify([pm.logp(pm.Bernoulli.dist(pm.math.invprobit(x)), y) for y in (1, 0)])
    ones, zeros, slope = Program([x], [*logs, pytensor.grad(logs[0], x)]).bind({})(points)
    np.testing.assert_allclose([ones, zeros], special.log_ndtr([points, -points]), rtol=1e-6)
    hazard = np.exp(-(points**2) / 2 - special.log_ndtr(points)) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(slope, hazard, rtol=1e-5)


def test_shapes_that_depend_on_the_point_fall_back_to_a_loop():
    a, b, k = inputs = symbols()
    evaluate_both([b[: k[0]].sum() + a.sum()], inputs)


def test_index_out_of_range_is_not_silently_wrapped():
    table, index = pt.as_tensor([1.0, 2.0]), pt.lscalar()
    (taken,) = Program([index], [table[index]]).bind({})(np.array([-1, 1, 2]))
    np.testing.assert_array_equal(taken, [2.0, 2.0, np.nan])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.floats() | st.floats(-30, 30))
def test_vector_functions_match_numpy(x):
    with np.errstate(all="ignore"):
        pairs = [(vector.exp, np.exp(x)), (vector.log, np.log(x)), (vector.log1p, np.log1p(x))]
        pairs.append((vector.softplus, np.logaddexp(0, x)))
    for ours, expected in pairs:
        np.testing.assert_allclose(ours(x), expected, rtol=2e-15, atol=1e-306)
    if 1e-300 < abs(x) < 1e300:
        np.testing.assert_allclose(vector.gammaln(x), special.gammaln(x), rtol=1e-14, atol=3e-14)
    if abs(x) < 1e9:
        np.testing.assert_allclose(
            [vector.sin(x), vector.cos(x)], [np.sin(x), np.cos(x)], atol=1e-15
        )
