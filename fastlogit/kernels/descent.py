"""Coordinate descent on a small quadratic with an L1 penalty and bounds. It never touches X."""

from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.pointers import advance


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
