"""Matched sets: the likelihood of each set's outcomes, given its number of events. It has no intercept."""

from collections.abc import Callable

import numpy as np

from fastlogit.data.dense import tile_stride
from fastlogit.data.design import Basis, Design
from fastlogit.data.runs import RunDesign, Runs
from fastlogit.kernels import conditional, tiles
from fastlogit.kernels.program import ONES, Slot, by_row
from fastlogit.objective.binomial import Binomial
from fastlogit.objective.derivatives import clear_faint_columns
from fastlogit.objective.family import Block, Terms
from fastlogit.objective.memory_rows import MemoryRows


class Conditional(Binomial):
    """For the rows of a `RunDesign`. `counts` has each set's number of events, or of non-events if those are fewer."""

    def __init__(self, sets: Runs, counts: np.ndarray) -> None:
        super().__init__()
        self.sets = sets
        self.most_events = int(counts.max())
        n_states = np.diff(sets.bounds) * counts * (counts > 1)
        self.most_states = int(n_states.max())
        self.row_cost = 6 + 3 * float(n_states.sum()) / sets.n_rows

    def terms(self, block: Block) -> "ConditionalTerms":  # type: ignore[override]
        return ConditionalTerms(self, block)


class ConditionalTerms(Terms):
    """A set's rows are correlated, so the Hessian is no sum over single rows. It is only ever formed whole."""

    family: Conditional

    def __init__(self, family: Conditional, block: Block) -> None:
        super().__init__(family, block)
        program = self.program
        self._sets = by_row(family.sets.codes), family.sets.bounds
        self._odds = program.scratch()
        excess = program.scratch()
        program.add(conditional.relative_odds, *self._sets, block.eta, block.y, self._odds, excess)
        self._inputs = *self._sets, self._odds, block.y, None if block.weights is ONES else block.weights
        self._ratios = program.scratch(0, extra=family.most_states)
        self.loss, self.slope, self._variance = (program.scratch() for _ in range(3))
        out = self.loss, self.slope, self._variance
        program.add(conditional.set_terms, *self._inputs, excess, self._ratios, self._states(3), *out)

    def _states(self, values_each: int) -> Slot:
        return self.program.scratch(0, extra=values_each * (self.family.most_events + 2))

    def hessian(self, design: Design, basis: Basis, precise: bool) -> Callable[[], np.ndarray]:
        assert isinstance(design, RunDesign)
        program = self.program
        p = design.n_columns
        stride = tile_stride(p)
        scale = np.append(basis.scale, np.zeros(stride))
        centred = program.scratch(stride)
        weighted = program.scratch(stride)
        half = program.sums(p * stride)
        noise = program.sums(p)
        columns = self._variance, by_row(design.X), p, scale
        memory = self._ratios, self._states(4 + stride), centred, weighted, stride
        program.add(conditional.covariance_factors, *self._inputs, *columns, *memory, noise)
        if p:
            program.add(tiles.product, p, 0, p, centred, 1, stride, weighted, stride, half, stride, 0)

        def assembled() -> np.ndarray:
            matrix = np.zeros((p + 1, p + 1))
            matrix[:p, :p] = program[half].reshape(p, stride)[:, :p]
            return clear_faint_columns(matrix + matrix.T, program[noise])

        return assembled

    def moves(self, change: Slot, intercept_change: np.ndarray, out: Slot) -> None:
        self.program.add(conditional.moves, *self._sets, change, self.block.y, self._variance, out)

    def curve(self, change: Slot, intercept_change: np.ndarray) -> tuple[Slot, Slot]:
        raise NotImplementedError

    def diagonal(self) -> tuple[Slot, Slot]:
        raise NotImplementedError


class ConditionalRows(MemoryRows):
    def own_start(self, free: np.ndarray) -> np.ndarray:
        """The usual starts draw single rows, which would break up the sets."""
        return np.zeros(self.n_columns + 1)
