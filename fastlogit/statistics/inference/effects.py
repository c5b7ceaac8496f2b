"""Average marginal effects, with delta-method standard errors.

A term that enters alone only shifts each row's predictors, so one read serves all such numeric terms, or all the
levels of a factor. Any other variable is changed in the data, and the design is built again.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.statistics.inference.fit import Fit, by_class, two_sided
from fastlogit.statistics.inference.means import means_of_many_shifts, shifted_means
from fastlogit.statistics.inputs import scenarios
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.factors import Categorical, Factor, Numeric
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.shard import Shard

_STEP = 1e-5  # of a central difference, which is then right to about 1e-10


class Effects(NamedTuple):
    names: list[str]
    columns: list[list[int]]  # for each name, the design columns on which it rests
    # Sums over a shard, given theta: shapes (names, outputs) and (names, outputs, parameters).
    sums: Callable[[np.ndarray, Shard], list[np.ndarray]]
    is_derivative: bool


def marginal_effects(fit: Fit, z: float) -> pd.DataFrame:
    family, outcome, rows = fit.family, fit.model.outcome, fit.rows
    outputs = [0] if family.name == "binomial" else outcome.own_order
    names, positions, found = [], [], [np.empty((2, 0, len(outputs)))]
    for effects in _plan(fit.model.encoder, fit.training.variables):
        values, gradients = rows.total(functools.partial(effects.sums, fit.estimate.theta))
        both = np.stack([values, np.hypot.reduce(gradients @ fit.covariance.root, axis=2, initial=0)])
        _blank_unknown(fit, effects, both)
        found.append(both[:, :, outputs] / rows.weights.class_totals.sum())
        names += effects.names
        positions += [min(columns, default=0) for columns in effects.columns]
    order = np.argsort(positions, kind="stable")
    estimate, error = np.concatenate(found, axis=1)[:, order].transpose(0, 2, 1).reshape(2, -1)
    names = [names[place] for place in order]
    table = {"estimate": estimate, "se": error, "low": estimate - z * error, "high": estimate + z * error}
    index = pd.Index(names) if family.name == "binomial" else by_class(outcome.listed, names)
    return pd.DataFrame(table | {"p_value": two_sided(estimate / error)}, index)


def _blank_unknown(fit: Fit, effects: Effects, both: np.ndarray) -> None:
    """An aliased term has no effect of its own. A separated level's has a limit, but no standard error."""
    for number, columns in enumerate(effects.columns):
        values = fit.values[fit.column_places[columns]]
        separated = np.isinf(values).any()
        if np.isnan(values).all() or (separated and effects.is_derivative):
            both[:, number] = np.nan
        elif separated:
            both[1, number] = np.nan


def _plan(encoder: Encoder, variables: Mapping[str, pd.Series]) -> Iterator[Effects]:
    alone = list(range(len(encoder.names)))
    if isinstance(encoder, FormulaEncoder):
        alone, through_variables, shared = [], [], scenarios.shared_variables(encoder)
        for factor in encoder.factors.values():
            terms = [term for term in encoder.terms.values() if factor.name in term.factors]
            columns = [column for term in terms for column in term.columns]
            own_variables = shared.isdisjoint(factor.variables)
            lone = len(terms) == 1 and len(terms[0].factors) == 1
            if isinstance(factor, Categorical):
                yield _levels(encoder, factor, columns, lone and (own_variables or not factor.expression.is_variable))
            elif isinstance(factor, Numeric) and len(factor.column_names) == 1 and (own_variables or factor.is_step):
                alone += columns * lone
                if not lone:
                    yield Effects([factor.name], [columns], functools.partial(_factor_slope, encoder, factor), True)
            else:
                through_variables += [
                    name for name in factor.variables if scenarios.is_measured(encoder, variables, name)
                ]
        for name in dict.fromkeys(through_variables):
            yield Effects(
                [name],
                [scenarios.columns_using(encoder, name)],
                functools.partial(_variable_slope, encoder, name),
                True,
            )
    if alone:
        names, columns_of_each = [encoder.names[j] for j in alone], [[j] for j in alone]
        yield Effects(names, columns_of_each, functools.partial(_column_slopes, alone), True)


def _column_slopes(columns: list[int], theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    """The effect is the coefficients times the slope in the predictors, whose own gradient is a difference."""
    k, coef = shard.family.k, shard.family.split(theta)[0][columns]
    steps = _STEP * np.eye(k)[k > 1 :]  # the reference class's coefficients are zero
    means = shifted_means(shard, theta, np.vstack([steps, -steps]))
    slopes = (means.slopes[0] + means.slopes[len(steps)]) / 2
    bends = (means.gradients[: len(steps)] - means.gradients[len(steps) :]) / (2 * _STEP)
    gradients = np.tensordot(coef[:, k > 1 :], bends, 1)
    for number, column in enumerate(columns):
        gradients[number, :, column * k : (column + 1) * k] += slopes
    return [coef @ slopes.T, gradients]


def _levels(encoder: FormulaEncoder, factor: Categorical, columns: list[int], lone: bool) -> Effects:
    others = [code for code in range(len(factor.levels)) if code != factor.reference]
    in_full = factor.names(reduced=False)
    reduced = len(columns) < len(in_full) if lone else in_full[0] not in encoder.names
    names = [f"{factor.name}[{'T.' * reduced}{factor.levels[code]}]" for code in others]
    if not lone:
        each = [_touched(encoder, factor, code) for code in others]
        return Effects(names, each, functools.partial(_rebuilt_levels, encoder, factor), False)
    coding = factor.coding(reduced)
    each = [np.array(columns)[coding[code] != coding[factor.reference]].tolist() for code in others]
    return Effects(names, each, functools.partial(_shifted_levels, columns, coding, factor.reference), False)


def _touched(encoder: FormulaEncoder, factor: Categorical, code: int) -> list[int]:
    """The factor's columns that differ between this level and the reference."""
    touched = []
    for block in encoder.blocks:
        for axis, (member, reduced) in enumerate(block.factors):
            if member is factor:
                coding, places = factor.coding(reduced), np.reshape(block.columns, block.widths, order="F")
                touched += places.compress(coding[code] != coding[factor.reference], axis).ravel().tolist()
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


def _rebuilt_levels(encoder: FormulaEncoder, factor: Categorical, theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    designs = (scenarios.with_level(encoder, shard, factor, code) for code in range(len(factor.levels)))
    means = [shifted_means(shard, theta, np.zeros((1, shard.family.k)), design) for design in designs]
    return _against(factor.reference, *(np.concatenate(parts) for parts in list(zip(*means))[:2]))


def _difference(
    theta: np.ndarray, shard: Shard, ends: list[np.ndarray], build: Callable[[np.ndarray], Design]
) -> list[np.ndarray]:
    weights, no_shift = shard.row_weights / (ends[1] - ends[0]), np.zeros((1, shard.family.k))
    low, high = (shifted_means(shard, theta, no_shift, build(end), weights) for end in ends)
    return [high.values - low.values, high.gradients - low.gradients]


def _factor_slope(encoder: FormulaEncoder, factor: Factor, theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    x = shard.encoded.values[factor.name][0].astype(np.float64)
    step = _STEP * (x.std() or 1)
    return _difference(
        theta, shard, [x - step, x + step], lambda end: scenarios.with_values(encoder, shard, {factor.name: [end]})
    )


def _variable_slope(encoder: FormulaEncoder, variable: str, theta: np.ndarray, shard: Shard) -> list[np.ndarray]:
    """Steps shrink near zero, where logarithms and roots bend sharply, and stay in the range that splines know."""
    x = shard.encoded.variables[variable].to_numpy(np.float64)
    spread = x.std() or 1
    step = _STEP * np.where(x == 0, spread, np.clip(10 * np.abs(x), 1e-4 * spread, spread))
    ends = [np.clip(x + side * step, x.min(), max(x.max(), x.min() + step.min())) for side in (-1, 1)]
    return _difference(theta, shard, ends, functools.partial(scenarios.with_number, encoder, shard, variable))
