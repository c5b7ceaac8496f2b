"""Stages that write a block's columns into the rows of a matrix, which has `width` columns.

Column j goes to `places[j]`, or stays where it is if `places` is None.
"""

from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.pointers import advance


@Stage
def write_columns(
    n: int, tile: Pointer, stride: int, n_columns: int, places: Pointer | None, width: int, out: Pointer
) -> None:
    for i in range(n):
        source = advance(tile, i * stride)
        target = advance(out, i * width)
        for j in range(n_columns):
            target[j if places is None else places[j]] = source[j]


@Stage
def add_entries(
    n: int,
    starts: Pointer,
    indices: Pointer,
    values: Pointer | None,
    first: int,
    places: Pointer | None,
    width: int,
    out: Pointer,
) -> None:
    """For compressed rows, whose columns start at `first`."""
    for i in range(n):
        target = advance(out, i * width)
        for entry in range(starts[i], starts[i + 1]):
            j = first + indices[entry]
            if j < width:  # an unseen level points just past the last column
                target[j if places is None else places[j]] += 1.0 if values is None else values[entry]
