"""Some rows of a design, copied to a NumPy or SciPy matrix."""

from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.dense import ColumnMajor, RowMajor
from fastlogit.data.design import Design
from fastlogit.data.part import Part
from fastlogit.data.sparse import Codes, Csr


def copy_rows(design: Design, rows: np.ndarray, n_threads: int) -> Any:
    """An array, or CSR if any part is sparse."""
    blocks = list(map(_values, design.take(rows, n_threads).parts)) or [np.empty((len(rows), 0))]
    if any(map(scipy.sparse.issparse, blocks)):
        blocks = [scipy.sparse.csr_array(block, dtype=np.float64) for block in blocks]
        matrix = scipy.sparse.hstack(blocks, format="csr")
    else:
        matrix = np.ascontiguousarray(blocks[0]) if len(blocks) == 1 else np.hstack(blocks)
    return matrix if design.order is None else matrix[:, np.argsort(design.order)]


def _values(part: Part) -> Any:
    """The values of a part that `take` has just made."""
    if isinstance(part, RowMajor):
        return part.values
    if isinstance(part, ColumnMajor):
        return part.owner
    if isinstance(part, Codes):
        codes = part.codes.ravel()
        is_seen = codes < part.n_columns
        arrays = is_seen.astype(np.float64), codes * is_seen, np.arange(part.n_rows + 1) * part.codes.shape[1]
    else:
        assert isinstance(part, Csr)
        arrays = part.values, part.indices, part.starts
    return scipy.sparse.csr_array(arrays, shape=(part.n_rows, part.n_columns))
