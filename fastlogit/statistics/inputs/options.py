"""The arguments of `regress` that can be refused before any row is read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlogit.objective.response import make_family
from fastlogit.statistics.inputs.tables import as_table

_COV_TYPES = ("nonrobust", "HC0", "HC1", "HC3")
_MOST_WAYS = 4  # of clustering that someone might ask for
_SEVERAL_CLASSES = "family='multinomial'", "family='ordinal'"
# An option, those that cannot go with it, and why.
_REFUSED = [
    ("trials", _SEVERAL_CLASSES, "give each class its own row, and its count as freq_weights"),
    ("offset", ("family='multinomial'",), "adding one number to every class changes no probability"),
    ("reference", ("family='ordinal'",), "its classes are in order, and none is a reference"),
    ("cov_type='HC3'", (*_SEVERAL_CLASSES, "cluster"), "it needs one leverage for each score. Use 'HC1'"),
    ("cov_type='nonrobust'", ("cluster",), "clustered errors are robust ones. Use 'HC0' or 'HC1'"),
    (
        "firth=True",
        ("family='ordinal'", "link='probit'", "link='cloglog'"),
        "the penalty removes bias only from binomial and multinomial logit models",
    ),
    (
        "firth=True",
        ("sampling_weights", "cluster", "cov_type='HC0'", "cov_type='HC1'", "cov_type='HC3'"),
        "the penalty assumes that the likelihood is right, and robust errors assume that it is not",
    ),
]


def check_options(family: str, link: str, cov_type: Any, firth: bool, given: Mapping[str, Any]) -> None:
    make_family(family, link, 2)  # it refuses unknown names
    if cov_type is not None and cov_type not in _COV_TYPES:
        raise ValueError(f"cov_type must be None, 'nonrobust', 'HC0', 'HC1' or 'HC3'; got {cov_type!r}.")
    if _is_several_columns(given["cluster"]):
        raise ValueError("Two-way clustering is not supported. Give cluster one column's name, or one label a row.")
    chosen = {name for name, value in given.items() if value is not None}
    chosen |= {f"family={family!r}", f"link={link!r}", f"cov_type={cov_type!r}", f"firth={firth}"}
    for first, others, reason in _REFUSED:
        for second in others:
            if first in chosen and second in chosen:
                raise ValueError(f"{first} cannot be combined with {second}: {reason}.")


def _n_columns(values: Any) -> int:
    shape: tuple[int, ...] = getattr(values, "shape", ())
    return shape[1] if len(shape) == 2 else 1


def _is_several_columns(cluster: Any) -> bool:
    """Labels of clusters repeat, so a short list of different strings must name columns."""
    if isinstance(cluster, list | tuple) and 1 < len(cluster) <= _MOST_WAYS:
        return all(np.ndim(each) or (isinstance(each, str) and cluster.count(each) == 1) for each in cluster)
    return _n_columns(cluster) > 1


def check_order(X: Any, y: Any) -> None:
    if isinstance(y, str) and as_table(X) is not None and "~" in y:
        raise TypeError("The formula comes first: regress(formula, data).")
    if len(getattr(y, "shape", ())) == 2 and _n_columns(X) == 1 and (_n_columns(y) > 1 or np.ndim(X) == 1):
        raise ValueError("X comes first and y second: regress(X, y). statsmodels has them the other way round.")
