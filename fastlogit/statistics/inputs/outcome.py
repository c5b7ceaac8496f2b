"""The response: its classes, and its values as the engine takes them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.labels import check_text_classes
from fastlogit.data.vectors import Summary, describe_finite, readable
from fastlogit.statistics.inputs.encoder import check_size
from fastlogit.statistics.inputs.tables import find_labels, is_declared, is_numeric


class Outcome(NamedTuple):
    """`classes` starts with the reference. It is empty for counts of successes and for fractions."""

    name: str
    classes: list[Any]
    fractional: bool = False
    reference_place: int = 0  # where the reference stands in the classes' own order

    @property
    def own_order(self) -> list[int]:
        """The places in `classes` that put the reference back among the others."""
        order = list(range(1, len(self.classes)))
        order.insert(self.reference_place, 0)
        return order

    def in_own_order(self, by_class: np.ndarray) -> np.ndarray:
        """For an array whose last axis follows `classes`, or has only the event."""
        return by_class[..., self.own_order] if self.reference_place and by_class.shape[-1] > 1 else by_class

    @property
    def listed(self) -> list[Any]:
        return [self.classes[place] for place in self.own_order] if self.classes else []

    def encode(self, y: pd.Series, trials: np.ndarray | None, n_threads: int, learnt: bool = False) -> np.ndarray:
        """`learnt` says that the classes were found in this very `y`."""
        if not self.classes:
            return _shares(y, trials, self.name, n_threads)
        if is_numeric(y) and self.classes == list(range(len(self.classes))):  # the values may be their own codes
            values = readable(y.to_numpy())
            if learnt or _are_codes(describe_finite(values, self.name, n_threads), len(self.classes)):
                return values
        codes = find_labels(y, n_threads).codes_among(self.classes, n_threads)
        if (unseen := codes < 0).any():
            raise ValueError(f"{self.name!r} has the class {y[unseen].tolist()[0]!r}, which the fit did not see.")
        return codes


def _are_codes(found: Summary, n_classes: int) -> bool:
    return found.lowest >= 0 and found.highest < n_classes and not found.has_fractions


def whole_numbers(values: np.ndarray, message: str) -> np.ndarray:
    """A count worked out as a share times a total may be off by rounding."""
    if values.dtype.kind != "f":
        return values
    rounded = np.rint(values)
    if (np.abs(values - rounded) > 1e-7 * np.abs(values)).any():
        raise ValueError(message)
    return rounded


def _shares(y: pd.Series, trials: np.ndarray | None, name: str, n_threads: int) -> np.ndarray:
    if not is_numeric(y):
        raise ValueError(f"{name!r} must hold numbers: it counts the successes, or is their share.")
    values = readable(y.to_numpy())
    if trials is not None:
        advice = f"With trials, {name!r} must count successes in whole numbers. Multiply a share by the trials."
        values = whole_numbers(values, advice) / trials.astype(np.float64)
    found = describe_finite(values, name, n_threads)
    if found.lowest < 0 or found.highest > 1:
        raise ValueError(f"{name!r} must lie between 0 and {'1' if trials is None else 'the number of trials'}.")
    return values


def learn_outcome(name: str, y: pd.Series, family: str, reference: Any, grouped: bool, n_threads: int) -> Outcome:
    found = describe_finite(readable(y.to_numpy()), name, n_threads) if is_numeric(y) else None
    in_unit = found if found is not None and found.lowest >= 0 and found.highest <= 1 else None
    if grouped or (family == "binomial" and in_unit and in_unit.has_fractions):
        if reference is not None:
            raise ValueError("reference names a class, so it cannot go with trials or with a fractional response.")
        return Outcome(name, [], fractional=not grouped)
    if found is None and family == "ordinal" and not _has_order(y):
        raise ValueError(
            f"An ordinal response must be numeric or an ordered categorical, but {name!r} has no order. "
            "Declare one, as in pd.Categorical(values, categories=['low', 'middle', 'high'], ordered=True)."
        )
    if in_unit and not in_unit.has_fractions:
        # A gap turns a pandas column of 0 and 1 into floats, which should not show as "y = 1.0" in a table.
        kind = int if y.dtype.kind == "f" else y.dtype
        classes = np.array(sorted({in_unit.lowest, in_unit.highest}), kind).tolist()
    else:
        classes = find_labels(y, n_threads).levels_present(name)
        if not is_declared(y):
            check_text_classes(classes, name)
    _check_count(name, classes, family)
    if reference is not None and reference not in classes:
        raise ValueError(f"reference={reference!r} is not among the classes of {name!r}: {classes[:20]}.")
    place = 0 if reference is None else classes.index(reference)
    return Outcome(name, [classes[place], *classes[:place], *classes[place + 1 :]], reference_place=place)


def _has_order(y: pd.Series) -> bool:
    """Parquet keeps no order for a categorical of numbers, but rising numbers need none."""
    if not isinstance(y.dtype, pd.CategoricalDtype):
        return False
    levels = y.dtype.categories
    return bool(y.dtype.ordered) or (levels.dtype.kind in "iuf" and levels.is_monotonic_increasing)


def _check_count(name: str, classes: list[Any], family: str) -> None:
    if len(classes) < 2:
        raise ValueError(f"The fit needs at least 2 classes, but {name!r} has only the class {classes[0]!r}.")
    if family == "binomial" and len(classes) > 2:
        raise ValueError(
            f"{name!r} has {len(classes):,} different values, such as {classes[:5]}, but a binomial response has two "
            "classes or lies in [0, 1]. Pass family='multinomial' or 'ordinal' for more classes, or trials= for "
            "counts of successes."
        )
    check_size(len(classes) - 1, f" for the {len(classes):,} classes of {name!r}")
