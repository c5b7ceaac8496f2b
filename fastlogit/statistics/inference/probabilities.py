"""The commonest predictions, in one read: probabilities and, for a binomial model, their intervals."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.data.inputs import as_design
from fastlogit.kernels import inference, vectors
from fastlogit.kernels.program import Program, Slot, by_row
from fastlogit.objective.binomial import LINKS
from fastlogit.objective.family import Family
from fastlogit.objective.predictor import ClassProbabilities, Output, Prediction, Predictor, is_small
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.matrix import MatrixEncoder
from fastlogit.statistics.row_variances import add_variances


@dataclass(frozen=True)
class EventProbability(Output):
    """Shape (1 or 4, rows, 1): the estimate and, given the critical value `z`, its standard error and limits."""

    z: float | None
    root: np.ndarray = field(compare=False)  # of the covariance
    root_identity: int  # compared in its place

    uses_columns = True

    @classmethod
    def of(cls, fit: Fit, z: float | None) -> "EventProbability":
        return _WITHOUT_INTERVALS if z is None else cls(z, fit.covariance.root, id(fit.covariance.root))

    def width(self, family: Family) -> int:
        return 1 if self.z is None else len(self.root)

    def add_stages(self, predictor: Predictor, eta: Slot, program: Program) -> np.ndarray:
        out = np.empty((1 if self.z is None else 4, program.n_rows, 1))

        def write_probability(of_predictor: Slot, figure: int) -> Slot:
            """Return its derivative."""
            density = program.scratch()
            link = LINKS[predictor.family.link]
            program.add(inference.distribution, link, of_predictor, 1, by_row(out[figure]), density)
            return density

        density = write_probability(eta, 0)
        if self.z is not None:
            error, low, high = (program.scratch() for _ in range(3))
            program.add(vectors.square_root, add_variances(program, predictor.design, self.root), error)
            program.add(vectors.times, density, error, by_row(out[1]))
            program.add(inference.wald_limits, eta, error, np.array([self.z]), low, high)
            write_probability(low, 2)
            write_probability(high, 3)
        return out


_WITHOUT_INTERVALS = EventProbability(None, np.empty(0), 0)
_BY_CLASS = ClassProbabilities()


def of_complete_matrix(fit: Fit, X: Any, z: float | None) -> np.ndarray | None:
    """Shape (1 or 4, rows, outputs), for rows that need no encoding. None if they or the model need more care.

    The pass notices a missing value, which saves the read that would look for one.
    """
    model = fit.model
    estimate = fit.estimate
    is_regular = estimate.separation is None and not len(estimate.aliased)
    if not is_regular or not isinstance(model.encoder, MatrixEncoder) or "offset" in model.origins:
        return None
    if model.design is not None:
        return None
    if z is not None and (fit.covariance.negative_root is not None or not model.family.has_event):
        return None
    if isinstance(X, pd.DataFrame):
        X = model.encoder.read(X)[0]
    elif type(X) is not np.ndarray or X.dtype.kind not in "biuf":
        return None
    if not X.size or X.shape[1:] != (len(model.encoder.names),):
        return None
    n_threads = 1 if is_small(len(X), X.shape[1], model.family.k) else model.n_threads
    rows = X if isinstance(X, np.ndarray) else as_design(X, n_threads)[0]
    prediction = Prediction(rows, model.family, estimate.theta, n_threads)
    if model.family.has_event:
        return prediction.find_if_finite(EventProbability.of(fit, z))
    found = prediction.find_if_finite(_BY_CLASS)
    return None if found is None else model.outcome.in_own_order(found[None])
