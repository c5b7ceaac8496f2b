"""Draw a weighted random sample of rows, the same one on any number of threads."""

import numpy as np

from fastlogit.kernels.compiler import Pointer, Stage, inline

GROUP = 256  # runs in a group, so that a run's place in its group fits a byte

_STEP, _FIRST_MIX, _SECOND_MIX = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], dtype=np.uint64)


@inline
def uniform(counter: int) -> float:
    """The SplitMix64 generator's output at position `counter`, in [0, 1)."""
    bits = np.uint64(counter + 1) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@inline
def _candidate(
    run_number: int, seed: int, run: int, n_rows: int, y: Pointer, weights: Pointer, rates: Pointer
) -> tuple:
    """A random row of this run, its weight, its chance of being kept, and a random number to decide by."""
    position = uniform(run_number + (seed << 36)) * run
    row = run_number * run + int(position)
    inside = min(row, n_rows - 1)
    weight = (1.0 if weights is None else weights[inside]) * (row < n_rows)
    return row, weight, min(1.0, weight * rates[int(y[inside] + 0.5)] * run), position - int(position)


@Stage
def choose(
    n: int,
    first_group: int,
    seed: int,
    run: int,
    n_rows: int,
    y: Pointer,
    weights: Pointer | None,
    rates: Pointer,
    chosen: Pointer,
    counts: Pointer,
) -> None:
    """Keep each row with probability `weight * rates[class]`, and list the runs whose rows are kept.

    Only one random row in every `run` is a candidate, so where rates are even the cost follows the sample's size.
    The program's "rows" are groups of runs.
    """
    for group in range(n):
        count = 0
        for place in range(GROUP):
            _, _, chance, luck = _candidate((first_group + group) * GROUP + place, seed, run, n_rows, y, weights, rates)
            chosen[group * GROUP + count] = place
            count += luck < chance  # a branch here would be unpredictable
        counts[group] = count


@Stage
def collect(
    n: int,
    first_group: int,
    seed: int,
    run: int,
    n_rows: int,
    y: Pointer,
    weights: Pointer | None,
    rates: Pointer,
    chosen: Pointer,
    starts: Pointer,
    rows: Pointer,
    new_y: Pointer,
    new_weights: Pointer,
) -> None:
    """Write out the chosen rows, each with its weight divided by its chance."""
    for group in range(n):
        for out in range(starts[group], starts[group + 1]):
            run_number = (first_group + group) * GROUP + chosen[group * GROUP + out - starts[group]]
            row, weight, chance, _ = _candidate(run_number, seed, run, n_rows, y, weights, rates)
            rows[out] = row
            new_y[out] = y[row]
            new_weights[out] = weight * run / chance


@Stage
def chances(n: int, curvature: Pointer, change: Pointer, weights: Pointer, factors: Pointer, out: Pointer) -> None:
    """Each row's chance of being drawn, as `objective/leverage.py` describes it."""
    by_curvature = factors[0]
    by_leverage = factors[1]
    by_weight = factors[2]
    for i in range(n):
        chance = curvature[i] * (by_curvature + by_leverage * change[i] * change[i]) + by_weight * weights[i]
        out[i] = chance if chance < 1.0 else 1.0
