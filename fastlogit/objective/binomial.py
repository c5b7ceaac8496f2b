"""A response in [0, 1], with the logit, probit or complementary log-log link."""

from collections.abc import Callable

import numpy as np
import scipy.special

from fastlogit.data.design import Basis, Design
from fastlogit.kernels import binomial, vectors
from fastlogit.kernels.binomial import LINKS
from fastlogit.kernels.program import Program, Slot
from fastlogit.objective.family import Block, Family, Terms


def quantile(link: str, below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The link of `below / (below + above)`, accurate in both tails."""
    if link == "logit":
        return np.log(below) - np.log(above)
    if link == "cloglog":
        return np.log(np.log1p(below / above))
    return np.sign(above - below) * scipy.special.ndtri(np.minimum(below, above) / (below + above))


def row_terms(program: Program, link: str, eta: Slot, y: Slot, weights: Slot) -> tuple[Slot, Slot, Slot]:
    """Each row's loss, slope and curvature."""
    out = program.scratch(), program.scratch(), program.scratch()
    if link == "logit":
        program.add(binomial.logit_terms, eta, y, weights, *out)
    else:
        program.add(binomial.link_terms, LINKS[link], eta, y, weights, *out)
    return out


class Binomial(Family):
    name = "binomial"
    n_classes = 2
    k = 1
    n_intercepts = 1

    def __init__(self, link: str = "logit") -> None:
        self.use_link(link)
        self.row_cost = 1.5 if link == "logit" else 30.0

    def null_intercepts(self, class_totals: np.ndarray) -> np.ndarray:
        # A class with no weight starts with a probability that is lost in rounding, but a finite intercept.
        totals = np.where(class_totals > 0, class_totals, 1e-17 * class_totals.sum())
        return quantile(self.link, totals[1:], totals[:1])

    def terms(self, block: Block) -> "BinomialTerms":
        return BinomialTerms(self, block)

    def probabilities(self, program: Program, eta: Slot, intercept: np.ndarray, log: bool, out: Slot) -> None:
        if self.link == "logit":
            program.add(binomial.logit_probabilities, int(log), eta, out)
        else:
            program.add(binomial.link_probabilities, LINKS[self.link], int(log), eta, out)


class BinomialTerms(Terms):
    def __init__(self, family: Family, block: Block) -> None:
        super().__init__(family, block)
        terms = row_terms(self.program, family.link, block.eta, block.y, block.weights)
        self.loss, self.slope, self.curvature = terms

    def information(self) -> Slot:
        """Each row's expected curvature, which for the logit link is the observed one."""
        if self.family.link == "logit":
            return self.curvature
        out = self.program.scratch()
        self.program.add(binomial.link_information, LINKS[self.family.link], self.block.eta, self.block.weights, out)
        return out

    def use_expected_information(self) -> None:
        self.curvature = self.information()

    def curve(self, change: Slot, intercept_change: np.ndarray) -> tuple[Slot, Slot]:
        out = self.program.scratch()
        self.program.add(vectors.times, self.curvature, change, out)
        return out, self.column_sums(out)

    def diagonal(self) -> tuple[Slot, Slot]:
        return self.curvature, self.column_sums(self.curvature)

    def hessian(self, design: Design, basis: Basis, precise: bool) -> Callable[[], np.ndarray]:
        return self._weighted_gram(design, basis, self.curvature, precise)

    def moves(self, change: Slot, intercept_change: np.ndarray, out: Slot) -> None:
        inputs = self.block.eta, change, self.block.y, self.block.weights, self.curvature
        self.program.add(binomial.moves, LINKS[self.family.link], *inputs, out)
