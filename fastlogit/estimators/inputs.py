"""Read an estimator's X, y and weights, with the errors that scikit-learn's users and checks expect."""

import functools
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastlogit.data.design import Design
from fastlogit.data.frames import as_column
from fastlogit.data.labels import check_text_classes, encode_labels, missing_label_error
from fastlogit.data.vectors import as_array, as_numbers, check_length, describe_shape, recode
from fastlogit.exceptions import warn
from fastlogit.objective.family import Family
from fastlogit.objective.response import Response, make_family, read_offset


@functools.lru_cache  # small predictions keep a program for each family object
def family_for(n_classes: int) -> Family:
    return make_family("binomial" if n_classes == 2 else "multinomial", "logit", n_classes)


def check_not_empty(design: Design, n_features: int) -> None:
    shape = design.n_rows, n_features
    for count, what in zip(shape, ("sample", "feature")):
        if not count:
            raise ValueError(f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")


def read_labels(y: Any, n_rows: int, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's code."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if np.ma.is_masked(y):
        raise ValueError("Input y contains NaN or masked values. Drop those rows.")
    column = None if isinstance(y, np.ndarray) else as_column(y, "y")
    if column is not None and column.is_factor:
        check_length(column.series, "y", n_rows)
        return encode_labels(column, n_threads)
    if column is not None and not column.series.implementation.is_pandas() and column.series.null_count():
        raise missing_label_error()
    labels = _label_array(y)
    check_length(labels, "y", n_rows)
    return encode_labels(labels, n_threads)


def _label_array(y: Any) -> np.ndarray:
    labels = as_array(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        warn(
            "A column-vector y was passed when a 1d array was expected. Use y.ravel() to pass shape (n_samples,).",
            DataConversionWarning,
        )
        labels = labels[:, 0]
    if labels.ndim == 0:
        raise ValueError(f"y should be a 1d array; {describe_shape(y)}")
    if labels.ndim != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {labels.shape} instead.")
    return labels


def check_several_classes(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(f"The fit needs at least 2 classes, but y has only one class: {classes.tolist()[0]!r}.")
    check_text_classes(classes.tolist(), "y")


def weighted_response(
    family: Family,
    classes: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray | None,
    class_weight: Any,
    offset: Any,
    n_threads: int,
) -> Response:
    offset = read_any_offset(offset, family, len(codes), n_threads)
    response = Response.unchecked(family, codes, weights, offset, n_threads)
    if class_weight is None:
        return response
    by_row = recode(codes, 0, class_weights(class_weight, classes, response.summary.class_totals), n_threads)
    if weights is not None:
        by_row *= weights
    return Response.unchecked(family, codes, by_row, offset, n_threads)


def read_any_offset(offset: Any, family: Family, n_rows: int, n_threads: int) -> np.ndarray | None:
    """A single number serves every row, and every class."""
    if offset is not None and family.k > 1 and as_numbers(offset, "offset").ndim == 0:
        offset = np.full((n_rows, family.k), offset)
    return read_offset(offset, family, n_rows, n_threads)


def class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if isinstance(class_weight, str):  # "balanced"
        return np.divide(totals.sum() / np.count_nonzero(totals), totals, out=np.zeros_like(totals), where=totals > 0)
    labels = classes.tolist()
    unweighted = [label for label in labels if label not in class_weight]
    if unweighted and len(labels) - len(unweighted) != len(class_weight):
        raise ValueError(f"The classes, {unweighted}, are not in class_weight, which names others that y lacks.")
    weights = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers that are not negative; got {class_weight!r}.")
    return weights
