"""Prediction on data that are not in memory: lazy for Dask, and one read for `Batches`."""

import copy
import functools
import operator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastlogit.data.sources.batches import split_batch
from fastlogit.data.sources.detect import is_dask
from fastlogit.data.sources.source import Batch, Source, count_rows, naming_batch
from fastlogit.solving.sources import batch_response


def predict_large(model: Any, method: str, X: Any) -> Any:
    """What the model's `method` gives for each batch, one after another."""
    check_is_fitted(model, "coef_")
    if is_dask(X):
        return _predict_lazily(model, method, X)
    results: list[np.ndarray] = []
    for item in X:
        with naming_batch(len(results)):
            if count_rows(rows := split_batch(item)[0]):
                results.append(getattr(model, method)(rows))
    if not results:
        raise ValueError("X has no rows.")
    return np.concatenate(results)


def accuracy(model: Any, source: Source) -> float:
    right, total = source.fold(functools.partial(_count_right, _frozen(model, source.n_threads)), operator.add)
    return float(right / total)


def _count_right(model: Any, batch: Batch) -> np.ndarray:
    weights = np.broadcast_to(np.asarray(batch.vectors.get("weights", 1), np.float64), count_rows(batch.X))
    total = weights.sum()
    return np.array([total and total * model.score(batch.X, batch_response(batch), weights), total])


def _frozen(model: Any, n_threads: int) -> Any:
    """A copy that a later fit cannot change."""
    frozen = copy.deepcopy(model)
    frozen.n_jobs = n_threads
    return frozen


def _predict_lazily(model: Any, method: str, X: Any) -> Any:
    from fastlogit.data.sources.partitions import Partitions, map_rows

    nothing = _no_predictions(model, method, X)
    predict = functools.partial(_predict_partition, _frozen(model, Partitions.n_threads), method, nothing)
    return map_rows(predict, X, nothing)


def _no_predictions(model: Any, method: str, X: Any) -> np.ndarray:
    """An empty array of the result's type and width."""
    classes = np.asarray(model.classes_)
    if method == "predict":
        return classes[:0]
    dtypes = [X.dtype] if hasattr(type(X), "dtype") else list(X.dtypes)
    single = all(dtype == np.float32 for dtype in [model.coef_.dtype, *dtypes])
    is_vector = method == "decision_function" and len(classes) == 2
    return np.empty(0 if is_vector else (0, len(classes)), np.float32 if single else np.float64)


def _predict_partition(model: Any, method: str, nothing: np.ndarray, X: Any) -> np.ndarray:
    return getattr(model, method)(X).astype(nothing.dtype, copy=False) if count_rows(X) else nothing
