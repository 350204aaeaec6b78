import marimo

app = marimo.App(width="medium", app_title="Occam's razor")

with app.setup:
    import numpy as np
    from bayeszoo.case_studies.polynomial_order.exact import projection, teaching_points
    from bayeszoo.case_studies.toolkit import COLOURS, new_figure
    from bayeszoo.demos.lesson import Control, Lesson, caveat, legend_above
    from bayeszoo.evidence import log_evidence
    from bayeszoo.models.polynomial import polynomial
    from matplotlib.figure import Figure

    DEGREES, WIDTHS = np.arange(1, 7), [1, 3, 10, 30, 100, 1000]
    LESSON = Lesson(
        "Occam's razor",
        "A polynomial of higher degree always fits better. The evidence averages the fit over the "
        "prior instead, so a model pays for every curve that it allowed and the data ruled out. "
        "These points are simulated about a parabola, and were chosen for having tempting wiggles.",
        {
            "width": Control("Width of the prior", WIDTHS, 3),
            "divisor": Control("Divide the error bars by", [0.05, 0.1, 0.3, 1, 2, 3, 5], 1),
        },
        [
            "Widen the prior from 10 to 100. By how much does the log evidence of degree 2 fall? "
            "Predict the fall for degree 5, then check it.",
            "Divide the error bars by 2, then by 3. What is the new curve fitting?",
            "Why can a prior that is flat over all numbers not be used to choose a degree?",
        ],
    )


@app.function
def experiment(width: float, divisor: float) -> tuple[Figure, str]:
    points = teaching_points()
    x, y, sigma = points.x, points.y, points.sigma / divisor
    # The model is linear and Gaussian, so its evidence has a closed form, which answers at once.
    projections = [projection(x, y, sigma, degree) for degree in DEGREES]
    log_z = np.array([each.log_z(width) for each in projections])
    chi_squared = np.array([each.chi_squared for each in projections])
    best_fit = -(chi_squared + np.log(2 * np.pi * sigma**2).sum()) / 2
    best = log_z.argmax()
    model = polynomial(x, y, sigma, 2, width=width)
    check = log_evidence(model, "laplace", target_se=0.1, random_seed=1, progressbar=False)

    figure, (left, right) = new_figure(1, 2)
    left.errorbar(x, y, sigma, fmt="o", color=COLOURS["data"], elinewidth=1)
    left.plot(*np.polynomial.Legendre.fit(x, y, DEGREES[best]).linspace(), color=COLOURS["fit"])
    left.set(xlabel="x", ylabel="y", title=f"The best fit of degree {DEGREES[best]}")
    right.plot(DEGREES, best_fit, "s--", color=COLOURS["data"], label="best fit")
    right.plot(DEGREES, log_z, "o-", color=COLOURS["fit"], label="evidence")
    shade = {"color": COLOURS["rival"], "alpha": 0.2, "linewidth": 0}
    right.fill_between(DEGREES, log_z, best_fit, label="Occam factor", **shade)
    right.plot(DEGREES[best], log_z[best], "o", color=COLOURS["fit"], markersize=11)
    # The scale ignores the width, so that the best fit is seen to stand still.
    lowest = min(each.log_z(max(WIDTHS)) for each in projections[1:])
    span = best_fit.max() - lowest
    right.set(xlabel="degree", ylabel="log density", xlim=(0.6, DEGREES[-1] + 0.5))
    right.set_ylim(lowest - 0.15 * span, best_fit.max() + 0.06 * span)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for place in zip(DEGREES, log_z, strict=True):
        below = {"xytext": (0, -18), "textcoords": "offset points", "ha": "center"}
        right.annotate(f"{place[1]:.1f}", place, size=9, bbox=backing, **below)
    legend_above(right)
    limit = ", the highest tried" if best == DEGREES.size - 1 else ""
    return figure, (
        f"The evidence chooses degree {DEGREES[best]}{limit}. For degree 2, the log of the best "
        f"fit is {best_fit[1]:.2f} and the log evidence is {log_z[1]:.2f}; Laplace's method on "
        f"the PyMC model gives {check.log_z:.2f}.{caveat(check)}"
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
