"""Few rows and many columns. Under a ridge penalty the optimum is a combination of the rows, so solve for that."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design, predictor_stride
from fastlogit.kernels.program import by_row
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.penalty import make_penalty
from fastlogit.objective.problem import Problem

_MOST_VALUES = 2**24  # X is copied


def in_row_space(problem: Problem) -> tuple[Problem, Callable[[np.ndarray], np.ndarray]] | None:
    """A problem with one column for each row, and the map from its solution to this one's; if every column has a ridge.

    Products of rows lose digits where columns differ greatly in scale, so the result is only a starting point.
    """
    rows = problem.rows
    family = problem.family
    n = rows.n_rows
    p = rows.n_columns
    ridge = family.split(problem.penalty.l2)[0][:, :1]
    if not (isinstance(rows, MemoryRows) and n > 1 and n * p <= _MOST_VALUES and ridge.all()):
        return None
    columns = _transposed(rows)
    centre = columns.mean(axis=1, keepdims=True) * problem.fit_intercept
    columns -= centre
    columns /= np.sqrt(ridge)
    products = blas.dsyrk(1.0, columns.T, lower=True)
    products[np.diag_indices(n)] += 1e-13 * products.trace()
    root, failed = lapack.dpotrf(products, lower=True)
    if failed or not np.isfinite(root).all():
        return None

    def to_columns(theta: np.ndarray) -> np.ndarray:
        weights, intercepts = family.split(theta)
        coef = columns @ lapack.dtrtrs(root, weights, lower=True, trans=1)[0] / np.sqrt(ridge)
        return np.append(coef, intercepts - family.intercept_sign * (centre.T @ coef)[0])

    small = MemoryRows(Design([dense_part(np.ascontiguousarray(root))], n), family, rows.response, rows.n_threads)
    return Problem(small, make_penalty(family, n, 1.0), problem.fit_intercept), to_columns


def _transposed(rows: MemoryRows) -> np.ndarray:
    """X' times the identity, which reads any storage kind."""
    n = rows.n_rows
    program = rows.design.program(rows.n_rows, 0)
    transposed = rows.design.accumulate(program, by_row(np.eye(n, predictor_stride(n))), n)
    program.run(rows.n_threads)
    rows.meter.rows_read += n
    return transposed()
