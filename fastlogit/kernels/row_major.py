"""Block products for dense rows of any number type. `stride` is the distance between rows, in elements.

Memory would sit idle while a block is worked on, so these stages prefetch the next block, which lies `ahead`
bytes on. The two products of a pass take half of it each.
"""

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import CACHE_LINE, address_of, advance, load_swapped, pointer_at, prefetch
from fastlogit.kernels.simd import LANES, Vector, add_to, four_totals, length, load, maximum, minimum, store, zeros


@Stage
def multiply(n: int, X: Pointer, stride: int, p: int, ahead: int, pace: int, coef: Pointer, eta: Pointer) -> None:
    """eta += X coef, in the precision of `coef`. Each step of the inner loop moves the prefetch `pace` bytes on."""
    zero = zeros(coef, 1)
    lanes = length(zero)
    whole = (p - 1) // lanes * lanes
    rest = p - whole
    last_coef = load(zero, coef, whole, rest)
    for group in range((n + 3) // 4):
        i = 4 * group
        # A short last group repeats its last row, into the padding of `eta`.
        x0, x1 = advance(X, i * stride), advance(X, min(i + 1, n - 1) * stride)
        x2, x3 = advance(X, min(i + 2, n - 1) * stride), advance(X, min(i + 3, n - 1) * stride)
        s0, s1 = load(zero, x0, whole, rest) * last_coef, load(zero, x1, whole, rest) * last_coef
        s2, s3 = load(zero, x2, whole, rest) * last_coef, load(zero, x3, whole, rest) * last_coef
        ahead = _fetch(X, ahead, pace)
        for step in range(whole // lanes):
            j = step * lanes
            c = load(zero, coef, j, None)
            s0 += load(zero, x0, j, None) * c
            s1 += load(zero, x1, j, None) * c
            s2 += load(zero, x2, j, None) * c
            s3 += load(zero, x3, j, None) * c
            ahead = _fetch(X, ahead, pace)
        add_to(eta, i, four_totals(s0, s1, s2, s3))


@inline
def _fetch(X: Pointer, ahead: int, pace: int) -> int:
    prefetch(X, ahead, 1)
    prefetch(X, ahead + CACHE_LINE, 1)
    return ahead + pace


@inline
def _weighted_sum(
    zero: Vector, n: int, X: Pointer, stride: int, count: int | None, ahead: int, pace: int, slope: Pointer
) -> Vector:
    s0 = s1 = s2 = s3 = zero
    for group in range(n // 4):
        i = 4 * group
        s0 += load(zero, X, i * stride, count) * slope[i]
        s1 += load(zero, X, (i + 1) * stride, count) * slope[i + 1]
        s2 += load(zero, X, (i + 2) * stride, count) * slope[i + 2]
        s3 += load(zero, X, (i + 3) * stride, count) * slope[i + 3]
        ahead = _fetch(X, ahead, pace)
    for i in range(n // 4 * 4, n):
        s0 += load(zero, X, i * stride, count) * slope[i]
    return (s0 + s1) + (s2 + s3)


@Stage
def accumulate(n: int, X: Pointer, stride: int, p: int, ahead: int, pace: int, slope: Pointer, sums: Pointer) -> None:
    """sums += X' slope, in the precision of `slope`."""
    zero = zeros(slope, 1)
    lanes = length(zero)
    for step in range((p + lanes - 1) // lanes):
        j = step * lanes
        columns = advance(X, j)
        lead = ahead + step * (n // 4) * pace
        if p - j >= lanes:
            add_to(sums, j, _weighted_sum(zero, n, columns, stride, None, lead, pace, slope))
        else:
            add_to(sums, j, _weighted_sum(zero, n, columns, stride, p - j, lead, pace, slope))


@Stage
def extremes(n: int, X: Pointer, stride: int, p: int, like: Pointer, highest: Pointer, negated_lowest: Pointer) -> None:
    """Raise each column's maximum, and the maximum of its negative, comparing in the precision of `like`."""
    zero = zeros(like, 1)
    for step in range((p + length(zero) - 1) // length(zero)):
        j = step * length(zero)
        high = load(zero, highest, j, None)
        low = zero - load(zero, negated_lowest, j, None)
        for group in range((n + 3) // 4):
            i = 4 * group
            a, b = load(zero, X, i * stride + j, p - j), load(zero, X, min(i + 1, n - 1) * stride + j, p - j)
            c = load(zero, X, min(i + 2, n - 1) * stride + j, p - j)
            d = load(zero, X, min(i + 3, n - 1) * stride + j, p - j)
            high = maximum(high, maximum(maximum(a, b), maximum(c, d)))
            low = minimum(low, minimum(minimum(a, b), minimum(c, d)))
        store(highest, j, high)
        store(negated_lowest, j, zero - low)


@Stage
def pack(
    n: int,
    X: Pointer,
    stride: int,
    p: int,
    ahead: int,
    centre: Pointer,
    scale: Pointer,
    factor: Pointer,
    tile: Pointer,
    tile_stride: int,
) -> None:
    """tile[i, j] = (X[i, j] - centre[j]) * scale[j] * factor[i]. Up to a vector spills past column p."""
    zero = zeros(centre, 1)
    whole = (p - 1) // LANES * LANES
    for i in range(n):
        row = advance(X, i * stride)
        out = advance(tile, i * tile_stride)
        weight = factor[i]
        for step in range(whole // LANES):
            j = step * LANES
            prefetch(advance(row, j), ahead, 2)
            centred = load(zero, row, j, None) - load(zero, centre, j, None)
            store(out, j, centred * load(zero, scale, j, None) * weight)
        prefetch(advance(row, whole), ahead, 2)
        centred = load(zero, row, whole, p - whole) - load(zero, centre, whole, p - whole)
        store(out, whole, centred * load(zero, scale, whole, p - whole) * weight)


@Stage
def gather(n: int, rows: Pointer, X: Pointer, stride: int, p: int, row_bytes: int, out: Pointer) -> None:
    """out = X[rows]."""
    for i in range(n):
        later = advance(X, rows[min(i + 8, n - 1)] * stride)
        for line in range(min(row_bytes // CACHE_LINE + 2, 16)):
            prefetch(later, line * CACHE_LINE, 1)
        source = advance(X, rows[i] * stride)
        target = advance(out, i * p)
        for j in range(p):
            target[j] = source[j]


@Stage
def pick(n: int, X: Pointer, stride: int, n_picked: int, columns: Pointer, out: Pointer) -> None:
    """out = X[:, columns]."""
    for i in range(n):
        for j in range(n_picked):
            out[i * n_picked + j] = X[i * stride + columns[j]]


@Stage
def convert(
    n: int,
    X: Pointer,
    row_bytes: int,
    column_bytes: int,
    p: int,
    swapped: int | None,
    table: Pointer | None,
    out: Pointer,
    out_stride: int,
) -> None:
    """Copy any strided block to float64 rows, undoing a foreign byte order, and through `table` if there is one."""
    for i in range(n):
        for j in range(p):
            place = pointer_at(address_of(X) + i * row_bytes + j * column_bytes, X)
            value = place[0] if swapped is None else load_swapped(place, 0)
            out[i * out_stride + j] = value if table is None else table[value]
