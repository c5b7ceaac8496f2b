"""Steps toward the minimum of a small quadratic with an L1 penalty and bounds. They never touch X."""

import math

from fastlogit.kernels.compiler import Matrix, Places, Pointer, Routine, Values, inline
from fastlogit.kernels.parameters import is_free, list_free, orthant, violation
from fastlogit.kernels.pointers import advance, start_of
from fastlogit.kernels.simd import LANES, load, total, zeros

_MOST_SWEEPS = 30


@Routine
def sweep(matrix: Matrix, x: Values, gradient: Values, l1: Values, lower: Values, upper: Values, free: Places) -> int:
    """Minimise over each coordinate in turn, keeping `gradient` current, until the zeros and bounds hold still.

    List the coordinates that are then free, and return their number.
    """
    size, calm = len(x), 0
    for _ in range(_MOST_SWEEPS):
        calm += 1
        for j in range(size):
            row, old = advance(start_of(matrix), j * size), x[j]
            pull = row[j] * old - gradient[j]
            # The margin keeps rounding error from letting in a copy of a column that is already there.
            excess = abs(pull) - l1[j] if abs(pull) > l1[j] * (1 + 1e-11) or old != 0 else 0.0
            new = min(max(max(excess, 0.0) * (1.0 if pull > 0 else -1.0) / row[j], lower[j]), upper[j])
            if new != old:
                if new * old <= 0 or new == lower[j] or new == upper[j] or old == lower[j] or old == upper[j]:
                    calm = 0
                x[j] = new
                for i in range(size):
                    gradient[i] += (new - old) * row[i]
        if calm >= 3:
            break
    return list_free(x, l1, lower, upper, free)


@Routine
def worst_excess(x: Values, gradient: Values, l1: Values, lower: Values, upper: Values) -> float:
    """How far the coordinates that rest at zero or a bound are from optimal."""
    worst = 0.0
    for j in range(len(x)):
        if not is_free(x[j], l1[j], lower[j], upper[j]):
            worst = max(worst, abs(violation(x[j], gradient[j], l1[j], lower[j], upper[j])) - 1e-10 * l1[j])
    return worst


@inline
def _solve(size: int, root: Pointer, pull: Pointer, step: Pointer) -> None:
    """step = -(R' R)^-1 pull, for the upper triangle R in `root`."""
    for j in range(size):
        step[j] = -pull[j]
    for j in range(size):
        row = advance(root, j * size)
        step[j] = value = step[j] / row[j]
        for i in range(j + 1, size):
            step[i] -= value * row[i]
    zero = zeros(step, 1)
    for j in range(size - 1, -1, -1):
        row, known = advance(root, j * size), zero
        for i in range(j + 1, size, LANES):
            known += load(zero, row, i, size - i) * load(zero, step, i, size - i)
        step[j] = (step[j] - total(known)) / row[j]


@inline
def _remove(size: int, root: Pointer, gone: int, spare: Pointer) -> None:
    """Replace a variable's row and column by the identity's. Rotations fold its row into the later ones."""
    for i in range(size):
        spare[i] = root[gone * size + i]
        root[gone * size + i] = root[i * size + gone] = 0.0
    root[gone * size + gone] = 1.0
    for j in range(gone + 1, size):
        row = advance(root, j * size)
        length = math.sqrt(row[j] * row[j] + spare[j] * spare[j])
        cosine, sine = row[j] / length, spare[j] / length
        for i in range(j, size):
            row[i], spare[i] = cosine * row[i] + sine * spare[i], cosine * spare[i] - sine * row[i]


@inline
def _slide(size: int, root: Pointer, pull: Pointer, lower: Pointer, upper: Pointer, x: Pointer, step: Pointer) -> None:
    """Head for a quadratic's minimum. A variable that meets a wall stays there, and the rest go on."""
    for _ in range(size):
        _solve(size, root, pull, step)
        length, stopper = 1.0, -1
        for j in range(size):
            room = (upper[j] if step[j] > 0 else lower[j]) - x[j]
            if abs(length * step[j]) > abs(room):
                length, stopper = room / step[j], j
        for j in range(size):
            x[j] = min(max(x[j] + length * step[j], lower[j]), upper[j])
            pull[j] *= 1.0 - length
        if stopper < 0:
            break
        x[stopper], pull[stopper] = upper[stopper] if step[stopper] > 0 else lower[stopper], 0.0
        _remove(size, root, stopper, step)


@Routine
def slide(
    matrix: Matrix,
    x: Values,
    gradient: Values,
    l1: Values,
    lower: Values,
    upper: Values,
    free: Places,
    root: Matrix,
    spare: Values,
) -> None:
    """Move the `free` coordinates to their minimum, short of crossing a zero or a bound.

    `root` is the Cholesky factor of their block of the matrix. `spare` has room for five values for each.
    """
    size, pull = len(free), start_of(spare)
    low, high, moved, step = (
        advance(pull, size),
        advance(pull, 2 * size),
        advance(pull, 3 * size),
        advance(pull, 4 * size),
    )
    for a in range(size):
        j = free[a]
        slope, low[a], high[a] = orthant(x[j], gradient[j], l1[j], lower[j], upper[j])
        pull[a], moved[a] = gradient[j] + slope, x[j]
    _slide(size, start_of(root), pull, low, high, moved, step)
    for a in range(size):
        j = free[a]
        row, change, x[j] = advance(start_of(matrix), j * len(x)), moved[a] - x[j], moved[a]
        for i in range(len(x)):
            gradient[i] += change * row[i]
