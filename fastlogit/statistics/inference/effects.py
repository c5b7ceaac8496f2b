"""Average marginal effects, with delta-method standard errors.

A level's effect is a change between two scenarios, as in `compare`. So is that of a flag, which is a number that is
always 0 or 1 and has no derivative to speak of. Any other number's is a derivative. If it enters alone it only shifts
each row's predictors, so one read serves all such terms; otherwise the design is built again on either side.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.statistics.inference.delta import Figures, errors_of_changes, wald_table
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.flags import flag_columns, flag_names
from fastlogit.statistics.inference.frames import by_class, index_of
from fastlogit.statistics.inference.means import shifted_means
from fastlogit.statistics.inference.scenario_means import scenario_sums, shown_outputs
from fastlogit.statistics.inputs.factors import Categorical, Factor, Numeric
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.scenarios import Scenarios, setting_columns, setting_factor, setting_variables
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.slopes import STEP, steps_for
from fastlogit.statistics.inputs.variables import columns_using, is_measured, shared_variables, slopes_in, with_values

_FIRST_ROWS = 64  # enough to show that most smooth terms are not steps
_FLAGS_A_READ = 64

Numbers = list[int] | np.ndarray  # of some scenarios


class Effects(NamedTuple):
    names: list[str]
    columns: list[list[int]]  # for each name, the design columns on which it rests
    # Sums over a shard, given theta: shapes (names, outputs) and (names, outputs, parameters).
    sums: Callable[[np.ndarray, Shard], list[np.ndarray]]
    is_derivative: bool


def marginal_effects(fit: Fit, alpha: float) -> pd.DataFrame:
    z = fit.critical_value(alpha)
    outputs = shown_outputs(fit)
    total_weight = fit.rows.weights.class_totals.sum()
    names = []
    positions = []
    found = [np.empty((2, 0, len(outputs)))]
    for effects in _plan(fit):
        values, gradients = fit.rows.total(functools.partial(effects.sums, fit.estimate.theta))
        means = Figures(values / total_weight, gradients / total_weight)
        both = np.array(errors_of_changes(fit, means, effects.columns))
        if effects.is_derivative:  # a separated level's effect has a limit, but a separated number's has none
            both[:, [np.isinf(fit.values[fit.column_places[own]]).any() for own in effects.columns]] = np.nan
        found.append(both[:, :, outputs])
        names += effects.names
        positions += [min(columns, default=0) for columns in effects.columns]
    order = np.argsort(positions, kind="stable")
    estimate, error = np.concatenate(found, axis=1)[:, order].transpose(0, 2, 1).reshape(2, -1)
    names = [names[place] for place in order]
    index = index_of(names) if fit.family.has_event else by_class(fit.model.outcome.listed, names)
    return wald_table(fit, estimate, error, z, index)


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
        scenarios = setting_columns(len(names), [{column: value} for column in some for value in (0, 1)])
        starts = np.arange(0, scenarios.count, 2)
        yield _changes([names[j] for j in some], scenarios, starts, starts + 1)


def _plan_formula(fit: Fit, encoder: FormulaEncoder) -> Iterator[Effects]:
    shared = shared_variables(encoder)
    flag_variables, flag_factors = flag_names(fit.rows, encoder)
    lone_columns = []
    curves: dict[str, list[Factor]] = {}  # the factors of each variable that is reported in its own units
    for factor in encoder.factors.values():
        terms = [term for term in encoder.terms.values() if factor.name in term.factors]
        columns = [column for term in terms for column in term.columns]
        lone = len(terms) == 1 and len(terms[0].factors) == 1
        own_variables = shared.isdisjoint(factor.variables)
        if isinstance(factor, Categorical):
            yield _levels(fit, encoder, factor)
            continue
        measured = [name for name in factor.variables if is_measured(encoder, fit.training.variables, name)]
        is_flag = factor.name in flag_factors
        # `center(flag)` has two values as well, so a derivative would mislead there too.
        recodes_flag = len(factor.variables) == 1 and factor.variables[0] in flag_variables and not is_flag
        is_one_column = len(factor.names(False)) == 1 and not (recodes_flag and factor.row_wise)
        if not (is_one_column and (own_variables or _is_step(fit, factor, measured, flag_variables))):
            for name in measured:
                curves.setdefault(name, []).append(factor)
        elif lone:
            lone_columns += columns
        elif is_flag:
            yield _changes([factor.name], setting_factor(encoder, factor, [0, 1]), [0], [1])
        else:
            yield Effects([factor.name], [columns], functools.partial(_factor_slope, encoder, factor), True)
    for name, factors in curves.items():
        if name in flag_variables:
            yield _changes([name], setting_variables(encoder, fit.training.variables, {name: [0, 1]}), [0], [1])
        else:
            sums = functools.partial(_variable_slope, encoder, factors, name)
            yield Effects([name], [columns_using(encoder, name)], sums, is_derivative=True)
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
        if any(slopes_in(factor, shard, name, rows).any() for name in variables):
            return [1]
    return [0]


def _column_slopes(columns: list[int], theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    """The effect is the coefficients times the slope in the predictors, whose own gradient is a difference."""
    k = shard.family.k
    coef = shard.family.split(theta)[0][columns]
    steps = STEP * np.eye(k)[free := shard.family.free_classes]
    means = shifted_means(shard, theta, np.concatenate([steps, -steps]))
    slopes = (means.slopes[0] + means.slopes[len(steps)]) / 2
    bends = (means.gradients[: len(steps)] - means.gradients[len(steps) :]) / (2 * STEP)
    gradients = (coef[:, free] @ bends.reshape(len(steps), -1)).reshape(len(columns), *bends.shape[1:])
    for number, column in enumerate(columns):
        gradients[number, :, column * k : (column + 1) * k] += slopes
    return [coef @ slopes.T, gradients]


def _levels(fit: Fit, encoder: FormulaEncoder, factor: Categorical) -> Effects:
    if factor.expression.is_variable:  # other factors may use the variable too
        scenarios = setting_variables(encoder, fit.training.variables, {factor.variables[0]: factor.levels})
    else:
        scenarios = setting_factor(encoder, factor, factor.levels)
    others = [code for code in range(len(factor.levels)) if code != factor.reference]
    reduced = factor.names(reduced=False)[0] not in encoder.names
    names = [f"{factor.name}[{'T.' * reduced}{factor.levels[code]}]" for code in others]
    return _changes(names, scenarios, [factor.reference] * len(others), others)


def _changes(names: list[str], scenarios: Scenarios, starts: Numbers, ends: Numbers) -> Effects:
    """Each effect is the change from one of the scenarios to another."""
    columns = [scenarios.columns_changed(start, end) for start, end in zip(starts, ends)]
    return Effects(names, columns, functools.partial(_summed_changes, scenarios, starts, ends), is_derivative=False)


def _summed_changes(
    scenarios: Scenarios, starts: Numbers, ends: Numbers, theta: np.ndarray, shard: Shard
) -> list[np.ndarray]:
    return [part[ends] - part[starts] for part in scenario_sums(scenarios, theta, shard)]


def _difference(
    encoder: FormulaEncoder, theta: np.ndarray, shard: Shard, slopes: Mapping[str, np.ndarray], step: np.ndarray | float
) -> list[np.ndarray]:
    """Some factors move along their tangents, so no step can cross a jump."""

    def moved(distance: np.ndarray | float) -> Design:
        values = {name: list(shard.encoded.values[name] + distance * own) for name, own in slopes.items()}
        return with_values(encoder, shard, values)

    weights = shard.row_weights / (2 * step)
    no_shift = np.zeros((1, shard.family.k))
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
        factor.name: np.ones((1, 1)) if factor.expression.is_variable else slopes_in(factor, shard, variable)
        for factor in factors
    }
    exists = all(np.isfinite(own).all() for own in slopes.values())
    steps = steps_for(shard.encoded.variables[variable].to_numpy(np.float64, na_value=np.nan))
    for name, own in slopes.items():  # a steep tangent needs a shorter step
        spread = np.std(shard.encoded.values[name], axis=1, keepdims=True, dtype=np.float64)
        steps = np.fmin(steps, np.where(spread > 0, 10 * STEP * spread / np.abs(own), np.inf).min(axis=0))
    found = _difference(encoder, theta, shard, slopes if exists else {}, steps)
    return found if exists else [part * np.nan for part in found]
