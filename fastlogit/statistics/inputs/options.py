"""The arguments of `regress` that can be refused before any row is read."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fastlogit.objective.response import make_family
from fastlogit.statistics.inputs.reading import ABSORBED, cluster_keys
from fastlogit.statistics.inputs.tables import as_table

_COV_TYPES = ("nonrobust", "HC0", "HC1", "HC3")
_MOST_WAYS = 5  # of clustering. Each one doubles the work
_ABSORBED = "absorbed effects"
_WAYS = "clusters in several ways"
_NEED_MEMORY = _ABSORBED, "matched", "strata", _WAYS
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
    (_ABSORBED, ("matched",), "each set's own effect is already gone. Put other factors among the terms, as C(name)"),
    (_ABSORBED, _SEVERAL_CLASSES, "they are for two classes. Put the factors before the '|', as C(name)"),
    (_ABSORBED, ("firth=True", "cov_type='HC3'"), "that needs each row's leverage. Put the factors before the '|'"),
    (_ABSORBED, ("strata",), "a survey's degrees of freedom count every parameter. Put the factors before the '|'"),
    (
        "matched",
        _SEVERAL_CLASSES,
        "each row is an event or not. For a choice, give each alternative a row, and mark the chosen one",
    ),
    ("matched", ("link='probit'", "link='cloglog'"), "only under the logit link does a set's own effect cancel"),
    ("matched", ("firth=True",), "the penalty is for the ordinary likelihood. Use conf_int(method='profile')"),
    ("matched", ("cov_type='HC3'",), "a row has no leverage apart from its set. Use 'HC1'"),
    ("matched", ("strata",), "strata is for a survey's design. What R's clogit calls strata goes in matched alone"),
    (
        "matched",
        ("freq_weights",),
        "it could count identical rows in a set, or identical sets. For rows, give the number of events and pass "
        "trials. For sets, repeat their rows under new labels",
    ),
    ("strata", ("cov_type='nonrobust'", "cov_type='HC1'", "cov_type='HC3'"), "a survey's design fixes its errors"),
    ("strata", ("firth=True",), "the penalty assumes that the likelihood is right, and a survey has none"),
    ("strata", (_WAYS,), "a survey's errors rest on its first stage alone. Give cluster the primary sampling units"),
]
_KINDS_OF_WEIGHTS = (
    "Say what the weights are, since the standard errors differ: freq_weights for counts of identical rows, trials "
    "for the totals behind counts of successes, or sampling_weights for a survey's or inverse-probability weights."
)


def check_names(given: Collection[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not among the `known` options, and say which may have been meant."""
    for name in given:
        if name in known:
            continue
        if "weight" in name or name in ("w", "wts"):
            advice = _KINDS_OF_WEIGHTS
        elif similar := difflib.get_close_matches(name, known, n=1):
            advice = f"Did you mean {similar[0]!r}?"
        else:
            advice = f"The options of regress are {', '.join(known)}."
        raise TypeError(f"Unexpected argument {name!r}. {advice}")


def check_options(family: str, link: str, cov_type: Any, firth: bool, given: Mapping[str, Any]) -> None:
    """`given` has the other options under their keys in `Inputs.vectors`."""
    make_family(family, link, 2)  # it refuses unknown names
    if cov_type is not None and cov_type not in _COV_TYPES:
        raise ValueError(f"cov_type must be None, 'nonrobust', 'HC0', 'HC1' or 'HC3'; got {cov_type!r}.")
    for name in "matched", "strata":
        if _is_several_columns(given.get(name)) and len(given[name]) > 1:
            raise ValueError(f"{name} takes one column. Combine several first, as in data.groupby([...]).ngroup().")
    chosen = _chosen(given)
    chosen |= {f"family={family!r}", f"link={link!r}", f"cov_type={cov_type!r}", f"firth={firth}"}
    for first, others, reason in _REFUSED:
        for second in others if first in chosen else ():
            if second in chosen:
                raise ValueError(f"{first} cannot be combined with {second}: {reason}.")


def _chosen(given: Mapping[str, Any]) -> set[str]:
    chosen = {name for name, value in given.items() if value is not None}
    if len(cluster_keys(chosen)) > 1:
        chosen.add(_WAYS)
    if any(name.startswith(ABSORBED) for name in chosen):
        chosen.add(_ABSORBED)
    return chosen


def check_fits_batches(given: Mapping[str, Any]) -> None:
    if refused := [name for name in _NEED_MEMORY if name in _chosen(given)]:
        raise ValueError(
            f"With {refused[0]} the rows must be in memory, since a group's rows may lie in any batch. Read the "
            "columns that the model uses into one table."
        )


def ways_of_clustering(cluster: Any) -> dict[str, Any]:
    """Each way, as a column's name or a vector, under its key."""
    if _is_several_columns(cluster):
        ways = list(cluster)
    elif _n_columns(cluster) > 1:
        frame = as_table(cluster)
        ways = list(np.asarray(cluster).T) if frame is None else [frame[name] for name in frame.columns]
    else:
        ways = [cluster]
    if len(ways) > _MOST_WAYS:
        raise ValueError(f"cluster has {len(ways):,} columns, and the limit is {_MOST_WAYS}.")
    return {"cluster" if number == 1 else f"cluster {number}": way for number, way in enumerate(ways, 1)}


def _n_columns(values: Any) -> int:
    shape: tuple[int, ...] = getattr(values, "shape", ())
    return shape[1] if len(shape) == 2 else 1


def _is_several_columns(given: Any) -> bool:
    """Labels of groups repeat, so a short list of different strings must name columns."""
    if isinstance(given, list | tuple) and 0 < len(given) <= _MOST_WAYS:
        names = [each for each in given if isinstance(each, str)]
        return len(set(names)) == len(names) and all(isinstance(each, str) or np.ndim(each) for each in given)
    return False


def check_order(X: Any, y: Any) -> None:
    if isinstance(y, str) and as_table(X) is not None and "~" in y:
        raise TypeError("The formula comes first: regress(formula, data).")
    if len(getattr(y, "shape", ())) == 2 and _n_columns(X) == 1 and (_n_columns(y) > 1 or np.ndim(X) == 1):
        raise ValueError("X comes first and y second: regress(X, y). statsmodels has them the other way round.")
