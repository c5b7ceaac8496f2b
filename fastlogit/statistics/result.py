"""What `regress` returns."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from fastlogit.exceptions import warn
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.fitting.estimate import fitting_context
from fastlogit.statistics.inference import batchwise, effects, hypotheses, influence, prediction
from fastlogit.statistics.inference.fit import Fit, critical_value, two_sided
from fastlogit.statistics.inference.frames import frame_of, index_of
from fastlogit.statistics.inference.probabilities import of_complete_matrix
from fastlogit.statistics.inference.profile import profile_intervals
from fastlogit.statistics.inputs.tables import row_labels
from fastlogit.statistics.reports import diagnosis, evaluation, summary
from fastlogit.statistics.reports.layout import Summary

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _reads_rows(method: Callable[Concatenate["Result", _P], _T]) -> Callable[Concatenate["Result", _P], _T]:
    """Run it as the fit ran."""

    @functools.wraps(method)
    def wrapped(self: "Result", /, *arguments: _P.args, **options: _P.kwargs) -> _T:
        with fitting_context(self._fit.rows):
            return method(self, *arguments, **options)

    return wrapped


class Result:
    """A fitted model. It keeps the columns that it used, so every method still works after pickling.

    Estimates are a Series by term; for a multinomial model, a frame of terms by non-reference classes. Tables
    with several columns have a row for each term, or for each class and term.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    def __repr__(self) -> str:
        fit = self._fit
        return f"<{fit.family.name} {fit.family.link} fit of {fit.model.outcome.name!r}: see summary()>"

    def _for_inference(self) -> Fit:
        """The fit, for a test or an interval. Few clusters spoil those, and not the estimates."""
        if summary.too_few_clusters(self._fit):
            warn(summary.clusters_message(self._fit))
        return self._fit

    def _by_term(self, values: np.ndarray) -> pd.Series | pd.DataFrame:
        fit = self._fit
        if fit.family.k == 1:
            return pd.Series(values[fit.places], fit.labels, copy=False)
        classes = pd.Index(fit.model.outcome.classes[1:])
        return pd.DataFrame(values[fit.places_by_class.T], index_of(fit.names), classes, copy=False)

    def _by_threshold(self, values: np.ndarray) -> pd.Series:
        if self._fit.family.name != "ordinal":
            raise AttributeError("Only an ordinal model has thresholds.")
        return pd.Series(values[self._fit.threshold_places], index_of(self._fit.threshold_names), copy=False)

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        return self._by_term(self._fit.values)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        return self._by_term(self._fit.errors)

    @property
    def tvalues(self) -> pd.Series | pd.DataFrame:
        return self._by_term(self._for_inference().z_values)

    @property
    def pvalues(self) -> pd.Series | pd.DataFrame:
        return self._by_term(two_sided(self._for_inference().z_values))

    @property
    def thresholds(self) -> pd.Series:
        return self._by_threshold(self._fit.values)

    @property
    def thresholds_se(self) -> pd.Series:
        return self._by_threshold(self._fit.errors)

    @property
    def aliased(self) -> list[str]:
        """The terms that depend on earlier ones. Their estimates are NaN."""
        return self._fit.aliased_names

    @property
    def separated(self) -> list[str]:
        """The terms, and any thresholds, that have no finite estimate."""
        return self._fit.separated_names

    @property
    def classes(self) -> list[Any]:
        """In the order of `predict`'s columns. For a binomial model: the non-event, then the event."""
        outcome = self._fit.model.outcome
        return list(outcome.classes) if self._fit.family.name == "binomial" else outcome.listed

    @property
    def converged(self) -> bool:
        return self._fit.estimate.converged

    @property
    def cov_type(self) -> str:
        return self._fit.covariance.kind

    @property
    def nobs(self) -> int:
        return self._fit.totals.nobs

    @property
    def n_dropped(self) -> int:
        return self._fit.training.n_dropped

    @property
    def n_passes(self) -> float:
        """The rows read by the fit and by later calls from this thread, over the number of rows."""
        return self._fit.rows.meter.rows_read / self._fit.rows.n_rows

    @property
    def df_model(self) -> int:
        return len(self._fit.estimated(self._fit.column_places))

    @property
    def df_resid(self) -> int:
        return self.nobs - len(self._fit.estimate.free)

    @property
    def llf(self) -> float:
        return self._fit.totals.log_combinations - self._fit.loss

    @property
    @_reads_rows
    def llnull(self) -> float:
        return self._fit.totals.log_combinations - self._fit.null_loss

    @property
    def penalized_llf(self) -> float:
        """What Firth's fit maximised."""
        if not self._fit.firth:
            raise AttributeError("Only a fit with firth=True has a penalised likelihood.")
        return self.llf + self._fit.estimate.curvature.log_determinant / 2

    @property
    def deviance(self) -> float:
        return max(2 * (self._fit.loss - self._fit.totals.saturated_loss), 0.0)

    @property
    def null_deviance(self) -> float:
        return max(self.deviance + 2 * (self.llf - self.llnull), 0.0)

    @property
    def prsquared(self) -> float:
        """McFadden's. Grouped data give the same value as their single trials."""
        return (self.llf - self.llnull) / self._fit.null_loss

    def _criterion(self, cost: float) -> float:
        return cost * len(self._fit.estimate.free) - 2 * self.llf if self._fit.has_likelihood else math.nan

    @property
    def aic(self) -> float:
        """NaN with sampling weights or a fractional response, which have no likelihood."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        return self._criterion(math.log(self.nobs))

    def cov_params(self, thresholds: bool = False) -> pd.DataFrame:
        """The estimates' covariance, followed if asked by an ordinal model's thresholds'."""
        fit = self._fit
        places, labels = fit.places, fit.labels
        if thresholds:
            places, labels = np.append(places, fit.threshold_places), labels.append(self.thresholds.index)
        root = fit.covariance.root[places]
        with engine_context(len(places), needs_scipy=False):
            matrix = root @ root.T
        if not (finite := fit.finite[places]).all():
            matrix[~finite] = matrix[:, ~finite] = np.nan
        return pd.DataFrame(matrix, labels, labels.view(), copy=False)

    def conf_int(self, alpha: float = 0.05, method: str = "wald", terms: Sequence[str] | None = None) -> pd.DataFrame:
        """`method` is "wald" or "profile". A profile takes some refits for each term, so `terms` can pick a few."""
        chosen = self._fit.choose(terms)
        low, high = self._limits(self._fit.places[chosen], alpha, method).T
        return frame_of({"low": low, "high": high}, self._fit.labels[chosen])

    def _limits(self, places: np.ndarray, alpha: float, method: str) -> np.ndarray:
        fit, z = self._for_inference(), critical_value(alpha)
        if method == "wald":
            return fit.values[places, None] + fit.errors[places, None] * (-z, z)
        if method != "profile":
            raise ValueError(f"method must be 'wald' or 'profile'; got {method!r}.")
        fit.require_likelihood("A profile interval", "method='wald'")
        with fitting_context(fit.rows):
            return profile_intervals(fit, places, z)

    def odds_ratios(
        self, alpha: float = 0.05, method: str = "wald", terms: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """What one more unit of each term multiplies the odds by. `p_value` is the Wald test's."""
        fit = self._fit
        if fit.family.link != "logit":
            raise ValueError(f"Odds ratios need the logit link, not {fit.family.link!r}. Use marginal_effects().")
        places = fit.places[chosen := fit.choose(terms)]
        values, limits = fit.values[places], self._limits(places, alpha, method)
        with np.errstate(all="ignore"):
            table = {"odds_ratio": np.exp(values), "low": np.exp(limits[:, 0]), "high": np.exp(limits[:, 1])}
            table |= {"p_value": two_sided(fit.z_values[places]), "percent_change": 100 * np.expm1(values)}
        return frame_of(table, fit.labels[chosen])

    def wald_test(self, constraints: Any) -> hypotheses.ChiSquared:
        """A joint test of linear constraints: text such as "gre = 0, gpa = 1", a matrix, or (matrix, values).

        In a multinomial model a constraint applies to every class, and `term@class` names one class's coefficient.
        """
        with engine_context(len(self._fit.estimate.theta), needs_scipy=False):
            return hypotheses.wald_test(self._for_inference(), constraints)

    @_reads_rows
    def drop1(self, test: str = "lr") -> pd.DataFrame:
        """Test each formula term that no interaction contains. `test="wald"` also serves robust errors."""
        return hypotheses.drop1(self._for_inference(), test)

    def predict(
        self, data: Any = None, scale: str = "probability", interval: bool = False, alpha: float = 0.05,
        offset: Any = None,
    ) -> np.ndarray | pd.DataFrame:  # fmt: skip
        """One value for each row of `data` or of the training data, or one for each class; NaN if an input is missing.

        `scale` is "probability", "odds" or "linear". `offset` is needed only if the fit took its own as an array.
        For a Dask collection the result is lazy.
        """
        if data is None and offset is not None:
            raise ValueError("offset goes with new data.")
        fit, z = (self._for_inference(), critical_value(alpha)) if interval else (self._fit, None)
        may_be_matrix = data is not None and scale == "probability" and offset is None
        if may_be_matrix and (found := of_complete_matrix(fit, data, z)) is not None:
            return prediction.labelled(fit, found, scale, row_labels(data) if interval else None)
        with np.errstate(all="ignore"):  # separation makes predictors infinite
            if batchwise.in_batches(fit, data):
                return batchwise.predict(fit, data, offset, scale, z)
            if data is None:
                return prediction.predict_training(fit, scale, z)
            return prediction.predict_inputs(fit, fit.model.read(data, ("offset",), offset=offset), scale, z, False)

    @_reads_rows
    def marginal_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """The average derivative of the probability; for a level, the average change from the reference.

        A variable's effect includes its interactions, powers and splines, which have no rows of their own.
        """
        return effects.marginal_effects(self._for_inference(), critical_value(alpha))

    @_reads_rows
    def influence(self) -> pd.DataFrame:
        """Leverage, Cook's distance and residuals for each row used, under its label in the data."""
        return (batchwise.influence if batchwise.in_batches(self._fit, None) else influence.influence)(self._fit)

    def evaluate(self, data: Any = None, threshold: float = 0.5, **vectors: Any) -> evaluation.Evaluation:
        """Scores on `data`, or on the training rows. What the fit took as an array, pass again: `y=`, `trials=`, ..."""
        with np.errstate(all="ignore"):  # a score with no cases is NaN
            return evaluation.evaluate(self._fit, data, vectors, threshold)

    @_reads_rows
    def diagnose(self) -> diagnosis.Diagnosis:
        """Check linearity, collinearity, events per term, calibration and, if ordinal, proportional odds."""
        return diagnosis.diagnose(self._fit)

    @_reads_rows
    def summary(self, alpha: float = 0.05, method: str = "wald") -> Summary:
        """Text, which a notebook shows as HTML. `method` is that of the intervals."""
        names = "llf", "deviance", "null_deviance", "df_resid", "prsquared", "aic", "bic"
        limits = self._limits(self._fit.places, alpha, method)
        return summary.summary(self._fit, limits, alpha, method, {name: getattr(self, name) for name in names})


def fit_of(result: Any) -> Fit:
    """For the plots."""
    if not isinstance(result, Result):
        raise TypeError(f"Expected the result of fastlogit.regress; got {type(result).__name__}.")
    return result._fit
