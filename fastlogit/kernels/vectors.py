"""Stages on values that come one, or one short row, to each row of the data."""

import math

import numpy as np

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import CACHE_LINE, advance, bits_of, float_from_bits, prefetch
from fastlogit.kernels.simd import LANES, add_to, load, total, zeros

NEGLIGIBLE = 1e-25  # in single precision


@Stage
def to_float(n: int, values: Pointer, out: Pointer) -> None:
    for i in range(n):
        out[i] = values[i]


@Stage
def rows_to_float(n: int, values: Pointer, k_stride: int, out: Pointer, out_stride: int) -> None:
    """Values so small that their products would be subnormal, which is slow, become zero."""
    for i in range(n):
        source = advance(values, i * k_stride)
        target = advance(out, i * out_stride)
        for c in range(k_stride):
            target[c] = 0.0 if abs(source[c]) < NEGLIGIBLE else source[c]


@Stage
def begin_predictors(n: int, intercept: Pointer, offset: Pointer | None, eta: Pointer, k_stride: int) -> None:
    """eta = intercept + offset."""
    if k_stride == 1:
        constant = intercept[0]
        for i in range(n):
            eta[i] = constant if offset is None else constant + offset[i]
    else:
        for i in range(n):
            for c in range(k_stride):
                eta[i * k_stride + c] = intercept[c] + (0.0 if offset is None else offset[i * k_stride + c])


@Stage
def add_rows(n: int, values: Pointer, k_stride: int, sums: Pointer) -> None:
    """sums += the sum of the block's rows."""
    zero = zeros(sums, 1)
    if k_stride == 1:
        wide = zeros(sums, 4)
        result = load(wide, values, n - n % (4 * LANES), n % (4 * LANES))
        for step in range(n // (4 * LANES)):
            result += load(wide, values, step * 4 * LANES, None)
        sums[0] += total(result)
    else:
        for step in range(k_stride // LANES):
            column_sums = zero
            for i in range(n):
                column_sums += load(zero, values, i * k_stride + step * LANES, None)
            add_to(sums, step * LANES, column_sums)


@Stage
def times(n: int, first: Pointer, second: Pointer, out: Pointer) -> None:
    for i in range(n):
        out[i] = first[i] * second[i]


@Stage
def at_least(n: int, values: Pointer, others: Pointer, share: Pointer, out: Pointer) -> None:
    """Raise each value to a share of the other's size."""
    for i in range(n):
        out[i] = max(values[i], share[0] * abs(others[i]))


@Stage
def square_root(n: int, values: Pointer, out: Pointer) -> None:
    """Rounding can leave a curvature just below zero; that counts as zero."""
    for i in range(n):
        out[i] = math.sqrt(0.0 if values[i] < 0 else values[i])


@Stage
def write_rows(n: int, values: Pointer, k_stride: int, k: int, out: Pointer) -> None:
    """Copy a block's rows to an array, without their padding."""
    if k_stride == k:
        for i in range(n * k):
            out[i] = values[i]
    else:
        for i in range(n):
            source = advance(values, i * k_stride)
            target = advance(out, i * k)
            for c in range(k):
                target[c] = source[c]


@Stage
def count_nonfinite(n: int, values: Pointer, k_stride: int, count: Pointer) -> None:
    found = 0
    for i in range(n * k_stride):
        found += values[i] - values[i] != 0
    count[0] += found


@Stage
def describe(n: int, values: Pointer, maxima: Pointer) -> None:
    """Raise five maxima: of the values, of their negatives, of the negatives of those above zero, and flags for
    a fraction and for a value that is not finite."""
    # LLVM vectorises the maximum of integers but not of floats, and the bits of floats sort like the floats.
    highest = negated_lowest = negated_least = _ordered(bits_of(-math.inf))
    fractions = nonfinite = False
    for i in range(n):
        value = np.float64(values[i])
        up = _ordered(bits_of(value))
        highest = max(highest, up)
        negated_lowest = max(negated_lowest, ~up)
        negated_least = max(negated_least, ~up if value > 0 else _ordered(bits_of(-math.inf)))
        fractions |= value != np.floor(value)
        nonfinite |= value - value != 0
    maxima[0] = max(maxima[0], float_from_bits(_ordered(highest)))
    maxima[1] = max(maxima[1], float_from_bits(_ordered(negated_lowest)))
    maxima[2] = max(maxima[2], float_from_bits(_ordered(negated_least)))
    maxima[3], maxima[4] = max(maxima[3], 1.0 * fractions), max(maxima[4], 1.0 * nonfinite)


@inline
def _ordered(bits: int) -> int:
    """Flip a negative float's magnitude, so that its bits compare as an integer. It is its own inverse."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@Stage
def find_codes(n: int, start: int, codes: Pointer, lowest: int, last_row: Pointer) -> None:
    """Note the last row in which each code occurs."""
    for i in range(n):
        last_row[np.int64(codes[i]) - lowest] = start + i


@Stage
def split_weights(n: int, y: Pointer, weights: Pointer, totals: Pointer) -> None:
    """Add up the weight of non-events and of events."""
    zero = zeros(totals, 4)
    rest = n % (4 * LANES)
    share = load(zero, y, n - rest, rest)
    weight = load(zero, weights, n - rest, rest)
    against = (zero + 1.0 - share) * weight
    events = share * weight
    for i in range(0, n - rest, 4 * LANES):
        share = load(zero, y, i, None)
        weight = load(zero, weights, i, None)
        against += (zero + 1.0 - share) * weight
        events += share * weight
    totals[0] += total(against)
    totals[1] += total(events)


@Stage
def tally(n: int, codes: Pointer, weights: Pointer, totals: Pointer) -> None:
    """totals[code] += weight."""
    for i in range(n):
        totals[int(codes[i])] += weights[i]


@Stage
def recode(n: int, codes: Pointer, lowest: int, table: Pointer, out: Pointer, out_stride: int) -> None:
    """out = table[codes - lowest]."""
    for i in range(n):
        out[i * out_stride] = table[np.int64(codes[i]) - lowest]


@Stage
def fetch_ahead(n: int, values: Pointer, item_bytes: int) -> None:
    """Prefetch a vector's next block. Beside X it is read too slowly for the CPU to notice the pattern."""
    for line in range(n * item_bytes // CACHE_LINE + 1):
        prefetch(values, max(n, 64) * item_bytes + line * CACHE_LINE, 1)
