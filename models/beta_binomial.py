"""The examples of Casella and George (1992), and two models for groups of trials.

    y ~ Beta(alpha, beta)        x ~ Binomial(n, y)

Nothing is observed in the first three models: the task is to find the marginal of x.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def beta_binomial(n: int = 16, alpha: float = 2, beta: float = 4) -> pm.Model:
    with pm.Model() as model:
        y = pm.Beta("y", alpha, beta)
        pm.Binomial("x", n, y)
    return model


def two_by_two(joint: np.ndarray) -> pm.Model:
    """Two coins, with P(x = i, y = j) = joint[i, j]."""
    with pm.Model() as model:
        x = pm.Bernoulli("x", joint[1].sum())
        pm.Bernoulli("y", pt.as_tensor(joint[:, 1] / joint.sum(axis=1))[x])
    return model


def random_trials(mean_n: float = 16, alpha: float = 2, beta: float = 4) -> pm.Model:
    """The number of trials is unknown too."""
    with pm.Model() as model:
        n = pm.Poisson("n", mean_n)
        y = pm.Beta("y", alpha, beta)
        pm.Binomial("x", n, y)
    return model


def shared_rate(successes: np.ndarray, trials: np.ndarray) -> pm.Model:
    with pm.Model(coords={"group": range(trials.size)}) as model:
        mean = pm.Beta("mean", 1, 1)
        n = pm.Data("trials", trials, dims="group")
        pm.Binomial("successes", n, mean, observed=successes, dims="group")
    return model


def varying_rates(successes: np.ndarray, trials: np.ndarray, typical: float = 20) -> pm.Model:
    """Each group's rate is drawn from a beta distribution, and is integrated out.

    The concentration is the number of trials that knowing the other groups is worth. As it grows,
    this becomes the model with a shared rate.
    """
    with pm.Model(coords={"group": range(trials.size)}) as model:
        mean = pm.Beta("mean", 1, 1)
        median = pm.Data("typical", float(typical))
        concentration = pm.LogNormal("concentration", pt.log(median), 1.5)
        alpha, beta = mean * concentration, (1 - mean) * concentration
        n = pm.Data("trials", trials, dims="group")
        pm.BetaBinomial("successes", n=n, alpha=alpha, beta=beta, observed=successes, dims="group")
    return model
