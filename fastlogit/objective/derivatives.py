"""The loss with its gradient and Hessian, from one read of a shard."""

import functools
from typing import Any

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.rows import Rows

_FAINTEST = 64 * np.finfo(np.float64).eps


def shard_derivatives(theta: np.ndarray, basis: Basis | None, expected: bool, shard: MemoryRows) -> list[Any]:
    """The loss, its gradient and, given a basis, its Hessian; or the `expected` information in the Hessian's place."""
    terms = shard.terms(for_gram=basis is not None)
    if expected:
        terms.use_expected_information()
    value_and_gradient = shard.add_gradient(terms)
    hessian = None if basis is None else terms.hessian(shard.design, basis, precise=True)
    shard.run(terms.program, theta)
    return [*value_and_gradient()] if hessian is None else [*value_and_gradient(), hessian()]


def expected_information(rows: Rows, theta: np.ndarray, basis: Basis) -> np.ndarray:
    return rows.total(functools.partial(shard_derivatives, theta, basis, True))[-1]


def design_hessian(rows: Rows, theta: np.ndarray, basis: Basis) -> np.ndarray:
    """The expected information, as if there were no offset."""
    return rows.total(functools.partial(_without_offset, theta, basis))[-1]


def clear_faint_columns(hessian: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Zero, in place, the columns whose curvature Newton's method could not follow, so that they count as flat.

    Where groups' effects are taken out, a separated column's gradient is a difference of large sums, and never
    vanishes. `noise` has the sum of the squares of those sums' terms, for each scaled column.
    """
    faint = np.flatnonzero(hessian.diagonal()[: len(noise)] < _FAINTEST * np.sqrt(noise))
    hessian[faint] = 0
    hessian[:, faint] = 0
    return hessian


def _without_offset(theta: np.ndarray, basis: Basis, shard: MemoryRows) -> list[Any]:
    rows = MemoryRows(shard.design, shard.family, shard.response._replace(offset=None), shard.n_threads, shard.meter)
    return shard_derivatives(theta, basis, True, rows)
