"""Predicted probabilities summed over the rows, with their gradients, when every row's predictors are shifted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from fastlogit.data.design import Design, predictor_stride
from fastlogit.data.vectors import read
from fastlogit.kernels import inference, vectors
from fastlogit.kernels.program import ONES, Program, Slot
from fastlogit.objective.family import Family
from fastlogit.objective.predictor import Predictor
from fastlogit.statistics.inputs.products import add_product_to, add_scaled
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.row_variances import add_distribution, add_shifted

_WIDEST_ROW = 128  # values of scratch a row, in one read
# Enough for an error of about 1e-13 with the complementary log-log link, which is the least smooth.
_NODES = chebyshev.chebpts1(24)
_LAGRANGE = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))


class Means(NamedTuple):
    """The outputs are the event's probability, or else every class's."""

    values: np.ndarray  # (shifts, outputs)
    gradients: np.ndarray  # in theta: (shifts, outputs, parameters)
    slopes: np.ndarray  # in the shift: (shifts, outputs, k)


def shifted_means(
    shard: Shard, theta: np.ndarray, shifts: np.ndarray, design: Design | None = None, weights: np.ndarray | None = None
) -> Means:
    """`shifts` has shape (shifts, k). `design` and `weights` take the place of the shard's own."""
    family = shard.family
    one_read = _softmax_means if family.k > 1 else _cumulative_means
    rows = _Rows(shard, design or shard.design, shard.response.weights if weights is None else weights, theta)
    return _in_reads(one_read, rows, shifts)


def means_of_many_models(
    shard: Shard, design: Design, coef: np.ndarray, shifts: np.ndarray, intercepts: np.ndarray
) -> Means:
    """For a family with one predictor. Each shift has its own row of `coef`."""
    rows = _Rows(shard, design, shard.response.weights, np.append(np.zeros(design.n_columns), intercepts))
    return _in_reads(_cumulative_means, rows, shifts, coef)


def _in_reads(one_read: Callable[..., Means], rows: "_Rows", *by_shift: np.ndarray) -> Means:
    step = max(1, _WIDEST_ROW // (rows.family.k * rows.family.n_intercepts))
    firsts = range(0, len(by_shift[0]), step)
    found = [one_read(rows, *(each[first : first + step] for each in by_shift)) for first in firsts]
    return found[0] if len(found) == 1 else Means(*map(np.concatenate, zip(*found)))


def means_of_many_shifts(shard: Shard, design: Design, theta: np.ndarray, shifts: np.ndarray) -> Means:
    """As `shifted_means`, at a cost that stops growing with the number of shifts if they are single numbers.

    The sums are analytic in the shift, so in a crowded stretch of that axis a few Chebyshev nodes give them all.
    """
    if shard.family.k > 1 or len(shifts) <= len(_NODES):
        return shifted_means(shard, theta, shifts, design)
    points = shifts[:, 0]
    middle = np.median(shifts)
    centres = middle + 2 * np.round((points - middle) / 2)  # each stretch reaches 1 to either side
    nodes = []
    blocks = []
    for centre in np.unique(centres):
        own = np.flatnonzero(centres == centre)
        crowded = len(own) > len(_NODES)
        nodes.append(centre + _NODES if crowded else points[own])
        block = np.zeros((len(points), len(nodes[-1])))
        block[own] = chebyshev.chebval(points[own] - centre, _LAGRANGE).T if crowded else np.eye(len(own))
        blocks.append(block)
    mixture = np.hstack(blocks)
    at_nodes = shifted_means(shard, theta, np.concatenate(nodes)[:, None], design)
    return Means(*(np.tensordot(mixture, part, 1) for part in at_nodes))


class _Rows(NamedTuple):
    shard: Shard
    design: Design
    weights: np.ndarray | None
    theta: np.ndarray

    @property
    def family(self) -> Family:
        return self.shard.family

    def start(self, width: int) -> tuple[Program, Slot, Slot]:
        """A program with the rows' linear predictors and weights."""
        program = self.design.program(max(width, self.family.k), 2.0 * width)
        predictor = Predictor(self.design, self.family)
        predictor.load(self.theta)
        eta = predictor.eta(program, self.shard.response.offset)
        return program, eta, ONES if self.weights is None else read(program, self.weights)

    def finish(self, program: Program, slopes: Slot, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Run it. Return X' slopes and the slopes' sums."""
        columns = self.design.accumulate(program, slopes, width)
        sums = program.sums(width)
        program.add(vectors.add_rows, slopes, predictor_stride(width), sums)
        program.run(self.shard.n_threads)
        self.shard.meter.rows_read += self.shard.n_rows
        return columns(), program[sums]


def _cumulative_means(rows: _Rows, shifts: np.ndarray, coef: np.ndarray | None = None) -> Means:
    family = rows.family
    sign = family.intercept_sign
    n_intercepts = family.n_intercepts
    width = len(shifts) * n_intercepts
    offsets = (shifts if sign > 0 else family.split(rows.theta)[1] - shifts).ravel()
    program, eta, weights = rows.start(width)
    z = add_shifted(program, eta, sign, offsets)
    if coef is not None:
        add_product_to(program, rows.design, sign * coef.repeat(n_intercepts, axis=0).T, z)
    below, density = add_distribution(program, family.link, z, width)
    sums = program.sums(width)
    if rows.weights is not None:
        below, density = (add_scaled(program, each, width, weights) for each in (below, density))
    program.add(vectors.add_rows, below, predictor_stride(width), sums)
    columns, slopes = rows.finish(program, density, width)
    slopes = slopes.reshape(-1, n_intercepts, 1)
    gradients = np.concatenate(
        [sign * columns.T.reshape(len(shifts), n_intercepts, -1), slopes * np.eye(n_intercepts)], axis=2
    )
    found = Means(program[sums].reshape(-1, n_intercepts).copy(), gradients, sign * slopes)
    if sign > 0:
        return found
    # An ordinal class's probability is the difference between those below its two thresholds.
    total = rows.shard.n_rows if rows.weights is None else rows.weights.sum()
    return Means(*(np.diff(part, axis=1, prepend=0, append=end) for part, end in zip(found, (total, 0, 0))))


def _softmax_means(rows: _Rows, shifts: np.ndarray) -> Means:
    k = rows.family.k
    n_shifts = len(shifts)
    width = n_shifts * k * k
    stride = predictor_stride(n_shifts * k * k)
    program, eta, weights = rows.start(width)
    spare = program.scratch(0, extra=n_shifts * k)
    sums = program.sums(n_shifts * k)
    jacobians = program.scratch(stride)
    inputs = k, predictor_stride(k), eta, np.ascontiguousarray(shifts), n_shifts, weights
    program.add(inference.shifted_softmax, *inputs, spare, sums, jacobians, stride)
    columns, slopes = rows.finish(program, jacobians, width)
    gradients = np.vstack([columns, slopes]).reshape(-1, n_shifts, k, k).transpose(1, 2, 0, 3).reshape(n_shifts, k, -1)
    return Means(program[sums].reshape(-1, k).copy(), gradients, slopes.reshape(-1, k, k).copy())
