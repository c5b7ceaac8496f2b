"""Block products for contiguous columns of one number type, wherever each lies in memory.

`addresses` holds where each column starts, and `like` points to their number type.
"""

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import address_of, advance, pointer_at, prefetch
from fastlogit.kernels.simd import LANES, Vector, add_to, four_totals, load, maximum, minimum, store, transpose, zeros


@inline
def _four_columns(start: int, addresses: Pointer, like: Pointer, j: int, p: int) -> tuple[Pointer, ...]:
    """Columns j to j + 3 from row `start`. Past the end, the last one repeats."""
    return (
        advance(pointer_at(addresses[j], like), start),
        advance(pointer_at(addresses[min(j + 1, p - 1)], like), start),
        advance(pointer_at(addresses[min(j + 2, p - 1)], like), start),
        advance(pointer_at(addresses[min(j + 3, p - 1)], like), start),
    )


@inline
def _four_coefficients(coef: Pointer, j: int, p: int) -> tuple[float, ...]:
    """Past the end, they are zero."""
    return (
        coef[j] if j < p else 0.0,
        coef[j + 1] if j + 1 < p else 0.0,
        coef[j + 2] if j + 2 < p else 0.0,
        coef[j + 3] if j + 3 < p else 0.0,
    )


@inline
def _combination(zero: Vector, x: tuple[Pointer, ...], c: tuple[float, ...], i: int, count: int | None) -> Vector:
    first = load(zero, x[0], i, count) * c[0] + load(zero, x[1], i, count) * c[1]
    return first + load(zero, x[2], i, count) * c[2] + load(zero, x[3], i, count) * c[3]


@Stage
def multiply(n: int, start: int, addresses: Pointer, like: Pointer, p: int, coef: Pointer, eta: Pointer) -> None:
    """eta += X coef. With eight long runs at a time, the CPU's own prefetching does better than any hints."""
    zero = zeros(eta, 1)
    whole = n // LANES * LANES
    rest = n % LANES
    for j in range(0, p, 8):
        x = _four_columns(start, addresses, like, j, p)
        c = _four_coefficients(coef, j, p)
        z = _four_columns(start, addresses, like, min(j + 4, p - 1), p)
        d = _four_coefficients(coef, j + 4, p)
        for step in range(n // LANES):
            i = step * LANES
            add_to(eta, i, _combination(zero, x, c, i, None) + _combination(zero, z, d, i, None))
        if rest:
            add_to(eta, whole, _combination(zero, x, c, whole, rest) + _combination(zero, z, d, whole, rest))


@Stage
def accumulate(
    n: int,
    start: int,
    addresses: Pointer,
    like: Pointer,
    p: int,
    slope: Pointer,
    sums: Pointer,
    spare: Pointer,
) -> None:
    """sums += X' slope. `spare` has room for four numbers."""
    zero = zeros(sums, 1)
    whole = n // LANES * LANES
    rest = n % LANES
    for group in range((p + 3) // 4):
        j = 4 * group
        x0, x1, x2, x3 = _four_columns(start, addresses, like, j, p)
        r = load(zero, slope, whole, rest)
        s0, s1 = load(zero, x0, whole, rest) * r, load(zero, x1, whole, rest) * r
        s2, s3 = load(zero, x2, whole, rest) * r, load(zero, x3, whole, rest) * r
        for step in range(n // LANES):
            i = step * LANES
            r = load(zero, slope, i, None)
            s0 += load(zero, x0, i, None) * r
            s1 += load(zero, x1, i, None) * r
            s2 += load(zero, x2, i, None) * r
            s3 += load(zero, x3, i, None) * r
        store(spare, 0, four_totals(s0, s1, s2, s3))
        for member in range(min(4, p - j)):
            sums[j + member] += spare[member]


@Stage
def extremes(
    n: int,
    start: int,
    addresses: Pointer,
    like: Pointer,
    p: int,
    highest: Pointer,
    negated_lowest: Pointer,
    spare: Pointer,
) -> None:
    """Raise each column's maximum, and the maximum of its negative. `spare` has room for two vectors."""
    zero = zeros(highest, 1)
    for j in range(p):
        x = advance(pointer_at(addresses[j], like), start)
        top = highest[j]
        bottom = negated_lowest[j]
        high = zero + top
        low = zero - bottom
        for step in range(n // (2 * LANES)):
            a, b = load(zero, x, 2 * step * LANES, None), load(zero, x, (2 * step + 1) * LANES, None)
            high = maximum(high, maximum(a, b))
            low = minimum(low, minimum(a, b))
        store(spare, 0, high)
        store(spare, LANES, low)
        for lane in range(LANES):
            top = max(top, spare[lane])
            bottom = max(bottom, -spare[LANES + lane])
        for i in range(n - n % (2 * LANES), n):
            top = max(top, 1.0 * x[i])
            bottom = max(bottom, -1.0 * x[i])
        highest[j] = top
        negated_lowest[j] = bottom


@Stage
def pack(
    n: int,
    start: int,
    addresses: Pointer,
    like: Pointer,
    p: int,
    square: Pointer,
    centre: Pointer,
    scale: Pointer,
    factor: Pointer,
    tile: Pointer,
    tile_stride: int,
) -> None:
    """As `row_major.pack`, by way of a `square` of scratch. Up to a vector of rows spills past row n."""
    zero = zeros(centre, 1)
    for group in range((p + LANES - 1) // LANES):
        j = group * LANES
        width = min(LANES, p - group * LANES)
        shift = load(zero, centre, j, width)
        stretch = load(zero, scale, j, width)
        for step in range((n + LANES - 1) // LANES):
            i = step * LANES
            for lane in range(LANES):
                x = advance(pointer_at(addresses[min(j + lane, p - 1)], like), start + i)
                store(square, lane * LANES, load(zero, x, 0, n - i))
                prefetch(advance(x, n), 0, 2)
            transpose(square)
            for lane in range(LANES):
                centred = load(zero, square, lane * LANES, None) - shift
                store(tile, (i + lane) * tile_stride + j, centred * stretch * factor[min(i + lane, n - 1)])


@Stage
def gather(n: int, rows: Pointer, addresses: Pointer, p: int, out: Pointer, out_stride: int) -> None:
    """out = X[rows], with its columns `out_stride` apart."""
    for j in range(p):
        source = pointer_at(addresses[j], out)
        target = advance(out, j * out_stride)
        for i in range(n):
            target[i] = source[rows[i]]


@inline
def piece_with(row: int, bounds: Pointer, n_pieces: int) -> int:
    """The number of the piece that holds this row, by bisection."""
    piece = 0
    last = n_pieces - 1
    while piece < last:
        middle = (piece + last + 1) // 2
        piece, last = (middle, last) if bounds[middle] <= row else (piece, middle - 1)
    return piece


@Stage
def locate(
    n: int,
    start: int,
    bounds: Pointer,
    pieces: Pointer,
    n_pieces: int,
    item_bytes: int,
    stitched: Pointer,
    column_address: Pointer,
) -> None:
    """For a column stored in pieces, find an address at which the block's rows lie as if it were contiguous.

    Piece k holds the rows from `bounds[k]` to `bounds[k + 1]`. A block that spans pieces is copied to `stitched`.
    """
    piece = piece_with(start, bounds, n_pieces)
    if start + n <= bounds[piece + 1]:
        column_address[0] = pieces[piece] - bounds[piece] * item_bytes
    else:
        for i in range(n):
            while start + i >= bounds[piece + 1]:
                piece += 1
            stitched[i] = pointer_at(pieces[piece], stitched)[start + i - bounds[piece]]
        column_address[0] = address_of(stitched) - start * item_bytes
