"""Score a fold's fits on its test rows."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import config_context, metrics

from fastlogit.data.frames import as_frame, take_rows
from fastlogit.data.vectors import as_array, as_vector
from fastlogit.estimators.base import LogisticModel
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.predictor import Prediction
from fastlogit.sklearn_versions import brier_score_loss
from fastlogit.solving.columns import Columns

Score = Callable[[np.ndarray, np.ndarray], float]  # of coefficients, with a row for each class, and intercepts

# scikit-learn's named scorers that must be told the classes, since a fold may lack one, with `make_scorer`'s options.
_GAIN = {"response_method": "predict_proba"}
_LOSS = {**_GAIN, "greater_is_better": False}
_COUNTING = "f1", "precision", "recall", "jaccard"
_NEED_CLASSES: dict[str, tuple[str, dict[str, Any]]] = {
    "neg_log_loss": ("log_loss", _LOSS),
    "neg_brier_score": ("brier_score_loss", _LOSS),
    "d2_log_loss_score": ("d2_log_loss_score", _GAIN),
    "d2_brier_score": ("d2_brier_score", _GAIN),
    "top_k_accuracy": ("top_k_accuracy_score", _GAIN),
    **{
        f"roc_auc_{pairing}{suffix}": ("roc_auc_score", {**_GAIN, "multi_class": pairing, "average": average})
        for pairing in ("ovr", "ovo")
        for suffix, average in (("", "macro"), ("_weighted", "weighted"))
    },
    **{name: (f"{name}_score", {}) for name in _COUNTING},
    **{f"{name}_macro": (f"{name}_score", {"average": "macro"}) for name in _COUNTING},
}
_NEED_EVENT = *_COUNTING, "neg_brier_score", "d2_brier_score"
_LEAST_LOG = np.log(np.finfo(np.float64).eps)  # where scikit-learn's log loss clips


def scorer_name(scoring: Any) -> str | None:
    """A named scorer may come as an object, whose repr is the only public sign of which it is."""
    if scoring is None:
        return "accuracy"
    return scoring if isinstance(scoring, str) else _names_by_repr().get(repr(scoring))


@functools.cache
def _names_by_repr() -> dict[str, str]:
    return {repr(metrics.get_scorer(name)): name for name in ("accuracy", *_installed_names())}


@functools.cache
def _installed_names() -> list[str]:
    """Older releases of scikit-learn lack some of the scorers."""
    return [name for name in metrics.get_scorer_names() if name in _NEED_CLASSES]


def scorer_for(scoring: Any, classes: np.ndarray, in_fold: bool) -> Any:
    """Of two classes the second is the event, whatever its label."""
    name = scorer_name(scoring)
    # As in scikit-learn, a macro average counts absent classes only in a fold.
    if name is None or name not in _installed_names() or (name.endswith("_macro") and not in_fold):
        return metrics.get_scorer(name or scoring)
    metric, options = _NEED_CLASSES[name]
    event = {"pos_label": classes[1]} if name in _NEED_EVENT and len(classes) == 2 else {}
    function = brier_score_loss if name == "neg_brier_score" else getattr(metrics, metric)
    return metrics.make_scorer(function, labels=classes, **options, **event)


def takes_weights(scoring: Any) -> bool:
    """False for a function of the user's own that has no `sample_weight`."""
    if not callable(scoring):
        return True
    parameters = inspect.signature(scoring).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


def by_scorer(
    scoring: Any, model: LogisticModel, columns: Columns, X: Any, y: np.ndarray, test: np.ndarray, params: Any
) -> Score:
    """Any scorer, called on `model` with each fit's coefficients."""
    scorer = scorer_for(scoring, model.classes_, in_fold=True)
    X_test = _take(X, test)
    y_test = y[test]
    params = {name: _take(value, test) if np.shape(value)[:1] == y.shape else value for name, value in params.items()}

    def score(coef: np.ndarray, intercept: np.ndarray) -> float:
        model.coef_ = columns.expand(coef.copy())
        model.intercept_ = intercept.copy()
        with config_context(skip_parameter_validation=True):  # as in scikit-learn's own loop
            return float(scorer(model, X_test, y_test, **params))

    return score


def _take(values: Any, rows: np.ndarray) -> Any:
    if as_frame(values) is not None:
        return take_rows(values, rows)
    return (values.tocsr() if scipy.sparse.issparse(values) else as_array(values))[rows]


def _is_right(prediction: Prediction, codes: np.ndarray) -> np.ndarray:
    return prediction.labels(np.arange(prediction.family.n_classes)) == codes


def _log_likelihood(prediction: Prediction, codes: np.ndarray) -> np.ndarray:
    logs = prediction.probabilities(log=True)
    return np.maximum(logs.ravel()[np.arange(0, logs.size, logs.shape[1]) + codes], _LEAST_LOG)


ROW_SCORES = {"accuracy": _is_right, "neg_log_loss": _log_likelihood}


def by_row_mean(name: str, rows: MemoryRows, test: np.ndarray, sample_weight: Any) -> Score:
    """One of `ROW_SCORES`, without scikit-learn's checks of the labels, which take longer than a fit."""
    design = rows.design.take(test, rows.n_threads)
    codes = rows.response.y[test].astype(np.int64)
    offset = None if rows.response.offset is None else rows.response.offset[test]
    weights = (
        np.ones(len(test)) if sample_weight is None else as_vector(sample_weight, "sample_weight", rows.n_rows)[test]
    )
    if not (total := weights.sum(dtype=np.float64)):
        raise ValueError("A fold's test rows all have zero weight, so it cannot be scored.")

    def score(coef: np.ndarray, intercept: np.ndarray) -> float:
        prediction = Prediction(design, rows.family, (coef.T, intercept), rows.n_threads, offset)
        return float((weights * ROW_SCORES[name](prediction, codes)).sum() / total)

    return score
