"""What every curvature can do: whiten a vector, give a step, and say how far it can be believed."""

import functools
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.bfgs import Product, Secants
from fastlogit.optimize.costs import Kind
from fastlogit.optimize.plan import Plan
from fastlogit.optimize.records import Progress
from fastlogit.optimize.stopping import Trust

NO_CURVATURE = 1e-14  # a direction with this share of its columns' curvature cannot be told from an aliased one


@dataclass(frozen=True)
class Step:
    curvature: "Curvature"
    origin: Point
    whitened: np.ndarray
    squared_norm: float  # d' H d
    gain: float  # the fall in the objective that the model predicts
    target: np.ndarray | None = None  # under L1 or bounds: where it ends, with zeros and bounds hit exactly
    is_true: bool = False  # it comes from the Hessian itself, and not from a model
    is_solved: bool = False  # conjugate gradients reached their accuracy

    @classmethod
    def newton(cls, curvature: "Curvature", origin: Point, whitened: np.ndarray, is_solved: bool = False) -> "Step":
        squared_norm = abs(float(curvature.whitened_gradient(origin) @ whitened))
        return cls(curvature, origin, whitened, squared_norm, 0.5 * squared_norm, is_solved=is_solved)

    @functools.cached_property
    def direction(self) -> np.ndarray:
        """Found only on demand, since SciPy's methods take steps of their own."""
        return self.curvature.unwhiten(self.whitened) if self.target is None else self.target - self.origin.theta

    def end(self, length: float = 1.0) -> np.ndarray:
        """Where it leads. A longer one takes no coefficient past zero, where the slope of L1 changes."""
        if self.target is not None and length == 1:
            return self.target
        end = self.origin.theta + length * self.direction
        if self.target is not None and length > 1:
            end[(end * self.target <= 0) & (self.curvature.problem.penalty.l1 > 0)] = 0
        return end


class Curvature(ABC):
    """A model M of the Hessian at `point`, held as a root W of its inverse: W W' = M^-1.

    In the whitened variables u, where a step is W u and the gradient is W' g, the model is the identity. A subclass
    supplies W. Those that are matrices also say when they can be trusted.
    """

    kind: Kind
    basis: Basis  # in which the rows' sums were taken. The next curvature starts from its centre
    means: np.ndarray  # of the columns, with the rows weighted by curvature: shape (columns, 1 or k)
    stretch: np.ndarray  # each parameter's own scale; zero for one that cannot move
    is_damped = False  # it was stiffened to keep a step sane
    is_singular = False  # some directions have no curvature
    is_precise = False  # single precision proved too coarse for these columns
    memory = 0  # the number of secants that update it
    product_accuracy: float | None = None  # how closely `hessian_product` is worth solving, if not as the plan says

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem = problem
        self.point = point
        self._recent: deque[tuple[Point, np.ndarray]] = deque(maxlen=2)

    @abstractmethod
    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """W' gradient."""

    @abstractmethod
    def unwhiten(self, whitened: np.ndarray) -> np.ndarray:
        """W whitened: a step in theta."""

    def whitened_gradient(self, point: Point) -> np.ndarray:
        """Kept for the last two points, since the methods and the secants each need it."""
        for known, whitened in self._recent:
            if known is point:
                return whitened
        whitened = self.whiten(point.gradient)
        self._recent.append((point, whitened))
        return whitened

    def step(self, point: Point, secants: Secants) -> Step:
        """The Newton step of the model, as the secants have updated it."""
        return Step.newton(self, point, -secants.solve(self.whitened_gradient(point)))

    def learn(self, secants: Secants, old: Point, new: Point, whitened_step: np.ndarray) -> Secants:
        change = self.whitened_gradient(old)
        change = self.whitened_gradient(new) - change
        is_real = whitened_step @ change > 1e-22 * self.problem.magnitude(new)  # any less is rounding error
        return secants.added(whitened_step, change, self.memory) if is_real else secants

    def exact_product(self, problem: Problem, point: Point) -> Product:
        """Multiplies by `problem`'s Hessian in the whitened variables, at the cost of a pass.

        Rounding leaves a little gradient along aliased directions. A tiny ridge keeps a solver from chasing it.
        """
        return lambda u: self.whiten(problem.hessp(point.theta, self.unwhiten(u))) + NO_CURVATURE * u

    def hessian_product(self, point: Point, secants: Secants) -> Product:
        """What the trust-region method multiplies by."""
        return self.exact_product(self.problem, point)

    def is_exact_at(self, point: Point) -> bool:
        """Whether nothing better could be formed."""
        return False

    def trust(self, point: Point, step: Step, progress: Progress, plan: Plan) -> Trust:
        return Trust.NONE

    def duality_gap(self, point: Point) -> float:
        """A bound on how far the objective is above its minimum, which uses the model only for the intercepts."""
        return self.problem.duality_gap(point, self.means, self.stretch)

    def flat_direction(self) -> np.ndarray | None:
        """A mixture of the directions that have no curvature, and zero if there are none. None if it cannot tell."""
        return None

    def reused_for(self, problem: Problem) -> "Curvature | None":
        """This curvature for the same data under another penalty, if that costs less than forming it."""
        return None

    def is_blind_to(self, rounding: np.ndarray) -> bool:
        """Whether rounding the columns to these steps adds far less curvature than any direction has."""
        return False
