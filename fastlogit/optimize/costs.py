"""The cost model: every cost constant in one table, and what each curvature costs on a problem of some shape."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastlogit.objective.dual_ascent import mean_stiffness
from fastlogit.objective.problem import Problem


@dataclass
class Costs:
    """The cost model. Times are rough nanoseconds on one core, and a pass is one read of all the rows."""

    # One iteration, beyond its pass.
    iteration: float = 1.5e5
    iteration_per_parameter: float = 40

    # A matrix, beyond the rows' products.
    matrix_per_entry: float = 10
    factor_per_cube: float = 0.01
    largest_matrix: int = 4096  # parameters
    tiny_matrix: float = 5e5  # so cheap that it is formed at every step
    quick_matrix: float = 3e7  # so cheap that no sample of sparse rows, which misses rare levels, is worth drawing
    narrow: int = 16  # parameters, up to which single precision saves nothing
    passes_without_matrix: float = 25  # what a fit, or confirming a step, takes on a cheaper curvature
    matrix_share: float = 4  # the most that may be spent on matrices, for each pass that uses one

    # Curvatures for problems that are too large for a matrix.
    least_memory: int = 2**28  # bytes that one may take, or as much as X if that is more
    border_width: int = 128  # or up to twice that, to take in whole factors
    border_per_entry: float = 4  # of its products with the other columns
    large_factors: int = 4  # the most that are each solved together with the border
    block_rows_per_column: int = 5
    rows_for_a_variance: int = 40
    class_pairs: float = 6e6  # their programs, and the work in Python of the steps that use them
    eigenvectors_per_cube: float = 0.12
    most_importance: float = 1e4  # a longer row is an outlier, which stops one Newton step after another
    block_per_product: float = 0.012  # in single precision
    pair_product: float = 0.5  # for each value of X
    saved_by_blocks: float = 0.6  # the share of those products that whole blocks save
    rate_by_class: float = 0.15  # what a step on those products multiplies the decrement by
    cached_sweep: float = 1.6e7  # the longest pass over sparse rows that stay in cache for dual ascent,
    cached_sweep_gain: float = 3  # which is then this many times as worthwhile

    # A sample of the rows.
    least_sample: int = 4000
    sample_rows_per_parameter: int = 16
    rows_per_sample_row: int = 12
    passes_over_sample: float = 14  # with the cost of copying it

    # Starts that make a copy. They pay only where X does not stay in cache.
    long_pass: float = 4e6
    rounded_rows_per_parameter: int = 600  # with more, a sample stands in for the rows
    leverage_rows_per_parameter: int = 1600
    row_space_rows: int = 400

    # How a search is going.
    working_set_columns: int = 512
    patience: int = 60  # iterations, after which a slow search takes true Newton steps
    slow: int = 12  # iterations that are still to go
    slowest_rate: float = 0.7  # of proximal gradient steps
    reluctance: float = 3  # the factor by which a doubtful saving must exceed its cost
    near: float = 5e-3  # the decrement from which the rows' curvatures hardly change
    far: float = 0.2  # the sum of the decrements over which a curvature goes out of date

    # How far an inner solver shrinks the residual of a Newton step.
    loosest_forcing: float = 0.3
    sampled_forcing: float = 0.1  # about how closely a sampled Hessian resembles the whole
    tightest_forcing: float = 0.025


COSTS = Costs()


class Kind(enum.Enum):
    """The curvatures. `curvature/forming.py` maps each to its class."""

    DIAGONAL = enum.auto()
    BORDERED = enum.auto()
    BY_COLUMN = enum.auto()  # X's own columns, for coordinate descent
    EIGENBASIS = enum.auto()
    PER_CLASS = enum.auto()
    SAMPLE_MATRIX = enum.auto()
    MATRIX = enum.auto()
    INFORMATION = enum.auto()  # the matrix as inference needs it: undamped, and factored in order
    ABSORBING = enum.auto()  # for a panel's coefficients and effects

    @property
    def is_matrix(self) -> bool:
        return self in (Kind.SAMPLE_MATRIX, Kind.MATRIX, Kind.INFORMATION, Kind.ABSORBING)

    @property
    def is_by_class(self) -> bool:
        return self in (Kind.EIGENBASIS, Kind.PER_CLASS)


class Shape(NamedTuple):
    """All that a plan knows of a problem."""

    n_rows: int
    n_columns: int
    n_predictors: int
    size: int  # parameters
    pass_cost: float
    hessian_cost: float
    n_dense: int  # columns
    entries_per_row: float = 0.0  # in sparse columns
    stiffness: float = 0.0  # of a row in dual ascent, or zero if that does not apply
    is_binomial: bool = True
    is_smooth: bool = True
    has_l1: bool = False
    in_memory: bool = True
    has_outliers: bool = False  # known only where a curvature by class is in question
    hessian_is_free: bool = False  # beside the cost of reading the rows

    @classmethod
    def of(cls, problem: Problem) -> "Shape":
        rows = problem.rows
        return cls(
            n_rows=rows.n_rows,
            n_columns=rows.n_columns,
            n_predictors=problem.family.k,
            size=problem.size,
            pass_cost=rows.pass_cost,
            hessian_cost=rows.hessian_cost,
            n_dense=int(np.count_nonzero(rows.is_dense)),
            entries_per_row=rows.entries_per_row,
            stiffness=mean_stiffness(problem),
            is_binomial=problem.family.n_intercepts == 1 and not problem.family.has_thresholds,
            is_smooth=problem.penalty.smooth,
            has_l1=not problem.penalty.smooth and bool(problem.penalty.l1.any()),
            in_memory=not rows.is_sharded,
            hessian_is_free=rows.hessian_is_free,
        )

    @property
    def is_dense(self) -> bool:
        return self.n_dense == self.n_columns

    @property
    def is_plain(self) -> bool:
        """Whether it has one predictor, a smooth penalty, and dense rows in memory."""
        return self.n_predictors == 1 and self.is_smooth and self.is_dense and self.in_memory

    def matrix_cost(self, n_rows: int) -> float:
        """Of forming a matrix from this many of the rows, and factoring it."""
        if self.size > COSTS.largest_matrix:
            return math.inf
        factoring = self.size**2 * (COSTS.matrix_per_entry + COSTS.factor_per_cube * self.size)
        return self.hessian_cost * n_rows / self.n_rows + factoring

    def border_height(self, width: int) -> int:
        """The columns whose products with a border are kept. Applying them costs less than a pass."""
        n_products = int(min(self.pass_cost / 2, COSTS.least_memory / 32))  # threads hold copies
        return min(max(n_products // width, width), self.n_columns)

    def suits(self, kind: Kind) -> bool:
        """Whether a curvature that is neither a matrix nor the diagonal is for such a problem, and fits in memory."""
        if not self.in_memory:
            return False
        if kind is Kind.BY_COLUMN:
            return self.has_l1 and self.is_binomial and self.n_dense < self.entries_per_row and self.n_rows < 2**31
        if kind is Kind.BORDERED:
            return self.is_smooth and self.n_predictors == 1 and self.n_dense < min(self.n_columns, COSTS.border_width)
        # In columns of float32 values, as X may be. The eigenvectors are kept twice, in float64.
        needed = self.size if kind is Kind.PER_CLASS else 4 * self.n_columns
        is_affordable = needed <= self.n_rows or 4 * needed * self.n_columns <= COSTS.least_memory
        return self.is_smooth and self.n_predictors > 1 and self.is_dense and is_affordable

    def cost(self, kind: Kind, sample_size: int = 0, again: bool = False) -> float:
        """Of forming a curvature, perhaps `again`. It is infinite for one that does not suit the problem."""
        block_row = self.n_columns**2 * COSTS.block_per_product
        match kind:
            case Kind.DIAGONAL:
                return self.pass_cost
            case Kind.BORDERED if self.suits(kind):
                products = self.n_rows * (self.n_dense + self.entries_per_row) ** 2 / 2
                entries = COSTS.border_width * self.border_height(COSTS.border_width)
                return 2 * self.pass_cost + products + COSTS.border_per_entry * entries
            case Kind.EIGENBASIS if self.suits(kind):
                once = 0 if again else COSTS.class_pairs + COSTS.eigenvectors_per_cube * self.n_columns**3
                return once + 3 * self.n_predictors * COSTS.rows_for_a_variance * block_row
            case Kind.PER_CLASS if self.suits(kind):
                return self.size * (COSTS.block_rows_per_column + 2) * block_row
            case Kind.SAMPLE_MATRIX if sample_size:
                return self.matrix_cost(sample_size)
            case Kind.MATRIX:
                return self.matrix_cost(self.n_rows)
        return math.inf

    @property
    def is_tiny(self) -> bool:
        return self.in_memory and self.matrix_cost(self.n_rows) < COSTS.tiny_matrix
