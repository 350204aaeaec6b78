"""Assertions that several test files share."""


def assert_right(result, truth, largest_se=0.03, slack=1e-4):
    """Reliable, precise, and within four standard errors. ``slack`` is the truth's own error."""
    value = result.log_bf if hasattr(result, "log_bf") else result.log_z
    assert result.reliable, result.problems
    assert result.se <= largest_se
    assert abs(value - truth) <= 4 * result.se + slack, (value, result.se, truth)
