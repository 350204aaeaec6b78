"""Maximum likelihood with missing data, by the EM algorithm (Dempster, Laird and Rubin 1977).

The E step forms Q, the complete-data log density averaged over the latent variables given the data
and the current parameters. Up to a constant, Q lies below the log likelihood and touches it at
those parameters, so the M step, which maximises Q, cannot lower the likelihood.

``expectation.py`` has the E steps, ``objective.py`` the Q function, and ``iteration.py`` the loop.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..adapter import AnyModel, Potentials, State, as_pymc, read_model, some_of
from ..errors import EvidenceError
from ..monitor import RandomSeed, monitored, seed_of, stream
from .iteration import CollapseError, Iteration, Path, StepError
from .objective import Expectation, Incomplete
from .standard_errors import errors_of


@dataclass(frozen=True, repr=False)
class EMResult:
    """A run of EM. In ``path`` and the arrays beside it, the first axis counts the iterations."""

    objective: str
    e_step: dict[str, str]
    """How each latent variable was averaged over."""
    path: dict[str, NDArray]
    log_likelihood: NDArray
    """Of the observed data. With a Monte Carlo E step, an estimate less its final value."""
    objective_values: NDArray
    """The same, with the log prior added for ``objective="map"``."""
    m_steps: int
    problems: list[str]
    notes: list[str]
    _model: Incomplete
    _points: list[NDArray]
    _collapsed: bool
    standard_errors: dict[str, NDArray] = field(default_factory=dict)
    monte_carlo_errors: dict[str, NDArray] = field(default_factory=dict)
    missing_information: float = np.nan
    """The largest share in any direction, which is the rate of convergence of plain steps."""
    missing_by_parameter: dict[str, NDArray] = field(default_factory=dict)

    @property
    def converged(self) -> bool:
        return not self.problems

    @property
    def exact(self) -> bool:
        return self._model.simulated is None

    @property
    def estimate(self) -> dict[str, NDArray]:
        """The parameters at the maximum. A run that found none raises ``EvidenceError``."""
        if self.problems:
            raise EvidenceError(f"EM found no estimate. {' '.join(self.problems)}")
        return {name: values[-1] for name, values in self.path.items()}

    def _along(self, values: Mapping[str, ArrayLike], iteration: int) -> NDArray:
        model = self._model
        if not self.exact:
            raise EvidenceError("These curves need an exact E step.")
        if not values or not set(values) <= set(model.parameters):
            raise ValueError(f"Give values of some of the parameters {model.parameters}.")
        given = {name: np.moveaxis(np.asarray(x, float), 0, -1) for name, x in values.items()}
        return model.points_of(model.state_at(self._points[iteration]) | given).T

    def objective_at(self, values: Mapping[str, ArrayLike], iteration: int = -1) -> NDArray:
        """What EM climbs, at ``values`` along a first axis. Others are as at ``iteration``."""
        with np.errstate(all="ignore"):
            return np.array(
                [self._model.expect(x).objective for x in self._along(values, iteration)]
            )

    def lower_bound(self, values: Mapping[str, ArrayLike], iteration: int) -> NDArray:
        """The Q function of ``iteration``, shifted so that it touches the objective there."""
        model = self._model
        with np.errstate(all="ignore"):
            points, given = self._along(values, iteration), model.expect(self._points[iteration])
            shift = given.objective - model.q(given.point, given)[0]
            return np.array([model.q(x, given)[0] for x in points]) + shift

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NO ESTIMATE"
        lines = [f"EM for the {self.objective.upper()}: {state} after {self.m_steps} M steps"]
        lines += [f"  E step for {name}: {method}" for name, method in self.e_step.items()]
        if self.converged:
            with np.printoptions(precision=6, threshold=12):
                for name, value in self.estimate.items():
                    line = f"  {name} = {np.array2string(np.asarray(value))}"
                    line += f" ± {np.array2string(self.standard_errors[name])}"
                    if (noise := self.monte_carlo_errors.get(name)) is not None:
                        line += f" (Monte Carlo error {np.array2string(noise)})"
                    lines.append(line)
            lines += [f"  log likelihood {self.log_likelihood[-1]:.4f}"] * self.exact
            lines.append(f"  missing information {self.missing_information:.1%}")
        return "\n".join([*lines, *(f"- {line}" for line in [*self.problems, *self.notes])])


def em(
    model: AnyModel | None = None,
    latent: Sequence[str] | str | None = None,
    *,
    objective: Literal["mle", "map"] = "mle",
    accelerate: bool = True,
    e_step: Literal["auto", "monte-carlo"] = "auto",
    initvals: Mapping[str, ArrayLike] | None = None,
    starts: int = 4,
    max_iterations: int = 500,
    tolerance: float = 1e-7,
    potentials: Potentials | None = None,
    random_seed: RandomSeed = 0,
    progressbar: bool = False,
) -> EMResult:
    """Maximise the likelihood with the ``latent`` variables integrated out.

    Args:
        latent: By default the discrete variables and those marked by ``observed_between``.
            Imputed missing values are always latent.
        objective: ``"mle"`` uses the parameters' priors only for their range and for starting
            points. ``"map"`` adds their densities. Neither has a Jacobian.
        accelerate: Extrapolate by SQUAREM. Without it, each iteration is one textbook step.
        initvals: Starting values. If they cover every parameter, there is only one run.
        starts: Runs from different points, of which the best that converges is returned.
        tolerance: Stop at a step shorter than this many complete-data standard errors.
    """
    if objective not in ("mle", "map"):
        raise ValueError(f"objective is 'mle' or 'map', not {objective!r}.")
    if e_step not in ("auto", "monte-carlo"):
        raise ValueError(f"e_step is 'auto' or 'monte-carlo', not {e_step!r}.")
    if starts < 1 or max_iterations < 1 or not tolerance > 0:
        raise ValueError("starts and max_iterations must be at least 1, and tolerance positive.")
    graph = read_model(as_pymc(model), potentials, roles_matter=objective == "mle", integrate=False)
    rng = stream(seed_of(random_seed), 0)
    with monitored(progressbar) as monitor:
        incomplete = Incomplete(graph, latent, objective == "map", e_step == "auto", rng)
        given = {n: x for n, x in graph.initial_values.items() if n in incomplete.parameters}
        given |= dict(initvals or {})
        points = _starts(Iteration(incomplete, monitor), given, starts, rng)
        runs = []
        for point in points:
            iteration = Iteration(incomplete, monitor)
            path = iteration.run(point, accelerate, max_iterations, tolerance)
            runs.append(_result(iteration, path, objective, rng))
    return _best(runs)


def _starts(
    iteration: Iteration, given: Mapping[str, ArrayLike], count: int, rng: np.random.Generator
) -> list[NDArray]:
    """The likeliest of some draws from the prior, and the best fits to labels dealt at random."""
    model = iteration.model
    if set(given) >= set(model.parameters):
        return [model.points_of(model.joint.valid_states(1, rng, given))[:, 0]]
    states = model.joint.valid_states(8 * count, rng, given)
    points = model.points_of(states).T
    if model.simulated:
        return [np.median(points, axis=0)]
    best = points[np.argsort([-model.expect(point).objective for point in points])]
    fitted = []
    if not given and any(map(model.joint.is_discrete, model.latent)):
        for i in range(count // 2):
            try:
                fitted.append(iteration.maximise(_as_if_seen(model, best[0], some_of(states, [i]))))
            except StepError:
                continue  # these labels left a component with one point
    return [*best[: count - len(fitted)], *fitted]


def _as_if_seen(model: Incomplete, point: NDArray, state: State) -> Expectation:
    """An E step whose every node has the labels of ``state``."""
    given = model.expect(point)
    labels = {name: state[name] for name in model.latent if model.joint.is_discrete(name)}
    nodes = [
        replace(x, values={n: labels.get(n, v) for n, v in x.values.items()}) for x in given.nodes
    ]
    return replace(given, nodes=nodes)


def _best(runs: list[EMResult]) -> EMResult:
    best = max(runs, key=lambda run: (run.converged, run.objective_values[-1]))
    top = best.objective_values[-1]
    if not best.converged:
        return best
    higher = [run for run in runs if run.objective_values[-1] > top + 1e-3]
    # A higher run that collapsed was on its way to a singularity, and is ignored. One that merely
    # ran out of iterations may be near a better maximum, so it is the one to report.
    if unfinished := [run for run in higher if not run._collapsed]:
        return max(unfinished, key=lambda run: run.objective_values[-1])
    notes = [f"From another start, {run.problems[0]}" for run in runs if run._collapsed]
    if any(run.converged and run.objective_values[-1] < top - 1e-3 for run in runs):
        notes.append("Other starts reached lower maxima. More starts may find a higher one.")
    return replace(best, notes=[*best.notes, *dict.fromkeys(notes)])


def _result(iteration: Iteration, path: Path, objective: str, rng: np.random.Generator) -> EMResult:
    model = iteration.model
    state, problems, errors = model.state_at(path.last.point), [], {}
    if path.failure:
        problems.append(str(path.failure))
    else:
        problems += [
            f"The E step for {', '.join(map(repr, block.names))} cannot be trusted: {doubt}."
            for block in model.blocks
            if (doubt := block.doubt(state, rng))
        ]
    if not problems:
        try:
            errors = errors_of(iteration, path)
        except StepError as error:
            problems.append(str(error))
    values = model.values_at(np.array(path.points).T)
    zero = path.log_likelihoods[-1] if model.simulated else 0.0
    return EMResult(
        objective,
        {name: block.method for block in model.blocks for name in block.names},
        {name: np.moveaxis(x, -1, 0) for name, x in values.items()},
        np.array(path.log_likelihoods) - zero,
        np.array(path.objectives) - zero,
        iteration.m_steps,
        problems,
        ["The E step was simulated, so the log likelihood is known only by its changes."]
        * bool(model.simulated),
        model,
        path.points,
        isinstance(path.failure, CollapseError),
        **errors,
    )
