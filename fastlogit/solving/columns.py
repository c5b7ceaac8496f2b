"""Between a caller's columns, which may have names, and those that the search works on, which omit empty ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlogit.data.moments import Moments, measure
from fastlogit.data.part import MAX_COEFFICIENTS
from fastlogit.data.schema import Schema
from fastlogit.data.sparse import Csr
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.penalty import per_column
from fastlogit.objective.rows import Rows
from fastlogit.objective.sharded_rows import ShardedRows
from fastlogit.solving.names import bounds_by_position, by_position

MAX_RESULT_VALUES = 500_000_000
# With fewer coefficients, the empty columns cost less than a read of the data to find them.
_LEAST_COEFFICIENTS_TO_OMIT = 5_000_000
_LARGEST_SCALE = 1e150  # a ridge takes its square


@dataclass(frozen=True)
class Columns:
    """`count` is the caller's number of columns. `searched` masks those in the search, unless all are."""

    count: int
    schema: Schema | None
    searched: np.ndarray | None = None
    bounds: tuple[Any, Any] | None = None  # of the searched columns
    scales: np.ndarray | None = None  # of the searched columns, if the penalty is to be free of their units
    n_indicators: int = 0  # of gaps. They come last, and are part of `count`

    def standardized(self, scales: np.ndarray) -> "Columns":
        """With these scales for the searched columns. Levels and the indicators of gaps have no units."""
        has_units = np.arange(self.count) < self.count - self.n_indicators
        if self.schema is not None:
            for position in self.schema.levels:
                span = self.schema.spans[position]
                has_units[span.start : span.stop] = False
        scales = np.where(self.among_searched(has_units), scales, 1.0)
        if not (scales < _LARGEST_SCALE).all():
            raise ValueError("A column's values are too large to standardize. Change its units.")
        return replace(self, scales=scales)

    def among_searched(self, values: np.ndarray) -> np.ndarray:
        """From one value for each of the caller's columns."""
        return values if self.searched is None else values[self.searched]

    def strengths(self, values: Any, option: str, default: float) -> Any:
        """A penalty's strength for the searched columns, from a number, one for each column, or some by name."""
        if isinstance(values, float) and 0 <= values < np.inf:  # the usual case, which small fits want quick
            return values
        values = self.with_indicators(by_position(values, option, self.schema, default), default)
        strengths = per_column(values, option, self.count)
        return strengths[self.searched] if self.searched is not None and strengths.ndim else strengths

    def with_indicators(self, values: Any, default: float) -> Any:
        """Values may leave out the indicators, since the caller need not know which columns have gaps."""
        if self.n_indicators and np.shape(values) == (self.count - self.n_indicators,):
            return [*values, *[default] * self.n_indicators]
        return values

    def restrict(self, theta: np.ndarray, family: Family) -> np.ndarray:
        """The search's parameters, from those of all the columns."""
        if self.searched is None:
            return theta
        coef, intercepts = family.split(theta)
        return np.append(coef[self.searched], intercepts)

    def expand(self, coef: np.ndarray) -> np.ndarray:
        """Coefficients for all the columns, along the last axis. An empty column's is zero."""
        if self.searched is None:
            return coef
        expanded = np.zeros((*coef.shape[:-1], self.count), coef.dtype, order="F")
        expanded[..., self.searched] = coef
        return expanded


def searched_columns(rows: Rows, schema: Schema | None, bounds: Any, n_indicators: int = 0) -> tuple[Rows, Columns]:
    """The rows to fit. Hashed features leave most columns empty, and those do not count toward the limit."""
    columns = Columns(rows.n_columns, schema, n_indicators=n_indicators)
    bounds = bounds_by_position(bounds, schema)
    if bounds is not None:
        bounds = columns.with_indicators(bounds[0], -np.inf), columns.with_indicators(bounds[1], np.inf)
        columns = replace(columns, bounds=bounds)
    if rows.n_columns * rows.family.k >= _LEAST_COEFFICIENTS_TO_OMIT and schema is None:
        check_size(rows.n_columns, rows.family, MAX_RESULT_VALUES)
        searched = rows.total(_has_entries)[0]
        if bounds is not None:
            lower = _full_bound(bounds[0], -np.inf, rows.n_columns)
            upper = _full_bound(bounds[1], np.inf, rows.n_columns)
            searched |= ~np.atleast_2d((lower <= 0) & (upper >= 0)).all(axis=0)  # these cannot stay at zero
            bounds = lower[..., searched], upper[..., searched]
        check_size(int(searched.sum()), rows.family)
        if not searched.all():
            columns = replace(columns, searched=searched, bounds=bounds)
            rows = rows.select(searched)
    check_size(rows.n_columns, rows.family)
    return rows, columns


def column_scales(rows: Rows) -> np.ndarray:
    """Each column's standard deviation under the rows' weights, or 1 if it is constant."""
    if isinstance(rows, ShardedRows):
        return rows.fold(_measure, Moments.merged).scales(rows.is_dense)
    assert isinstance(rows, MemoryRows)
    return _measure(rows).scales(rows.is_dense)


def _measure(shard: MemoryRows) -> Moments:
    return measure(shard.design, shard.response.weights, shard.n_threads, with_squares=True)


def check_size(n_columns: int, family: Family, limit: int = MAX_COEFFICIENTS) -> None:
    if n_columns * family.k > limit:
        raise ValueError(f"The model would have {n_columns * family.k:,} coefficients, and the limit is {limit:,}.")


def _has_entries(shard: MemoryRows) -> list[np.ndarray]:
    """A mask of the columns. `Rows.total` adds the shards' masks, which for Booleans is a logical or."""
    part, *others = shard.design.parts
    if others or not isinstance(part, Csr):
        return [np.ones(shard.n_columns, bool)]
    mask = np.zeros(shard.n_columns, bool)
    mask[part.indices[: part.starts[-1]]] = True
    return [mask]


def _full_bound(side: Any, no_limit: float, n_columns: int) -> np.ndarray:
    try:
        values = np.where(np.equal(side, np.array(None)), no_limit, side).astype(np.float64)
        return np.broadcast_to(values, (*values.shape[:-1], n_columns))
    except (TypeError, ValueError):
        raise ValueError(f"Each side of bounds must be None, a number, or {n_columns} values.") from None
