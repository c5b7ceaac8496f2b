"""Which start, curvature and method to pay for. Everything here is a pure function of a few numbers.

Choices depend on the data alone, never on a clock, so that a fit takes the same path on any number of threads.
A wrong choice costs time and never accuracy: `stopping.py` alone decides when a fit is done.
"""

import enum
import math
from typing import NamedTuple

import numpy as np

from fastlogit.optimize.costs import COSTS, Kind, Shape
from fastlogit.optimize.records import Progress, Settings
from fastlogit.optimize.stopping import FAST_RATE


class Start(enum.Enum):
    """Where a search begins if the caller gives no start."""

    NULL_MODEL = enum.auto()
    SAMPLE = enum.auto()  # the optimum of a sample of the rows
    ROUNDED_COPY = enum.auto()  # that of a 16-bit copy of X
    SINGLE_PRECISION = enum.auto()  # that found with rounded products
    DUAL_ASCENT = enum.auto()
    ROW_SPACE = enum.auto()  # that of a problem with one column for each row


class Method(enum.Enum):
    TRUST_REGION = enum.auto()  # SciPy's, on the curvature's Hessian-vector products
    LBFGS = enum.auto()  # SciPy's
    LINE_SEARCH = enum.auto()  # along the curvature's own step
    NEWTON_CG = enum.auto()  # a line search along the true Newton step


class Renewal(enum.Enum):
    """When a curvature is formed again."""

    WHEN_IT_PAYS = enum.auto()
    EVERY_STEP = enum.auto()
    NEVER = enum.auto()


class Plan(NamedTuple):
    """What `make_plan` chose for the beginning of a search, and the rules for what it chooses later."""

    shape: Shape
    settings: Settings
    start: Start
    curvature: Kind
    sample_size: int = 0
    renewal: Renewal = Renewal.WHEN_IT_PAYS

    @property
    def is_adaptive(self) -> bool:
        """Whether the search may change its curvature and its method."""
        return self.renewal is Renewal.WHEN_IT_PAYS

    def renews_every_step(self, kind: Kind) -> bool:
        return self.renewal is Renewal.EVERY_STEP or kind is Kind.BY_COLUMN

    @property
    def is_precise(self) -> bool:
        """Whether matrices are formed in double precision from the first."""
        return self.renewal is Renewal.EVERY_STEP or self.shape.size <= COSTS.narrow or not self.shape.is_dense

    @property
    def draws_by_leverage(self) -> bool:
        """Whether a second sample may pay. With few columns, a pass costs little more than drawing it."""
        shape = self.shape
        is_tall = shape.pass_cost > COSTS.long_pass and shape.n_rows > COSTS.leverage_rows_per_parameter * shape.size
        return is_tall and shape.is_plain and shape.n_columns >= COSTS.narrow

    def passes_for(self, kind: Kind) -> float:
        """The cost of forming a curvature, in iterations."""
        shape = self.shape
        iteration = shape.pass_cost + COSTS.iteration + COSTS.iteration_per_parameter * shape.size
        return shape.cost(kind, self.sample_size) / iteration

    # The method

    def is_running_late(self, progress: Progress) -> bool:
        """Whether cheap steps are using up the iterations, so that each must now be a true Newton step."""
        patience = min(
            self.settings.max_iter / 2, COSTS.patience / (COSTS.reluctance if self.shape.has_outliers else 1)
        )
        return not self.settings.rough and progress.n_iterations >= patience and self._is_slow(progress)

    def method(self, kind: Kind, progress: Progress) -> Method:
        solver = self.settings.solver
        if not self.shape.is_smooth:  # SciPy's methods take neither L1 nor bounds
            has_good_step = kind is not Kind.DIAGONAL or self._proximal_gradient_suffices(progress)
            return Method.LINE_SEARCH if has_good_step else Method.NEWTON_CG
        if progress.is_late and self.is_adaptive:
            return Method.NEWTON_CG  # a trust region shrinks at each wall that an outlier makes, and is slow to grow
        if progress.at_rounding:  # SciPy's methods judge a step by the objective
            return Method.LINE_SEARCH if kind.is_matrix else Method.NEWTON_CG
        if solver != "auto":
            return Method.LBFGS if solver == "lbfgs" else Method.TRUST_REGION
        if kind.is_matrix and not self.is_adaptive:
            return Method.LINE_SEARCH
        if kind.is_matrix:
            # L-BFGS rescales the model at every step. That helps far from the optimum, and unsettles it nearby.
            return Method.LBFGS if self.settings.rough else Method.TRUST_REGION
        return Method.TRUST_REGION if kind.is_by_class else Method.LBFGS  # products by class cost part of a pass

    def _proximal_gradient_suffices(self, progress: Progress) -> bool:
        """Its steps cost one pass each. Once the zeros have settled, conjugate gradients are faster."""
        if progress.decrement <= COSTS.near or progress.is_late:
            return False
        if self.settings.rough and self.settings.tol > COSTS.near and self.shape.is_dense:
            return True  # a search on a sample ends before they have
        is_fast = progress.rate < COSTS.slowest_rate or progress.rate == math.inf
        return is_fast and _diagonal_suffices(progress)

    def forcing(self, kind: Kind, progress: Progress) -> float:
        """How far conjugate gradients should shrink the residual of a Newton step (Nocedal and Wright, section 7.1).

        Far from the optimum the quadratic model is poor, so solving it closely is a waste until iterations run short.
        """
        decrement = max(progress.decrement, 1e-300)
        has_time = COSTS.reluctance * progress.n_iterations < self.settings.max_iter
        loosest = COSTS.loosest_forcing if has_time else COSTS.tightest_forcing / 2
        if kind.is_by_class and not progress.is_late:
            return min(max(math.sqrt(decrement), COSTS.sampled_forcing), 0.5)
        if self.shape.is_smooth:
            return min(max(0.5 * math.sqrt(decrement), COSTS.tightest_forcing), loosest)
        # The duality gap of L1 is of first order, so it closes at a decrement well below the square of `tol`.
        return min(max(10 * decrement, 1e-3 * self.settings.tol**2 / decrement), loosest)

    # The curvature

    def next_curvature(self, kind: Kind, progress: Progress, is_damped: bool) -> Kind | None:
        """The one to form after a step, if one should save more passes than it costs."""
        if not self.is_adaptive or self.renews_every_step(kind):
            return None
        if kind.is_matrix:
            return self._after_matrix(kind, progress, is_damped)
        if kind.is_by_class:
            return self._after_classes(kind, progress)
        if self.shape.suits(Kind.BY_COLUMN) and not _diagonal_suffices(progress):
            return Kind.BY_COLUMN
        return self._after_diagonal(kind, progress, is_damped) if self._is_slow(progress) else None

    def _after_diagonal(self, kind: Kind, progress: Progress, is_damped: bool) -> Kind | None:
        """Or after a border. Any change restarts L-BFGS, so this is only for a slow search."""
        candidates = [Kind.SAMPLE_MATRIX if self.sample_size else Kind.MATRIX, Kind.BORDERED]
        if progress.is_late or not self.shape.has_outliers:  # beside an outlier, only exact products will do
            candidates.append(Kind.EIGENBASIS)
        # Once as much has been spent without a better curvature as it costs, buying it at most doubles the best time.
        for better in candidates:
            if better is not kind and progress.n_passes > self.passes_for(better):
                return better
        due = max(COSTS.slow / (COSTS.reluctance if is_damped else 1), COSTS.reluctance * self.passes_for(kind))
        # Rare columns can lose their curvature over a short distance, so in the end it is formed again regardless.
        is_nearly_done = progress.decrement <= (COSTS.near if kind is Kind.BORDERED else self.settings.tol)
        if progress.distance < COSTS.far or is_nearly_done:
            due *= COSTS.reluctance
        return kind if progress.passes_on_curvature >= due else None

    def _after_classes(self, kind: Kind, progress: Progress) -> Kind | None:
        shape = self.shape
        has_earned_matrix = progress.n_passes > COSTS.matrix_share * self.passes_for(Kind.MATRIX)
        if has_earned_matrix and self._is_slow(progress) and not self.settings.rough:
            return Kind.MATRIX
        product = COSTS.pair_product * shape.n_rows * shape.n_columns
        products_left = progress.passes_in_step * (self._steps_left(progress, COSTS.rate_by_class) + 1)
        blocks_pay = COSTS.saved_by_blocks * product * products_left > shape.cost(Kind.PER_CLASS)
        if kind is Kind.EIGENBASIS and blocks_pay and progress.decrement < COSTS.far:
            return Kind.PER_CLASS
        is_due = product * progress.passes_on_curvature > shape.cost(kind, again=True)
        return kind if is_due and progress.distance > COSTS.far else None

    def _after_matrix(self, kind: Kind, progress: Progress, is_damped: bool) -> Kind | None:
        affordable = COSTS.matrix_share * progress.passes_on_curvature
        exact = self.passes_for(Kind.MATRIX)
        if progress.is_late:
            return Kind.MATRIX if exact < affordable or not self.shape.is_smooth else None
        if is_damped and progress.decrement < COSTS.far / 4 and exact < COSTS.passes_without_matrix:
            return Kind.MATRIX  # it will be needed before the end anyway
        # If the point has moved far, the fault may be the point's and not the sample's; but not twice running.
        has_moved = progress.distance > min(progress.rate, COSTS.far)
        has_helped = progress.decrement < COSTS.slowest_rate * progress.first_decrement
        fresh = kind if has_moved and has_helped else Kind.MATRIX
        # With a fresh matrix, a step shrinks the decrement by about the decrement itself, or by a sample's noise.
        noise = math.sqrt(2 * self.shape.size / self.sample_size) if fresh is Kind.SAMPLE_MATRIX else 0.0
        fresh_rate = max(noise, 0.5 * min(progress.decrement, 1))
        saved = self._steps_left(progress, progress.rate) - self._steps_left(progress, fresh_rate)
        return fresh if min(saved, affordable) > self.passes_for(fresh) else None

    def confirmation(self, kind: Kind, progress: Progress) -> Kind | None:
        """The curvature to form when this one cannot be believed. None says to solve for the true step instead."""
        if not self.is_adaptive:
            return kind
        if kind.is_matrix and not self.shape.is_smooth:
            return Kind.MATRIX
        budget = max(COSTS.passes_without_matrix, 2 * progress.n_passes)
        return Kind.MATRIX if self.passes_for(Kind.MATRIX) < budget else None

    def _steps_left(self, progress: Progress, rate: float) -> float:
        """Until the decrement reaches the tolerance, if each step multiplies it by `rate`."""
        if not math.isfinite(progress.decrement) or math.isnan(rate):
            return math.inf
        remaining = min(self.settings.tol / max(progress.decrement, 1e-300), 1)
        return math.ceil(math.log(remaining) / math.log(min(max(rate, 1e-9), 0.95)))

    def _is_slow(self, progress: Progress) -> bool:
        """A search that goes on below its tolerance is waiting for a proof, which may be far off."""
        is_waiting = progress.decrement <= self.settings.tol and progress.rate > FAST_RATE
        return is_waiting or self._steps_left(progress, progress.rate) > COSTS.slow


def _diagonal_suffices(progress: Progress) -> bool:
    """Under L1 or bounds. A decrement above 1 promises a gain that no objective has to give."""
    digits_gained = -math.log10(max(progress.rate, 1e-300))
    is_quick = progress.passes_in_step < COSTS.slow * max(1, digits_gained)
    return is_quick and max(progress.first_decrement, progress.decrement) < 1


def proximal_forcing(decrement: float, gap: float) -> float:
    """As `Plan.forcing`, for coordinate descent. It need only close the duality `gap`, which is in allowed gaps."""
    wanted = min(max(10 * decrement, COSTS.tightest_forcing), COSTS.loosest_forcing)
    return max(wanted, COSTS.loosest_forcing / max(gap, 1e-300))


def uses_working_sets(shape: Shape) -> bool:
    return shape.has_l1 and shape.n_columns > COSTS.working_set_columns and not shape.hessian_is_free


def make_plan(shape: Shape, settings: Settings, sample_size: int | None = None) -> Plan:
    """`sample_size` is that of a sample that has been drawn, or zero if none could be."""
    if settings.exact or shape.is_tiny:
        kind = Kind.INFORMATION if settings.exact else Kind.MATRIX
        return Plan(shape, settings, Start.NULL_MODEL, kind, renewal=Renewal.EVERY_STEP)
    if sample_size is None:
        sample_size = _sample_size(shape, settings.tol)
    plan = Plan(shape, settings, _start(shape, settings, sample_size), Kind.DIAGONAL, sample_size)
    if shape.hessian_is_free:
        return plan._replace(curvature=Kind.MATRIX, renewal=Renewal.EVERY_STEP)
    passes_for_matrices = _passes_for_matrices(plan)
    if passes_for_matrices <= COSTS.passes_without_matrix:
        return plan._replace(curvature=Kind.SAMPLE_MATRIX if sample_size else Kind.MATRIX)
    # Where neither is clearly cheap, the diagonal begins, and `next_curvature` buys one once it has cost as much.
    classes_pay = plan.passes_for(Kind.EIGENBASIS) < 2 * COSTS.passes_without_matrix < passes_for_matrices
    is_brief = settings.rough and shape.pass_cost < COSTS.long_pass / 2  # as on a sample
    if classes_pay and not is_brief and not shape.has_outliers:
        start = Start.SINGLE_PRECISION if shape.pass_cost > COSTS.long_pass and not settings.rough else Start.NULL_MODEL
        return Plan(shape, settings, plan.start if plan.start is Start.ROW_SPACE else start, Kind.EIGENBASIS)
    # Dual ascent saves the work on the parameters. But it has one thread, and reads the rows in random order.
    saved = COSTS.iteration_per_parameter * shape.size
    if shape.stiffness and saved > shape.pass_cost / (
        COSTS.cached_sweep_gain if shape.pass_cost < COSTS.cached_sweep else 1
    ):
        return plan._replace(start=Start.DUAL_ASCENT)
    return plan._replace(curvature=Kind.BORDERED) if plan.passes_for(Kind.BORDERED) < COSTS.slow else plan


def _passes_for_matrices(plan: Plan) -> float:
    """What a whole fit would spend on them, less what they bring besides."""
    shape = plan.shape
    if plan.sample_size:
        # It brings a start too. Dense columns are correlated, and with one predictor only a matrix helps with that.
        return plan.passes_for(Kind.SAMPLE_MATRIX) / (4 if shape.is_plain else 2)
    # Without a sample to start from, the point travels far, and the matrix must be formed more than once.
    has_few_rows = 2 * shape.n_rows < COSTS.sample_rows_per_parameter * shape.size
    return plan.passes_for(Kind.MATRIX) * (3 if has_few_rows else 2)


def _start(shape: Shape, settings: Settings, sample_size: int) -> Start:
    if not settings.rough:
        has_few_rows = shape.n_rows < COSTS.rounded_rows_per_parameter * shape.size
        # The rows' products take n * n * p operations. The passes that they save take a multiple of n * p.
        is_wide = shape.n_columns >= max(shape.n_rows**2 / COSTS.passes_without_matrix, COSTS.row_space_rows / 2)
        if is_wide and shape.n_rows <= COSTS.row_space_rows and shape.is_smooth and shape.is_dense:
            return Start.ROW_SPACE
        if shape.is_plain and shape.pass_cost > COSTS.long_pass and has_few_rows:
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
