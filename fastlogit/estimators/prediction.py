"""An estimator's predictions and score, on rows in memory or batch by batch: lazily for Dask, or in one read."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlogit.data.design import Design
from fastlogit.data.sources.detect import is_large
from fastlogit.data.sources.source import Batch, Source, count_rows
from fastlogit.data.vectors import as_array, as_vector
from fastlogit.estimators.contributions import contributions_shape, find_contributions, training_means
from fastlogit.estimators.inputs import read_labels
from fastlogit.estimators.new_rows import read_new_rows
from fastlogit.objective.predictor import Prediction
from fastlogit.solving.sources import batch_response

# From a prediction, the classes, and the type for numbers.
_METHODS: dict[str, Callable[[Prediction, Any, type[np.floating]], np.ndarray]] = {
    "decision_function": lambda prediction, _, dtype: prediction.linear(dtype),
    "predict": lambda prediction, classes, _: prediction.labels(np.asarray(classes)),
    "predict_proba": lambda prediction, _, dtype: prediction.probabilities(dtype=dtype),
    "predict_log_proba": lambda prediction, _, dtype: prediction.probabilities(log=True, dtype=dtype),
}


def predict(model: Any, method: str, X: Any, offset: Any = None) -> Any:
    """What the estimator's `method` returns."""
    if is_large(X):
        source = model._open(X, offset=offset)
        on_batch = functools.partial(_predict_batch, _frozen(model, source), method)
        return source.map_rows(on_batch, functools.partial(_predict_no_rows, model, method, source))
    prediction, dtype = model._prediction(X, offset)
    return _METHODS[method](prediction, getattr(model, "classes_", None), dtype)


def _predict_batch(model: Any, method: str, batch: Batch) -> np.ndarray:
    return predict(model, method, batch.X, batch.vectors.get("offset"))


def _predict_no_rows(model: Any, method: str, source: Source) -> np.ndarray:
    """An empty array of the result's type and width."""
    X = _checked_example(model, source)
    dtypes = [X.dtype] if isinstance(X, np.ndarray) else list(X.dtypes)
    single = all(dtype == np.float32 for dtype in [model.coef_.dtype, *dtypes])
    prediction = model._applied_to(Design([], 0), model._dense_coef()[:, :0], 1)
    return _METHODS[method](prediction, model.classes_, np.float32 if single else np.float64)


def _checked_example(model: Any, source: Source) -> Any:
    """A wrong X is refused now, and not when a lazy result is computed."""
    X = source.example().X
    if X.shape[1] != (expected := getattr(model, "n_features_in_", X.shape[1])):
        raise ValueError(f"X has {X.shape[1]} features, but the model was fitted on {expected}.")
    return X


def contributions(model: Any, X: Any) -> Any:
    """What the estimator's method of this name returns."""
    training_means(model)  # a model that lacks them is refused before any reading
    if is_large(X):
        source = model._open(X)
        on_batch = functools.partial(_contributions_of_batch, _frozen(model, source))
        return source.map_rows(on_batch, functools.partial(_contributions_of_no_rows, model, source))
    coef = model._dense_coef()
    rows, n_threads = read_new_rows(model, X, coef)
    return find_contributions(model, rows if isinstance(rows, Design) else rows.design(coef.shape[1]), n_threads)


def _contributions_of_batch(model: Any, batch: Batch) -> np.ndarray:
    return contributions(model, batch.X)


def _contributions_of_no_rows(model: Any, source: Source) -> np.ndarray:
    _checked_example(model, source)
    return np.empty((0, *contributions_shape(model)))


def _frozen(model: Any, source: Source) -> Any:
    """A copy that a later fit cannot change."""
    model._check_fitted()
    frozen = copy.deepcopy(model)
    frozen.n_jobs = source.n_threads
    return frozen


def accuracy(predicted: np.ndarray, y: Any, sample_weight: Any) -> float:
    """scikit-learn's `accuracy_score`, whose checks of the labels take far longer than a prediction."""
    labels = as_array(y)
    if labels.shape == (len(predicted), 1):
        y = labels = labels[:, 0]
    if labels.dtype.kind not in "biu" or labels.shape != predicted.shape:  # these may be missing, or no labels at all
        classes, codes = read_labels(y, len(predicted), 1)
        labels = classes[codes.astype(np.intp, copy=False)]
    if isinstance(labels[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            f"y holds labels such as {labels[:1].tolist()[0]!r}, but the model's are such as "
            f"{predicted[:1].tolist()[0]!r}: a mix of string and number labels."
        )
    is_right = predicted == labels
    if sample_weight is None:
        return int(np.count_nonzero(is_right)) / len(is_right)
    weights = as_vector(sample_weight, "sample_weight", len(labels))
    return _mean((weights * is_right).sum(dtype=np.float64), weights.sum(dtype=np.float64))


def mean_score(model: Any, source: Source) -> float:
    """The mean of the batches' scores, by weight. That is right for any score that is a mean over rows."""
    return _mean(*source.fold(functools.partial(_weighted_score, _frozen(model, source)), operator.add))


def _mean(weighted_sum: float, total_weight: float) -> float:
    if not total_weight:
        raise ValueError("The sample weights sum to zero, so there is no score.")
    if not np.isfinite(total_weight):
        raise ValueError("sample_weight contains NaN or infinity.")
    return float(weighted_sum / total_weight)


def _weighted_score(model: Any, batch: Batch) -> np.ndarray:
    """The batch's score times its weight, and its weight."""
    weights = batch.vectors.get("weights")
    total = count_rows(batch.X)
    if weights is not None:
        weights = as_vector(weights, "sample_weight", total)
        total = weights.sum(dtype=np.float64)
    offset = {"offset": batch.vectors["offset"]} if "offset" in batch.vectors else {}
    score = model.score(batch.X, batch_response(batch), weights, **offset) if total else 0.0
    return np.array([score * total, total])
