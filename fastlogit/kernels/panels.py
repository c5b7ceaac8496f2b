"""Stages on a *panel*: a copy of a small problem's columns, each contiguous, centred, and padded with zeros."""

import math

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import advance, pointer_at
from fastlogit.kernels.simd import LANES, add_to, four_totals, load, maximum, store, total, zeros


@Stage
def copy_column(
    n: int, source: Pointer, stride: int, centred: int, column: Pointer, centre: Pointer, reach: Pointer
) -> None:
    """Also find its `centre`, and its greatest distance from there. A constant column becomes exactly zero."""
    first = 1.0 * source[0] if centred else 0.0
    if stride == 1:
        for i in range(n):
            column[i] = source[i] - first
    else:
        for i in range(n):
            column[i] = source[i * stride] - first
    zero = zeros(column, 1)
    sums = zero
    for i in range(0, n, LANES):
        sums += load(zero, column, i, n - i)
    mean = total(sums) / n if centred else 0.0 * total(sums)  # NaN stays NaN
    for i in range(n):
        column[i] -= mean
    store(column, n, zero)
    farthest = zero
    for i in range(0, n, LANES):
        values = load(zero, column, i, None)
        farthest = maximum(farthest, maximum(values, zero - values))
    store(column, n, farthest)  # the padding serves as scratch
    reach[0] = 0.0
    for lane in range(LANES):
        reach[0] = max(reach[0], column[n + lane])
    store(column, n, zero)
    centre[0] = first + mean


@inline
def _column(addresses: Pointer, j: int, size: int, start: int, like: Pointer) -> Pointer:
    """Past the end, the last one repeats."""
    return advance(pointer_at(addresses[min(j, size - 1)], like), start)


@Stage
def add_derivatives(
    n: int,
    start: int,
    addresses: Pointer,
    size: int,
    n_known: int,
    slope: Pointer,
    curvature: Pointer,
    upper: Pointer,
    lower: Pointer,
    gradient: Pointer,
    hessian: Pointer,
    stride: int,
) -> None:
    """gradient += X' slope, and hessian += X' diag(curvature) X below the diagonal, but for its `n_known` first rows.

    `n` is a whole number of vectors. Two rows are formed at a time, from the weighted columns in `upper` and `lower`.
    Up to one row and three columns spill past the end.
    """
    zero = zeros(slope, 1)
    for j in range(0, size, 2):
        first = _column(addresses, j, size, start, slope)
        second = _column(addresses, j + 1, size, start, slope)
        first_sum = second_sum = zero
        for step in range(n // LANES):
            i = step * LANES
            a = load(zero, first, i, None)
            b = load(zero, second, i, None)
            first_sum += a * load(zero, slope, i, None)
            second_sum += b * load(zero, slope, i, None)
            weights = load(zero, curvature, i, None)
            store(upper, i, a * weights)
            store(lower, i, b * weights)
        gradient[j] += total(first_sum)
        gradient[j + 1] += total(second_sum)
        for k in range(0, j + 2 if min(j + 2, size) > n_known else 0, 4):
            x0 = _column(addresses, k, size, start, slope)
            x1 = _column(addresses, k + 1, size, start, slope)
            x2 = _column(addresses, k + 2, size, start, slope)
            x3 = _column(addresses, k + 3, size, start, slope)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
            for step in range(n // LANES):
                i = step * LANES
                a = load(zero, upper, i, None)
                b = load(zero, lower, i, None)
                x = load(zero, x0, i, None)
                a0 += a * x
                b0 += b * x
                x = load(zero, x1, i, None)
                a1 += a * x
                b1 += b * x
                x = load(zero, x2, i, None)
                a2 += a * x
                b2 += b * x
                x = load(zero, x3, i, None)
                a3 += a * x
                b3 += b * x
            if j >= n_known:
                add_to(hessian, j * stride + k, four_totals(a0, a1, a2, a3))
            add_to(hessian, (j + 1) * stride + k, four_totals(b0, b1, b2, b3))


@inline
def dot(first: Pointer, second: Pointer, count: int) -> float:
    zero = zeros(first, 1)
    sums = zero
    for i in range(0, count, LANES):
        sums += load(zero, first, i, count - i) * load(zero, second, i, count - i)
    return total(sums)


@Stage
def invert_factor(size: int, matrix: Pointer, stride: int, factor: Pointer, root: Pointer) -> None:
    """From a lower triangle, the upper triangular `root` with root root' = matrix^-1, by way of Cholesky's `factor`.

    The matrix is made symmetric. If it is not positive definite, the root has NaN or infinity.
    """
    for i in range(size):
        row = advance(factor, i * stride)
        for j in range(i):
            row[j] = (matrix[i * stride + j] - dot(row, advance(factor, j * stride), j)) * root[j * stride + j]
        inverse = 1.0 / math.sqrt(matrix[i * stride + i] - dot(row, row, i))
        root[i * stride + i] = inverse
        for j in range(i):
            root[j * stride + i] = -dot(advance(row, j), advance(root, j * stride + j), i - j) * inverse
            root[i * stride + j] = 0.0
            matrix[j * stride + i] = matrix[i * stride + j]
