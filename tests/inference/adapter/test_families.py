"""What the table of families says is true, and nothing identifies a family by its name."""

import ast
import re
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.inference.adapter import Family, family_of
from bayeszoo.inference.adapter.distributions.families import FAMILIES
from bayeszoo.inference.adapter.summation import finite_support
from pytensor.tensor.random import basic

ROOT = Path(__file__).resolve().parents[3]
NAMES = {getattr(kind, "name", None) for kind in FAMILIES}
NAMES |= {row.distribution.__name__ for row in FAMILIES.values()} | {"Censored", "Truncated"}
NAMES -= {None, "t", "laplace"}  # the last is also a method


def names_matched(source):
    """Any operation's class name, and any family's name that is compared or put in a collection."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and re.fullmatch(r"\w*RV", str(node.value)):
            yield node.value
        elif isinstance(node, ast.Compare | ast.Dict | ast.Set | ast.Tuple | ast.List):
            parts = node.keys if isinstance(node, ast.Dict) else ast.iter_child_nodes(node)
            yield from (x.value for x in parts if isinstance(x, ast.Constant) and x.value in NAMES)


@pytest.mark.parametrize(
    "source",
    ['kind == "DirichletRV"', 'op.name == "gamma"', '{"beta": 1}', 'WIDE = ("Normal", "Other")'],
)
def test_the_search_sees_a_name(source):
    assert list(names_matched(source))


def test_no_family_is_matched_by_its_name():
    paths = [path for top in ("inference", "evidence") for path in (ROOT / top).rglob("*.py")]
    found = {path: list(names_matched(path.read_text(encoding="utf-8"))) for path in paths}
    assert len(paths) > 50 and not {name: x for name, x in found.items() if x}


def test_a_namesake_of_a_family_inherits_nothing():
    namesake = type("NormalRV", (basic.NormalRV,), {})()
    assert (
        family_of(namesake(0.0, 1.0, rng=pt.random.shared_rng(seed=0), return_next_rng=True)[1])
        == Family()
    )
    assert family_of(pm.Normal.dist()).distribution is pm.Normal


@pytest.mark.parametrize(
    ("variable", "ends"),
    [
        (pm.Bernoulli.dist(0.3), [0, 1]),
        (pm.Categorical.dist(np.full((2, 4), 0.25)), [0, 3]),
        (pm.Binomial.dist([3, 7], 0.5), [0, 7]),
        (pm.BetaBinomial.dist(n=5, alpha=1, beta=2), [0, 5]),
        (pm.DiscreteUniform.dist([-2, 1], [4, 3]), [-2, 4]),
    ],
)
def test_a_summable_family_spans_the_values_of_all_its_elements(variable, ends):
    assert [end.eval() for end in finite_support(variable)] == ends
