"""What a method may need of a fit, and why some study designs cannot give it."""

import enum


class Need(enum.Enum):
    PROBABILITIES = enum.auto()  # each row has a probability of its own, which can be set beside its outcome
    PREDICTION_ERRORS = enum.auto()  # the coefficients and their covariance say all about that probability
    SEPARATE_ROWS = enum.auto()  # rows can be resampled, left out or given other columns, and the model refitted


_NO_PROBABILITIES = (
    "a matched fit conditions each set's own risk away, so a row has no probability of its own. Use odds_ratios(), "
    "wald_test() or drop1(); predict() gives each row's share of its set"
)
_REFUSALS = {
    ("matched", Need.PROBABILITIES): _NO_PROBABILITIES,
    ("matched", Need.PREDICTION_ERRORS): _NO_PROBABILITIES,
    ("matched", Need.SEPARATE_ROWS): (
        "it takes the rows one at a time, and in a matched fit only whole sets have a likelihood. To check a term's "
        "shape, fit a spline and use drop1(); to check a set, refit with subset="
    ),
    ("absorbed", Need.PREDICTION_ERRORS): (
        "a probability depends on the absorbed effects, which have no standard errors. Use odds_ratios(), or predict() "
        "without intervals; or move the factors before the '|', as C(name)"
    ),
    ("absorbed", Need.SEPARATE_ROWS): (
        "it would treat the absorbed effects as known, though each is estimated from its own few rows. Move the "
        "factors before the '|', as C(name); or, to check a term's shape, fit a spline and use drop1()"
    ),
}


def refusal(design: str | None, need: Need) -> str | None:
    """The reason why this design cannot meet the need, and what to do; or None if it can."""
    return _REFUSALS.get((design or "", need))
