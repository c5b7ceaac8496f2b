"""One fold of a cross-validation. Training rows are chosen by weight, so only the test rows are copied."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.gaps import Gaps
from fastlogit.data.moments import measure
from fastlogit.estimators.training import Training, standardized
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import Response, check_classes
from fastlogit.optimize.records import Settings, Status
from fastlogit.solving.columns import Columns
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


class Fold(NamedTuple):
    rows: MemoryRows  # all the rows, of which only the training rows have weight
    columns: Columns
    gaps: Gaps | None


def training_fold(training: Training, train: np.ndarray, standardize: bool) -> Fold:
    """Like a fit to a copy of its rows, a fold fills its gaps and finds its scales from those alone."""
    rows = training.rows
    assert isinstance(rows, MemoryRows)
    n_threads = rows.n_threads
    counts = np.bincount(train, minlength=rows.n_rows).astype(np.float64)  # a bootstrap repeats rows
    weights = counts if rows.response.weights is None else counts * rows.response.weights
    response = Response.unchecked(rows.family, rows.response.y, weights, rows.response.offset, n_threads)
    check_classes(rows.family, response.summary.class_totals, fit_intercept=True, fitting=False)
    sample_weight = counts if training.sample_weight is None else counts * training.sample_weight
    design = rows.design
    gaps = training.gaps
    if gaps is not None and training.unfilled is not None:
        gaps = gaps._replace(fill=measure(training.unfilled, sample_weight, n_threads, with_squares=False).means)
        design = gaps.applied_to(training.unfilled, n_threads)
        if training.columns.searched is not None:
            design = design.select(training.columns.searched, n_threads)
    fold_rows = MemoryRows(design, rows.family, response, n_threads, rows.meter)
    columns = standardized(training, fold_rows, sample_weight) if standardize else training.columns
    return Fold(fold_rows, columns, gaps)


def fold_path(
    rows: MemoryRows, net: ElasticNet, Cs: np.ndarray, fit_intercept: bool, settings: Settings
) -> Iterator[tuple[int, Solution]]:
    """A class that the training rows lack gets no probability. That is no fault of the fit's, so it is not reported."""
    lacks_a_class = not rows.weights.class_totals.all()
    for place, solution in follow(rows, None, net, Cs, fit_intercept, settings):
        is_excused = lacks_a_class and solution.status is Status.SEPARATED
        yield place, dataclasses.replace(solution, status=Status.CONVERGED) if is_excused else solution
