"""Stages for rows that are sorted by group, in blocks that hold whole groups.

`codes` has `m` levels for each row, all numbered in one series. The first is the row's group, which has
`bounds[group + 1] - bounds[group]` rows. The `n_groups` groups come first in the series, and the others follow.
"""

import numpy as np

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import advance, prefetch
from fastlogit.kernels.simd import LANES, Vector, add_to, load, store, zeros

_ROUNDING = 4 * np.finfo(np.float64).eps
# Amid the scattered reads of effects, the CPU does not run far enough ahead on the rows.
_AHEAD = 2048  # bytes
_ROWS_AHEAD = 128
_LEVELS_AHEAD = 24  # rows, for the second factor's effects


@Stage
def centre(n: int, codes: Pointer, m: int, bounds: Pointer, X: Pointer, p: int, centres: Pointer) -> None:
    """Shift each group's columns, in place, by the point of their range that is nearest zero.

    No digit is lost, and an outlier does not spread to the other rows as it would through a mean. A column that
    varies only in its last bits becomes exactly zero.
    """
    group = codes[0]
    first = 0
    while first < n:
        size = bounds[group + 1] - bounds[group]
        for j in range(p):
            column = advance(X, first * p + j)
            low = high = column[0]
            for i in range(1, size):
                low = min(low, column[i * p])
                high = max(high, column[i * p])
            centres[group * p + j] = shift = min(max(0.0, low), high)
            varies = 1.0 * (high - low > _ROUNDING * abs(shift))
            for i in range(size):
                column[i * p] = (column[i * p] - shift) * varies
        first += size
        group += 1


@Stage
def level_totals(
    n: int, codes: Pointer, m: int, bounds: Pointer, n_groups: int, values: Pointer, of_groups: Pointer,
    of_others: Pointer,
) -> None:  # fmt: skip
    """The sum of `values` in each level. A group lies in one block, so only the others need the chunks' sums."""
    group = codes[0]
    first = 0
    while first < n:
        size = bounds[group + 1] - bounds[group]
        total = 0.0
        for i in range(first, first + size):
            total += values[i]
            for c in range(1, m):
                of_others[codes[i * m + c] - n_groups] += values[i]
        of_groups[group] = total
        first += size
        group += 1


@Stage
def explained_weights(
    n: int, codes: Pointer, m: int, bounds: Pointer, n_groups: int, weights: Pointer, inverses: Pointer,
    cells: Pointer, out: Pointer,
) -> None:  # fmt: skip
    """For each other level: the sum, over groups, of its squared weight there times the group's inverse weight.

    `cells` has room for every other level, and is zero before and after.
    """
    group = codes[0]
    first = 0
    while first < n:
        size = bounds[group + 1] - bounds[group]
        for i in range(first, first + size):
            for c in range(1, m):
                cells[codes[i * m + c] - n_groups] += weights[i]
        for i in range(first, first + size):
            for c in range(1, m):
                level = codes[i * m + c] - n_groups
                out[level] += cells[level] * inverses[group] * cells[level]
                cells[level] = 0.0
        first += size
        group += 1


@inline
def _sum_of_effects(zero: Vector, levels: Pointer, count: int, effects: Pointer, width: int) -> Vector:
    """Most models have few factors, and a loop that short costs more than its work."""
    found = zero
    if count > 0:
        found = load(zero, effects, levels[0] * width, None)
    if count > 1:
        found += load(zero, effects, levels[1] * width, None)
    if count > 2:
        found += load(zero, effects, levels[2] * width, None)
        for c in range(3, count):
            found += load(zero, effects, levels[c] * width, None)
    return found


@inline
def _add_to_levels(values: Vector, levels: Pointer, count: int, totals: Pointer, width: int) -> None:
    add_to(totals, levels[0] * width, values)
    if count > 1:
        add_to(totals, levels[1] * width, values)
        for c in range(2, count):
            add_to(totals, levels[c] * width, values)


@Stage
def sweep(
    n: int, codes: Pointer, m: int, bounds: Pointer, n_groups: int, weights: Pointer, inverses: Pointer,
    X: Pointer | None, p: int, slope: Pointer | None, units: Pointer, others: Pointer, width: int,
    means: Pointer | None, totals: Pointer | None, squares: Pointer, kept: Pointer,
) -> None:  # fmt: skip
    """One step of weighted least squares on dummies, for `width` columns at once.

    Take the effects in `others` off each row, and then its group's mean, which goes in `means`. `totals` gains each
    other level's weighted sum of what is left. The columns are those of X, times the first row of `units`, and their
    weighted `squares` are added up. The second row of `units` marks one more column, slope / weights. Without X and
    `slope` all columns are zero, and this is a product with minus the Schur complement of the groups. `kept` has room
    for a vector for each row.
    """
    rows = bounds, n_groups, weights, inverses
    out = totals, squares, kept
    # Most sweeps are products for two or three factors, and run a third faster if the compiler knows how many.
    if X is None:
        if m == 2:
            return _sweep(n, codes, 2, *rows, X, p, slope, units, others, width, means, *out)
        if m == 3:
            return _sweep(n, codes, 3, *rows, X, p, slope, units, others, width, means, *out)
    return _sweep(n, codes, m, *rows, X, p, slope, units, others, width, means, *out)


@inline
def _sweep(
    n: int, codes: Pointer, m: int, bounds: Pointer, n_groups: int, weights: Pointer, inverses: Pointer,
    X: Pointer | None, p: int, slope: Pointer | None, units: Pointer, others: Pointer, width: int,
    means: Pointer | None, totals: Pointer | None, squares: Pointer, kept: Pointer,
) -> None:  # fmt: skip
    zero = zeros(others, 1)
    for j in range(0, width, LANES):
        scale = load(zero, units, j, None)
        marker = load(zero, units, width + j, None)
        shift = j - n_groups * width  # the tables lack the groups' rows
        own_squares = zero
        group = codes[0]
        first = 0
        while first < n:
            size = bounds[group + 1] - bounds[group]
            total = zero
            for i in range(first, first + size):
                left = zero - _sum_of_effects(zero, advance(codes, i * m + 1), m - 1, advance(others, shift), width)
                prefetch(advance(codes, i * m), _AHEAD, 1)
                prefetch(advance(weights, i), _AHEAD, 1)
                if totals is not None:
                    soon = codes[min(i + _LEVELS_AHEAD, n - 1) * m + 1] * width + shift
                    prefetch(advance(others, soon), 0, 1)
                    prefetch(advance(totals, soon), 0, 1)
                if X is not None:
                    prefetch(advance(X, (i + _ROWS_AHEAD) * p + j), 0, 1)
                    x = load(zero, X, i * p + j, p - j) * scale
                    left += x
                    own_squares += x * x * weights[i]
                left = left * weights[i]
                if slope is not None:
                    left += marker * slope[i]
                total += left
                if totals is not None:
                    store(kept, (i - first) * LANES, left)
            mean = total * inverses[group]
            if means is not None:
                store(means, group * width + j, mean)
            if totals is not None:
                for i in range(first, first + size):
                    left = load(zero, kept, (i - first) * LANES, None) - mean * weights[i]
                    _add_to_levels(left, advance(codes, i * m + 1), m - 1, advance(totals, shift), width)
            first += size
            group += 1
        add_to(squares, j, own_squares)


@Stage
def residuals(
    n: int, codes: Pointer, m: int, X: Pointer, p: int, effects: Pointer, width: int, units: Pointer, centre: Pointer,
    scale: Pointer, factor: Pointer, tile: Pointer, stride: int,
) -> None:  # fmt: skip
    """As `row_major.pack`, for X less `units` times the effects of each row's levels. A block may hold any rows."""
    zero = zeros(tile, 1)
    for j in range(0, p, LANES):
        unit = load(zero, units, j, None)
        own_centre = load(zero, centre, j, p - j)
        own_scale = load(zero, scale, j, p - j)
        for i in range(n):
            prefetch(advance(X, (i + _ROWS_AHEAD) * p + j), 0, 1)
            prefetch(advance(codes, i * m), _AHEAD, 1)
            fitted = _sum_of_effects(zero, advance(codes, i * m), m, advance(effects, j), width)
            left = load(zero, X, i * p + j, p - j) - fitted * unit
            store(tile, i * stride + j, (left - own_centre) * own_scale * factor[i])
