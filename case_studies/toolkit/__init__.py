"""What every study shares: options, the run and its folder, the report, and checks of fit.

Start at ``run.py``, through which a study reads data and fits models, and ``report.py``, which it
returns. ``runner.py`` turns the two into a folder.
"""

from .goodness_of_fit import FitCheck, check_counts, check_measurements, check_residuals
from .model_check import check_model
from .options import DataOptions, SeriesOptions, TableOptions, option
from .plots import COLOURS, axis_label, fit_figure, new_figure
from .referee import add_cross_validation, add_sensitivity
from .report import Report
from .row_checks import at_most, first_bad_row, whole_numbers
from .run import Run
from .runner import Outcome, run_study
from .scales import add_scale_evidence
from .terms import evaluate_terms, posterior_draws
from .wording import (
    as_odds,
    as_probability,
    listed,
    plural,
    preference,
    the_data_prefer,
    with_error,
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
    "add_cross_validation",
    "add_scale_evidence",
    "add_sensitivity",
    "as_odds",
    "as_probability",
    "at_most",
    "axis_label",
    "check_counts",
    "check_measurements",
    "check_model",
    "check_residuals",
    "evaluate_terms",
    "first_bad_row",
    "fit_figure",
    "listed",
    "new_figure",
    "option",
    "plural",
    "posterior_draws",
    "preference",
    "run_study",
    "the_data_prefer",
    "whole_numbers",
    "with_error",
]
