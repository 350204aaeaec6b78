"""What every study shares: options, the run and its folder, the report, and checks of fit.

Start at ``run.py``, through which a study reads data and fits models, and ``report.py``, which it
returns. ``runner.py`` turns the two into a folder.
"""

from ...data.row_checks import at_most, first_bad_row, whole_numbers
from ...evidence.ratio import preference, strength_of
from ...evidence.referee.model_check import check_model
from ...evidence.referee.residuals import (
    FitCheck,
    check_counts,
    check_measurements,
    check_residuals,
    deviance_residuals,
)
from ...evidence.result import with_error
from .as_fitted import ranked, scale_of, the_choice, variables_of
from .classes import add_class_scores, check_classes
from .goodness_of_fit import binomial_residuals, check_curve
from .occam import add_occam_factors
from .options import DataOptions, SeriesOptions, TableOptions, comma_separated, option
from .pictures import gallery, long_axis, worst_misfit
from .plots import COLOURS, axis_label, fit_figure, legend_above, new_figure
from .referee import add_cross_validation, add_sensitivity
from .report import Report
from .run import Run
from .runner import Outcome, run_study
from .scales import add_scale_evidence
from .terms import evaluate_terms, posterior_draws, row_log_likelihoods
from .wording import (
    as_odds,
    as_probability,
    listed,
    plural,
    the_data_prefer,
)

__all__ = [
    "COLOURS",
    "DataOptions",
    "FitCheck",
    "Outcome",
    "Report",
    "Run",
    "SeriesOptions",
    "TableOptions",
    "add_class_scores",
    "add_cross_validation",
    "add_occam_factors",
    "add_scale_evidence",
    "add_sensitivity",
    "as_odds",
    "as_probability",
    "at_most",
    "axis_label",
    "binomial_residuals",
    "check_classes",
    "check_counts",
    "check_curve",
    "check_measurements",
    "check_model",
    "check_residuals",
    "comma_separated",
    "deviance_residuals",
    "evaluate_terms",
    "first_bad_row",
    "fit_figure",
    "gallery",
    "legend_above",
    "listed",
    "long_axis",
    "new_figure",
    "option",
    "plural",
    "posterior_draws",
    "preference",
    "ranked",
    "row_log_likelihoods",
    "run_study",
    "scale_of",
    "strength_of",
    "the_choice",
    "the_data_prefer",
    "variables_of",
    "whole_numbers",
    "with_error",
    "worst_misfit",
]
