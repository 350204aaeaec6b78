"""A restored image with its uncertainty, taken from a fit; and its score against a known truth."""

import itertools
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy.special import ndtri

from ..evidence import Evidence
from ..models.saturn import Detector
from .frame_tools import in_frame, shifted_richardson_lucy
from .toolkit import evaluate_terms, posterior_draws

HALF_WIDTH_90 = float(ndtri(0.95))


def target_se(data: np.ndarray) -> float:
    """Rival priors differ by tenths of a nat for each pixel, so this is fine enough."""
    return 0.05 * data.size


@dataclass(frozen=True)
class Restoration:
    image: np.ndarray
    """The most probable scene within the frame, with the background added back."""
    sd: np.ndarray
    background: np.ndarray
    expected: np.ndarray
    draws: int

    @classmethod
    def of(cls, model: pm.Model, fit: Evidence) -> "Restoration":
        mode = {str(name): x.to_numpy()[None] for name, x in fit.idata["mode"].data_vars.items()}
        terms = evaluate_terms(model, ["image", "background", "expected"], mode)
        image, background, expected = (x[0] for x in terms.values())
        drawn = evaluate_terms(model, ["image", "background"], posterior_draws(fit.idata, 200))
        scenes = in_frame(drawn["image"], expected.shape) + drawn["background"]
        scene = in_frame(image, expected.shape) + background
        return cls(scene, scenes.std(axis=0, ddof=1), background, expected, len(scenes))

    def coverage(self, truth: np.ndarray) -> float:
        """The share of pixels on the object whose 90% interval holds the truth."""
        inside = np.abs(self.image - truth) <= HALF_WIDTH_90 * self.sd
        return float(inside[truth > 0.05 * truth.max()].mean())


def rmse(image: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((image - truth) ** 2)))


def richardson_lucy_errors(
    data: np.ndarray, psf: np.ndarray, detector: Detector, truth: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """The error at each iteration, until well past the best; and the best image."""
    errors, best, least = [], truth, 0
    for count, (image, _) in enumerate(shifted_richardson_lucy(data, psf, detector)):
        errors.append(rmse(image, truth))
        if errors[-1] <= errors[least]:
            best, least = image, count
        if count > min(2 * least + 20, 5000):
            break
    return errors, best


def richardson_lucy_after(
    iterations: int, data: np.ndarray, psf: np.ndarray, detector: Detector
) -> np.ndarray:
    steps = shifted_richardson_lucy(data, psf, detector)
    return next(itertools.islice(steps, iterations - 1, None))[0]
