"""Average marginal effects, with delta-method standard errors.

A term that enters alone only shifts each row's predictors, so one read serves all such numeric terms, or all the
levels of a factor. Any other number is changed in the data, and the design is built again. A flag, which is a number
that is always 0 or 1, has no derivative to speak of: its effect is the change from 0 to 1.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.statistics.inference.fit import Fit, lengths, two_sided
from fastlogit.statistics.inference.flags import flag_columns, flag_names
from fastlogit.statistics.inference.frames import by_class, frame_of, index_of
from fastlogit.statistics.inference.levels import means_by_level
from fastlogit.statistics.inference.means import means_of_many_models, means_of_many_shifts, shifted_means
from fastlogit.statistics.inputs import scenarios
from fastlogit.statistics.inputs.factors import Categorical, Factor, Numeric
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.slopes import STEP, steps_for

_FIRST_ROWS = 64  # enough to show that most smooth terms are not steps
_FLAGS_A_READ = 64
_ZERO_AND_ONE = np.array([[0.0], [1.0]])  # a flag's coding, as if it had two levels
_BLIND_SHARE = 1e-8  # of an effect's change along a direction that the data do see


class Effects(NamedTuple):
    names: list[str]
    columns: list[list[int]]  # for each name, the design columns on which it rests
    # Sums over a shard, given theta: shapes (names, outputs) and (names, outputs, parameters).
    sums: Callable[[np.ndarray, Shard], list[np.ndarray]]
    is_derivative: bool


def marginal_effects(fit: Fit, z: float) -> pd.DataFrame:
    family, outcome, rows = fit.family, fit.model.outcome, fit.rows
    outputs = [0] if family.has_event else outcome.own_order
    names, positions, found = [], [], [np.empty((2, 0, len(outputs)))]
    for effects in _plan(fit):
        values, gradients = rows.total(functools.partial(effects.sums, fit.estimate.theta))
        both = np.array([values, lengths(gradients @ fit.covariance.root)])
        if not fit.finite.all():
            _blank_unknown(fit, effects, both)
            both[:, _rests_on_aliasing(fit, gradients)] = np.nan
        if fit.covariance.n_unseen:
            unknown = fit.covariance.unknown_parameters[fit.column_places].any(axis=1)
            both[1, [unknown[columns].any() for columns in effects.columns]] = np.nan
        found.append(both[:, :, outputs] / rows.weights.class_totals.sum())
        names += effects.names
        positions += [min(columns, default=0) for columns in effects.columns]
    order = np.argsort(positions, kind="stable")
    estimate, error = np.concatenate(found, axis=1)[:, order].transpose(0, 2, 1).reshape(2, -1)
    names = [names[place] for place in order]
    table = {"estimate": estimate, "se": error, "low": estimate - z * error, "high": estimate + z * error}
    index = index_of(names) if family.has_event else by_class(outcome.listed, names)
    return frame_of(table | {"p_value": two_sided(estimate / error)}, index)


def _blank_unknown(fit: Fit, effects: Effects, both: np.ndarray) -> None:
    """An aliased term has no effect of its own. A separated level's has a limit, but no standard error."""
    for number, columns in enumerate(effects.columns):
        values = fit.values[fit.column_places[columns]]
        separated = np.isinf(values).any()
        if np.isnan(values).all() or (separated and effects.is_derivative):
            both[:, number] = np.nan
        elif separated:
            both[1, number] = np.nan


def _rests_on_aliasing(fit: Fit, gradients: np.ndarray) -> np.ndarray:
    """The effects that differ between fits which agree on every training row, as when a cell is empty."""
    seen = (
        np.linalg.norm(gradients @ fit.estimate.information.root, axis=2) * fit.rows.weights.class_totals.sum() ** 0.5
    )
    unseen = np.abs(gradients @ fit.estimate.blind).max(axis=(1, 2), initial=0)
    return unseen > _BLIND_SHARE * seen.max(axis=1)


def _plan(fit: Fit) -> Iterator[Effects]:
    encoder = fit.model.encoder
    if isinstance(encoder, FormulaEncoder):
        return _plan_formula(fit, encoder)
    return _lone_columns(fit, list(range(len(encoder.names))))


def _lone_columns(fit: Fit, columns: list[int]) -> Iterator[Effects]:
    names = fit.model.encoder.names
    flags = flag_columns(fit.rows, columns)
    if numbers := sorted(set(columns) - set(flags)):
        sums = functools.partial(_column_slopes, numbers)
        yield Effects([names[j] for j in numbers], [[j] for j in numbers], sums, is_derivative=True)
    for first in range(0, len(flags), _FLAGS_A_READ):
        some = flags[first : first + _FLAGS_A_READ]
        sums = functools.partial(_column_changes, some)
        yield Effects([names[j] for j in some], [[j] for j in some], sums, is_derivative=False)


def _plan_formula(fit: Fit, encoder: FormulaEncoder) -> Iterator[Effects]:
    shared = scenarios.shared_variables(encoder)
    flag_variables, flag_factors = flag_names(fit.rows, encoder)
    lone_columns = []
    curves: dict[str, list[Factor]] = {}  # the factors of each variable that is reported in its own units
    for factor in encoder.factors.values():
        terms = [term for term in encoder.terms.values() if factor.name in term.factors]
        columns = [column for term in terms for column in term.columns]
        lone = len(terms) == 1 and len(terms[0].factors) == 1
        own_variables = shared.isdisjoint(factor.variables)
        if isinstance(factor, Categorical):
            yield _levels(encoder, factor, columns, lone, own_variables or not factor.expression.is_variable)
            continue
        measured = [name for name in factor.variables if scenarios.is_measured(encoder, fit.training.variables, name)]
        is_flag = factor.name in flag_factors
        # `center(flag)` has two values as well, so a derivative would mislead there too.
        recodes_flag = len(factor.variables) == 1 and factor.variables[0] in flag_variables and not is_flag
        is_one_column = len(factor.names(False)) == 1 and not (recodes_flag and factor.row_wise)
        if not (is_one_column and (own_variables or _is_step(fit, factor, measured, flag_variables))):
            for name in measured:
                curves.setdefault(name, []).append(factor)
        elif lone:
            lone_columns += columns
        else:
            sums = functools.partial(_factor_change if is_flag else _factor_slope, encoder, factor)
            yield Effects([factor.name], [columns], sums, is_derivative=not is_flag)
    for name, factors in curves.items():
        if name in flag_variables:
            sums = functools.partial(_variable_change, encoder, name)
        else:
            sums = functools.partial(_variable_slope, encoder, factors, name)
        yield Effects([name], [scenarios.columns_using(encoder, name)], sums, name not in flag_variables)
    yield from _lone_columns(fit, lone_columns)


def _is_step(fit: Fit, factor: Factor, variables: list[str], flags: set[str]) -> bool:
    """Whether it changes only by jumps, as `x > 0` and `x // 10` do."""
    if isinstance(factor, Numeric) and factor.is_boolean:
        return True
    variables = [name for name in variables if name not in flags]
    if factor.expression.is_variable or not variables:
        return False
    return not fit.rows.total(functools.partial(_has_slope, factor, variables))[0]


def _has_slope(factor: Factor, variables: list[str], shard: Shard) -> list[int]:
    for rows in slice(_FIRST_ROWS), slice(None):
        if any(scenarios.slopes_in(factor, shard, name, rows).any() for name in variables):
            return [1]
    return [0]


def _column_slopes(columns: list[int], theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    """The effect is the coefficients times the slope in the predictors, whose own gradient is a difference."""
    k, coef = shard.family.k, shard.family.split(theta)[0][columns]
    steps = STEP * np.eye(k)[free := shard.family.free_classes]
    means = shifted_means(shard, theta, np.concatenate([steps, -steps]))
    slopes = (means.slopes[0] + means.slopes[len(steps)]) / 2
    bends = (means.gradients[: len(steps)] - means.gradients[len(steps) :]) / (2 * STEP)
    gradients = (coef[:, free] @ bends.reshape(len(steps), -1)).reshape(len(columns), *bends.shape[1:])
    for number, column in enumerate(columns):
        gradients[number, :, column * k : (column + 1) * k] += slopes
    return [coef @ slopes.T, gradients]


def _column_changes(columns: list[int], theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    """Each flag gives two models without its column: one as it is, and one shifted by the flag's coefficient."""
    if shard.family.k > 1:
        changes = [_shifted_levels([column], _ZERO_AND_ONE, 0, theta, shard) for column in columns]
        return [np.concatenate(parts) for parts in zip(*changes)]
    n_intercepts = shard.family.n_intercepts
    models = np.arange(2 * len(columns))
    own_column = np.repeat(columns, 2)
    value = models % 2
    coef = np.tile(theta[:-n_intercepts], (len(models), 1))
    coef[models, own_column] = 0
    means = means_of_many_models(shard, shard.design, coef, (value * theta[own_column])[:, None], theta[-n_intercepts:])
    means.gradients[models, :, own_column] = value[:, None] * means.slopes[:, :, 0]
    return [part[1::2] - part[::2] for part in (means.values, means.gradients)]


def _levels(encoder: FormulaEncoder, factor: Categorical, columns: list[int], lone: bool, apart: bool) -> Effects:
    """It is `lone` if it is in no interaction, and `apart` if no other factor changes with its level."""
    lone &= apart
    others = [code for code in range(len(factor.levels)) if code != factor.reference]
    in_full = factor.names(reduced=False)
    reduced = len(columns) < len(in_full) if lone else in_full[0] not in encoder.names
    names = [f"{factor.name}[{'T.' * reduced}{factor.levels[code]}]" for code in others]
    if not lone:
        each = _touched(encoder, factor, others)
        return Effects(names, each, functools.partial(_interacting_levels, encoder, factor, apart), False)
    coding = factor.coding(reduced)
    each = [np.array(columns)[coding[code] != coding[factor.reference]].tolist() for code in others]
    return Effects(names, each, functools.partial(_shifted_levels, columns, coding, factor.reference), False)


def _touched(encoder: FormulaEncoder, factor: Categorical, codes: list[int]) -> list[list[int]]:
    """The columns that differ between each of these levels and the reference."""
    touched: list[list[int]] = [[] for _ in codes]
    for coding, places in (block.split_by(factor) for block in encoder.blocks):
        for own, code in zip(touched, codes):
            own += places[coding[code] != coding[factor.reference]].ravel().tolist()
    return touched


def _against(reference: int, values: np.ndarray, gradients: np.ndarray) -> list[np.ndarray]:
    return [np.delete(part - part[reference], reference, axis=0) for part in (values, gradients)]


def _shifted_levels(
    columns: list[int], coding: np.ndarray, reference: int, theta: np.ndarray, shard: Shard
) -> list[np.ndarray]:
    family, base = shard.family, theta.copy()
    places = family.split(np.arange(len(theta)))[0][columns]
    base[places] = 0
    values, gradients, slopes = means_of_many_shifts(shard, base, coding @ theta[places])
    gradients[:, :, places] = coding[:, None, :, None] * slopes[:, :, None, :]
    return _against(reference, values, gradients)


def _interacting_levels(
    encoder: FormulaEncoder, factor: Categorical, apart: bool, theta: np.ndarray, shard: Shard
) -> list[np.ndarray]:
    if apart and shard.family.k == 1:
        return _against(factor.reference, *means_by_level(encoder, factor, theta, shard))
    designs = (scenarios.with_level(encoder, shard, factor, code) for code in range(len(factor.levels)))
    return _compare_designs(designs, factor.reference, theta, shard)


def _compare_designs(designs: Iterable[Design], reference: int, theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    means = [shifted_means(shard, theta, np.zeros((1, shard.family.k)), design) for design in designs]
    values, gradients, _ = map(np.concatenate, zip(*means))
    return _against(reference, values, gradients)


def _factor_change(encoder: FormulaEncoder, factor: Factor, theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    changes = ({factor.name: [np.full(shard.n_rows, value)]} for value in (0.0, 1.0))
    return _compare_designs((scenarios.with_values(encoder, shard, each) for each in changes), 0, theta, shard)


def _variable_change(encoder: FormulaEncoder, variable: str, theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    designs = (scenarios.with_flag(encoder, shard, variable, value) for value in (0, 1))
    return _compare_designs(designs, 0, theta, shard)


def _difference(
    encoder: FormulaEncoder, theta: np.ndarray, shard: Shard, slopes: Mapping[str, np.ndarray], step: np.ndarray | float
) -> list[np.ndarray]:
    """Some factors move along their tangents, so no step can cross a jump."""

    def moved(distance: np.ndarray | float) -> Design:
        values = {name: list(shard.encoded.values[name] + distance * own) for name, own in slopes.items()}
        return scenarios.with_values(encoder, shard, values)

    weights, no_shift = shard.row_weights / (2 * step), np.zeros((1, shard.family.k))
    low, high = (shifted_means(shard, theta, no_shift, moved(side * step), weights) for side in (-1, 1))
    return [high.values - low.values, high.gradients - low.gradients]


def _factor_slope(encoder: FormulaEncoder, factor: Factor, theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    spread = float(shard.encoded.values[factor.name][0].std(dtype=np.float64))
    return _difference(encoder, theta, shard, {factor.name: np.ones((1, 1))}, STEP * (spread or 1))


def _variable_slope(
    encoder: FormulaEncoder, factors: list[Factor], variable: str, theta: np.ndarray, shard: Shard
) -> list[np.ndarray]:
    """NaN if any row has no finite derivative."""
    slopes = {
        factor.name: np.ones((1, 1)) if factor.expression.is_variable else scenarios.slopes_in(factor, shard, variable)
        for factor in factors
    }
    exists = all(np.isfinite(own).all() for own in slopes.values())
    steps = steps_for(shard.encoded.variables[variable].to_numpy(np.float64, na_value=np.nan))
    for name, own in slopes.items():  # a steep tangent needs a shorter step
        spread = np.std(shard.encoded.values[name], axis=1, keepdims=True, dtype=np.float64)
        steps = np.fmin(steps, np.where(spread > 0, 10 * STEP * spread / np.abs(own), np.inf).min(axis=0))
    found = _difference(encoder, theta, shard, slopes if exists else {}, steps)
    return found if exists else [part * np.nan for part in found]
