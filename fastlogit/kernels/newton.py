"""Newton's method for one small binomial problem, from start to end. It calls the other stages by their addresses.

It knows only the easy case. A matrix that is nearly singular, an objective that nearly vanishes, or steps that do not
end soon make it give up, and `optimize/small.py` then hands the problem to the general search.

Parameters here have the intercept first. Without one, its column is all zeros. A column of zeros, which is also what
centring makes of a constant one, keeps a coefficient of zero.

A task may say that its last column `IS_ORTHOGONAL` to the others, under the curvature. Write the Hessian as
[[A, c], [c', d]]. The last coefficient's variance is 1 / (d - c' A^-1 c), where c is then small, so an old A serves
and a pass forms only c and d. If no row has moved by more than m since A was formed, A is right to a factor of
exp(m), and the variance's relative error is at most about m (c' A^-1 c) / (d - c' A^-1 c). Where that is too large,
A is formed again.
"""

import math

from fastlogit.kernels.binomial import CLOGLOG, PROBIT
from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.panels import dot
from fastlogit.kernels.pointers import address_of, advance, call_with, pointer_at
from fastlogit.kernels.simd import LANES, store, zeros

# A task is one problem, as integers. Its arrays are addresses, and 0 is none.
# `SHARED_HESSIAN` is that of the shared columns, at the start but with a last coefficient of zero.
N_ROWS, X, ROW_STRIDE, COLUMN_BYTES, Y, WEIGHTS, OFFSET, START, IS_ORTHOGONAL, SHARED_HESSIAN, TASK_SIZE = range(11)
# What all the problems of a call have in common: the addresses of stages and of a block of ones, and then the model.
COPY, MULTIPLY, TERMS, INFORMATION, SPLIT, DERIVATIVES, INVERT, EVALUATE, ITERATE, ONES = range(10)
LINK, HAS_INTERCEPT, IS_EXACT, COMMON_SIZE = range(10, 14)
# The stopping rule, as floats.
TOL, LARGEST_MOVE, STALE_MOVE, MOST_STEPS, RULE_SIZE = range(5)
# A result: these figures, then the parameters, then their standard errors. `N_STEPS` is 0 if the loop gave up.
N_STEPS, N_PASSES, OBJECTIVE, SCORE, NON_EVENTS, EVENTS, FIGURES = range(7)
# A panel's index has a row of each. `INDEX_ROWS` is their number.
ADDRESSES, CENTRES, REACHES, INDEX_ROWS = range(4)

STEP_LIMIT = 20
RECORD_SIZE = 3  # a step's objective, decrement and passes
HISTORY_SIZE = 64  # whole cache lines, with room for each step's record
BLOCK_ROWS = 256
N_BLOCKS = 6  # the predictor, the three terms, and two weighted columns
N_VECTORS = 4  # the gradient, the same whitened, the step, and room for the loss
N_MATRICES = 3  # the Hessian, the root of its inverse, and its factor
MOST_INFLATION = 1e7  # of a variance, by the other columns. Beyond it rounding error shows in standard errors

_LOG_TWO = math.log(2)
_MOST_HALVINGS = 6
_LEAST_SPREAD = 1e-6  # of a column, beside its centre. With less it may vary only by rounding
_LEAST_CURVATURE = 1e-200
_ROUNDING = 1e-12  # of the objective


def column_length(n_rows: int) -> int:
    """Room for a vector to spill, in an odd number of cache lines: columns a power of two apart collide."""
    return ((n_rows + 15) // 8 | 1) * 8


_column_length = inline(column_length)


@inline
def _null_intercept(link: int, against: float, events: float) -> float:
    """For the probit link it is only near, which is enough for a start."""
    if link == CLOGLOG:
        return math.log(math.log1p(events / against))
    return math.log(events / against) * (0.6 if link == PROBIT else 1.0)


@inline
def is_usable(centre: float, reach: float) -> bool:
    """Whether a column is finite, and either constant or varies by more than rounding."""
    return math.isfinite(centre) and (reach == 0 or reach > _LEAST_SPREAD * abs(centre))


@inline
def _weights(task: Pointer, common: Pointer, start: int, like: Pointer) -> Pointer:
    return pointer_at(task[WEIGHTS] + 8 * start if task[WEIGHTS] else common[ONES], like)


@Stage
def evaluate(
    size: int,
    stride: int,
    task: Pointer,
    common: Pointer,
    index: Pointer,
    theta: Pointer,
    n_known: int,
    is_expected: int,
    value: Pointer,
    gradient: Pointer,
    hessian: Pointer,
    eta: Pointer,
) -> None:
    """One pass: set the loss's `value`, its gradient, and the rows of its Hessian after the `n_known` first.

    If `is_expected`, that is the expected information. `eta` leads the blocks of work space.
    """
    loss = advance(eta, BLOCK_ROWS + LANES)
    slope = advance(loss, BLOCK_ROWS + LANES)
    curvature = advance(slope, BLOCK_ROWS + LANES)
    upper = advance(curvature, BLOCK_ROWS + LANES)
    lower = advance(upper, BLOCK_ROWS + LANES)
    zero = zeros(eta, 1)
    for j in range(size):
        gradient[j] = 0.0
    for j in range(n_known * stride, (size + 1) * stride):
        hessian[j] = 0.0
    value[0] = 0.0
    for start in range(0, task[N_ROWS], BLOCK_ROWS):
        n = min(BLOCK_ROWS, task[N_ROWS] - start)
        y = task[Y] + 8 * start
        weights = _weights(task, common, start, eta)
        offset = pointer_at(task[OFFSET] + 8 * start, eta)
        if task[OFFSET]:
            for i in range(n):
                eta[i] = theta[0] + offset[i]
        else:
            for i in range(0, n, LANES):
                store(eta, i, zero + theta[0])
        call_with(common[MULTIPLY], (n, start, advance(index, 1), eta, size - 1, advance(theta, 1), eta))
        if common[LINK]:
            call_with(common[TERMS], (n, common[LINK], eta, y, weights, loss, slope, curvature))
        else:
            call_with(common[TERMS], (n, eta, y, weights, loss, slope, curvature))
        if is_expected:
            call_with(common[INFORMATION], (n, common[LINK], eta, weights, curvature))
        value[0] += dot(loss, pointer_at(common[ONES], eta), n)
        store(slope, n, zero)
        store(curvature, n, zero)
        n = (n + LANES - 1) // LANES * LANES
        arguments = n, start, index, size, n_known, slope, curvature, upper, lower, gradient, hessian, stride
        call_with(common[DERIVATIVES], arguments)


@Stage
def iterate(
    size: int,
    stride: int,
    task: Pointer,
    common: Pointer,
    rule: Pointer,
    ridge: Pointer,
    index: Pointer,
    theta: Pointer,
    result: Pointer,
    history: Pointer,
    hessian: Pointer,
    gradient: Pointer,
) -> None:
    """Take `theta`, which is for the centred columns, to the optimum. `hessian` and `gradient` lead the work space."""
    root = advance(hessian, (size + 1) * stride)
    factor = advance(root, (size + 1) * stride)
    whitened = advance(gradient, stride)
    step = advance(whitened, stride)
    loss = advance(step, stride)
    blocks = advance(gradient, N_VECTORS * stride)
    reach = advance(index, REACHES * stride)
    # One row on the wrong side would cost this much, so with less the classes may be separated.
    least_objective = _LOG_TWO * (result[NON_EVENTS] + result[EVENTS]) / task[N_ROWS]
    wants_expected = common[INFORMATION] != 0
    n_steps = 0
    n_halvings = 0
    previous = decrement = math.inf
    # A bound on how far any row has moved since the whole matrix was formed.
    travelled = abs(theta[size - 1]) * reach[size - 1] if task[SHARED_HESSIAN] else math.inf
    is_done = False
    while True:
        # 1. Evaluate. A last step that is expected to be tiny can rest on the last matrix, if that is not stale.
        n_known = 0
        if travelled <= rule[STALE_MOVE]:
            if task[IS_ORTHOGONAL]:
                n_known = size - 1
            elif not common[IS_EXACT] and 0.5 * decrement * decrement <= rule[TOL]:
                n_known = size
        is_expected = 1 if wants_expected and (is_done or n_steps == 0) else 0
        arguments = size, stride, task, common, index, theta, n_known, is_expected, loss, gradient, hessian, blocks
        call_with(common[EVALUATE], arguments)
        value = loss[0]
        result[N_PASSES] += 1
        for j in range(size):
            value += 0.5 * ridge[j] * theta[j] * theta[j]
            gradient[j] += ridge[j] * theta[j]

        # 2. Go half way back if the last step did harm.
        if not value <= previous * (1 + _ROUNDING):
            n_halvings += 1
            if n_steps == 0 or n_halvings > _MOST_HALVINGS or is_done:
                return
            for j in range(size):
                step[j] *= 0.5
                theta[j] -= step[j]
            continue
        if not least_objective < value < math.inf:
            return
        if n_steps and not is_done:
            history[RECORD_SIZE * (n_steps - 1)] = value
            history[RECORD_SIZE * (n_steps - 1) + 2] = result[N_PASSES]
        if n_steps == rule[MOST_STEPS] and not is_done:
            return

        # 3. Factor the matrix, and give up unless it is well conditioned.
        travelled = travelled if n_known else 0.0
        inflation = 1.0
        if n_known < size:
            for j in range(n_known, size):
                hessian[j * stride + j] += ridge[j] if reach[j] else 1.0
            call_with(common[INVERT], (size, hessian, stride, factor, root))
            for j in range(size):
                own = hessian[j * stride + j]
                row = advance(root, j * stride)
                inflation = own * dot(row, row, size)
                if not (own > _LEAST_CURVATURE and inflation < MOST_INFLATION):
                    return
        is_variance_sure = (inflation - 1) * travelled <= rule[LARGEST_MOVE]
        if is_done:
            break

        # 4. Take Newton's step, with a bound on how far it moves any row.
        for k in range(size):
            product = 0.0
            for j in range(k + 1):
                product += root[j * stride + k] * gradient[j]
            whitened[k] = product
        move = 0.0
        for j in range(size):
            step[j] = -dot(advance(root, j * stride), whitened, size)
            theta[j] += step[j]
            move += abs(step[j]) * reach[j]
        squared_norm = dot(whitened, whitened, size)
        decrement = math.sqrt(squared_norm / value)
        if n_steps == 0:
            result[SCORE] = squared_norm
        result[OBJECTIVE] = history[RECORD_SIZE * n_steps] = value - 0.5 * squared_norm
        history[RECORD_SIZE * n_steps + 1] = decrement
        history[RECORD_SIZE * n_steps + 2] = result[N_PASSES]
        n_steps += 1
        travelled += move if is_variance_sure else math.inf
        previous = value

        # 5. Stop by the rule of `optimize/stopping.py`. Only the expected information needs one more pass.
        is_done = decrement <= rule[TOL] and move <= rule[LARGEST_MOVE] and is_variance_sure
        if is_done and not wants_expected:
            break
    result[N_STEPS] = n_steps


@Stage
def fit(
    n: int,
    task: Pointer,
    common: Pointer,
    rule: Pointer,
    ridge: Pointer,
    size: int,
    stride: int,
    n_shared: int,
    shared: Pointer,
    shared_stride: int,
    result: Pointer,
    work: Pointer,
) -> None:
    """Solve one task. Its first `n_shared` columns are in the `shared` index, and it copies the others from its X.

    `work` has the history, the index, the matrices, the vectors, the blocks and the panel, in that order. The index
    and the matrices have rows of `stride` values.
    """
    n_rows = task[N_ROWS]
    index = advance(work, HISTORY_SIZE)
    addresses = pointer_at(address_of(index), task)
    centre = advance(index, CENTRES * stride)
    reach = advance(index, REACHES * stride)
    hessian = advance(index, INDEX_ROWS * stride)
    root = advance(hessian, (size + 1) * stride)
    gradient = advance(hessian, N_MATRICES * (size + 1) * stride)
    totals = advance(result, NON_EVENTS)
    column = advance(gradient, N_VECTORS * stride + N_BLOCKS * (BLOCK_ROWS + LANES))
    theta = advance(result, FIGURES)
    result[N_STEPS] = 0
    result[N_PASSES] = 1
    result[SCORE] = result[OBJECTIVE] = math.nan
    result[NON_EVENTS] = result[EVENTS] = 0.0
    if not n_rows:
        return

    # 1. Index the shared columns, and copy the others.
    for j in range(n_shared):
        addresses[j] = pointer_at(address_of(shared), task)[j]
        centre[j] = shared[CENTRES * shared_stride + j]
        reach[j] = shared[REACHES * shared_stride + j]
        for k in range(j + 1 if task[SHARED_HESSIAN] else 0):
            hessian[j * stride + k] = pointer_at(task[SHARED_HESSIAN], work)[j * shared_stride + k]
    is_centred = 0 if task[IS_ORTHOGONAL] else common[HAS_INTERCEPT]
    for j in range(n_shared, size):
        addresses[j] = address_of(column)
        if j:
            source = task[X] + (j - max(n_shared, 1)) * task[COLUMN_BYTES]
            copy = n_rows, source, task[ROW_STRIDE], is_centred, column, advance(centre, j), advance(reach, j)
            call_with(common[COPY], copy)
        else:
            centre[0] = 0.0
            reach[0] = common[HAS_INTERCEPT]
            for i in range(0, n_rows, LANES):
                store(column, i, zeros(column, 1) + reach[0])
        column = advance(column, _column_length(n_rows))
    for j in range(size):
        if not is_usable(centre[j], reach[j]):
            return

    # 2. Start from the given point, or else from the model that ignores X.
    total_offset = 0.0
    for start in range(0, n_rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, n_rows - start)
        weights = _weights(task, common, start, work)
        call_with(common[SPLIT], (count, task[Y] + 8 * start, weights, totals))
        if task[OFFSET]:
            total_offset += dot(pointer_at(task[OFFSET] + 8 * start, work), weights, count)
    if not (totals[0] > 0 and totals[1] > 0):
        return
    given = pointer_at(task[START], work)
    for j in range(size):
        theta[j] = given[j] if task[START] else 0.0
    if task[START]:
        theta[0] += dot(centre, theta, size)
    else:
        theta[0] = _null_intercept(common[LINK], totals[0], totals[1]) - total_offset / (totals[0] + totals[1])
    for j in range(size):
        theta[j] = theta[j] if reach[j] else 0.0

    # 3. Iterate.
    call_with(common[ITERATE], (size, stride, task, common, rule, ridge, index, theta, result, work, hessian, gradient))

    # 4. Go back to the raw columns. The root's first row goes to a spare one after its last.
    theta[0] -= dot(centre, theta, size)
    raw = advance(root, size * stride)
    for k in range(size):
        product = root[k]
        for j in range(1, k + 1):
            if reach[j]:  # a constant column is held at zero, and its variance of 1 is only a stand-in
                product -= centre[j] * root[j * stride + k]
        raw[k] = product
    for j in range(size):
        row = advance(root, j * stride) if j else raw
        theta[size + j] = math.sqrt(dot(row, row, size)) if reach[j] else math.nan
