"""Whether one fit is a special case of another, on the same rows, as a likelihood-ratio test requires."""

import math

import numpy as np

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.statistics.fitting.designs import likelihood_of
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.groups import combine
from fastlogit.statistics.inputs.lost_rows import describe_missing
from fastlogit.statistics.inputs.model import Training
from fastlogit.statistics.inputs.products import product

_SAME_ROWS = "Fit every model to the rows that are complete in all their columns, as in data.dropna(subset=[...])."
_SAME_LEVELS = "Levels whose outcome never varies are left out, so fit both to the rows that remain, with subset=."


def check_nested(small: Fit, large: Fit, numbers: tuple[int, int]) -> None:
    """`numbers` are those of the two models, for the messages."""
    both = f"Models {numbers[0]} and {numbers[1]}"
    kinds = [_kind(fit) for fit in (small, large)]
    if kinds[0] != kinds[1]:
        raise ValueError(f"{both} are not nested: one is {kinds[0]}, and the other {kinds[1]}. Compare their aic.")
    if small.rows.n_rows != large.rows.n_rows or _dropped_other_rows(small, large):
        advice = _SAME_LEVELS if _n_constant(small) != _n_constant(large) else _SAME_ROWS
        raise ValueError(f"{both} use different rows: {_rows(small)} against {_rows(large)}. {advice}")
    if small.n_parameters > large.n_parameters:
        raise ValueError(
            f"{both} have {small.n_parameters:,} and {large.n_parameters:,} parameters. Give the smaller one first."
        )
    if _has_same_loss_within(small, large):
        return
    if not _have_same_outcomes(small, large):
        raise ValueError(f"{both} differ in their rows' outcomes or weights. Fit both to one table, with one response.")
    if small.model.design == "matched" and not _have_same_sets(small, large):
        raise ValueError(f"{both} have different matched sets, so their likelihoods cannot be compared.")
    if not _is_spanned(small, large):
        raise ValueError(
            f"{both} are not nested: the second cannot reproduce the first. Check that it has all the first's terms "
            "and offset, on the same rows. Models that are not nested can be compared by their aic."
        )


def _kind(fit: Fit) -> str:
    return f"{'matched ' * (fit.model.design == 'matched')}{fit.family.name} {fit.family.link}"


def _rows(fit: Fit) -> str:
    missing = fit.training.missing_by_column
    return f"{fit.rows.n_rows:,}" + f" (after missing values in {describe_missing(missing)})" * bool(missing)


def _n_constant(fit: Fit) -> int:
    groups = fit.training.groups
    return 0 if groups is None else groups.n_left_out


def _have_same_sets(small: Fit, large: Fit) -> bool:
    sets = [groups.codes[0] for fit in (small, large) if (groups := fit.training.groups) is not None]
    return sets[0].max() == sets[1].max() == combine(sets).max()


def _in_memory(*fits: Fit) -> bool:
    return all(isinstance(fit.training, Training) for fit in fits)


def _dropped_other_rows(small: Fit, large: Fit) -> bool:
    """Equal counts can hide it. The labels settle it if both fits were given the same ones, in any order."""
    if not _in_memory(small, large):
        return False
    given = [fit.in_memory.inputs.index for fit in (small, large)]
    kept = [fit.shard.encoded.kept for fit in (small, large)]
    if given[0].equals(given[1]):
        return not np.array_equal(kept[0], kept[1])
    if len(given[0]) != len(given[1]) or not given[0].isin(given[1]).all():
        return False
    return not given[0][kept[0]].isin(given[1][kept[1]]).all()


def _has_same_loss_within(small: Fit, large: Fit) -> bool:
    """Whether the small model's estimates, put under the same names in the large one, give the small one's loss.

    That shows both the nesting and the same rows, in whatever order or storage.
    """
    places = dict(zip(large.names + large.threshold_names, [*large.places_by_class.T, *large.threshold_places]))
    own = dict(zip(small.names + small.threshold_names, [*small.places_by_class.T, *small.threshold_places]))
    if not own.keys() <= places.keys() or small.family.n_classes != large.family.n_classes:
        return False
    theta = np.zeros(len(large.estimate.theta))
    for name, place in own.items():
        theta[places[name]] = small.estimate.theta[place]
    return math.isclose(large.likelihood().rows.evaluate(theta)[0], small.loss, rel_tol=1e-10, abs_tol=1e-10)


def _have_same_outcomes(small: Fit, large: Fit) -> bool:
    if not _in_memory(small, large):
        return np.allclose(small.rows.weights.class_totals, large.rows.weights.class_totals, rtol=1e-10, atol=0)
    same_weights = np.array_equal(small.shard.row_weights, large.shard.row_weights)
    return same_weights and np.array_equal(small.shard.response.y, large.shard.response.y)


def _is_spanned(small: Fit, large: Fit) -> bool:
    """Whether the large model's columns can make any predictor of the small one, as a spline can make a line.

    If they can make one arbitrary combination then, but for a coincidence, they can make them all. So that is added
    as a last column, to see if it is aliased.
    """
    if not _in_memory(small, large):
        return False
    design = large.shard.design
    order = np.append(design.n_columns, np.arange(design.n_columns) if design.order is None else design.order)
    added = dense_part(_arbitrary_predictor(small, large)[:, None])
    wider = large.shard.like(Design([added, *design.parts], design.n_rows, order))
    training = Training(large.model, large.in_memory.inputs, wider.encoded.kept, wider, large.training.groups)
    columns = np.append(np.arange(len(large.model.encoder.names)), design.n_columns)
    last = (design.n_columns + 1) * large.family.k - 1
    return last in likelihood_of(training, firth=False).estimate(columns).aliased


def _arbitrary_predictor(small: Fit, large: Fit) -> np.ndarray:
    """Each of the small model's columns has about an equal part in it, and so has any difference in the offsets.

    Those include the fitted effects of any absorbed factors.
    """
    shard = small.shard
    lowest, highest = shard.ranges
    spread = np.where(highest > lowest, highest - lowest, np.maximum(np.abs(highest), 1))
    coef = np.random.default_rng(0).uniform(1, 2, shard.n_columns) / spread
    coef[len(small.model.encoder.names) :] = 0
    predictor = product(shard.design, coef[:, None], shard.n_threads)[:, 0] + small.model.encoder.intercept
    offsets = [0 if fit.shard.response.offset is None else fit.shard.response.offset for fit in (small, large)]
    difference = offsets[0] - offsets[1]
    return predictor + difference / (np.abs(difference).max() or 1)
