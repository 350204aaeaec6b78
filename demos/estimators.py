import marimo

app = marimo.App(width="medium", app_title="The estimators")

with app.setup:
    from functools import cache

    import numpy as np
    import pymc as pm
    from bayeszoo.case_studies.toolkit import COLOURS, new_figure, posterior_draws
    from bayeszoo.declare import likelihood_term
    from bayeszoo.demos.lesson import Control, Lesson
    from bayeszoo.evidence import log_evidence, savage_dickey
    from matplotlib.figure import Figure
    from scipy import stats

    PRIOR_SD, WRONG = 3.0, 0.3
    # The likelihood is a sum of two round Gaussians, each given as (weight, a, b, sd).
    SHAPES = {
        "one peak": ((0.5, 1.0, 0.5, 0.7), (0.5, 1.0, 0.5, 0.7)),
        "a shoulder": ((0.2, 1.0, 0.5, 0.3), (0.8, 0.5, 0.0, 1.5)),
        "far from zero": ((0.5, 3.0, 0.5, 0.5), (0.5, 3.0, 0.5, 0.5)),
        "a spike on top": ((0.1, 1.0, 0.5, 1.0), (0.9, 1.0, 0.5, 1e-3)),
        "a needle aside": ((0.1, 1.0, 0.5, 1.0), (0.9, -2.5, 2.0, 1e-4)),
    }
    LESSON = Lesson(
        "The estimators",
        "Each method estimates the Bayes factor against a = 0, which is known exactly. Laplace "
        "fits one Gaussian. Savage-Dickey reads the posterior's height at zero. Tempering and "
        "nested sampling walk in from the prior, and count only what they meet. Hollow marks "
        "are the textbook forms, and filled marks have this library's checks and repairs.",
        {"shape": Control("Posterior", list(SHAPES), "one peak")},
        [
            "With a shoulder, is Laplace too high or too low? What mass does it miss?",
            "Far from zero, why would ten times the draws not save textbook Savage-Dickey?",
            "With the needle, methods agree with each other and are wrong. Could any method that "
            "only evaluates the likelihood be sure of finding it?",
        ],
    )


@app.function
def model_of(shape: str) -> pm.Model:
    weight, *centre, sd = np.transpose(SHAPES[shape])
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, PRIOR_SD), pm.Normal("b", 0, PRIOR_SD)
        squared = (a - centre[0]) ** 2 + (b - centre[1]) ** 2
        parts = np.log(weight / (2 * np.pi * sd**2)) - squared / (2 * sd**2)
        likelihood_term("data", pm.math.logaddexp(parts[0], parts[1]))
    return model


@app.function
def exact_log_evidences(shape: str) -> tuple[float, float]:
    """With a free, and with a = 0."""
    weight, a, b, sd = np.transpose(SHAPES[shape])
    spread = np.hypot(sd, PRIOR_SD)
    shared = np.log(weight) + stats.norm.logpdf(b, 0, spread)
    full, null = (np.logaddexp(*shared + stats.norm.logpdf(a, 0, each)) for each in (spread, sd))
    return full, null


@app.function
def estimates_of(shape: str) -> tuple[dict[str, tuple[float, bool | None]], dict[str, np.ndarray]]:
    """Each log Bayes factor with its verdict, None for a textbook form; and the posterior draws."""
    model, null = model_of(shape), exact_log_evidences(shape)[1]
    options = {"target_se": 0.05, "random_seed": 1, "progressbar": False}
    laplace, smc, nested = (
        log_evidence(model, method, **options) for method in ("laplace", "smc", "nested")
    )
    ratio = savage_dickey(model, {"a": 0.0}, fit=smc, **options)
    draws = posterior_draws(smc.idata)
    textbook = stats.norm.logpdf(0, 0, PRIOR_SD) - stats.gaussian_kde(draws["a"]).logpdf(0)[0]

    return {
        "Laplace": (laplace.log_z - null, laplace.reliable),
        "textbook Savage-Dickey": (textbook, None),
        "Savage-Dickey": (ratio.log_bf, ratio.reliable),
        "textbook tempering": (smc.estimates["smc"].log_z - null, None),
        "tempering": (smc.log_z - null, smc.reliable),
        "nested sampling": (nested.log_z - null, nested.reliable),
    }, draws


@app.function
@cache
def all_estimates() -> dict[str, tuple]:
    """Made at the first load, so that the control answers at once."""
    return {shape: estimates_of(shape) for shape in SHAPES}


@app.function
def experiment(shape: str) -> tuple[Figure, str]:
    estimates, draws = all_estimates()[shape]
    exact = np.subtract(*exact_log_evidences(shape))
    errors = {name: value - exact for name, (value, _) in estimates.items()}

    figure, (left, right) = new_figure(1, 2)
    left.plot(draws["a"][:1500], draws["b"][:1500], ".", color=COLOURS["fit"], markersize=2)
    for _, a, b, sd in SHAPES[shape]:
        if sd < 0.01:
            left.plot(
                a, b, "*", color=COLOURS["rival"], markersize=13, label="90% of the likelihood"
            )
            left.legend(loc="upper center", frameon=True, framealpha=1, borderaxespad=0)
    left.axvline(0, color=COLOURS["guide"], linestyle="--")
    left.set(xlabel="a", ylabel="b", xlim=(-4, 5), ylim=(-4, 4.5), title="Draws from tempering")
    right.axvspan(-WRONG, WRONG, color=COLOURS["guide"], alpha=0.2, linewidth=0)
    for row, (name, (_, reliable)) in enumerate(estimates.items()):
        colour, place = (
            COLOURS["rival" if abs(errors[name]) > WRONG else "fit"],
            np.clip(errors[name], -3, 3),
        )
        mark = "o" if place == errors[name] else "<>"[int(place > 0)]
        right.plot(
            place,
            row,
            mark,
            color=colour,
            markersize=10,
            markeredgewidth=2,
            fillstyle="none" if reliable is None else "full",
        )
        if mark != "o":
            beside = {"textcoords": "offset points", "ha": "center"}
            right.annotate(
                f"{errors[name]:+.0f}", (place, row), (-np.sign(place) * 24, -4), **beside
            )
        if reliable is False:
            right.annotate("warns", (place, row), (10, -4), textcoords="offset points")
    right.set_yticks(range(len(errors)), list(errors))
    right.set(xlabel="error in log Bayes factor", xlim=(-3.4, 3.4), ylim=(len(errors) - 0.5, -0.5))
    verdicts = {None: "", True: ", with no warning", False: ", and warns"}
    wrong = [
        f"{name} ({error:+.2f}{verdicts[estimates[name][1]]})"
        for name, error in errors.items()
        if abs(error) > WRONG
    ]
    return figure, (
        f"The exact log Bayes factor is {exact:.2f}. Wrong by more than {WRONG}: "
        f"{'; '.join(wrong) or 'none'}."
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
