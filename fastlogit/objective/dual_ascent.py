"""A start for sparse rows under a ridge, by stochastic dual coordinate ascent.

At the optimum the coefficients are -X' w (q - y) / l2, where q holds the rows' probabilities. The method keeps that
true for a guess at q. It takes one row at a time, and moves its q toward the model's own probability p by the Newton
step (p - q) / (1 + stiffness * curvature), where the stiffness is w |x|^2 / l2. The number of sweeps follows the
stiffness, and not the Hessian's condition number (Shalev-Shwartz and Zhang, "Stochastic dual coordinate ascent methods
for regularized loss minimization", 2013). So it suits text, whose rows have unit length and whose columns are too many
to whiten.

The intercept has no penalty. It is given a ridge about its last value, which moves after each sweep.
"""

import math

import numpy as np

from fastlogit.data.sparse import Csr
from fastlogit.kernels import dual
from fastlogit.kernels.program import Program, by_row, single_zeros
from fastlogit.kernels.simd import LANES, padded
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.problem import Problem

_INTERCEPT_SHARE = 0.02  # of a row's squared length
_MOST_SWEEPS = 60
_SLOWEST_RATE = 0.9
_FINEST_TOL = 1e-5  # in single precision


def dual_ascent(problem: Problem, tol: float, most_stiffness: float) -> np.ndarray | None:
    """A point near the optimum. None unless X is compressed rows under one ridge, with a modest mean stiffness."""
    rows = problem.rows
    ridge = problem.penalty.l2[: problem.n_coef]
    is_logit = problem.family.link == "logit" and not problem.family.has_thresholds
    has_one_ridge = ridge[0] > 0 and (ridge == ridge[0]).all()
    if not (isinstance(rows, MemoryRows) and is_logit and has_one_ridge) or rows.has_offset:
        return None
    part, *others = rows.design.parts
    if others or not isinstance(part, Csr) or problem.has_empty_class:
        return None
    some = part.values[: part.starts[-1] : 1 + part.starts[-1] // 10_000].astype(np.float64)
    squared_length = float(some @ some) / max(len(some), 1) * part.entries_per_row
    if not 0 < squared_length * problem.mean_weight <= most_stiffness * ridge[0]:
        return None
    settings = np.array([1 / ridge[0], _INTERCEPT_SHARE * squared_length * problem.fit_intercept])
    return _ascend(problem, rows, part, settings, max(tol, _FINEST_TOL))


def _ascend(problem: Problem, rows: MemoryRows, part: Csr, settings: np.ndarray, tol: float) -> np.ndarray:
    k = problem.family.k
    k_stride = 1 if k == 1 else padded(k, 2 * LANES)
    y, weights, _, _ = rows.response
    coef = single_zeros(rows.n_columns, k_stride)
    duals = single_zeros(rows.n_rows, k_stride)
    if k > 1:
        duals[np.arange(rows.n_rows), y.astype(np.intp)] = 1  # they hold q itself, where binomial ones hold q - y
    intercept: np.ndarray = np.zeros(k_stride, np.float32 if k > 1 else np.float64)
    intercept[:k] = problem.null_theta()[problem.n_coef :]
    anchor = intercept.copy()
    order = np.empty(rows.n_rows + dual.AHEAD, np.int64)
    program = Program(rows.n_rows, rows.pass_cost / rows.n_rows)
    sums = program.sums(2)
    compressed_rows = part.starts, part.indices, part.values
    arguments = by_row(order), *compressed_rows, y, weights, settings, duals, coef, intercept, sums
    if k == 1:
        program.add(dual.binomial_ascent, *arguments, program.scratch(0, extra=2 * dual.BATCH))
    else:
        spare = program.scratch(0, np.float32, extra=3 * k_stride)
        program.add(dual.multinomial_ascent, *arguments, k, k_stride, spare)

    random = np.random.default_rng(0)
    permutation = random.permutation(rows.n_rows)
    residuals = [math.inf] * 3
    for _ in range(_MOST_SWEEPS):
        dual.stride_through(permutation, _coprime_to(rows.n_rows, random), order)
        program.run(1)
        rows.meter.rows_read += rows.n_rows
        residual, loss = program[sums]  # the first estimates g' g / l2, which the stopping rule will ask about
        is_falling = residual < _SLOWEST_RATE**3 * residuals[-3]
        if residual <= tol**2 * loss or not is_falling:
            break
        residuals.append(residual)
        shift = intercept - anchor  # moving the centre of its ridge moves the intercept as far
        anchor += shift
        intercept += shift
    return np.append(coef[:, :k], intercept[:k]).astype(np.float64)


def _coprime_to(count: int, random: np.random.Generator) -> int:
    number = int(random.integers(1, max(count, 2)))
    while math.gcd(number, count) > 1:
        number -= 1
    return number
