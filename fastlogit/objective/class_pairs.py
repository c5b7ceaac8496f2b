"""A cheap stand-in for the Hessian of a multinomial model on dense columns.

A row adds x x' times diag(p) - p p' to the Hessian, and that matrix is the sum over pairs of classes a, b of
p_a p_b (e_a - e_b) (e_a - e_b)'. Once a fit is under way, few classes of a row have much probability. So each
evaluation keeps a few for each row, by importance sampling. A product with their Hessian then costs a small part of a
pass. Gradients still come from every class, so the optimum is unchanged.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis, Design
from fastlogit.data.matrix import as_matrix
from fastlogit.data.sampling import draw
from fastlogit.kernels import pairs
from fastlogit.kernels.program import ONES, START, Program, aligned_zeros, by_row
from fastlogit.kernels.simd import LANES, padded
from fastlogit.objective.multinomial import MultinomialTerms

_DRAWS_PER_PARAMETER = 30  # Newton's method then gains about a digit a step
_MOST_DRAWS_PER_ROW = 24
_NARROWEST = 8
_WIDEST = 96
_TYPICAL_ROWS = 256
_ORDINARY_LENGTH = 10  # squared, in those of a typical row
_MOST_DAMPING = 0.2


class ClassSample(NamedTuple):
    """Rows drawn for each class in turn, by their curvature in that class."""

    rows: np.ndarray
    weights: np.ndarray  # the curvature that each stands for
    starts: np.ndarray  # where each class's rows begin


class ClassPairs:
    """It adds a stage to the program of `terms`, and describes the point at which that last ran."""

    def __init__(
        self, design: Design, terms: MultinomialTerms, importance: np.ndarray, mean_weight: float, n_threads: int
    ) -> None:
        self.design = design
        self.k = terms.family.k
        self.mean_weight = mean_weight
        self.n_threads = n_threads
        self.size = padded(design.n_columns + 1, 2 * LANES)  # of a class's row: its coefficients, then its intercept
        self._width = min(terms.k_stride + 1, _WIDEST, max(design.n_columns // 4, _NARROWEST))  # less memory than X
        self._counts = np.zeros(design.n_rows, np.uint8)
        self._classes = np.zeros((design.n_rows, self._width), np.uint16)
        self._shares = np.zeros((design.n_rows, self._width), np.float32)
        self._n_draws = min(_DRAWS_PER_PARAMETER * self.k * design.n_columns, _MOST_DRAWS_PER_ROW * design.n_rows)
        self._settings = np.array([self._n_draws / design.n_rows / 4, 1 / mean_weight, _MOST_DAMPING, 0])
        self._importance = importance
        self._evaluation = terms.program
        self._mass = terms.program.sums()
        inputs = terms.mean, terms.others, terms.best, terms.block.y, terms.block.weights
        rates = by_row(self._importance), self._settings
        terms.program.add(pairs.draw, START, terms.k_stride, *inputs, *rates, self._width, *self._sample(), self._mass)

    def _sample(self) -> tuple:
        return by_row(self._counts), by_row(self._classes), by_row(self._shares)

    def set_next_rate(self, like: "ClassPairs | None" = None) -> float:
        """As the fit improves, less probability is left to the other classes, and that is drawn more often.

        Return the factor by which the rate has risen.
        """
        like = like or self
        before = self._settings[0]
        self._n_draws = like._n_draws
        self._settings[0] = self._n_draws / max(like._evaluation[like._mass][0], 1e-30)
        self._settings[2] = like._settings[2]
        self._settings[3] = like._settings[3] + self.design.n_rows  # or one sample's errors would slow every step
        return self._settings[0] / before

    def draw_more(self) -> None:
        """Under a weak penalty an unlikely class can still hold much of a rare column's curvature."""
        self._n_draws *= 4

    def set_next_damping(self, decrement: float) -> None:
        """A row whose own class has almost no probability pulls hard and has no curvature, so Newton overshoots.

        Its own class is therefore given some of the likeliest one's probability. That fades as the fit converges.
        """
        self._settings[2] = _MOST_DAMPING * min(decrement, 1)

    def product(self, basis: Basis) -> Callable[[np.ndarray | None], np.ndarray]:
        """A function that multiplies a direction in `basis`, of shape (columns + 1, classes), by the loss's Hessian.

        Given None, it returns each class's curvature-weighted sums of the columns, and of ones.
        """
        direction = aligned_zeros(self.k, self.size, np.float32)
        programs = {True: self._program(basis, direction), False: self._program(basis, None)}
        n_columns = self.design.n_columns
        order = self.design.order
        places = slice(n_columns + 1) if order is None else np.append(np.argsort(order), n_columns)

        def multiply(values: np.ndarray | None) -> np.ndarray:
            unit = 1.0
            if values is not None:
                unit = float(np.linalg.norm(values)) or 1.0  # single precision has little range
                direction[:, places] = values.T / unit
            program, sums = programs[values is not None]
            program.run(self.n_threads)
            found = program[sums].reshape(self.k, self.size)[:, places].T
            return np.multiply(found, unit * self.mean_weight, dtype=np.float64, order="C")

        return multiply

    def _program(self, basis: Basis, direction: np.ndarray | None) -> tuple:
        pairs_per_row = min(self._n_draws / self.design.n_rows, self.k) / 2
        program = Program(self.design.n_rows, self.size * (0.1 + 0.07 * pairs_per_row), 16, np.float32)
        tile, stride = self.design.tile(program, basis, ONES, np.float32)
        sums = program.sums(self.k * self.size)
        slopes = program.scratch(0, np.float32, extra=self._width)
        program.add(pairs.product, tile, stride, self.size, self._width, *self._sample(), direction, slopes, sums)
        return program, sums

    def rows_by_class(self, count: int, totals: np.ndarray) -> ClassSample:
        """About `count` rows for each class, given the classes' total curvatures."""
        curvatures = np.empty(self._shares.shape, np.float32)
        program = Program(len(curvatures), self._width)
        inputs = self._width, by_row(self._counts), by_row(self._shares), by_row(self._importance)
        program.add(pairs.curvatures, *inputs, by_row(curvatures))
        program.run(self.n_threads)
        rates = count * self.mean_weight / np.maximum(totals, 1e-100 * self.mean_weight)
        drawn = draw(self._classes.ravel(), curvatures.ravel(), rates, self.n_threads)
        order = np.argsort(drawn.y.astype(np.uint16), kind="stable")
        rows = drawn.rows[order] // self._width
        weights = drawn.weights[order] / self._importance[rows] * self.mean_weight
        return ClassSample(rows, weights, np.searchsorted(drawn.y[order], np.arange(self.k + 1)))

    def values(self, rows: np.ndarray, basis: Basis) -> np.ndarray:
        """Those rows of X in `basis`, in single precision."""
        return as_matrix(self.design.take(rows, 1), 1, basis, np.float32)


def row_importance(design: Design, n_threads: int) -> np.ndarray:
    """How much more often than its probabilities suggest each row must be drawn.

    A row's curvature grows with its squared length, so an outlier can hold most of it with next to no probability.
    Lengths are in the units of the columns' spreads among typical rows.
    """
    zeros = np.zeros(design.n_columns)
    some = np.arange(0, design.n_rows, 1 + design.n_rows // _TYPICAL_ROWS)
    values = np.sort(as_matrix(design.take(some, 1), 1).astype(np.float64), axis=0)
    low, middle, high = values[np.array([0.02, 0.5, 0.98]).dot(len(some) - 1).round().astype(int)]
    spread = (high - low) / 4  # of a bell curve, the standard deviation
    # A column that is mostly constant, such as a picture's corner, would make too many rows long.
    is_varied = (values[len(some) // 4] < values[3 * len(some) // 4]) & (spread > 0)
    scale = np.divide(1, spread, out=zeros, where=is_varied)
    importance = np.empty(design.n_rows)
    program = Program(design.n_rows, design.row_cost, 16)
    tile, stride = design.tile(program, Basis(middle, scale), ONES, np.float32)
    ordinary = np.array([_ORDINARY_LENGTH * (1.0 + np.count_nonzero(scale))])
    size = padded(design.n_columns + 1, 2 * LANES)
    program.add(pairs.importance, tile, stride, size, ordinary, by_row(importance))
    program.run(n_threads)
    return np.nan_to_num(importance, nan=1.0)  # the first evaluation will name a column with NaN
