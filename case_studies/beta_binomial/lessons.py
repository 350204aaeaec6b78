"""Four lessons on the Gibbs sampler, each set against an exact answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from scipy import linalg, stats

from ...inference import Gibbs
from ..toolkit import COLOURS, Report, Run, new_figure

BAD_START, SWEEPS, MANY_CHAINS = 0.99, 30, 20_000
THREE_VARIABLE_SWEEPS = 100


@dataclass(frozen=True)
class Example:
    """A model, and the parameters from which its exact answers are worked out."""

    model: pm.Model
    n: int
    alpha: float
    beta: float

    @cached_property
    def sampler(self) -> Gibbs:
        return Gibbs(self.model)

    @property
    def values(self) -> np.ndarray:
        return np.arange(self.n + 1)

    @property
    def exact(self) -> np.ndarray:
        return stats.betabinom.pmf(self.values, self.n, self.alpha, self.beta)


def total_variation(p: np.ndarray, q: np.ndarray) -> float:
    return float(np.abs(p - q).sum() / 2)


def _shares(draws: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(draws, minlength=values.size)[: values.size] / draws.size


def _conditionals(report: Report, name: str, sampler: Gibbs) -> None:
    column = {"full conditional": list(sampler.conditionals.values())}
    report.table(name, column, "Derived from the model, and checked against its density.")


def _marginal_plot(axis: Any, values: np.ndarray, exact: np.ndarray, averaged: np.ndarray) -> None:
    axis.plot(values, exact, color=COLOURS["data"], label="exact marginal")
    axis.plot(values, averaged, "o", color=COLOURS["rival"], label="averaged conditional")
    axis.set(xlabel="x", ylabel="probability")
    axis.xaxis.get_major_locator().set_params(integer=True)
    axis.legend()


def first_figure(report: Report, run: Run, example: Example, chains: int, length: int) -> str:
    """The final values of many short chains. Returns the finding as a sentence."""
    sampler, values, rng = example.sampler, example.values, run.rng("direct draws")
    starts = {"y": run.rng("starts").uniform(size=chains)}
    trace = sampler.sample(
        1, tune=length - 1, chains=chains, initvals=starts, random_seed=run.seed_for("chains")
    )
    run.keep_draws("final values", trace)
    estimates = {
        "Gibbs, final values": _shares(trace["posterior"]["x"].to_numpy().ravel(), values),
        "direct draws": _shares(
            rng.binomial(example.n, rng.beta(example.alpha, example.beta, chains)), values
        ),
        "averaged conditional": sampler.marginal("x", values, trace),
    }
    final, direct, averaged = (total_variation(x, example.exact) for x in estimates.values())
    report.answer |= {
        "total_variation": averaged,
        "total_variation_histogram": final,
        "total_variation_direct": direct,
        "conditionals": sampler.conditionals,
    }
    report.section("A marginal from conditionals alone")
    report.model(example.model, "Nothing is observed.")
    report.text(
        "The sampler draws x given y, then y given x, and repeats. It never uses the marginal of "
        "x, which here is known to be beta-binomial and so can check it."
    )
    _conditionals(report, "conditionals", sampler)
    figure, axis = new_figure()
    for (label, shares), shift, colour in zip(
        estimates.items(), (-0.2, 0.2), ("fit", "guide"), strict=False
    ):
        axis.bar(values + shift, shares, 0.4, color=COLOURS[colour], alpha=0.75, label=label)
    _marginal_plot(axis, values, example.exact, estimates["averaged conditional"])
    report.figure(
        "marginal",
        figure,
        f"After Casella and George's first figure: the final values of {chains:,} chains of length "
        f"{length}, started from uniform y, beside as many direct draws. Their total variation "
        f"distances from the exact marginal are {final:.3f} and {direct:.3f}. Averaging P(x | y) "
        f"over the final values of y uses the same chains, and gives {averaged:.3f}.",
    )
    shares = {"exact": example.exact} | estimates
    report.export("marginal", {"x": values} | shares, dict.fromkeys(shares, ".4f"))
    return (
        f"From {chains:,} Gibbs chains of length {length}, the averaged conditional is "
        f"{averaged:.3f} from the exact marginal in total variation. The histogram of the same "
        f"chains is {final:.3f} from it, and one of direct draws {direct:.3f}."
    )


def convergence(report: Report, run: Run, example: Example) -> None:
    sampler, values, n = example.sampler, example.values, example.n
    rng = run.rng("bad start")
    state = sampler.start(MANY_CHAINS, rng, {"y": BAD_START})
    # With y integrated out, x is a Markov chain whose rows are beta-binomial.
    x = values[:, None]
    transition = stats.betabinom.pmf(values, n, example.alpha + x, example.beta + n - x)
    laws, simulated = [stats.binom.pmf(values, n, BAD_START)], []
    for _ in range(SWEEPS):
        state = sampler.sweep(state, rng)
        simulated.append(total_variation(_shares(state["x"], values), example.exact))
        laws.append(laws[-1] @ transition)
    exact = [total_variation(law, example.exact) for law in laws[:-1]]
    rate, sweeps = n / (n + example.alpha + example.beta), np.arange(1, SWEEPS + 1)
    report.answer |= {
        "convergence_rate": rate,
        "distance_by_step": simulated,
        "exact_distance_by_step": exact,
    }
    figure, (left, right) = new_figure(1, 2)
    for sweep, colour in zip((1, 2, 4, 8), ("rival", "accent", "part", "fit"), strict=True):
        left.plot(values, laws[sweep - 1], color=COLOURS[colour], label=f"sweep {sweep}")
    left.fill_between(values, example.exact, color=COLOURS["guide"], alpha=0.3, label="marginal")
    left.set(xlabel="x", ylabel="probability", title="The distribution of x")
    left.set_ylim(0, min(3 * example.exact.max(), 1))
    left.legend(loc="upper left")
    right.semilogy(sweeps, exact, color=COLOURS["data"], label="exact")
    right.semilogy(sweeps, simulated, "o", color=COLOURS["fit"], label=f"{MANY_CHAINS:,} chains")
    right.set(xlabel="sweep", ylabel="total variation", title="Its distance from the marginal")
    right.legend()
    report.section("Forgetting a bad start")
    report.figure(
        "convergence",
        figure,
        f"Every chain starts at y = {BAD_START}. In the end each sweep multiplies the distance by "
        f"n / (n + alpha + beta) = {rate:.3f}. The simulated distance stops falling where the "
        "noise of a histogram hides what is left.",
    )


def two_coins(report: Report, model: pm.Model, joint: np.ndarray) -> None:
    sampler, sides = Gibbs(model), np.arange(2)
    both = {"x": sides, "y": sides}
    y_given_x, x_given_y = (sampler.conditional(name, sides, both).T for name in ("y", "x"))
    transition = y_given_x @ x_given_y
    fixed = linalg.null_space(transition.T - np.eye(2), rcond=1e-10)[:, 0]
    fixed /= fixed.sum()
    report.answer["two_by_two"] = {"transition": transition, "fixed_point": fixed}
    report.section("Why it works: two coins")
    report.text(
        "Let x and y each be 0 or 1, with P(x, y) of {:g}, {:g}, {:g} and {:g} for 00, 01, 10 and "
        "11. The two conditionals are matrices, and one sweep from x to the next x is their "
        "product. These were read from the sampler.".format(*joint.ravel())
    )
    report.formula(
        rf"A_{{x|x}} = A_{{y|x}} A_{{x|y}} = "
        f"{_matrix(y_given_x)} {_matrix(x_given_y)} = {_matrix(transition)}"
    )
    report.text(
        f"A distribution f that a sweep leaves alone solves f A = f. The only one is "
        f"({fixed[0]:.4f}, {fixed[1]:.4f}), and the marginal of x is "
        f"({joint[0].sum():g}, {joint[1].sum():g})."
    )
    sweeps = [0, 1, 2, 3, 5, 10]
    ones = np.array([np.linalg.matrix_power(transition, k)[:, 1] for k in sweeps])
    columns = {"from x = 0": ones[:, 0], "from x = 1": ones[:, 1]}
    caption = "The probability that x = 1, from either start."
    report.table("two-coins", {"sweeps": sweeps} | columns, caption, dict.fromkeys(columns, ".4f"))


def _matrix(entries: np.ndarray) -> str:
    rows = (" & ".join(f"{x:.3f}" for x in row) for row in entries)
    return r"\begin{pmatrix}" + r" \\ ".join(rows) + r"\end{pmatrix}"


def three_variables(report: Report, run: Run, example: Example, chains: int) -> None:
    sampler, seed = example.sampler, run.seed_for("three variables")
    trace = sampler.sample(1, tune=THREE_VARIABLE_SWEEPS - 1, chains=chains, random_seed=seed)
    n = np.arange(int(stats.poisson.isf(1e-12, example.n)) + 1)
    x_given_n = stats.betabinom.pmf(n[:, None], n, example.alpha, example.beta)
    exact = x_given_n @ stats.poisson.pmf(n, example.n)
    averaged = sampler.marginal("x", n, trace)
    report.answer["total_variation_three_variables"] = distance = total_variation(averaged, exact)
    shown = n[: np.searchsorted(exact.cumsum(), 0.9995) + 1]
    report.section("Three variables")
    report.model(example.model, "An insect lays n eggs, each of which hatches with probability y.")
    _conditionals(report, "three-conditionals", sampler)
    figure, axis = new_figure(height=3.0)
    final = _shares(trace["posterior"]["x"].to_numpy().ravel(), shown)
    axis.bar(shown, final, 0.7, color=COLOURS["fit"], alpha=0.6, label="Gibbs, final values")
    _marginal_plot(axis, shown, exact[shown], averaged[shown])
    report.figure(
        "three-variables",
        figure,
        f"One more line in the model is the only change. After {THREE_VARIABLE_SWEEPS} sweeps of "
        f"{chains:,} chains, the averaged conditional is {distance:.3f} from the exact marginal, "
        "which is a sum over n.",
    )
