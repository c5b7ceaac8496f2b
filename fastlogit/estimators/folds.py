"""One fold of a cross-validation. Training rows are chosen by weight, so only the test rows are copied."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import Response, check_classes
from fastlogit.optimize.records import Settings, Status
from fastlogit.solving.path import ElasticNet, follow
from fastlogit.solving.solve import Solution

_CERTAIN = 36.0  # log-odds at which a probability rounds to 1


def read_fold(indices: Any, n_rows: int) -> np.ndarray:
    """Row numbers, from the numbers or the mask that a splitter gave."""
    indices = np.asarray(indices)
    if indices.dtype == bool and indices.shape == (n_rows,):
        indices = np.flatnonzero(indices)
    if indices.ndim != 1 or not len(indices) or indices.dtype.kind not in "iu":
        raise ValueError("Each fold of cv needs training rows and test rows, as row numbers or as masks.")
    lowest = indices.min()
    if lowest < -n_rows or indices.max() >= n_rows:
        raise ValueError(f"cv gave a row number outside the {n_rows} rows of X.")
    return np.ascontiguousarray(indices % n_rows if lowest < 0 else indices, np.int64)


def training_rows(rows: MemoryRows, train: np.ndarray) -> MemoryRows:
    weights = np.bincount(train, minlength=rows.n_rows).astype(np.float64)  # a bootstrap repeats rows
    if rows.response.weights is not None:
        weights *= rows.response.weights
    response = Response.unchecked(rows.family, rows.response.y, weights, None, rows.n_threads)
    check_classes(rows.family, response.summary.class_totals, fit_intercept=True, fitting=False)
    return MemoryRows(rows.design, rows.family, response, rows.n_threads, rows.meter)


def fold_path(
    rows: MemoryRows, net: ElasticNet, Cs: np.ndarray, fit_intercept: bool, settings: Settings
) -> Iterator[tuple[int, Solution]]:
    present = rows.weights.class_totals > 0
    if present.sum() > 1 or not fit_intercept:
        return follow(rows, None, net, Cs, fit_intercept, settings)
    # With one class, every penalty leads to the same limit: certainty of that class.
    k, certainty = rows.family.k, _CERTAIN * (present - present.mean())
    intercept = certainty if k > 1 else 2 * certainty[1]
    limit = Solution(np.zeros((k, rows.n_columns)), intercept, 0.0, Status.CONVERGED, 0.0, ())
    return ((place, limit) for place in range(len(Cs)))
