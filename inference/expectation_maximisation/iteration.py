"""The EM iteration itself: plain, accelerated, and with a Monte Carlo E step.

Near the maximum, each plain step leaves a fixed share of the distance to go. Two steps show that
share, so SQUAREM (Varadhan and Roland 2008) leaps to where they are heading and takes one more. A
leap is kept only if it beats the plain steps, so the likelihood still never falls.

With a simulated E step, few draws will do while the gradient stands out from their noise. Each time
that it no longer does, the draws are multiplied (Booth and Hobert 1999).
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..monitor import Monitor
from ..optimisation import newton
from .objective import Expectation, Incomplete
from .settings import EM


class StepError(Exception):
    """No EM step can be taken from here. The message says why."""


class CollapseError(StepError):
    """The likelihood has no upper bound along the way that EM is going."""


@dataclass
class Path:
    """One run. ``last`` is its latest E step, and ``failure`` says why it gave up, if it did."""

    last: Expectation
    points: list[NDArray] = field(default_factory=list)
    log_likelihoods: list[float] = field(default_factory=list)
    objectives: list[float] = field(default_factory=list)
    failure: StepError | None = None

    def add(self, step: Expectation, offset: float = 0.0) -> None:
        self.last = step
        self.points.append(step.point)
        self.log_likelihoods.append(step.log_likelihood + offset)
        self.objectives.append(step.objective + offset)


class Iteration:
    """One run's steps. Each M step starts from the curvature that the last one found."""

    def __init__(self, model: Incomplete, monitor: Monitor) -> None:
        self.model, self.monitor, self.m_steps = model, monitor, 0
        self._information: NDArray | None = None

    @property
    def scale(self) -> NDArray:
        """Each coordinate's standard error, were nothing missing and the others known."""
        assert self._information is not None
        return newton.scale_of(self._information)

    def maximise(self, given: Expectation) -> NDArray:
        """The M step."""
        model = self.model
        self.m_steps += 1
        top, information, reached = newton.newton(
            lambda x: model.q(x, given), given.point, self._information, model.bounded
        )
        resolved = (newton.scale_of(information) > EM.resolution * np.abs(top)).all()
        if reached and resolved:
            self._information = information
            return top
        self._information, moved = None, np.abs(top - given.point) * model.bounded
        if moved.max() > 3 or (moved.any() and not resolved):
            raise CollapseError(
                f"'{model.owners[moved.argmax()]}' is collapsing: the likelihood grows without "
                "bound as it runs to its limit, as when a mixture component shrinks onto one "
                "point. Use fewer components, or objective='map' with a prior that keeps it away."
            )
        raise StepError(
            "The M step found no smooth maximum. It may lie on a constraint or at a kink in the "
            "density: use optimize() or sample() instead."
        )

    def step(self, given: Expectation) -> Expectation:
        following = self.model.expect(self.maximise(given))
        if following.objective == -np.inf:
            raise StepError("A step led to parameters at which the likelihood cannot be evaluated.")
        return following

    def _length(self, step: NDArray) -> float:
        return float(np.linalg.norm(step / self.scale))

    def _extrapolated(
        self, start: Expectation, one: Expectation, two: Expectation, reach: float
    ) -> tuple[Expectation, float]:
        """SQUAREM's leap, at most ``reach`` steps long; and the reach for the next one."""
        first = one.point - start.point
        bend = two.point - one.point - first
        stride = float(np.clip(self._length(first) / (self._length(bend) + 1e-300), 1.0, reach))
        if stride == 1:
            return two, reach
        information = self._information
        leap = self.model.expect(start.point + 2 * stride * first + stride**2 * bend)
        try:
            landed = self.step(leap) if leap.objective > -np.inf else None
        except StepError:
            landed = None
        if landed is None or landed.objective < two.objective - 1e-14 * abs(two.objective):
            self._information = information
            return two, max(2.0, reach / EM.leap)
        return landed, reach * EM.leap if stride == reach else reach

    def run(self, start: NDArray, accelerate: bool, iterations: int, tolerance: float) -> Path:
        self._information, path = None, Path(self.model.expect(start))
        path.add(path.last)
        try:
            if path.last.objective == -np.inf:
                raise StepError("The likelihood is zero at the start. Give other initvals.")
            if self.model.simulated:
                done = self._simulate(path, iterations)
            else:
                done = self._iterate(path, accelerate, iterations, tolerance)
        except StepError as error:
            path.failure = error
            return path
        if not done:
            moving = self.model.owners[
                np.abs((path.points[-1] - path.points[-2]) / self.scale).argmax()
            ]
            path.failure = StepError(
                f"EM had not converged after {iterations} iterations, and '{moving}' was still "
                "moving. Raise max_iterations, unless it is heading for the edge of its range."
            )
        return path

    def _iterate(self, path: Path, accelerate: bool, iterations: int, tolerance: float) -> bool:
        reach = EM.leap
        for iteration in range(iterations):
            start = path.last
            following = self.step(start)
            done = self._length(following.point - start.point) < tolerance
            if accelerate and not done:
                following, reach = self._extrapolated(start, following, self.step(following), reach)
            path.add(following)
            self.monitor.report("EM", iteration / iterations)
            if done:
                return True
        return False

    def _simulate(self, path: Path, iterations: int) -> bool:
        model, stages, offset = self.model, list(EM.sweeps), 0.0
        block = model.simulated_nodes(path.last)[0]
        for iteration in range(iterations):
            start = path.last
            gradient, noise = model.q(start.point, start)[1], scatter(model, start).of_mean
            statistic = np.sum(gradient**2 / (np.diag(noise) + 1e-12 / self._scale_or_one() ** 2))
            if iteration and statistic < special.chdtri(len(gradient), EM.significance):
                stages.pop(0)
                if not stages:
                    return True
            block.sweeps = stages[0]
            following = model.expect(self.maximise(start))
            # The new draws, reweighted to the old parameters, give the ratio of the likelihoods.
            draws = model.simulated_nodes(following)[1].values
            old, new = (
                block.log_densities(model.state_at(x.point) | draws) for x in (start, following)
            )
            offset -= float(np.asarray(special.logsumexp(old - new))) - np.log(len(new))
            path.add(following, offset)
            self.monitor.report("Monte Carlo EM", iteration / iterations)
        return False

    def _scale_or_one(self) -> NDArray | float:
        return 1.0 if self._information is None else self.scale


@dataclass(frozen=True)
class Scatter:
    """The covariance of the complete-data score over the draws, and that of its mean."""

    of_draws: NDArray
    of_mean: NDArray


def scatter(model: Incomplete, given: Expectation) -> Scatter:
    block, nodes = model.simulated_nodes(given)
    shares = model.by_node(given.point, block, nodes)[1]
    scores = shares * shares.shape[1]
    # The chains are independent of each other, however slowly each one mixes.
    by_chain = scores.reshape(len(scores), -1, block.chains).mean(axis=1)
    return Scatter(np.atleast_2d(np.cov(scores)), np.atleast_2d(np.cov(by_chain)) / block.chains)
