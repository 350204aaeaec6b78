import marimo

app = marimo.App(width="medium", app_title="Gibbs sampling")

with app.setup:
    from functools import cache

    import numpy as np
    from bayeszoo.case_studies.beta_binomial.lessons import Example, total_variation
    from bayeszoo.case_studies.toolkit import COLOURS, new_figure
    from bayeszoo.demos.lesson import Control, Lesson, legend_above
    from bayeszoo.models.beta_binomial import beta_binomial
    from matplotlib.figure import Figure
    from scipy import stats

    EXAMPLE = Example(beta_binomial(16, 2, 4), n=16, alpha=2, beta=4)
    STEPS, STARTS = [*range(1, 13), 20, 50, 100, 300, 1000, 3000, 10_000], [0.01, 0.3, 0.6, 0.95]
    LESSON = Lesson(
        "Gibbs sampling",
        "Here y ~ Beta(2, 4) and x ~ Binomial(16, y). The sampler draws x given y, then y given x, "
        "so it moves along one axis at a time. It never uses the marginal of x, yet finds it. The "
        "grey is the joint density, and the shape on an axis is the conditional just drawn from.",
        {"steps": Control("Steps", STEPS, 6), "start": Control("Starting y", STARTS, 0.95)},
        [
            "Go one step at a time. Before each, say which way the chain will probably move.",
            "From a start at 0.95, how many steps does the chain take to reach the dark region?",
            "How much closer is the histogram after ten times the steps? What would you expect of "
            "independent draws?",
        ],
    )


@app.function
@cache
def chains() -> dict[str, np.ndarray]:
    """The state after each step, with a column for each start."""
    sampler, rng = EXAMPLE.sampler, np.random.default_rng(1)
    states = [sampler.start(len(STARTS), rng, {"y": np.array(STARTS)})]
    for step in range(max(STEPS)):
        states.append(sampler.step("xy"[step % 2], dict(states[-1]), rng))
    return {name: np.array([state[name] for state in states]) for name in "xy"}


@app.function
def experiment(steps: int, start: float) -> tuple[Figure, str]:
    x, y = (chains()[name][: steps + 1, STARTS.index(start)] for name in "xy")
    values, heights = EXAMPLE.values, np.linspace(0, 1, 101)
    moved = "x" if steps % 2 else "y"
    state = {"x": x[-1:], "y": y[-1:]}
    shares = np.bincount(x[1::2], minlength=values.size) / x[1::2].size

    figure, (left, right) = new_figure(1, 2)
    prior = stats.beta.pdf(heights, EXAMPLE.alpha, EXAMPLE.beta)
    joint = stats.binom.pmf(values, EXAMPLE.n, heights[:, None]) * prior[:, None]
    left.pcolormesh(values, heights, joint, cmap="Greys", vmax=2 * joint.max())
    left.plot(x[-40:], y[-40:], "o-", color=COLOURS["fit"], linewidth=1.3, markersize=3)
    left.plot(
        x[-2:], y[-2:], "o-", color=COLOURS["rival"], markevery=[1], markersize=9, clip_on=False
    )
    # The conditional that the last step drew from, along the axis that it moved on.
    density = EXAMPLE.sampler.conditional(moved, values if moved == "x" else heights, state)[:, 0]
    shade = {"color": COLOURS["rival"], "alpha": 0.3, "linewidth": 0}
    if moved == "x":
        left.bar(values, 0.2 * density / density.max(), **shade)
    else:
        left.fill_betweenx(heights, -0.5, 3 * density / density.max() - 0.5, **shade)
    left.set(xlabel="x", ylabel="y", ylim=(0, 1), xticks=values[::4])
    left.set_title(EXAMPLE.sampler.conditionals[moved])
    right.bar(values, shares, color=COLOURS["fit"], alpha=0.6, label="the chain so far")
    right.plot(values, EXAMPLE.exact, "o-", color=COLOURS["data"], label="exact marginal")
    right.set(
        xlabel="x",
        ylabel="probability",
        xticks=values[::4],
        ylim=(0, 1.05 * max(shares.max(), 0.14)),
    )
    legend_above(right)
    distance = total_variation(shares, EXAMPLE.exact)
    return figure, (
        f"Step {steps} drew {moved}, and the chain is at x = {x[-1]}, y = {y[-1]:.2f}. The total "
        f"variation distance from the exact marginal is {distance:.3f}."
    )


@app.cell(hide_code=True)
def _():
    controls = LESSON.open()
    return (controls,)


@app.cell(hide_code=True)
def _(controls):
    LESSON.show(experiment, controls)
    return


if __name__ == "__main__":
    app.run()
