"""A counting sort of rows by their codes. Here a block is one piece of the rows, so `n` is 1."""

from fastlogit.kernels.compiler import Pointer, Stage


@Stage
def count_codes(n: int, cuts: Pointer, codes: Pointer, counts: Pointer) -> None:
    """The piece runs from `cuts[0]` to `cuts[1]`."""
    for row in range(cuts[0], cuts[1]):
        counts[codes[row]] += 1


@Stage
def place_rows(n: int, cuts: Pointer, codes: Pointer, places: Pointer, order: Pointer) -> None:
    """`places` says where in `order` the piece's next row of each code goes."""
    for row in range(cuts[0], cuts[1]):
        code = codes[row]
        order[places[code]] = row
        places[code] += 1
