"""Large problems: a thousand parameters from a NUTS trace, and ever more observations."""

from bayeszoo.evidence import log_evidence
from bayeszoo.inference import sample
from reference import kinds, suite
from timing import peak_megabytes, print_header, print_row, quieten, timed

QUIET = {"random_seed": 0, "progressbar": False}
HIERARCHIES = {
    "normal, centred": lambda: suite.schools(1000),
    "binary, uncentred": lambda: kinds.binary_effects(groups=1000, centred=False),
}


def main():
    quieten()
    print_header("Observations", "Error", "se", "Warm s", "Peak MB")
    for n in (1000, 10_000, 100_000):
        log_evidence(suite.regression(5, n)[0], time_limit=1e-3, **QUIET)
        model, truth = suite.regression(5, n)
        fit, seconds = timed(log_evidence, model, **QUIET)
        peak = peak_megabytes()
        print_row(n, fit.log_z - truth, fit.se, seconds, peak)
    print_header("1,000 groups", "Error", "se", "Reliable", "Evidence s", "Sampling s")
    for name, problem in HIERARCHIES.items():
        model, truth = problem()
        sample(model, draws=10, tune=10, chains=1, **QUIET)  # so that compiling is not counted
        trace, sampling = timed(sample, model, **QUIET)
        fit, seconds = timed(log_evidence, model, idata=trace, **QUIET)
        print_row(name, fit.log_z - truth, fit.se, fit.reliable, seconds, sampling)


if __name__ == "__main__":
    main()
