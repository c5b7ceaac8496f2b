"""A dense copy of a shard with each group's rows together, which absorbed effects and matched sets are fitted on."""

from typing import NamedTuple

import numpy as np

from fastlogit.data.dense import take_rows
from fastlogit.data.grouping import Grouping
from fastlogit.data.runs import Runs
from fastlogit.statistics.inputs.blocks import MAX_COMPUTED_VALUES
from fastlogit.statistics.inputs.products import columns_of
from fastlogit.statistics.inputs.shard import Shard


class SortedRows(NamedTuple):
    runs: Runs
    order: np.ndarray | slice  # the shard's row for each of these
    X: np.ndarray  # less `centres`, which a group's own effect makes up for
    centres: np.ndarray  # shape (groups, columns)

    def take(self, values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[self.order]


def _check_copy_size(n_rows: float, n_columns: int) -> None:
    if (size := int(n_rows) * max(n_columns, 1)) > MAX_COMPUTED_VALUES:
        raise ValueError(
            f"Absorbed effects and matched sets need a dense copy of the terms. It would have {size:,} values, and the "
            f"limit is {MAX_COMPUTED_VALUES:,}. Put factors with many levels after the '|', or merge their levels."
        )


def sort_rows(shard: Shard, codes: np.ndarray, copies: np.ndarray | None = None) -> SortedRows:
    """`codes` has a row for each factor, and the first factor's levels are the groups. Rows may have `copies`."""
    n_columns = shard.n_columns
    _check_copy_size(shard.n_rows if copies is None else copies.sum(), n_columns)
    groups = codes[0]
    n_threads = shard.n_threads
    rows, bounds = Grouping.of(groups, int(groups.max()) + 1)
    shard.design.check_finite(n_threads)  # in a product, one bad value would spread to every column
    X = columns_of(shard.design, list(range(n_columns)), n_threads) if n_columns else np.empty((shard.n_rows, 0))
    order: np.ndarray | slice = slice(None)
    if copies is not None:
        copies = copies[rows].astype(np.int64)
        bounds = np.append(0, np.cumsum(copies))[bounds]
        rows = np.repeat(rows, copies)
    if copies is not None or (groups[1:] < groups[:-1]).any():
        order = rows
        X = take_rows(X, rows, n_threads) if n_columns else X[rows]
    runs = Runs(np.stack([own[order] for own in codes], axis=1), bounds)
    return SortedRows(runs, order, X, runs.centre(X, n_threads))
