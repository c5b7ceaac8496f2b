"""Options that have a value for each column, and are given by name: `penalty_factor`, `bounds`, `l1` and `l2`."""

import difflib
import numbers
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlogit.data.schema import Schema


def has_names(values: Any, schema: Schema | None) -> bool:
    """True for a dict, and for a pandas Series unless its labels only count its values."""
    if isinstance(values, Mapping):
        return True
    if not hasattr(values, "keys") or hasattr(values, "columns"):
        return False
    labels = list(values.keys())
    if schema is not None and set(labels) <= set(schema.names):
        return True
    return not all(isinstance(label, numbers.Integral) for label in labels) or labels != sorted(labels)


def by_position(values: Any, option: str, schema: Schema | None, default: float) -> Any:
    """One value for each coefficient if `values` has names, with `default` for the others. Or else `values` itself."""
    if hasattr(values, "columns"):
        raise ValueError(f"{option} cannot be a table. Pass a dict or a Series by column name.")
    return _spread(list(values.items()), option, schema, default) if has_names(values, schema) else values


def bounds_by_position(bounds: Any, schema: Schema | None) -> tuple[Any, Any] | None:
    """The pair (lower, upper) with no names, from such a pair with or without names, or from pairs by name."""
    if bounds is None:
        return None
    if hasattr(bounds, "lb") and not hasattr(bounds, "keys"):  # scipy.optimize.Bounds
        return bounds.lb, bounds.ub
    if has_names(bounds, schema):
        pairs = [(name, _pair(pair, f"bounds[{name!r}]")) for name, pair in bounds.items()]
        lower = _spread([(name, pair[0]) for name, pair in pairs], "bounds", schema, -np.inf)
        upper = _spread([(name, pair[1]) for name, pair in pairs], "bounds", schema, np.inf)
        for name, (low, high) in pairs:
            if low is not None and high is not None and float(low) > float(high):
                raise ValueError(f"bounds[{name!r}] is ({low}, {high}), but the lower bound must come first.")
        return lower, upper
    lower, upper = _pair(bounds, "bounds")
    return by_position(lower, "bounds", schema, -np.inf), by_position(upper, "bounds", schema, np.inf)


def _pair(bounds: Any, option: str) -> tuple[Any, Any]:
    is_sequence = np.iterable(bounds) and not isinstance(bounds, str | Mapping | set) and not hasattr(bounds, "columns")
    sides = list(bounds) if is_sequence else []
    if len(sides) != 2:
        raise ValueError(f"{option} must be a pair (lower, upper), where None is no limit; got {bounds!r:.200}.")
    return sides[0], sides[1]


def _spread(named: list[tuple[Any, Any]], option: str, schema: Schema | None, default: float) -> Any:
    if not named:
        return default
    if schema is None:
        raise ValueError(
            f"{option} is given by name, but the columns of X have no names. Pass X as a table, or {option} as a list "
            "in the order of the columns. In a Pipeline, set_output(transform='pandas') keeps the names."
        )
    name, count = Counter(name for name, _ in named).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{option} has the name {name!r} more than once.")
    spans = _spans_by_name(schema, {name for name, _ in named}, option)
    spread = np.full(schema.n_columns, default)
    # Longer spans go first, so that a level's own value wins over its factor's.
    for name, value in sorted(named, key=lambda pair: -len(spans[pair[0]])):
        if value is None and np.isinf(default):
            value = default
        try:
            spread[spans[name].start : spans[name].stop] = float(value)
        except (TypeError, ValueError):
            raise ValueError(f"{option} needs a number for {name!r}; got {value!r}.") from None
        if option != "bounds" and not 0 <= float(value) < np.inf:
            raise ValueError(f"{option} must be finite and not negative; got {value!r} for {name!r}.")
    return spread


def _spans_by_name(schema: Schema, wanted: set[Any], option: str) -> dict[Any, range]:
    """The coefficients that each name covers. It is a column's, or one coefficient's, such as `plan[free]`."""
    spans = dict(zip(schema.names, schema.spans))
    if not wanted <= spans.keys():  # only then are all the levels spelt out
        spans = {name: range(place, place + 1) for place, name in enumerate(schema.design_names())} | spans
    if unknown := sorted(wanted - spans.keys(), key=str):
        known = [str(name) for name in schema.names]
        close = difflib.get_close_matches(str(unknown[0]), known)
        hint = f"The closest are {close}" if close else f"Its columns start with {known[:20]}"
        raise ValueError(f"{option} has the name {unknown[0]!r}, which is no column or level of X. {hint}.")
    return spans
