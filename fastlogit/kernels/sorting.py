"""Put rows in the order of their groups."""

from fastlogit.kernels.compiler import Places, Routine


@Routine
def sort_by_code(codes: Places, bounds: Places, order: Places) -> None:
    """A counting sort. Code k gets `order[bounds[k]:bounds[k + 1]]`. `bounds` starts as zeros, with one to spare."""
    for i in range(len(codes)):
        bounds[codes[i] + 2] += 1
    for k in range(2, len(bounds)):
        bounds[k] += bounds[k - 1]
    for i in range(len(codes)):
        order[bounds[codes[i] + 1]] = i
        bounds[codes[i] + 1] += 1
