"""Draw a weighted random sample of rows, the same one on any number of threads."""

import numpy as np

from fastlogit.kernels.compiler import Pointer, Stage, inline

_STEP, _FIRST_MIX, _SECOND_MIX = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], dtype=np.uint64)


@inline
def _uniform(counter: int) -> float:
    """The SplitMix64 generator's output at position `counter`, in [0, 1)."""
    bits = np.uint64(counter + 1) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@Stage
def draw(
    n: int,
    first_group: int,
    n_rows: int,
    group_rows: int,
    run: int,
    y: Pointer,
    weights: Pointer | None,
    rates: Pointer,
    counts: Pointer,
    keep: int,
    rows: Pointer,
    new_weights: Pointer,
    new_y: Pointer,
) -> None:
    """Keep each row with probability `weight * rates[class]`, and divide its weight by that.

    Here the program's "rows" are groups of `group_rows`. Only one random row in every `run` is a candidate, so
    the cost follows the sample's size where rates are even. Without `keep`, this counts each group's sample;
    with it, `counts` holds where each group's sample starts.
    """
    for group in range(n):
        start = (first_group + group) * group_rows
        place = counts[group]
        for stretch in range((min(group_rows, n_rows - start) + run - 1) // run):
            position = _uniform(start + stretch) * run
            row = start + stretch * run + int(position)
            if row < n_rows:
                weight = 1.0 if weights is None else weights[row]
                probability = min(1.0, weight * rates[int(y[row] + 0.5)] * run)
                if position - int(position) < probability:
                    if keep:
                        rows[place], new_y[place] = row, y[row]
                        new_weights[place] = weight * run / probability
                    place += 1
        counts[group] = place
