"""Flags: the numbers that are 0 or 1 in every row used."""

import functools

import numpy as np
import pandas as pd

from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.rows import Rows
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.factors import Numeric
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.products import columns_of
from fastlogit.statistics.inputs.shard import Shard

_MOST_COPIED_VALUES = 2**22
_FIRST_ROWS = 64  # enough to show that most numbers are not flags


def is_flag(rows: Rows, encoder: Encoder, name: str) -> bool:
    """For one variable or numeric factor."""
    if not isinstance(encoder, FormulaEncoder):
        return bool(flag_columns(rows, [encoder.names.index(name)]))
    is_variable = name in encoder.variables
    counts = rows.total(functools.partial(_find_other_values, [name] * is_variable, [name] * (not is_variable)))
    return not np.concatenate(counts).any()


def flag_columns(rows: Rows, columns: list[int]) -> list[int]:
    """Those of the design's `columns` that are flags."""
    lowest, highest = rows.ranges
    candidates = [column for column in columns if lowest[column] == 0 and highest[column] == 1]
    if not candidates:
        return []
    (n_between,) = rows.total(functools.partial(_count_between, candidates))
    return [column for column, count in zip(candidates, n_between) if not count]


def _count_between(columns: list[int], shard: MemoryRows) -> list[np.ndarray]:
    counts = np.zeros(len(columns), np.int64)
    step = _MOST_COPIED_VALUES // len(columns)
    for first in range(0, shard.n_rows, step):
        design = shard.design
        if step < shard.n_rows:
            design = design.take(np.arange(first, min(first + step, shard.n_rows)), shard.n_threads)
        values = columns_of(design, columns, shard.n_threads)
        counts += np.count_nonzero((values > 0) & (values < 1), axis=0)
    return [counts]


def flag_names(rows: Rows, encoder: FormulaEncoder) -> tuple[set[str], set[str]]:
    """A formula's variables that are flags, and its numeric factors that are."""
    factors = [name for name, factor in encoder.factors.items() if isinstance(factor, Numeric)]
    by_variable, by_factor = rows.total(functools.partial(_find_other_values, encoder.variables, factors))
    return (
        {name for name, count in zip(encoder.variables, by_variable) if not count},
        {name for name, count in zip(factors, by_factor) if not count},
    )


def _find_other_values(variables: list[str], factors: list[str], shard: MemoryRows) -> list[np.ndarray]:
    assert isinstance(shard, Shard)
    by_variable = [not _holds_zeros_and_ones(shard.encoded.variables[name]) for name in variables]
    by_factor = [not all(map(_holds_zeros_and_ones, shard.encoded.values[name])) for name in factors]
    return [np.array(by_variable, np.int64), np.array(by_factor, np.int64)]


def _holds_zeros_and_ones(column: pd.Series | np.ndarray) -> bool:
    if column.dtype.kind not in "biuf":
        return False
    values = column if isinstance(column, np.ndarray) else column.dropna().to_numpy()
    return all(((part == 0) | (part == 1)).all() for part in (values[:_FIRST_ROWS], values))
