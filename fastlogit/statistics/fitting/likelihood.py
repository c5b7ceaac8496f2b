"""The likelihood that a study's design calls for. This one is for rows that are fitted each by itself."""

from typing import NamedTuple

import numpy as np

from fastlogit.objective.rows import Rows
from fastlogit.optimize.exact import ExactFit
from fastlogit.statistics.fitting.estimate import estimate
from fastlogit.statistics.inputs.fixed_effects import FixedEffects
from fastlogit.statistics.inputs.sampling import Sampling


class Scores(NamedTuple):
    """Independent rows whose scores at `theta` are those of a fit, for its robust covariance."""

    rows: Rows
    theta: np.ndarray
    sampling: Sampling | None  # None for rows in batches that have clusters, which each batch then gives


class Likelihood:
    """It keeps programs and their buffers, so one thread at a time may use it."""

    def __init__(self, rows: Rows, intercept: bool, sampling: Sampling | None, firth: bool = False) -> None:
        self.rows = rows  # as the optimizer sees them. Their parameters are the fit's
        self.intercept = intercept
        self.sampling = sampling
        self.firth = firth

    def estimate(self, columns: np.ndarray) -> ExactFit:
        """Fit the given columns, with the others' coefficients at zero."""
        return estimate(self.rows, columns, self.intercept, self.firth)

    def scores(self, found: ExactFit) -> Scores:
        """`found` is the last that `estimate` gave."""
        return Scores(self.rows, found.theta, self.sampling)

    def effects(self, found: ExactFit) -> FixedEffects | None:
        """Those of any absorbed factors."""
        return None
