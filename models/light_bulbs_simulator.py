"""The two experiments of Flury and Zoppè (2000), simulated."""

import numpy as np

MEAN_LIFE, INSPECTION_TIME = 2.0, 1.0
TIMED, INSPECTED = 100, 100


def two_experiments(seed: int = 0) -> tuple[np.ndarray, int]:
    """The failure times of the first batch, and how many of the second had failed by inspection."""
    rng = np.random.default_rng(seed)
    times = rng.exponential(MEAN_LIFE, TIMED)
    return times, int((rng.exponential(MEAN_LIFE, INSPECTED) < INSPECTION_TIME).sum())
