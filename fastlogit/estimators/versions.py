"""All that differs between the releases of scikit-learn that are supported, 1.6 to 1.10."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import sklearn.linear_model


def penalty_parameters(C: float, l1_ratio: float) -> dict[str, Any]:
    """How the installed `LogisticRegression` takes this penalty."""
    parameters = inspect.signature(sklearn.linear_model.LogisticRegression).parameters
    if "alpha" in parameters:  # from 1.10
        return {"alpha": 1 / C, "l1_ratio": l1_ratio}
    if parameters["penalty"].default == "deprecated":  # from 1.8
        return {"C": C, "l1_ratio": l1_ratio}
    if math.isinf(C):
        return {"penalty": None}
    if l1_ratio in (0, 1):
        return {"C": C, "penalty": "l1" if l1_ratio else "l2"}
    return {"C": C, "penalty": "elasticnet", "l1_ratio": l1_ratio}


def labels_option(metric: Callable[..., Any], classes: Any) -> dict[str, Any]:
    """The option that tells a metric the classes. Before 1.7 the Brier score has none, and takes only two."""
    return {"labels": classes} if "labels" in inspect.signature(metric).parameters else {}
