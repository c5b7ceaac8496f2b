"""A sample of the pairs of a row and a class, which stands in for a multinomial model's Hessian.

A row keeps `counts` classes, each with a share q. It has room for `width` of them.
"""

import math

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import advance
from fastlogit.kernels.sampling import uniform
from fastlogit.kernels.simd import LANES, add_to, length, load, total, zeros

_ONE = 2**32
_ATTEMPTS = 20  # to fit a row's draws into its room, each at half the last rate


@Stage
def draw(
    n: int,
    start: int,
    k_stride: int,
    mean: Pointer,
    others: Pointer,
    best: Pointer,
    y: Pointer,
    weights: Pointer,
    importance: Pointer,
    settings: Pointer,
    width: int,
    counts: Pointer,
    classes: Pointer,
    shares: Pointer,
    mass: Pointer,
) -> None:
    """Keep each row's likeliest class, and draw the others by their probabilities, with systematic sampling.

    `settings` holds the draws for each unit of weighted probability, the inverse of the mean weight, the damping, and
    the place in the random numbers. A kept class's share is its probability over its chance, times the root of the
    weight. `mass` sums the probability of all but the likeliest classes.
    """
    for i in range(n):
        row = advance(mean, i * k_stride)
        kept, kept_shares = advance(classes, i * width), advance(shares, i * width)
        weight = weights[i] * settings[1]
        likeliest = row[best[i]]
        label = int(y[i])
        own = row[label]
        added = 0.0 if label == best[i] else settings[2] * (likeliest - own)
        row[label] += added
        rest = others[i] * likeliest + added
        mass[0] += weight * rest
        rate = min(settings[0] * weight * importance[i], 2.0**_ATTEMPTS / rest)
        kept[0] = best[i]
        kept_shares[0] = likeliest * math.sqrt(weight)
        row[best[i]] = 0.0
        count = 1
        for _ in range(_ATTEMPTS):
            # In fixed point, so that each class waits only for an integer addition.
            position = int((1 + uniform(int(settings[3]) + start + i)) * _ONE)
            count = 1
            for c in range(k_stride):
                kept[count] = c
                position += int(row[c] * rate * _ONE) if row[c] * rate < 1 else _ONE
                count = min(position >> 32, width - 1)
            if position >> 32 < width:
                break
            rate /= 2
        for place in range(1, count):
            kept_shares[place] = max(row[kept[place]], 1 / rate) * math.sqrt(weight)
        row[best[i]] = likeliest
        row[label] = own
        counts[i] = count if count > 1 else 0  # one class alone has no curvature


@Stage
def curvatures(n: int, width: int, counts: Pointer, shares: Pointer, importance: Pointer, out: Pointer) -> None:
    """Each kept class's element of its row's diagonal, times the row's importance; and zero in the spare places."""
    for i in range(n):
        q, result = advance(shares, i * width), advance(out, i * width)
        whole = 0.0
        for a in range(counts[i]):
            whole += q[a]
        for a in range(width):
            result[a] = q[a] * (whole - q[a]) * importance[i] if a < counts[i] else 0.0


@inline
def _dot(x: Pointer, v: Pointer, size: int) -> float:
    zero = zeros(x, 1)
    lanes = length(zero)
    even = odd = zero
    for j in range(0, size - lanes, 2 * lanes):
        even += load(zero, x, j, None) * load(zero, v, j, None)
        odd += load(zero, x, j + lanes, None) * load(zero, v, j + lanes, None)
    if size % (2 * lanes):
        even += load(zero, x, size - lanes, None) * load(zero, v, size - lanes, None)
    return total(even + odd)


@Stage
def importance(n: int, tile: Pointer, tile_stride: int, size: int, ordinary: Pointer, out: Pointer) -> None:
    """Each row's squared length over the most that is `ordinary`, and at least 1. `size` is whole vectors."""
    for i in range(n):
        row = advance(tile, i * tile_stride)
        out[i] = min(max(_dot(row, row, size) / ordinary[0], 1.0), 1e30)


@Stage
def product(
    n: int,
    tile: Pointer,
    tile_stride: int,
    size: int,
    width: int,
    counts: Pointer,
    classes: Pointer,
    shares: Pointer,
    direction: Pointer | None,
    slopes: Pointer,
    sums: Pointer,
) -> None:
    """sums += the Hessian times `direction`, with a row of `size` values for each class; `size` is whole vectors.

    A row's curvature is sum(q) diag(q) - q q'. With no direction, it adds its diagonal times the row itself.
    `slopes` has room for `width` values.
    """
    zero = zeros(tile, 1)
    for i in range(n):
        x = advance(tile, i * tile_stride)
        kept, q = advance(classes, i * width), advance(shares, i * width)
        whole = average = 0.0
        for a in range(counts[i]):
            slopes[a] = 0.0 if direction is None else _dot(x, advance(direction, kept[a] * size), size)
            whole += q[a]
            average += q[a] * slopes[a]
        for a in range(counts[i]):
            slopes[a] = q[a] * (whole - q[a] if direction is None else whole * slopes[a] - average)
        for a in range(counts[i]):
            out = advance(sums, kept[a] * size)
            slope = slopes[a]
            for j in range(0, size, length(zero)):
                add_to(out, j, load(zero, x, j, None) * slope)


@Stage
def apply_triangles(n: int, triangles: Pointer, size: int, transposed: int, vectors: Pointer, out: Pointer) -> None:
    """out += each of n vectors times its own lower triangular matrix. `size` is whole vectors."""
    zero = zeros(out, 1)
    for block in range(n):
        vector, result = advance(vectors, block * size), advance(out, block * size)
        for i in range(size):
            row = advance(triangles, (block * size + i) * size)
            if transposed:
                for j in range(0, i + 1, LANES):
                    add_to(result, j, load(zero, row, j, None) * vector[i])
            else:
                products = zero
                for j in range(0, i + 1, LANES):
                    products += load(zero, row, j, None) * load(zero, vector, j, None)
                result[i] = total(products)
