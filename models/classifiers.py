"""Two ways to predict a class of 0 or 1 (Mitchell, Machine Learning, the chapter on both).

Logistic regression models the class given the attributes:

    class ~ Bernoulli(logistic(intercept + x . weight))

Naive Bayes models the attributes too, as independent given the class. So the two describe
different data, and their evidences cannot be compared.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .terms import term

INTERCEPT_SD = 10.0


@dataclass(frozen=True)
class Attribute:
    """A standardised measurement; or, if it has ``levels``, an index into them."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()

    def rows(self, kept: np.ndarray) -> "Attribute":
        return replace(self, values=self.values[kept])

    @property
    def labels(self) -> list[str]:
        """Of its weights: one for a measurement, and one for each level but the first."""
        return [f"{self.name} = {level}" for level in self.levels[1:]] or [self.name]

    @property
    def columns(self) -> np.ndarray:
        column = self.values[:, None]
        return (column == np.arange(1, len(self.levels))) * 1.0 if self.levels else column


def design(attributes: Sequence[Attribute]) -> np.ndarray:
    return np.hstack([each.columns for each in attributes])


def logistic(attributes: Sequence[Attribute], y: np.ndarray, weight_sd: float = 2.5) -> pm.Model:
    with pm.Model(coords={"row": range(y.size)}) as model:
        log_odds: Any = pm.Normal("intercept", 0, INTERCEPT_SD)
        if attributes:
            model.add_coord("predictor", [label for each in attributes for label in each.labels])
            x: Any = pm.Data("x", design(attributes), dims=("row", "predictor"))
            width = pm.Data("weight_sd", float(weight_sd))
            log_odds = log_odds + x @ pm.Normal("weight", 0, width, dims="predictor")
        pm.Bernoulli("class", logit_p=term("log_odds", log_odds), observed=y, dims="row")
    return model


def naive_bayes(
    attributes: Sequence[Attribute], y: np.ndarray, *, shared_variance: bool = True
) -> pm.Model:
    """The variables of the i-th attribute end in i. Their first axis is the class."""
    with pm.Model() as model:
        pm.Bernoulli("class", pm.Beta("prevalence", 1, 1), observed=y)
        c: Any = pm.Data("c", y)
        for i, each in enumerate(attributes, 1):
            if len(each.levels) == 2:
                rate: Any = pm.Beta(f"rate_{i}", 1, 1, shape=2)
                pm.Bernoulli(f"x_{i}", rate[c], observed=each.values)
            elif each.levels:
                shares: Any = pm.Dirichlet(f"shares_{i}", np.ones((2, len(each.levels))))
                pm.Categorical(f"x_{i}", shares[c], observed=each.values)
            else:
                mean: Any = pm.Normal(f"mean_{i}", 0, 3, shape=2)
                shape = () if shared_variance else 2
                variance: Any = pm.InverseGamma(f"variance_{i}", 1, 0.25, shape=shape)
                sd = pt.sqrt(variance if shared_variance else variance[c])
                pm.Normal(f"x_{i}", mean[c], sd, observed=each.values)
    return model
