"""A restored image with its uncertainty, taken from a fit; and its score against a known truth."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import ndimage
from scipy.special import ndtri

from ...evidence import Evidence
from ..toolkit import evaluate_terms, posterior_draws, scale_of

HALF_WIDTH_90 = float(ndtri(0.95))


def target_se(data: np.ndarray) -> float:
    """Rival priors differ by tenths of a nat for each pixel, so this is fine enough."""
    return 0.05 * data.size


@dataclass(frozen=True)
class Restoration:
    model: pm.Model
    fit: Evidence
    image: np.ndarray
    """The scene within the frame, with the background added back: its posterior mean, or its mode
    where the fit is Laplace's."""
    sd: np.ndarray
    background: np.ndarray
    expected: np.ndarray
    draws: int

    @classmethod
    def of(cls, model: pm.Model, fit: Evidence) -> "Restoration":
        draws, names = posterior_draws(fit.idata, 200), ["image", "background", "expected"]
        count = len(next(iter(draws.values())))

        def scenes(values: dict[str, np.ndarray]) -> np.ndarray:
            image, background, expected = evaluate_terms(model, names, values).values()
            seen = in_frame(image, expected.shape[1:]) + background
            return np.stack([seen, background, expected], 1)

        mode = {str(name): x.to_numpy()[None] for name, x in fit.idata["mode"].data_vars.items()}
        centre = scenes(mode)[0]
        # Moments about the mode, a few draws at a time: all at once would fill the memory.
        shift, squares = np.zeros(centre.shape), np.zeros(centre.shape[1:])
        for part in np.array_split(np.arange(count), min(count, 1 + count * centre.size // 2**23)):
            offsets = scenes({name: x[part] for name, x in draws.items()}) - centre
            shift += offsets.sum(axis=0) / count
            squares += (offsets[:, 0] ** 2).sum(axis=0)
        sd = np.sqrt(np.maximum(squares - count * shift[0] ** 2, 0) / (count - 1))
        image, background, expected = centre if fit.method == "laplace" else centre + shift
        return cls(model, fit, image, sd, background, expected, count)

    @property
    def scale(self) -> float:
        """The posterior median of the prior's scale. NaN if it has none."""
        name = scale_of(self.fit)
        return float(np.median(self.fit.idata["posterior"][name])) if name else np.nan

    def coverage(self, truth: np.ndarray) -> float:
        """The share of pixels on the object whose 90% interval holds the truth."""
        inside = np.abs(self.image - truth) <= HALF_WIDTH_90 * self.sd
        return float(inside[truth > 0.05 * truth.max()].mean())

    def is_mostly_points(self, psf: np.ndarray) -> bool:
        """Whether half of the clear light above the sky is narrower than twice the PSF's core."""
        width = max(5, 2 * round(np.sqrt((psf > psf.max() / 2).sum())) + 1)
        light = self.image - np.median(self.image)
        clear = light > 4 * np.median(self.sd)
        narrow = np.asarray(ndimage.white_tophat(self.image, width))
        return bool(narrow[clear].sum() > 0.5 * light[clear].sum())


def rmse(image: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((image - truth) ** 2)))


def in_frame(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The middle of an image, or of a stack of them, without the margin."""
    top, left = np.subtract(image.shape[-2:], shape) // 2
    return image[..., top : top + shape[0], left : left + shape[1]]
