"""A rounded copy of the rows, on which a fit that needs many passes can make all but the last."""

import numpy as np

from fastlogit.data.dense import DensePart
from fastlogit.data.design import Design
from fastlogit.data.rounded import Rounded
from fastlogit.data.single import SinglePrecision
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.rows import Rows

_MOST_VALUES = 2**29  # a gigabyte
_TYPICAL_ROWS = 512
_SINGLE_RANGE = 1e10


def rounded_copy(rows: Rows) -> tuple[MemoryRows, np.ndarray] | None:
    """The copy and each column's rounding step; or None, unless X is one float64 block of a size to copy."""
    if not isinstance(rows, MemoryRows) or rows.n_rows * rows.n_columns > _MOST_VALUES or rows.design.order is not None:
        return None
    part = rows.design.parts[0]
    if len(rows.design.parts) > 1 or not isinstance(part, DensePart) or part.item_bytes < 8:
        return None
    copy, ranges = Rounded.of(part, rows.n_rows, rows.sample(_TYPICAL_ROWS).ranges, rows.n_threads)
    rows.meter.rows_read += rows.n_rows
    rounded = MemoryRows(Design([copy], rows.n_rows), rows.family, rows.response, rows.n_threads, rows.meter)
    if not np.isfinite(ranges).all():
        return None
    rows.known_ranges = rounded.known_ranges = ranges
    return rounded, copy.step


def in_single_precision(rows: Rows) -> MemoryRows | None:
    """A view of dense rows whose products are rounded. None if some column's size or offset is too great for that."""
    if not isinstance(rows, MemoryRows):
        return None
    lowest, highest = rows.sample(_TYPICAL_ROWS).ranges
    size = np.maximum(highest, -lowest)
    is_seen = (size > 1 / _SINGLE_RANGE) | (size == 0)  # subnormal products are slow
    is_safe = (size < 10 * (highest - lowest)) | (lowest == highest) | ~is_seen
    if not (is_safe & (size < _SINGLE_RANGE)).all():
        return None
    design = rows.design
    is_seen = is_seen if design.order is None else is_seen[design.order]
    parts = [
        SinglePrecision(part, is_seen[first : first + part.n_columns])
        for part, first in design.spans
        if isinstance(part, DensePart)
    ]
    view = Design(parts, design.n_rows, design.order, design.name_of)
    single = MemoryRows(view, rows.family, rows.response, rows.n_threads, rows.meter)
    single.importance = rows.importance
    return single
