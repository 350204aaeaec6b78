"""Standard errors at the end of a run of EM, and the checks that it ended on a true peak.

The curvature of Q is the information that complete data would hold. The likelihood's is less by the
missing information (Louis 1982), whose share sets how slowly the plain steps converge. Wherever it
is taken, the likelihood has the slope of the Q function that touches it there, so differences of
that slope give the observed information with no second derivatives (Oakes 1999).
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from ..optimisation import newton
from .iteration import Iteration, Path, StepError, scatter
from .objective import Expectation, Incomplete
from .settings import EM


def errors_of(iteration: Iteration, path: Path) -> dict[str, Any]:
    """The fields of ``EMResult`` that describe the errors. Raises ``StepError`` off a peak."""
    model, last = iteration.model, path.last
    complete = newton.curvature(lambda x: model.q(x, last)[1], last.point, iteration.scale)
    observed = newton.curvature(
        lambda x: model.q(x, model.expect(x, draws_of=last))[1], last.point, iteration.scale
    )
    noise = scatter(model, last) if model.simulated else None
    observed -= noise.of_draws if noise else 0.0
    shares, covariance = _covariance(model, observed, complete)
    _refuse_runaways(model, last, covariance)
    gradient = model.q(last.point, last)[1]
    if noise:
        sticking = np.diag(noise.of_mean) * model.simulated_nodes(last)[0].chains
        if (sticking > 0.5 * np.diag(noise.of_draws) + 1e-12 * np.diag(complete)).any():
            raise StepError("The chains of the E step hardly move. Use sample() instead.")
        # One Newton step removes what is left of the approach, and leaves only the noise.
        step = covariance @ gradient
        path.add(
            replace(last, point=last.point + step),
            path.log_likelihoods[-1] - last.log_likelihood + float(step @ gradient) / 2,
        )
    elif gradient @ covariance @ gradient > EM.farthest**2:
        raise StepError("EM stopped short of the maximum. Lower tolerance, or use acceleration.")
    steps = 1e-3 * np.minimum(newton.scale_of(complete), np.where(model.bounded, 0.1, np.inf))
    ahead, behind = (
        model.values_at(path.last.point[:, None] + sign * np.diag(steps)) for sign in (1, -1)
    )
    slopes = {
        name: np.subtract(ahead[name], behind[name], dtype=float) / (2 * steps) for name in ahead
    }

    def deviations(matrix: NDArray) -> dict[str, NDArray]:
        return {name: np.asarray(np.sqrt(np.vecdot(x @ matrix, x))) for name, x in slopes.items()}

    errors, if_complete = deviations(covariance), deviations(_inverse(complete))
    return {
        "standard_errors": errors,
        "monte_carlo_errors": deviations(covariance @ noise.of_mean @ covariance) if noise else {},
        "missing_information": float(max(1 - shares[0], 0.0)),
        "missing_by_parameter": {n: 1 - (if_complete[n] / x) ** 2 for n, x in errors.items()},
    }


def _refuse_runaways(model: Incomplete, last: Expectation, covariance: NDArray) -> None:
    """Behind a log or logit link, the likelihood can rise for ever and look flat enough to stop.

    The sign is a huge standard error, one of which away the Q function has not fallen.
    """
    errors, top = np.sqrt(np.diag(covariance)), model.q(last.point, last)[0]
    for axis in np.flatnonzero(errors > 30 * np.abs(last.point)):
        step = covariance[axis] / errors[axis]
        falls = [top - model.q(last.point + sign * step, last)[0] for sign in (1, -1)]
        if not min(np.nan_to_num(falls)) > 1e-3:
            raise StepError(
                f"The likelihood keeps rising as '{model.owners[axis]}' runs off to infinity, as "
                "with separated or wholly censored data. Use objective='map'."
            )


def _inverse(information: NDArray) -> NDArray:
    units = np.outer(*[newton.scale_of(information)] * 2)
    return np.linalg.inv(information * units) * units


def _covariance(model: Incomplete, observed: NDArray, complete: NDArray) -> tuple[NDArray, NDArray]:
    """The observed share of the information in each direction, least first, and its inverse."""
    units = np.outer(*[newton.scale_of(complete)] * 2)
    if not np.isfinite(observed + complete).all():
        raise StepError("The likelihood is not smooth where EM stopped, so it has no curvature.")
    shares, directions = np.linalg.eigh(complete * units)
    if shares[0] > 1e-9:
        shares, directions = linalg.eigh(observed * units, complete * units)
    if shares[0] < EM.least_information:
        flattest = model.owners[np.abs(directions[:, 0]).argmax()]
        raise StepError(
            f"EM stopped where the likelihood has no peak along '{flattest}'. "
            "That parameter is at the edge of its range, or the data do not identify it, or this "
            "is a saddle, such as a start with equal components."
        )
    covariance = _inverse(observed)
    widths = np.sqrt(np.diag(covariance)) * model.bounded
    if widths.max() > EM.edge:
        raise StepError(
            f"The likelihood is greatest with '{model.owners[widths.argmax()]}' at the edge of its "
            "range, where it has no standard error. Simplify the model, or use objective='map'."
        )
    return shares, covariance
