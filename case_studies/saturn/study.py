"""What does this blurred image show, and which of its features are real?"""

from dataclasses import dataclass

from ...evidence import bayes_factor
from ...models.saturn import LEAST_SCALE, Noise, Prior, blurred_image
from ..toolkit import Report, Run, option
from .frames import FrameOptions, read_frame
from .report import flat_report, image_report
from .restoration import Restoration, target_se

MOST_SAMPLED_TWICE = 256 * 256  # pixels, past which maximum entropy is left to Laplace's method


@dataclass(frozen=True)
class Options(FrameOptions):
    noise: Noise | None = option(None, "Default: the simplest that suits the frame.")
    prior: Prior = option("adaptive", "The prior for the picture. Maximum entropy is also fitted.")
    level: float | None = option(
        None, "Maximum entropy's default level. Default: the data's mean.", "M", positive=True
    )


def analyse(options: Options, run: Run) -> Report:
    frame = read_frame(options, options.noise, run)
    if options.prior == "flat":
        return flat_report(frame, run)

    def restore(prior: Prior, method: str, name: str | None = None) -> Restoration:
        data, side = frame.data, prior != options.prior
        model = blurred_image(
            data, frame.psf, frame.detector, prior, frame.noise, level=options.level
        )
        fit = run.fit(name or prior, model, side=side, method=method, target_se=target_se(data))
        return Restoration.of(model, fit)

    # These have long tails, whose scale Laplace's method would misjudge, so they are sampled.
    priors: list[Prior] = ["adaptive" if options.prior == "maxent" else options.prior]
    restored: dict[str, Restoration] = {prior: restore(prior, "bridge") for prior in priors}

    # Maximum entropy mostly loses by far. It is sampled only to be shown, or if the call is close.
    can_sample = frame.data.size <= MOST_SAMPLED_TWICE
    sampled = can_sample and options.prior == "maxent"
    maxent = restore("maxent", "bridge" if sampled else "laplace")
    factors = [bayes_factor(each.fit, maxent.fit) for each in restored.values()]
    if can_sample and not sampled and not any(abs(x.log_bf) > 3 * x.se for x in factors):
        maxent = restore("maxent", "bridge", "maxent, sampled")

    restored["maxent"] = maxent
    return image_report(frame, restored, options.prior, {"adaptive": LEAST_SCALE}, run)
