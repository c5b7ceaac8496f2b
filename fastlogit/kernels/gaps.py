"""The stage that fills a block's missing values."""

from fastlogit.kernels.compiler import Pointer, Stage
from fastlogit.kernels.pointers import advance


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
