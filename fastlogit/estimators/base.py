"""What the estimators share: reading the training data, the fitted attributes, and prediction."""

import os
from collections.abc import Collection
from typing import IO, Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlogit.data.design import Design
from fastlogit.data.frames import standard_table
from fastlogit.data.inputs import threads_for
from fastlogit.data.records import Entries
from fastlogit.data.schema import with_indicator_names
from fastlogit.data.sources.detect import is_large
from fastlogit.data.sources.source import Source
from fastlogit.estimators.contributions import training_means
from fastlogit.estimators.inputs import family_for, read_any_offset
from fastlogit.estimators.new_rows import read_new_rows
from fastlogit.estimators.parameters import engine_solver
from fastlogit.estimators.prediction import accuracy, contributions, mean_score, predict
from fastlogit.estimators.training import Training, large_training, memory_training
from fastlogit.exceptions import warn
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.predictor import Prediction
from fastlogit.objective.problem import Problem
from fastlogit.solving.setup import penalised_columns
from fastlogit.solving.sources import open_source


class LogisticModel(ClassifierMixin, BaseEstimator):
    coef_: Any
    bounds: Any
    penalty_factor: Any
    class_weight: Any
    fit_intercept: bool
    n_jobs: int | None
    missing: str
    solver: str
    unseen: str
    verbose: int
    _has_offset = False
    _given_offset: Any = None  # for scorers, which predict from X alone

    def _read_training(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Training:
        if is_large(X):
            return large_training(self, self._open(X, y, sample_weight, offset))
        return memory_training(self, X, y, sample_weight, offset, threads_for(X, self.n_jobs))

    def _open(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Source:
        vectors = {"y": y, "weights": sample_weight, "offset": offset}
        return open_source(X, vectors, count_threads(self.n_jobs), self.verbose)

    def _store(self, X: Any, training: Training, problem: Problem, coef: np.ndarray, intercept: Any) -> None:
        """Set the fitted attributes. Until now a failed fit has left the estimator as it was."""
        columns = training.columns
        schema = columns.schema
        if schema is not None and all(type(name) is str for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        elif schema is not None and not is_large(X):  # scikit-learn has rules for other names
            validate_data(self, standard_table(X), skip_check_array=True)
        else:
            self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = columns.count - columns.n_indicators if schema is None else len(schema.names)
        self.solver_ = engine_solver(self.solver)
        self.classes_ = training.classes
        dtype = training.dtype
        if dtype is np.float32:  # unless rounding would show in the predictions, as it does for a column of dates
            theta = np.append(np.transpose(coef), intercept)
            with np.errstate(over="ignore", invalid="ignore"):
                dtype = dtype if problem.move_bound(theta - theta.astype(dtype)) < 1e-3 else np.float64
        # Prediction reads a column's coefficients together.
        self.coef_ = columns.expand(np.array(coef, dtype, order="F", ndmin=2))
        self.intercept_ = np.array(intercept, dtype, ndmin=1)
        self._schema = schema
        self._open_columns = set() if schema is None else penalised_columns(problem, schema)
        self._gaps = training.gaps
        self._means = training.means()
        self._has_offset = training.rows.has_offset

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each column of `coef_`: `name`, `name[level]` for a factor's level, or `name[missing]`."""
        if self._schema is not None:
            return np.array(self._schema.design_names(), dtype=object)
        names = [f"x{j}" for j in range(self.n_features_in_)]
        return np.array(with_indicator_names(names, [] if self._gaps is None else self._gaps.flagged), dtype=object)

    @property
    def baseline_(self) -> np.ndarray:
        """The mean log-odds of the training rows, without any offset, from which `contributions` are measured."""
        self._check_fitted()
        return self.intercept_ + self._dense_coef() @ training_means(self)

    def _columns_open_to_new_levels(self) -> Collection[int]:
        return getattr(self, "_open_columns", ()) if self.unseen == "ignore" else ()

    def _check_fitted(self) -> None:
        if "coef_" not in vars(self):  # scikit-learn's check alone takes longer than predicting a row
            check_is_fitted(self, "coef_")

    def _dense_coef(self) -> np.ndarray:
        return self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else np.atleast_2d(self.coef_)

    def _prediction(self, X: Any, offset: Any = None) -> tuple[Prediction, type[np.floating]]:
        self._check_fitted()
        coef = self._dense_coef()
        found, n_threads = read_new_rows(self, X, coef)
        rows: Design | np.ndarray
        if not isinstance(found, Entries):
            rows = found
        elif len(found.values) > 1:
            rows = found.design(coef.shape[1])
        else:  # one row needs only its own coefficients, and then a program is at hand
            rows = found.values
            coef = coef.T.take(found.columns[0], axis=0).T
        dtype = found.result_type if coef.dtype == np.float32 and isinstance(found, Design) else np.float64
        prediction = self._applied_to(rows, coef, n_threads)
        offset = self._given_offset if offset is None else offset
        if offset is not None:
            n_rows = rows.n_rows if isinstance(rows, Design) else len(rows)
            prediction.offset = read_any_offset(offset, prediction.family, n_rows, n_threads)
        elif self._has_offset:
            warn("The model was fitted with an offset, but these rows have none. Pass offset=, or offset=0 to confirm.")
        return prediction, dtype

    def _applied_to(self, rows: Design | np.ndarray, coef: np.ndarray, n_threads: int) -> Prediction:
        return Prediction(rows, family_for(max(2, len(coef))), (coef.T, self.intercept_), n_threads)

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The log-odds of the second class; with more than two classes, a score for each.

        Parameters
        ----------
        X : array, sparse matrix, table, record, list of records, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.
        offset : array of shape (rows,) or (rows, classes), optional
            Added to each row's log-odds.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            The linear predictors.
        """
        return predict(self, "decision_function", X, offset)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The most probable class of each row.

        Parameters
        ----------
        X : array, sparse matrix, table, record, list of records, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.
        offset : array of shape (rows,) or (rows, classes), optional
            Added to each row's log-odds.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        return predict(self, "predict", X, offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The probability of each class.

        Parameters
        ----------
        X : array, sparse matrix, table, record, list of records, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.
        offset : array of shape (rows,) or (rows, classes), optional
            Added to each row's log-odds.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns follow `classes_`.
        """
        return predict(self, "predict_proba", X, offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The logarithm of `predict_proba`, accurate also where a probability rounds to 0 or 1.

        Parameters
        ----------
        X : array, sparse matrix, table, record, list of records, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.
        offset : array of shape (rows,) or (rows, classes), optional
            Added to each row's log-odds.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns follow `classes_`.
        """
        return predict(self, "predict_log_proba", X, offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows whose class is predicted rightly.

        Parameters
        ----------
        X : array, sparse matrix, table, record, list of records, Batches or Dask collection
            Rows with the columns of the fit. `Batches` bring their own labels and weights.
        y : array of shape (rows,)
            The true labels.
        sample_weight : array of shape (rows,), optional
            How much each row counts.
        offset : array of shape (rows,) or (rows, classes), optional
            Added to each row's log-odds.

        Returns
        -------
        float
            The accuracy, from 0 to 1.
        """
        if is_large(X):
            return mean_score(self, self._open(X, y, sample_weight, offset))
        predicted = self.predict(X) if offset is None else self.predict(X, offset=offset)  # a subclass may take none
        return accuracy(predicted, y, sample_weight)

    def contributions(self, X: Any) -> np.ndarray:
        """Each input column's part of the log-odds, measured from its mean in the training rows.

        With `baseline_` and any offset, a row's parts add up to `decision_function`. A column's part covers all its
        levels, or its indicator of a missing value.

        Parameters
        ----------
        X : array, sparse matrix, table, record, list of records, Batches or Dask collection
            Rows with the columns of the fit. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (rows, n_features_in_) or (rows, n_features_in_, classes)
            The columns follow `feature_names_in_`. With two classes, a positive part speaks for the second.

        Examples
        --------
        >>> import pandas as pd
        >>> import fastlogit
        >>> X = pd.DataFrame({"age": [20, 30, 40, 50, 60, 70], "plan": ["free", "pro"] * 3})
        >>> model = fastlogit.LogisticRegression().fit(X, [0, 1, 0, 1, 1, 1])
        >>> parts = model.contributions({"age": 25, "plan": "pro"})
        >>> model.feature_names_in_[parts[0].argmin()]  # what lowers the log-odds most
        'age'
        """
        self._check_fitted()
        return contributions(self, X)

    def to_onnx(self, dtype: Any = None) -> Any:
        """An ONNX model that reads the raw columns. It needs the `onnx` extra.

        Each column of a table is an input of shape (rows, 1), under its own name. A model that was fitted on an
        array has one input, "X". The outputs are "label" and "probabilities".

        Parameters
        ----------
        dtype : {np.float32, np.float64}, optional
            The type of the numeric inputs and of the probabilities; by default that of `coef_`. Arithmetic is in
            float64 either way.

        Returns
        -------
        onnx.ModelProto
            Its `SerializeToString()` gives the bytes of an ONNX file.
        """
        from fastlogit.estimators.onnx_export import to_onnx

        self._check_fitted()
        return to_onnx(self, dtype)

    def to_sklearn(self) -> Any:
        """A model that predicts the same and does not need fastlogit.

        Returns
        -------
        sklearn.linear_model.LogisticRegression or sklearn.pipeline.Pipeline
            It is fitted. With categorical columns or `missing="indicator"` it is a `Pipeline` that encodes them first.
        """
        from fastlogit.estimators.export import to_sklearn

        self._check_fitted()
        return to_sklearn(self)

    def save(self, path: str | os.PathLike[str] | IO[bytes]) -> None:
        """Write the fitted model, without pickle. `fastlogit.load` reads it.

        Parameters
        ----------
        path : str, path-like or binary file
            A path is replaced atomically. An open file is written from its position, and is left open.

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
        tags.input_tags.allow_nan = self.missing == "indicator"
        return tags
