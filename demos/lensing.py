import marimo

app = marimo.App(width="medium", app_title="Lensing")

with app.setup:
    from itertools import product

    import numpy as np
    import pytensor.tensor as pt
    from bayeszoo.case_studies.toolkit import COLOURS, new_figure, posterior_draws
    from bayeszoo.demos.lesson import Control, Drag, Lesson, caveat, legend_above, quick_evidence
    from bayeszoo.demos.sky import draggable_sky
    from bayeszoo.inference.adapter.uncompiled import NUMPY_MODE
    from bayeszoo.models import lensing
    from bayeszoo.models.abell import Shapes, haloes
    from matplotlib.figure import Figure

    LENS, HALF_WIDTH, REACH, CORE = lensing.Lens.at(0.17), 120, 90, 25.0

    def unlensed(noise: float) -> np.ndarray:
        """x, y, e1 and e2 as rows. The galaxies stand on a shaken grid, so that none is hidden."""
        rng, axis = np.random.default_rng(0), np.linspace(-111, 111, 14)
        places = np.reshape(np.meshgrid(axis, axis), (2, -1))
        shaken = places + rng.uniform(-4, 4, places.shape)
        return np.vstack([shaken, rng.normal(0, noise, places.shape)])

    def shear(dx: np.ndarray, dy: np.ndarray, dispersion: float) -> np.ndarray:
        """What the mass adds to e1 and e2, at these offsets from it."""
        fields = lensing.round_halo(
            dx, dy, lambda radius: lensing.isothermal(radius, dispersion, LENS), CORE
        )
        return pt.stack(lensing.mean_ellipticity(*fields)).eval(mode=NUMPY_MODE)

    def scene(dispersion: float, noise: float) -> dict:
        distances = np.arange(3.0 * HALF_WIDTH)
        return {
            "half_width": HALF_WIDTH,
            "reach": REACH,
            "galaxies": unlensed(noise).T.round(3).tolist(),
            "stretch": shear(distances, 0 * distances, dispersion)[0].round(3).tolist(),
            "colours": [COLOURS["data"], COLOURS["rival"]],
        }

    LESSON = Lesson(
        "Lensing",
        "Drag the mass across these simulated galaxies. It stretches their images into rings about "
        "itself. They have shapes of their own, so no single one gives the mass away. Let go, and "
        "a model that is shown only the shapes works out where the mass is, and how heavy.",
        {
            "dispersion": Control("Dispersion (km/s)", [400, 600, 800, 1000, 1200, 1400], 1200),
            "noise": Control("Shape noise", [0.02, 0.05, 0.1, 0.2, 0.3], 0.1),
        },
        [
            "Drag the mass about. Which way do the galaxies beside it point?",
            "Real galaxies have a shape noise near 0.3. Can you still see the mass? Can the model?",
            "The shear goes as the square of the dispersion. How light a cluster can be found?",
        ],
        Drag("Place of the mass", list(product(range(-60, 61, 30), repeat=2)), (30, -30), scene),
    )


@app.function
def experiment(place: tuple[int, int], dispersion: float, noise: float) -> tuple[Figure, str]:
    x, y, *own = unlensed(noise)
    e1, e2 = own + shear(x - place[0], y - place[1], dispersion)
    shapes = Shapes(x, y, e1 + 1j * e2, np.full(x.size, noise), extent=CORE)
    fit = quick_evidence(haloes(shapes, LENS, "isothermal"))
    draws = {name: each.ravel() for name, each in posterior_draws(fit.idata).items()}

    figure, axis = new_figure()
    figure.set_size_inches(4.3, 4.3)  # the sky takes the other half of the page
    axis.plot(
        *place, "+", color=COLOURS["rival"], markersize=17, markeredgewidth=2, label="the mass"
    )
    axis.plot(draws["x"], draws["y"], ".", color=COLOURS["fit"], alpha=0.5, label="posterior draws")
    field = (-HALF_WIDTH, HALF_WIDTH)
    axis.set(xlabel="x (arcsec)", ylabel="y (arcsec)", xlim=field, ylim=field, aspect="equal")
    legend_above(axis)
    found = {name: f"{each.mean():z.1f} ± {each.std():.1f}" for name, each in draws.items()}
    return figure, (
        f"The mass is at ({place[0]}, {place[1]}). The model finds it at x = {found['x']}, "
        f"y = {found['y']}, with a dispersion of {draws['dispersion'].mean():.0f} ± "
        f"{draws['dispersion'].std():.0f} km/s.{caveat(fit)}"
    )


@app.cell(hide_code=True)
def _():
    controls, sky = LESSON.open(), draggable_sky(LESSON.defaults["place"])
    return controls, sky


@app.cell(hide_code=True)
def _(controls, sky):
    LESSON.show(experiment, controls, sky)
    return


if __name__ == "__main__":
    app.run()
