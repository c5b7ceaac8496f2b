"""Rows seen through some of their columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.data.part import Ranges
from fastlogit.objective.rows import Diagonal, Moves, Rows


class Restricted(Rows):
    """The other columns' coefficients are held at zero. Unlike `Rows.select`, it copies nothing and reads them all."""

    def __init__(self, rows: Rows, columns: np.ndarray) -> None:
        self.full, self.columns = rows, columns
        self.family, self.n_rows, self.n_columns = rows.family, rows.n_rows, len(columns)
        self.weights, self.has_offset, self.is_dense = rows.weights, rows.has_offset, rows.is_dense[columns]
        self.meter, self.inflation = rows.meter, rows.inflation
        self.pass_cost, self.hessian_cost = rows.pass_cost, rows.hessian_cost
        self.is_sharded, self.hessian_is_free = rows.is_sharded, rows.hessian_is_free
        self._full_size = rows.n_columns * self.family.k + self.family.n_intercepts
        coef, intercepts = self.family.split(np.arange(self._full_size))
        self._places = np.append(coef[columns], intercepts)
        self._last_bases: tuple[Basis, Basis] | None = None

    def expand(self, theta: np.ndarray) -> np.ndarray:
        """Parameters for all the columns."""
        full = np.zeros(self._full_size)
        full[self._places] = theta
        return full

    def _full_basis(self, basis: Basis) -> Basis:
        """The same object for the same basis, so that the rows can keep their program."""
        if self._last_bases is None or self._last_bases[0] is not basis:
            full = Basis(*np.zeros((2, self.full.n_columns)))
            full.centre[self.columns], full.scale[self.columns] = basis
            self._last_bases = basis, full
        return self._last_bases[1]

    @property
    def ranges(self) -> Ranges:
        return Ranges(*(side[self.columns] for side in self.full.ranges))

    def name_of(self, column: int) -> object:
        return self.full.name_of(int(self.columns[column]))

    def expect_hessians(self, basis: Basis) -> None:
        self.full.expect_hessians(self._full_basis(basis))

    def evaluate(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = self.full.evaluate(self.expand(theta))
        return loss, gradient[self._places]

    def hessp(self, theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.full.hessp(self.expand(theta), self.expand(direction))[self._places]

    def hessian(self, theta: np.ndarray, basis: Basis, precise: bool) -> np.ndarray:
        matrix = self.full.hessian(self.expand(theta), self._full_basis(basis), precise)
        return matrix[np.ix_(self._places, self._places)]

    def diagonal(self, theta: np.ndarray, basis: Basis) -> Diagonal:
        found = self.full.diagonal(self.expand(theta), self._full_basis(basis))
        return found._replace(linear=found.linear[self.columns], squares=found.squares[self.columns])

    def moves(self, theta: np.ndarray, step: np.ndarray) -> Moves:
        return self.full.moves(self.expand(theta), self.expand(step))

    def total(self, function: Callable[[Any], Sequence[Any]]) -> list[Any]:
        """The shards have all their columns."""
        return self.full.total(function)

    def select(self, columns: np.ndarray) -> "Restricted":
        return Restricted(self.full, self.columns[columns])

    def sample(self, size: int) -> "Restricted":
        return Restricted(self.full.sample(size), self.columns)
