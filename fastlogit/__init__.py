"""Fast, exact logistic regression on multicore CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from fastlogit import special
from fastlogit.data.sources.batches import Batches
from fastlogit.exceptions import ConvergenceWarning, SeparationWarning
from fastlogit.optimize.records import Iteration, Status
from fastlogit.solving.many import Solutions, solve_many
from fastlogit.solving.objective import Objective
from fastlogit.solving.path import Path, path
from fastlogit.solving.solve import Solution, solve
from fastlogit.version import __version__ as __version__

if TYPE_CHECKING:
    from fastlogit.estimators.cross_validation import LogisticRegressionCV
    from fastlogit.estimators.loading import load
    from fastlogit.estimators.logistic import LogisticRegression
    from fastlogit.statistics.many.by_group import regress_by
    from fastlogit.statistics.many.scanning import scan
    from fastlogit.statistics.regress import regress

__all__ = [
    "Batches",
    "ConvergenceWarning",
    "Iteration",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Objective",
    "Path",
    "SeparationWarning",
    "Solution",
    "Solutions",
    "Status",
    "load",
    "path",
    "regress",
    "regress_by",
    "scan",
    "solve",
    "solve_many",
    "special",
]

# These need scikit-learn or pandas, which a library that only calls `solve` should not have to load.
_LAZY = {
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.cross_validation",
    "load": "estimators.loading",
    "regress": "statistics.regress",
    "regress_by": "statistics.many.by_group",
    "scan": "statistics.many.scanning",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("fastlogit.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'fastlogit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fastlogit.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
