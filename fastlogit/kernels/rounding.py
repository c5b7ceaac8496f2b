"""Stages for columns that are stored as 16-bit integers: x = centre + step * integer."""

from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.simd import LANES, load, store, total, zeros


@Stage
def prepare_basis(
    n: int,
    p: int,
    centre: Pointer,
    step: Pointer,
    origin: Pointer,
    scale: Pointer,
    own_origin: Pointer,
    own_scale: Pointer,
) -> None:
    """Write (x - origin) * scale as (integer - own_origin) * own_scale."""
    for j in range(p):
        own_origin[j] = (origin[j] - centre[j]) / step[j]
        own_scale[j] = scale[j] * step[j]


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
