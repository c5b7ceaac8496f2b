"""Steps toward the minimum of a small quadratic with an L1 penalty and bounds. They never touch X."""

import math

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, load, total, zeros


@Stage
def sweep(
    n: int,
    size: int,
    most_sweeps: int,
    matrix: Pointer,
    l1: Pointer,
    lower: Pointer,
    upper: Pointer,
    x: Pointer,
    gradient: Pointer,
) -> None:
    """Minimise over each coordinate in turn, keeping `gradient` current, until the zeros and bounds hold still."""
    calm = 0
    for _ in range(most_sweeps):
        calm += 1
        for j in range(size):
            row, old = advance(matrix, j * size), x[j]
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


@Stage
def slide(
    n: int, size: int, root: Pointer, pull: Pointer, lower: Pointer, upper: Pointer, x: Pointer, step: Pointer
) -> None:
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
