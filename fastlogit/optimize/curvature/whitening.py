"""The one way to factor a Hessian: Cholesky's, in order, skipping each column that depends on earlier ones, as R does.

A direction v has no curvature if `v' matrix v <= sum(noise * v**2)`.
"""

from typing import NamedTuple

import numpy as np

from fastlogit.kernels.cholesky import inverse_factor
from fastlogit.objective.problem import Problem
from fastlogit.optimize.curvature.base import NO_CURVATURE


class Whitening(NamedTuple):
    """`vectors` is lower triangular. Its `kept` rows R have R H R' = I, and H sends the others to zero."""

    vectors: np.ndarray
    kept: np.ndarray


def relative_noise(problem: Problem) -> np.ndarray:
    """The share of each parameter's curvature that may be rounding error. Sparse columns are summed in longer runs."""
    noise = np.full(problem.size, 2 * NO_CURVATURE)
    problem.family.split(noise)[0][~problem.rows.is_dense] *= 15
    return noise


def whiten_regular(
    matrix: np.ndarray, noise: np.ndarray, vectors: np.ndarray | None = None, n_threads: int = 1
) -> np.ndarray | None:
    """The inverse of the Cholesky factor, in the matrix's precision; or None if some direction has no curvature.

    The matrix may hold the products of `vectors`, and then `noise` is for their elements.
    """
    inverse = inverse_factor(matrix, n_threads)
    if inverse is None:
        return None
    whitened = inverse if vectors is None else inverse @ vectors
    return inverse if (np.square(whitened) @ noise.astype(matrix.dtype) < 1).all() else None


def whiten(matrix: np.ndarray, noise: np.ndarray, n_threads: int = 1) -> Whitening:
    found = Whitening(np.eye(len(matrix)), np.ones(len(matrix), bool))
    if len(matrix):
        _eliminate(matrix, noise, found.vectors, found.kept, n_threads)
    return found


def _eliminate(
    schur: np.ndarray, noise: np.ndarray, vectors: np.ndarray, kept: np.ndarray, n_threads: int
) -> np.ndarray:
    """Whiten, in place, some `vectors` whose products are `schur`. Return the transform that did it.

    A block that is singular is split in two, so that LAPACK does nearly all the work.
    """
    are_identity = len(vectors) == len(noise)
    transform = whiten_regular(schur, noise, None if are_identity else vectors, n_threads)
    if transform is not None:
        vectors[...] = transform if are_identity else transform @ vectors
        return transform
    if len(schur) == 1:
        kept[0] = False
        return np.ones((1, 1))
    half = len(schur) // 2
    first = _eliminate(schur[:half, :half], noise, vectors[:half], kept[:half], n_threads)
    overlap = schur[half:, :half] @ first.T * kept[:half]
    vectors[half:] -= overlap @ vectors[:half]
    second = _eliminate(schur[half:, half:] - overlap @ overlap.T, noise, vectors[half:], kept[half:], n_threads)
    transform = np.zeros_like(schur)
    transform[:half, :half] = first
    transform[half:, half:] = second
    transform[half:, :half] = -second @ (overlap @ first)
    return transform
