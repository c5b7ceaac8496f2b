"""Many small problems for the compiled loop, a batch at a time, so that memory does not grow with their number."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.data.grouping import Grouping
from fastlogit.data.matrix import as_matrix, as_readable
from fastlogit.kernels import newton
from fastlogit.kernels.program import address
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.optimize.small import MOST_STEP_COST, Loop, Results, Workspace, step_cost

_BATCH_VALUES = 2**19  # that are copied, for each thread
_LEAST_FITS = 4  # in a batch of fits that share X, for each thread
_MOST_FITS = 4096  # likewise, however few the rows
# Here the loop has every thread busy, and may start near the optimum, so it pays for larger problems than alone.
_MOST_STEP_COST = 8 * MOST_STEP_COST
_MOST_SHARED_COLUMNS = 64  # with so few, fits that share X go to the loop however many rows they have
MOST_SHARED_VALUES = 2**26  # in the copy of X that the fits share


class Batch(NamedTuple):
    numbers: np.ndarray  # of the fits
    results: Results


def can_share(n_rows: int, loop: Loop) -> bool:
    """Whether the loop should take many problems that have the same X."""
    is_narrow = loop.size <= _MOST_SHARED_COLUMNS and n_rows * loop.size <= MOST_SHARED_VALUES
    return is_narrow or step_cost(n_rows, loop.size, loop.family) <= _MOST_STEP_COST


def spans(n_fits: int, n_rows: int, n_threads: int) -> Iterator[slice]:
    """The batches of fits that each bring a column of their own."""
    step = n_threads * min(max(_BATCH_VALUES // n_rows, _LEAST_FITS), _MOST_FITS)
    return (slice(first, min(first + step, n_fits)) for first in range(0, n_fits, step))


def fit_groups(
    loop: Loop, rows: MemoryRows, grouping: Grouping, start: np.ndarray | None = None, chosen: np.ndarray | None = None
) -> Iterator[Batch]:
    """Each of the `chosen` groups that is small and has rows. Columns after the model's are ignored."""
    sizes = grouping.sizes
    is_small = (sizes > 0) & (step_cost(sizes, loop.size, loop.family) <= _MOST_STEP_COST)
    numbers = np.flatnonzero(is_small if chosen is None else is_small & chosen)
    # However large the groups, a batch has two for each thread.
    values = np.cumsum(np.minimum((sizes[numbers] + 2) * (loop.size + 2), _BATCH_VALUES // 2))
    cuts = np.flatnonzero(np.diff(values // (_BATCH_VALUES * rows.n_threads))) + 1
    for some in np.split(numbers, cuts) if len(numbers) else []:
        yield Batch(some, _fit_some_groups(loop, rows, grouping.rows_of_each(some), sizes[some], start))


def _fit_some_groups(
    loop: Loop, rows: MemoryRows, order: np.ndarray, sizes: np.ndarray, start: np.ndarray | None
) -> Results:
    n_threads = rows.n_threads
    X = _taken(rows.design, order, n_threads)
    firsts = np.cumsum(sizes) - sizes
    tasks = blank_tasks(len(sizes), sizes)
    tasks[:, newton.ROW_STRIDE] = X.strides[0] // X.itemsize
    tasks[:, newton.COLUMN_BYTES] = X.strides[1]
    tasks[:, newton.X] = address(X) + firsts * X.strides[0]
    tasks[:, newton.START] = 0 if start is None else address(start)
    y, weights, offset, _ = rows.response
    vectors = {
        field: _taken(Design([dense_part(vector[:, None])], len(vector)), order, n_threads).astype(float, copy=False)
        for field, vector in ((newton.Y, y), (newton.WEIGHTS, weights), (newton.OFFSET, offset))
        if vector is not None
    }
    for field, vector in vectors.items():
        tasks[:, field] = address(vector) + vector.itemsize * firsts
    return loop.fit_each(tasks, X.dtype, None, n_threads)


def _taken(design: Design, rows: np.ndarray, n_threads: int) -> np.ndarray:
    return as_readable(as_matrix(design.take(rows, n_threads), n_threads))


def fit_sharing(
    loop: Loop,
    shared: Workspace | None,
    n_fits: int,
    vectors: tuple[np.ndarray | None, ...],
    n_threads: int,
    own_column: np.ndarray | None = None,
) -> Results:
    """Fits on the `shared` columns, or else on an intercept; and each on its `own_column`, if there is one.

    `vectors` are y, the weights, the offset and the start. Each is common to the fits, or has a column for each.
    """
    assert vectors[0] is not None
    tasks = blank_tasks(n_fits, len(vectors[0]))
    tasks[:, newton.ROW_STRIDE] = 1
    fields = newton.Y, newton.WEIGHTS, newton.OFFSET, newton.START, newton.X
    by_fit = {
        field: np.ascontiguousarray(vector.T, np.float64)
        for field, vector in zip(fields, (*vectors, own_column))
        if vector is not None
    }
    for field, vector in by_fit.items():
        bytes_apart = vector[0].nbytes if vector.ndim == 2 else 0
        tasks[:, field] = address(vector) + np.arange(n_fits) * bytes_apart
    return loop.fit_each(tasks, np.dtype(float), shared, n_threads)


def blank_tasks(count: int, n_rows: int | np.ndarray) -> np.ndarray:
    tasks = np.zeros((count, newton.TASK_SIZE), np.int64)
    tasks[:, newton.N_ROWS] = n_rows
    return tasks
