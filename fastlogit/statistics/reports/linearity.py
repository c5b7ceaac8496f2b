"""Score tests of whether a curve in a numeric term would fit better than its straight line."""

import numpy as np

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.statistics.fitting.likelihood import Curvature, Likelihood, to_raw
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import ChiSquared, score_test
from fastlogit.statistics.inference.sandwich import meat
from fastlogit.statistics.inputs.factors import Numeric
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.products import columns_of
from fastlogit.statistics.reports.binning import thinned

_KNOTS = [0.05, 0.275, 0.5, 0.725, 0.95]
_MOST_ADDED_VALUES, _MOST_TERMS_A_READ = 2**25, 64


def linearity_tests(fit: Fit) -> dict[str, ChiSquared]:
    """Each term gets a natural cubic spline. No model is fitted, and one read tests many terms.

    The p-value is NaN for a term that could be curved, but cannot be tested.
    """
    shard, names, columns = fit.shard, fit.model.encoder.names, _numeric_columns(fit)
    step = int(np.clip(_MOST_ADDED_VALUES // (len(_KNOTS) * shard.n_rows), 1, _MOST_TERMS_A_READ))
    tests: dict[str, ChiSquared] = {}
    for first in range(0, len(columns), step):
        chosen = columns[first : first + step]
        values = columns_of(shard.design, chosen, shard.n_threads).T
        curves = {names[column]: curve for column, x in zip(chosen, values) if len(curve := _spline(x))}
        separated = [names[column] for column in chosen if not fit.finite[fit.column_places[column]].all()]
        tests |= {name: ChiSquared(np.nan, len(curves.pop(name)), np.nan) for name in separated if name in curves}
        if curves:
            tests |= dict(zip(curves, _score_tests(fit, list(curves.values()))))
    return {name: test for name, test in tests.items() if test.df}


def _numeric_columns(fit: Fit) -> list[int]:
    """The terms that are one numeric column and are not aliased."""
    encoder = fit.model.encoder
    terms = [term for term in encoder.terms.values() if len(term.factors) == len(term.columns) == 1]
    if isinstance(encoder, FormulaEncoder):
        terms = [term for term in terms if isinstance(encoder.factors[next(iter(term.factors))], Numeric)]
    return [term.columns[0] for term in terms if not np.isnan(fit.values[fit.column_places[term.columns[0]]]).any()]


def _spline(x: np.ndarray) -> np.ndarray:
    """The curved part of the basis, in rows. It has none if `x` takes only two values."""
    some = x[thinned(len(x))]
    knots = np.unique(np.quantile(some, _KNOTS, method="nearest"))
    if len(knots) < 3:  # most rows are tied
        knots = np.unique(np.quantile(np.unique(some), _KNOTS, method="nearest"))
    if len(knots) < 3:
        return np.empty((0, len(x)))
    x, knots = ((values - knots[0]) / (knots[-1] - knots[0]) for values in (x, knots))
    cubes = np.maximum(x - knots[:, None], 0)
    cubes *= cubes * cubes
    divided = (cubes[:-1] - cubes[-1]) / (1 - knots[:-1, None])
    return divided[:-1] - divided[-1]


def _score_tests(fit: Fit, curves: list[np.ndarray]) -> list[ChiSquared]:
    shard, family, estimate, added = fit.shard, fit.family, fit.estimate, np.vstack(curves)
    design, shift = shard.design, len(added) * family.k
    order = np.append(
        np.arange(len(added)), len(added) + (np.arange(design.n_columns) if design.order is None else design.order)
    )
    wider = shard.like(Design([dense_part(added.T), *design.parts], design.n_rows, order))
    theta, centre = (
        np.append(np.zeros(shift), estimate.theta),
        np.append(added.mean(axis=1), estimate.curvature.basis.centre),
    )
    here = Likelihood(wider, estimate.free + shift, centre).measure(theta, expected=True)
    spread = here.matrix * fit.weight_scale
    if fit.covariance.robust:
        spread = meat(wider, theta, here.basis, fit.covariance.n_clusters)
    places = np.arange(shift).reshape(-1, family.k)[:, family.k > 1 :]
    each = np.split(places, np.cumsum([len(curve) for curve in curves])[:-1])
    return [_score_test(fit, here, spread, own.ravel()) for own in each]


def _score_test(fit: Fit, here: Curvature, spread: np.ndarray, places: np.ndarray) -> ChiSquared:
    """Of the part of the added columns that the model's own cannot imitate."""
    new = -here.scaled_root @ (here.scaled_root.T @ here.matrix[:, places])
    new[places, range(len(places))] += 1
    score = here.gradient @ to_raw(fit.family, here.basis, new)
    return score_test(score, new.T @ spread @ new, spread.diagonal()[places], fit.covariance.n_clusters)
