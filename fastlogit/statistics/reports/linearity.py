"""Score tests of whether a curve in a numeric term would fit better than its straight line."""

import numpy as np

from fastlogit.data.design import Basis, Design
from fastlogit.kernels.simd import padded
from fastlogit.objective.derivatives import shard_derivatives
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import ChiSquared, score_test
from fastlogit.statistics.inference.sandwich import meat
from fastlogit.statistics.inputs.factors import Numeric
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.products import columns_of
from fastlogit.statistics.inputs.splines import N_CURVES, Splines, count_curves, find_knots
from fastlogit.statistics.reports.binning import thinned

_MOST_TERMS_A_READ = 64


def linearity_tests(fit: Fit) -> dict[str, ChiSquared]:
    """Each term gets a natural cubic spline. No model is fitted, and one read tests many terms.

    The p-value is NaN for a term that could be curved, but cannot be tested.
    """
    shard = fit.shard
    names = fit.model.encoder.names
    columns = _numeric_columns(fit)
    rows = thinned(shard.n_rows)
    lowest, highest = shard.ranges
    sample = shard.design if isinstance(rows, slice) else shard.design.take(rows, shard.n_threads)
    # A read costs the square of its width, so the cost of a term is least when the curves double the width.
    step = min(padded(shard.n_columns // N_CURVES + 1, 8), _MOST_TERMS_A_READ)
    tests: dict[int, ChiSquared] = {}
    for first in range(0, len(columns), step):
        chosen = columns[first : first + step]
        testable = {}
        for column, values in zip(chosen, columns_of(sample, chosen, shard.n_threads).T):
            if (knots := find_knots(values, lowest[column], highest[column])) is None:
                continue
            if fit.finite[fit.column_places[column]].all():
                testable[column] = knots
            else:
                tests[column] = ChiSquared(np.nan, count_curves(knots), np.nan)
        if testable:
            splines = Splines(shard.design, list(testable), np.array(list(testable.values())))
            tests.update(zip(testable, _score_tests(fit, splines)))
    return {names[column]: test for column, test in tests.items() if test.df}


def _numeric_columns(fit: Fit) -> list[int]:
    """The terms that are one numeric column and are not aliased."""
    encoder = fit.model.encoder
    terms = [term for term in encoder.terms.values() if len(term.factors) == len(term.columns) == 1]
    if isinstance(encoder, FormulaEncoder):
        terms = [term for term in terms if isinstance(encoder.factors[next(iter(term.factors))], Numeric)]
    aliased = np.isnan(fit.values[fit.column_places]).any(axis=1)
    return [term.columns[0] for term in terms if not aliased[term.columns[0]]]


def _score_tests(fit: Fit, splines: Splines) -> list[ChiSquared]:
    """In the wider model, the curves' parameters come before the fit's own."""
    design = fit.shard.design
    k = fit.family.k
    n_added = splines.n_columns
    order = None if design.order is None else np.append(np.arange(n_added), n_added + design.order)
    wider = fit.shard.like(Design([splines, *design.parts], design.n_rows, order))
    theta = np.append(np.zeros(n_added * k), fit.estimate.theta)
    centre, scale = fit.estimate.information.basis
    basis = Basis(np.append(np.zeros(n_added), centre), np.append(np.ones(n_added), scale))
    _, gradient, information = shard_derivatives(theta, basis, True, wider)
    if fit.covariance.robust:
        spread = meat(wider, theta, basis, fit.covariance.n_clusters)
    else:
        spread = information * fit.weight_scale
    # Only the part of each curve that the model's own columns cannot imitate is tested.
    root = fit.estimate.information.scaled_root
    added = n_added * k
    new = np.vstack([np.eye(added), -root @ (root.T @ information[added:, :added])])
    scores = gradient @ fit.family.from_basis(basis, new)
    spreads = new.T @ spread @ new
    places = np.arange(added).reshape(N_CURVES, -1, k)[:, :, fit.family.free_classes]
    by_term = (places[: count_curves(knots), term].ravel() for term, knots in enumerate(splines.knots))
    sizes = spread.diagonal()
    n_clusters = fit.covariance.n_clusters
    return [score_test(scores[own], spreads[own[:, None], own], sizes[own], n_clusters) for own in by_term]
