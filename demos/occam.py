import marimo

app = marimo.App(width="medium", app_title="Occam's razor")

with app.setup:
    import numpy as np
    from bayeszoo.case_studies.polynomial_exact import Projection, teaching_points
    from bayeszoo.case_studies.toolkit import COLOURS, new_figure
    from bayeszoo.demos.lesson import Control, Lesson, caveat, show
    from bayeszoo.evidence import log_evidence
    from bayeszoo.models.polynomial import polynomial
    from matplotlib.figure import Figure

    DEGREES = np.arange(1, 7)
    LESSON = Lesson(
        "Occam's razor",
        "A polynomial of higher degree always fits better. The evidence averages the fit over the "
        "prior instead, so a model pays for every curve that it allowed and the data ruled out. "
        "These points are simulated about a parabola, and were chosen for having tempting wiggles.",
        {
            "width": Control("Width of the prior", [1, 3, 10, 30, 100, 1000], 3),
            "divisor": Control("Divide the error bars by", [0.03, 0.1, 0.3, 1, 2, 3, 5], 1),
        },
        [
            "Widen the prior tenfold. By how much does the log evidence of degree 2 fall? Predict "
            "the fall for degree 5, then check it.",
            "Divide the error bars by 2, then by 3. What is the new curve fitting?",
            "Why can a prior that is flat over all numbers not be used to choose a degree?",
        ],
    )


@app.function
def experiment(width: float, divisor: float) -> tuple[Figure, str]:
    points = teaching_points()
    x, y, sigma = points.x, points.y, points.sigma / divisor
    # Laplace's method is exact here, since each posterior is Gaussian.
    fits = [
        log_evidence(
            polynomial(x, y, sigma, degree, width=width),
            "laplace",
            target_se=0.1,
            random_seed=1,
            progressbar=False,
        )
        for degree in DEGREES
    ]
    log_z = np.array([fit.log_z for fit in fits])
    chi_squared = np.array([Projection.of(x, y, sigma, each).chi_squared for each in DEGREES])
    best_fit = -(chi_squared + np.log(2 * np.pi * sigma**2).sum()) / 2
    best = log_z.argmax()

    figure, (left, right) = new_figure(1, 2)
    left.errorbar(x, y, sigma, fmt="o", color=COLOURS["data"], elinewidth=1)
    left.plot(*np.polynomial.Legendre.fit(x, y, DEGREES[best]).linspace(), color=COLOURS["fit"])
    left.set(xlabel="x", ylabel="y", title=f"The evidence chooses degree {DEGREES[best]}")
    right.plot(DEGREES, best_fit, "s-", color=COLOURS["part"], label="best fit")
    right.plot(DEGREES, log_z, "o-", color=COLOURS["fit"], label="evidence")
    right.fill_between(
        DEGREES,
        log_z,
        best_fit,
        color=COLOURS["rival"],
        alpha=0.15,
        linewidth=0,
        label="Occam factor",
    )
    right.plot(DEGREES[best], log_z[best], "o", color=COLOURS["fit"], markersize=11)
    top = best_fit.max() + 4
    right.set(
        xlabel="degree", ylabel="log probability", ylim=(min(top - 60, log_z[1:].min() - 4), top)
    )
    right.legend(
        loc="lower left", bbox_to_anchor=(-0.1, 1), ncols=3, columnspacing=1, handlelength=1.2
    )
    return figure, (
        f"The evidence chooses degree {DEGREES[best]}. For degree 2, the log of the best fit is "
        f"{best_fit[1]:.2f} and the log evidence is {log_z[1]:.2f}.{caveat(*fits)}"
    )


@app.cell(hide_code=True)
def _():
    controls = LESSON.widgets()
    LESSON.opening(controls)
    return (controls,)


@app.cell(hide_code=True)
def _(controls):
    show(experiment, controls.value)
    return


@app.cell(hide_code=True)
def _():
    LESSON.closing()
    return


if __name__ == "__main__":
    app.run()
