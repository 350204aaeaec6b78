import marimo

app = marimo.App(width="medium", app_title="Deconvolution")

with app.setup:
    from functools import cache
    from itertools import islice

    import numpy as np
    from bayeszoo.case_studies.saturn.restoration import Restoration, rmse, target_se
    from bayeszoo.case_studies.saturn.richardson_lucy import shifted_richardson_lucy
    from bayeszoo.case_studies.toolkit import COLOURS, new_figure
    from bayeszoo.demos.lesson import Control, Lesson, caveat
    from bayeszoo.evidence import Evidence, log_evidence
    from bayeszoo.models import saturn_simulator as simulator
    from bayeszoo.models.saturn import Detector, blurred_image
    from matplotlib.figure import Figure
    from scipy import signal

    SIZE, BRIGHTNESS, BLUR = 40, 0.15, 1.4
    DETECTOR = Detector(simulator.GAIN, simulator.READ_NOISE)
    ITERATIONS, ALPHAS = [1, 3, 10, 30, 100, 300, 1000, 3000], [0.003, 0.01, 0.03, 0.1, 0.3]
    LESSON = Lesson(
        "Deconvolution",
        "A simulated planet is blurred and noisy. Richardson-Lucy climbs the likelihood: it first "
        "sharpens the image, then fits the noise, and only the truth says when to stop. Maximum "
        "entropy holds the image back with a prior of strength alpha, which the evidence chooses "
        "without seeing the truth.",
        {
            "iterations": Control("Richardson-Lucy iterations", ITERATIONS, 30),
            "alpha": Control("Alpha", ALPHAS, 0.01),
        },
        [
            "Find the best iteration by eye. Could you have found it without the true image?",
            "Every iteration raises the likelihood. Why does the image get worse?",
            "The alpha with the highest evidence is not the one with the least error. This prior "
            "takes neighbouring pixels to be unrelated. What does it not know about planets?",
        ],
    )


@app.function
@cache
def scene() -> simulator.Simulation:
    rng = np.random.default_rng(0)
    planet = BRIGHTNESS * simulator.ringed_planet(SIZE, rng)
    across = signal.windows.gaussian(9, BLUR)
    psf = np.outer(across, across) / across.sum() ** 2
    data = simulator.observe(signal.fftconvolve(planet, psf, "same"), rng)
    return simulator.Simulation(planet + simulator.SKY, psf, data)


@app.function
@cache
def iterates() -> tuple[list[np.ndarray], list[float]]:
    steps = shifted_richardson_lucy(scene().data, scene().psf, DETECTOR)
    images = [image for image, _ in islice(steps, max(ITERATIONS))]
    return images, [rmse(image, scene().truth) for image in images]


@app.function
@cache
def restored(alpha: float) -> tuple[Evidence, np.ndarray]:
    model = blurred_image(scene().data, scene().psf, DETECTOR, "maxent", alpha=alpha)
    fit = log_evidence(
        model, "bridge", target_se=target_se(scene().data), random_seed=1, progressbar=False
    )
    return fit, Restoration.of(model, fit).image


@app.function
def experiment(iterations: int, alpha: float) -> tuple[Figure, str]:
    truth, (images, errors) = scene().truth, iterates()
    fits = [restored(each)[0] for each in ALPHAS]
    log_z = np.array([fit.log_z for fit in fits])
    picked = ALPHAS[log_z.argmax()]

    figure, axes = new_figure(2, 4, height=4.4, height_ratios=[3, 2])
    pictures = {
        "Truth": truth,
        "Data": scene().data,
        "Richardson-Lucy": images[iterations - 1],
        "Maximum entropy": restored(alpha)[1],
    }
    for axis, (title, picture) in zip(axes[0], pictures.items(), strict=True):
        axis.imshow(picture, cmap="magma", vmin=0, vmax=1.2 * truth.max(), origin="lower")
        axis.set(title=title, xticks=[], yticks=[])
    for axis in axes[1]:
        axis.remove()
    cells = axes[0, 0].get_gridspec()
    left, right = figure.add_subplot(cells[1, :2]), figure.add_subplot(cells[1, 2:])
    left.semilogx(range(1, len(errors) + 1), errors, color=COLOURS["rival"])
    left.plot(iterations, errors[iterations - 1], "o", color=COLOURS["rival"], markersize=10)
    left.set(xlabel="iteration", ylabel="rms error")
    right.semilogx(ALPHAS, log_z - log_z.max(), "o-", color=COLOURS["fit"])
    right.plot(
        alpha, restored(alpha)[0].log_z - log_z.max(), "o", color=COLOURS["fit"], markersize=10
    )
    right.set(xlabel="alpha", ylabel="log evidence,\nless the best")
    right.set_xticks(ALPHAS)
    for axis in (left, right):
        axis.minorticks_off()
        axis.xaxis.set_major_formatter("{x:g}")
    return figure, (
        f"The error of Richardson-Lucy is {errors[iterations - 1]:.2f} here, and least at "
        f"iteration {np.argmin(errors) + 1} ({min(errors):.2f}). That of maximum entropy is "
        f"{rmse(restored(alpha)[1], truth):.2f} here, and the evidence picks alpha = {picked:g}."
        f"{caveat(restored(picked)[0])}"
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
