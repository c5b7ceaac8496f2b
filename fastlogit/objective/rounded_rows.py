"""A rounded copy of the rows, on which a fit that needs many passes can make all but the last."""

import numpy as np

from fastlogit.data.dense import DensePart
from fastlogit.data.design import Design
from fastlogit.data.rounded import Rounded
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.rows import Rows

_MOST_VALUES = 2**29  # a gigabyte
_TYPICAL_ROWS = 512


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
