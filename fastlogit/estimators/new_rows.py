"""Read the rows to predict, and check them against the fit."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.validation import validate_data

from fastlogit.data.design import Design
from fastlogit.data.frames import as_frame, standard_table
from fastlogit.data.inputs import as_design, threads_for
from fastlogit.data.records import Entries, as_records, encode_rows, has_columns, record_rows, table_rows
from fastlogit.estimators.inputs import check_not_empty

_ROWS_OF_ONE_THREAD = 16  # the least in a block. Finding the allowed threads takes as long as predicting so few
_FEW_ROWS = 64  # up to here, a table with factors or gaps is read quickest value by value
_FEW_NUMBERS = 2000  # and so is one of plain numbers, up to this many


def read_new_rows(model: Any, X: Any, coef: np.ndarray) -> tuple[Design | Entries, int]:
    """The rows, and the number of threads for them."""
    # Coefficients may have been set by hand, with no fit.
    schema = getattr(model, "_schema", None)
    gaps = getattr(model, "_gaps", None)
    shape: tuple[int, ...] = getattr(X, "shape", ())
    is_checked = False
    if not isinstance(X, np.ndarray):
        if (records := as_records(X)) is not None:
            if schema is None:
                raise ValueError("X holds records, but the model was fitted on columns with no names. Pass an array.")
            return _checked(model, record_rows(records, schema.names), coef), 1
        is_checked = schema is not None and has_columns(X, schema.names)
        if is_checked and _suits_reading_by_value(model, coef, *shape):
            try:
                return _checked(model, table_rows(X), coef), 1
            except (TypeError, ValueError):
                pass  # the reader of columns knows more types, and explains a column better

    has_few_rows = len(shape) == 2 and shape[0] <= _ROWS_OF_ONE_THREAD
    n_threads = 1 if has_few_rows else threads_for(X, model.n_jobs)
    has_no_names = isinstance(X, np.ndarray | list) or scipy.sparse.issparse(X)
    if not is_checked and (hasattr(model, "feature_names_in_") or not has_no_names):
        _check_names(model, standard_table(X))
    design, found = as_design(X, n_threads, schema, model._columns_open_to_new_levels(), may_repeat=gaps is None)
    if schema is None and found is not None and found.levels:
        raise ValueError(
            f"Column {found.names[min(found.levels)]!r} holds labels, but the model was fitted on numbers."
        )
    expected = coef.shape[1] - (0 if gaps is None else len(gaps.flagged))
    _check_width(model, design.n_columns, expected)
    if gaps is not None:
        _check_width(model, design.n_columns, len(gaps.fill))
    check_not_empty(design, design.n_columns)
    return design if gaps is None else gaps.applied_to(design, n_threads), n_threads


def _check_names(model: Any, X: Any) -> None:
    """Older scikit-learn cannot see the names of every table, and would let other columns through."""
    frame = as_frame(X) if hasattr(model, "feature_names_in_") else None
    if frame is None or frame.implementation.is_pandas():
        validate_data(model, X, reset=False, skip_check_array=True, ensure_2d=False)
        return
    for place, (found, expected) in enumerate(itertools.zip_longest(frame.columns, model.feature_names_in_)):
        if found != expected:
            raise ValueError(
                "The feature names should match those that were passed during fit, in the same order. "
                f"Column {place} is {'absent' if found is None else repr(found)}, where the fit had {expected!r}."
            )


def _suits_reading_by_value(model: Any, coef: np.ndarray, n_rows: int, n_columns: int) -> bool:
    if coef.dtype == np.float32:  # only the columns' types say whether the result is float32 too
        return False
    is_plain = not model._schema.levels and model._gaps is None
    return 0 < n_rows <= (_FEW_NUMBERS // n_columns if is_plain else _FEW_ROWS)


def _checked(model: Any, rows: Any, coef: np.ndarray) -> Entries:
    _check_width(model, model._schema.n_columns, coef.shape[1])
    return encode_rows(rows, model._schema, model._gaps, model._columns_open_to_new_levels())


def _check_width(model: Any, found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(
            f"X has {found} features, but {type(model).__name__} is expecting {expected} features as input."
        )
