"""The evidence of a linear model in closed form. It shares no code with the samplers.

    y ~ Normal(basis @ coefficients, f sigma),  each coefficient ~ Normal(0, width)

So y is itself Gaussian. Divide each row by its error bar, and let s be the singular values of the
basis times the prior's width. Along the k singular vectors the data have variances f^2 + s^2, and
across them f^2. An unknown f leaves one integral, which a fine grid does.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

_GRID = 40_000


@dataclass(frozen=True)
class Projection:
    """Data split into the parts along and across a basis. y may have leading axes."""

    singular: np.ndarray
    along: np.ndarray
    chi_squared: np.ndarray
    sigma: np.ndarray

    @classmethod
    def of(cls, basis: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> "Projection":
        vectors, singular, _ = np.linalg.svd(basis / sigma[:, None], False)
        white = y / sigma
        along = white @ vectors
        return cls(singular, along, ((white - along @ vectors.T) ** 2).sum(axis=-1), sigma)

    def log_z(self, width: float, factor: Any = 1.0) -> Any:
        variances = np.asarray(factor)[..., None] ** 2 + (width * self.singular) ** 2
        inside = (np.log(variances) + self.along**2 / variances).sum(axis=-1)
        spare = self.sigma.size - self.singular.size
        across = 2 * spare * np.log(factor) + self.chi_squared / factor**2
        return -(inside + across + np.log(2 * np.pi * self.sigma**2).sum()) / 2

    def log_z_over(self, width: float, factor_range: tuple[float, float] | None) -> float:
        """With the factor log-uniform in this range, or with the error bars as given."""
        if factor_range is None:
            return float(self.log_z(width))
        midpoints = np.geomspace(*factor_range, 2 * _GRID + 1)[1::2]
        total: Any = logsumexp(self.log_z(width, midpoints))
        return float(total - np.log(_GRID))
