"""One fold of a cross-validation. Training rows are chosen by weight, so only the test rows are copied."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import sklearn.metrics

from fastlogit.data.table import as_frame
from fastlogit.estimators.base import LogisticModel
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.predictor import Prediction
from fastlogit.objective.response import Response, check_classes
from fastlogit.optimize.records import Settings, Status
from fastlogit.solving.path import ElasticNet, follow
from fastlogit.solving.solve import Solution

Score = Callable[[Solution], float]

# These need the list of classes when a fold lacks one: the metric, and whether more is better.
_NEED_LABELS = {
    "neg_log_loss": ("log_loss", False),
    "neg_brier_score": ("brier_score_loss", False),
    "d2_log_loss_score": ("d2_log_loss_score", True),
    "d2_brier_score": ("d2_brier_score", True),
    "top_k_accuracy": ("top_k_accuracy_score", True),
}
_NEED_EVENT = "f1", "precision", "recall", "jaccard"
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


def log_loss_score(rows: MemoryRows, test: np.ndarray, weights: Any) -> Score:
    """scikit-learn's `neg_log_loss`, without its checks of the labels, which take longer than a fit."""
    design = rows.design.take(test, rows.n_threads)
    own_class = np.arange(len(test)) * rows.family.n_classes + rows.response.y[test].astype(np.int64)
    weights = np.ones(len(test)) if weights is None else np.broadcast_to(np.asarray(weights, float), rows.n_rows)[test]
    if not weights.any():
        raise ValueError("A fold's test rows all have zero weight, so it cannot be scored.")
    shares, least = weights / weights.sum(), np.log(np.finfo(np.float64).eps)

    def score(solution: Solution) -> float:
        theta = np.append(solution.coef.T, solution.intercept)
        logs = Prediction(design, rows.family, theta, rows.n_threads).probabilities(log=True)
        return float((shares * np.maximum(logs.ravel()[own_class], least)).sum())

    return score


def scorer_score(scoring: Any, model: LogisticModel, X: Any, y: np.ndarray, test: np.ndarray, params: Any) -> Score:
    """Any scorer, called on `model` with each solution's coefficients."""
    scorer = scorer_for(scoring, model.classes_)
    X_test, y_test = _take(X, test), y[test]
    params = {name: _take(value, test) if np.shape(value)[:1] == y.shape else value for name, value in params.items()}

    def score(solution: Solution) -> float:
        model.coef_, model.intercept_ = np.atleast_2d(solution.coef), np.atleast_1d(solution.intercept)
        return float(scorer(model, X_test, y_test, **params))

    return score


def _take(values: Any, rows: np.ndarray) -> Any:
    if (frame := as_frame(values)) is not None:
        return frame[rows].to_native()
    return (values.tocsr() if scipy.sparse.issparse(values) else np.asarray(values))[rows]


def scorer_for(scoring: Any, classes: np.ndarray) -> Any:
    # A named scorer may come as an object, whose repr is the only public sign of which it is.
    names = {repr(sklearn.metrics.get_scorer(name)): name for name in (*_NEED_LABELS, *_NEED_EVENT)}
    scoring = names.get(repr(scoring), scoring)
    if not (isinstance(scoring, str) and scoring in _NEED_LABELS):
        return _with_positive_class(scoring, classes)
    name, greater_is_better = _NEED_LABELS[scoring]
    metric, sign = getattr(sklearn.metrics, name), 1 if greater_is_better else -1
    options = {"pos_label": classes[1]} if "brier" in name and len(classes) == 2 else {}

    def scorer(model: LogisticModel, X: Any, y: Any, **params: Any) -> float:
        probabilities = model.predict_proba(X)
        return sign * metric(
            y, probabilities[:, 1] if len(classes) == 2 else probabilities, labels=classes, **options, **params
        )

    return scorer


def _with_positive_class(scoring: Any, classes: np.ndarray) -> Any:
    """Scorers such as "f1" take the label 1 to be the event. Here it is the second class, whatever its label."""
    if scoring not in _NEED_EVENT or len(classes) != 2:
        return sklearn.metrics.get_scorer(scoring)
    metric = getattr(sklearn.metrics, f"{scoring}_score")
    return lambda model, X, y, **params: metric(y, model.predict(X), pos_label=classes[1], **params)
