"""Importance sampling for the few, costly variables that are left of a reduced model.

Climbs from across the prior find the peaks. A mixture of Student-t densities starts there, and is
refitted until no draw's weight is large. The draws are quasi-random, in independently shifted
copies whose scatter gives the error (L'Ecuyer and Lemieux 2002). A posterior with many peaks, or
one that no such mixture fits, is declined and left to tempering.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..monitor import Monitor, expired
from ..proposals.gaussian import Gaussian
from ..proposals.mixture import Mixture, fit_mixture, log_sum_exp
from ..smc.modes import far_points
from ..smc.tempering import effective_size, resample
from ..target import Meter, Target
from .peaks import climbed, led_by_the_data, peaks_of
from .reduced import ReducedModel


@dataclass(frozen=True)
class Settings:
    copies: int = 16  # enough for their scatter to give the error to a fifth
    batch_work: float = 3e8  # a tenth of a second, which buys a smaller error than was asked for
    most_work: float = 2e11  # about a minute
    confirming_climbs: int = (
        24  # that two peaks are all: a third like them is missed once in 15,000
    )
    rounds: int = 8  # of refitting
    freedom: float = 7.0  # tails heavier than the exponential ones of a log scale
    wide_share: float = 0.06  # of the draws come from components three times as wide
    heavy_weight: float = 8.0  # times the mean: the near end of a tail that the mixture lacks
    heavy_mass: float = 0.012  # the most of the mass that such draws may hold


SETTINGS = Settings()
_BITS = 30  # of Sobol's points


class Weighted(NamedTuple):
    """Draws as (draw, copy), flattened."""

    points: NDArray
    log_weights: NDArray
    effects: NDArray  # those that the weights belong to: none, where the marginal is exact

    @property
    def log_z(self) -> float:
        return float(log_sum_exp(self.log_weights) - np.log(len(self.log_weights)))

    @property
    def weights(self) -> NDArray:
        return np.exp(self.log_weights - self.log_z)

    @property
    def se(self) -> float:
        means = self.weights.reshape(-1, SETTINGS.copies).mean(axis=0)
        return float(means.std(ddof=1) / np.sqrt(len(means)))

    def is_even(self, noisy: bool = False) -> bool:
        """Weights that carry the noise of an inexact marginal may spread further."""
        heavy = SETTINGS.heavy_weight * (2.5 if noisy else 1)
        allowed = SETTINGS.heavy_mass * len(self.points) + 1.5 * heavy  # one draw shows nothing
        return bool(self.weights @ (self.weights > heavy) <= allowed)

    def then(self, more: "Weighted") -> "Weighted":
        return Weighted(*map(np.concatenate, zip(self, more, strict=True)))


@dataclass
class Sampler:
    model: ReducedModel
    rng: np.random.Generator
    meter: Meter = field(default_factory=Meter)
    mixture: Mixture | None = None  # None where no variable is left

    def __post_init__(self) -> None:
        from scipy.stats import qmc  # slow to import, and most fits never come here

        self._sobol = qmc.Sobol(self.model.dimension + 2, scramble=False, bits=_BITS)

    def log_density(self, points: NDArray) -> NDArray:
        return Target(self.model, meter=self.meter).evaluate(points).log_density

    def height(self, points: NDArray, prior: bool = True) -> NDArray:
        """The same, but NaN is kept apart from a true zero, which may lie between two peaks."""
        self.meter.add(len(points), len(points) * self.model.cost, 0)
        terms = self.model.terms(points)
        heights = terms.likelihood + (terms.prior if prior else 0)
        return np.where(heights < np.inf, heights, np.nan)

    def take(self, model: ReducedModel | None) -> bool:
        """Go on with a retuned copy of the model, if there is one."""
        self.model = model or self.model
        return model is not None

    def adapt(self, points: NDArray, last: bool = False) -> bool:
        tuned = self.take(self.model.adapted(points, self.rng))
        return tuned and (not last or self.take(self.model.evened(points, self.rng)))

    def start(self, mixture: Mixture | None) -> None:
        """Begin a new set of shifted copies."""
        self.mixture = mixture
        self._shifts = self.rng.integers(2**_BITS, size=(SETTINGS.copies, self._sobol.d))
        self._sobol.reset()

    def draw(self, count: int, exactly: bool) -> Weighted:
        """The next draws of every copy. Unless ``exactly``, an approximate marginal will do."""
        digits = (self._sobol.random(count // SETTINGS.copies) * 2**_BITS).astype(np.int64)
        uniform = ((digits[:, None] ^ self._shifts).reshape(count, -1) + 0.5) / 2**_BITS
        points, log_proposal = np.zeros((count, 0)), np.zeros(count)
        if self.mixture is not None:
            points = _at_quantiles(self.mixture, uniform)
            log_proposal = self.mixture.log_density(points)
        if self.model.exact or not exactly:
            return Weighted(points, self.log_density(points) - log_proposal, points[:, :0])
        heights, effects = self.model.weighed(points, self.rng)
        self.meter.add(count, count * self.model.weighing_cost, 0)
        heights = np.where(heights < np.inf, heights, -np.inf)
        return Weighted(points, heights - log_proposal, effects)

    def can_afford(self, drawn: Weighted) -> bool:
        """As many draws again."""
        more = len(drawn.points) * self.model.weighing_cost
        return self.meter.work + more < SETTINGS.most_work and not expired()

    def batch(self, cost: float) -> int:
        least = 64 * (1 + self.model.dimension)
        wanted = np.clip(SETTINGS.batch_work / cost, least, max(4 * least, 2048))
        return 2 ** round(np.log2(wanted))


def _at_quantiles(mixture: Mixture, uniform: NDArray) -> NDArray:
    chosen = np.searchsorted(np.cumsum(mixture.weights[:-1]), uniform[:, 0])
    nu = mixture.freedom
    radius = np.sqrt((nu - 2) / (2 * special.gammaincinv(nu / 2, uniform[:, -1:])))
    points = special.ndtri(uniform[:, 1:-1]) * radius
    for k, component in enumerate(mixture.components):
        points[chosen == k] = component.mean + component.colour(points[chosen == k])
    return points


def _guarded(components: list[Gaussian], weights: NDArray) -> Mixture:
    """A little wider than the components, and with a share that is far wider."""
    copies = [replace(x, scale=factor * x.scale) for factor in (1.1, 3) for x in components]
    shares = np.outer([1 - SETTINGS.wide_share, SETTINGS.wide_share], weights / weights.sum())
    return Mixture(tuple(copies), shares.ravel(), SETTINGS.freedom)


def _peaks(sampler: Sampler) -> list[tuple[float, Gaussian]] | None:
    """From climbs that start across the prior and beyond it."""
    model, rng, f = sampler.model, sampler.rng, sampler.height
    affordable = SETTINGS.batch_work / (1 + model.dimension) / model.cost
    drawn = model.draw(int(np.clip(affordable / 4, 12, 128)), rng)
    low, middle, high = np.quantile(drawn, [0.16, 0.5, 0.84], axis=0)
    far = far_points(Target(model), Gaussian.diagonal(middle, (high - low) / 2), rng)
    # The middle of a very vague prior can be absurd, where a coordinate of zero seldom is.
    drawn = np.vstack([0 * middle, middle, drawn, far[[0, 1, 4, 5]]])
    if not any(sampler.take(model.at_mode(point)) for point in drawn[:4]):
        return None
    heights, metric = f(drawn), Gaussian.diagonal(middle, np.minimum((high - low) / 2, 1.0))
    ranked = drawn[np.argsort(-heights)[: max(1, np.isfinite(heights).sum())]]
    ranks = np.geomspace(1, len(ranked), int(np.clip(affordable / 60, 2, 4)))
    starts = ranked[np.unique(ranks.round().astype(int) - 1)]
    for _ in range(0 if model.exact else 3):
        tops = climbed(f, starts[:1], metric)[0]
        if not (len(tops) and sampler.take(sampler.model.at_mode(tops[0]))):
            return None
        starts[0] = tops[0]
    logs = np.hstack([[x.bounded] * int(np.prod(x.shape)) for x in model.blocks.values()])
    lead = partial(led_by_the_data, partial(f, prior=False), scale=metric.scale, logs=logs)
    # A start and its mirror image differ in every sign and in every order, so they reach different
    # peaks of a model that is symmetric in the sign of its loadings or the labels of its parts.
    peaks = peaks_of(f, lead, np.vstack([starts, 2 * middle - starts]), drawn, metric)
    if peaks and len(peaks) > 1:
        known = [peak.mean for _, peak in peaks]
        more = np.vstack([*known, model.draw(SETTINGS.confirming_climbs, rng)])
        affordable = 50 * len(more) * (1 + model.dimension) * model.cost < SETTINGS.most_work / 2
        return peaks_of(f, lead, more, drawn, metric) if affordable else None
    return peaks


def sample_reduced(
    model: ReducedModel, wanted: float, rng: np.random.Generator, monitor: Monitor
) -> tuple[Sampler, Weighted] | None:
    """Evenly weighted draws that give log Z with an error of ``wanted``, and their source."""
    sampler = Sampler(model, rng)
    if sampler.batch(np.inf) * model.cost > SETTINGS.most_work:
        return None
    typical, mixture = np.zeros((128, 0)), None
    if model.dimension:
        monitor.report("Looking for peaks", 0.0)
        if not (peaks := _peaks(sampler)):
            return None
        shares = special.softmax([log_mass for log_mass, _ in peaks])
        mixture = _guarded([x for _, x in peaks], shares + 0.05)
        if not sampler.adapt(peaks[int(shares.argmax())][1].draw(32, rng)):
            return None
    exactly = False  # an approximate marginal guides the first fits, where it is the cheaper
    for done in range(SETTINGS.rounds):
        monitor.report("Fitting a proposal", done / SETTINGS.rounds)
        if mixture is not None:
            sampler.start(mixture)
            pilot = sampler.draw(sampler.batch(4 * sampler.model.weighing_cost), exactly)
            if not np.isfinite(pilot.log_z) or expired():
                return None
            even = pilot.is_even(noisy=exactly)
            efficient = effective_size(pilot.log_weights) > 0.7 * len(pilot.points)
            mixture = mixture if even and efficient else _refitted(pilot, rng)
            if not (even and (done or efficient)):
                continue
            typical = pilot.points[rng.permutation(resample(pilot.log_weights, 128, rng))]
        if not sampler.adapt(typical, last=True):
            return None
        sampler.start(mixture)
        sampler.meter.undefined = 0  # the search went far from the posterior
        drawn, even = _drawn_to(sampler, wanted, monitor)
        if even:
            return sampler, drawn
        if mixture is None or not np.isfinite(drawn.log_z) or not sampler.can_afford(drawn):
            return None
        mixture, exactly = _refitted(drawn, rng), not model.exact
    return None


def _refitted(drawn: Weighted, rng: np.random.Generator) -> Mixture:
    """Fitted to the draws, with their weights flattened if a few would otherwise decide it."""
    log_weights, count = drawn.log_weights, len(drawn.points)
    while effective_size(log_weights) < min(count / 4, 15 * (1 + drawn.points.shape[1])):
        log_weights = np.maximum(log_weights - log_weights.max(), -1e4) * 0.8
    kept = drawn.points[resample(log_weights, count, rng)]
    fitted = fit_mixture(kept, effective_size(log_weights), em_rounds=2)
    return _guarded(list(fitted.components), fitted.weights)


def _drawn_to(sampler: Sampler, wanted: float, monitor: Monitor) -> tuple[Weighted, bool]:
    """Draws until the error is ``wanted`` or they prove uneven, and whether they are even."""
    drawn = sampler.draw(sampler.batch(sampler.model.weighing_cost), exactly=True)
    while True:
        even = drawn.is_even(noisy=not sampler.model.exact)
        if not even or drawn.se <= wanted or not sampler.can_afford(drawn):
            return drawn, even
        monitor.report("Weighing", (wanted / drawn.se) ** 2)
        drawn = drawn.then(sampler.draw(len(drawn.points), exactly=True))


def posterior_points(
    sampler: Sampler, drawn: Weighted, count: int, rng: np.random.Generator
) -> NDArray:
    """Points of the whole model, resampled from enough draws that few are repeated."""
    sampler = replace(sampler, rng=rng, meter=Meter())
    cost = sampler.model.weighing_cost
    while effective_size(drawn.log_weights) < 2 * count and not expired():
        if len(drawn.points) * cost > SETTINGS.most_work / 10:
            break
        sampler.start(sampler.mixture)
        drawn = drawn.then(sampler.draw(len(drawn.points), exactly=True))
    chosen = np.sort(resample(drawn.log_weights, count, rng))
    if sampler.model.exact:
        points = sampler.model.whole_points(drawn.points[chosen], rng)
    else:
        points = sampler.model.joined(drawn.points[chosen], drawn.effects[chosen])
    return points[rng.permutation(count)]


def further_draws(
    sampler: Sampler, rng: np.random.Generator
) -> Iterator[tuple[dict[str, NDArray], NDArray]]:
    """Batches of the whole model's free variables, with log weights, while they are affordable."""
    sampler, model = replace(sampler, rng=rng, meter=Meter()), sampler.model
    count = 2 ** int(np.clip(np.log2(2e6 / model.whole.dimension), 6, 13))
    for _ in range(1 + int(SETTINGS.most_work / 5 / (count * 2 * model.weighing_cost))):
        sampler.start(sampler.mixture)
        drawn = sampler.draw(count, exactly=True)
        points, log_weights, effects = (x[drawn.log_weights > -np.inf] for x in drawn)
        whole = model.whole_points(points, rng) if model.exact else model.joined(points, effects)
        yield model.whole.free_values(whole), log_weights
