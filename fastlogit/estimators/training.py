"""An estimator's training data, and what it learns of their columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.design import Design
from fastlogit.data.gaps import Gaps
from fastlogit.data.inputs import as_design
from fastlogit.data.moments import add_column_sums, column_sums, measure, total_weight
from fastlogit.data.sources.source import Source
from fastlogit.estimators.inputs import (
    check_not_empty,
    check_several_classes,
    family_for,
    read_labels,
    weighted_response,
)
from fastlogit.estimators.sources import sharded_training
from fastlogit.objective.family import Terms
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import read_weights
from fastlogit.objective.rows import Rows
from fastlogit.solving.columns import MAX_RESULT_VALUES, Columns, check_size, searched_columns
from fastlogit.solving.setup import check_response

_LEAST_PASS_COST_TO_SHARE = 1e5  # rough nanoseconds
_MOST_COLUMNS_TO_SHARE = 8192  # every later pass would clear and merge the room for their sums


class Training(NamedTuple):
    """Means, fills and scales count the rows by `sample_weight`. Class weights are costs, and do not change them."""

    rows: Rows
    columns: Columns
    classes: np.ndarray
    dtype: type[np.floating]
    means: Callable[[], np.ndarray]  # of all the caller's columns. It costs least after the fit
    gaps: Gaps | None  # None if a missing number is an error
    sample_weight: np.ndarray | None = None  # for rows in memory
    unfilled: Design | None = None  # for rows in memory that have gaps


def memory_training(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any, n_threads: int) -> Training:
    design, schema = as_design(X, n_threads)
    check_not_empty(design, design.n_columns)
    classes, codes = read_labels(y, design.n_rows, n_threads)
    check_several_classes(classes)
    family = family_for(len(classes))
    check_size(design.n_columns, family, MAX_RESULT_VALUES)
    weights = read_weights(sample_weight, "sample_weight", design.n_rows, n_threads)
    response = weighted_response(family, classes, codes, weights, model.class_weight, offset, n_threads)
    gaps = None
    unfilled = None
    if model.missing == "indicator":
        moments = measure(design, weights, n_threads, with_squares=False)
        gaps = moments.gaps()
        if moments.has_gaps:
            unfilled = design
            design = gaps.applied_to(design, n_threads)
            schema = None if schema is None else replace(schema, flagged=gaps.flagged)
    all_rows = MemoryRows(design, family, response, n_threads)
    check_response(all_rows, model.fit_intercept)
    rows, columns = searched_columns(all_rows, schema, model.bounds, 0 if gaps is None else len(gaps.flagged))
    assert isinstance(rows, MemoryRows)
    means = _PendingMeans(rows, weights, columns)
    training = Training(rows, columns, classes, design.result_type, means, gaps, weights, unfilled)
    return training._replace(columns=standardized(training, rows, weights)) if model.standardize else training


def standardized(training: Training, rows: MemoryRows, weights: np.ndarray | None) -> Columns:
    """The columns, with the scales that they have in these rows."""
    moments = measure(rows.design, weights, rows.n_threads, with_squares=True)
    if moments.has_gaps:
        rows.design.check_finite(rows.n_threads)
    return training.columns.standardized(moments.scales(rows.is_dense))


def large_training(model: Any, source: Source) -> Training:
    all_rows, found, gaps = sharded_training(
        source, model.class_weight, model.missing == "indicator", model.standardize
    )
    _, schema, classes = found.layout
    check_response(all_rows, model.fit_intercept)
    rows, columns = searched_columns(all_rows, schema, model.bounds, 0 if gaps is None else len(gaps.flagged))
    moments = found.moments
    assert moments is not None
    training = Training(
        rows, columns, classes, np.float32 if found.single_precision else np.float64, moments.means.copy, gaps
    )
    if model.standardize:
        scales = columns.among_searched(moments.scales(found.is_dense))
        return training._replace(columns=columns.standardized(scales))
    return training


class _PendingMeans:
    """The columns' means. A large fit makes only a few passes, so one of those finds them too."""

    def __init__(self, rows: MemoryRows, weights: np.ndarray | None, columns: Columns) -> None:
        self._design = rows.design
        self._n_threads = rows.n_threads
        self._weights = weights
        self._columns = columns
        self._sums: np.ndarray | None = None
        if rows.pass_cost > _LEAST_PASS_COST_TO_SHARE and rows.n_columns <= _MOST_COLUMNS_TO_SHARE:
            rows.extend_next_evaluation(self._add_stages)

    def _add_stages(self, terms: Terms) -> Callable[[], None]:
        sums = add_column_sums(terms.program, self._design, self._weights)

        def keep() -> None:
            self._sums = sums()

        return keep

    def __call__(self) -> np.ndarray:
        if self._sums is None:
            self._sums = column_sums(self._design, self._weights, self._n_threads)
        return self._columns.expand(self._sums / total_weight(self._design, self._weights))
