"""What the estimators share: reading the training data, the fitted attributes, and prediction."""

import functools
import os
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlogit.data.design import Design
from fastlogit.data.frames import standard_table
from fastlogit.data.inputs import as_design
from fastlogit.data.schema import Schema
from fastlogit.data.sources.detect import is_large
from fastlogit.data.sources.source import Source
from fastlogit.estimators.inputs import (
    check_not_empty,
    check_several_classes,
    family_for,
    read_labels,
    weighted_response,
)
from fastlogit.estimators.prediction import accuracy, mean_score, predict
from fastlogit.estimators.sources import sharded_training
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.predictor import Prediction
from fastlogit.objective.problem import Problem
from fastlogit.objective.rows import Rows
from fastlogit.solving.columns import MAX_RESULT_VALUES, Columns, check_size, searched_columns
from fastlogit.solving.setup import check_response, penalised_columns
from fastlogit.solving.sources import open_source

_ROWS_OF_ONE_THREAD = 16  # the least in a block. Finding the allowed threads takes as long as predicting so few
_shared_family = functools.lru_cache(family_for)  # small predictions keep a program for each family object


class Training(NamedTuple):
    rows: Rows
    columns: Columns
    classes: np.ndarray
    dtype: type[np.floating]


class LogisticModel(ClassifierMixin, BaseEstimator):
    coef_: Any
    bounds: Any
    penalty_factor: Any
    class_weight: Any
    fit_intercept: bool
    n_jobs: int | None
    verbose: int

    def _read_training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        if is_large(X):
            return self._read_large_training(X, y, sample_weight)
        n_threads = count_threads(self.n_jobs)
        design, schema = as_design(X, n_threads)
        check_not_empty(design, design.n_columns)
        classes, codes = read_labels(y, design.n_rows, n_threads)
        check_several_classes(classes)
        family = family_for(len(classes))
        check_size(design.n_columns, family, MAX_RESULT_VALUES)
        response = weighted_response(family, classes, codes, sample_weight, self.class_weight, n_threads)
        return self._training(MemoryRows(design, family, response, n_threads), schema, classes, design.result_type)

    def _training(self, rows: Rows, schema: Schema | None, classes: np.ndarray, dtype: type[np.floating]) -> Training:
        check_response(rows, self.fit_intercept)
        rows, columns = searched_columns(rows, schema, self.bounds)
        return Training(rows, columns, classes, dtype)

    def _open(self, X: Any, y: Any = None, sample_weight: Any = None) -> Source:
        return open_source(X, {"y": y, "weights": sample_weight}, count_threads(self.n_jobs), self.verbose)

    def _read_large_training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        rows, found = sharded_training(self._open(X, y, sample_weight), self.class_weight)
        _, schema, classes = found.layout
        return self._training(rows, schema, classes, np.float32 if found.single_precision else np.float64)

    def _store(self, X: Any, training: Training, problem: Problem, coef: np.ndarray, intercept: Any) -> None:
        """Set the fitted attributes. Until now a failed fit has left the estimator as it was."""
        schema = training.columns.schema
        if schema is not None and not is_large(X):
            validate_data(self, standard_table(X), skip_check_array=True)
        elif schema is not None and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        else:
            self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = training.columns.count if schema is None else len(schema.names)
        self.classes_ = training.classes
        dtype = training.dtype
        if dtype is np.float32:  # unless rounding would show in the predictions, as it does for a column of dates
            theta = np.append(np.transpose(coef), intercept)
            with np.errstate(over="ignore", invalid="ignore"):
                dtype = dtype if problem.move_bound(theta - theta.astype(dtype)) < 1e-3 else np.float64
        # Prediction reads a column's coefficients together.
        self.coef_ = training.columns.expand(np.array(coef, dtype, order="F", ndmin=2))
        self.intercept_ = np.array(intercept, dtype, ndmin=1)
        self._schema = schema
        self._open_columns = set() if schema is None else penalised_columns(problem, schema)

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each column of `coef_`. A categorical column has one for each level: `name[level]`."""
        schema = self._schema
        names = [f"x{j}" for j in range(self.n_features_in_)] if schema is None else schema.design_names()
        return np.array(names, dtype=object)

    def _check_fitted(self) -> None:
        if "coef_" not in vars(self):  # scikit-learn's check alone takes longer than predicting a row
            check_is_fitted(self, "coef_")

    def _dense_coef(self) -> np.ndarray:
        return self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else np.atleast_2d(self.coef_)

    def _prediction(self, X: Any) -> tuple[Prediction, type[np.floating]]:
        self._check_fitted()
        shape: tuple[int, ...] = getattr(X, "shape", ())
        has_few_rows = len(shape) == 2 and shape[0] <= _ROWS_OF_ONE_THREAD
        n_threads = 1 if has_few_rows else count_threads(self.n_jobs)
        coef = self._dense_coef()
        # Coefficients may have been set by hand, with no fit.
        schema, open_columns = getattr(self, "_schema", None), getattr(self, "_open_columns", ())
        if hasattr(self, "feature_names_in_") or not (isinstance(X, np.ndarray | list) or scipy.sparse.issparse(X)):
            validate_data(self, standard_table(X), reset=False, skip_check_array=True, ensure_2d=False)
        design, found = as_design(X, n_threads, schema, open_columns)
        if schema is None and found is not None and found.levels:
            raise ValueError(
                f"Column {found.names[min(found.levels)]!r} holds labels, but the model was fitted on numbers."
            )
        if design.n_columns != coef.shape[1]:
            raise ValueError(
                f"X has {design.n_columns} features, but {type(self).__name__} is expecting {coef.shape[1]} "
                "features as input."
            )
        check_not_empty(design, design.n_columns)
        dtype = design.result_type if coef.dtype == np.float32 else np.float64
        return self._applied_to(design, coef, n_threads), dtype

    def _applied_to(self, design: Design, coef: np.ndarray, n_threads: int) -> Prediction:
        return Prediction(design, _shared_family(max(2, len(coef))), (coef.T, self.intercept_), n_threads)

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the second class; with more than two classes, a score for each.

        Parameters
        ----------
        X : array, sparse matrix, table, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            The linear predictors.
        """
        return predict(self, "decision_function", X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row.

        Parameters
        ----------
        X : array, sparse matrix, table, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        return predict(self, "predict", X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class.

        Parameters
        ----------
        X : array, sparse matrix, table, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns follow `classes_`.
        """
        return predict(self, "predict_proba", X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, accurate also where a probability rounds to 0 or 1.

        Parameters
        ----------
        X : array, sparse matrix, table, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns follow `classes_`.
        """
        return predict(self, "predict_log_proba", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted rightly.

        Parameters
        ----------
        X : array, sparse matrix, table, Batches or Dask collection
            Rows with the columns of the fit. `Batches` bring their own labels and weights.
        y : array of shape (rows,)
            The true labels.
        sample_weight : array of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        float
            The accuracy, from 0 to 1.
        """
        if is_large(X):
            return mean_score(self, self._open(X, y, sample_weight))
        return accuracy(self.predict(X), y, sample_weight)

    def to_sklearn(self) -> Any:
        """A model that predicts the same and does not need fastlogit; the way to ONNX.

        Returns
        -------
        sklearn.linear_model.LogisticRegression or sklearn.pipeline.Pipeline
            It is fitted. For a table with categorical columns it is a `Pipeline` that encodes them first.
        """
        from fastlogit.estimators.export import to_sklearn

        self._check_fitted()
        return to_sklearn(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, atomically and without pickle. `fastlogit.load` reads it.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced if it exists.

        Warns
        -----
        UserWarning
            If a parameter is an object, such as a splitter. It will load as its default.
        """
        from fastlogit.estimators.saving import save

        self._check_fitted()
        save(self, path)

    def sparsify(self) -> "LogisticModel":
        """Store `coef_` as a sparse matrix.

        Returns
        -------
        self
            The same estimator.
        """
        self._check_fitted()
        self.coef_ = scipy.sparse.csr_array(self.coef_)
        return self

    def densify(self) -> "LogisticModel":
        """Store `coef_` as an array.

        Returns
        -------
        self
            The same estimator.
        """
        self._check_fitted()
        self.coef_ = self._dense_coef()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
