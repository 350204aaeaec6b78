import re

import numpy as np
import pymc as pm
from bayeszoo.inference.adapter.equations import equations_of
from bayeszoo.models.spectral_lines import spectral_lines as spectral_model


def as_text(lines):
    return [re.sub(r"<[^>]*>", "", f"{left} {relation} {right}") for left, relation, right in lines]


def test_equations_follow_the_model():
    x = np.linspace(0, 10, 21)
    model = spectral_model(x, x % 3, 2, shape="lorentzian", width=1.5, max_amplitude=7)
    equations = equations_of(model)
    assert as_text(equations.likelihood)[:2] == [
        "yi \u223c Normal(expectedi,noise)",
        "expectedi = backgroundi+∑kcomponentki",
    ]
    assert "width = 1.5" in as_text(equations.likelihood)
    assert "amplitudek \u223c Uniform(0,7)" in as_text(equations.priors)


def test_equations_of_a_plain_pymc_model_keep_their_brackets_and_name_ambiguous_parameters():
    with pm.Model() as model:
        a, b = pm.Exponential("a", lam=4), pm.Normal("b", shape=3)
        pm.Normal("y", 2 * (a - (b[0] + 1)), pm.math.sigmoid(a), observed=[1.0, 2.0])
    equations = equations_of(model)
    assert as_text(equations.likelihood) == ["y \u223c Normal(2·(a\u2212(b[0]+1)),sigmoid(a))"]
    assert as_text(equations.priors)[0] == "a \u223c Exponential(mean=0.25)"
