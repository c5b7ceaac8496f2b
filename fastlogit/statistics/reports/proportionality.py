"""Score tests of whether a term of an ordinal model needs its own coefficient at each threshold.

The wider model has a parameter for each column, and then the constant, at each threshold in turn.
"""

from collections.abc import Callable

import numpy as np

from fastlogit.data.design import predictor_stride
from fastlogit.data.groups import sum_by_group
from fastlogit.kernels import vectors
from fastlogit.kernels.program import Program, Slot, by_row
from fastlogit.objective.predictor import Prediction
from fastlogit.optimize.curvature.whitening import whiten
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import ChiSquared, score_test
from fastlogit.statistics.inputs.products import widened
from fastlogit.statistics.row_variances import distribution

_MOST_PARAMETERS = 2000
_MOST_VALUES = 2**26
_LEAST_CHANCE = 1e-15


def is_affordable(fit: Fit) -> bool:
    n_cuts = fit.family.n_intercepts
    size = (fit.shard.n_columns + 1) * n_cuts
    n_values = max(n_cuts * fit.shard.n_rows, size * (fit.covariance.n_clusters or 1))
    return size <= _MOST_PARAMETERS and n_values <= _MOST_VALUES


def proportionality_tests(fit: Fit) -> dict[str, ChiSquared]:
    terms = fit.model.encoder.terms
    n_cuts = fit.family.n_intercepts
    if fit.estimate.separation is not None:
        return dict.fromkeys(terms, ChiSquared(np.nan, 0, np.nan))
    slopes, own, shared = _by_row(fit)
    information = _information(fit, own, shared)
    score, spread = _score_and_spread(fit, slopes, information)
    places = np.arange(len(score)).reshape(-1, n_cuts)
    known = fit.finite[fit.column_places[:, 0]]
    unit = np.eye(len(score))
    fitted = np.vstack([unit[places[np.flatnonzero(known)]].sum(axis=1), unit[places[-1]]])
    axes, kept = whiten(products := fitted @ information @ fitted.T, 1e-13 * products.diagonal())
    fitted = axes[kept] @ fitted
    tests = {}
    for name, term in terms.items():
        added = places[[column for column in term.columns if known[column]], 1:].ravel()
        new = unit[:, added] - fitted.T @ (fitted @ information[:, added])
        tests[name] = score_test(score @ new, new.T @ spread @ new, spread.diagonal()[added], fit.covariance.n_clusters)
    return {name: test for name, test in tests.items() if test.df}


def _by_row(fit: Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In each threshold: a row's score, its expected information, and minus that shared with the next threshold."""
    shard = fit.shard
    family = fit.family
    theta = fit.estimate.theta
    eta = Prediction(shard.design, family, theta, shard.n_threads, shard.response.offset).linear()
    below, density = distribution(family.link, family.split(theta)[1] - eta[:, None], shard.n_threads)
    inverse = shard.row_weights[:, None] / np.maximum(np.diff(below, axis=1, prepend=0, append=1), _LEAST_CHANCE)
    observed = inverse * (shard.response.y[:, None] == np.arange(family.n_classes))
    own = density**2 * (inverse[:, :-1] + inverse[:, 1:])
    return -density * np.diff(observed, axis=1), own, density[:, :-1] * density[:, 1:] * inverse[:, 1:-1]


def _information(fit: Fit, own: np.ndarray, shared: np.ndarray) -> np.ndarray:
    n_cuts = fit.family.n_intercepts
    matrix = np.zeros(((fit.shard.n_columns + 1) * n_cuts,) * 2)
    for j in range(n_cuts):
        matrix[j::n_cuts, j::n_cuts] = _gram(fit, np.sqrt(own[:, [j]]))
    for j in range(n_cuts - 1):
        matrix[j::n_cuts, j + 1 :: n_cuts] = matrix[j + 1 :: n_cuts, j::n_cuts] = -_gram(fit, np.sqrt(shared[:, [j]]))
    return matrix


def _score_and_spread(fit: Fit, slopes: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shard = fit.shard
    basis = fit.estimate.information.basis
    n_clusters = fit.covariance.n_clusters
    frequencies, _, clusters = shard.details
    groups = by_row(np.zeros(shard.n_rows, np.int64) if clusters is None else clusters), n_clusters or 1
    scores = _sum(fit, slopes, lambda program, slot, k: sum_by_group(shard.design, program, basis, slot, k, *groups))
    scores = scores.reshape(len(scores), -1)
    if n_clusters:
        return scores.sum(axis=0), scores.T @ scores
    if fit.covariance.robust:
        return scores[0], _gram(fit, slopes if frequencies is None else slopes / np.sqrt(frequencies)[:, None])
    return scores[0], information * fit.weight_scale


def _gram(fit: Fit, factors: np.ndarray) -> np.ndarray:
    basis = fit.estimate.information.basis
    return _sum(fit, factors, lambda program, *factor: fit.shard.design.gram(program, basis, *factor))


def _sum(fit: Fit, factors: np.ndarray, add: Callable[[Program, Slot, int], Callable[[], np.ndarray]]) -> np.ndarray:
    """Run the stages that `add` makes for these values of each row."""
    k = factors.shape[1]
    program = fit.shard.design.gram_program(k, 0.0)
    stride = predictor_stride(k)
    program.add(vectors.write_rows, by_row(widened(factors, stride)), stride, stride, slot := program.scratch(stride))
    result = add(program, slot, k)
    program.run(fit.shard.n_threads)
    return result()
