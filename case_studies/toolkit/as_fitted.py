"""What a report reads from the models that ran, so that it follows an edit to them."""

from collections.abc import Mapping

from ...evidence import Evidence, bayes_factor
from ...evidence.result import with_error
from .wording import the_data_prefer


def variables_of(fit: Evidence, ndim: int) -> list[str]:
    """The names of a fit's free variables that have ``ndim`` axes, in the model's order."""
    return [name for name, x in fit.compiled().graph.free.items() if x.ndim == ndim]


def scale_of(fit: Evidence) -> str | None:
    """The name of the first positive scalar: in a model of an image, the scale of its prior."""
    return next((x for x in variables_of(fit, 0) if fit.idata["posterior"][x].min() > 0), None)


def ranked[Key](fits: Mapping[Key, Evidence]) -> list[Key]:
    """The keys, from the highest evidence to the lowest."""
    return sorted(fits, key=lambda key: -fits[key].log_z)


def the_choice(fits: Mapping[str, Evidence]) -> str:
    """A sentence on the best two of some fits, whose keys say what they are."""
    best, second, *_ = ranked(fits)
    lead = bayes_factor(fits[best], fits[second])
    choice = the_data_prefer(best, second, lead.log_bf, lead.se)
    return f"{choice} (log Bayes factor {with_error(lead.log_bf, lead.se)})."
