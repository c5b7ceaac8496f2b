"""What a family of outcomes must supply."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.data.design import Basis, Design, predictor_stride
from fastlogit.kernels import hessians, vectors
from fastlogit.kernels.binomial import LINKS, STEEPEST
from fastlogit.kernels.program import Program, Slot


class Block(NamedTuple):
    """The per-row inputs of a family's stages."""

    program: Program
    eta: Slot
    intercept: np.ndarray
    y: Slot
    weights: Slot


class Family(ABC):
    """The parameters `theta` are a (columns, k) matrix of coefficients, flattened, and then the intercepts."""

    name: str  # for display only
    link: str
    n_classes: int
    k: int  # linear predictors a row
    n_intercepts: int
    row_cost: float
    # Intercepts are added to the predictors (1), or are thresholds from which they are subtracted (-1).
    intercept_sign = 1
    steepest = 1.0  # the most log-odds that a unit of the predictor can be worth
    saturation = 15.0  # a predictor at which a row may have lost nearly all its curvature

    @property
    def has_thresholds(self) -> bool:
        return self.intercept_sign < 0

    @property
    def has_reference_class(self) -> bool:
        """Whether each class has coefficients of its own, which only differences from one class determine."""
        return self.k > 1

    @property
    def has_event(self) -> bool:
        """Whether one probability, the event's, describes a row. The other families give one for each class."""
        return not (self.has_thresholds or self.has_reference_class)

    @property
    def free_classes(self) -> slice:
        """Which of a column's coefficients are estimated when a reference class stays at zero."""
        return slice(1 if self.has_reference_class else 0, None)

    def use_link(self, link: str) -> None:
        self.link = link
        self.steepest = STEEPEST[LINKS[link]]
        self.saturation = self.saturation if link == "logit" else 2.5

    def split(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of the coefficients and the intercepts."""
        return theta[: -self.n_intercepts].reshape(-1, self.k), theta[-self.n_intercepts :]

    def common_slope(self, intercept_gradient: np.ndarray) -> np.ndarray:
        """The gradient that a column of ones would have."""
        return intercept_gradient if self.intercept_sign > 0 else -intercept_gradient.sum(keepdims=True)

    def neutral_theta(self, size: int) -> np.ndarray:
        """Zeros, but for thresholds, which must rise."""
        theta = np.zeros(size)
        if self.has_thresholds:
            self.split(theta)[1][:] = self.null_intercepts(np.ones(self.n_classes))
        return theta

    def from_basis(self, basis: Basis, directions: np.ndarray) -> np.ndarray:
        """Parameters for the columns in `basis`, one set in each column of `directions`, as raw parameters."""
        raw = directions.copy()
        coef, intercepts = self._by_column(raw)
        coef *= basis.scale[:, None]
        intercepts -= self.intercept_sign * (basis.centre @ coef).reshape(self.k, -1)
        return raw

    def to_basis(self, basis: Basis, directions: np.ndarray) -> np.ndarray:
        scaled = directions.copy()
        coef, intercepts = self._by_column(scaled)
        intercepts += self.intercept_sign * (basis.centre @ coef).reshape(self.k, -1)
        coef /= basis.scale[:, None]
        return scaled

    def _by_column(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of shape (columns, k * directions) and (intercepts, directions)."""
        coef = directions[: -self.n_intercepts]
        return coef.reshape(len(coef) // self.k, self.k * directions.shape[1]), directions[-self.n_intercepts :]

    def column_moments(self, hessian: np.ndarray, basis: Basis, centred: bool) -> tuple[np.ndarray, ...]:
        """Each parameter's own curvature, and the columns' weighted means and variances: see the kernel."""
        own = np.empty(len(hessian))
        mean, variance = np.empty((2, len(basis.centre), self.k))
        hessians.column_moments(hessian, self.has_thresholds, centred, basis.centre * basis.scale, mean, variance, own)
        return own, mean, variance

    @abstractmethod
    def null_intercepts(self, class_totals: np.ndarray) -> np.ndarray:
        """The intercepts that reproduce the classes' shares."""

    @abstractmethod
    def terms(self, block: Block) -> "Terms":
        """Add the stages that find each row's loss and slope."""

    @abstractmethod
    def probabilities(self, program: Program, eta: Slot, intercept: np.ndarray, log: bool, out: Slot) -> None:
        """Write a column for each class."""


class Terms(ABC):
    """A block's row losses and slopes in eta, and the stages that give their second derivatives."""

    loss: Slot
    slope: Slot

    def __init__(self, family: Family, block: Block) -> None:
        self.family = family
        self.block = block
        self.program = block.program
        self.k_stride = predictor_stride(family.k)

    def column_sums(self, values: Slot) -> Slot:
        sums = self.program.sums(self.family.k)
        self.program.add(vectors.add_rows, values, self.k_stride, sums)
        return sums

    def intercept_gradient(self) -> Slot:
        return self.column_sums(self.slope)

    def use_expected_information(self) -> None:  # noqa: B027
        """Have `hessian` give its expectation over y, where standard errors rest on that."""

    @abstractmethod
    def curve(self, change: Slot, intercept_change: np.ndarray) -> tuple[Slot, Slot]:
        """How the rows' slopes, and the intercepts' gradient, respond to a change of eta."""

    @abstractmethod
    def diagonal(self) -> tuple[Slot, Slot]:
        """Each row's curvature in each predictor, and the intercepts' own curvature."""

    @abstractmethod
    def hessian(self, design: Design, basis: Basis, precise: bool) -> Callable[[], np.ndarray]:
        """The Hessian for the columns in `basis`. Call the result after each run."""

    @abstractmethod
    def moves(self, change: Slot, intercept_change: np.ndarray, out: Slot) -> None:
        """Raise the maxima of `Moves`."""

    def _weighted_gram(self, design: Design, basis: Basis, weights: Slot, precise: bool) -> Callable[[], np.ndarray]:
        factor = self.program.scratch()
        self.program.add(vectors.square_root, weights, factor)
        return design.gram(self.program, basis, factor, 1, precise)
