"""`Objective`: the engine's function and derivatives, for a caller's own optimizer."""

from typing import Any

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.forking import ProcessLock
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.penalty import make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.response import check_classes
from fastlogit.solving.columns import Columns, check_size
from fastlogit.solving.setup import check_flag, engine_context, make_rows, public_order, to_engine

MAX_HESSIAN_SIZE = 16_384


class Objective:
    """`sum_i weights_i * loss_i + sum_j l2_j / 2 * coef_j**2`, ready for `scipy.optimize.minimize`.

    `theta` holds the coefficients (class by class, for a multinomial model), then the intercepts or thresholds.
    The data are read in place, and must not change while the objective is in use.

    Parameters
    ----------
    X, y, family, link, weights, offset, l2, fit_intercept, n_jobs
        As in `solve`.

    Attributes
    ----------
    size : int
        The length of `theta`.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.optimize import minimize
    >>> import fastlogit
    >>> X = np.repeat([[0.0], [1.0]], 4, axis=0)
    >>> objective = fastlogit.Objective(X, [0, 0, 0, 1, 0, 1, 1, 1])
    >>> best = minimize(objective.value_and_gradient, objective.start, jac=True)
    >>> np.exp(best.x).round(2)  # the odds ratio, and the odds where x is 0
    array([9.  , 0.33])
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        family: str = "binomial",
        link: str = "logit",
        weights: Any = None,
        offset: Any = None,
        l2: Any = 0.0,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self._arguments = X, y, family, link, weights, offset, l2, fit_intercept, n_jobs
        self._fit_intercept = check_flag(fit_intercept, "fit_intercept")
        rows, schema = make_rows(X, y, family, link, weights, offset, count_threads(n_jobs))
        check_size(rows.n_columns, rows.family)
        l2 = Columns(rows.n_columns, schema).strengths(l2, "l2", default=0.0)
        self._rows = rows
        check_classes(rows.family, rows.weights.class_totals, self._fit_intercept, fitting=False)
        self._problem = Problem(rows, make_penalty(rows.family, rows.n_columns, l2), self._fit_intercept)
        self._order = public_order(rows.family, rows.n_columns, self._fit_intercept)
        self._lock = ProcessLock()
        self.size = len(self._order)
        self.value_and_gradient(self.start)  # finds bad values in X

    def __reduce__(self) -> tuple[Any, ...]:
        return Objective, self._arguments

    @property
    def start(self) -> np.ndarray:
        """A valid `theta` to begin from: zeros, but for ordinal thresholds, which must rise."""
        return self._rows.family.neutral_theta(self._problem.size)[self._order]

    def _read(self, values: Any, name: str) -> np.ndarray:
        return to_engine(self._rows.family, self._rows.n_columns, self._fit_intercept, values, name)

    def value_and_gradient(self, theta: Any) -> tuple[float, np.ndarray]:
        """The objective and its gradient, from one read of X.

        Parameters
        ----------
        theta : array of shape (size,)
            The coefficients, then the intercepts.

        Returns
        -------
        value : float
            It is infinite if ordinal thresholds are out of order.
        gradient : ndarray of shape (size,)
            It is zero where the value is infinite.
        """
        with self._lock.own(), np.errstate(all="ignore"):
            point = self._problem.evaluate(self._read(theta, "theta"))
        gradient = point.gradient[self._order]
        return point.value, gradient if np.isfinite(point.value) else np.zeros(self.size)

    def hessp(self, theta: Any, v: Any) -> np.ndarray:
        """The Hessian times a vector, from one read of X.

        Parameters
        ----------
        theta : array of shape (size,)
            The coefficients, then the intercepts.
        v : array of shape (size,)
            The vector.

        Returns
        -------
        ndarray of shape (size,)
            The product.
        """
        with self._lock.own(), np.errstate(all="ignore"):
            return self._problem.hessp(self._read(theta, "theta"), self._read(v, "v"))[self._order]

    def hessian(self, theta: Any) -> np.ndarray:
        """The matrix of second derivatives, for up to 16,384 parameters.

        Parameters
        ----------
        theta : array of shape (size,)
            The coefficients, then the intercepts.

        Returns
        -------
        ndarray of shape (size, size)
            The Hessian, in the order of `theta`.
        """
        if self.size > MAX_HESSIAN_SIZE:
            raise ValueError(
                f"The Hessian would have {self.size:,} rows, and the limit is {MAX_HESSIAN_SIZE:,}. Use hessp."
            )
        raw = Basis(np.zeros(self._rows.n_columns), np.ones(self._rows.n_columns))
        with self._lock.own(), engine_context(self.size):
            matrix = self._rows.hessian(self._read(theta, "theta"), raw, precise=True)
        matrix[np.diag_indices_from(matrix)] += self._problem.penalty.l2
        return matrix[np.ix_(self._order, self._order)]
