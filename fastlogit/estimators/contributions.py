"""Each input column's part of the log-odds."""

from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.design import Design
from fastlogit.data.matrix import copy_rows
from fastlogit.solving.columns import MAX_RESULT_VALUES

_VALUES_AT_ONCE = 2**20


def training_means(model: Any) -> np.ndarray:
    """The mean of each column of `coef_`."""
    means = getattr(model, "_means", None)
    if means is None or len(means) != model._dense_coef().shape[1]:
        raise AttributeError(
            "The model does not know its columns' training means: it comes from a file of format version 1, or its "
            "coefficients were set by hand. Fit it again."
        )
    return means


def find_contributions(model: Any, design: Design, n_threads: int) -> np.ndarray:
    """Shape (rows, input columns), with a last axis for the classes if there are over two."""
    coef = model._dense_coef().astype(np.float64)
    k, n_columns = coef.shape
    n_inputs = model.n_features_in_
    if (size := design.n_rows * n_inputs * k) > MAX_RESULT_VALUES:
        raise ValueError(
            f"The contributions would be {size:,} numbers, and the limit is {MAX_RESULT_VALUES:,}. Pass fewer rows."
        )
    design.check_finite(n_threads)
    # This matrix multiplies each design column by its coefficients, and adds it to its input column's results.
    places = _input_columns(model)[:, None] * k + np.arange(k)
    starts = np.arange(n_columns + 1) * k
    spread = scipy.sparse.csr_array((coef.T.ravel(), places.ravel(), starts), (n_columns, n_inputs * k))
    at_means = training_means(model) @ spread
    found = np.empty((design.n_rows, n_inputs * k))
    step = max(1, _VALUES_AT_ONCE // found.shape[1])
    for first in range(0, design.n_rows, step):
        rows = np.arange(first, min(first + step, design.n_rows))
        parts = copy_rows(design, rows, n_threads) @ spread
        found[first : first + step] = (parts.toarray() if scipy.sparse.issparse(parts) else parts) - at_means
    return found.reshape(design.n_rows, *contributions_shape(model))


def contributions_shape(model: Any) -> tuple[int, ...]:
    """Of one row's."""
    k = len(model._dense_coef())
    return (model.n_features_in_,) if k == 1 else (model.n_features_in_, k)


def _input_columns(model: Any) -> np.ndarray:
    """The input column from which each column of `coef_` comes."""
    widths = 1 if model._schema is None else list(map(len, model._schema.spans))
    inputs = np.repeat(np.arange(model.n_features_in_), widths)
    return inputs if model._gaps is None else np.append(inputs, inputs[model._gaps.flagged])
