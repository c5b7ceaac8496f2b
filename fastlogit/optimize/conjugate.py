"""The Newton step by conjugate gradients, for when a curvature model is too rough to vouch for convergence."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from fastlogit.objective.problem import Point, Problem
from fastlogit.optimize.curvature import Curvature, Step, newton_step

_MOST_PRODUCTS = 1000
# Rounding leaves a little gradient along aliased directions. This keeps the solver from chasing it.
_RIDGE = 1e-12


def conjugate_step(curvature: Curvature, source: Problem, point: Point, accuracy: float) -> Step:
    """Solve with `source`'s Hessian at this very point, until the residual has shrunk by `accuracy`.

    With L1 or bounds (and a diagonal model), parameters that are content at zero or at a bound stay there.
    """
    penalty, free = source.penalty, np.ones(source.size, bool)
    violation = penalty.violation(point.theta, point.gradient)
    if not penalty.smooth:
        _, lower, upper = penalty.orthant(point.theta, point.gradient)
        free = (violation != 0) | ((lower < point.theta) & (point.theta < upper))
        if source.family.k > 1:  # with all its classes free, a column could shift for ever and meet no curvature
            by_class = free.reshape(-1, source.family.k)
            loose = np.flatnonzero((free & (penalty.l1 > 0) & (penalty.l2 == 0)).reshape(by_class.shape).all(axis=1))
            by_class[loose, np.abs(point.theta.reshape(by_class.shape)[loose]).argmin(axis=1)] = False

    def product(whitened: np.ndarray) -> np.ndarray:
        return free * curvature.whiten(source.hessp(point.theta, curvature.unwhiten(whitened))) + _RIDGE * whitened

    gradient = free * curvature.whiten(violation)
    hessian = LinearOperator((len(gradient), len(gradient)), product, dtype=np.float64)
    solution, _ = cg(hessian, gradient, rtol=accuracy, maxiter=_MOST_PRODUCTS)
    step = newton_step(point, -curvature.unwhiten(solution), abs(float(solution @ gradient)))
    if penalty.smooth:
        return step
    target = np.clip(step.target, lower, upper)
    if not np.array_equal(target, step.target):  # keep the intercepts in step with the clipped coefficients
        target = step.target + curvature.uncentred(target - step.target)
        target = np.clip(target, lower, upper)
    return step._replace(direction=target - point.theta, target=target)
