"""The commonest prediction, in one read: probabilities for a matrix that has no missing value."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.kernels import inference, vectors
from fastlogit.kernels.program import by_row
from fastlogit.objective.binomial import LINKS
from fastlogit.objective.predictor import Predictor
from fastlogit.statistics.fitting.estimate import Estimate
from fastlogit.statistics.inputs.matrix import SMALL_MATRIX, MatrixEncoder
from fastlogit.statistics.inputs.model import Model


class Scorer(threading.local):
    """For a small matrix, building a program costs far more than running it, so each thread keeps its last one."""

    def __init__(self, model: Model, estimate: Estimate) -> None:
        self.model, self.estimate = model, estimate
        is_regular = estimate.separation is None and not len(estimate.aliased)
        self._applies = is_regular and isinstance(model.encoder, MatrixEncoder) and "offset" not in model.origins
        self._kept: tuple[np.ndarray, Callable[[], np.ndarray | None]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.model, self.estimate)

    def probabilities(self, X: Any) -> np.ndarray | None:
        """None if the model or the rows need more care."""
        if not self._applies:
            return None
        if isinstance(X, pd.DataFrame):
            X = self.model.encoder.read(X)[0]
        is_matrix = type(X) is np.ndarray and X.dtype.char in "fd" and X.size
        if not is_matrix or X.shape[1:] != (len(self.model.encoder.names),):
            return None
        if X.size > SMALL_MATRIX:
            return self._prepare(X, self.model.n_threads)()
        if self._kept is None or self._kept[0].shape != X.shape:
            self._kept = (rows := np.empty(X.shape)), self._prepare(rows, 1)
        rows, predict = self._kept
        rows[...] = X
        return None if (found := predict()) is None else found.copy()

    def _prepare(self, X: np.ndarray, n_threads: int) -> Callable[[], np.ndarray | None]:
        family, outcome, design = self.model.family, self.model.outcome, Design([dense_part(X)], len(X))
        program, predictor = design.program(family.k, family.row_cost), Predictor(design, family)
        predictor.load(self.estimate.theta)
        eta, n_nonfinite = predictor.eta(program), program.sums()
        program.add(vectors.count_nonfinite, eta, predictor.k_stride, n_nonfinite)
        if family.name == "binomial":
            out = np.empty(len(X))
            program.add(inference.distribution, LINKS[family.link], eta, 1, by_row(out), program.scratch())
        else:
            out = np.empty((len(X), family.n_classes))
            family.probabilities(program, eta, predictor.intercept, False, by_row(out))

        def predict() -> np.ndarray | None:
            program.run(n_threads)
            if program[n_nonfinite][0]:
                return None
            return out if out.ndim == 1 else outcome.in_own_order(out)

        return predict
