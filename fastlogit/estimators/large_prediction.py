"""Prediction on data that are not in memory: lazy for Dask, and one read for `Batches`."""

import copy
import functools
import operator
from typing import Any

import numpy as np

from fastlogit.data.sources.source import Batch, Source, count_rows
from fastlogit.data.vectors import as_vector
from fastlogit.solving.sources import batch_response


def predict_large(model: Any, method: str, source: Source) -> Any:
    """What the model's `method` gives for each batch, one after another."""
    frozen = _frozen(model, source)
    like = functools.partial(_no_predictions, model, method, source)
    return source.map_rows(functools.partial(_predict_batch, frozen, method), like)


def mean_score(model: Any, source: Source) -> float:
    """The mean of the batches' scores, by weight. That is right for any score that is a mean over rows."""
    weighted, total = source.fold(functools.partial(_weighted_score, _frozen(model, source)), operator.add)
    if not total:
        raise ValueError("The sample weights sum to zero, so there is no score.")
    return float(weighted / total)


def _frozen(model: Any, source: Source) -> Any:
    """A copy that a later fit cannot change."""
    model._check_fitted()
    frozen = copy.deepcopy(model)
    frozen.n_jobs = source.n_threads
    return frozen


def _predict_batch(model: Any, method: str, batch: Batch) -> np.ndarray:
    return getattr(model, method)(batch.X)


def _no_predictions(model: Any, method: str, source: Source) -> np.ndarray:
    """An empty array of the result's type and width. A wrong X is refused now, and not when it is computed."""
    classes, X = np.asarray(model.classes_), source.example().X
    if X.shape[1] != (expected := getattr(model, "n_features_in_", X.shape[1])):
        raise ValueError(f"X has {X.shape[1]} features, but the model was fitted on {expected}.")
    if method == "predict":
        return classes[:0]
    dtypes = [X.dtype] if isinstance(X, np.ndarray) else list(X.dtypes)
    single = all(dtype == np.float32 for dtype in [model.coef_.dtype, *dtypes])
    is_vector = method == "decision_function" and len(classes) == 2
    return np.empty(0 if is_vector else (0, len(classes)), np.float32 if single else np.float64)


def _weighted_score(model: Any, batch: Batch) -> np.ndarray:
    """The batch's score times its weight, and its weight."""
    weights, total = batch.vectors.get("weights"), count_rows(batch.X)
    if weights is not None:
        weights = as_vector(weights, "sample_weight", total)
        total = weights.sum(dtype=np.float64)
    score = model.score(batch.X, batch_response(batch), weights) if total else 0.0
    return np.array([score * total, total])
