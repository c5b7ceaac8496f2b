"""Block products for compressed rows. `values` is None where every entry is 1, as for categorical codes.

`check` must have passed the structure before any other stage reads it.
"""

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import advance, prefetch
from fastlogit.kernels.simd import LANES, add_to, load, total, zeros

_AHEAD = 1024  # entries


@inline
def _entry(values: Pointer | None, place: int) -> float:
    return 1.0 if values is None else 1.0 * values[place]


@inline
def _fetch(indices: Pointer, values: Pointer | None, place: int) -> None:
    """Amid so many scattered reads, the CPU does not run far enough ahead on these two."""
    if values is not None:
        prefetch(advance(values, place + _AHEAD), 0, 1)
        prefetch(advance(indices, place + _AHEAD), 0, 1)


@Stage
def check(
    n: int, starts: Pointer, indices: Pointer, n_entries: int, p: int, broken: Pointer, unsorted: Pointer
) -> None:
    """Count blocks that point outside the arrays or the columns, and those with a row whose indices do not rise."""
    is_broken = starts[0] < 0 or starts[n] > n_entries
    for i in range(n):
        is_broken |= starts[i] > starts[i + 1]
    if is_broken or starts[0] == starts[n]:
        broken[0] += is_broken
        return
    # One loop over all the entries vectorises. The falls from one row to the next are then taken off.
    entries = advance(indices, starts[0])
    smallest = largest = entries[0]
    falls = 0
    for e in range(1, starts[n] - starts[0]):
        smallest = min(smallest, entries[e])
        largest = max(largest, entries[e])
        falls += entries[e] <= entries[e - 1]
    for i in range(1, n):
        if starts[0] < starts[i] < starts[i + 1]:
            falls -= indices[starts[i]] <= indices[starts[i] - 1]
    broken[0] += smallest < 0 or largest >= p
    unsorted[0] += falls > 0


@Stage
def count_repeats(n: int, starts: Pointer, indices: Pointer, seen: Pointer, repeats: Pointer) -> None:
    """Count entries whose column came earlier in their row. `seen` has a zero for each column, before and after."""
    count = 0
    for i in range(n):
        for e in range(starts[i], starts[i + 1]):
            count += seen[indices[e]]
            seen[indices[e]] = 1
        for e in range(starts[i], starts[i + 1]):
            seen[indices[e]] = 0
    repeats[0] += count


@Stage
def multiply(n: int, starts: Pointer, indices: Pointer, values: Pointer, coef: Pointer, eta: Pointer) -> None:
    """eta += X coef."""
    for i in range(n):
        e, end = starts[i] + 0, starts[i + 1]
        even = odd = 0.0
        while e + 1 < end:
            _fetch(indices, values, e)
            even += _entry(values, e) * coef[indices[e]]
            odd += _entry(values, e + 1) * coef[indices[e + 1]]
            e += 2
        if e < end:
            even += _entry(values, e) * coef[indices[e]]
        eta[i] += even + odd


@Stage
def accumulate(
    n: int,
    starts: Pointer,
    indices: Pointer,
    values: Pointer,
    squared: int | None,
    slope: Pointer,
    sums: Pointer,
) -> None:
    """sums += X' slope, with the entries of X squared unless `squared` is None."""
    for i in range(n):
        r = slope[i]
        for e in range(starts[i], starts[i + 1]):
            x = _entry(values, e)
            sums[indices[e]] += r * (x if squared is None else x * x)


@Stage
def multiply_many(
    n: int, starts: Pointer, indices: Pointer, values: Pointer, coef: Pointer, eta: Pointer, k_stride: int
) -> None:
    """`multiply` for several predictors a row."""
    zero = zeros(eta, 1)
    for i in range(n):
        for step in range(k_stride // LANES):
            result = zero
            for e in range(starts[i], starts[i + 1]):
                result += load(zero, coef, int(indices[e]) * k_stride + step * LANES, None) * _entry(values, e)
            add_to(eta, i * k_stride + step * LANES, result)


@Stage
def accumulate_many(
    n: int,
    starts: Pointer,
    indices: Pointer,
    values: Pointer,
    squared: int | None,
    slope: Pointer,
    sums: Pointer,
    k_stride: int,
) -> None:
    """`accumulate` for several predictors a row."""
    zero = zeros(sums, 1)
    for i in range(n):
        for step in range(k_stride // LANES):
            r = load(zero, slope, i * k_stride + step * LANES, None)
            for e in range(starts[i], starts[i + 1]):
                x = _entry(values, e)
                add_to(sums, int(indices[e]) * k_stride + step * LANES, r * (x if squared is None else x * x))


@Stage
def extremes(
    n: int, starts: Pointer, indices: Pointer, values: Pointer, highest: Pointer, negated_lowest: Pointer
) -> None:
    """Raise each column's maximum, and the maximum of its negative, over the stored entries."""
    for e in range(starts[0], starts[n]):
        j, x = indices[e], _entry(values, e)
        highest[j], negated_lowest[j] = max(highest[j], x), max(negated_lowest[j], -x)


@Stage
def predecessors(n: int, starts: Pointer, indices: Pointer, latest: Pointer, unsorted: Pointer) -> None:
    """Raise `latest` to the last column before each that shares a row with it. Count entries that are out of order."""
    for i in range(n):
        for e in range(starts[i] + 1, starts[i + 1]):
            latest[indices[e]] = max(latest[indices[e]], indices[e - 1])
            unsorted[0] += indices[e] <= indices[e - 1]


@Stage
def gram(
    n: int,
    starts: Pointer,
    indices: Pointer,
    values: Pointer,
    centre: Pointer,
    scale: Pointer,
    factor: Pointer,
    k: int | None,
    k_stride: int,
    tile: Pointer,
    tile_stride: int,
    n_dense: int,
    G: Pointer,
    g_stride: int,
    spare: Pointer,
) -> None:
    """Add the rows of a Gram matrix that belong to the sparse columns; its first `n_dense` belong to the tile.

    A pair of sparse columns lands on either side of the diagonal, so the caller adds the two triangles. `k` is
    None for one predictor a row. `spare` has room for a row's entries.
    """
    width = 1 if k is None else k
    zero = zeros(G, 1)
    for i in range(n):
        row, count = advance(indices, starts[i]), starts[i + 1] - starts[i]
        f = advance(factor, i * k_stride)
        for a in range(count):
            spare[a] = (_entry(values, starts[i] + a) - centre[row[a]]) * scale[row[a]]
        for a in range(count):
            for c in range(width):
                z = spare[a] * f[c]
                out = advance(G, (n_dense + int(row[a]) * width + c) * g_stride)
                for step in range((n_dense + LANES - 1) // LANES):
                    j = step * LANES
                    add_to(out, j, load(zero, tile, i * tile_stride + j, n_dense - j) * z)
                for d in range(width):
                    cells, zf = advance(out, n_dense + d), z * f[d]
                    for b in range(a + 1 if d <= c else a):
                        cells[int(row[b]) * width] += zf * spare[b]


@Stage
def gather(n: int, rows: Pointer, starts: Pointer, source: Pointer, new_starts: Pointer, target: Pointer) -> None:
    """Copy the indices or the values of `rows`."""
    for i in range(n):
        old, new = advance(source, starts[rows[i]]), advance(target, new_starts[i])
        for e in range(new_starts[i + 1] - new_starts[i]):
            new[e] = old[e]


@Stage
def count_picked(n: int, starts: Pointer, indices: Pointer, renumber: Pointer, counts: Pointer) -> None:
    """Count each row's entries in the columns whose new number is not negative."""
    for i in range(n):
        count = 0
        for e in range(starts[i], starts[i + 1]):
            count += renumber[indices[e]] >= 0
        counts[i] = count


@Stage
def pick(
    n: int,
    starts: Pointer,
    indices: Pointer,
    values: Pointer,
    renumber: Pointer,
    new_starts: Pointer,
    new_indices: Pointer,
    new_values: Pointer,
) -> None:
    """Copy the entries that `count_picked` counted. Each is written, then kept or overwritten, with no branch."""
    e, out = starts[0] + 0, new_starts[0] + 0
    while out < new_starts[n]:
        column = renumber[indices[e]]
        new_indices[out], new_values[out] = column, _entry(values, e)
        out += column >= 0
        e += 1


@Stage
def longest_norm(n: int, starts: Pointer, values: Pointer, out: Pointer) -> None:
    """Raise `out` to the largest squared length of a row."""
    zero = zeros(out, 2)
    for i in range(n):
        squares = zero
        for e in range(starts[i], starts[i + 1], 2 * LANES):
            x = load(zero, values, e, min(starts[i + 1] - e, 2 * LANES))
            squares += x * x
        out[0] = max(out[0], total(squares))


@Stage
def border(
    n: int,
    starts: Pointer,
    indices: Pointer,
    values: Pointer,
    centre: Pointer,
    scale: Pointer,
    place: Pointer,
    weights: Pointer,
    tile: Pointer,
    tile_stride: int,
    n_dense: int,
    width: int,
    G: Pointer,
    places: Pointer,
    spare: Pointer,
) -> None:
    """Add the weighted products of some columns with the first `width` of them, which begin with the tile's.

    A sparse column's row in G is its `place`, or it has none if that is negative. A pair among the first `width`
    lands on either side of the diagonal. `places` and `spare` have room for two rows' entries.
    """
    for i in range(n):
        for j in range(n_dense):
            places[j], spare[j] = j, tile[i * tile_stride + j]
        # The border's entries gather at the front, and the others from the back, with no branch.
        n_inside = n_dense
        end = outside = 2 * (n_dense + starts[i + 1] - starts[i])
        for e in range(starts[i], starts[i + 1]):
            j = indices[e]
            places[n_inside] = places[outside] = place[j]
            spare[n_inside] = spare[outside] = (_entry(values, e) - centre[j]) * scale[j]
            n_inside += (place[j] >= 0) & (place[j] < width)
            outside -= place[j] >= width
        for a in range(n_inside):
            out, weighted = advance(G, places[a] * width), spare[a] * weights[i]
            for b in range(a + 1):
                out[places[b]] += weighted * spare[b]
        for a in range(outside + 1, end + 1):
            out, weighted = advance(G, places[a] * width), spare[a] * weights[i]
            for b in range(n_inside):
                out[places[b]] += weighted * spare[b]
