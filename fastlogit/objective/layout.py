"""The columns, levels and classes that some batches hold. Those of a later batch may add to them."""

from typing import NamedTuple

import numpy as np

from fastlogit.data.labels import joint_classes
from fastlogit.data.schema import Schema


class Layout(NamedTuple):
    n_columns: int  # of the design
    schema: Schema | None
    classes: np.ndarray  # sorted

    def union(self, later: "Layout") -> "Layout":
        classes = joint_classes(self.classes, later.classes)
        if self.schema is None or later.schema is None:
            schema = self.schema or later.schema
            if schema is not None and schema.levels:
                raise ValueError("Some batches are tables with categorical columns, and others are not tables.")
            if self.n_columns != later.n_columns:
                raise ValueError(f"One batch has {self.n_columns} columns, and a later one has {later.n_columns}.")
            return Layout(self.n_columns, schema, classes)
        schema = self.schema.union(later.schema)
        return Layout(schema.n_columns, schema, classes)

    def columns_in(self, whole: "Layout") -> np.ndarray:
        """Where each design column lies in a layout that includes this one."""
        own = self.schema
        other = whole.schema
        if own is None or other is None or own.levels == other.levels:
            return np.arange(self.n_columns)
        places = []
        for position, span in enumerate(other.spans):
            numbers = dict(zip(other.levels.get(position, [None]), span))
            places += [numbers[level] for level in own.levels.get(position, [None])]
        return np.array(places, np.int64)

    def classes_in(self, whole: "Layout") -> np.ndarray:
        return np.searchsorted(whole.classes, self.classes)
