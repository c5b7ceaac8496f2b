"""Robust covariances: the inverse information on both sides of the sum of the scores' outer products."""

import functools
from collections.abc import Callable

import numpy as np

from fastlogit.data.design import Basis, Design, predictor_stride
from fastlogit.data.groups import sum_by_group
from fastlogit.kernels import inference, ordinal
from fastlogit.kernels.program import Slot, by_row
from fastlogit.objective.ordinal import OrdinalTerms
from fastlogit.objective.rows import Rows
from fastlogit.objective.sharded_rows import ShardedRows
from fastlogit.optimize.exact import ExactFit
from fastlogit.statistics.inference.clusters import ClusterScores
from fastlogit.statistics.inference.covariance import Covariance
from fastlogit.statistics.inputs.products import add_scaled
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.row_variances import add_leverage

# The clusters' scores are held all at once up to the first size, and otherwise in windows of the second.
_MOST_SCORES, _WINDOW_SCORES = 2**21, 2**18
_NO_VARIANCE = 1e-10  # beside the largest, in units of the model's own variance
_COPIED_VALUES = 2**21  # of a window's rows, at a time


def covariance(
    rows: Rows, estimate: ExactFit, kind: str, clustered: bool, nobs: float, weight_scale: float
) -> Covariance:
    curvature = estimate.information
    if kind == "nonrobust":
        return Covariance(kind, None, curvature.root * np.sqrt(weight_scale))
    if nobs <= len(estimate.free):
        raise ValueError("Robust standard errors need more rows than parameters.")
    if clustered:
        inner, n_clusters = _clustered_meat(rows, estimate.theta, curvature.basis)
    else:
        hat_root = curvature.root if kind == "HC3" else None
        inner, n_clusters = meat(rows, estimate.theta, curvature.basis, None, hat_root), None
    if n_clusters == 1:
        raise ValueError("cluster must have at least 2 clusters.")
    factor = 1.0 if n_clusters is None else n_clusters / (n_clusters - 1)
    if kind == "HC1":
        factor *= (nobs - (n_clusters is not None)) / (nobs - len(estimate.free))
    values, vectors = np.linalg.eigh(curvature.scaled_root.T @ inner @ curvature.scaled_root)
    model_root = curvature.root @ vectors
    found = Covariance(kind, n_clusters, model_root * np.sqrt(factor * np.maximum(values, 0)))
    n_seen = int(np.count_nonzero(values > _NO_VARIANCE * values.max(initial=0)))
    if n_clusters is not None and n_seen < min(len(values), n_clusters - 1):  # not merely for lack of clusters
        return found._replace(model_root=model_root, n_unseen=len(values) - n_seen)
    return found


def _clustered_meat(rows: Rows, theta: np.ndarray, basis: Basis) -> tuple[np.ndarray, int]:
    """Also the number of clusters."""
    if isinstance(rows, ShardedRows):
        _, scores = rows.fold(functools.partial(_labelled_scores, theta, basis), ClusterScores.merged).summed()
        return scores.T @ scores, len(scores)
    assert isinstance(rows, Shard) and rows.details.clusters is not None
    n_clusters = int(rows.details.clusters.max()) + 1
    return meat(rows, theta, basis, n_clusters), n_clusters


def _labelled_scores(theta: np.ndarray, basis: Basis, shard: Shard) -> ClusterScores:
    labels = np.asarray(shard.cluster_labels)
    return ClusterScores(((labels, _summed_scores(theta, basis, range(len(labels)), shard)),))


def meat(
    rows: Rows, theta: np.ndarray, basis: Basis, n_clusters: int | None, hat_root: np.ndarray | None = None
) -> np.ndarray:
    """In `basis`. With the root of the inverse information, each score is divided by one less its leverage."""
    if n_clusters is None:
        matrix, n_undefined = rows.total(functools.partial(_row_products, theta, basis, hat_root))
        if n_undefined:
            raise ValueError(
                f"cov_type='HC3' is undefined, because {n_undefined:.0f} of the rows have a leverage of 1. Use 'HC1'."
            )
        return matrix
    step = n_clusters if n_clusters * len(theta) <= _MOST_SCORES else max(_WINDOW_SCORES // len(theta), 256)
    matrix = np.zeros((len(theta), len(theta)))
    for first in range(0, n_clusters, step):
        window = range(first, min(first + step, n_clusters))
        (scores,) = rows.total(functools.partial(_cluster_scores, theta, basis, window, step == n_clusters))
        matrix += scores.T @ scores
    return matrix


def _threshold_scores(terms: OrdinalTerms) -> Slot:
    out = terms.program.scratch(predictor_stride(terms.top))
    terms.program.add(ordinal.add_to_cuts, *terms.cuts, *terms.end_slopes, predictor_stride(terms.top), out)
    return out


def _row_products(theta: np.ndarray, basis: Basis, hat_root: np.ndarray | None, shard: Shard) -> list[np.ndarray]:
    terms, k = shard.terms(for_gram=True), shard.family.k
    program, factor, n_undefined = terms.program, terms.program.scratch(), terms.program.sums()
    hat = None if hat_root is None else add_leverage(terms, shard, hat_root)
    program.add(inference.score_factors, shard.read_frequencies(program), hat, factor, n_undefined)
    score = add_scaled(program, terms.slope, k, factor)
    matrix = shard.design.gram(program, basis, score, k)
    if isinstance(terms, OrdinalTerms):
        matrix = _with_thresholds(terms, shard.design, basis, score, factor, matrix)
    shard.run(program, theta)
    return [matrix(), program[n_undefined][0]]


def _with_thresholds(
    terms: OrdinalTerms, design: Design, basis: Basis, score: Slot, factor: Slot, gram: Callable[[], np.ndarray]
) -> Callable[[], np.ndarray]:
    program, top, p = terms.program, terms.top, design.n_columns
    by_threshold, own = add_scaled(program, _threshold_scores(terms), top, factor), program.sums(top * top)
    program.add(inference.add_outer, by_threshold, top, predictor_stride(top), own)
    moments = design.moments(program, basis, add_scaled(program, by_threshold, top, score), top)

    def assembled() -> np.ndarray:
        mixed = moments()[0]
        return np.block([[gram()[:p, :p], mixed], [mixed.T, program[own].reshape(top, top)]])

    return assembled


def _cluster_scores(theta: np.ndarray, basis: Basis, window: range, whole: bool, shard: Shard) -> list[np.ndarray]:
    """The summed score of each cluster in `window`: shape (clusters, parameters)."""
    if whole:
        return [_summed_scores(theta, basis, window, shard)]
    rows, design = shard.rows_of(window), shard.design
    step = int(_COPIED_VALUES / (design.n_dense + design.sparse_entries + 1))
    parts = (shard.take(rows[first : first + step]) for first in range(0, len(rows), step))
    scores = (_summed_scores(theta, basis, window, part) for part in parts)
    return [functools.reduce(np.add, scores) if len(rows) else np.zeros((len(window), len(theta)))]


def _summed_scores(theta: np.ndarray, basis: Basis, window: range, shard: Shard) -> np.ndarray:
    assert shard.details.clusters is not None
    terms, clusters = shard.terms(for_gram=True), shard.details.clusters
    groups = by_row(clusters - window.start if window.start else clusters), len(window)
    columns = sum_by_group(shard.design, terms.program, basis, terms.slope, shard.family.k, *groups)
    if not isinstance(terms, OrdinalTerms):
        shard.run(terms.program, theta)
        return columns().reshape(len(window), -1)
    nothing = Design([], shard.n_rows), terms.program, Basis(np.empty(0), np.empty(0))
    thresholds = sum_by_group(*nothing, _threshold_scores(terms), terms.top, *groups)
    shard.run(terms.program, theta)
    return np.hstack([columns()[:, :-1, 0], thresholds()[:, 0]])
