"""A binomial model with an effect for each level of some factors, on rows that are sorted by the largest."""

from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis, Design
from fastlogit.data.dummies import Columns, Dummies, Projection, WeightedDummies, residual_design
from fastlogit.data.part import Ranges
from fastlogit.data.runs import dense_parts
from fastlogit.data.sparse import Codes
from fastlogit.kernels import vectors
from fastlogit.kernels.program import by_row
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import Response
from fastlogit.objective.rows import Meter

_ABSORBED = 1e-13  # the share of a column's squares, within groups, below which what the effects leave is error


class Panel(NamedTuple):
    """Nothing in it changes, so threads and refits can share it."""

    dummies: Dummies
    columns: Columns  # one that the effects absorb is zero
    family: Family
    response: Response
    effects: np.ndarray  # those that best explain the columns, under the rows' own weights
    shares: np.ndarray  # of each column's squares that they leave
    gram: np.ndarray  # the `residual_gram` for those effects and weights

    @classmethod
    def of(cls, dummies: Dummies, X: np.ndarray, family: Family, response: Response) -> "Panel":
        """X is centred within groups, and is changed."""
        lowest, highest = Design(dense_parts(X), len(X)).check_finite(dummies.n_threads)
        columns = Columns(X, np.ldexp(1.0, -np.maximum(np.frexp(np.maximum(highest, -lowest))[1], -1000)))
        panel = cls(dummies, columns, family, response, *np.empty((3, 0)))
        weights = np.ones(len(X)) if response.weights is None else response.weights
        effects, squares, _ = panel.project(weights, None)
        gram = panel.residual_gram(effects, weights)
        left = gram.diagonal()[:-1]
        is_absorbed = left <= _ABSORBED * squares
        X[:, is_absorbed] = 0
        effects[:, np.flatnonzero(is_absorbed)] = 0
        shares = np.where(is_absorbed, 1.0, left / np.maximum(squares, 1e-300))
        is_kept = np.append(~is_absorbed, True)
        return panel._replace(effects=effects, shares=shares, gram=gram * np.outer(is_kept, is_kept))

    @property
    def n_columns(self) -> int:
        return self.columns.X.shape[1]

    @property
    def basis(self) -> Basis:
        """That of the scaled columns."""
        return Basis(np.zeros(self.n_columns), self.columns.scale)

    def without_columns(self, offset: np.ndarray) -> "Panel":
        """The model for the effects alone, where the rest of each row's predictor is `offset`."""
        columns = Columns(self.columns.X[:, :0], np.empty(0))
        return self._replace(columns=columns, response=self.response._replace(offset=offset), shares=np.empty(0))

    def project(self, weights: np.ndarray, start: np.ndarray | None) -> Projection:
        totals = self.dummies.totals(weights)
        return WeightedDummies(self.dummies, weights, totals, totals).project(self.columns, start)

    def residual_gram(self, effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted products of what `effects` leave of the scaled columns, and of a column of ones."""
        design = residual_design(self.columns, self.dummies.runs, effects)
        program = design.gram_program(1, 1.0)
        program.add(vectors.square_root, by_row(weights), factor := program.scratch())
        gram = design.gram(program, self.basis, factor, 1)
        program.run(self.dummies.n_threads)
        return gram()


class RowTerms(NamedTuple):
    eta: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


class PanelRows(MemoryRows):
    """The parameters are the columns' coefficients, then the effects, then an intercept that stays zero."""

    def __init__(self, panel: Panel, meter: Meter) -> None:
        dummies = panel.dummies
        X = panel.columns.X
        design = Design([*dense_parts(X), Codes(dummies.runs.codes, dummies.n_levels)], len(X))
        super().__init__(design, panel.family, panel.response, dummies.n_threads, meter)
        self.panel = panel
        self.latest_effects = panel.effects  # of the columns, from which the next projection starts
        reach = np.append(1 / panel.columns.scale, np.ones(dummies.n_levels))
        self.known_ranges = Ranges(-reach, reach)
        self._row_terms = RowTerms(*np.empty((3, self.n_rows)))
        self._theta: np.ndarray | None = None
        # The levels' sums are left to `Dummies`, since each chunk of this program would need a copy of them all.
        terms = self.terms()
        self._program = terms.program
        self._loss = self._program.sums()
        self._program.add(vectors.add_rows, terms.loss, 1, self._loss)
        self._products = Design(dense_parts(X), len(X)).accumulate(self._program, terms.slope, 1)
        for values, out in zip((terms.block.eta, terms.slope, terms.diagonal()[0]), self._row_terms):
            self._program.add(vectors.write_rows, values, 1, 1, by_row(out))

    def row_terms(self, theta: np.ndarray) -> RowTerms:
        """They hold until the next call, or the next `evaluate`."""
        if theta is not self._theta:
            self._theta = None  # in case of an interruption
            self.run(self._program, theta)
            self._theta = theta
        return self._row_terms

    def evaluate(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        by_level = self.panel.dummies.totals(self.row_terms(theta).slope)
        return float(self._program[self._loss][0]), np.concatenate([self._products()[:, 0], by_level, [0.0]])
