"""Matrix products on a tile: a block of dense rows, copied to scratch with padding on every side."""

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, Vector, add_to, length, load, store, zeros

BAND = 4  # rows of the result that are held in registers at once
_WIDEST = 4 if LANES == 8 else 2  # registers across. LLVM handles only powers of two well, and AVX2 has 16 in all


@inline
def _band(
    zero: Vector,
    depth: int,
    A: Pointer,
    across: int,
    down: int,
    B: Pointer,
    b_stride: int,
    C: Pointer,
    c_stride: int,
    height: int,
) -> int:
    """C[:height, :length(zero)] += A B, where A[i, k] is at `i * across + k * down`."""
    s0 = s1 = s2 = s3 = zero
    for k in range(depth):
        b, a = load(zero, B, k * b_stride, None), advance(A, k * down)
        s0 += b * a[0]
        s1 += b * a[across]
        s2 += b * a[2 * across]
        s3 += b * a[3 * across]
    add_to(C, 0, s0)
    if height > 1:
        add_to(C, c_stride, s1)
    if height > 2:
        add_to(C, 2 * c_stride, s2)
    if height > 3:
        add_to(C, 3 * c_stride, s3)
    return length(zero)


@inline
def _tall_band(
    zero: Vector, depth: int, A: Pointer, across: int, down: int, B: Pointer, b_stride: int, C: Pointer, c_stride: int
) -> int:
    """Two whole bands at once, so that a narrow result too has enough sums under way to hide their latency."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero
    for k in range(depth):
        b, a = load(zero, B, k * b_stride, None), advance(A, k * down)
        s0 += b * a[0]
        s1 += b * a[across]
        s2 += b * a[2 * across]
        s3 += b * a[3 * across]
        s4 += b * a[4 * across]
        s5 += b * a[5 * across]
        s6 += b * a[6 * across]
        s7 += b * a[7 * across]
    for row, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        add_to(C, row * c_stride, sums)
    return length(zero)


@Stage
def product(
    n: int,
    height: int,
    depth: int,
    width: int,
    A: Pointer,
    across: int,
    down: int,
    B: Pointer,
    b_stride: int,
    C: Pointer,
    c_stride: int,
    lower: int,
) -> None:
    """C += A B, of shape (height, width). A `height` or `depth` of 0 stands for the block's `n` rows.

    With `lower`, only the lower triangle is wanted. Rows of B and C are padded to whole registers, and A can be
    read to a whole number of bands.
    """
    height, depth = height if height else n, depth if depth else n
    one, two, widest = zeros(B, 1), zeros(B, 2), zeros(B, _WIDEST)
    # A panel of B stays in the first-level cache while the bands of A pass by.
    for panel in range((width + length(widest) - 1) // length(widest)):
        left = panel * length(widest)
        for band in range(left // BAND if lower else 0, (height + BAND - 1) // BAND):
            i, j = band * BAND, left
            right = min(left + length(widest), min(width, i + BAND) if lower else width)
            while j < right:
                a, b, c = advance(A, i * across), advance(B, j), advance(C, i * c_stride + j)
                if right - j > length(widest) - length(one):
                    j += _band(widest, depth, a, across, down, b, b_stride, c, c_stride, height - i)
                elif right - j > length(one):
                    j += _band(two, depth, a, across, down, b, b_stride, c, c_stride, height - i)
                elif lower or (band | 1) * BAND + BAND > height:
                    j += _band(one, depth, a, across, down, b, b_stride, c, c_stride, height - i)
                else:  # the first of two bands does both
                    j += length(one) if band % 2 else _tall_band(one, depth, a, across, down, b, b_stride, c, c_stride)


@Stage
def set_column(n: int, values: Pointer, column: Pointer, stride: int) -> None:
    for i in range(n):
        column[i * stride] = values[i]


@Stage
def spread(
    n: int,
    tile: Pointer,
    stride: int,
    p: int,
    factor: Pointer,
    k: int,
    k_stride: int,
    out: Pointer,
    out_stride: int,
) -> None:
    """out[i, j * k + c] = tile[i, j] * factor[i, c]. Up to a vector spills past the end of each row."""
    zero = zeros(factor, 1)
    for i in range(n):
        for j in range(p):
            for step in range(k_stride // LANES):
                values = load(zero, factor, i * k_stride + step * LANES, None) * tile[i * stride + j]
                store(out, i * out_stride + j * k + step * LANES, values)


@Stage
def square(n: int, tile: Pointer, stride: int) -> None:
    for i in range(n * stride):
        tile[i] *= tile[i]


@Stage
def symmetrize(
    n: int, start: int, G: Pointer, stride: int, size: int, n_dense: int, place: Pointer | None, out: Pointer
) -> None:
    """Fill rows of a symmetric matrix from G, whose row and column `place[i]` become number i.

    G's first `n_dense` columns are good below the diagonal. Past them, each pair is split between the two sides.
    """
    for j in range(size):
        b = j if place is None else place[j]
        for i in range(n):
            a = start + i if place is None else place[start + i]
            high, low = max(a, b), min(a, b)
            value = G[high * stride + low]
            out[i * size + j] = value + G[low * stride + high] if n_dense <= low < high else value
