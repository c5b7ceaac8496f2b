"""All that differs between the releases of scikit-learn that are supported, 1.6 to 1.10."""

import inspect
import math
from typing import Any

import numpy as np
from sklearn import metrics

_BRIER_TAKES_LABELS = "labels" in inspect.signature(metrics.brier_score_loss).parameters


def penalty_parameters(C: float, l1_ratio: float) -> dict[str, Any]:
    """How the installed `LogisticRegression` takes this penalty."""
    from sklearn.linear_model import LogisticRegression  # slow to load, and the scores do not need it

    parameters = inspect.signature(LogisticRegression).parameters
    if "alpha" in parameters:  # from 1.10
        return {"alpha": 1 / C, "l1_ratio": l1_ratio}
    if parameters["penalty"].default == "deprecated":  # from 1.8
        return {"C": C, "l1_ratio": l1_ratio}
    if math.isinf(C):
        return {"penalty": None}
    if l1_ratio in (0, 1):
        return {"C": C, "penalty": "l1" if l1_ratio else "l2"}
    return {"C": C, "penalty": "elasticnet", "l1_ratio": l1_ratio}


def brier_score_loss(
    y: Any, probabilities: np.ndarray, *, labels: np.ndarray, sample_weight: Any = None, pos_label: Any = None
) -> float:
    """Before 1.7 scikit-learn's takes no `labels`, and only the probabilities of one class."""
    if _BRIER_TAKES_LABELS:
        options = {"labels": labels, "sample_weight": sample_weight, "pos_label": pos_label}
        return metrics.brier_score_loss(y, probabilities, **options)
    columns = probabilities.reshape(len(probabilities), -1).T
    events = zip(labels[-1:], columns[-1:]) if len(labels) == 2 else zip(labels, columns)
    return sum(
        metrics.brier_score_loss(np.asarray(y) == label, column, sample_weight=sample_weight, pos_label=True)
        for label, column in events
    )
