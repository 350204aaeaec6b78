import marimo

app = marimo.App(width="medium", app_title="Bump hunting")

with app.setup:
    from functools import cache

    import numpy as np
    from bayeszoo.case_studies.toolkit import COLOURS, as_odds, new_figure
    from bayeszoo.demos.lesson import Control, Lesson, caveat, quick_evidence
    from bayeszoo.evidence import bayes_factor
    from bayeszoo.models.pentaquark import PeakPrior, mass_spectrum
    from bayeszoo.models.pentaquark_simulator import excess
    from matplotlib.figure import Figure

    MASS, LEVEL, EXPERIMENTS, WINDOWS = np.arange(100.0), 50, 200, (1, 2, 3, 4)
    PEAK, REAL_MASS = PeakPrior(mass=(0, 99), width=(0.5, 2)), 30
    LESSON = Lesson(
        "Bump hunting",
        f"We simulated {EXPERIMENTS} experiments with only a flat background, and ranked them "
        "by their largest bump. A local significance ignores the other places where a bump would "
        "have been just as exciting. The Bayes factor averages over them.",
        {
            "rank": Control("Experiment, by rank", [1, 2, 5, 10, 20, 30, 50, 100, 200], 20),
            "signal": Control(f"Real events added at {REAL_MASS}", [0, 20, 40, 60, 80, 120], 0),
        },
        [
            "A 3 sigma excess has a chance of 1 in 740. Why do so many experiments show one?",
            "Add real events until the odds pass 100 to 1. What is the local significance then?",
            "A theory had predicted the mass to within one bin. Roughly how would the odds change?",
        ],
    )


@app.function
def largest_bump(counts: np.ndarray) -> tuple[float, int, int]:
    """Its local significance, its first bin and its number of bins."""
    totals = {size: np.convolve(counts, np.ones(size), "valid") for size in WINDOWS}
    return max((excess(t.max(), size * LEVEL), int(t.argmax()), size) for size, t in totals.items())


@app.function
@cache
def ranked_experiments() -> tuple[np.ndarray, np.ndarray]:
    counts = np.random.default_rng(0).poisson(LEVEL, (EXPERIMENTS, MASS.size))
    sigmas = np.array([largest_bump(each)[0] for each in counts])
    order = np.argsort(-sigmas, kind="stable")
    return counts[order], sigmas[order]


@app.function
def experiment(rank: int, signal: int) -> tuple[Figure, str]:
    backgrounds, sigmas = ranked_experiments()
    events = np.random.default_rng(1).normal(REAL_MASS + 0.5, 1.0, signal).astype(int)
    counts = backgrounds[rank - 1] + np.bincount(events, minlength=MASS.size)
    sigma, first, size = largest_bump(counts)
    models = (
        mass_spectrum(MASS, counts, peak=peak, background="constant") for peak in (PEAK, None)
    )
    factor = bayes_factor(*map(quick_evidence, models))

    figure, (left, right) = new_figure(1, 2, width_ratios=[3, 2])
    left.axvspan(first - 0.5, first + size - 0.5, color=COLOURS["rival"], alpha=0.35, linewidth=0)
    left.axhline(LEVEL, color=COLOURS["fit"])
    left.step(MASS, counts, where="mid", color=COLOURS["data"], linewidth=1.2)
    left.set(xlabel="mass", ylabel="events", title=f"The largest bump: {sigma:.1f} sigma")
    right.hist(sigmas, np.linspace(1, 5, 21), color=COLOURS["guide"])
    right.axvline(3, color=COLOURS["data"], linestyle=":", linewidth=1.2)
    right.axvline(sigma, color=COLOURS["rival"], label="this one")
    right.legend(loc="best")
    right.set(xlabel="largest bump (sigma)", ylabel="experiments", title="Background alone")
    return figure, (
        f"This bump is {sigma:.1f} sigma, and the odds are {as_odds(factor.log_bf)} "
        f"{'for' if factor.log_bf > 0 else 'against'} a peak: the log Bayes factor is "
        f"{factor.log_bf:.1f}. Background alone reached 3 sigma in {np.mean(sigmas >= 3):.0%} of "
        f"the experiments.{caveat(factor)}"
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
