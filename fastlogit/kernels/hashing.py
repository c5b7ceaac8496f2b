"""A hash for each row. It depends on the values alone, whatever their type or storage, and zeros add nothing."""

import numpy as np

from fastlogit.kernels.compiler import Pointer, Stage, inline
from fastlogit.kernels.pointers import advance

_HALF = np.uint64(32)


@inline
def _term(value: float, key: np.uint64) -> np.uint64:
    # Unfolded, a change of sign would touch only the top bit, and two such changes would cancel.
    bits = np.float64(np.float64(value) + 0.0).view(np.uint64)
    return (bits ^ (bits >> _HALF)) * key


@Stage
def add_column(n: int, values: Pointer, key: Pointer, hashes: Pointer) -> None:
    own = key[0]
    for i in range(n):
        hashes[i] += _term(values[i], own)


@Stage
def add_rows(n: int, values: Pointer, stride: int, p: int, keys: Pointer, hashes: Pointer) -> None:
    for i in range(n):
        row = advance(values, i * stride)
        total = np.uint64(0)
        for j in range(p):
            total += _term(row[j], keys[j])
        hashes[i] += total


@Stage
def add_sparse_rows(n: int, starts: Pointer, indices: Pointer, values: Pointer, keys: Pointer, hashes: Pointer) -> None:
    for i in range(n):
        total = np.uint64(0)
        for e in range(starts[i], starts[i + 1]):
            total += _term(values[e], keys[indices[e]])
        hashes[i] += total


@Stage
def scramble(n: int, keys: Pointer, hashes: Pointer) -> None:
    """After this, values cannot move from one row to another without changing the sum of the hashes."""
    first = keys[0]
    second = keys[1]
    for i in range(n):
        bits = (hashes[i] ^ (hashes[i] >> _HALF)) * first
        bits = (bits ^ (bits >> _HALF)) * second
        hashes[i] = bits ^ (bits >> _HALF)
