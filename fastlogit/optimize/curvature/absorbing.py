"""Newton's step for a panel, whose effects are far too many for a matrix."""

import math

import numpy as np

from fastlogit.data.dummies import FINEST, WeightedDummies
from fastlogit.objective.panel import PanelRows
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.costs import Kind
from fastlogit.optimize.curvature.base import NO_CURVATURE, Curvature
from fastlogit.optimize.curvature.scaled import damping_of
from fastlogit.optimize.curvature.whitening import whiten

_LOOSEST, _CLOSEST = 0.05, 1e-3  # the accuracy of a step. Far from the optimum, more would be wasted


class AbsorbingCurvature(Curvature):
    """Block elimination, which is the Frisch-Waugh-Lovell theorem with the rows' curvatures as weights.

    Let G be the effects that best explain the columns X. In terms of the coefficients b and the shifted effects
    a + G b, the columns are the residuals X - D G, and the Hessian has two blocks with nothing between them. The
    coefficients' block is small, and is factored. Of the effects' block D' W D it keeps one direction: their own
    Newton step, which comes from the same conjugate gradients as G. So it serves only at the point where it is formed.
    """

    kind = Kind.ABSORBING

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point)
        rows = problem.rows
        assert isinstance(rows, PanelRows)
        panel = rows.panel
        self.basis = problem.first_basis
        self._n_columns = p = panel.n_columns
        _, slope, weights = rows.row_terms(point.theta)

        # One line search serves every level, so a level whose own step would overshoot must be held back.
        pull = np.abs(point.gradient[p:-1])
        totals = panel.dummies.totals(weights)
        ridge = damping_of(pull, totals)

        decrement = math.sqrt(pull @ (pull / (totals + ridge + 1e-300)) / problem.magnitude(point))
        accuracy = min(max(decrement, _CLOSEST), _LOOSEST) * np.sqrt(np.append(panel.shares, 1))
        dummies = WeightedDummies(panel.dummies, weights, totals, totals + ridge)
        least = FINEST**2 * problem.magnitude(point)
        effects, _, self.is_solved = dummies.project(panel.columns, rows.latest_effects, accuracy, slope, least)
        rows.latest_effects = effects
        self._effects = effects[:, :p]
        squared_norm = float(effects[:, p] @ point.gradient[p:-1])
        self._effects_step = effects[:, p] * (squared_norm**-0.5 if squared_norm > 0 else 0.0)

        self._scale = panel.columns.scale
        self._root = np.zeros((p, p))
        if len(free := problem.free[problem.free < p]):
            damped = np.flatnonzero(ridge)
            block = panel.residual_gram(effects, weights)[:p, :p]
            block += self._effects[damped].T * ridge[damped] @ self._effects[damped]
            block = block[free[:, None], free]
            vectors, kept = whiten(block, NO_CURVATURE * block.diagonal())
            self._root[free[:, None], free] = vectors * kept[:, None]

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        of_columns, of_effects = gradient[: self._n_columns], gradient[self._n_columns : -1]
        of_residuals = of_columns * self._scale - of_effects @ self._effects
        return np.append(self._root @ of_residuals, of_effects @ self._effects_step)

    def unwhiten(self, whitened: np.ndarray) -> np.ndarray:
        scaled = whitened[: self._n_columns] @ self._root
        effects = whitened[-1] * self._effects_step - self._effects @ scaled
        return np.concatenate([scaled * self._scale, effects, [0.0]])

    def is_exact_at(self, point: Point) -> bool:
        return point is self.point
