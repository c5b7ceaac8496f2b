"""Ordered classes: P(y <= j) = F(threshold[j] - x'coef). The thresholds take the place of the intercepts."""

from collections.abc import Callable

import numpy as np

from fastlogit.data.design import Basis, Design, predictor_stride
from fastlogit.kernels import ordinal
from fastlogit.kernels.program import MAX_BLOCK_ROWS, ONES, Program, Slot, whole
from fastlogit.objective.binomial import LINKS, quantile, row_terms
from fastlogit.objective.family import Block, Family, Terms


class Ordinal(Family):
    name = "ordinal"
    k = 1
    intercept_sign = -1

    def __init__(self, n_classes: int, link: str = "logit") -> None:
        self.n_classes = n_classes
        self.n_intercepts = n_classes - 1
        self.use_link(link)
        self.row_cost = 25.0 if link == "logit" else 80.0

    def null_intercepts(self, class_totals: np.ndarray) -> np.ndarray:
        return quantile(self.link, class_totals.cumsum()[:-1], class_totals[::-1].cumsum()[-2::-1])

    def terms(self, block: Block) -> "OrdinalTerms":
        return OrdinalTerms(self, block)

    def probabilities(self, program: Program, eta: Slot, intercept: np.ndarray, log: bool, out: Slot) -> None:
        for label in range(self.n_classes):
            y = whole(np.full(MAX_BLOCK_ROWS, float(label)))
            loss = self.terms(Block(program, eta, intercept, y, ONES)).loss
            program.add(ordinal.write_probability, int(log), loss, out.skip(label), self.n_classes)


class OrdinalTerms(Terms):
    def __init__(self, family: Family, block: Block) -> None:
        super().__init__(family, block)
        program = self.program
        self.top = family.n_intercepts
        lower_tail, near, far, mixed, self.slope, self.curvature = (program.scratch() for _ in range(6))
        self.cuts = program.scratch(1, np.int64), program.scratch(1, np.int64)
        program.add(ordinal.ends, self.top, block.intercept, block.eta, block.y, lower_tail, *self.cuts, near, far)
        near_terms, far_terms = (row_terms(program, family.link, end, lower_tail, ONES) for end in (near, far))
        out = mixed, self.slope, self.curvature
        program.add(ordinal.combine, block.weights, *self.cuts, *near_terms, *far_terms, *out)
        self.loss = near_terms[0]
        self.end_slopes = (near_terms[1], far_terms[1])
        self.end_curvatures = near_terms[2], far_terms[2], mixed

    def _threshold_sums(self, near: Slot, far: Slot) -> Slot:
        sums = self.program.sums(self.top)
        self.program.add(ordinal.add_to_cuts, *self.cuts, near, far, 0, sums)
        return sums

    def _responses(self, change: Slot, threshold_change: np.ndarray) -> tuple[Slot, Slot, Slot]:
        out = self.program.scratch(), self.program.scratch(), self.program.scratch()
        self.program.add(ordinal.curve, *self.cuts, *self.end_curvatures, threshold_change, change, *out)
        return out

    def _threshold_curvature(self) -> tuple[Slot, Slot]:
        out = self.program.sums(self.top), self.program.sums(self.top - 1)
        self.program.add(ordinal.threshold_curvature, *self.cuts, *self.end_curvatures, *out)
        return out

    def intercept_gradient(self) -> Slot:
        return self._threshold_sums(*self.end_slopes)

    def curve(self, change: Slot, intercept_change: np.ndarray) -> tuple[Slot, Slot]:
        near, far, out = self._responses(change, intercept_change)
        return out, self._threshold_sums(near, far)

    def diagonal(self) -> tuple[Slot, Slot]:
        return self.curvature, self._threshold_curvature()[0]

    def hessian(self, design: Design, basis: Basis, precise: bool) -> Callable[[], np.ndarray]:
        program = self.program
        p = design.n_columns
        k_stride = predictor_stride(self.top)
        gram = self._weighted_gram(design, basis, self.curvature, precise)
        diagonal, neighbours = self._threshold_curvature()
        by_threshold = program.scratch(k_stride)
        near, far, _ = self._responses(ONES, np.zeros(self.top))
        program.add(ordinal.add_to_cuts, *self.cuts, near, far, k_stride, by_threshold)
        moments = design.moments(program, basis, by_threshold, self.top)

        def assembled() -> np.ndarray:
            own = np.diag(program[diagonal]) + np.diag(program[neighbours], 1) + np.diag(program[neighbours], -1)
            mixed = moments()[0]
            return np.block([[gram()[:p, :p], mixed], [mixed.T, own]])

        return assembled

    def moves(self, change: Slot, intercept_change: np.ndarray, out: Slot) -> None:
        _, eta, thresholds, y, weights = self.block
        inputs = thresholds, eta, intercept_change, change, y, weights, self.curvature
        self.program.add(ordinal.moves, LINKS[self.family.link], self.top, *inputs, out)
