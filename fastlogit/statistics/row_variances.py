"""The uncertainty of each row's own predictors, as stages."""

from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Design, predictor_stride
from fastlogit.kernels import classes, inference, vectors
from fastlogit.kernels.binomial import LINKS
from fastlogit.kernels.program import Program, Slot, by_row
from fastlogit.kernels.simd import padded
from fastlogit.objective.binomial import BinomialTerms
from fastlogit.objective.family import Family, Terms
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.predictor import Predictor
from fastlogit.statistics.inputs.products import add_product, widened


def add_variances(program: Program, design: Design, root: np.ndarray) -> Slot:
    """Add the stages for x' V x, where V = root @ root.T and x has a 1 appended. As a sum of squares it is accurate."""
    root = root if root.size else np.zeros((len(root), 1))
    out = program.scratch()
    whitened = add_product(program, design, root[:-1], root[-1])
    program.add(inference.sum_squares, whitened, predictor_stride(root.shape[1]), out)
    return out


def predictor_variances(design: Design, family: Family, root: np.ndarray, n_threads: int) -> np.ndarray:
    """Shape (predictors, rows), without a multinomial model's reference class."""
    if family.has_thresholds:  # its linear predictor has no intercept
        root = np.vstack([root[: -family.n_intercepts], np.zeros(root.shape[1])])
    by_class = root.reshape(design.n_columns + 1, family.k, root.shape[1]).transpose(1, 0, 2)[family.free_classes]
    out = np.empty((len(by_class), design.n_rows))
    for own_root, own_out in zip(by_class, out):
        program = design.program(max(root.shape[1], 1), 1.0)
        program.add(vectors.write_rows, add_variances(program, design, own_root), 1, 1, by_row(own_out))
        program.run(n_threads)
    return out


def add_leverage(terms: Terms, shard: MemoryRows, root: np.ndarray) -> Slot:
    """Add the stages for the diagonal of a binomial model's hat matrix."""
    assert isinstance(terms, BinomialTerms)
    program = terms.program
    out = terms.program.scratch()
    program.row_cost += shard.design.pass_cost(max(root.shape[1], 1))
    program.add(vectors.times, terms.information(), add_variances(program, shard.design, root), out)
    return out


def add_shifted(program: Program, eta: Slot, sign: int, shifts: np.ndarray) -> Slot:
    """Add the stage for each of `shifts + sign * eta`."""
    stride = predictor_stride(len(shifts))
    z = program.scratch(stride)
    program.add(inference.add_shifts, eta, sign, widened(shifts, stride), stride, z)
    return z


def add_distribution(program: Program, link: str, z: Slot, width: int) -> tuple[Slot, Slot]:
    """Add the stages for the link's distribution function and density at `width` values a row."""
    stride = predictor_stride(width)
    below = program.scratch(stride)
    density = program.scratch(stride)
    program.add(inference.distribution, LINKS[link], z, stride, below, density)
    return below, density


def distribution(link: str, z: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The link's distribution function at `z`, and its density."""
    z = np.ascontiguousarray(z)
    below = np.empty(z.shape)
    density = np.empty(z.shape)
    program = Program(z.size, 10.0)
    flat = (by_row(values.reshape(-1)) for values in (below, density))
    program.add(inference.distribution, LINKS[link], by_row(z.reshape(-1)), 1, *flat)
    program.run(n_threads)
    return below, density


class Local(NamedTuple):
    """A program that finds, for each row of a multinomial or ordinal model, what `kernels.classes` works on."""

    program: Program
    mean: Slot
    jacobian: Slot
    covariance: Slot


def local_model(
    design: Design, family: Family, theta: np.ndarray, root: np.ndarray, offset: np.ndarray | None
) -> Local:
    q = family.n_classes - 1
    predictor = Predictor(design, family)
    rank = padded(max(root.shape[1], 2))
    program = design.program(rank * max(family.k - 1, 1), family.row_cost * q + q * q * (rank / 8 + q))
    predictor.load(theta)
    eta = predictor.eta(program, offset)
    density = None
    stride = predictor_stride(q)
    mean = program.scratch(q + 1)
    jacobian = program.scratch((q + 1) * q)
    family.probabilities(program, eta, predictor.intercept, False, mean)
    if family.has_thresholds:
        density = add_distribution(program, family.link, add_shifted(program, eta, -1, family.split(theta)[1]), q)[1]
    program.add(classes.jacobians, q, mean, density, stride, jacobian)
    return Local(program, mean, jacobian, _add_covariances(program, design, family, widened(root, rank)))


def _add_covariances(program: Program, design: Design, family: Family, root: np.ndarray) -> Slot:
    """An ordinal model's predictors differ only in their thresholds, so one product serves them all."""
    q = family.n_classes - 1
    rank = root.shape[1]
    first = family.free_classes.start
    coef = root[: -family.n_intercepts].reshape(design.n_columns, family.k, rank)[:, first:]
    width = (family.k - first) * rank
    out = program.scratch(q * q)
    whitened = add_product(program, design, family.intercept_sign * coef.reshape(-1, width), np.zeros(width))
    program.add(classes.covariances, q, rank, whitened, width, first * rank, np.ascontiguousarray(root[-q:]), out)
    return out
