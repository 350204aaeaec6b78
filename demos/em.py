import marimo

app = marimo.App(width="medium", app_title="EM")

with app.setup:
    from functools import cache

    import numpy as np
    from bayeszoo.case_studies.toolkit import COLOURS, new_figure
    from bayeszoo.data.lifetimes import Records
    from bayeszoo.demos.lesson import Control, Lesson, legend_above
    from bayeszoo.inference import EMResult, em
    from bayeszoo.models.light_bulbs import Lifetimes, light_bulbs
    from bayeszoo.models.light_bulbs_simulator import MEAN_LIFE
    from matplotlib.figure import Figure

    TIMED, INSPECTION, START = 20, 0.4, 0.8
    UNSEEN = [10, 20, 50, 100, 200, 400]
    LESSON = Lesson(
        "EM",
        f"We timed {TIMED} simulated light bulbs. Of the rest we know only how many had failed by "
        f"t = {INSPECTION}. The E step builds a function Q that touches the log likelihood from "
        "below, and the M step moves to its top. The more is missing, the narrower Q is beside the "
        "likelihood, and the shorter each step.",
        {
            "step": Control("Iteration", range(11), 0),
            "unseen": Control("Lifetimes unseen", UNSEEN, 50),
        },
        [
            "Step through the iterations. Why can the likelihood never fall?",
            "Each step leaves much the same share of the distance still to go. Work it out from "
            "the three means under the figure, and compare it with the missing information.",
            "Would the curvature of Q give an error bar that is too large, or too small?",
        ],
    )


@app.function
@cache
def plain_steps(unseen: int) -> EMResult:
    lives = np.random.default_rng(0).exponential(MEAN_LIFE, TIMED + max(UNSEEN))
    failed = np.sum(lives[TIMED : TIMED + unseen] < INSPECTION)
    inspection = (np.array([each]) for each in (INSPECTION, unseen, failed))
    records = Records(lives[:TIMED], np.zeros(0), *inspection)
    model = light_bulbs(Lifetimes(records.failures, *records.intervals()))
    return em(model, ["lifetime"], initvals={"theta": START}, accelerate=False)


@app.function
def distances(unseen: int) -> np.ndarray:
    """From the limit at each step before it, as a share of the limit."""
    path = plain_steps(unseen).path["theta"]
    return np.abs(path[:-1] / path[-1] - 1)


@app.function
def experiment(step: int, unseen: int) -> tuple[Figure, str]:
    fit = plain_steps(unseen)
    path, grid = fit.path["theta"], np.geomspace(0.6, 4, 40)
    step = min(step, len(path) - 2)
    curve = fit.objective_at({"theta": grid})
    *bound, top = fit.lower_bound({"theta": np.r_[grid, path[step + 1]]}, step)
    distance = distances(unseen)

    figure, (left, right) = new_figure(1, 2, width_ratios=[3, 2])
    left.plot(grid, curve, color=COLOURS["data"], label="log likelihood")
    left.plot(grid, bound, "--", color=COLOURS["rival"], label=f"Q at iteration {step}")
    left.plot(
        path[: step + 1], fit.log_likelihood[: step + 1], "o", color=COLOURS["fit"], markersize=7
    )
    left.plot(path[step + 1], top, "^", color=COLOURS["rival"], markersize=9, label="its top")
    span = curve.max() - fit.log_likelihood[0]
    left.set(
        xlabel="mean lifetime",
        ylabel="log likelihood",
        ylim=(curve.max() - 1.2 * span, curve.max() + 0.1 * span),
    )
    legend_above(left)
    for other in UNSEEN:
        right.semilogy(distances(other), color=COLOURS["guide"], linewidth=1)
    right.semilogy(distance, color=COLOURS["fit"])
    right.plot(step, distance[step], "o", color=COLOURS["fit"], markersize=9)
    right.set(xlabel="iteration", ylabel="relative distance to go", xlim=(-1, 30), ylim=(1e-6, 1))
    right.set_title(f"{UNSEEN[0]} unseen (steep) to {UNSEEN[-1]}")
    return figure, (
        f"This step moves the mean from {path[step]:.3f} to {path[step + 1]:.3f}, towards "
        f"{path[-1]:.3f}. The missing information is {fit.missing_information:.0%}, and EM needs "
        f"{np.argmax(distance < 1e-3)} steps to come within a thousandth."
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
