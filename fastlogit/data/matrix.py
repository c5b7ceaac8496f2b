"""A small design as a plain array."""

import numpy as np

from fastlogit.data.dense import ColumnMajor, RowMajor, is_plain
from fastlogit.data.design import Design, predictor_stride
from fastlogit.kernels import vectors
from fastlogit.kernels.program import by_row


def as_matrix(design: Design, n_threads: int) -> np.ndarray:
    """The user's own array if there is one, so it must not be changed."""
    if len(design.parts) == 1 and design.order is None:
        (part,) = design.parts
        if type(part) is RowMajor:
            return part.values
        if type(part) is ColumnMajor and part.like.shape[1:] == (part.n_columns,):
            return part.like
    width = design.n_columns
    matrix = np.empty((design.n_rows, width))
    if width:
        identity = design.coef_buffer(width)
        design.fill(identity, np.eye(width))
        stride = predictor_stride(width)
        program = design.program(width, 1.0)
        block = program.scratch(stride)
        program.add(vectors.begin_predictors, np.zeros(stride), None, block, stride)
        design.multiply(program, identity, block)
        program.add(vectors.write_rows, block, stride, width, by_row(matrix))
        program.run(n_threads)
    return matrix


def as_readable(matrix: np.ndarray) -> np.ndarray:
    """In a number type that kernels read, with whole elements between its rows."""
    if matrix.dtype == bool:
        return matrix.view(np.uint8)
    return matrix if is_plain(matrix.dtype) and matrix.flags.aligned else matrix.astype(np.float64)
