"""Stages that mark a block's missing values, and fill them."""

import math

from fastlogit.kernels.columns import piece_with
from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.pointers import address_of, advance, pointer_at


@Stage
def mark_nulls(
    n: int,
    start: int,
    bounds: Pointer,
    values: Pointer,
    bitmaps: Pointer,
    offsets: Pointer,
    n_pieces: int,
    like_value: Pointer,
    like_byte: Pointer,
    out: Pointer,
    out_bytes: int,
    column_address: Pointer,
) -> None:
    """Copy a block of an Arrow column, with NaN for each null. Give its address as `columns.locate` does.

    A clear bit marks a null, and bits count from a byte's lowest. A piece with no null has 0 for its bitmap.
    """
    piece = piece_with(start, bounds, n_pieces)
    done = 0
    while done < n:
        count = min(n - done, bounds[piece + 1] - start - done)
        first = offsets[piece] + start + done - bounds[piece]
        source = advance(pointer_at(values[piece], like_value), first)
        target = advance(out, done)
        if bitmaps[piece]:
            bitmap = pointer_at(bitmaps[piece], like_byte)
            for i in range(count):
                is_valid = (bitmap[(first + i) >> 3] >> ((first + i) & 7)) & 1
                value = 1.0 * source[i]
                target[i] = value if is_valid else math.nan
        else:
            for i in range(count):
                target[i] = source[i]
        done += count
        piece += 1
    column_address[0] = address_of(out) - start * out_bytes


@Stage
def fill(n: int, tile: Pointer, stride: int, p: int, values: Pointer, n_flagged: int, flagged: Pointer) -> None:
    """Replace each NaN in the tile's `p` columns by its column's value. After them, flag those of some columns."""
    for i in range(n):
        row = advance(tile, i * stride)
        for place in range(n_flagged):
            value = row[flagged[place]]
            row[p + place] = 1.0 if value != value else 0.0
        for j in range(p):
            value = row[j]
            substitute = values[j]
            row[j] = substitute if value != value else value
