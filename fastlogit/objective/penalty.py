"""sum_j l1_j |theta_j| + l2_j / 2 theta_j^2, inside a box. Intercepts are free."""

from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.vectors import as_numbers
from fastlogit.kernels import parameters
from fastlogit.objective.family import Family

_NOTHING = np.empty(0)


class Penalty(NamedTuple):
    """One value for each parameter. A smooth penalty has only `l2`."""

    l2: np.ndarray
    l1: np.ndarray = _NOTHING
    lower: np.ndarray = _NOTHING
    upper: np.ndarray = _NOTHING

    @property
    def smooth(self) -> bool:
        return not len(self.l1)

    def select(self, chosen: np.ndarray | slice) -> "Penalty":
        return Penalty(*(part[chosen] for part in (self[:1] if self.smooth else self)))

    def value(self, theta: np.ndarray) -> float:
        return 0.5 * float((self.l2 * theta) @ theta) + self.absolute_value(theta)

    def absolute_value(self, theta: np.ndarray) -> float:
        """The L1 part."""
        return 0.0 if self.smooth else float(self.l1 @ np.abs(theta))

    def duality_gap(self, theta: np.ndarray, gradient: np.ndarray, loss: float) -> float:
        """How far a convex `loss` that is never negative, plus this penalty, can be above its minimum."""
        if not self.smooth:
            return parameters.duality_gap(theta, gradient, loss, *self)
        # The objective has at least the ridge's curvature, in every direction.
        return 0.5 * float(gradient @ (gradient / self.l2)) if self.l2.all() else np.inf

    def absolute_change(self, old: np.ndarray, new: np.ndarray) -> float:
        """The change in the L1 part, term by term, so that a tiny one is not lost."""
        return 0.0 if self.smooth else parameters.absolute_change(old, new, self.l1)

    def violation(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The smallest subgradient of the whole objective, given the smooth part's. It is zero at the optimum."""
        if self.smooth:
            return gradient
        parameters.violations(theta, gradient, self.l1, self.lower, self.upper, out := np.empty(len(theta)))
        return out

    def is_free(self, theta: np.ndarray) -> np.ndarray:
        """Which parameters are at neither a kink nor a bound."""
        if self.smooth:
            return np.ones(len(theta), bool)
        return ((theta != 0) | (self.l1 == 0)) & (self.lower < theta) & (theta < self.upper)

    def orthant(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Three rows: the L1 part's slope, and the box in which it holds. A zero opens toward the downhill side."""
        parameters.orthants(theta, gradient, self.l1, self.lower, self.upper, out := np.empty((3, len(theta))))
        return out

    def clip(self, theta: np.ndarray) -> np.ndarray:
        return theta if self.smooth else np.minimum(np.maximum(theta, self.lower), self.upper)

    def resists(self, direction: np.ndarray | float) -> np.ndarray:
        """Which parameters are kept from running off to infinity in this direction."""
        if self.smooth:
            return self.l2 > 0
        return (self.l2 > 0) | (self.l1 > 0) | np.isfinite(np.where(direction > 0, self.upper, self.lower))

    @property
    def holds(self) -> np.ndarray:
        """Which parameters have a penalty or a bound."""
        return self.resists(1.0) | self.resists(-1.0)


def per_column(values: Any, name: str, n_columns: int) -> np.ndarray:
    """A finite number that is not negative, or one for each column."""
    if isinstance(values, float) and 0 <= values < np.inf:
        return np.array(values)
    array = as_numbers(values, name)
    if array.shape not in ((), (n_columns,)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {n_columns} columns; got shape {array.shape}."
        )
    if not ((array >= 0) & (array < np.inf)).all():
        raise ValueError(f"{name} must be finite and not negative; got {values!r}.")
    return array


def make_penalty(family: Family, n_columns: int, l2: Any, l1: Any = 0.0, bounds: Any = None) -> Penalty:
    def spread(values: np.ndarray | float, for_intercepts: float) -> np.ndarray:
        full = np.full(n_columns * family.k + family.n_intercepts, for_intercepts)
        family.split(full)[0].T[...] = values
        return full

    ridge, lasso = spread(per_column(l2, "l2", n_columns), 0.0), per_column(l1, "l1", n_columns)
    if bounds is None and not np.count_nonzero(lasso):
        return Penalty(ridge)
    lower, upper = (-np.inf, np.inf) if bounds is None else _read_bounds(bounds, (family.k, n_columns))
    if not lasso.any() and np.isinf(lower).all() and np.isinf(upper).all():
        return Penalty(ridge)
    return Penalty(ridge, spread(lasso, 0.0), spread(lower, -np.inf), spread(upper, np.inf))


def _read_bounds(bounds: Any, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(bounds, "lb"):  # scipy.optimize.Bounds
        bounds = bounds.lb, bounds.ub
    try:
        sides = [np.array(side, dtype=object) for side in bounds]
        lower, upper = (
            np.broadcast_to(np.where(side == np.array(None), missing, side).astype(np.float64), shape)
            for side, missing in zip(sides, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be a pair (lower, upper), each None, a number, or {shape[1]} values: one for each column."
        ) from None
    if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        raise ValueError("bounds leave a coefficient no finite value: each lower bound must be at most its upper one.")
    return lower, upper
