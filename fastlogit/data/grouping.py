"""Which rows belong to each group."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.labels import encode_labels
from fastlogit.data.vectors import as_array, describe_shape
from fastlogit.kernels import sorting
from fastlogit.kernels.program import Program, by_row

_LEAST_RUN = 16  # rows of a group in a piece, on average. With fewer, threads would write to the same cache lines


class Grouping(NamedTuple):
    order: np.ndarray  # the rows, group by group, and within a group as they came
    bounds: np.ndarray  # where each group starts in `order`, and where the last ends

    @classmethod
    def of(cls, codes: np.ndarray, n_groups: int, n_threads: int = 1) -> "Grouping":
        """From each row's group, numbered from 0."""
        codes = np.ascontiguousarray(codes, None if codes.dtype.kind in "iu" else np.int64)
        n_pieces = max(1, min(n_threads, len(codes) // (_LEAST_RUN * n_groups + 1)))
        cuts = np.arange(n_pieces + 1, dtype=np.int64) * len(codes) // n_pieces
        piece_cost = 4 * len(codes) / n_pieces

        counts = np.zeros((n_pieces, n_groups), np.int64)
        counting = Program(n_pieces, piece_cost, block_rows=1)
        counting.add(sorting.count_codes, by_row(cuts), codes, by_row(counts))
        counting.run(n_threads)

        bounds = np.append(0, np.cumsum(counts.sum(axis=0)))
        places = bounds[:-1] + np.cumsum(counts, axis=0) - counts
        order = np.empty(len(codes), np.int64)
        placing = Program(n_pieces, piece_cost, block_rows=1)
        placing.add(sorting.place_rows, by_row(cuts), codes, by_row(places), order)
        placing.run(n_threads)
        return cls(order, bounds)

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


def encode_groups(groups: Any, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's place among them."""
    if not isinstance(groups, np.ndarray | list | tuple):
        from fastlogit.data.frames import as_column  # loads narwhals

        column = as_column(groups, "groups")
        if column is not None and column.is_factor:
            with contextlib.suppress(ValueError):  # its message is about y, so let the slower way find the fault
                return encode_labels(column, n_threads)
    labels = _one_label_a_row(groups)
    if labels.dtype.kind in "biuSU" and not np.ma.is_masked(groups):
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


def _one_label_a_row(groups: Any) -> np.ndarray:
    needed = "groups must hold one label for each row"
    try:
        labels = as_array(groups)
    except ValueError:  # its items differ in length, as a GroupBy's do
        raise ValueError(f"{needed}; got an object of type {type(groups).__name__} with uneven items.") from None
    if labels.ndim == 2 and labels.shape[1] > 1:
        raise ValueError(
            f"{needed}; got shape {labels.shape}. Combine several columns first, as in data.groupby([...]).ngroup()."
        )
    if labels.ndim not in (1, 2) or not labels.size:
        raise ValueError(f"{needed}; {describe_shape(groups)}")
    return labels.ravel()
