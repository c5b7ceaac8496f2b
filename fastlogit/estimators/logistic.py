"""`LogisticRegression`."""

from typing import Any, Self

import numpy as np

from fastlogit.estimators.base import LogisticModel
from fastlogit.estimators.parameters import UNSET, check_parameters, effective_C, effective_l1_ratio, engine_solver
from fastlogit.estimators.training import Training
from fastlogit.objective.problem import Problem
from fastlogit.optimize.records import Settings
from fastlogit.solving.path import ElasticNet
from fastlogit.solving.progress import iteration_display
from fastlogit.solving.solve import solve_problem, warn_unless_converged


class LogisticRegression(LogisticModel):
    """Logistic regression, binary or multinomial, with scikit-learn's objective and interface.

    It minimises `C * sum(weight * log_loss) + l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|^2`. It reaches
    the optimum whatever the columns' units, and the intercept is never penalised.

    Parameters
    ----------
    penalty : {"l1", "l2", "elasticnet", None}, optional
        If given, it wins over `l1_ratio`; None also wins over `C` and `alpha`.
    C : float, default 1
        The inverse of the penalty's strength; `np.inf` is no penalty.
    alpha : float, default 1
        The penalty's strength, `1 / C`. Set only one of the two.
    l1_ratio : float, default 0
        From 0 (ridge) to 1 (lasso).
    tol : float, default 1e-4
        Stop when the Newton step d has `sqrt(d' H d / objective) <= tol` and moves no row's log-odds by over 0.1.
    fit_intercept : bool, default True
        Whether the model has an intercept.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each label's rows. "balanced" gives every class the same total.
    solver : {"auto", "trust-region", "lbfgs"}, default "auto"
        All reach the same optimum. scikit-learn's other names mean "auto".
    max_iter : int, default 100
        The most steps to take on all the rows.
    verbose : int, default 0
        1 shows a progress bar, with one for each read of data that are not in memory, and 2 a line for each iteration.
    warm_start : bool, default False
        Start from the last fit, if its classes and columns were the same.
    n_jobs : int, optional
        The number of threads; None takes every core that the process may use. It changes no bit of the result.
    penalty_factor : array or dict, optional
        Multiplies the penalty of each column of `coef_`. A dict names some of a table's columns, as in
        `{"age": 0}`, and leaves the others at 1. A factor's name covers its levels.
    bounds : (lower, upper) or dict, optional
        Limits on the coefficients. Each side is None, a number, or one value for each column of `coef_`. A dict has
        a pair for some of a table's columns, as in `{"amount": (0, None)}`.
    standardize : bool, default False
        Penalise each numeric column as if it were scaled to unit variance. `coef_` keeps the columns' units.
    missing : {"error", "indicator"}, default "error"
        With "indicator", a missing number takes its column's mean, and a column that had one in the fit gets a
        coefficient `name[missing]`. In a factor, a missing value is always a level.
    unseen : {"ignore", "error"}, default "ignore"
        Whether a level that the fit did not see adds zero, or is refused. With no penalty it is always refused.
    dual, intercept_scaling, random_state
        Accepted for scikit-learn's sake. They do nothing.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    coef_ : ndarray of shape (1, columns) or (classes, columns)
        The coefficients. A categorical column has one for each level. Indicators of missing numbers come last.
    intercept_ : ndarray of shape (1,) or (classes,)
        The intercepts.
    baseline_ : ndarray of shape (1,) or (classes,)
        The log-odds from which `contributions` are measured.
    coef_names_ : ndarray of str
        The name of each column of `coef_`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X was a table whose names are all text.
    n_passes_ : float
        The number of rows read, over the number of rows.
    n_iter_ : ndarray of shape (1,)
        The number of steps on all the rows.
    history_ : tuple of Iteration
        A record of each of those steps.
    solver_ : {"auto", "trust-region", "lbfgs"}
        What `solver` stood for.
    status_ : Status
        Why the fit ended.

    Examples
    --------
    >>> import pandas as pd
    >>> import fastlogit
    >>> X = pd.DataFrame({"age": [20, 30, 40, 50, 60, 70], "plan": ["free", "pro"] * 3})
    >>> y = ["left", "left", "left", "stayed", "stayed", "stayed"]
    >>> model = fastlogit.LogisticRegression(bounds={"age": (0, None)}).fit(X, y)
    >>> model.coef_names_.tolist()
    ['age', 'plan[free]', 'plan[pro]']
    >>> model.predict(pd.DataFrame({"age": [25, 65], "plan": ["pro", "free"]})).tolist()
    ['left', 'stayed']
    """

    def __init__(
        self,
        penalty: str | None = UNSET,
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        standardize: bool = False,
        missing: str = "error",
        unseen: str = "ignore",
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.standardize = standardize
        self.missing = missing
        self.unseen = unseen

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None, **params: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix, table, Batches or Dask collection
            It is never changed. `Batches` bring their own labels, weights and offset.
        y : array of shape (rows,)
            Labels of any type, with at least two classes.
        sample_weight : array of shape (rows,), optional
            Multiplies each row's loss.
        offset : array of shape (rows,) or (rows, classes), optional
            Added to each row's log-odds.
        **params
            Refused. scikit-learn routes them to its callbacks.

        Returns
        -------
        self
            The fitted estimator. A fit that fails leaves it as it was.
        """
        if params:
            raise ValueError(
                f"LogisticRegression.fit does not take {sorted(params)}. In scikit-learn, passing more arguments is "
                "only supported if enable_metadata_routing=True, and for callbacks, which fastlogit lacks."
            )
        check_parameters(self)
        l1_ratio = effective_l1_ratio(self.penalty, self.l1_ratio)
        C = effective_C(self)
        training = self._read_training(X, y, sample_weight, offset)
        net = ElasticNet.of(l1_ratio, self.penalty_factor, training.columns)
        penalty = net.penalty(training.rows, C)
        problem = Problem(training.rows, penalty, self.fit_intercept)
        with iteration_display(self.verbose) as display:
            settings = Settings(engine_solver(self.solver), self.tol, self.max_iter, display)
            solution = solve_problem(problem, settings, self._start(training), training.columns.schema)
        self._store(X, training, problem, solution.coef, solution.intercept)
        self.n_iter_ = np.array([solution.n_iter], dtype=np.int32)
        self.history_ = solution.history
        self.status_ = solution.status
        self.n_passes_ = solution.n_passes
        warn_unless_converged(solution.status)
        return self

    def _start(self, training: Training) -> np.ndarray | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        family = training.rows.family
        same_classes = np.array_equal(getattr(self, "classes_", training.classes), training.classes)
        if not same_classes or self._dense_coef().shape != (family.k, training.columns.count):
            return None
        intercepts = np.broadcast_to(self.intercept_, family.k) * self.fit_intercept
        theta = np.append(self._dense_coef().T, intercepts).astype(np.float64, copy=False)
        return training.columns.restrict(theta, family)
