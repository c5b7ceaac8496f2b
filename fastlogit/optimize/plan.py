"""Which start, curvature and method to pay for. Everything here is a pure function of a few numbers.

Choices depend on the data alone, never on a clock, so that a fit takes the same path on any number of threads.
A wrong choice costs time and never accuracy: `stopping.py` alone decides when a fit is done.
"""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastlogit.objective.dual_ascent import mean_stiffness
from fastlogit.objective.problem import Problem
from fastlogit.optimize.records import Progress, Settings
from fastlogit.optimize.stopping import FAST_RATE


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
    passes_without_matrix: float = 25  # what a fit takes on a cheaper curvature; correlated columns take more
    passes_to_solve: float = 24  # what conjugate gradients take to confirm a step

    # Curvatures for problems that are too large for a matrix.
    least_memory: int = 2**28  # bytes that one may take, or as much as X if that is more
    border_width: int = 128  # or up to twice that, to take in whole factors
    large_factors: int = 4  # the most that are each solved together with the border
    block_rows_per_column: int = 5
    rows_for_a_variance: int = 40
    class_pairs: float = 6e6  # their programs, and the work in Python of the steps that use them
    eigenvectors_per_cube: float = 0.12
    most_importance: float = 1e4  # a longer row is a wall, which stops one Newton step after another
    block_per_product: float = 0.012  # in single precision
    pair_product: float = 0.5  # for each value of X
    sample_accuracy: float = 0.1  # about how closely a sampled Hessian resembles the whole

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

    working_set_columns: int = 512
    patience: int = 60  # iterations, after which a slow search takes true Newton steps
    slow: int = 12  # iterations that are still to go
    slowest_rate: float = 0.7  # of proximal gradient steps
    near: float = 5e-3  # the decrement from which the rows' curvatures hardly change
    far: float = 0.2  # the sum of the decrements over which a curvature goes out of date


COSTS = Costs()


class Start(enum.Enum):
    """Where a search begins if the caller gives no start."""

    NULL_MODEL = enum.auto()
    SAMPLE = enum.auto()  # the optimum of a sample of the rows
    ROUNDED_COPY = enum.auto()  # that of a 16-bit copy of X
    SINGLE_PRECISION = enum.auto()  # that found with rounded products
    DUAL_ASCENT = enum.auto()
    ROW_SPACE = enum.auto()  # that of a problem with one column for each row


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


class Method(enum.Enum):
    TRUST_REGION = enum.auto()  # SciPy's, on the curvature's Hessian-vector products
    LBFGS = enum.auto()  # SciPy's
    LINE_SEARCH = enum.auto()  # along the curvature's own step
    NEWTON_CG = enum.auto()  # a line search along the true Newton step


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
        memory = max(COSTS.least_memory, 4 * self.n_rows * self.n_columns)
        needed = 4 * self.size * self.n_columns if kind is Kind.PER_CLASS else 16 * self.n_columns**2
        return self.is_smooth and self.n_predictors > 1 and self.is_dense and needed <= memory

    def cost(self, kind: Kind, sample_size: int = 0, again: bool = False) -> float:
        """Of forming a curvature, perhaps `again`. It is infinite for one that does not suit the problem."""
        block_row = self.n_columns**2 * COSTS.block_per_product
        match kind:
            case Kind.DIAGONAL:
                return self.pass_cost
            case Kind.BORDERED if self.suits(kind):
                products = self.n_rows * (self.n_dense + self.entries_per_row) ** 2 / 2
                return 2 * self.pass_cost + products + 4 * COSTS.border_width * self.border_height(COSTS.border_width)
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


class Plan(NamedTuple):
    """What `make_plan` chose for the beginning of a search, and the rules for what it chooses later."""

    shape: Shape
    settings: Settings
    start: Start
    curvature: Kind
    sample_size: int = 0
    renews: bool | None = None  # the curvature: at every step, never, or (None) when that pays

    @property
    def is_precise(self) -> bool:
        """Whether matrices are formed in double precision from the first."""
        return bool(self.renews) or self.shape.size <= COSTS.narrow or not self.shape.is_dense

    @property
    def draws_by_leverage(self) -> bool:
        """Whether a second sample may pay. With few columns, a pass costs little more than drawing it."""
        shape = self.shape
        is_tall = shape.pass_cost > COSTS.long_pass and shape.n_rows > COSTS.leverage_rows_per_parameter * shape.size
        return is_tall and _is_plain(shape) and shape.n_columns >= COSTS.narrow

    def passes_for(self, kind: Kind) -> float:
        """The cost of forming a curvature, in iterations."""
        shape = self.shape
        iteration = shape.pass_cost + COSTS.iteration + COSTS.iteration_per_parameter * shape.size
        return shape.cost(kind, self.sample_size) / iteration

    def is_running_late(self, progress: Progress) -> bool:
        """Whether cheap steps are using up the iterations, so that each must now be a true Newton step."""
        patience = min(self.settings.max_iter / 2, COSTS.patience / (3 if self.shape.has_outliers else 1))
        return not self.settings.rough and progress.n_iterations >= patience and self._is_slow(progress)

    def method(self, kind: Kind, progress: Progress) -> Method:
        # SciPy's methods take neither L1 nor bounds, and judge a step by the objective, which rounding can blur.
        suits_scipy = self.shape.is_smooth and not progress.at_rounding
        solver = self.settings.solver
        if kind is Kind.BY_COLUMN:
            return Method.LINE_SEARCH
        if progress.is_late and self.shape.is_smooth and self.renews is None:
            return Method.NEWTON_CG  # a trust region shrinks at each wall that an outlier makes, and is slow to grow
        if kind.is_matrix:
            if not suits_scipy or (solver == "auto" and self.renews is not None):
                return Method.LINE_SEARCH
            # L-BFGS rescales the model at every step. That helps far from the optimum, and unsettles it nearby.
            prefers_lbfgs = self.settings.rough
        elif suits_scipy:
            prefers_lbfgs = not kind.is_by_class  # their products cost a small part of a pass
        else:
            # Proximal gradient steps cost one pass each. Once the zeros have settled, conjugate gradients are faster.
            # A search on a sample of dense rows ends before they have.
            is_early = progress.decrement > COSTS.near and not progress.is_late and not self.shape.is_smooth
            is_fast = progress.rate < COSTS.slowest_rate or progress.rate == math.inf
            ends_early = self.settings.rough and self.settings.tol > COSTS.near and self.shape.is_dense
            is_enough = ends_early or (is_fast and self._diagonal_suffices(progress))
            is_cheap = is_early and is_enough and kind is Kind.DIAGONAL
            return Method.LINE_SEARCH if is_cheap else Method.NEWTON_CG
        return Method.LBFGS if solver == "lbfgs" or (solver == "auto" and prefers_lbfgs) else Method.TRUST_REGION

    def forcing(self, kind: Kind, progress: Progress) -> float:
        """How far conjugate gradients should shrink the residual of a Newton step (Nocedal and Wright, section 7.1).

        Far from the optimum the quadratic model is poor, so solving it closely is a waste until iterations run short.
        """
        decrement = max(progress.decrement, 1e-300)
        loosest = 0.3 if 3 * progress.n_iterations < self.settings.max_iter else 0.01
        if kind.is_by_class and not progress.is_late:
            return min(max(math.sqrt(decrement), COSTS.sample_accuracy), 0.5)
        if self.shape.is_smooth:
            return min(max(0.5 * math.sqrt(decrement), 0.03), loosest)
        # The duality gap of L1 is of first order, so it closes at a decrement well below the square of `tol`.
        return min(max(10 * decrement, 1e-3 * self.settings.tol**2 / decrement), loosest)

    def renewal(self, kind: Kind, progress: Progress, is_damped: bool) -> Kind | None:
        """The curvature to form after a step, if one should save more passes than it costs."""
        if self.renews is not None:
            return kind if self.renews else None
        if kind.is_matrix:
            return self._renewal_of_matrix(kind, progress, is_damped)
        if kind.is_by_class:
            return self._renewal_by_class(kind, progress)
        if self.shape.suits(Kind.BY_COLUMN) and not self._diagonal_suffices(progress):
            return Kind.BY_COLUMN
        # Once as much has been spent without a better curvature as it costs, buying it at most doubles the best time.
        for better in Kind.SAMPLE_MATRIX if self.sample_size else Kind.MATRIX, Kind.BORDERED, Kind.EIGENBASIS:
            if better.is_by_class and self.shape.has_outliers and not progress.is_late:
                continue  # its products must be exact ones
            if better is not kind and self._is_slow(progress) and progress.n_passes > self.passes_for(better):
                return better
        # Forming it again restarts L-BFGS, so that waits until progress is slow.
        due = max(COSTS.slow / 3 if is_damped else COSTS.slow, 3 * self.passes_for(kind))
        # Rare columns can lose their curvature over a short distance, so in the end it is formed again regardless.
        if progress.distance < COSTS.far or progress.decrement <= self.settings.tol:
            due *= 3
        return kind if progress.passes_on_curvature >= due and self._is_slow(progress) else None

    def _renewal_by_class(self, kind: Kind, progress: Progress) -> Kind | None:
        shape = self.shape
        if self._is_slow(progress) and progress.n_passes > 4 * self.passes_for(Kind.MATRIX) and not self.settings.rough:
            return Kind.MATRIX
        product = COSTS.pair_product * shape.n_rows * shape.n_columns
        last_step = product * progress.passes_in_step
        # Whole blocks save about half the products of the steps to come, each of which gains nearly a digit.
        saved = 0.6 * last_step * (self._steps_left(progress, 0.15) + 1)
        if kind is Kind.EIGENBASIS and saved > shape.cost(Kind.PER_CLASS) and progress.decrement < COSTS.far:
            return Kind.PER_CLASS
        is_due = product * progress.passes_on_curvature > shape.cost(kind, again=True)
        return kind if is_due and progress.distance > COSTS.far else None

    def _renewal_of_matrix(self, kind: Kind, progress: Progress, is_damped: bool) -> Kind | None:
        affordable = 4 * progress.passes_on_curvature  # so that matrices take a bounded share of the time
        exact = self.passes_for(Kind.MATRIX)
        if progress.is_late:
            return Kind.MATRIX if exact < affordable or not self.shape.is_smooth else None
        if is_damped and progress.decrement < COSTS.far / 4 and exact < COSTS.passes_without_matrix:
            return Kind.MATRIX  # it will be needed before the end anyway
        # If the point has moved far, the fault may be the point's and not the sample's; but not twice running.
        moved = (
            progress.distance > min(progress.rate, COSTS.far) and progress.decrement < 0.8 * progress.first_decrement
        )
        fresh = kind if moved else Kind.MATRIX
        # With a fresh matrix, a step shrinks the decrement by about the decrement itself, or by a sample's noise.
        noise = math.sqrt(2 * self.shape.size / self.sample_size) if fresh is Kind.SAMPLE_MATRIX else 0.0
        fresh_rate = max(noise, 0.5 * min(progress.decrement, 1))
        saved = self._steps_left(progress, progress.rate) - self._steps_left(progress, fresh_rate)
        return fresh if min(saved, affordable) > self.passes_for(fresh) else None

    def confirmation(self, kind: Kind, progress: Progress) -> Kind | None:
        """The curvature to form when this one cannot be believed. None says to solve for the true step instead."""
        if self.renews is not None:
            return kind
        if kind.is_matrix and not self.shape.is_smooth:
            return Kind.MATRIX
        budget = max(COSTS.passes_to_solve, 2 * progress.n_passes)
        return Kind.MATRIX if self.passes_for(Kind.MATRIX) < budget else None

    def _diagonal_suffices(self, progress: Progress) -> bool:
        """Under L1 or bounds. A decrement above 1 promises a gain that no objective has to give."""
        return max(progress.first_decrement, progress.decrement) < 1 and progress.passes_in_step < COSTS.slow

    def _steps_left(self, progress: Progress, rate: float) -> float:
        """Until the decrement reaches the tolerance, if each step multiplies it by `rate`."""
        remaining = min(self.settings.tol / max(progress.decrement, 1e-300), 1)
        return math.ceil(math.log(remaining) / math.log(min(max(rate, 1e-9), 0.95)))

    def _is_slow(self, progress: Progress) -> bool:
        """A search that goes on below its tolerance is waiting for a proof, which may be far off."""
        is_waiting = progress.decrement <= self.settings.tol and progress.rate > FAST_RATE
        return is_waiting or self._steps_left(progress, progress.rate) > COSTS.slow


def make_plan(shape: Shape, settings: Settings, sample_size: int | None = None) -> Plan:
    """`sample_size` is that of a sample that has been drawn, or zero if none could be."""
    if settings.exact:
        return Plan(shape, settings, Start.NULL_MODEL, Kind.INFORMATION, renews=True)
    if shape.is_tiny:
        return Plan(shape, settings, Start.NULL_MODEL, Kind.MATRIX, renews=True)
    if sample_size is None:
        sample_size = _sample_size(shape, settings.tol)
    plan = Plan(shape, settings, _start(shape, settings, sample_size), Kind.DIAGONAL, sample_size)
    if shape.hessian_is_free:
        return plan._replace(curvature=Kind.MATRIX, renews=True)
    if sample_size:
        matrix = Kind.SAMPLE_MATRIX
        # It brings a start too. Dense columns are correlated, and with one predictor only a matrix helps with that.
        passes = plan.passes_for(matrix) / (4 if _is_plain(shape) else 2)
    else:
        # Without a sample to start from, the point travels far, and the matrix must be formed more than once.
        matrix = Kind.MATRIX
        passes = plan.passes_for(matrix) * (3 if 2 * shape.n_rows < COSTS.sample_rows_per_parameter * shape.size else 2)
    if passes <= COSTS.passes_without_matrix:
        return plan._replace(curvature=matrix)
    # Where neither is clearly cheap, the diagonal begins, and `renewal` buys one once it has cost as much.
    is_brief = settings.rough and shape.pass_cost < COSTS.long_pass / 2  # as on a sample
    if plan.passes_for(Kind.EIGENBASIS) < 2 * COSTS.passes_without_matrix < passes and not (
        is_brief or shape.has_outliers
    ):
        start = Start.SINGLE_PRECISION if shape.pass_cost > COSTS.long_pass and not settings.rough else Start.NULL_MODEL
        return Plan(shape, settings, plan.start if plan.start is Start.ROW_SPACE else start, Kind.EIGENBASIS)
    # Dual ascent runs on one thread. It pays where the work on the parameters, which does too, is heavy.
    if shape.stiffness and COSTS.iteration_per_parameter * shape.size > shape.pass_cost / 3:
        return plan._replace(start=Start.DUAL_ASCENT)
    return plan._replace(curvature=Kind.BORDERED) if plan.passes_for(Kind.BORDERED) < COSTS.slow else plan


def proximal_forcing(decrement: float, gap: float) -> float:
    """As `Plan.forcing`, for coordinate descent. It need only close the duality `gap`, which is in allowed gaps."""
    return max(min(max(10 * decrement, 0.02), 0.3), 0.3 / max(gap, 1e-300))


def uses_working_sets(shape: Shape) -> bool:
    return shape.has_l1 and shape.n_columns > COSTS.working_set_columns and not shape.hessian_is_free


def _is_plain(shape: Shape) -> bool:
    return shape.n_predictors == 1 and shape.is_smooth and shape.is_dense and shape.in_memory


def _start(shape: Shape, settings: Settings, sample_size: int) -> Start:
    if not settings.rough:
        has_few_rows = shape.n_rows < COSTS.rounded_rows_per_parameter * shape.size
        # The rows' products take n * n * p operations. The passes that they save take a multiple of n * p.
        is_wide = shape.n_columns >= max(shape.n_rows**2 / COSTS.passes_without_matrix, COSTS.row_space_rows / 2)
        if is_wide and shape.n_rows <= COSTS.row_space_rows and shape.is_smooth and shape.is_dense:
            return Start.ROW_SPACE
        if _is_plain(shape) and shape.pass_cost > COSTS.long_pass and has_few_rows:
            return Start.ROUNDED_COPY
    return Start.SAMPLE if sample_size else Start.NULL_MODEL


def _sample_size(shape: Shape, tol: float) -> int:
    """The size that makes the fit cheapest, or zero if no sample is worth its cost.

    With r = sqrt(parameters / sample size), the sample's optimum has a relative decrement near r, and each pass
    that uses its curvature shrinks that by about r.
    """
    least = max(COSTS.sample_rows_per_parameter * shape.size, COSTS.least_sample)
    if not shape.in_memory:
        return least  # a source has only the one that its first read kept
    if least > shape.n_rows // 2:
        return 0
    if not (shape.is_dense or COSTS.quick_matrix < shape.matrix_cost(shape.n_rows) < math.inf):
        return 0
    most = max(least, shape.n_rows // COSTS.rows_per_sample_row)
    sizes = least * (1.5 * most / least) ** np.linspace(0, 1)  # the model has a margin, so a little less may do
    margin = 0.7 if shape.n_predictors == 1 else 0.3  # with several classes the rate is less sure
    # The stopping rule is stricter on a sample that is a tiny share of the rows.
    target = np.minimum(margin * tol, sizes / (400 * shape.n_rows))
    rate = 1.2 * np.sqrt(shape.size / sizes)
    passes = np.maximum(np.ceil(np.log(target) / np.log(rate)), 2)
    passes += (COSTS.passes_over_sample + shape.hessian_cost / shape.pass_cost) * sizes / shape.n_rows
    return min(int(sizes[passes.argmin()]), most)
