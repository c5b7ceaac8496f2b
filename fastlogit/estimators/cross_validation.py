"""`LogisticRegressionCV`."""

import contextlib
import copy
import math
import numbers
from typing import Any, NamedTuple, Self

import numpy as np
import sklearn
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from fastlogit.data.sources.detect import is_large
from fastlogit.data.vectors import as_array, as_numbers
from fastlogit.estimators import folds, scorers
from fastlogit.estimators.base import LogisticModel
from fastlogit.estimators.logistic import LogisticRegression
from fastlogit.estimators.parameters import UNSET, check_parameters, effective_l1_ratio, engine_solver, is_unset
from fastlogit.estimators.training import Training
from fastlogit.kernels.threads import single_threaded_blas
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.problem import Problem
from fastlogit.optimize.records import Settings, Status
from fastlogit.solving.columns import Columns
from fastlogit.solving.path import ElasticNet, check_path_size, read_Cs
from fastlogit.solving.progress import progress_bar
from fastlogit.solving.solve import Solution, solve_problem, warn_unless_converged

_DEFAULT_GRID = 10


class _Grid(NamedTuple):
    """Results by fold, l1_ratio and C."""

    scores: np.ndarray
    n_iter: np.ndarray
    paths: np.ndarray  # then by class and column, with the intercept last
    statuses: set[Status]

    def record(self, at: tuple[int, int, int], fit: Solution) -> None:
        self.paths[at][:, :-1] = fit.coef
        self.paths[at][:, -1] = fit.intercept
        self.n_iter[at] = fit.n_iter
        self.statuses.add(fit.status)

    def best(self, shared: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The folds that could be scored, and the places of each one's best l1_ratio and C, or of the best for all."""
        scored = np.flatnonzero(~np.isnan(self.scores).all(axis=(1, 2)))
        if not len(scored):
            raise ValueError("The scorer gave NaN in every fold, so no C can be chosen.")
        # In this order, ties go to the first C and then to the first l1_ratio.
        scores = self.scores[scored].transpose(0, 2, 1).reshape(len(scored), -1)
        scores[np.isnan(scores)] = -np.inf
        best = np.full(len(scored), scores.sum(axis=0).argmax()) if shared else scores.argmax(axis=1)
        best_C, best_ratio = np.divmod(best, self.scores.shape[1])
        return scored, best_ratio, best_C


class LogisticRegressionCV(LogisticModel):
    """`LogisticRegression` with `C` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    Cs : int or sequence, default 10
        The values to try. A count spaces them geometrically from 1e-4 to 1e4.
    alphas : int or sequence, default 10
        The same values as `1 / C`. Set only one of the two.
    l1_ratios : sequence of float, default (0.0,)
        The values to try, from 0 (ridge) to 1 (lasso).
    cv : int, splitter or iterable of (train, test), optional
        Five stratified folds by default.
    scoring : str or callable, default "neg_log_loss"
        Any scikit-learn scorer. None means accuracy.
    refit : bool, default True
        Fit all the rows with the best values. If False, average each fold's best coefficients.
    verbose : int, default 0
        Above 0, show a progress bar.
    penalty, tol, fit_intercept, solver, max_iter, n_jobs, penalty_factor, bounds, unseen
        As in `LogisticRegression`.
    class_weight : dict or "balanced", optional
        It counts in both the folds' fits and their scores.
    standardize, missing
        As in `LogisticRegression`. Each fold takes its scales and means from its own training rows.
    dual, intercept_scaling, random_state, use_legacy_attributes
        Accepted for scikit-learn's sake. They do nothing: the attributes always have the shapes below.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
        The values that were chosen.
    Cs_, alphas_, l1_ratios_ : ndarray
        The values that were tried.
    scores_, n_iter_ : ndarray of shape (folds, l1_ratios, Cs)
        Each fit's score on its test rows, and its number of steps.
    coefs_paths_ : ndarray of shape (folds, l1_ratios, Cs, classes or 1, columns + fit_intercept)
        Each fit's coefficients, with any intercept last.
    classes_, coef_, intercept_, baseline_, coef_names_, n_passes_, n_features_in_, feature_names_in_, solver_
        As in `LogisticRegression`.

    Examples
    --------
    >>> import pandas as pd
    >>> import fastlogit
    >>> X = pd.DataFrame({"age": [20, 30, 40, 50, 60, 70], "plan": ["free", "pro"] * 3})
    >>> y = ["left", "left", "left", "stayed", "stayed", "stayed"]
    >>> model = fastlogit.LogisticRegressionCV(Cs=[1e-6, 0.1], cv=3).fit(X, y)
    >>> model.C_, model.scores_.shape
    (0.1, (3, 1, 2))
    """

    __metadata_request__score = {"sample_weight": UNUSED}  # noqa: RUF012 (it goes to the scorer)
    __metadata_request__fit = {"groups": UNUSED}  # noqa: RUF012 (it goes to the splitter)

    def __init__(
        self,
        *,
        Cs: Any = 10,
        alphas: Any = 10,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str | None = UNSET,
        scoring: Any = "neg_log_loss",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: Any = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        standardize: bool = False,
        missing: str = "error",
        unseen: str = "ignore",
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.standardize = standardize
        self.missing = missing
        self.unseen = unseen

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, *, offset: Any = None, **params: Any
    ) -> Self:
        """Choose `C` and `l1_ratio`, and fit the model.

        Parameters
        ----------
        X : array, sparse matrix or table
            It must be in memory, and is never changed.
        y : array of shape (rows,)
            Labels of any type, with at least two classes.
        sample_weight : array of shape (rows,), optional
            It counts in both fitting and scoring.
        groups : array of shape (rows,), optional
            For the splitter.
        offset : array of shape (rows,) or (rows, classes), optional
            Added to each row's log-odds, in both fitting and scoring.
        **params
            For the splitter and the scorer, if scikit-learn's metadata routing is enabled.

        Returns
        -------
        self
            The fitted estimator. A fit that fails leaves it as it was.
        """
        check_parameters(self)
        if is_large(X):
            raise TypeError(
                "LogisticRegressionCV needs its rows in memory. Choose C on a sample, or with fastlogit.path and "
                "rows held out, and then fit LogisticRegression to all the data."
            )
        Cs, alphas = self._read_strengths()
        l1_ratios = self._read_l1_ratios()
        training = self._read_training(X, y, sample_weight, offset)
        groups = None if groups is None else as_array(groups)
        split_params, score_params = self._route("fit", params, sample_weight=training.sample_weight, groups=groups)
        settings = Settings(engine_solver(self.solver), self.tol, self.max_iter)
        with single_threaded_blas():
            grid = self._cross_validate(X, training, Cs, l1_ratios, settings, split_params, score_params)
        scored, best_ratio, best_C = grid.best(shared=self.refit)
        if self.refit:
            best_ratio = best_ratio[:1]
            best_C = best_C[:1]
        # Without a refit the folds' choices are averaged, on the scale that the caller chose.
        if _is_default_grid(self.alphas):
            C = float(Cs[best_C].mean())
            alpha = 1 / C
        else:
            alpha = float(alphas[best_C].mean())
            C = 1 / alpha if alpha else math.inf
        l1_ratio = float(l1_ratios[best_ratio].mean())
        penalty = ElasticNet.of(l1_ratio, self.penalty_factor, training.columns).penalty(training.rows, C)
        problem = Problem(training.rows, penalty, self.fit_intercept)
        if self.refit:
            solution = solve_problem(problem, settings, None, training.columns.schema)
            coef = solution.coef
            intercept = solution.intercept
            grid.statuses.add(solution.status)
        else:
            average = grid.paths[scored, best_ratio, best_C].mean(axis=0)
            coef = average[:, :-1]
            intercept = average[:, -1]
        self._store(X, training, problem, coef, intercept)
        self.C_ = C
        self.Cs_ = Cs
        self.alpha_ = alpha
        self.alphas_ = alphas
        self.l1_ratio_ = l1_ratio
        self.l1_ratios_ = l1_ratios
        self.scores_ = grid.scores
        self.n_iter_ = grid.n_iter
        self.n_passes_ = training.rows.meter.rows_read / training.rows.n_rows
        self.coefs_paths_ = _all_columns(grid.paths, training.columns)[..., : None if self.fit_intercept else -1]
        for status in grid.statuses:
            warn_unless_converged(status)
        return self

    def _read_strengths(self) -> tuple[np.ndarray, np.ndarray]:
        """The values to try, as C and as alpha."""
        if self.penalty is None:
            raise ValueError("With penalty=None there is nothing to cross-validate. Use LogisticRegression.")
        has_alphas = not _is_default_grid(self.alphas)
        has_Cs = not _is_default_grid(self.Cs)
        if has_alphas and has_Cs:
            raise ValueError("Set either alphas or Cs, but not both: alpha is 1 / C.")
        given = self.alphas if has_alphas else self.Cs if has_Cs else _DEFAULT_GRID
        if isinstance(given, numbers.Integral) and 0 < int(given) <= 10**6:
            return np.logspace(-4, 4, int(given)), np.logspace(4, -4, int(given))
        if has_Cs:
            Cs = read_Cs(given)
            return Cs, 1 / Cs
        alphas = as_numbers(given, "alphas").astype(np.float64)
        if alphas.ndim != 1 or not len(alphas) or not ((alphas >= 0) & (alphas < np.inf)).all():
            raise ValueError(f"alphas must be a count, or a sequence of finite numbers from zero up; got {given!r}.")
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / np.abs(alphas), alphas

    def _read_l1_ratios(self) -> np.ndarray:
        given: Any = [None] if self.l1_ratios is None else self.l1_ratios
        if np.ndim(given) != 1 or not len(given) or not all(map(_is_ratio, given)):
            raise ValueError(f"l1_ratios must be a sequence of numbers from 0 to 1; got {self.l1_ratios!r}.")
        ratios = [effective_l1_ratio(self.penalty, ratio) for ratio in given]
        return np.array(ratios[:1] if self.penalty in ("l1", "l2") else ratios)

    def _cross_validate(
        self,
        X: Any,
        training: Training,
        Cs: np.ndarray,
        l1_ratios: np.ndarray,
        settings: Settings,
        split_params: dict[str, Any],
        score_params: dict[str, Any],
    ) -> _Grid:
        rows = training.rows
        assert isinstance(rows, MemoryRows)
        y = training.classes[rows.response.y.astype(np.intp, copy=False)]
        splitter = check_cv(self.cv, y, classifier=True)
        n_folds = splitter.get_n_splits(X, y, **split_params)
        if not n_folds:
            raise ValueError("cv gave no folds.")
        shape = n_folds, len(l1_ratios), len(Cs)
        check_path_size(math.prod(shape), training.columns.count * rows.family.k)
        paths = np.empty((*shape, rows.family.k, rows.n_columns + 1))
        grid = _Grid(np.empty(shape), np.empty(shape, np.int32), paths, set())
        with progress_bar(" fits", grid.scores.size) if self.verbose else contextlib.nullcontext() as bar:
            for fold, split in zip(range(n_folds), splitter.split(X, y, **split_params), strict=True):
                train, test = (folds.read_fold(indices, rows.n_rows) for indices in split)
                own = folds.training_fold(training, train, self.standardize)
                score = self._fold_score(X, y, training, own, test, score_params)
                for ratio, l1_ratio in enumerate(l1_ratios):
                    net = ElasticNet.of(l1_ratio, self.penalty_factor, own.columns)
                    for c, fit in folds.fold_path(own.rows, net, Cs, self.fit_intercept, settings):
                        grid.record((fold, ratio, c), fit)
                        if bar is not None:
                            bar.update()
                    # The fits go from the strongest penalty down, but a scorer sees them in the caller's order.
                    grid.scores[fold, ratio] = [score(fit[:, :-1], fit[:, -1]) for fit in paths[fold, ratio]]
        return grid

    def _fold_score(
        self, X: Any, y: np.ndarray, training: Training, fold: folds.Fold, test: np.ndarray, params: dict[str, Any]
    ) -> scorers.Score:
        rows = training.rows
        assert isinstance(rows, MemoryRows)
        if self.class_weight is not None and scorers.takes_weights(self.scoring):
            params = params | {"sample_weight": rows.response.weights}  # which include the sample's own
        name = scorers.scorer_name(self.scoring)
        if name in scorers.ROW_SCORES and set(params) <= {"sample_weight"}:
            return scorers.by_row_mean(name, fold.rows, test, params.get("sample_weight"))
        model = LogisticRegression(fit_intercept=self.fit_intercept, n_jobs=self.n_jobs, missing=self.missing)
        problem = Problem(
            rows, ElasticNet.of(0.0, self.penalty_factor, training.columns).penalty(rows, 1.0), self.fit_intercept
        )
        model._store(X, training, problem, np.zeros((rows.family.k, rows.n_columns)), np.zeros(rows.family.k))
        model._gaps = fold.gaps
        model._given_offset = None if rows.response.offset is None else rows.response.offset[test]
        return scorers.by_scorer(self.scoring, model, training.columns, X, y, test, params)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None, **params: Any) -> float:
        """The score by `scoring`, which is the negative log loss by default.

        Parameters
        ----------
        X : array, sparse matrix, table, Batches or Dask collection
            Rows with the columns of the fit. Only accuracy and the log loss take rows that are not in memory.
        y : array of shape (rows,)
            The true labels.
        sample_weight : array of shape (rows,), optional
            How much each row counts.
        offset : array of shape (rows,) or (rows, classes), optional
            Added to each row's log-odds.
        **params
            For the scorer, if scikit-learn's metadata routing is enabled.

        Returns
        -------
        float
            Higher is better.
        """
        _, score_params = self._route("score", params, sample_weight=sample_weight)
        self._check_fitted()
        if not is_large(X):
            model = self
            if offset is not None:
                model = copy.copy(self)
                model._given_offset = offset
            return float(scorers.scorer_for(self.scoring, self.classes_, in_fold=False)(model, X, y, **score_params))
        if scorers.scorer_name(self.scoring) not in scorers.ROW_SCORES:
            raise TypeError(
                f"scoring={self.scoring!r} needs its rows in memory. Only 'accuracy' and 'neg_log_loss' are added up "
                "batch by batch; for another score, pass the predictions to its metric."
            )
        return super().score(X, y, sample_weight, offset=offset)

    def _route(self, method: str, extra: dict[str, Any], **named: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments for the splitter, and those for the scorer."""
        named = {name: value for name, value in named.items() if value is not None}
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **named, **extra)
            return routed.splitter.split if method == "fit" else {}, routed.scorer.score
        if extra:
            raise ValueError(
                f"Passing {sorted(extra)} to LogisticRegressionCV.{method} is only supported if "
                "enable_metadata_routing=True, which sklearn.set_config sets."
            )
        groups = named.pop("groups", None)
        return {} if groups is None else {"groups": groups}, named

    def get_metadata_routing(self) -> MetadataRouter:
        """Where scikit-learn's metadata routing sends the arguments of `fit` and `score`.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter
            The routes to the splitter and the scorer.
        """
        to_scorer = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
            .add(scorer=get_scorer(self.scoring or "accuracy"), method_mapping=to_scorer)
        )


def _all_columns(paths: np.ndarray, columns: Columns) -> np.ndarray:
    """The intercept, which comes last, is expanded as one more searched column."""
    if columns.searched is None:
        return paths
    return Columns(columns.count + 1, None, np.append(columns.searched, True)).expand(paths)


def _is_default_grid(values: Any) -> bool:
    return is_unset(values) or (isinstance(values, numbers.Integral) and values == _DEFAULT_GRID)


def _is_ratio(value: Any) -> bool:
    return value is None or (isinstance(value, numbers.Real) and 0 <= float(value) <= 1)
