import marimo

app = marimo.App(width="medium", app_title="Lensing")

with app.setup:
    import numpy as np
    import pytensor.tensor as pt
    from bayeszoo.case_studies.toolkit import COLOURS, new_figure, posterior_draws
    from bayeszoo.case_studies.toolkit.terms import NUMPY_MODE
    from bayeszoo.demos.lesson import Control, Lesson, caveat, show
    from bayeszoo.evidence import log_evidence
    from bayeszoo.models import lensing
    from bayeszoo.models.abell import Shapes, haloes
    from matplotlib.collections import EllipseCollection
    from matplotlib.figure import Figure

    LENS, HALF_WIDTH, GALAXIES, CORE = lensing.Lens.at(0.17), 120, 200, 25.0
    PLACES = list(range(-80, 81, 20))
    LESSON = Lesson(
        "Lensing",
        "A cluster's mass stretches the images of galaxies behind it into rings about itself. The "
        "galaxies have shapes of their own, so no single one gives the mass away. Together, these "
        "simulated ones tell a model that was never shown the cluster where it is, and how heavy.",
        {
            "x": Control("Mass at x", PLACES, 20),
            "y": Control("Mass at y", PLACES, -20),
            "dispersion": Control("Dispersion (km/s)", [400, 600, 800, 1000, 1200], 1000),
            "noise": Control("Shape noise", [0.05, 0.1, 0.2, 0.3], 0.1),
        },
        [
            "Move the mass about. Which way do the galaxies beside it point?",
            "Real galaxies have a shape noise near 0.3. Can you still see the mass? Can the model?",
            "The shear goes as the square of the dispersion. How light a cluster can be found?",
        ],
    )


@app.function
def sheared_galaxies(x: float, y: float, dispersion: float, noise: float) -> Shapes:
    rng = np.random.default_rng(0)
    across, up = rng.uniform(-HALF_WIDTH, HALF_WIDTH, (2, GALAXIES))
    fields = lensing.round_halo(
        across - x, up - y, lambda radius: lensing.isothermal(radius, dispersion, LENS), CORE
    )
    shear = pt.stack(lensing.mean_ellipticity(*fields)).eval(mode=NUMPY_MODE)
    e1, e2 = rng.normal(shear, noise)
    return Shapes(across, up, e1 + 1j * e2, np.full(GALAXIES, noise), extent=CORE)


@app.function
def experiment(x: float, y: float, dispersion: float, noise: float) -> tuple[Figure, str]:
    shapes = sheared_galaxies(x, y, dispersion, noise)
    model = haloes(shapes, LENS, "isothermal")
    fit = log_evidence(model, target_se=0.3, random_seed=1, progressbar=False)
    draws = {name: each.ravel() for name, each in posterior_draws(fit.idata, 600).items()}

    figure, (left, right) = new_figure(1, 2, height=4.2, sharex=True, sharey=True)
    size = np.minimum(np.abs(shapes.e), 0.85)
    ellipses = EllipseCollection(
        7 * (1 + size),
        7 * (1 - size),
        np.degrees(np.angle(shapes.e)) / 2,
        units="x",
        offsets=np.c_[shapes.x, shapes.y],
        offset_transform=left.transData,
        color=COLOURS["data"],
        linewidth=0,
    )
    left.add_collection(ellipses)
    right.plot(
        draws["x"], draws["y"], ".", color=COLOURS["fit"], alpha=0.4, label="posterior draws"
    )
    for axis, title in (
        (left, "What the telescope sees"),
        (right, "Where the model puts the mass"),
    ):
        axis.plot(
            x, y, "+", color=COLOURS["rival"], markersize=16, markeredgewidth=2.5, label="truth"
        )
        axis.set(title=title, xlabel="x (arcsec)", aspect="equal")
    left.set(xlim=(-HALF_WIDTH, HALF_WIDTH), ylim=(-HALF_WIDTH, HALF_WIDTH), ylabel="y (arcsec)")
    right.legend(loc="lower left")
    found = {name: f"{each.mean():z.0f} ± {each.std():.0f}" for name, each in draws.items()}
    return figure, (
        f"The model finds the mass at x = {found['x']}, y = {found['y']}, with a dispersion of "
        f"{found['dispersion']} km/s.{caveat(fit)}"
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
