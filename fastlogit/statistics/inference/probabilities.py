"""The commonest predictions, in one read: probabilities and, for a binomial model, their intervals."""

import threading
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.data.inputs import as_design
from fastlogit.kernels import inference, vectors
from fastlogit.kernels.program import Slot, by_row
from fastlogit.objective.binomial import LINKS
from fastlogit.objective.predictor import Predictor
from fastlogit.statistics.fitting.local import add_variances
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.matrix import SMALL_MATRIX, MatrixEncoder


class Probabilities:
    """A program for some rows. `z` is the critical value, if a binomial model's intervals are wanted."""

    def __init__(self, fit: Fit, design: Design, offset: np.ndarray | None, z: float | None) -> None:
        family = self.family = fit.family
        self._outcome = fit.model.outcome
        program = self.program = design.program(family.k if z is None else len(fit.estimate.theta), family.row_cost)
        predictor = Predictor(design, family)
        predictor.load(fit.estimate.theta)
        eta, self._n_nonfinite = predictor.eta(program, offset), program.sums()
        program.add(vectors.count_nonfinite, eta, predictor.k_stride, self._n_nonfinite)
        n_outputs = 1 if family.name == "binomial" else family.n_classes
        self._out = np.empty((1 if z is None else 4, design.n_rows, n_outputs))
        if family.name != "binomial":
            family.probabilities(program, eta, predictor.intercept, False, by_row(self._out[0]))
            return
        density = self._write_probability(eta, 0)
        if z is not None:
            error, low, high = program.scratch(), program.scratch(), program.scratch()
            program.add(vectors.square_root, add_variances(program, design, fit.covariance.root), error)
            program.add(vectors.times, density, error, by_row(self._out[1]))
            program.add(inference.wald_limits, eta, error, np.array([z]), low, high)
            self._write_probability(low, 2)
            self._write_probability(high, 3)

    def _write_probability(self, eta: Slot, figure: int) -> Slot:
        """Return its derivative."""
        density = self.program.scratch()
        self.program.add(inference.distribution, LINKS[self.family.link], eta, 1, by_row(self._out[figure]), density)
        return density

    def find(self, n_threads: int) -> np.ndarray | None:
        """Shape (1 or 4, rows, outputs), good until the next call. None if some row's predictor is not finite."""
        self.program.run(n_threads)
        return None if self.program[self._n_nonfinite][0] else self._outcome.in_own_order(self._out)


class MatrixScorer(threading.local):
    """For a model of a matrix, it takes new rows straight to `Probabilities`, which notices any missing value.

    With few rows a program costs far more to build than to run, so each thread keeps its last one.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, model, estimate = fit, fit.model, fit.estimate
        is_regular = estimate.separation is None and not len(estimate.aliased)
        self._applies = is_regular and isinstance(model.encoder, MatrixEncoder) and "offset" not in model.origins
        self._kept: tuple[np.ndarray, float | None, Probabilities] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return MatrixScorer, (self.fit,)

    def find(self, X: Any, z: float | None) -> np.ndarray | None:
        """As `Probabilities.find`. None if the model or the rows need more care."""
        model = self.fit.model
        if not self._applies or (z is not None and model.family.name != "binomial"):
            return None
        if isinstance(X, pd.DataFrame):
            X = model.encoder.read(X)[0]
        elif type(X) is not np.ndarray or X.dtype.kind not in "biuf":
            return None
        if not X.size or X.shape[1:] != (len(model.encoder.names),):
            return None
        if X.size > SMALL_MATRIX:
            return self._program_for(X, z).find(model.n_threads)
        if self._kept is None or self._kept[0].shape != X.shape or self._kept[1] != z:
            self._kept = (rows := np.empty(X.shape)), z, self._program_for(rows, z)
        rows, _, probabilities = self._kept
        rows[...] = X
        return None if (found := probabilities.find(1)) is None else found.copy()

    def _program_for(self, X: np.ndarray | pd.DataFrame, z: float | None) -> Probabilities:
        return Probabilities(self.fit, as_design(X, 1)[0], None, z)
