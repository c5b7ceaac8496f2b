"""The Newton step by conjugate gradients, for when a curvature model is too rough to vouch for convergence."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature import Curvature, Step, newton_step

_MOST_PRODUCTS = 1000
# Rounding leaves a little gradient along aliased directions. This keeps the solver from chasing it.
_RIDGE = 1e-12


def conjugate_step(curvature: Curvature, source: Problem, point: Point, accuracy: float) -> Step:
    """Solve with `source`'s Hessian at this very point, until the residual has shrunk by `accuracy`."""

    def product(whitened: np.ndarray) -> np.ndarray:
        return curvature.whiten(source.hessp(point.theta, curvature.unwhiten(whitened))) + _RIDGE * whitened

    gradient = curvature.whiten(point.gradient)
    hessian = LinearOperator((len(gradient), len(gradient)), product, dtype=np.float64)
    solution, _ = cg(hessian, gradient, rtol=accuracy, maxiter=_MOST_PRODUCTS)
    return newton_step(point, -curvature.unwhiten(solution), abs(float(solution @ gradient)))
