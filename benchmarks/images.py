"""Image restoration, side by side with scikit-image.

    python benchmarks/images.py [speed] [accuracy] [scaling] [real] [--seeds 1] [--first-seed N]

The first three run by default. ``real`` restores the Hubble frame, which takes minutes.
"""

import argparse
import itertools
import secrets
import tempfile
import time

import numpy as np
from bayeszoo.case_studies.saturn.frames import estimate_detector
from bayeszoo.case_studies.saturn.restoration import (
    Restoration,
    in_frame,
    rmse,
    target_se,
)
from bayeszoo.case_studies.saturn.richardson_lucy import classic_restoration, close_fit
from bayeszoo.case_studies.toolkit import run_study
from bayeszoo.evidence import log_evidence
from bayeszoo.evidence.methods.matrix_free import LargeFit
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.monitor import Monitor
from bayeszoo.inference.richardson_lucy import richardson_lucy
from bayeszoo.models import saturn_simulator as simulator
from bayeszoo.models.saturn import Detector, blurred_image
from scipy import signal, special
from skimage import data as pictures
from skimage import restoration, transform
from timing import peak_megabytes

# The adaptive prior's constants were chosen on the first four.
SCENES = ("planet", "camera", "moon", "coins", "shepp_logan_phantom", "astronaut", "cat", "text")


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def speed(seeds):
    """Target: a twentieth of the time of scikit-image's 200 iterations, for the same likelihood."""
    rng = np.random.default_rng(seeds[0])
    psf = simulator.aberrated_psf(53)
    blurred = signal.fftconvolve(simulator.ringed_planet(512, rng), psf, "same")
    counts = rng.poisson(simulator.GAIN * np.maximum(blurred, 0)).astype(float)

    def log_likelihood(image):
        mean = np.maximum(signal.fftconvolve(image.astype(float), psf, "same"), 1e-9)
        return -special.kl_div(counts, mean).sum()

    for kind in (np.float64, np.float32):
        data, kernel = counts.astype(kind), psf.astype(kind)
        theirs, slow = timed(lambda: restoration.richardson_lucy(data, kernel, 200, clip=False))  # noqa: B023
        goal = log_likelihood(theirs)
        steps = enumerate(itertools.islice(richardson_lucy(data, kernel), 400), 1)
        needed = next(n for n, step in steps if log_likelihood(step.image) >= goal)
        steps = itertools.islice(richardson_lucy(data, kernel), needed - 1, None)
        fast = timed(lambda: next(steps))[1]  # noqa: B023
        print(
            f"{kind.__name__} input: {needed} iterations, {fast:.2f} s against "
            f"{slow:.2f} s: 1/{slow / fast:.1f}"
        )


def accuracy(seeds, size=128):
    """Targets: an error 20% below Richardson-Lucy's least, and coverage of 85% to 95%."""
    psf = simulator.aberrated_psf(25)
    for name, seed in itertools.product(SCENES, seeds):
        rng, wide = np.random.default_rng(seed), size + 24
        if name == "planet":
            scene = np.pad(simulator.ringed_planet(size, rng), 12)
        else:
            grey = np.atleast_3d(getattr(pictures, name)()).mean(axis=2)
            scene = transform.resize(grey, (wide, wide))
            scene *= simulator.PEAK / scene.max()
        data = simulator.observe(signal.fftconvolve(scene, psf, "valid"), rng)
        truth, detector = in_frame(scene, data.shape) + simulator.SKY, estimate_detector(data)[0]
        detector, _ = estimate_detector(data, blurred=close_fit(data, psf, detector))
        model = blurred_image(data, psf, detector)
        options = {"target_se": target_se(data), "random_seed": seed, "progressbar": False}
        fit = log_evidence(model, "bridge", **options)
        restored = Restoration.of(model, fit)
        # Ours allows for light from outside the frame, and for read noise. scikit-image does not.
        ours = rmse(classic_restoration(data, psf, detector, truth)[0], truth)
        theirs = min(
            rmse(restoration.richardson_lucy(np.maximum(data, 0), psf, n, clip=False), truth)
            for n in (1, 2, 4, 8, 16, 32, 64, 128, 256)
        )
        error = rmse(restored.image, truth)
        print(
            f"{name}, seed {seed}: error {1 - error / ours:.0%} below our Richardson-Lucy and "
            f"{1 - error / theirs:.0%} below scikit-image's; coverage "
            f"{restored.coverage(truth):.1%}; "
            f"{' '.join(fit.problems) or 'reliable'}",
            flush=True,
        )


def scaling(seeds):
    """Target: a cost near N log N. This is the cost of one preconditioned Hessian product."""
    for size in (256, 512, 1024, 2048):
        rng, monitor = np.random.default_rng(seeds[0]), Monitor(deadline=0)
        made = simulator.simulate(size, rng)
        model = compile_graph(read_model(blurred_image(made.data, made.psf, Detector(8, 2))))
        top = LargeFit.begun(model, rng, monitor).top
        probes = top.metric.signs(3, rng)
        each = timed(lambda: [top.times(row[None]) for row in probes])[1] / 3  # noqa: B023
        n = model.dimension
        print(f"{size}: {1e3 * each:.0f} ms, {1e9 * each / n / np.log2(n):.1f} ns per N log2 N")


def real(seeds):
    """Target: about five minutes on two cores, in under 4 GB."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_study("saturn", data="hst-saturn", out=f"{folder}/run", seed=seeds[0])
    memory = peak_megabytes() / 1024
    print(outcome.results["headline"], f"{time.perf_counter() - start:.0f} s, {memory:.1f} GB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, accuracy, scaling, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=secrets.randbelow(10**6))
    given = parser.parse_args()
    for name in given.parts or list(parts)[:3]:
        print(parts[name].__doc__)
        parts[name](range(given.first_seed, given.first_seed + given.seeds))
