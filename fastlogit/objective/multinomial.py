"""The softmax model, with a predictor for every class."""

from collections.abc import Callable

import numpy as np

from fastlogit.data.design import Basis, Design, predictor_stride
from fastlogit.kernels import multinomial, vectors
from fastlogit.kernels.program import Program, Slot
from fastlogit.objective.family import Block, Family, Terms


def _softmax(program: Program, k: int, eta: Slot) -> tuple[Slot, Slot, Slot]:
    """The probabilities, the odds against the likeliest class, and its number. Shifts `eta` in place."""
    k_stride = predictor_stride(k)
    out = program.scratch(k_stride), program.scratch(), program.scratch(1, np.int64)
    program.add(multinomial.softmax, k, k_stride, eta, np.where(np.arange(k_stride) < k, 0, -np.inf), *out)
    return out


class Multinomial(Family):
    name = "multinomial"
    link = "logit"

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.k = self.n_intercepts = n_classes
        self.row_cost = 8 + 1.2 * n_classes

    def null_intercepts(self, class_totals: np.ndarray) -> np.ndarray:
        # A class with no weight starts so low that it has no probability, and so no gradient either.
        with np.errstate(divide="ignore"):
            logs = np.maximum(np.log(class_totals / class_totals.sum()), -1000.0)
        return logs - logs.mean()

    def terms(self, block: Block) -> "MultinomialTerms":
        return MultinomialTerms(self, block)

    def probabilities(self, program: Program, eta: Slot, intercept: np.ndarray, log: bool, out: Slot) -> None:
        mean, others, _ = _softmax(program, self.k, eta)
        if log:
            program.add(multinomial.log_probabilities, self.k, predictor_stride(self.k), eta, others, out)
        else:
            program.add(vectors.write_rows, mean, predictor_stride(self.k), self.k, out)


class MultinomialTerms(Terms):
    def __init__(self, family: Family, block: Block) -> None:
        super().__init__(family, block)
        self.mean, self.others, self.best = softmax = _softmax(self.program, family.k, block.eta)
        self.loss = self.program.scratch()
        self.slope = self.program.scratch(self.k_stride)
        inputs = block.eta, *softmax, block.y, block.weights
        self.program.add(multinomial.terms, self.k_stride, *inputs, self.loss, self.slope)

    def curve(self, change: Slot, intercept_change: np.ndarray) -> tuple[Slot, Slot]:
        out = self.program.scratch(self.k_stride)
        self.program.add(multinomial.curve, self.k_stride, self.mean, self.best, self.block.weights, change, out)
        return out, self.column_sums(out)

    def diagonal(self) -> tuple[Slot, Slot]:
        out = self.program.scratch(self.k_stride)
        inputs = self.mean, self.others, self.best, self.block.weights
        self.program.add(multinomial.diagonal, self.k_stride, *inputs, out)
        return out, self.column_sums(out)

    def hessian(self, design: Design, basis: Basis, precise: bool) -> Callable[[], np.ndarray]:
        k = self.family.k
        factor = self.program.scratch(self.k_stride)
        self.program.add(multinomial.factor, self.k_stride, self.mean, self.block.weights, factor)
        gram = design.gram(self.program, basis, factor, k, precise)

        def from_pairs() -> np.ndarray:
            # p (1 - p) is the sum of p q over the other classes' q, and found that way it does not cancel.
            matrix = gram()
            blocks = np.negative(matrix, out=matrix).reshape(-1, k, design.n_columns + 1, k)
            own = np.einsum("icjc->icj", blocks)
            own[...] = 0
            own[...] = -(blocks @ np.ones(k))
            return matrix

        return from_pairs

    def moves(self, change: Slot, intercept_change: np.ndarray, out: Slot) -> None:
        inputs = change, self.block.y, self.block.weights, self.mean
        self.program.add(multinomial.moves, self.family.k, self.k_stride, *inputs, out)
