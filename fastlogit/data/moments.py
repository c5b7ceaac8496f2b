"""The columns' weighted means and variances, over the values that are not missing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis, Design
from fastlogit.data.gaps import Gaps
from fastlogit.data.matrix import stored_array
from fastlogit.data.vectors import read
from fastlogit.kernels.program import ONES, Program

_FEW_VALUES = 2**15  # up to here, NumPy adds them before a program could be built
_ROUNDING_OF_WEIGHTS = 1e-13  # relative to their total
# A standard deviation below this share of the mean is rounding error. Sparse columns are centred only afterwards.
_ROUNDING_IF_DENSE = 1e-15
_ROUNDING_IF_SPARSE = 2e-7


class Moments(NamedTuple):
    """Each array has a value for each design column. A column with no values has a mean of zero."""

    total: float  # the weight of all the rows
    means: np.ndarray
    squares: np.ndarray  # the weighted sum of squared distances from the mean, or zero if it was not measured
    missing: np.ndarray  # the weight of the rows with no value
    has_gaps: bool  # perhaps only in rows with no weight

    @property
    def observed(self) -> np.ndarray:
        """The weight of the rows with a value."""
        observed = self.total - self.missing
        return np.where(observed > _ROUNDING_OF_WEIGHTS * self.total, observed, 0.0)

    def gaps(self) -> Gaps:
        """A missing value takes its column's mean, and each column that has one gets an indicator."""
        return Gaps(self.means, np.flatnonzero(self.missing).tolist())

    def scales(self, is_dense: np.ndarray) -> np.ndarray:
        """Each column's standard deviation, or 1 if it is constant."""
        deviations = np.sqrt(self.squares / self.total)
        rounding = np.where(is_dense, _ROUNDING_IF_DENSE, _ROUNDING_IF_SPARSE) * np.abs(self.means)
        return np.where(deviations > rounding, deviations, 1.0)

    def merged(self, later: "Moments") -> "Moments":
        """The moments of two batches together."""
        share = _ratio(later.observed, self.observed + later.observed)
        with np.errstate(all="ignore"):  # the fit explains values that are too large
            shift = later.means - self.means
            means = self.means + share * shift
            squares = self.squares + later.squares + self.observed * share * shift**2
        has_gaps = self.has_gaps or later.has_gaps
        return Moments(self.total + later.total, means, squares, self.missing + later.missing, has_gaps)


def add_column_sums(program: Program, design: Design, weights: np.ndarray | None) -> Callable[[], np.ndarray]:
    """Add the stages that find each column's weighted sum. Call the result after the run."""
    sums = design.accumulate(program, ONES if weights is None else read(program, weights), 1)
    return lambda: sums()[:, 0].copy()


def column_sums(design: Design, weights: np.ndarray | None, n_threads: int) -> np.ndarray:
    """Each column's weighted sum."""
    is_small = weights is None and design.n_rows * design.n_columns <= _FEW_VALUES
    if is_small and (values := stored_array(design)) is not None:
        return np.einsum("ij->j", values, dtype=np.float64)
    program = design.program(1, 0)
    sums = add_column_sums(program, design, weights)
    program.run(n_threads)
    return sums()


def total_weight(design: Design, weights: np.ndarray | None) -> float:
    if weights is None:
        return float(design.n_rows)
    with np.errstate(over="ignore"):
        return float(weights.sum(dtype=np.float64))


def measure(design: Design, weights: np.ndarray | None, n_threads: int, with_squares: bool) -> Moments:
    """The moments of the design's columns. Infinity is an error."""
    total = total_weight(design, weights)
    if not np.isfinite(total):
        raise ValueError("The weights are too large to add up.")
    zeros = np.zeros(design.n_columns)
    sums = column_sums(design, weights, n_threads)
    with_gaps = np.flatnonzero(~np.isfinite(sums)).tolist()
    missing = zeros
    if with_gaps:
        filled = Gaps(zeros, with_gaps).applied_to(design, n_threads)
        sums, flagged_weights = np.split(column_sums(filled, weights, n_threads), [design.n_columns])
        if not np.isfinite(sums).all():
            filled.check_finite(n_threads)
            raise ValueError("X or the weights hold values that are too large to add up. Change their units.")
        missing = zeros.copy()
        missing[with_gaps] = flagged_weights
    moments = Moments(total, zeros, zeros, missing, bool(with_gaps))
    observed = moments.observed
    means = _ratio(sums, observed)
    if not (with_squares or with_gaps):
        return moments._replace(means=means)
    # A second pass, around those means, keeps the digits of the variance. It also makes the mean of a constant
    # column exact, so that the column is still constant once it is filled.
    filled = Gaps(means, []).applied_to(design, n_threads) if with_gaps else design
    program = filled.program(1, 0)
    row_weights = ONES if weights is None else read(program, weights)
    pending = filled.moments(program, Basis(means, np.ones(len(means))), row_weights, 1)
    program.run(n_threads)
    with np.errstate(all="ignore"):
        linear, squares = pending()[:, :, 0]
        correction = _ratio(linear, observed)
        return moments._replace(means=means + correction, squares=np.maximum(squares - linear * correction, 0))


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0)
