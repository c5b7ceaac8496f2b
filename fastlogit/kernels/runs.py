"""Stages for rows that are sorted by group, in blocks that hold whole groups.

`codes` has `m` levels for each row, all numbered in one series. The first is the row's group, which has
`bounds[group + 1] - bounds[group]` rows. The `n_groups` groups come first in the series, and the others follow.
"""

import numpy as np

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, Vector, add_to, load, store, zeros

_ROUNDING = 4 * np.finfo(np.float64).eps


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
def _fitted(zero: Vector, row_codes: Pointer, m: int, n_groups: int, others: Pointer, width: int) -> Vector:
    fitted = zero
    for c in range(1, m):
        fitted += load(zero, others, (row_codes[c] - n_groups) * width, None)
    return fitted


@Stage
def sweep(
    n: int, codes: Pointer, m: int, bounds: Pointer, n_groups: int, weights: Pointer, inverses: Pointer,
    X: Pointer | None, p: int, slope: Pointer | None, units: Pointer, others: Pointer, width: int,
    means: Pointer | None, totals: Pointer, squares: Pointer,
) -> None:  # fmt: skip
    """One step of weighted least squares on dummies, for `width` columns at once.

    Take the effects in `others` off each row, and then its group's mean, which goes in `means`. `totals` gains each
    other level's weighted sum of what is left. The columns are those of X, times the first row of `units`, and their
    weighted `squares` are added up. The second row of `units` marks one more column, slope / weights. Without X and
    `slope` all columns are zero, and this is a product with minus the Schur complement of the groups.
    """
    zero = zeros(others, 1)
    for j in range(0, width, LANES):
        scale = load(zero, units, j, None)
        marker = load(zero, units, width + j, None)
        effects = advance(others, j)
        own_squares = zero
        group = codes[0]
        first = 0
        while first < n:
            size = bounds[group + 1] - bounds[group]
            total = zero
            for i in range(first, first + size):
                total = total - _fitted(zero, advance(codes, i * m), m, n_groups, effects, width) * weights[i]
                if X is not None:
                    x = load(zero, X, i * p + j, p - j) * scale
                    total += x * weights[i]
                    own_squares += x * x * weights[i]
                if slope is not None:
                    total += marker * slope[i]
            mean = total * inverses[group]
            if means is not None:
                store(means, group * width + j, mean)
            for i in range(first, first + size if m > 1 else first):
                left = zero - mean - _fitted(zero, advance(codes, i * m), m, n_groups, effects, width)
                if X is not None:
                    left += load(zero, X, i * p + j, p - j) * scale
                left = left * weights[i]
                if slope is not None:
                    left += marker * slope[i]
                for c in range(1, m):
                    add_to(totals, (codes[i * m + c] - n_groups) * width + j, left)
            first += size
            group += 1
        add_to(squares, j, own_squares)


@Stage
def residuals(
    n: int, codes: Pointer, m: int, X: Pointer, p: int, effects: Pointer, width: int, units: Pointer, out: Pointer
) -> None:
    """X, less `units` times the effects of each row's levels. Here a block may hold any rows."""
    zero = zeros(out, 1)
    for j in range(0, p, LANES):
        unit = load(zero, units, j, None)
        for i in range(n):
            fitted = zero
            for c in range(m):
                fitted += load(zero, effects, codes[i * m + c] * width + j, None)
            store(out, i * width + j, load(zero, X, i * p + j, p - j) - fitted * unit)
