"""Each row's own predictors, for models that have several: one a class, or one a threshold."""

from typing import NamedTuple

import numpy as np
import scipy.special

from fastlogit.data.design import Design, predictor_stride
from fastlogit.kernels import inference, vectors
from fastlogit.kernels.program import Program, Slot, by_row
from fastlogit.objective.binomial import LINKS, BinomialTerms
from fastlogit.objective.family import Family, Terms
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.predictor import Prediction
from fastlogit.statistics.inputs.products import add_product, product


def add_variances(program: Program, design: Design, root: np.ndarray) -> Slot:
    """Add the stages for x' V x, where V = root @ root.T and x has a 1 appended. As a sum of squares it is accurate."""
    root, out = root if root.size else np.zeros((len(root), 1)), program.scratch()
    whitened = add_product(program, design, root[:-1], root[-1])
    program.add(inference.sum_squares, whitened, predictor_stride(root.shape[1]), out)
    return out


def variances(design: Design, root: np.ndarray, n_threads: int) -> np.ndarray:
    out, program = np.empty(design.n_rows), design.program(max(root.shape[1], 1), 1.0)
    program.add(vectors.write_rows, add_variances(program, design, root), 1, 1, by_row(out))
    program.run(n_threads)
    return out


def add_leverage(terms: Terms, shard: MemoryRows, root: np.ndarray) -> Slot:
    """Add the stages for the diagonal of a binomial model's hat matrix."""
    assert isinstance(terms, BinomialTerms)
    program, out = terms.program, terms.program.scratch()
    program.row_cost += shard.design.pass_cost(max(root.shape[1], 1))
    program.add(vectors.times, terms.information(), add_variances(program, shard.design, root), out)
    return out


def distribution(link: str, z: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The link's distribution function at `z`, and its density."""
    z = np.ascontiguousarray(z)
    below, density, program = np.empty(z.shape), np.empty(z.shape), Program(z.size, 10.0)
    flat = (by_row(values.reshape(-1)) for values in (below, density))
    program.add(inference.distribution, LINKS[link], by_row(z.reshape(-1)), 1, *flat)
    program.run(n_threads)
    return below, density


def predictors(design: Design, family: Family, directions: np.ndarray, n_threads: int) -> np.ndarray:
    """What each column of `directions` adds to each row's predictors: shape (rows, intercepts, directions)."""
    coef, intercepts = directions[: -family.n_intercepts], directions[-family.n_intercepts :]
    if not directions.size:
        return np.zeros((design.n_rows, *intercepts.shape))
    found = product(design, coef.reshape(design.n_columns, family.k * directions.shape[1]), n_threads)
    found = found.reshape(design.n_rows, family.k, -1)
    return intercepts + found if family.intercept_sign > 0 else intercepts - found


class Local(NamedTuple):
    """A multinomial or ordinal model at some rows."""

    probabilities: np.ndarray  # (rows, classes)
    jacobian: np.ndarray  # of those in the predictors: (rows, classes, predictors)
    covariance: np.ndarray  # of the predictors: (rows, predictors, predictors)


def local_width(family: Family, root: np.ndarray) -> int:
    """The values that `local_model` needs for each row."""
    return family.n_classes * max(root.shape[1], family.n_classes)


def local_model(
    design: Design, family: Family, theta: np.ndarray, root: np.ndarray, offset: np.ndarray | None, n_threads: int
) -> Local:
    """It takes `local_width` values a row, so give it the rows in pieces."""
    prediction, identity = Prediction(design, family, theta, n_threads, offset), np.eye(family.n_classes)
    if family.name == "multinomial":
        mean = scipy.special.softmax(prediction.linear(), axis=1)
        jacobian = mean[:, :, None] * (identity - mean[:, None, :])
    else:
        mean = prediction.probabilities()
        density = distribution(family.link, family.split(theta)[1] - prediction.linear()[:, None], n_threads)[1]
        jacobian = (identity[:, :-1] - identity[:, 1:]) * density[:, None, :]
    whitened = predictors(design, family, root, n_threads)
    return Local(mean, jacobian, whitened @ whitened.transpose(0, 2, 1))
