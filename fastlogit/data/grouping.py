"""Which rows belong to each group."""

from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.labels import encode_labels
from fastlogit.kernels.sorting import sort_by_code


class Grouping(NamedTuple):
    order: np.ndarray  # the rows, group by group, and within a group as they came
    bounds: np.ndarray  # where each group starts in `order`, and where the last ends

    @classmethod
    def of(cls, codes: np.ndarray, n_groups: int) -> "Grouping":
        """From each row's group, numbered from 0."""
        order = np.empty(len(codes), np.int64)
        bounds = np.zeros(n_groups + 2, np.int64)
        sort_by_code(np.require(codes, np.int64, ["C", "W"]), bounds, order)
        return cls(order, bounds[:-1])

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.bounds)

    def rows_of(self, group: int) -> np.ndarray:
        return self.order[self.bounds[group] : self.bounds[group + 1]]

    def rows_of_each(self, groups: np.ndarray) -> np.ndarray:
        """For rising numbers of groups."""
        runs = np.split(groups, np.flatnonzero(np.diff(groups) > 1) + 1)
        pieces = [self.order[self.bounds[run[0]] : self.bounds[run[-1] + 1]] for run in runs]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each group's sum of a vector."""
        groups = np.repeat(np.arange(len(self.bounds) - 1), self.sizes)
        return np.bincount(groups, values[self.order], len(self.bounds) - 1)


def encode_groups(groups: Any, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's place among them."""
    labels = np.asarray(groups)
    if labels.ndim != 1:
        raise ValueError(f"groups must hold one label for each row; got shape {labels.shape}.")
    if labels.dtype.kind in "biuSU":
        return encode_labels(labels, n_threads)
    try:
        if labels.dtype == object:  # sorting every row's object would take longer than the fits
            found = np.fromiter(sorted(set(labels)), object)
            numbers = {label: number for number, label in enumerate(found)}
            codes = np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))
        else:
            found, codes = np.unique(labels, return_inverse=True)
        if not np.ma.is_masked(groups) and all(label is not None and label == label for label in found):
            return found, codes
    except TypeError:
        pass
    raise ValueError("groups has a missing value, or labels of several types. Drop those rows, or give them a label.")
