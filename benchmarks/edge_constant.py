"""Measure the constant that normalises the edge-keeping prior of ``declare/neighbours.py``.

    python benchmarks/edge_constant.py

With b = 1 / k^2, d log Z / db is minus the mean of d cost / db under the prior. At b = 0 the prior
is Gaussian, so the integral from there is the constant. The means come from Hamiltonian sampling,
in coordinates that whiten the Gaussian.
"""

import numpy as np
from bayeszoo.declare.kernels import roughness
from bayeszoo.declare.neighbours import EDGE_BEND, EDGE_LOG_VOLUME
from scipy import fft


def cost(field, bend):
    return roughness(np.pad(field, 1, "wrap"), bend)


def mean_slope(bend, size, trajectories, rng):
    """Minus the mean of d cost / d log(1 + bend) for each pixel, and its standard error."""
    waves = 2 - 2 * np.cos(2 * np.pi * np.arange(size) / size)
    eigenvalues = np.add.outer(waves, waves[: size // 2 + 1])
    eigenvalues[0, 0] = np.inf
    gains = np.sqrt((1 + 1.5 * bend) / eigenvalues)

    def colour(white):
        return fft.irfft2(fft.rfft2(white) * gains)

    def energy(white):
        value, gradient = cost(colour(white), bend)
        return value, colour(gradient)

    white, found = rng.standard_normal((size, size)), []
    for done in range(trajectories + 40):
        value, gradient = energy(white)
        moved, momentum = white.copy(), rng.standard_normal(white.shape)
        start, step = value + np.sum(momentum**2) / 2, rng.uniform(0.07, 0.12)
        for _ in range(12):
            momentum -= step / 2 * gradient
            moved += step * momentum
            value, gradient = energy(moved)
            momentum -= step / 2 * gradient
        if done < 20 or rng.exponential() > value + np.sum(momentum**2) / 2 - start:
            white = moved
        ahead, behind = (cost(colour(white), bend + (1 + bend) * h)[0] for h in (1e-4, -1e-4))
        found.append((behind - ahead) / 2e-4)
    batches = np.reshape(found[40:], (20, -1)).mean(axis=1) / (size**2 - 1)
    return batches.mean(), batches.std(ddof=1) / np.sqrt(20)


def measure(size=48, trajectories=3000, nodes=8, seed=0):
    rng, half = np.random.default_rng(seed), np.log1p(EDGE_BEND) / 2
    places, weights = np.polynomial.legendre.leggauss(nodes)
    bends = np.expm1(half * (1 + places))
    means, errors = np.transpose([mean_slope(b, size, trajectories, rng) for b in bends])
    return half * weights @ means, half * np.linalg.norm(weights * errors)


if __name__ == "__main__":
    print("measured {:.4f} +- {:.4f};".format(*measure()), f"in use {EDGE_LOG_VOLUME}")
