"""Prediction where laying out all the coefficients for the kernels would cost more than the pass."""

import numpy as np

from fastlogit.data.dense import RowMajor
from fastlogit.data.design import Design
from fastlogit.data.sparse import Csr

_LEAST_COEFFICIENTS = 4000
_MOST_DENSE_ROWS = 4


def with_fewer_coefficients(design: Design, coef: np.ndarray) -> tuple[Design, np.ndarray, np.ndarray | None]:
    """A design, coefficients and an offset that give the same linear predictors."""
    if coef.size < _LEAST_COEFFICIENTS or len(design.parts) != 1 or design.order is not None:
        return design, coef, None
    part = design.parts[0]
    if isinstance(part, Csr) and (n_entries := int(part.starts[-1])) < part.n_columns / 2:
        columns = part.indices[:n_entries]  # each entry becomes a column of its own
        entries = Csr(part.starts, np.arange(n_entries, dtype=columns.dtype), part.values, n_entries)
        return Design([entries], design.n_rows, name_of=lambda entry: int(columns[entry])), coef[:, columns], None
    if isinstance(part, RowMajor) and design.n_rows <= _MOST_DENSE_ROWS and len(coef) > 1:
        eta = np.einsum("ij,cj->ic", part.values, coef, dtype=np.float64)  # BLAS's bits would follow its threads
        if np.isfinite(eta).all():  # or else the usual pass names the column
            return Design([], design.n_rows), coef[:, :0], eta
    return design, coef, None
