"""Firth's fit: the loss less half the log-determinant of the information. Its estimates are always finite.

It can have several minima: a row that lies far out adds much information where its probability is moderate, and none
where it is extreme.
"""

import functools
import math

import numpy as np

from fastlogit.data.design import Basis, predictor_stride
from fastlogit.kernels import classes, inference, vectors
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature.information import Information
from fastlogit.optimize.exact import ExactFit, descend
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.row_variances import add_leverage, local_model, predictor_variances

ROUGH_TOL = 1e-2  # in standard errors
_FINAL_TOL = 1e-11  # the same
_LOOSE_VARIANCE = 1.0  # of a row's predictor. With less, its information cannot change much near the minimum
_STRETCHES = (0.0, 0.5, 2.0, 4.0)  # of the way from the null model to a minimum
_SWINGS = (-20.0, 0.0, 20.0)  # in log-odds, over a column's range
_MOST_SWUNG = 3  # coefficients, each of which costs a descent for every swing
_LOOSE_COLUMN = 1.5  # the standard error of a swing
_SAME_VALUE = 5e-4  # a rough descent ends within about ROUGH_TOL**2 of a minimum, so a few times that


class FirthProblem(Problem):
    """See Firth, "Bias reduction of maximum likelihood estimates", 1993."""

    def __init__(self, likelihood: Problem, basis: Basis) -> None:
        super().__init__(likelihood.rows, likelihood.penalty, likelihood.fit_intercept, likelihood.held)
        self.basis = basis

    def information(self, theta: np.ndarray) -> Information:
        return Information.at(self, theta, self.basis)

    def evaluate(self, theta: np.ndarray) -> Point:
        _, loss, gradient = super().evaluate(theta)
        if loss == math.inf or len((information := self.information(theta)).lost):
            return Point(theta, math.inf, gradient)
        slopes = _binomial_slopes if self.family.k == 1 else _multinomial_slopes
        (pull,) = self.rows.total(functools.partial(slopes, theta, information.root))
        return Point(theta, loss - information.log_determinant / 2, gradient - pull)

    def magnitude(self, point: Point) -> float:
        """The value may be of either sign, and is the difference of terms that grow with the parameters."""
        return abs(point.value) + len(self.free)


def _binomial_slopes(theta: np.ndarray, root: np.ndarray, shard: Shard) -> list[np.ndarray]:
    terms = shard.terms(for_gram=True)
    program = terms.program
    slope = program.scratch()
    program.add(inference.jeffreys_slope, terms.block.eta, add_leverage(terms, shard, root), slope)
    columns = shard.design.accumulate(program, slope, 1)
    intercept = terms.column_sums(slope)
    shard.run(program, theta)
    return [np.append(columns(), program[intercept])]


def _multinomial_slopes(theta: np.ndarray, root: np.ndarray, shard: Shard) -> list[np.ndarray]:
    k = shard.family.k
    stride = predictor_stride(k)
    program, mean, _, covariance = local_model(shard.design, shard.family, theta, root, None)
    slopes = program.scratch(stride)
    intercepts = program.sums(k)
    program.add(classes.jeffreys_slopes, k - 1, mean, covariance, shard.read_weights(program), slopes, stride)
    program.add(vectors.add_rows, slopes, stride, intercepts)
    columns = shard.design.accumulate(program, slopes, k)
    shard.run(program, theta)
    return [np.append(columns(), program[intercepts])]


def other_starts(problem: Problem, theta: np.ndarray, information: Information) -> list[np.ndarray]:
    """Points from which a descent may end elsewhere than at `theta`. None if every row's predictor is well known."""
    if not problem.rows.total(functools.partial(_count_loose, information.root))[0]:
        return []
    null = problem.null_theta()
    return [null + stretch * (theta - null) for stretch in _STRETCHES] + _swings(problem, theta, information)


def _swings(problem: Problem, theta: np.ndarray, information: Information) -> list[np.ndarray]:
    """Move the loosest coefficients so that the far end of their columns is moderate, or extreme either way."""
    rows = problem.rows
    reach = np.zeros(len(theta))
    problem.family.split(reach)[0][...] = ((rows.ranges.highest - rows.ranges.lowest) * rows.is_dense)[:, None]
    looseness = reach * np.linalg.norm(information.root, axis=1)
    starts = []
    for place in np.argsort(-looseness)[: min(_MOST_SWUNG, np.count_nonzero(looseness > _LOOSE_COLUMN))]:
        path = information.holding(np.array([place]))[1][:, 0]
        starts += [theta + (swing / reach[place] - theta[place]) * path for swing in _SWINGS]
    return starts


def _count_loose(root: np.ndarray, shard: Shard) -> list[int]:
    found = predictor_variances(shard.design, shard.family, root, shard.n_threads)
    return [int((found > _LOOSE_VARIANCE).sum())]


def minima(problem: FirthProblem, first: Point, starts: list[np.ndarray]) -> list[Point]:
    """`first`, and roughly those of other heights that the starts lead to. The least comes first."""
    found = [first]
    for start in starts:
        other, converged = descend(problem, start, problem.information(start), ROUGH_TOL)
        if converged and all(abs(other.value - each.value) > _SAME_VALUE for each in found):
            found.append(other)
    return sorted(found, key=lambda each: each.value)


def firth_fit(likelihood: Problem, plain: ExactFit) -> ExactFit:
    """From the plain fit, if that is finite. The information changes a lot on the way, so it goes in two rounds."""
    problem = FirthProblem(likelihood, plain.information.basis)
    start = likelihood.null_theta() if len(plain.information.lost) or not plain.converged else plain.theta
    first = descend(problem, start, problem.information(start), ROUGH_TOL)[0]
    best = minima(problem, first, other_starts(problem, first.theta, problem.information(first.theta)))[0]
    (theta, _, _), converged = descend(problem, best.theta, problem.information(best.theta), _FINAL_TOL)
    loss = likelihood.evaluate(theta).value
    return plain._replace(theta=theta, loss=loss, information=problem.information(theta), converged=converged)
