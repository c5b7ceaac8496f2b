"""Natural cubic splines in some of a design's columns, computed a block at a time and never stored."""

import numpy as np

from fastlogit.data.dense import Converted
from fastlogit.data.design import Design, predictor_stride
from fastlogit.data.part import Part
from fastlogit.kernels import inference
from fastlogit.kernels.program import Program, Slot
from fastlogit.kernels.simd import padded
from fastlogit.statistics.inputs.products import add_product, picking

_QUANTILES = np.array([0.05, 0.275, 0.5, 0.725, 0.95])
N_CURVES = len(_QUANTILES) - 2  # the constant and the line are the rest of the spline


def find_knots(sample: np.ndarray, lowest: float, highest: float) -> np.ndarray | None:
    """For a column with this range. None if it has only two values.

    The curves are zero before the first knot, so the knots start from the longer tail. Otherwise a far outlier would
    make every curve look like the column itself. If there are too few knots, the last but one is repeated.
    """
    ascending = np.sort(sample)
    if len(knots := _distinct_quantiles(ascending)) < 3:  # most rows are tied
        knots = _distinct_quantiles(np.unique(ascending))
    if len(knots) < 3:
        return None
    if highest - knots[-1] > knots[0] - lowest:
        knots.reverse()
    return np.array(knots[:-1] + knots[-2:-1] * (len(_QUANTILES) - len(knots)) + knots[-1:])


def count_curves(knots: np.ndarray) -> int:
    return len(set(knots.tolist())) - 2


def _distinct_quantiles(ascending: np.ndarray) -> list[float]:
    return sorted(set(ascending[np.rint(_QUANTILES * (len(ascending) - 1)).astype(int)].tolist()))


class Splines(Converted):
    """Each column's first curve, then each one's second, and so on. Those past `count_curves` are to be ignored."""

    def __init__(self, design: Design, columns: list[int], knots: np.ndarray) -> None:
        """`knots` has a row for each of `columns`."""
        super().__init__(np.empty((0, N_CURVES * len(columns))))
        self.design = design
        self.columns = columns
        self.knots = knots

    def _block(self, program: Program) -> tuple[Slot, int, int]:
        if self not in program.shared:
            width = len(self.columns)
            x = add_product(program, self.design, picking(self.design, self.columns), np.zeros(width))
            knots = self.knots.T.take(np.arange(padded(width)), axis=1, mode="clip")
            origins = knots[0]
            scales = 1 / (knots[-1] - knots[0])
            inner = (knots[:-1] - origins) * scales
            program.shared[self] = out = program.scratch(self.n_columns)
            spline = origins, scales, inner, 1 / (1 - inner), N_CURVES
            program.add(inference.natural_splines, x, predictor_stride(width), width, *spline, out)
        return program.shared[self], self.n_columns, self.n_columns

    def take(self, rows: np.ndarray, n_threads: int) -> Part:
        return Splines(self.design.take(rows, n_threads), self.columns, self.knots)
