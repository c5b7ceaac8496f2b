"""A start for sparse rows under a ridge, by stochastic dual coordinate ascent.

At the optimum the coefficients are -X' w (q - y) / l2, where q holds the rows' probabilities. The method keeps that
true for a guess at q. It takes one row at a time, and moves its q toward the model's own probability p by the Newton
step (p - q) / (1 + stiffness * curvature), where the stiffness is w |x|^2 / l2. The number of sweeps follows the
stiffness, and not the Hessian's condition number (Shalev-Shwartz and Zhang, "Stochastic dual coordinate ascent methods
for regularized loss minimization", 2013). So it suits text, whose columns are too many to whiten.

The slow rows are few: long ones, and near copies with different labels. So most visits go to rows in proportion to
their last residuals (Csiba, Qu and Richtarik, "Stochastic dual coordinate ascent with adaptive probabilities", 2015).

The intercept has no penalty. It is given a ridge about its last value, which moves after each sweep.
"""

import itertools
import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from fastlogit.data.sparse import Csr
from fastlogit.kernels import dual
from fastlogit.kernels.program import Program, aligned_zeros, by_row, whole
from fastlogit.kernels.simd import REGISTER_BYTES, padded
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.problem import Point, Problem

# The intercept's column adds this share to a row's stiffness, and this much more. Its ridge is then slight.
_INTERCEPT_SHARE = 0.005
_INTERCEPT_STIFFNESS = 0.2
_MILD_STIFFNESS = 100  # more would magnify the rounding of single precision, and the clashes within a batch
_MOST_STIFFNESS = 1e6
_SLOW_PRIORITY = 2.0  # over the mean, of a row that is given momentum
_FIRST_SWEEPS = 3  # after which the loss shows the share of the rows that no fit will predict well
_MOST_MISSED = 0.1
_QUICK_SWEEPS = 16  # what an easy problem takes. Momentum would only disturb those
_OUTLIER = 200  # a value, over the length of a typical row
_MOST_CHECKS = 4
_FINEST_TOL = 1e-5  # in single precision


def mean_stiffness(problem: Problem) -> float:
    """Of the rows. It is zero unless the method applies: to compressed rows under one ridge that is not negligible."""
    rows = problem.rows
    if not isinstance(rows, MemoryRows) or [type(part) for part in rows.design.parts] != [Csr]:
        return 0.0
    ridge = problem.penalty.l2[: problem.n_coef]
    is_logit = problem.family.link == "logit" and not problem.family.has_thresholds
    has_one_ridge = problem.penalty.smooth and ridge[0] > 0 and (ridge == ridge[0]).all()
    is_plain = not rows.has_offset and not problem.has_empty_class and problem.held is None
    if not (is_logit and has_one_ridge and is_plain and rows.n_rows < 2**31):
        return 0.0
    part = cast(Csr, rows.design.parts[0])
    some = _some_values(part)
    stiffness = float(some @ some) / max(len(some), 1) * part.entries_per_row * problem.mean_weight / ridge[0]
    return stiffness if stiffness <= _MOST_STIFFNESS else 0.0


def dual_ascent(problem: Problem, stiffness: float, tol: float) -> Point | None:
    """A point that is near the optimum, unless the method proves slow. `stiffness` is `mean_stiffness`, above zero.

    None if X has a huge value. That row's residual would be rounding error, and would take all the visits.
    """
    part = cast(Csr, cast(MemoryRows, problem.rows).design.parts[0])
    typical_length = np.median(np.abs(_some_values(part))) * math.sqrt(part.entries_per_row)
    if max(float(part.values.max()), -float(part.values.min())) > _OUTLIER * typical_length:
        return None
    ascent = _Ascent(problem, stiffness)
    tol = max(tol, _FINEST_TOL)
    n_checks = 0
    for residual, loss in _sweeps(ascent):
        # The residual estimates g' g / l2, which the stopping rule will ask about. A sweep costs less than its steps.
        if not residual > tol**2 * loss:
            point = problem.evaluate(problem.feasible(ascent.theta))
            gradient = point.gradient[: problem.n_coef]
            n_checks += 1
            if not gradient @ gradient > tol**2 * point.value * ascent.ridge or n_checks == _MOST_CHECKS:
                return point
    return problem.evaluate(problem.feasible(ascent.theta))


class _Ascent:
    """The rows' duals, and the coefficients that follow from them. Binomial duals hold q - y, and others q itself."""

    def __init__(self, problem: Problem, stiffness: float) -> None:
        self.rows = rows = cast(MemoryRows, problem.rows)
        self.part = part = cast(Csr, rows.design.parts[0])
        self.stiffness = stiffness
        self.mean_weight = problem.mean_weight
        self.k = k = problem.family.k
        self.is_mild = stiffness <= _MILD_STIFFNESS
        dtype = np.float32 if self.is_mild else np.float64
        k_stride = 1 if k == 1 else padded(k, REGISTER_BYTES // np.dtype(dtype).itemsize)
        y, weights, _, _ = rows.response
        self.coef = aligned_zeros(rows.n_columns, k_stride, dtype)
        self.duals = aligned_zeros(rows.n_rows, k_stride, dtype)
        if k > 1:
            self.duals[np.arange(rows.n_rows), y.astype(np.intp)] = 1
        self.intercept: np.ndarray = np.zeros(k_stride, dtype if k > 1 else np.float64)
        self.intercept[:k] = problem.null_theta()[problem.n_coef :]
        self.anchor = self.intercept.copy()
        self.ridge = problem.penalty.l2[0]
        intercept_stiffness = problem.fit_intercept * (_INTERCEPT_SHARE * stiffness + _INTERCEPT_STIFFNESS)
        self.intercept_square = intercept_stiffness * self.ridge / problem.mean_weight
        self.order = np.empty(rows.n_rows + dual.AHEAD, np.int32)
        self.findings = np.empty((rows.n_rows, 2))

        self._sweep = Program(rows.n_rows, rows.pass_cost / rows.n_rows)
        settings = np.array([1 / self.ridge, self.intercept_square])
        inputs = by_row(self.order), part.starts, part.indices, part.values, y, weights, settings
        state = self.duals, self.coef, self.intercept, self.findings
        if k == 1:
            spare = self._sweep.scratch(0, extra=2 * dual.BATCH)
            self._sweep.add(dual.binomial_ascent, *inputs, *state, dual.BATCH if self.is_mild else 1, spare)
        else:
            spare = self._sweep.scratch(0, dtype, extra=3 * k_stride)
            self._sweep.add(dual.multinomial_ascent, *inputs, *state, k, k_stride, spare)

    @property
    def theta(self) -> np.ndarray:
        theta = np.empty((self.rows.n_columns + 1, self.k))
        theta[:-1] = self.coef[:, : self.k]
        theta[-1] = self.intercept[: self.k]
        return theta.ravel()

    def sweep(self) -> None:
        """Visit the rows in `order`."""
        shift = self.intercept - self.anchor  # moving the centre of its ridge moves the intercept as far
        self.anchor += shift
        self.intercept += shift
        self._sweep.run(1)
        self.rows.meter.rows_read += self.rows.n_rows

    def is_outmatched(self, loss: float) -> bool:
        """Whether the slow rows are too many to favour, and as many as the columns. L-BFGS is then faster."""
        n_missed = loss / self.mean_weight
        share = n_missed / self.rows.n_rows
        return 2 * n_missed > self.rows.n_columns and share > _MOST_MISSED and self.stiffness * share > _QUICK_SWEEPS

    def push(self, chosen: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Add to these rows' duals as much of `change` as takes no q halfway to 0 or 1. Return what was added."""
        y, weights, _, _ = self.rows.response
        q = self.duals[chosen] + (y[chosen, None] if self.k == 1 else 0)
        room = 0.5 * np.maximum(np.where(change > 0, 1 - q, q), 1e-300)
        change = change / np.maximum(np.abs(change) / room, 1).max(axis=1, keepdims=True)
        self.duals[chosen] += change
        pull = change * ((-1.0 if weights is None else -weights[chosen, None]) / self.ridge)
        program = Program(len(chosen), self.part.row_cost)
        self.part.take(chosen, 1).accumulate(program, by_row(pull), whole(self.coef), pull.shape[1])
        program.run(1)
        self.intercept += pull.sum(axis=0) * self.intercept_square
        return change


class _SlowRows:
    """Near copies undo each other's steps, and so creep the same way for long. They alone are given momentum.

    It is Nesterov's, and restarts when a sweep goes against it (O'Donoghue and Candes, "Adaptive restart for
    accelerated gradient schemes", 2015).
    """

    def __init__(self, ascent: _Ascent) -> None:
        self.ascent = ascent
        self.age = 0
        self.rows = np.empty(0, np.int64)
        self.duals = self.pushed = ascent.duals[:0]  # of those rows: before the last push, and that push

    def push(self, priorities: np.ndarray) -> None:
        rows = np.flatnonzero(priorities > _SLOW_PRIORITY * priorities.mean())
        duals = self.ascent.duals[rows]
        pushed = np.zeros_like(duals)
        common, new, old = np.intersect1d(rows, self.rows, assume_unique=True, return_indices=True)
        velocity = duals[new] - self.duals[old]
        self.age = self.age + 1 if np.vdot(velocity, velocity - self.pushed[old]) > 0 else 0
        if self.age:
            pushed[new] = self.ascent.push(common, velocity * (self.age / (self.age + 3)))
        self.rows = rows
        self.duals = duals
        self.pushed = pushed


def _sweeps(ascent: _Ascent) -> Iterator[tuple[float, float]]:
    """The totals of each sweep's findings, for as long as the method makes headway."""
    n_rows = ascent.rows.n_rows
    random = np.random.default_rng(0)
    permutation = random.permutation(n_rows).astype(np.int32)
    visits = np.arange(n_rows, dtype=np.int32)
    priorities = np.zeros(n_rows)
    slow_rows = _SlowRows(ascent)
    # The residual must halve in this many sweeps. A step moves q by 1 / stiffness, and momentum takes the root of that.
    patience = 2 * (_QUICK_SWEEPS + int(math.sqrt(ascent.stiffness)))
    last_halved = 0
    halved_to = math.inf
    for n_sweeps in itertools.count(1):
        if n_sweeps > _QUICK_SWEEPS and not ascent.is_mild:
            slow_rows.push(priorities)
        dual.shuffle(visits, permutation, _coprime_to(n_rows, random), ascent.order)
        ascent.sweep()
        residual, loss = dual.prioritize(ascent.findings, priorities, random.random(), visits)
        yield residual, loss
        if residual < halved_to / 2:
            last_halved = n_sweeps
            halved_to = residual
        if n_sweeps - last_halved > patience or (n_sweeps > _FIRST_SWEEPS and ascent.is_outmatched(loss)):
            return


def _some_values(part: Csr) -> np.ndarray:
    return part.values[: part.starts[-1] : 1 + part.starts[-1] // 10_000].astype(np.float64)


def _coprime_to(count: int, random: np.random.Generator) -> int:
    number = int(random.integers(1, max(count, 2)))
    while math.gcd(number, count) > 1:
        number -= 1
    return number
