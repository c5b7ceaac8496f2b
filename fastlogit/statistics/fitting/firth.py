"""Firth's fit: the loss less half the log-determinant of the information. Its estimates are always finite."""

import functools
from typing import Any

import numpy as np

from fastlogit.data.design import predictor_stride
from fastlogit.kernels import inference
from fastlogit.kernels.program import by_row
from fastlogit.statistics.fitting.descent import descend
from fastlogit.statistics.fitting.likelihood import Likelihood
from fastlogit.statistics.fitting.local import add_leverage, local_model, local_width
from fastlogit.statistics.fitting.newton import Summit
from fastlogit.statistics.inputs.shard import Shard, pieces

# Each round starts again from the exact information, which changes a lot on the way to a separated optimum.
_TOLERANCES = (1e-2, 1e-11)


def penalised(likelihood: Likelihood, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """The penalised loss and its gradient."""
    here = likelihood.measure(theta)
    if len(here.lost) or not np.isfinite(here.loss):
        return np.inf, here.gradient
    slopes: Any = _binomial_slopes if likelihood.family.k == 1 else _multinomial_slopes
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
    family, weights = shard.family, shard.row_weights
    slopes = np.zeros((shard.n_rows, predictor_stride(family.k)))
    for rows in pieces(shard.n_rows, local_width(family, root)):
        design = shard.design.take(rows, shard.n_threads)
        mean, _, covariance = local_model(design, family, theta, root, None, shard.n_threads)
        spread = np.einsum("icc->ic", covariance) - 2 * np.einsum("icd,id->ic", covariance, mean)
        spread -= (mean * spread).sum(axis=1, keepdims=True)
        slopes[rows, : family.k] = 0.5 * weights[rows, None] * mean * spread
    program = shard.design.program(family.k, 0.0)
    columns = shard.design.accumulate(program, by_row(slopes), family.k)
    program.run(shard.n_threads)
    return [np.append(columns(), slopes.sum(axis=0)[: family.k])]


def climb_penalised(likelihood: Likelihood, theta: np.ndarray) -> Summit:
    function = functools.partial(penalised, likelihood)
    for tol in _TOLERANCES:
        theta, _, _, converged = descend(function, theta, likelihood.measure(theta).root, tol)
    return Summit(theta, likelihood.measure(theta), converged)
