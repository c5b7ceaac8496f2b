"""Pictures of a fit. Each function takes `ax=` and returns the axes."""

import importlib
from typing import TYPE_CHECKING, Any

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("fastlogit.plot needs matplotlib: pip install 'fastlogit[plot]'") from error

if TYPE_CHECKING:
    from fastlogit.plot.curves import effect
    from fastlogit.plot.discrimination import roc
    from fastlogit.plot.forest import odds_ratios
    from fastlogit.plot.paths import path
    from fastlogit.plot.ratio_curves import odds_ratio_curve
    from fastlogit.plot.reliability import calibration

__all__ = ["calibration", "effect", "odds_ratio_curve", "odds_ratios", "path", "roc"]

# Loaded on first use, since most need the `stats` extra too. A module named as its function would hide it.
_MODULES = {
    "calibration": "reliability",
    "effect": "curves",
    "odds_ratios": "forest",
    "path": "paths",
    "odds_ratio_curve": "ratio_curves",
    "roc": "discrimination",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fastlogit.plot' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fastlogit.plot.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
