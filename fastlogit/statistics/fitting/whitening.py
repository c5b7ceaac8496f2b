"""A Cholesky factorisation that goes in order and skips each column that depends on earlier ones, as R does."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack


class Whitening(NamedTuple):
    """`vectors` is lower triangular. Its `kept` rows R have R H R' = I, and H sends the others to zero."""

    vectors: np.ndarray
    kept: np.ndarray


def whiten(matrix: np.ndarray, noise: np.ndarray) -> Whitening:
    """A direction v has no curvature if `v' matrix v <= sum(noise * v**2)`."""
    found = Whitening(np.eye(len(matrix)), np.ones(len(matrix), bool))
    if len(matrix):
        _eliminate(matrix, noise, found.vectors, found.kept)
    return found


def _eliminate(schur: np.ndarray, noise: np.ndarray, vectors: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Whiten, in place, some `vectors` whose products are `schur`. Return the transform that did it."""
    factor, failed = lapack.dpotrf(schur, lower=True)
    if not failed:
        transform = lapack.dtrtri(factor, lower=True)[0]
        whitened = transform if len(vectors) == len(noise) else transform @ vectors  # all of them start as I
        if (np.square(whitened) @ noise < 1).all():
            vectors[...] = whitened
            return transform
    if len(schur) == 1:
        kept[0] = False
        return np.ones((1, 1))
    half, transform = len(schur) // 2, np.zeros_like(schur)
    first = transform[:half, :half] = _eliminate(schur[:half, :half], noise, vectors[:half], kept[:half])
    overlap = schur[half:, :half] @ first.T * kept[:half]
    vectors[half:] -= overlap @ vectors[:half]
    second = _eliminate(schur[half:, half:] - overlap @ overlap.T, noise, vectors[half:], kept[half:])
    transform[half:, half:], transform[half:, :half] = second, -second @ (overlap @ first)
    return transform
