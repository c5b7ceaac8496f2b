"""Scenarios: the training rows, with some variables set to the same value in every row.

A design column is a product of factors. Where some of those are set, it becomes a number times the product of the
others, which is a constant or, in a model that has its main effects, another column. With `smoke = 1`, the column
`smoke:age` is `age`. So a scenario only moves coefficients between columns, and the design is not built again.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.data.levels import Spellings
from fastlogit.statistics.inputs.blocks import Block, assemble
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.factors import Categorical, Factor, Raw, Values, evaluate
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.selection import Selection
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.tables import is_declared
from fastlogit.statistics.inputs.variables import labelling_factor

CONSTANT = -1  # in place of a column's number


class Rebuilding(NamedTuple):
    """How to build the design, if the model's own lacks some column that the scenarios need."""

    blocks: list[Block]  # the model's, and then the missing products
    mixed: list[Factor]  # those that compute with a set variable and with another, as `I(dose / weight)` may
    settings: dict[str, pd.Series]  # each variable's value in each scenario

    def designs(self, shard: Shard, rows: np.ndarray) -> Iterator[Design]:
        """On some rows, which are in rising order. Each scenario has its own only if some factor is mixed."""
        is_run = rows[-1] - rows[0] < len(rows)
        some = slice(rows[0], rows[-1] + 1) if is_run else rows  # a slice copies nothing
        values = {name: [column[some] for column in own] for name, own in shard.encoded.values.items()}
        used = {name for factor in self.mixed for name in factor.variables}
        columns = {name: pd.Series(shard.encoded.variables[name].array[some], copy=False) for name in used}
        names = [name for block in self.blocks for name in block.names()]
        for scenario in range(len(next(iter(self.settings.values()))) if self.mixed else 1):
            for name in used.intersection(self.settings):
                columns[name] = pd.Series(self.settings[name].array[[scenario]].repeat(len(rows)), copy=False)
            for factor in self.mixed:
                values[factor.name] = _checked_values(factor, evaluate(factor.expression, columns, len(rows)))
            yield assemble(self.blocks, values, names, len(rows), shard.n_threads)


@dataclass(frozen=True)
class Scenarios:
    """In scenario s, the model's column j equals `multipliers[s, j]` times the column `sources[s, j]`."""

    multipliers: np.ndarray
    sources: np.ndarray
    rebuilding: Rebuilding | None = None

    @property
    def count(self) -> int:
        return len(self.multipliers)

    def only(self, scenario: int) -> "Scenarios":
        own = slice(scenario, scenario + 1)
        return Scenarios(self.multipliers[own], self.sources[own])

    def columns_changed(self, start: int, end: int) -> list[int]:
        """The model's columns that differ between two scenarios."""
        changed = self.multipliers[start] != self.multipliers[end]
        if self.rebuilding is not None:
            for block in self.rebuilding.blocks:
                if any(factor in self.rebuilding.mixed for factor, _ in block.factors):
                    changed[block.columns.start : block.columns.stop] = True
        return np.flatnonzero(changed).tolist()


def setting_columns(n_columns: int, settings: Sequence[Mapping[int, float]]) -> Scenarios:
    """A scenario for each mapping from columns to their values."""
    multipliers = np.ones((len(settings), n_columns))
    sources = np.tile(np.arange(n_columns), (len(settings), 1))
    for scenario, setting in enumerate(settings):
        multipliers[scenario, list(setting)] = list(setting.values())
        sources[scenario, list(setting)] = CONSTANT
    return Scenarios(multipliers, sources)


def setting_factor(encoder: FormulaEncoder, factor: Factor, values: Sequence[Any]) -> Scenarios:
    """A scenario for each value of one factor. Other factors keep their values, even if they use its variables."""
    return _folded(encoder, {factor.name: _given_values(factor, values)}, len(values), [], {})


def setting_variables(
    encoder: Encoder, variables: Mapping[str, pd.Series], settings: Mapping[str, Sequence[Any]]
) -> Scenarios:
    """`settings` has a value for each scenario, by variable or by computed factor. `variables` give the types."""
    count = len(next(iter(settings.values()), [None]))
    if not isinstance(encoder, FormulaEncoder):
        numbers = {encoder.names.index(name): _numbers(name, values) for name, values in settings.items()}
        by_scenario = [{column: own[scenario] for column, own in numbers.items()} for scenario in range(count)]
        return setting_columns(len(encoder.names), by_scenario)
    columns = {
        name: _like_training(encoder, name, values, variables[name])
        for name, values in settings.items()
        if name in encoder.variables
    }
    fixed = {}
    mixed = []
    for name, factor in encoder.factors.items():
        is_set = [variable in columns for variable in factor.variables]
        if name in settings and name not in columns:
            fixed[name] = _given_values(factor, settings[name])
        elif any(is_set):
            factor.check_row_wise()
            if all(is_set):
                raw = evaluate(factor.expression, columns, count)
                Selection({name: raw}, np.ones(count, bool), Counter()).warn_if_extrapolated()
                fixed[name] = _checked_values(factor, raw)
            else:
                mixed.append(factor)
    return _folded(encoder, fixed, count, mixed, columns)


def _numbers(name: str, values: Sequence[Any]) -> np.ndarray:
    for value in values:
        if not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
            raise ValueError(f"{name!r} holds numbers, so it must be set to finite numbers; got {value!r}.")
    return np.array(values, np.float64)


def _like_training(encoder: FormulaEncoder, name: str, values: Sequence[Any], training: pd.Series) -> pd.Series:
    """The values in the variable's own type where they fit it, since a term's code may depend on the type."""
    series = pd.Series(list(values))
    factor = labelling_factor(encoder, name)
    if is_declared(training):
        levels = training.dtype.categories
        if not series.isin(levels).all() and factor is not None:  # a batch need not declare every level
            levels = factor.levels
        if unseen := series[~series.isin(levels)].tolist():
            Spellings(name, list(levels)).refuse(unseen)
        return series.astype(pd.CategoricalDtype(levels, training.dtype.ordered))
    if training.dtype.kind == "M":
        return series.astype(training.dtype)
    if training.dtype.kind == "b" and all(value in (0, 1) for value in values):
        return series.astype(bool)
    are_integers = training.dtype.kind in "iu" and series.dtype.kind in "iu"
    if are_integers or factor is not None or training.dtype.kind not in "biuf":
        return series
    return pd.Series(_numbers(name, values))


def _given_values(factor: Factor, values: Sequence[Any]) -> Values:
    if isinstance(factor, Categorical):
        return _checked_values(factor, Raw({factor.name: pd.Series(list(values))}, None))
    if len(factor.names(reduced=False)) > 1:
        raise ValueError(f"{factor.name!r} has several columns. Set its variable instead: {factor.variables}.")
    return [_numbers(factor.name, values)]


def _checked_values(factor: Factor, raw: Raw) -> Values:
    undefined = f"{factor.name!r} is missing or infinite at some of the values that were asked for."
    if raw.missing().any():
        raise ValueError(undefined)
    raw = raw.take(np.ones(len(raw.first), bool))
    values = factor.values(raw, 1)
    if isinstance(factor, Categorical) and (unseen := values[0] < 0).any():
        Spellings(factor.name, factor.levels).refuse(raw.first[unseen].tolist()[:1])
    if not all(np.isfinite(column).all() for column in values):
        raise ValueError(undefined)
    return values


def _folded(
    encoder: FormulaEncoder,
    fixed: Mapping[str, Values],
    count: int,
    mixed: list[Factor],
    settings: dict[str, pd.Series],
) -> Scenarios:
    """`fixed` has the values, one for each scenario, of the factors that are the same in every row."""
    blocks = {_key(block): block for block in encoder.blocks}
    n_columns = len(encoder.names)
    multipliers = np.ones((count, n_columns))
    sources = np.arange(n_columns)
    for block in encoder.blocks:
        rest = Block([each for each in block.factors if each[0].name not in fixed], n_columns)
        if len(rest.factors) == len(block.factors):
            continue
        if rest.factors and _key(rest) not in blocks:
            blocks[_key(rest)] = rest
            n_columns = rest.columns.stop
        first = blocks[_key(rest)].first if rest.factors else CONSTANT
        own = slice(block.columns.start, block.columns.stop)
        multipliers[:, own], places = _split(block, fixed, count)
        sources[own] = first + places
    needs_design = mixed or len(blocks) > len(encoder.blocks)
    rebuilding = Rebuilding(list(blocks.values()), mixed, settings) if needs_design else None
    return Scenarios(multipliers, np.broadcast_to(sources, multipliers.shape), rebuilding)


def _key(block: Block) -> tuple[tuple[str, bool], ...]:
    return tuple((factor.name, reduced) for factor, reduced in block.factors)


def _split(block: Block, fixed: Mapping[str, Values], count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of a block's columns: the fixed factors' product, and its place among the products of the others."""
    positions = np.unravel_index(np.arange(len(block.columns)), block.widths, order="F")
    product = np.ones((count, len(block.columns)))
    places = np.zeros(len(block.columns), int)
    stride = 1
    for (factor, reduced), width, position in zip(block.factors, block.widths, positions):
        if factor.name not in fixed:
            places += stride * position
            stride *= width
        elif isinstance(factor, Categorical):
            product *= factor.coding(reduced)[np.ix_(fixed[factor.name][0], position)]
        else:
            product *= np.column_stack(fixed[factor.name])[:, position]
    return product, places
