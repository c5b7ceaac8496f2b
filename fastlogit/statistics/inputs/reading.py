"""From a user's data and per-row options to columns of equal length."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.vectors import describe_finite
from fastlogit.statistics.inputs import factors
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.outcome import whole_numbers
from fastlogit.statistics.inputs.tables import (
    as_table,
    is_numeric,
    is_reordered,
    missing_rows,
    plain,
    read_series,
    read_table,
    select,
)

WEIGHTS = ("trials", "freq_weights", "sampling_weights")
ABSORBED = "absorbed "  # and then its name: the key of a column of labels after the formula's '|'


def cluster_keys(keys: Iterable[str]) -> list[str]:
    """The ways of clustering are under "cluster", "cluster 2" and so on."""
    return [key for key in keys if key.partition(" ")[0] == "cluster"]


class Inputs(NamedTuple):
    """A user's rows, before any is left out. It pickles."""

    source: Any  # the encoder's
    index: pd.Index
    vectors: dict[str, pd.Series]  # "y" and the per-row options

    def missing(self) -> np.ndarray:
        return missing_rows(self.vectors.values(), len(self.index))

    def outside(self) -> np.ndarray:
        """The rows that `subset` leaves out. One in which it is missing counts as missing."""
        outside = np.zeros(len(self.index), bool)
        if "subset" in self.vectors:
            known = ~missing_rows([self.vectors["subset"]], len(outside))
            flags = self.values("subset", known)
            if not (is_numeric(flags) and flags.isin([0, 1]).all()):
                raise ValueError(
                    "subset must be True or False for each row: a mask, such as data['age'] >= 18, or the name of a "
                    "Boolean column."
                )
            outside[known] = flags.to_numpy() == 0
        return outside

    def usable(self) -> np.ndarray:
        """Rows of no weight are left out too, so that a level found only in them is dropped."""
        keep = ~self.missing()
        if "subset" in self.vectors:
            keep &= ~self.outside()
        for name in WEIGHTS:
            if (values := self.numbers(name, keep)) is None or (values > 0).all():
                continue
            rows = np.flatnonzero(keep)
            if (values < 0).any():
                raise ValueError(f"{name} must not be negative, but it is at row {rows[values < 0][0]}.")
            if name == "trials" and (select(self.vectors["y"], keep)[values == 0] != 0).any():
                raise ValueError("The response must lie between 0 and the number of trials.")
            keep[rows[values == 0]] = False
        return keep

    def values(self, name: str, keep: np.ndarray) -> pd.Series:
        return plain(select(self.vectors[name], keep))

    def numbers(self, name: str, keep: np.ndarray) -> np.ndarray | None:
        if name not in self.vectors:
            return None
        series = self.values(name, keep)
        if not is_numeric(series):
            raise ValueError(f"{name} must hold numbers; got {series.dtype}.")
        values = np.ascontiguousarray(series.to_numpy(), np.float64)
        if not describe_finite(values, name, 1).has_fractions or name not in ("trials", "freq_weights"):
            return values
        advice = " Pass other weights as sampling_weights." if name == "freq_weights" else ""
        return whole_numbers(values, f"{name} must be whole numbers.{advice}")


def read_inputs(encoder: Encoder, data: Any, given: Mapping[str, Any]) -> Inputs:
    """Each of `given` is a column's name, an expression, a vector or None."""
    source, index = encoder.read(data)
    vectors = {name: _read_vector(name, value, data, index) for name, value in given.items() if value is not None}
    return Inputs(source, index, vectors)


def _read_vector(name: str, value: Any, data: Any, index: pd.Index) -> pd.Series:
    if isinstance(value, Expression):
        return _read_expression(value, data)
    if isinstance(value, str):
        if as_table(data) is None:
            raise ValueError(f"{name}={value!r} names a column, but the data are not a table. Pass an array.")
        return read_table(data, [value]).columns[value]
    series = read_series(np.full(len(index), value) if name != "y" and np.isscalar(value) else value, name)
    if len(series) != len(index):
        raise ValueError(f"The data have {len(index):,} rows, but {name} has {len(series):,}.")
    labelled = isinstance(data, pd.DataFrame) and isinstance(value, pd.Series | pd.DataFrame)
    if labelled and is_reordered(value.index, index):
        raise ValueError(f"{name} has the data's index in another order. Reindex it, or pass it as an array.")
    return series


def _read_expression(expression: Expression, data: Any) -> pd.Series:
    table = read_table(data, expression.variables, expression.in_code)
    if not expression.is_code:
        return table.columns[expression.name]
    raw = factors.evaluate(expression, table.columns, len(table.index))
    if len(raw.columns) > 1:
        raise ValueError(f"{expression.name!r} must be one column.")
    series = raw.first
    if raw.categorized is not None and raw.categorized.levels is not None:
        series = series.astype(pd.CategoricalDtype(raw.categorized.levels, ordered=True))
    return series
