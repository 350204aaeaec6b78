"""Logistic item-response models. Run them with ``bayeszoo compare item-response``.

    P(person p gets item i right) = logistic(discrimination[i] ability[p] - difficulty[i])
    ability[p] ~ Normal(0, 1)

In Rasch's model all items share one discrimination. In the two-parameter model each has its own.
"""

from itertools import product

import numpy as np
import pymc as pm


def item_response(right: np.ndarray, rasch: bool = False) -> pm.Model:
    """``right`` holds 0 or 1, with a row for each person and a column for each item."""
    people, items = right.shape
    with pm.Model(coords={"person": range(people), "item": range(1, items + 1)}) as model:
        difficulty = pm.Normal("difficulty", 0, 2.5, dims="item")
        discrimination = pm.LogNormal("discrimination", 0, 0.5, dims=None if rasch else "item")
        ability = pm.Normal("ability", 0, 1, dims="person")
        log_odds = discrimination * ability[:, None] - difficulty
        pm.Bernoulli("right", logit_p=log_odds, observed=right, dims=("person", "item"))
    return model


# Five items of section 6 of the Law School Admission Test (Bock and Lieberman 1970), as in psych's
# lsat6: how many of 1,000 people gave each pattern of answers, from 00000, 00001, ... to 11111.
FIRST_WRONG = [3, 6, 2, 11, 1, 1, 3, 4, 1, 8, 0, 16, 0, 3, 2, 15]
FIRST_RIGHT = [10, 29, 14, 81, 3, 28, 15, 80, 16, 56, 21, 173, 11, 61, 28, 298]
answers = np.repeat(list(product([0, 1], repeat=5)), FIRST_WRONG + FIRST_RIGHT, axis=0)

models = {"Rasch": item_response(answers, rasch=True), "two parameters": item_response(answers)}
