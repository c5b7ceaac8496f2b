"""Firth's fit: the loss less half the log-determinant of the information. Its estimates are always finite.

It can have several minima: a row that lies far out adds much information where its probability is moderate, and none
where it is extreme.
"""

import functools

import numpy as np

from fastlogit.data.design import predictor_stride
from fastlogit.kernels import classes, inference, vectors
from fastlogit.statistics.fitting.descent import Minimum, descend, hold
from fastlogit.statistics.fitting.likelihood import Likelihood
from fastlogit.statistics.fitting.local import add_leverage, local_model, predictor_variances
from fastlogit.statistics.fitting.newton import Summit
from fastlogit.statistics.inputs.shard import Shard

# Each round starts again from the exact information, which changes a lot on the way to a separated optimum.
_ROUGH_TOL, _FINAL_TOL = 1e-2, 1e-11
_LOOSE_VARIANCE = 1.0  # of a row's predictor. With less, its information cannot change much near the minimum
_STRETCHES = (0.0, 0.5, 2.0, 4.0)  # of the way from the null model to a minimum
_SWINGS = (-20.0, 0.0, 20.0)  # in log-odds, over a column's range
_MOST_SWUNG, _LOOSE_COLUMN = 3, 1.5  # the second is the standard error of that
_SAME_VALUE = 5e-4  # to a rough descent


def penalised(likelihood: Likelihood, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """The penalised loss and its gradient."""
    here = likelihood.measure(theta)
    if len(here.lost) or not np.isfinite(here.loss):
        return np.inf, here.gradient
    slopes = _binomial_slopes if likelihood.family.k == 1 else _multinomial_slopes
    (pull,) = likelihood.rows.total(functools.partial(slopes, theta, here.root))
    return here.loss - here.log_determinant / 2, here.gradient - pull


def _binomial_slopes(theta: np.ndarray, root: np.ndarray, shard: Shard) -> list[np.ndarray]:
    terms = shard.terms(for_gram=True)
    program, slope = terms.program, terms.program.scratch()
    program.add(inference.jeffreys_slope, terms.block.eta, add_leverage(terms, shard, root), slope)
    columns, intercept = shard.design.accumulate(program, slope, 1), terms.column_sums(slope)
    shard.run(program, theta)
    return [np.append(columns(), program[intercept])]


def _multinomial_slopes(theta: np.ndarray, root: np.ndarray, shard: Shard) -> list[np.ndarray]:
    k, stride = shard.family.k, predictor_stride(shard.family.k)
    program, mean, _, covariance = local_model(shard.design, shard.family, theta, root, None)
    slopes, intercepts = program.scratch(stride), program.sums(k)
    program.add(classes.jeffreys_slopes, k - 1, mean, covariance, shard.read_weights(program), slopes, stride)
    program.add(vectors.add_rows, slopes, stride, intercepts)
    columns = shard.design.accumulate(program, slopes, k)
    shard.run(program, theta)
    return [np.append(columns(), program[intercepts])]


def other_starts(likelihood: Likelihood, theta: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
    """Points from which a descent may end elsewhere than at `theta`. None if every row's predictor is well known."""
    if not likelihood.rows.total(functools.partial(_count_loose, root))[0]:
        return []
    null = likelihood.null_theta()
    return [null + stretch * (theta - null) for stretch in _STRETCHES] + _swings(likelihood, theta, root)


def _swings(likelihood: Likelihood, theta: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
    """Move the loosest coefficients so that the far end of their columns is moderate, or extreme either way."""
    rows, reach = likelihood.rows, np.zeros(len(theta))
    likelihood.family.split(reach)[0][...] = ((rows.ranges.highest - rows.ranges.lowest) * rows.is_dense)[:, None]
    looseness, starts = reach * np.linalg.norm(root, axis=1), []
    for place in np.argsort(-looseness)[: min(_MOST_SWUNG, np.count_nonzero(looseness > _LOOSE_COLUMN))]:
        path = hold(root, np.array([place]))[1][:, 0]
        starts += [theta + (swing / reach[place] - theta[place]) * path for swing in _SWINGS]
    return starts


def _count_loose(root: np.ndarray, shard: Shard) -> list[int]:
    found = predictor_variances(shard.design, shard.family, root, shard.n_threads)
    return [int((found > _LOOSE_VARIANCE).sum())]


def _descend_from(likelihood: Likelihood, theta: np.ndarray, tol: float) -> Minimum:
    return descend(functools.partial(penalised, likelihood), theta, likelihood.measure(theta).root, tol)


def minima(likelihood: Likelihood, first: Minimum, starts: list[np.ndarray]) -> list[Minimum]:
    """`first`, and roughly those of other heights that the starts lead to. The least comes first."""
    found = [first]
    for start in starts:
        other = _descend_from(likelihood, start, _ROUGH_TOL)
        if other.converged and all(abs(other.value - each.value) > _SAME_VALUE for each in found):
            found.append(other)
    return sorted(found, key=lambda each: each.value)


def climb_penalised(likelihood: Likelihood, theta: np.ndarray) -> Summit:
    first = _descend_from(likelihood, theta, _ROUGH_TOL)
    root, function = likelihood.measure(first.theta).root, functools.partial(penalised, likelihood)
    best = minima(likelihood, first, other_starts(likelihood, first.theta, root))[0]
    root = root if best is first else likelihood.measure(best.theta).root
    theta, _, _, converged = descend(function, best.theta, root, _FINAL_TOL)
    return Summit(theta, likelihood.measure(theta), converged)
