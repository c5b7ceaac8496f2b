"""One fold of a cross-validation. Training rows are chosen by weight, so only the test rows are copied."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import Response, check_classes
from fastlogit.optimize.records import Settings, Status
from fastlogit.solving.path import ElasticNet, follow
from fastlogit.solving.solve import Solution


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
    """A class that the training rows lack gets no probability. That is no fault of the fit's, so it is not reported."""
    lacks_a_class = not rows.weights.class_totals.all()
    for place, solution in follow(rows, None, net, Cs, fit_intercept, settings):
        is_excused = lacks_a_class and solution.status is Status.SEPARATED
        yield place, dataclasses.replace(solution, status=Status.CONVERGED) if is_excused else solution
