"""Check the estimators' parameters."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlogit.solving.setup import SOLVERS

_SCIKIT_LEARN_SOLVERS = ("liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga")
UNSET = "deprecated"  # scikit-learn's default for a parameter that it is retiring
_RETIRING = ("C", "dual", "intercept_scaling")


def _one_of(*options: str | None) -> Callable[[Any], bool]:
    return lambda value: (value is None or isinstance(value, str)) and value in options


def _is_number(value: Any) -> bool:
    return isinstance(value, (float, int, numbers.Real))


def _is_count(value: Any) -> bool:
    return isinstance(value, (int, numbers.Integral, np.bool_)) and int(value) >= 0


_FLAG = "True or False", lambda value: isinstance(value, bool | np.bool_)
_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "C": ("a number above 0, or inf", lambda value: _is_number(value) and value > 0),
    "alpha": ("a finite number that is not negative", lambda value: _is_number(value) and 0 <= value < np.inf),
    "missing": ("'error' or 'indicator'", _one_of("error", "indicator")),
    "unseen": ("'ignore' or 'error'", _one_of("ignore", "error")),
    "l1_ratio": (
        "a number from 0 to 1",
        lambda value: value is None or (_is_number(value) and 0 <= value <= 1),
    ),
    "penalty": ("'l1', 'l2', 'elasticnet' or None", _one_of("l1", "l2", "elasticnet", None, UNSET)),
    "solver": (
        "'auto', 'trust-region', 'lbfgs' or one of scikit-learn's",
        _one_of(*SOLVERS, *_SCIKIT_LEARN_SOLVERS),
    ),
    "tol": ("a finite number that is not negative", lambda value: _is_number(value) and 0 <= value < np.inf),
    "max_iter": ("an integer that is not negative", _is_count),
    "verbose": ("an integer that is not negative", _is_count),
    "class_weight": (
        "a dict, 'balanced' or None",
        lambda value: isinstance(value, dict) or _one_of("balanced", None)(value),
    ),
    "intercept_scaling": ("a number above 0", lambda value: _is_number(value) and value > 0),
    **dict.fromkeys(("dual", "fit_intercept", "warm_start", "refit", "standardize"), _FLAG),
}


def check_parameters(estimator: Any) -> None:
    for name, value in vars(estimator).items():
        if name in _RULES and not _RULES[name][1](value) and not (name in _RETIRING and is_unset(value)):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {_RULES[name][0]}. "
                f"Got {value!r} instead."
            )


def is_unset(value: Any) -> bool:
    return isinstance(value, str) and value == UNSET


def effective_C(estimator: Any) -> float:
    """From `penalty`, and whichever of `C` and `alpha` is not at its default."""
    C = 1.0 if is_unset(estimator.C) else estimator.C
    if estimator.alpha != 1:
        if C != 1:
            raise ValueError(f"Set either alpha or C, but not both: alpha is 1 / C. Got {estimator.alpha!r} and {C!r}.")
        C = 1 / float(estimator.alpha) if estimator.alpha else np.inf
    return np.inf if estimator.penalty is None else C


def engine_solver(solver: str) -> str:
    return solver if solver in SOLVERS else "auto"


def effective_l1_ratio(penalty: str | None, l1_ratio: float | None) -> float:
    """`penalty`, where it is given, wins over `l1_ratio`."""
    if penalty == "elasticnet" and l1_ratio is None:
        raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
    return float(l1_ratio or 0) if penalty in (UNSET, "elasticnet") else float(penalty == "l1")
