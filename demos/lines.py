import marimo

app = marimo.App(width="medium", app_title="How many lines?")

with app.setup:
    import numpy as np
    from bayeszoo.case_studies.toolkit import COLOURS, as_odds, new_figure, posterior_draws
    from bayeszoo.demos.lesson import Control, Lesson, caveat, quick_evidence
    from bayeszoo.evidence import bayes_factor
    from bayeszoo.models.spectral_lines import spectral_lines
    from bayeszoo.models.spectral_lines_simulator import SimulatedSpectrum
    from matplotlib.figure import Figure

    X, WIDTH = np.linspace(-4, 4, 49), 1.0
    LESSON = Lesson(
        "How many lines?",
        "This simulated spectrum always holds two lines, each of width 1. The evidence keeps the "
        "second only while it improves the fit by more than its position and height cost. It can "
        "still tell two lines apart when the eye sees only one.",
        {
            "separation": Control("Separation", [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2], 0.5),
            "noise": Control("Noise", [0.1, 0.2, 0.5, 1, 2], 0.5),
        },
        [
            "Start from a separation of 2. Where does the dip between the lines vanish? Where does "
            "the evidence give one line up?",
            "At a separation of 0.5, raise the noise until one line wins. Is the evidence wrong?",
            "The odds for two lines can be astronomical, but the odds for one never are. Why?",
        ],
    )


@app.function
def experiment(separation: float, noise: float) -> tuple[Figure, str]:
    truth = SimulatedSpectrum((-separation / 2, separation / 2), (6, 5), WIDTH, 2, noise)
    y, sigma = truth.draw(X, np.random.default_rng(0)), np.full(X.size, noise)
    one, two = (
        quick_evidence(
            spectral_lines(X, y, count, width=WIDTH, noise="given", sigma=sigma, max_amplitude=50)
        )
        for count in (1, 2)
    )
    factor = bayes_factor(two, one)

    figure, axes = new_figure(1, 2, sharey=True)
    fine = np.linspace(X[0], X[-1], 200)
    for axis, fit, title in zip(axes, (one, two), ("One line", "Two lines"), strict=True):
        wins = fit.log_z == max(one.log_z, two.log_z)
        colour = COLOURS["fit" if wins else "guide"]
        axis.errorbar(X, y, sigma, fmt="o", color=COLOURS["data"], markersize=3, elinewidth=0.5)
        draws = posterior_draws(fit.idata, 20)
        curves = [
            SimulatedSpectrum(position, amplitude, WIDTH, level[0], noise).expected(fine)
            for position, amplitude, level in zip(
                draws["position"], draws["amplitude"], draws["level"], strict=True
            )
        ]
        axis.plot(fine, np.transpose(curves), color=colour, alpha=0.35, linewidth=1)
        axis.plot(
            truth.positions, [0, 0], "^", color=COLOURS["rival"], markersize=9, label="true lines"
        )
        axis.set_title(f"{title}: log evidence {fit.log_z:.1f}", weight="bold" if wins else None)
        axis.set_xlabel("position")
    axes[0].set_ylabel("intensity")
    axes[1].legend(loc="upper right", borderaxespad=0)
    winner = "two lines" if factor.log_bf > 0 else "one line"
    return figure, (
        f"The odds are {as_odds(factor.log_bf)} for {winner}: "
        f"the log Bayes factor for two is {factor.log_bf:.1f}. The curves are posterior draws."
        f"{caveat(factor)}"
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
