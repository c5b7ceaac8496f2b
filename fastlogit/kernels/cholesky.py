"""The inverse of a Cholesky factor, in blocks that the fit's threads share.

The blocks depend on the size alone, so the number of threads changes no bit. See Golub and Van Loan, "Matrix
computations", section 4.2.
"""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import lapack

from fastlogit.kernels.threads import for_each

_BLOCK = 128
_LEAST_SHARED = 1000  # a smaller matrix is done before ordinary threads have taken the cores over from Numba's


def inverse_factor(matrix: np.ndarray, n_threads: int) -> np.ndarray | None:
    """The lower triangular R, in Fortran order, with R matrix R' = I; or None if it is not positive definite."""
    if len(matrix) >= _LEAST_SHARED:
        return inverse_factor_in_blocks(matrix, n_threads)
    factor, invert = lapack.get_lapack_funcs(("potrf", "trtri"), (matrix,))
    root, failed = factor(matrix.T, lower=True)
    return None if failed else invert(root, lower=True, overwrite_c=True)[0]


def inverse_factor_in_blocks(matrix: np.ndarray, n_threads: int) -> np.ndarray | None:
    """The same. Unlike SciPy's wrappers of LAPACK it releases the GIL, so threads can also take a matrix each."""
    factor = lapack.get_lapack_funcs("potrf", (matrix,))
    root = np.array(matrix.T, order="F")
    for left in range(0, len(root), _BLOCK):
        own = slice(left, left + _BLOCK)
        root[own, own], failed = factor(root[own, own], lower=True)
        if failed:
            return None
        for_each(functools.partial(_factor_block, root, left), (len(root) - left - 1) // _BLOCK, n_threads)
    inverse = np.zeros(root.shape, root.dtype, order="F")
    for_each(functools.partial(_invert_rows, root, inverse), -(-len(root) // _BLOCK), n_threads)
    return inverse


def _factor_block(root: np.ndarray, left: int, number: int) -> None:
    """Finish one of the blocks below the diagonal block at `left`, and take its share off its own diagonal block."""
    columns = slice(left, left + _BLOCK)
    top = left + (number + 1) * _BLOCK
    rows = slice(top, top + _BLOCK)
    block = root[rows, columns]
    _subtract_product(block, root[rows, :left], root[columns, :left])
    _divide(block, root[columns, columns], transposed=True)
    _subtract_product(root[rows, rows], block, block)


def _invert_rows(root: np.ndarray, inverse: np.ndarray, number: int) -> None:
    """Solve R root = I for a block of rows. They are numbered from the last, which take the longest."""
    end = len(root) - number * _BLOCK
    top = max(end - _BLOCK, 0)
    np.fill_diagonal(inverse[top:end, top:end], 1)
    _divide(inverse[top:end, :end], root[:end, :end], transposed=False)


def _subtract_product(out: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """out -= first second'."""
    _call_blas("gemm", out.dtype, b"N", b"T", *out.shape, first.shape[1], -1.0, first, second, 1.0, out)


def _divide(out: np.ndarray, lower: np.ndarray, transposed: bool) -> None:
    """Multiply `out` on the right by the inverse of a lower triangle, or of its transpose."""
    _call_blas("trsm", out.dtype, b"R", b"L", b"T" if transposed else b"N", b"N", *out.shape, 1.0, lower, out)


def _call_blas(name: str, dtype: np.dtype, *arguments: bytes | int | float | np.ndarray) -> None:
    """SciPy's Python wrappers would copy each block and hold the GIL. Arrays are blocks of Fortran-order matrices."""
    is_single = dtype == np.float32
    pointers: list[object] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            leading_dimension = ctypes.c_int64(argument.strides[1] // argument.itemsize)
            pointers += [argument.ctypes.data, ctypes.byref(leading_dimension)]
        elif isinstance(argument, int):
            pointers.append(ctypes.byref(ctypes.c_int64(argument)))  # a 32-bit BLAS reads its low half
        elif isinstance(argument, float):
            pointers.append(ctypes.byref(ctypes.c_float(argument) if is_single else ctypes.c_double(argument)))
        else:
            pointers.append(argument)
    _blas_function(("s" if is_single else "d") + name, len(pointers))(*pointers)


@functools.cache
def _blas_function(name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
