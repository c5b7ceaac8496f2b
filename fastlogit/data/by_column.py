"""A copy of a design as compressed columns."""

import numpy as np
import scipy.sparse

from fastlogit.data.design import Basis, Design
from fastlogit.data.sparse import SparsePart


def compressed_columns(design: Design, centre: np.ndarray) -> scipy.sparse.csc_array:
    """In float64, less `centre`, which must be zero for a column that some row does not store."""
    *_, last = design.parts
    assert isinstance(last, SparsePart)
    columns = last.as_scipy().tocsc().astype(np.float64, copy=False)
    if design.n_dense:
        dense = Design(design.parts[:-1], design.n_rows)
        values = dense.in_basis(Basis(np.zeros(design.n_dense), np.ones(design.n_dense)), np.float64)
        every_row = np.tile(np.arange(design.n_rows, dtype=np.int32), design.n_dense)
        starts = np.arange(design.n_dense + 1) * design.n_rows
        stored = scipy.sparse.csc_array((values.ravel("F"), every_row, starts), shape=values.shape)
        columns = scipy.sparse.hstack([stored, columns], format="csc")
    if design.order is not None:
        columns = columns[:, np.argsort(design.order)]
    if centre.any():
        columns.data -= np.repeat(centre, np.diff(columns.indptr))
    columns.indices = columns.indices.astype(np.int32, copy=False)
    return columns
