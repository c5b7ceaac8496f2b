"""sum_j l1_j |theta_j| + l2_j / 2 theta_j^2, inside a box. Intercepts are free."""

from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.vectors import as_numbers
from fastlogit.objective.family import Family


class Penalty(NamedTuple):
    """One value for each parameter. `l1`, `lower` and `upper` are all None if the penalty is smooth."""

    l2: np.ndarray
    l1: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None

    @property
    def smooth(self) -> bool:
        return self.l1 is None

    def absolute_part(self, theta: np.ndarray) -> float:
        return 0.0 if self.l1 is None else float(self.l1 @ np.abs(theta))

    def absolute_change(self, old: np.ndarray, new: np.ndarray) -> float:
        """Term by term, so that a tiny change is not lost."""
        return 0.0 if self.l1 is None else float(self.l1 @ (np.abs(new) - np.abs(old)))

    def violation(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The smallest subgradient of the whole objective, given the smooth part's. It is zero at the optimum."""
        if self.l1 is None:
            return gradient
        rightwards = gradient + np.where(theta < 0, -self.l1, self.l1)
        leftwards = gradient + np.where(theta > 0, self.l1, -self.l1)
        return np.minimum(rightwards, 0) * (theta < self.upper) + np.maximum(leftwards, 0) * (theta > self.lower)

    def clip(self, theta: np.ndarray) -> np.ndarray:
        return theta if self.l1 is None else np.clip(theta, self.lower, self.upper)

    def resists(self, direction: np.ndarray | float) -> np.ndarray:
        """Which parameters are kept from running off to infinity in this direction."""
        if self.l1 is None:
            return self.l2 > 0
        return (self.l2 > 0) | (self.l1 > 0) | np.isfinite(np.where(direction > 0, self.upper, self.lower))


def per_column(values: Any, name: str, n_columns: int) -> np.ndarray:
    """A finite number that is not negative, or one for each column."""
    array = as_numbers(values, name)
    if array.shape not in ((), (n_columns,)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {n_columns} columns; got shape {array.shape}."
        )
    if not ((array >= 0) & (array < np.inf)).all():
        raise ValueError(f"{name} must be finite and not negative; got {values!r}.")
    return array


def make_penalty(family: Family, n_columns: int, l2: Any, l1: Any = 0.0, bounds: Any = None) -> Penalty:
    def spread(values: np.ndarray, for_intercepts: float) -> np.ndarray:
        full = np.full(n_columns * family.k + family.n_intercepts, for_intercepts)
        family.split(full)[0].T[...] = values
        return full

    ridge, lasso = spread(per_column(l2, "l2", n_columns), 0.0), per_column(l1, "l1", n_columns)
    if bounds is None and not lasso.any():
        return Penalty(ridge)
    lower, upper = _read_bounds(bounds, (family.k, n_columns))
    if not lasso.any() and np.isinf(lower).all() and np.isinf(upper).all():
        return Penalty(ridge)
    return Penalty(ridge, spread(lasso, 0.0), spread(lower, -np.inf), spread(upper, np.inf))


def _read_bounds(bounds: Any, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(bounds, "lb"):  # scipy.optimize.Bounds
        bounds = bounds.lb, bounds.ub
    try:
        sides = [np.array(side, dtype=object) for side in ((None, None) if bounds is None else bounds)]
        lower, upper = (
            np.broadcast_to(np.where(np.equal(side, None), missing, side).astype(np.float64), shape)
            for side, missing in zip(sides, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be a pair (lower, upper), each None, a number, or one value for each of the {shape[1]} columns."
        ) from None
    if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        raise ValueError("bounds leave a coefficient no finite value: each lower bound must be at most its upper one.")
    return lower, upper
