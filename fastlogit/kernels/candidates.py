"""Stages that make a task for `newton.fit` from a *candidate*: one more column for a model that has been fitted.

Here a block is one candidate, so `n` is 1, and `n_rows` counts the model's rows.
"""

import math

from fastlogit.kernels import newton
from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.panels import dot
from fastlogit.kernels.pointers import address_of, advance, call_with

# What is found about a candidate: the observations that lack it, its centre and greatest distance from there, and the
# slope and curvature of the loss along the part of it that the model's columns do not explain.
N_MISSING, CENTRE, REACH, SLOPE, CURVATURE, N_FIGURES = range(6)

_P_VALUE_ERROR = 1e-5  # relative. It is a bound for the worst case, and the usual error is far smaller


@Stage
def read(
    n: int, n_rows: int, source: Pointer, stride: int, rows: Pointer | None, marker: Pointer, column: Pointer
) -> None:
    """column = source[rows], with NaN for the `marker` of a missing value."""
    missing = marker[0]
    if rows is None and stride == 1:
        for i in range(n_rows):
            column[i] = math.nan if source[i] == missing else source[i]
    else:
        for i in range(n_rows):
            value = source[(i if rows is None else rows[i]) * stride]
            column[i] = math.nan if value == missing else value


@Stage
def drop_missing(
    n: int,
    n_rows: int,
    column: Pointer,
    weights: Pointer,
    frequencies: Pointer,
    own_weights: Pointer,
    figures: Pointer,
    null_task: Pointer,
) -> None:
    """Give those rows no weight, and a value that leaves a constant column constant.

    `null_task` is to fit the model alone on the other rows. It is emptied if there is no need.
    """
    n_gaps = 0
    for i in range(n_rows):
        n_gaps += column[i] != column[i]
    figures[N_MISSING] = 0.0
    null_task[newton.N_ROWS] = n_rows if n_gaps else 0
    null_task[newton.WEIGHTS] = address_of(own_weights)
    if not n_gaps:
        return
    filler = 0.0
    for i in range(n_rows):
        if column[i] == column[i]:
            filler = column[i]
            break
    for i in range(n_rows):
        own_weights[i] = weights[i]
        if column[i] != column[i]:
            column[i] = filler
            own_weights[i] = 0.0
            figures[N_MISSING] += frequencies[i]


@Stage
def orthogonalise(
    n: int,
    n_rows: int,
    size: int,
    common: Pointer,
    accumulate: int,
    addresses: Pointer,
    inverse: Pointer,
    slope: Pointer,
    curvature: Pointer,
    mean_curvature: Pointer,
    own_weights: Pointer,
    column: Pointer,
    spare: Pointer,
    products: Pointer,
    figures: Pointer,
) -> None:
    """column -= X H^-1 X' W column, where W is the `curvature` of the fitted model, and H^-1 its `inverse` Hessian.

    That changes only the coefficients of X, whose `size` columns are at `addresses`. If so little is left that it may
    be rounding error, the figure for the curvature is NaN. `products` has room for two vectors of `size`, and four
    values more.
    """
    copy = n_rows, column, 1, common[newton.HAS_INTERCEPT], column, advance(figures, CENTRE), advance(figures, REACH)
    call_with(common[newton.COPY], copy)
    has_gaps = figures[N_MISSING] > 0
    squares = dot(column, column, n_rows)
    for i in range(n_rows):
        spare[i] = 0.0 if has_gaps and own_weights[i] == 0 else curvature[i] * column[i]
    coef = advance(products, size)
    for j in range(size):
        products[j] = 0.0
    call_with(accumulate, (n_rows, 0, addresses, spare, size, spare, products, coef))
    for j in range(size):
        coef[j] = -dot(advance(inverse, j * size), products, size)
    call_with(common[newton.MULTIPLY], (n_rows, 0, addresses, column, size, coef, column))
    for i in range(n_rows if has_gaps else 0):
        column[i] = column[i] if own_weights[i] else 0.0
    for i in range(n_rows):
        spare[i] = curvature[i] * column[i]
    figures[SLOPE] = dot(slope, column, n_rows)
    figures[CURVATURE] = dot(spare, column, n_rows)
    is_left = figures[CURVATURE] * newton.MOST_INFLATION > mean_curvature[0] * squares
    if not (is_left and newton.is_usable(figures[CENTRE], figures[REACH])):
        figures[CURVATURE] = math.nan


@Stage
def complete_task(
    n: int,
    size: int,
    figures: Pointer,
    column: Pointer,
    own_weights: Pointer,
    fitted: Pointer,
    refitted: Pointer | None,
    exact_rule: Pointer,
    start: Pointer,
    rule: Pointer,
    task: Pointer,
) -> None:
    """Start with Newton's step from the `fitted` model of `size` parameters, and choose when to stop.

    If the model was `refitted` for a missing value, start there instead, so that the first step gives the score test.
    """
    if math.isnan(figures[CURVATURE]):
        task[newton.N_ROWS] = 0
    task[newton.X] = address_of(column)
    task[newton.START] = address_of(start)
    start[size] = -figures[SLOPE] / figures[CURVATURE]
    null = fitted
    if figures[N_MISSING]:
        task[newton.WEIGHTS] = address_of(own_weights)
        task[newton.SHARED_HESSIAN] = 0
        if refitted is not None:
            null = refitted
            start[size] = 0.0
            if not refitted[newton.N_STEPS]:
                task[newton.N_ROWS] = 0
    for j in range(size):
        start[j] = null[newton.FIGURES + j]

    # A move of m can change the variance by a share m, and so the p-value by a share of about m (1 + z^2) / 2.
    for field in range(newton.RULE_SIZE):
        rule[field] = exact_rule[field]
    if task[newton.IS_ORTHOGONAL]:
        squared_z = figures[SLOPE] ** 2 / figures[CURVATURE]
        rule[newton.LARGEST_MOVE] = max(exact_rule[newton.LARGEST_MOVE], _P_VALUE_ERROR / (1 + squared_z))
