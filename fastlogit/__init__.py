"""Fast, exact logistic regression on multicore CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from fastlogit import special
from fastlogit.collector import collector_paused as _collector_paused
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
    from fastlogit.statistics.anova import anova
    from fastlogit.statistics.many.by_group import regress_by
    from fastlogit.statistics.many.scanning import scan
    from fastlogit.statistics.regress import regress
    from fastlogit.statistics.table import table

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
    "anova",
    "load",
    "path",
    "regress",
    "regress_by",
    "scan",
    "solve",
    "solve_many",
    "special",
    "table",
]

# These need scikit-learn or pandas, which a library that only calls `solve` should not have to load.
_LAZY = {
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.cross_validation",
    "anova": "statistics.anova",
    "load": "estimators.loading",
    "regress": "statistics.regress",
    "regress_by": "statistics.many.by_group",
    "scan": "statistics.many.scanning",
    "table": "statistics.table",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("fastlogit.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'fastlogit' has no attribute {name!r}")
    with _collector_paused():
        module = importlib.import_module(f"fastlogit.{_LAZY[name]}")
    globals()[name] = getattr(module, name)  # later look-ups need not come here
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
