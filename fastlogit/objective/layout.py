"""The columns, levels and classes that some batches hold. Those of a later batch may add to them."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.schema import Schema


class Layout(NamedTuple):
    n_columns: int  # of the design
    schema: Schema | None
    classes: np.ndarray  # sorted

    def union(self, later: "Layout") -> "Layout":
        classes = _joint_classes(self.classes, later.classes)
        if self.schema is None or later.schema is None:
            schema = self.schema or later.schema
            if schema is not None and schema.levels:
                raise ValueError("Some batches are tables with categorical columns, and others are not tables.")
            if self.n_columns != later.n_columns:
                raise ValueError(f"One batch has {self.n_columns} columns, and a later one has {later.n_columns}.")
            return Layout(self.n_columns, schema, classes)
        schema = _joint_schema(self.schema, later.schema)
        return Layout(sum(map(len, schema.spans)), schema, classes)

    def columns_in(self, whole: "Layout") -> np.ndarray:
        """Where each design column lies in a layout that includes this one."""
        own, other = self.schema, whole.schema
        if own is None or other is None or own.levels == other.levels:
            return np.arange(self.n_columns)
        places = []
        for position, span in enumerate(other.spans):
            numbers = dict(zip(other.levels.get(position, [None]), span))
            places += [numbers[level] for level in own.levels.get(position, [None])]
        return np.array(places, np.int64)

    def classes_in(self, whole: "Layout") -> np.ndarray:
        return np.searchsorted(whole.classes, self.classes)


def _joint_classes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if (first.dtype.kind in "biuf") != (second.dtype.kind in "biuf"):
        raise ValueError(
            f"y holds labels such as {first.tolist()[0]!r} in one batch and {second.tolist()[0]!r} in a later one. "
            "Make it all text or all numbers."
        )
    return np.union1d(first, second)


def _joint_schema(first: Schema, second: Schema) -> Schema:
    if first.names != second.names:
        found, expected = next(pair for pair in itertools.zip_longest(second.names, first.names) if pair[0] != pair[1])
        raise ValueError(
            f"Every batch must have the same columns in the same order, but one has {found!r} where an earlier one "
            f"has {expected!r}."
        )
    if mixed := first.levels.keys() ^ second.levels.keys():
        raise ValueError(f"Column {first.names[min(mixed)]!r} holds numbers in one batch and labels in another.")
    if first == second:
        return first
    joint = Schema(first.names)
    for position, own in first.levels.items():
        levels = joint.levels[position] = joint_levels(own, second.levels[position], first.names[position])
        present = first.level_numbers[position].keys() | second.level_numbers[position].keys()
        if len(present) < len(levels):
            joint.empty_levels[position] = [number for number, level in enumerate(levels) if level not in present]
    return joint


def joint_levels(first: list[Any], second: list[Any], name: Any) -> list[Any]:
    """A list that has every level keeps its order. Sorted lists stay sorted, and others grow at the end."""
    known = set(first)
    new = [level for level in second if level not in known]
    if not new:
        return first
    if len(first) + len(new) == len(second):
        return second
    if len({isinstance(level, str) for level in (first[0], new[0])}) > 1:
        raise ValueError(
            f"Column {name!r} has levels such as {first[0]!r} in one batch and {new[0]!r} in a later one. Make them "
            "all text or all numbers."
        )
    return sorted(first + new) if _is_sorted(first) and _is_sorted(second) else first + new


def _is_sorted(levels: list[Any]) -> bool:
    try:
        return all(low < high for low, high in itertools.pairwise(levels))
    except TypeError:
        return False
