"""Every batch rule against PyTensor's Python linker, on seeded random graphs.

To run at length: BAYESZOO_GRAPHS=20000 pytest tests/inference/batch/test_batch_properties.py
"""

import os

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import random_graphs
from bayeszoo.inference.batch import Program, elementwise, fallback, fusion, program, rules
from bayeszoo.inference.batch.reference import Reference
from pytensor.graph import ancestors
from random_graphs import DTYPES, Graph, random_graph

GRAPHS = int(os.environ.get("BAYESZOO_GRAPHS", "400"))
pytestmark = pytest.mark.filterwarnings("ignore")


def set_thresholds(patch, fused, lone=False, threads=False):
    patch.setattr(fusion, "_WORTH_COMPILING", 0 if fused else np.inf)
    patch.setattr(program, "_MANY_UNKNOWNS", -1 if lone else np.inf)
    patch.setattr(program, "_CACHE_ELEMENTS", 0)  # chunks of 64 points
    patch.setattr(program, "_WORTH_A_THREAD", 0 if threads else np.inf)
    if GRAPHS < 1000:  # PyTensor's own loops take seconds to compile
        patch.setattr(fallback, "_compiled_loop", lambda *_: None)
    patch.setenv("BAYESZOO_THREADS", "2")


def assert_equal_to_pytensor(g, outputs):
    """Returns the planned function. The check that a fit makes must raise no alarm either."""
    whole = Program(list(g.inputs), outputs)
    inputs = [np.asarray(x, elementwise.widest(x.dtype)) for x in g.inputs.values()]
    planned = whole.plan(g.data, inputs)
    found, function = planned(*inputs, size=g.count), g.pytensor_function([*outputs, *g.made])
    single = any(getattr(x.type, "dtype", "") == "float32" for x in ancestors(outputs))
    for point in {0, min(63, g.count - 1), min(64, g.count - 1), g.count - 1}:
        values = function(point)
        sizes = [abs(y[np.isfinite(y)] * 1.0).max(initial=1) for y in values]
        for y, ours, theirs, own in zip(outputs, found, values, sizes, strict=False):
            size = max([own, *sizes[len(outputs) :]])  # a sum can cancel
            ours, tolerance = ours[..., point], 1e-5 if single else 1e-12
            assert (ours.shape, ours.dtype) == (theirs.shape, elementwise.widest(y.dtype))
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(ours.astype(y.dtype), theirs, 0, tolerance * size)
            else:
                np.testing.assert_array_equal(ours, theirs)
    if not planned.ragged:
        last = ([x[..., -1] for x in xs] for xs in (inputs, found))
        assert Reference(whole, planned).disagreement(*last) is None
    return whole, planned


def gradients(g, y):
    real = [x for x in g.inputs if x.dtype == "float64"]
    if g.edges or not real or y.dtype != "float64":
        return []
    weighted = (y * g.rng.normal(size=y.type.shape)).sum()
    try:
        return pytensor.grad(weighted, real, disconnected_inputs="ignore")
    except (TypeError, NotImplementedError):
        return []


def check_graph(seed, patch, fused):
    rng = np.random.default_rng([seed, fused])
    count = int(rng.choice([1, 1, 2, 7, 64, 65, 130]))
    set_thresholds(patch, fused, lone=rng.random() < 0.7, threads=rng.random() < 0.5)
    g, y = random_graph(rng, count, edges=rng.random() < 0.4, fusible=fused)
    try:
        outputs = [y, *(x for x in g.made if g.chance(0.3)), *gradients(g, y)]
        return assert_equal_to_pytensor(g, outputs)
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{pytensor.dprint(y, print_type=True, file='str')}")
        raise


def test_random_graphs_equal_pytensor_and_reach_every_rule(monkeypatch):
    plain, stacked = set(), set()
    for seed in range(GRAPHS):
        _, planned = check_graph(seed, monkeypatch, fused=False)
        for op in (step.site.node.op for step in planned.unfused if step.site):
            plain.add(rules.rule_for.dispatch(type(op)))
            stacked.add(rules.stacked_rule_for.dispatch(type(getattr(op, "core_op", None))))
    assert {*rules.rule_for.registry.values()} - plain == {
        rules.rule_for.dispatch(object),
        rules._sized_by_inputs,
    }
    assert {*rules.stacked_rule_for.registry.values()} <= stacked


@pytest.mark.parametrize("seed", range(GRAPHS // 50))
def test_random_kernels_equal_pytensor(seed, monkeypatch):
    check_graph(seed, monkeypatch, fused=True)


@pytest.mark.parametrize("fused", [False, True])
def test_every_scalar_operation_on_every_type(fused, monkeypatch):
    """A kernel is slow to compile, so a short run tries one type of each kind."""
    set_thresholds(monkeypatch, fused)
    seen = set()
    for dtype in ["bool", "uint8", "float64"] if fused and GRAPHS < 1000 else DTYPES:
        g = Graph(np.random.default_rng(0), 3, edges=True)
        x, y, z = (g.leaf((60,), dtype, varies=True) for _ in range(3))
        calls = [(f, x) for f in random_graphs.EXACT_UNARY]
        calls += [(f, x.astype("float64")) for f in random_graphs.ROUNDED_UNARY if dtype[0] == "f"]
        calls += [(f, x, y) for f in random_graphs.EXACT_BINARY + random_graphs.ROUNDED_BINARY[:1]]
        calls += [(f, x, y, z) for f in random_graphs.EXACT_TERNARY]
        outputs = []
        for function, *operands in calls:
            try:
                result = function(*operands)
                g.at(0, [result])
            except (TypeError, NotImplementedError):
                continue  # such as the negative of a boolean
            # Inside a kernel, the next step sees the result before it is stored.
            outputs.append(result.astype("float64") * 0.5)
        whole, _ = assert_equal_to_pytensor(g, outputs)
        seen |= {elementwise.scalar_name(node.op) for node in whole.nodes}
    assert seen >= {*elementwise._OPERATIONS, "Add", "Mul", "Pow"}


def test_shapes_that_vary_are_left_to_pytensor():
    seen = set()
    for seed in range(40):
        g = Graph(np.random.default_rng(seed), 5, edges=False)
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            y = random_graphs.ragged(g, g.leaf((6,), "float64", varies=True))
            whole, planned = assert_equal_to_pytensor(g, [y])
        assert planned.ragged
        seen |= {type(node.op) for node in whole.nodes}
    assert seen >= {op for op, f in rules.rule_for.registry.items() if f is rules._sized_by_inputs}


@pytest.mark.slow
def test_matrices_too_large_for_the_rules_go_to_lapack():
    g, eye = Graph(np.random.default_rng(0), 3, edges=False), 60 * np.eye(25)
    a, b = g.leaf((25, 25), "float64", True) + eye, g.leaf((25, 5), "float64", True)
    solved = pt.linalg.solve_triangular(pt.linalg.cholesky(a), b, lower=True)
    _, planned = assert_equal_to_pytensor(g, [solved, pt.linalg.solve_triangular(a, b[:, :4])])
    assert sum(step.site is None for step in planned.unfused) == 2
