"""How the rows link the levels of absorbed factors, which decides what their effects can say.

Take two factors, and let an event be an arrow from its level of the first to its level of the second, and a non-event
an arrow back. Effects can be compared only within a connected component. They are finite only if that is strongly
connected (Fischer, "On the existence and uniqueness of maximum-likelihood estimates in the Rasch model", 1981): an
arrow on no cycle is a row that the two factors predict perfectly, although no level has a constant outcome.
"""

import graphlib
import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from fastlogit.kernels import levels

_SURE = 40.0  # a predictor beyond which the outcome is certain, to rounding error, under every link


def outcome_bits(y: np.ndarray) -> np.ndarray:
    return (y > 0) * np.uint8(levels.EVENT) + (y < 1) * np.uint8(levels.NON_EVENT)


class Recession(NamedTuple):
    """A direction of the effects that helps `rows`, by at least 1 each, and moves no other row that is left."""

    direction: np.ndarray
    rows: np.ndarray


class Links:
    """`codes` has a row for each factor, whose levels are numbered in one series. `sizes` has their counts."""

    def __init__(self, codes: np.ndarray, sizes: list[int], y: np.ndarray) -> None:
        self.codes = codes
        self.n_levels = sum(sizes)
        self._outcomes = outcome_bits(y)
        # For each pair of factors that falls apart: the component of each level.
        self.components: dict[tuple[int, int], np.ndarray] = {}
        self.recessions: list[Recession] = []
        self.is_separated = np.zeros(len(y), bool)
        pairs = list(itertools.combinations(range(len(sizes)), 2))
        doubtful = [
            pair
            for pair in pairs
            if not levels.is_well_linked(codes, *pair, self._outcomes, self.n_levels, sum(sizes[i] for i in pair))
        ]
        for pair in doubtful:
            self.components[pair] = connected_components(self._graph(pair), connection="weak")[1]
        # Without the rows that one pair separates, another pair may separate more.
        while found := [pair for pair in doubtful if self._find_recession(pair)]:
            doubtful = [pair for pair in pairs if [pair] != found]

    def _graph(self, pair: tuple[int, int]) -> scipy.sparse.csr_array:
        first, second = self.codes[list(pair)]
        events, others = ((self._outcomes & bit > 0) & ~self.is_separated for bit in (levels.EVENT, levels.NON_EVENT))
        arrows = np.append(first[events], second[others]), np.append(second[events], first[others])
        return scipy.sparse.csr_array((np.ones(len(arrows[0])), arrows), shape=(self.n_levels, self.n_levels))

    def _find_recession(self, pair: tuple[int, int]) -> bool:
        n_components, component = connected_components(self._graph(pair), connection="strong")
        first, second = self.codes[list(pair)]
        rows = np.flatnonzero((component[first] != component[second]) & ~self.is_separated)
        if not len(rows):
            return False
        ends = component[np.array([first[rows], second[rows]])]
        heights = _heights(np.where(self._outcomes[rows] == levels.EVENT, ends, ends[::-1]), n_components)
        direction = np.zeros(self.n_levels)
        direction[first] = heights[component[first]]
        direction[second] = -heights[component[second]]
        self.recessions.append(Recession(direction, rows))
        self.is_separated[rows] = True
        return True

    def at_limit(self, effects: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """The effects, moved until the separated rows are certain. `rest` is the rest of each row's predictor."""
        for direction, rows in reversed(self.recessions):  # a later one may harm the rows of an earlier one
            eta = rest[rows] + effects[self.codes[:, rows]].sum(axis=0)
            margins = np.where(self._outcomes[rows] == levels.EVENT, eta, -eta)
            effects = effects + max(_SURE - margins.min(), 0) * direction
        return effects


def _heights(arrows: np.ndarray, n_nodes: int) -> np.ndarray:
    """Numbers that fall by at least 1 along each arrow, of a graph with no cycles. Shape (2, arrows) goes in."""
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for tail, head in np.unique(arrows, axis=1).T.tolist():
        sorter.add(tail, head)
    sorter.prepare()
    heights = np.zeros(n_nodes)
    height = 0
    while nodes := sorter.get_ready():
        heights[list(nodes)] = height
        sorter.done(*nodes)
        height += 1
    return heights
