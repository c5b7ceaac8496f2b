"""The one sampler of rows. It draws the same ones on any number of threads."""

from typing import NamedTuple

import numpy as np

from fastlogit.kernels import sampling
from fastlogit.kernels.compiler import Stage
from fastlogit.kernels.program import START, Program, Slot, by_row


class Drawn(NamedTuple):
    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # over each row's chance, so that the sample's sums estimate those of all the rows


def draw(
    y: np.ndarray, weights: np.ndarray | None, rates: np.ndarray, n_threads: int, run: int = 1, seed: int = 0
) -> Drawn:
    """Keep each row with a chance of its weight times its class's rate.

    Only one row in every `run` is considered, which saves time where all the chances are below `1 / run`.
    """
    n_groups = -(-len(y) // (run * sampling.GROUP))
    chosen = np.empty((n_groups, sampling.GROUP), np.uint8)
    starts = np.zeros(n_groups + 1, np.int64)

    def scan(stage: Stage, *out: Slot | np.ndarray) -> None:
        program = Program(n_groups, 3 * sampling.GROUP, 8)
        program.add(stage, START, seed, run, len(y), y, weights, rates, by_row(chosen), *out)
        program.run(n_threads)

    scan(sampling.choose, by_row(starts[1:]))
    size = np.cumsum(starts, out=starts)[-1]
    drawn = Drawn(np.empty(size, np.int64), np.empty(size), np.empty(size))
    scan(sampling.collect, by_row(starts), *drawn)
    return drawn
