"""A weighted random sample of bounded size, drawn batch by batch.

A row is kept with a chance in proportion to its weight, such that each class gets an equal share, and its weight is
divided by that chance. Doing the same again to the rows that were kept leaves every sum unbiased.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastlogit.data.matrix import copy_rows
from fastlogit.data.sampling import Drawn, draw
from fastlogit.objective.layout import Layout
from fastlogit.objective.memory_rows import MemoryRows

# Newton's method on all the rows then needs about three steps, and no fewer with ten times the sample.
_ROWS_PER_COLUMN = 400
_LEAST_ROWS = 2**14
_MOST_ROWS = 2**18
_MOST_VALUES = 2**22
_MOST_PIECES = 256
_LEAST_SENT = 32  # by each partition on a cluster
_ROWS_FOR_EACH_SENT = 50


class Piece(NamedTuple):
    """Rows as plain arrays, which can travel between processes."""

    layout: Layout
    X: Any  # dense or CSR
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None

    def take(self, rows: np.ndarray | slice) -> "Piece":
        offset = None if self.offset is None else self.offset[rows]
        return Piece(self.layout, self.X[rows], self.y[rows], self.weights[rows], offset)

    def in_layout(self, layout: Layout) -> "Piece":
        X = self.X
        y = self.y
        if scipy.sparse.issparse(X) and self.layout.schema is not layout.schema:
            arrays = X.data, self.layout.columns_in(layout)[X.indices], X.indptr
            X = scipy.sparse.csr_array(arrays, shape=(len(y), layout.n_columns))
        if not np.array_equal(places := self.layout.classes_in(layout), np.arange(len(places))):
            y = places[y.astype(np.int64)].astype(np.float64)
        return Piece(layout, X, y, self.weights, self.offset)


class Reservoir(NamedTuple):
    pieces: tuple[Piece, ...]
    size: int  # the rows wanted. Twice as many may gather before they are thinned

    @classmethod
    def of(cls, shard: MemoryRows, layout: Layout, seed: int, n_partitions: int | None) -> "Reservoir":
        design = shard.design
        y, weights, offset, _ = shard.response
        most = min(_MOST_VALUES / max(design.n_dense + design.sparse_entries, 1), _MOST_ROWS)
        size = share = int(min(max(_ROWS_PER_COLUMN * design.n_columns * shard.family.k, _LEAST_ROWS), most))
        if n_partitions is not None:
            share = min(max(size // n_partitions, _LEAST_SENT), shard.n_rows // _ROWS_FOR_EACH_SENT + 1)
        rows, new_y, new_weights = _draw(y, weights, share, 2 * seed)
        X = copy_rows(design, rows, shard.n_threads)
        piece = Piece(layout, X, new_y, new_weights, None if offset is None else offset[rows])
        return cls((piece,), size)

    def merged(self, later: "Reservoir", layout: Layout, seed: int) -> "Reservoir":
        both = Reservoir(self.pieces + later.pieces, max(self.size, later.size))
        if len(both.pieces) <= _MOST_PIECES and sum(len(piece.y) for piece in both.pieces) <= 2 * both.size:
            return both
        piece = both.joined(layout)
        if len(piece.y) > both.size:
            rows, _, weights = _draw(piece.y, piece.weights, both.size, 2 * seed + 1)
            piece = piece.take(rows)._replace(weights=weights)
        return Reservoir((piece,), both.size)

    def joined(self, layout: Layout) -> Piece:
        _, matrices, y, weights, offsets = zip(*(piece.in_layout(layout) for piece in self.pieces))
        if any(map(scipy.sparse.issparse, matrices)):
            X = scipy.sparse.vstack(list(map(scipy.sparse.csr_array, matrices)), format="csr")
        else:
            X = np.concatenate(matrices)
        offset = None if offsets[0] is None else np.concatenate(offsets)
        return Piece(layout, X, np.concatenate(y), np.concatenate(weights), offset)


def _draw(y: np.ndarray, weights: np.ndarray | None, size: int, seed: int) -> Drawn:
    """About `size` rows."""
    classes = (y + 0.5 if y.dtype.kind == "f" else y).astype(np.intp)  # a proportion counts as the nearer class
    totals = np.bincount(classes, weights)
    rates = np.divide(size / (int(np.count_nonzero(totals)) or 1), totals, out=np.zeros(len(totals)), where=totals > 0)
    return draw(y, weights, rates, n_threads=1, seed=seed)
