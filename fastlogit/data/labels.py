"""Class labels of any type, as codes from 0. Sorting millions of labels would cost more than the fit."""

from typing import Any

import numpy as np

from fastlogit.data.levels import check_spellings
from fastlogit.data.vectors import CACHED_ROWS, code_type, describe_finite, readable, without_gaps
from fastlogit.exceptions import warn

_WIDEST_INTEGER_SPAN = 2**20
_FEW_CLASSES = 8
_MARKS_OF_MISSING = {"NA", "N/A", "#N/A", "NAN"}  # pandas reads these as missing values, but Polars does not


def encode_labels(y: Any, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's place among them. `y` is a one-dimensional array or a `frames.Column`.

    Unlike a factor's levels, classes always sort, as scikit-learn requires.
    """
    if not isinstance(y, np.ndarray):
        return _encode_column(y, n_threads)
    if y.dtype.kind in "biuf":
        return _encode_numbers(y, n_threads)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    return _encode_objects(y) if y.dtype == object else _encode_by_search(y)


def check_text_classes(classes: list[Any], name: str) -> None:
    """Refuse or doubt classes that show a misread file."""
    text = [label for label in classes if isinstance(label, str)]
    if not text:
        return
    check_spellings(text, name, advice="number the classes")
    if marks := [label for label in text if label.strip().upper() in _MARKS_OF_MISSING]:
        warn(f"{name!r} holds {marks[0]!r}, which is fitted as a class. If it marks a missing value, drop those rows.")


def joint_classes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The classes of two batches."""
    if (first.dtype.kind in "biuf") != (second.dtype.kind in "biuf"):
        raise ValueError(
            f"y holds labels such as {first.tolist()[0]!r} in one batch and {second.tolist()[0]!r} in a later one. "
            "Make it all text or all numbers."
        )
    return np.union1d(first, second)


def missing_label_error() -> ValueError:
    return ValueError("Input y contains NaN or another missing value. Drop those rows.")


def _encode_numbers(y: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    values = readable(y)
    # A fit reads the labels several times, and in random order for a sample. As bytes they take an eighth of the room.
    as_bytes = np.empty(len(y), np.uint8) if len(y) > CACHED_ROWS else None
    summary = describe_finite(values, "y", n_threads, copy_to=as_bytes)
    if summary.has_fractions:
        raise ValueError(
            "Unknown label type: continuous. y must hold class labels; to fit proportions, use fastlogit.solve "
            "or fastlogit.regress."
        )
    lowest = int(summary.lowest)
    highest = int(summary.highest)
    if as_bytes is not None and lowest >= 0 and highest <= np.iinfo(np.uint8).max:
        values = as_bytes
    if highest - lowest > _WIDEST_INTEGER_SPAN or max(highest, -lowest) >= 2**53:
        return _encode_by_search(y)
    if (lowest, highest) == (0, 1):
        return np.array([0, 1], y.dtype), values
    codes, classes = without_gaps(values, lowest, highest, n_threads=n_threads)
    return classes.astype(y.dtype), codes


def _encode_by_search(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take the classes from a sample, and look again only at rows that match none of them."""
    classes = np.unique(y[:: len(y) // 1000 + 1])
    if len(classes) <= _FEW_CLASSES:
        codes = np.zeros(len(y), np.uint8)
        for code, label in enumerate(classes, start=1):
            codes += (y == label).view(np.uint8) * np.uint8(code)
        if codes.all():
            return classes, codes - np.uint8(1)
    classes = np.union1d(classes, y[classes[np.searchsorted(classes[:-1], y)] != y])
    if (classes != classes).any():
        raise missing_label_error()
    return classes, np.searchsorted(classes, y)


def _sorted_classes(labels: list[Any]) -> list[Any]:
    if any(label is None or (label != label) is not False for label in labels):
        raise missing_label_error()
    if not all(isinstance(label, str) for label in labels):
        kinds = ", ".join(sorted({type(label).__name__ for label in labels}))
        raise ValueError(f"Unknown label type: y is an array of objects ({kinds}). Make it all text or all numbers.")
    return sorted(labels)


def _encode_objects(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = y.tolist()
    classes = _sorted_classes([label.item() if isinstance(label, np.generic) else label for label in set(labels)])
    numbers = {label: code for code, label in enumerate(classes)}
    return np.array(classes, object), np.fromiter(map(numbers.__getitem__, labels), code_type(len(classes)), len(y))


def _encode_column(column: Any, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    from fastlogit.data.categorical import encode  # loads narwhals

    coded = encode(column, n_threads)
    if coded.has_missing:
        raise missing_label_error()
    text = any(isinstance(value, str) for value in coded.values)
    classes, numbers = encode_labels(np.array(coded.values, object if text else None), n_threads)
    return classes, coded.renumbered(numbers, code_type(len(classes)), n_threads)
