"""Invented patients, whose attributes are independent given their class, as naive Bayes assumes."""

import numpy as np
import pandas as pd

ROWS = 600


def patients(rng: np.random.Generator, rows: int = ROWS) -> pd.DataFrame:
    """Height, the last attribute, has nothing to do with the class."""
    ill = (rng.random(rows) < 0.4).astype(int)
    cumulative_exercise = np.array([[0.2, 0.55], [0.45, 0.8]])
    exercise = (rng.random((rows, 1)) > cumulative_exercise[ill]).sum(axis=1)
    return pd.DataFrame(
        {
            "marker": rng.normal(5 + 1.2 * ill, 1.0),
            "smoker": np.where(rng.random(rows) < 0.2 + 0.3 * ill, "yes", "no"),
            "exercise": np.array(["none", "some", "much"])[exercise],
            "height": rng.normal(170, 9, rows),
            "ill": np.array(["no", "yes"])[ill],
        }
    )
