"""The estimates of a fit by `regress`, with their errors, intervals and measures of fit."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
import scipy.special

from fastlogit.exceptions import SeparationWarning, warn
from fastlogit.solving.setup import engine_context
from fastlogit.statistics.fitting.estimate import fitting_context
from fastlogit.statistics.inference import hypotheses
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.frames import frame_of, index_of
from fastlogit.statistics.inference.profile import profile_intervals
from fastlogit.statistics.reports import summary

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Self = TypeVar("_Self", bound="Estimates")


def reads_rows(method: Callable[Concatenate[_Self, _P], _T]) -> Callable[Concatenate[_Self, _P], _T]:
    """Run it as the fit ran."""

    @functools.wraps(method)
    def wrapped(self: _Self, /, *arguments: _P.args, **options: _P.kwargs) -> _T:
        with fitting_context(self._fit.rows):
            return method(self, *arguments, **options)

    return wrapped


class Estimates:
    """The part of `Result` that reports the fit itself."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    def __repr__(self) -> str:
        fit = self._fit
        return f"<{fit.family.name} {fit.family.link} fit of {fit.model.outcome.name!r}: see summary()>"

    def _for_inference(self) -> Fit:
        """The fit, for a test or an interval. Few clusters spoil those, and not the estimates."""
        if self._fit.covariance.has_too_few_clusters:
            warn(summary.clusters_message(self._fit))
        return self._fit

    def _by_term(self, values: np.ndarray) -> pd.Series | pd.DataFrame:
        fit = self._fit
        if fit.family.k == 1:
            return pd.Series(values[fit.places], fit.labels, copy=False)
        classes = pd.Index(fit.model.outcome.classes[1:])
        return pd.DataFrame(values[fit.places_by_class.T], index_of(fit.names), classes, copy=False)

    def _by_threshold(self, values: np.ndarray) -> pd.Series:
        if not self._fit.family.has_thresholds:
            raise AttributeError("Only an ordinal model has thresholds.")
        return pd.Series(values[self._fit.threshold_places], index_of(self._fit.threshold_names), copy=False)

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """The estimates: NaN for an aliased term, and infinite for a separated one.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            By term; for a multinomial model, terms by non-reference classes.
        """
        return self._by_term(self._fit.values)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        """The standard errors, of the kind that `cov_type` names.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            By term; for a multinomial model, terms by non-reference classes.
        """
        return self._by_term(self._fit.errors)

    @property
    def tvalues(self) -> pd.Series | pd.DataFrame:
        """Wald's z statistics: the estimates over their standard errors.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            By term; for a multinomial model, terms by non-reference classes.
        """
        return self._by_term(self._for_inference().z_values)

    @property
    def pvalues(self) -> pd.Series | pd.DataFrame:
        """The two-sided p-values of `tvalues`, from the normal distribution or, in a survey, from t on `df_design`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            By term; for a multinomial model, terms by non-reference classes.
        """
        return self._by_term(self._fit.two_sided(self._for_inference().z_values))

    @property
    def thresholds(self) -> pd.Series:
        """An ordinal model's thresholds, where P(y <= j) = F(threshold_j - x'b).

        Returns
        -------
        pandas.Series
            By pair of neighbouring classes, such as "low|middle".
        """
        return self._by_threshold(self._fit.values)

    @property
    def thresholds_se(self) -> pd.Series:
        """The standard errors of an ordinal model's thresholds.

        Returns
        -------
        pandas.Series
            Indexed as `thresholds` is.
        """
        return self._by_threshold(self._fit.errors)

    @property
    def aliased(self) -> list[str]:
        """The terms that follow exactly from earlier ones. Their estimates are NaN.

        Returns
        -------
        list of str
        """
        return self._fit.aliased_names

    @property
    def separated(self) -> list[str]:
        """The terms, and any thresholds, that have no finite estimate.

        Returns
        -------
        list of str
        """
        return self._fit.separated_names

    @property
    def classes(self) -> list[Any]:
        """The classes, in the order of `predict`'s columns.

        Returns
        -------
        list
            For a binomial model: the non-event, then the event. It is empty for counts and shares.
        """
        outcome = self._fit.model.outcome
        return list(outcome.classes) if self._fit.family.has_event else outcome.listed

    @property
    def converged(self) -> bool:
        """Whether the fit reached the maximum or, under separation, its limit.

        Returns
        -------
        bool
        """
        return self._fit.estimate.converged

    @property
    def cov_type(self) -> str:
        """The kind of standard errors.

        Returns
        -------
        {"nonrobust", "HC0", "HC1", "HC3"}
        """
        return self._fit.covariance.kind

    @property
    def nobs(self) -> int:
        """The number of rows used, each counted as often as its frequency.

        Returns
        -------
        int
        """
        return self._fit.totals.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for a missing value. `summary` counts them by column.

        Returns
        -------
        int
        """
        return self._fit.training.n_dropped

    @property
    def n_passes(self) -> float:
        """The rows read by the fit and by later calls from this thread, over the number of rows.

        Returns
        -------
        float
        """
        return self._fit.rows.meter.rows_read / self._fit.rows.n_rows

    @property
    def df_model(self) -> int:
        """The number of coefficients estimated, without intercepts and thresholds.

        Returns
        -------
        int
        """
        return len(self._fit.estimated(self._fit.column_places))

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of parameters estimated, with any absorbed effects.

        Returns
        -------
        int
        """
        return self.nobs - self._fit.n_parameters

    @property
    def df_design(self) -> int | None:
        """The degrees of freedom of a survey's tests and intervals: clusters - strata + 1 - parameters.

        Returns
        -------
        int or None
            None unless the fit was given `strata`.
        """
        return self._fit.covariance.design_df

    @property
    def llf(self) -> float:
        """The log-likelihood, without any penalty. With `trials` it includes the binomial coefficients.

        With `matched` it is the conditional log-likelihood.

        Returns
        -------
        float
        """
        return self._fit.totals.log_combinations - self._fit.loss

    @property
    @reads_rows
    def llnull(self) -> float:
        """The log-likelihood of the model with only the intercepts, or any absorbed effects, and the offset.

        Returns
        -------
        float
        """
        return self._fit.totals.log_combinations - self._fit.null_loss

    @property
    def penalized_llf(self) -> float:
        """What Firth's fit maximised: `llf` plus half the log-determinant of the information.

        Returns
        -------
        float
        """
        if not self._fit.firth:
            raise AttributeError("Only a fit with firth=True has a penalised likelihood.")
        return self.llf + self._fit.estimate.information.log_determinant / 2

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from that of a model that fits every row exactly.

        Returns
        -------
        float
        """
        return max(2 * (self._fit.loss - self._fit.totals.saturated_loss), 0.0)

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with only the intercepts and the offset.

        Returns
        -------
        float
        """
        return max(self.deviance + 2 * (self.llf - self.llnull), 0.0)

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared. Grouped data give the same value as their single trials.

        Returns
        -------
        float
        """
        return (self.llf - self.llnull) / self._fit.null_loss

    def _criterion(self, cost: float) -> float:
        return cost * self._fit.n_parameters - 2 * self.llf if self._fit.has_likelihood else math.nan

    @property
    def aic(self) -> float:
        """Akaike's information criterion.

        Returns
        -------
        float
            NaN with sampling weights or a fractional response, which have no likelihood.
        """
        return self._criterion(2)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, for `nobs` observations.

        Returns
        -------
        float
            NaN where `aic` is.
        """
        return self._criterion(math.log(self.nobs))

    def cov_params(self, thresholds: bool = False) -> pd.DataFrame:
        """The covariance of the estimates.

        Parameters
        ----------
        thresholds : bool, default False
            Whether an ordinal model's thresholds follow the terms.

        Returns
        -------
        pandas.DataFrame
            NaN in the row and column of an aliased or separated term.
        """
        fit = self._fit
        places = fit.places
        labels = fit.labels
        if thresholds:
            places = np.append(places, fit.threshold_places)
            labels = labels.append(self.thresholds.index)
        with engine_context(len(places), needs_scipy=False):
            matrix = fit.covariance.net(lambda root: root[places] @ root[places].T)
        if not (finite := fit.finite[places]).all():
            matrix[~finite] = matrix[:, ~finite] = np.nan
        return pd.DataFrame(matrix, labels, labels.view(), copy=False)

    def fixed_effects(self) -> dict[str, pd.Series]:
        """The absorbed effects, on the scale of the linear predictor.

        Only their sum in a row is determined. So the first level of each factor after the first is set to zero, once
        in each part of the data that no row connects with another.

        Returns
        -------
        dict of pandas.Series
            For each factor after the formula's "|", an effect by level. Levels that were left out have none.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"site": ["a", "a", "b", "b"], "treated": [0, 1, 0, 1], "cured": [3, 7, 5, 8]}
        >>> result = regress("cured ~ treated | site", trial, trials=10)
        >>> result.fixed_effects()["site"].round(2).to_dict()
        {'a': -0.77, 'b': -0.06}
        """
        effects = self._fit.model.effects
        if effects is None:
            raise ValueError(
                "This fit has no absorbed effects. Name their factors after a '|', as in 'y ~ x | unit'. Those of "
                "matched sets are conditioned away, and are never estimated."
            )
        if effects.n_separated:
            warn(summary.separated_effects_message(effects), SeparationWarning)
        return effects.tables()

    def conf_int(self, alpha: float = 0.05, method: str = "wald", terms: Sequence[str] | None = None) -> pd.DataFrame:
        """Confidence intervals for the estimates.

        Parameters
        ----------
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.
        method : {"wald", "profile"}, default "wald"
            Profile intervals are safer in small samples, and take some refits for each term.
        terms : list of str, optional
            The terms to include; all by default. A factor's name stands for all its levels.

        Returns
        -------
        pandas.DataFrame
            `low` and `high`, by term.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.conf_int(terms=["treated"]).round(2)
                  low  high
        treated -0.22  3.61
        """
        chosen = self._fit.choose(terms)
        low, high = self._limits(self._fit.places[chosen], alpha, method).T
        return frame_of({"low": low, "high": high}, self._fit.labels[chosen])

    def _limits(self, places: np.ndarray, alpha: float, method: str) -> np.ndarray:
        fit = self._for_inference()
        z = fit.critical_value(alpha)
        if method == "wald":
            return fit.values[places, None] + fit.test_errors[places, None] * (-z, z)
        if method != "profile":
            raise ValueError(f"method must be 'wald' or 'profile'; got {method!r}.")
        fit.require_likelihood("A profile interval", "method='wald'")
        with fitting_context(fit.rows):
            fit.check_rows_unchanged()
            return profile_intervals(fit, places, z)

    def _inference(self, places: np.ndarray, alpha: float, method: str) -> summary.Inference:
        limits = self._limits(places, alpha, method)
        if method == "wald":
            z_values = self._fit.z_values[places]
            return summary.Inference(limits, z_values, self._fit.two_sided(z_values))
        with fitting_context(self._fit.rows):
            ratios = hypotheses.likelihood_ratios(self._fit, places)
        return summary.Inference(limits, ratios, scipy.special.chdtrc(1, ratios))

    def odds_ratios(
        self, alpha: float = 0.05, method: str = "wald", terms: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """What one more unit of each term multiplies the odds by.

        A column of a spline or polynomial cannot change alone, so its figure is only `exp` of its coefficient. For
        such a term, use `plot.odds_ratio_curve`.

        Parameters
        ----------
        alpha : float, default 0.05
            One less the level of the intervals: 0.05 gives 95%.
        method : {"wald", "profile"}, default "wald"
            Profile intervals are safer in small samples, and take some refits for each term.
        terms : list of str, optional
            The terms to include; all by default. A factor's name stands for all its levels.

        Returns
        -------
        pandas.DataFrame
            `odds_ratio`, `low`, `high`, `p_value` and `percent_change`, by term. The test is the one that agrees with
            the interval: Wald's, or the likelihood ratio. The event is in the corner, as `columns.name`.

        Examples
        --------
        >>> from fastlogit import regress
        >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
        >>> result = regress("cured ~ treated", trial, trials="patients")
        >>> result.odds_ratios(terms=["treated"]).round(2)
        cured    odds_ratio  low   high  p_value  percent_change
        treated        5.44  0.8  36.87     0.08          444.44
        """
        fit = self._fit
        if fit.family.link != "logit":
            raise ValueError(f"Odds ratios need the logit link, not {fit.family.link!r}. Use marginal_effects().")
        places = fit.places[chosen := fit.choose(terms)]
        values = fit.values[places]
        limits, _, p_values = self._inference(places, alpha, method)
        with np.errstate(all="ignore"):
            table = {"odds_ratio": np.exp(values), "low": np.exp(limits[:, 0]), "high": np.exp(limits[:, 1])}
            table |= {"p_value": p_values, "percent_change": 100 * np.expm1(values)}
        frame = frame_of(table, fit.labels[chosen])
        frame.columns.name = summary.odds_label(fit)
        return frame
