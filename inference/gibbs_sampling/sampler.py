"""The Gibbs sampler, with each full conditional derived from the model.

Drawing each variable in turn, given the latest values of all the others, leaves the joint
distribution unchanged, so the draws come to follow it (Geman and Geman 1984; Casella and George
1992). A variable's conditional needs only the terms that hold it. Each variable gets the first of
these that applies: its own distribution, a conjugate one, enumeration, or slice sampling.
"""

import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..adapter import AnyModel, Joint, State, batch_size, read_model, some_of
from ..draws import labelled, posterior_values
from ..errors import EvidenceError
from ..monitor import Monitor, RandomSeed, monitored, seed_of, stream
from ..structure.blanket import Blanket
from .conjugate import conjugate_candidates
from .rounding import often_rounded
from .settings import GIBBS
from .updates import Enumerated, FromPrior, Slice, Update


class ConvergenceWarning(UserWarning):
    """The chains do not yet agree, so their draws may not follow the model."""


def _candidates(
    joint: Joint, name: str, probes: State, censoring: Collection[str]
) -> Iterator[Update]:
    if joint.terms_using([name]) == [name] and (draw := joint.prior_draw(name)):
        yield FromPrior(joint, name, draw)
    yield from conjugate_candidates(joint, [name], probes)
    if joint.is_discrete(name) and joint.is_multivariate(name):
        raise EvidenceError(
            f"The counts in '{name}' have a fixed total, so none can change alone. Write them as "
            "Categorical labels, or use sample(method='smc')."
        )
    blanket = Blanket(joint, name, probes, censoring)
    for groups in (blanket.groups(probes), blanket.singles(probes)):
        choices = blanket.choices
        yield Slice(blanket, groups) if choices is None else Enumerated(blanket, groups, choices)


class Gibbs:
    """A model's full conditionals, to print, to step through and to average.

    A state maps each free variable to its values, with the chains along the last axis. With
    ``only``, the other variables keep the values that the state gives them.
    """

    def __init__(
        self, model: AnyModel | Joint | None = None, only: Sequence[str] | None = None
    ) -> None:
        if not isinstance(model, Joint):
            graph = read_model(model, roles_matter=False, integrate=False)
            if not graph.free:
                raise EvidenceError("The model has no free variable to sample.")
            with np.errstate(all="ignore"):
                model = Joint(graph)
        self.joint = joint = model
        # The stream is fixed, so what is derived does not depend on the seed.
        rng = np.random.default_rng(0)
        self._probes = self._valid_states(GIBBS.probes, rng, {}, model_starts=False)
        names = [name for name in reversed(joint.shapes) if only is None or name in only]
        self._censoring: set[str] = set()  # shared with every blanket, and updated in place
        self._untried = {n: _candidates(joint, n, self._probes, self._censoring) for n in names}
        self.updates = {name: self._next_update(name, self._probes) for name in names}
        """In the order of a sweep, which takes children before their parents."""

    def _valid_states(
        self, count: int, rng: np.random.Generator, given: Mapping[str, Any], model_starts: bool
    ) -> State:
        declared = {
            n: x for n, x in self.joint.graph.initial_values.items() if n in self.joint.shapes
        }
        with np.errstate(all="ignore"):
            try:
                return self.joint.valid_states(
                    count, rng, (declared if model_starts else {}) | dict(given)
                )
            except EvidenceError:
                if model_starts or not declared:
                    raise
                return self.joint.valid_states(count, rng, declared)

    def _next_update(self, name: str, states: State) -> Update:
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            update = next(each for each in self._untried[name] if each.agrees(states, rng))
        (self._censoring.add if update.censors else self._censoring.discard)(name)
        return update

    def recheck(self, states: State) -> bool:
        """Check the conditionals at more states. Replace any that fail, and say if all held."""
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            failed = [name for name, x in self.updates.items() if not x.agrees(states, rng)]
        self.updates |= {name: self._next_update(name, states) for name in failed}
        return not failed

    @property
    def conditionals(self) -> dict[str, str]:
        """What was derived for each variable, such as ``y | x ~ Beta(x + 2, 20 - x)``."""
        lines = {}
        for name, update in self.updates.items():
            given = ", ".join(self.joint.neighbours(name))
            with np.errstate(all="ignore"):
                law = update.describe(self._probes)
            lines[name] = f"{update.subject}{' | ' * bool(given)}{given} ~ {law}"
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.conditionals.values())

    def start(
        self, chains: int, rng: np.random.Generator, initvals: Mapping[str, ArrayLike] | None = None
    ) -> State:
        """A first state. Variables without a starting value are drawn given those with one."""
        state = self._valid_states(chains, rng, initvals or {}, model_starts=True)
        if given := {*(initvals or {}), *self.joint.graph.initial_values}:
            for name in self.updates:
                state = state if name in given else self.step(name, state, rng)
        return state

    def step(self, name: str, state: State, rng: np.random.Generator) -> State:
        """The state with one variable redrawn from its conditional."""
        try:
            with np.errstate(all="ignore"):
                value = self.updates[name].draw(state, rng)
            if not np.isfinite(value).all():
                raise ValueError("a draw is not finite")
        except ValueError as error:
            raise EvidenceError(
                f"The conditional of '{name}' cannot be drawn from ({error}). The posterior may be "
                "improper: give the variable and its parents proper priors."
            ) from error
        return state | {name: value}

    def sweep(self, state: State, rng: np.random.Generator, tuning: bool = False) -> State:
        """The state with every variable redrawn once."""
        for name, update in self.updates.items():
            state = self.step(name, state, rng)
            if tuning:
                update.adapt()
        return state

    def conditional(self, name: str, points: ArrayLike, state: State, index: Any = ()) -> NDArray:
        """The density of ``name[index]`` at ``points`` given the rest, as (points, chains)."""
        if name not in self.updates:
            raise ValueError(f"'{name}' is not among the free variables, {[*self.updates]}.")
        shape, points = self.joint.shapes[name], np.atleast_1d(np.asarray(points, float))
        element = np.arange(math.prod(shape)).reshape(shape)[index]
        if np.ndim(element):
            raise ValueError(f"'{name}' has shape {shape}. Choose one element with index=.")
        possible = (points == np.round(points)) | (not self.joint.is_discrete(name))
        with np.errstate(all="ignore"):
            return possible[:, None] * self.updates[name].density(state, int(element), points)

    def marginal(self, name: str, points: ArrayLike, draws: Any, index: Any = ()) -> NDArray:
        """The conditional density averaged over ``draws``, which is a trace or a state.

        This Rao-Blackwell estimate of the marginal is smooth, and usually far less noisy than a
        histogram of the same draws (Gelfand and Smith 1990).
        """
        if not isinstance(draws, dict):
            values = posterior_values(self.joint.compiled, draws, self.joint.shapes)
            draws = {n: np.moveaxis(np.concatenate(x), 0, -1) for n, x in values.items()}
        count, widest = batch_size(draws), max(map(self.joint.size, self.joint.shapes))
        widest = max([widest, *(y.size for y in self.joint.compiled.observations.values())])
        parts = np.array_split(np.arange(count), min(count, 1 + count * widest // 20_000))
        densities = (self.conditional(name, points, some_of(draws, part), index) for part in parts)
        return np.sum([x.sum(axis=1) for x in densities], axis=0) / count

    def sample(
        self,
        draws: int = 1000,
        *,
        tune: int = 500,
        chains: int = 4,
        initvals: Mapping[str, ArrayLike] | None = None,
        random_seed: RandomSeed = None,
        progressbar: bool = False,
    ) -> xr.DataTree:
        """Run the chains together. The arguments are those of ``gibbs``."""
        if draws < 1 or chains < 1 or tune < 0:
            raise ValueError("draws and chains must be at least 1, and tune at least 0.")
        stored = draws * chains * sum(map(self.joint.size, self.joint.shapes))
        if stored > GIBBS.most_stored:
            raise ValueError(f"The trace would hold {stored:.2g} numbers. Ask for fewer draws.")
        seed = seed_of(random_seed)
        with monitored(progressbar) as monitor:
            while True:
                rng = stream(seed, 0)
                trace = self._run(self.start(chains, rng, initvals), tune, draws, rng, monitor)
                flat = {name: x.reshape(*x.shape[:-2], -1) for name, x in trace.items()}
                # The posterior can lie where no probe did. A conditional that fails there is
                # replaced, and the run is made again.
                if self.recheck(some_of(flat, rng.integers(draws * chains, size=GIBBS.probes))):
                    break
            derived = list(self.joint.graph.deterministics)
            flat |= dict(zip(derived, self.joint.deterministics(derived)(flat), strict=True))
        arrays = {
            name: np.moveaxis(x, -1, 0).reshape(chains, draws, *x.shape[:-1])
            for name, x in flat.items()
        }
        sampled = {name: arrays[name] for name in self.updates}
        problems = _disagreements(sampled) + _trapped(sampled) + self._rounded(sampled)
        for problem in problems:
            warnings.warn(problem, ConvergenceWarning, stacklevel=2)
        graph = self.joint.graph
        groups = {"posterior": labelled(graph, arrays, ["chain", "draw"])}
        groups["posterior"].attrs |= {"conditionals": repr(self), "problems": "\n".join(problems)}
        if graph.observed:
            groups["observed_data"] = labelled(graph, self.joint.compiled.observations, [])
        return xr.DataTree.from_dict(groups)

    def _rounded(self, arrays: Mapping[str, NDArray]) -> list[str]:
        """Censoring puts a rounded variable's parents right, but not a function of its value."""
        graph = self.joint.graph
        read = graph.free_ancestors(graph.deterministics.values(), direct=True)
        harms = dict.fromkeys(arrays, "may bias them and whatever their prior depends on")
        harms |= dict.fromkeys(self._censoring, "may bias a deterministic such as their logarithm")
        return [
            f"Draws of '{name}' round to 0 or 1, which {harms[name]}. Use sample(), which works "
            "in logarithms."
            for name, x in arrays.items()
            if (name in read or name not in self._censoring) and often_rounded(x)
        ]

    def _run(
        self, state: State, tune: int, draws: int, rng: np.random.Generator, monitor: Monitor
    ) -> State:
        trace = {name: np.empty((draws, *x.shape), x.dtype) for name, x in state.items()}
        for sweep in range(-tune, draws):
            state = self.sweep(state, rng, tuning=sweep < 0)
            for name, value in state.items() if sweep >= 0 else ():
                trace[name][sweep] = value
            if sweep % 32 == 0:
                monitor.report("Gibbs sampling", (sweep + tune) / (tune + draws))
        return {name: np.moveaxis(x, 0, -1) for name, x in trace.items()}


def _disagreements(arrays: Mapping[str, NDArray]) -> list[str]:
    """A sentence if the halves of the chains differ, as judged by R-hat on a spread of elements."""
    from arviz_stats.base.array import array_stats  # slow to import

    worst = {}
    for name, x in arrays.items():
        if x.shape[1] < GIBBS.fewest_judged:
            return []
        flat = x.reshape(*x.shape[:2], -1)[:64]
        flat = flat[..., :: 1 + flat.shape[-1] // GIBBS.most_judged].astype(float)
        flat = flat if len(flat) > 1 else np.concatenate(np.split(flat[:, x.shape[1] % 2 :], 2, 1))
        with np.errstate(all="ignore"):
            r_hat = array_stats.rhat(flat, chain_axis=0, draw_axis=1, method="z_scale")
        # A label that never changes may be certain. A real number that never does is stuck.
        worst[name] = np.nan_to_num(
            r_hat, nan=np.inf if x.dtype.kind == "f" else 1, posinf=np.inf
        ).max()
    listed = [f"'{name}' ({r:.3g})" for name, r in worst.items() if r > GIBBS.worst_r_hat]
    if not listed:
        return []
    return [
        f"The chains disagree: R-hat is above {GIBBS.worst_r_hat} for {', '.join(listed)}. Raise "
        "tune and draws. If the model has exchangeable labels, chains may only have named them "
        "differently; if variables are tightly coupled, use sample()."
    ]


def _trapped(arrays: Mapping[str, NDArray]) -> list[str]:
    """Discrete values that never change. R-hat passes them if all chains agree."""
    problems = []
    for name, x in arrays.items():
        few = x.shape[1] >= GIBBS.fewest_judged and x[0, 0].size <= GIBBS.most_indicators
        if x.dtype.kind != "f" and few and (np.ptp(x, axis=(0, 1)) == 0).any():
            problems.append(
                f"Some or all of '{name}' never changed. It is either certain, or trapped by the "
                "variables that it is coupled to. Check with sample(method='smc')."
            )
    return problems


def gibbs(
    model: AnyModel | None = None,
    draws: int = 1000,
    *,
    tune: int = 500,
    chains: int = 4,
    initvals: Mapping[str, ArrayLike] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    quiet: bool = False,
) -> xr.DataTree:
    """Sample any model, with or without observed variables, one conditional at a time.

    Args:
        draws: Sweeps to keep from each chain.
        tune: Sweeps to discard first, during which slice samplers learn their widths.
        chains: These advance together as one batch, so many cost little more than one.
        initvals: Starting values by name: one for all chains, or one each along a first axis.
        quiet: Do not print the conditionals. They are also in ``posterior.attrs``.
    """
    trace = Gibbs(model).sample(
        draws,
        tune=tune,
        chains=chains,
        initvals=initvals,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    if not quiet:
        print(trace["posterior"].attrs["conditionals"])
    return trace
