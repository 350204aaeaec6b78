"""Measure the constants that normalise the priors of ``declare/neighbours.py``.

    python benchmarks/field_constants.py [edges] [adaptive] [--size 32]

Give the cost a weight w. Then d log Z / dw is minus the mean cost, and for a large weight the prior
is the Gaussian of the cost's quadratic part. The constant is the integral, from w = 1 upwards, of
the mean cost less the Gaussian's. The means come from Hamiltonian sampling, in coordinates that
whiten that Gaussian.
"""

import argparse

import numpy as np
from bayeszoo.declare.neighbours import ADAPTIVE_WEIGHT, LOG_VOLUMES, cost_of, wave_precisions
from scipy import fft

# The weight at which Z diverges, and that above which the prior is nearly Gaussian.
WEIGHTS = {"edges": (0.0, 25.0), "adaptive": (0.5 / ADAPTIVE_WEIGHT, 1.0)}


def mean_excess(cost, weight, size, trajectories, rng):
    """The mean cost for each pixel less the Gaussian's, and its standard error."""
    precisions = weight * wave_precisions(cost, (size, size))[:, : size // 2 + 1]
    precisions[0, 0] = np.inf
    gains = precisions**-0.5

    def colour(white):
        return fft.irfft2(fft.rfft2(white) * gains)

    def energy(white):
        value, gradient = cost_of(cost, colour(white))
        return weight * value, weight * colour(gradient)

    white, found, typical = rng.standard_normal((size, size)), [], 0.2
    warm_up = trajectories // 5
    for done in range(warm_up + trajectories):
        value, gradient = energy(white)
        # The mean of white . gradient is the number of pixels, so this cancels most of the noise.
        found.append((value - np.sum(white * gradient) / 2) / weight)
        moved, momentum = white.copy(), rng.standard_normal(white.shape)
        start, step = value + np.sum(momentum**2) / 2, typical * rng.uniform(0.6, 1.2)
        for _ in range(rng.integers(10, 40)):
            momentum -= step / 2 * gradient
            moved += step * momentum
            value, gradient = energy(moved)
            momentum -= step / 2 * gradient
        accepted = rng.exponential() > value + np.sum(momentum**2) / 2 - start
        white = moved if accepted else white
        typical *= 1 if done >= warm_up else 1.02 if accepted else 0.94
    batches = np.reshape(found[warm_up:], (10, -1)).mean(axis=1) / (size**2 - 1)
    return batches.mean(), batches.std(ddof=1) / np.sqrt(10)


def measure(cost, size=32, trajectories=2000, nodes=8, seed=0):
    """Gauss-Legendre quadrature in y = log(1 + knee / (w - least)), which flattens both ends."""
    rng, (least, knee) = np.random.default_rng(seed), WEIGHTS[cost]
    half = np.log1p(knee / (1 - least)) / 2
    places, shares = np.polynomial.legendre.leggauss(nodes)
    above = knee / np.expm1(half * (1 + places))
    shares = half * shares * above * (1 + above / knee)
    found = [mean_excess(cost, least + x, size, trajectories, rng) for x in above]
    means, errors = np.transpose(found)
    return shares @ means, np.linalg.norm(shares * errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("costs", nargs="*", choices=WEIGHTS)
    parser.add_argument("--size", type=int, default=32)
    given = parser.parse_args()
    for name in given.costs or WEIGHTS:
        value, se = measure(name, given.size)
        print(f"{name}: measured {value:.4f} +- {se:.4f}; in use {LOG_VOLUMES[name]}")
