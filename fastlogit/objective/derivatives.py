"""The loss with its gradient and Hessian, from one read of a shard."""

import functools
from typing import Any

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.rows import Rows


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


def _without_offset(theta: np.ndarray, basis: Basis, shard: MemoryRows) -> list[Any]:
    rows = MemoryRows(shard.design, shard.family, shard.response._replace(offset=None), shard.n_threads, shard.meter)
    return shard_derivatives(theta, basis, True, rows)
