"""Firth's fit: the loss less half the log-determinant of the information. Its estimates are always finite."""

import functools

import numpy as np

from fastlogit.data.design import predictor_stride
from fastlogit.kernels import classes, inference, vectors
from fastlogit.statistics.fitting.descent import descend
from fastlogit.statistics.fitting.likelihood import Likelihood
from fastlogit.statistics.fitting.local import add_leverage, local_model
from fastlogit.statistics.fitting.newton import Summit
from fastlogit.statistics.inputs.shard import Shard

# Each round starts again from the exact information, which changes a lot on the way to a separated optimum.
_TOLERANCES = (1e-2, 1e-11)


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


def climb_penalised(likelihood: Likelihood, theta: np.ndarray) -> Summit:
    function = functools.partial(penalised, likelihood)
    for tol in _TOLERANCES:
        theta, _, _, converged = descend(function, theta, likelihood.measure(theta).root, tol)
    return Summit(theta, likelihood.measure(theta), converged)
