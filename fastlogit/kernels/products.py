"""Matrix products on the fit's own threads. Unlike BLAS's, their number changes no bit."""

import numpy as np

from fastlogit.kernels import row_major, tiles, vectors
from fastlogit.kernels.program import Program, aligned_empty, by_row
from fastlogit.kernels.simd import LANES, padded

_COST_PER_PRODUCT = 0.03
_COST_PER_READ = 0.25
_BLOCK_ROWS = 4 * tiles.BAND


def padded_copy(matrix: np.ndarray) -> np.ndarray:
    """Kernels may read past its last row and column. Its rows do not collide in the cache."""
    height, width = matrix.shape
    copy = np.zeros((padded(height, tiles.BAND), padded(width, 16) + 8))[:height, :width]
    copy[...] = matrix
    return copy


class LeftFactor:
    """A matrix that will multiply many others of `width` columns. It is a `padded_copy`, or the transpose of one."""

    def __init__(self, matrix: np.ndarray, width: int, n_threads: int) -> None:
        height, depth = matrix.shape
        stride = padded(width)
        self.n_threads = n_threads
        self._right = aligned_empty(depth * stride).reshape(depth, stride)
        self._right[:] = 0
        self._out = aligned_empty(height * stride).reshape(height, stride)
        self._program = Program(height, _COST_PER_PRODUCT * depth * stride, _BLOCK_ROWS)
        across, down = (step // matrix.itemsize for step in matrix.strides)
        factors = by_row(matrix), across, down, self._right, stride
        self._program.add(vectors.begin_predictors, np.zeros(stride), None, by_row(self._out), stride)
        self._program.add(tiles.product, 0, depth, stride, *factors, by_row(self._out), stride, 0)

    def times(self, right: np.ndarray) -> np.ndarray:
        """The result is good until the next call."""
        width = right.shape[1]
        self._right[:, :width] = right
        self._program.run(self.n_threads)
        return self._out[:, :width]


class TallMatrix:
    """A matrix in row-major order that will multiply many vectors. A result is good until the next call."""

    def __init__(self, matrix: np.ndarray, n_threads: int) -> None:
        height, width = matrix.shape
        self.n_threads = n_threads
        self._short = np.zeros(width)
        self._long = np.zeros(height + LANES)[:height]  # with room for a vector to spill
        rows = by_row(matrix), width, width, 0, 0
        self._forward = Program(height, _COST_PER_READ * width, _BLOCK_ROWS)
        self._forward.add(row_major.multiply, *rows, self._short, by_row(self._long))
        self._backward = Program(height, _COST_PER_READ * width, _BLOCK_ROWS)
        self._sums = self._backward.sums(width)
        self._backward.add(row_major.accumulate, *rows, by_row(self._long), self._sums)

    def times(self, vector: np.ndarray) -> np.ndarray:
        self._short[:] = vector
        self._long[:] = 0
        self._forward.run(self.n_threads)
        return self._long

    def transpose_times(self, vector: np.ndarray) -> np.ndarray:
        self._long[:] = vector
        self._backward.run(self.n_threads)
        return self._backward[self._sums]
