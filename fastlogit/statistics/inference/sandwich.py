"""Robust covariances: the inverse information on both sides of the sum of the scores' outer products."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis, Design, predictor_stride
from fastlogit.data.groups import sum_by_group
from fastlogit.kernels import inference, ordinal
from fastlogit.kernels.program import Slot, by_row
from fastlogit.objective.ordinal import OrdinalTerms
from fastlogit.objective.rows import Rows
from fastlogit.objective.sharded_rows import ShardedRows
from fastlogit.optimize.curvature.information import Information
from fastlogit.statistics.fitting.likelihood import Scores
from fastlogit.statistics.inference.clusters import ClusterScores
from fastlogit.statistics.inference.covariance import Covariance
from fastlogit.statistics.inputs.groups import combine
from fastlogit.statistics.inputs.products import add_scaled
from fastlogit.statistics.inputs.sampling import Sampling
from fastlogit.statistics.inputs.shard import Details, Shard
from fastlogit.statistics.row_variances import add_leverage

# The clusters' scores are held all at once up to the first size, and otherwise in windows of the second.
_MOST_SCORES = 2**21
_WINDOW_SCORES = 2**18
_NO_VARIANCE = 1e-10  # beside the largest, in units of the model's own variance
_COPIED_VALUES = 2**21  # of a window's rows, at a time


class Meat(NamedTuple):
    """The scores' covariance, in the information's basis."""

    matrix: np.ndarray
    cluster_counts: tuple[int, ...] = ()  # for each way
    n_strata: int | None = None


def sandwich(scores: Scores, information: Information, kind: str, nobs: int, n_parameters: int) -> Covariance:
    """`n_parameters` counts any absorbed effects too."""
    if nobs <= n_parameters:
        raise ValueError("Robust standard errors need more rows than parameters.")
    matrix, counts, n_strata = _meat_of_design(scores, information, kind)
    n_clusters = counts[0] if counts else None
    values, vectors = np.linalg.eigh(information.scaled_root.T @ matrix @ information.scaled_root)
    if kind == "HC1":
        values *= (nobs - bool(counts)) / (nobs - n_parameters)
    model_root = information.root @ vectors
    found = Covariance(kind, n_clusters, model_root * np.sqrt(np.maximum(values, 0)), other_ways=counts[1:])
    if found.other_ways:
        is_negative = values < 0
        negative_root = model_root[:, is_negative] * np.sqrt(-values[is_negative])
        return found._replace(negative_root=negative_root) if is_negative.any() else found
    n_contrasts = (n_clusters or nobs) - (n_strata or 1)
    if n_strata is not None:
        found = found._replace(n_strata=n_strata, design_df=n_contrasts + 1 - n_parameters)
    n_seen = int(np.count_nonzero(values > _NO_VARIANCE * values.max(initial=0)))
    if counts and n_seen < min(len(values), n_contrasts):  # not merely for lack of clusters
        return found._replace(model_root=model_root, n_unseen=len(values) - n_seen)
    return found


def _meat_of_design(scores: Scores, information: Information, kind: str) -> Meat:
    rows, theta, sampling = scores
    basis = information.basis
    if sampling is None:
        assert isinstance(rows, ShardedRows)
        _, totals = rows.fold(functools.partial(_labelled_scores, theta, basis), ClusterScores.merged).summed()
        return Meat(_correction(len(totals)) * (totals.T @ totals), (len(totals),))
    if not sampling.ways and sampling.strata is None:
        return Meat(meat(rows, theta, basis, None, information.root if kind == "HC3" else None))
    assert isinstance(rows, Shard)
    return (_clustered_meat if sampling.strata is None else _survey_meat)(rows, theta, basis, sampling)


def _count(codes: np.ndarray) -> int:
    return int(codes.max()) + 1


def _correction(n_clusters: int) -> float:
    if n_clusters == 1:
        raise ValueError("cluster must have at least 2 clusters.")
    return n_clusters / (n_clusters - 1)


def _clustered_meat(shard: Shard, theta: np.ndarray, basis: Basis, sampling: Sampling) -> Meat:
    """By inclusion and exclusion, so that each pair of rows that share a cluster in any way counts once.

    See Cameron, Gelbach and Miller, "Robust inference with multiway clustering", 2011.
    """
    ways = sampling.ways
    matrix = np.zeros((len(theta), len(theta)))
    for size in range(1, len(ways) + 1):
        for chosen in itertools.combinations(ways, size):
            clusters = combine(chosen)
            matrix -= (-1) ** size * _correction(_count(clusters)) * _meat_by(shard, theta, basis, clusters)
    return Meat(matrix, tuple(map(_count, ways)))


def _survey_meat(shard: Shard, theta: np.ndarray, basis: Basis, sampling: Sampling) -> Meat:
    """The sum over strata of n / (n - 1) times the products of the clusters' scores about their mean.

    That is n / (n - 1) (sum of s s' - t t' / n), where t is the stratum's total. A cluster with no row in use has a
    score of zero, so it shows only in n. See Binder, "On the variances of asymptotically normal estimators from
    complex surveys", 1983.
    """
    ways, _, strata, sizes = sampling
    assert strata is not None and sizes is not None
    scaled = _with_scores_times(shard, np.sqrt(sizes / (sizes - 1)))
    matrix = _meat_by(scaled, theta, basis, ways[0]) if ways else meat(scaled, theta, basis, None)
    of_totals = _meat_by(_with_scores_times(shard, 1 / np.sqrt(sizes - 1)), theta, basis, strata)
    return Meat(matrix - of_totals, tuple(map(_count, ways)), _count(strata))


def _with_scores_times(shard: Shard, factors: np.ndarray) -> Shard:
    return shard.made_of(shard.design, shard.response._replace(weights=shard.row_weights * factors), shard.details)


def _meat_by(shard: Shard, theta: np.ndarray, basis: Basis, clusters: np.ndarray) -> np.ndarray:
    """For these clusters, numbered from 0. If each has one row, no sums need be kept."""
    n_clusters = _count(clusters)
    shard = shard.made_of(shard.design, shard.response, Details(clusters=np.ascontiguousarray(clusters)))
    return meat(shard, theta, basis, None if n_clusters == shard.n_rows else n_clusters)


def _labelled_scores(theta: np.ndarray, basis: Basis, shard: Shard) -> ClusterScores:
    labels = np.asarray(shard.sampling.labels)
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
    terms = shard.terms(for_gram=True)
    k = shard.family.k
    program = terms.program
    factor = terms.program.scratch()
    n_undefined = terms.program.sums()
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
    program = terms.program
    top = terms.top
    p = design.n_columns
    by_threshold = add_scaled(program, _threshold_scores(terms), top, factor)
    own = program.sums(top * top)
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
    rows = shard.rows_of(window)
    design = shard.design
    step = int(_COPIED_VALUES / (design.n_dense + design.sparse_entries + 1))
    parts = (shard.take(rows[first : first + step]) for first in range(0, len(rows), step))
    scores = (_summed_scores(theta, basis, window, part) for part in parts)
    return [functools.reduce(np.add, scores) if len(rows) else np.zeros((len(window), len(theta)))]


def _summed_scores(theta: np.ndarray, basis: Basis, window: range, shard: Shard) -> np.ndarray:
    assert shard.details.clusters is not None
    terms = shard.terms(for_gram=True)
    clusters = shard.details.clusters
    groups = by_row(clusters - window.start if window.start else clusters), len(window)
    columns = sum_by_group(shard.design, terms.program, basis, terms.slope, shard.family.k, *groups)
    if not isinstance(terms, OrdinalTerms):
        shard.run(terms.program, theta)
        return columns().reshape(len(window), -1)
    nothing = Design([], shard.n_rows), terms.program, Basis(np.empty(0), np.empty(0))
    thresholds = sum_by_group(*nothing, _threshold_scores(terms), terms.top, *groups)
    shard.run(terms.program, theta)
    return np.hstack([columns()[:, :-1, 0], thresholds()[:, 0]])
