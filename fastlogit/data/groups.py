"""X' r within each group of rows."""

from collections.abc import Callable

import numpy as np

from fastlogit.data.dense import DensePart, tile_stride
from fastlogit.data.design import Basis, Design, predictor_stride
from fastlogit.data.sparse import SparsePart
from fastlogit.kernels import inference
from fastlogit.kernels.program import ONES, Program, Slot, whole


def sum_by_group(
    design: Design, program: Program, basis: Basis, factor: Slot, k: int, groups: Slot, n_groups: int
) -> Callable[[], np.ndarray]:
    """Each group's sum of factor[c] * x[j], for x in `basis` with a 1 appended: shape (groups, columns + 1, k).

    `groups` holds numbers below `n_groups`. As in `Design.gram`, a sparse column may be centred only if it is full.
    """
    order = np.arange(design.n_columns) if design.order is None else design.order
    centre, scale = (whole(np.ascontiguousarray(side[order])) for side in basis)
    width = design.n_columns + 1
    factors = (factor, k, predictor_stride(k))
    sums = program.sums(n_groups * k * width)
    for part, first in design.spans:
        columns = (centre.skip(first), scale.skip(first))
        target = (sums.skip(first), width)
        if isinstance(part, SparsePart):
            program.add(inference.add_entries_by_group, groups, *part.block(), *columns, *factors, *target)
        elif isinstance(part, DensePart):
            stride = tile_stride(part.n_columns)
            part.pack(program, *columns, ONES, tile := program.scratch(stride), stride)
            program.add(inference.add_tile_by_group, groups, tile, stride, part.n_columns, *factors, *target)
    program.add(inference.add_tile_by_group, groups, ONES, 0, 1, *factors, sums.skip(width - 1), width)

    def arranged() -> np.ndarray:
        found = program[sums].reshape(n_groups, k, width)
        if design.order is not None:
            found = found.take(np.append(np.argsort(order), width - 1), axis=2)
        return found.transpose(0, 2, 1)

    return arranged
