"""A direct solver for absorbed factors whose levels form long chains, as days do when each patient stays for a few.

Conjugate gradients pass news along a chain by one link a sweep. But just there the equations are nearly banded, and
cheap to factor.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from fastlogit.data.runs import Runs

_MOST_PRODUCTS = 200  # for each row, in forming the matrix
_MOST_ENTRIES = 10  # for each row, in its factor
_MOST_OPERATIONS = 2000  # for each row, in finding that
_HUB = 10  # times the usual number of neighbours


def direct_solver(
    runs: Runs, weights: np.ndarray, group_inverses: np.ndarray, extra_diagonal: np.ndarray
) -> Callable[[np.ndarray], np.ndarray] | None:
    """It solves with the Schur complement of the groups, plus a diagonal. None if its cost would outgrow the rows."""
    n_rows = runs.n_rows
    n_each = runs.n_factors - 1
    levels = runs.codes[:, 1:].ravel() - runs.n_groups
    starts = np.arange(n_rows + 1) * n_each
    dummies = scipy.sparse.csr_array((np.ones(len(levels)), levels, starts), shape=(n_rows, len(extra_diagonal)))
    cells = scipy.sparse.csr_array((weights, np.arange(n_rows), runs.bounds), shape=(runs.n_groups, n_rows)) @ dummies
    if np.square(np.diff(cells.indptr), dtype=float).sum() > _MOST_PRODUCTS * n_rows:
        return None
    diagonal = scipy.sparse.diags_array
    matrix = dummies.T @ (diagonal(weights) @ dummies) - cells.T @ (diagonal(group_inverses) @ cells)
    matrix = scipy.sparse.csr_array(matrix + diagonal(extra_diagonal))
    order = _banding_order(matrix)
    matrix = matrix[order][:, order]
    # The factor has entries only between each row's first one and the diagonal, which bounds its columns' heights.
    firsts = np.minimum.reduceat(matrix.indices, matrix.indptr[:-1])
    heights = np.cumsum(np.bincount(firsts, minlength=len(order)) - 1.0)
    if heights.sum() > _MOST_ENTRIES * n_rows or heights @ heights > _MOST_OPERATIONS * n_rows:
        return None
    factor = splu(matrix.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    places = np.argsort(order)
    return lambda targets: factor.solve(targets[order])[places]


def _banding_order(matrix: scipy.sparse.csr_array) -> np.ndarray:
    """Hubs, such as the levels of a small third factor, would spoil any band, so they come last."""
    n_neighbours = np.diff(matrix.indptr)
    is_hub = n_neighbours > _HUB * np.median(n_neighbours)
    others = np.flatnonzero(~is_hub)
    banded = reverse_cuthill_mckee(matrix[others][:, others], symmetric_mode=True)
    return np.append(others[banded], np.flatnonzero(is_hub))
