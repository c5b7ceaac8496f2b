"""Stages for columns that are stored as 16-bit integers: x = centre + step * integer."""

import numpy as np

from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.simd import LANES, load, store, total, zeros

_LARGEST = np.float32(2**15 - 1)


@Stage
def to_integers(n: int, tile: Pointer, stride: int, p: int, out: Pointer) -> None:
    for i in range(n):
        row, target = advance(tile, i * stride), advance(out, i * p)
        for j in range(p):
            clipped = row[j] if row[j] < _LARGEST else _LARGEST  # NaN too; a pass over X itself will report it
            target[j] = np.int32(np.rint(clipped if clipped > -_LARGEST else -_LARGEST))


@Stage
def from_integers(n: int, values: Pointer, p: int, centre: Pointer, step: Pointer, out: Pointer) -> None:
    for i in range(n):
        row, target = advance(values, i * p), advance(out, i * p)
        for j in range(p):
            target[j] = centre[j] + step[j] * row[j]


@Stage
def prepare_coef(n: int, p: int, centre: Pointer, step: Pointer, coef: Pointer, stepped: Pointer, eta: Pointer) -> None:
    """Find the integers' coefficients, and add the centres' share to eta."""
    zero = shares = zeros(eta, 1)
    for j in range(0, p, LANES):
        own = load(zero, coef, j, p - j)
        shares += own * load(zero, centre, j, p - j)
        store(stepped, j, own * load(zero, step, j, p - j))
    share = total(shares)
    for i in range(n):
        eta[i] += share


@Stage
def finish_sums(n: int, p: int, centre: Pointer, step: Pointer, slope: Pointer, raw: Pointer, sums: Pointer) -> None:
    """Turn the integers' sums in `raw` into those of the columns, and clear it."""
    slopes = 0.0
    for i in range(n):
        slopes += slope[i]
    for j in range(p):
        sums[j] += step[j] * raw[j] + centre[j] * slopes
        raw[j] = 0.0
