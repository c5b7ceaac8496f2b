"""Wald, score and likelihood-ratio tests."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from fastlogit.exceptions import ConvergenceWarning, warn
from fastlogit.optimize.curvature.whitening import whiten
from fastlogit.optimize.exact import minimize_exactly
from fastlogit.statistics.fitting.firth import other_starts
from fastlogit.statistics.inference.constraints import read_combinations, read_constraints
from fastlogit.statistics.inference.delta import wald_table
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.frames import index_of
from fastlogit.statistics.inference.profile import least_holding, objective

UNTESTABLE = "Clustered errors cannot measure the effect of a single cluster."


class ChiSquared(NamedTuple):
    """The result of a chi-squared test.

    Attributes
    ----------
    statistic : float
        NaN if the test is not possible.
    df : int
        The degrees of freedom.
    p_value : float
        The chance of so large a statistic if the hypothesis holds.
    """

    statistic: float
    df: int
    p_value: float

    @classmethod
    def of(cls, statistic: float, df: int) -> "ChiSquared":
        statistic = max(float(statistic), 0.0) if df else 0.0
        return cls(statistic, int(df), float(scipy.special.chdtrc(df, statistic)) if df else np.nan)

    @property
    def pvalue(self) -> float:
        """`p_value`, in statsmodels' spelling.

        Returns
        -------
        float
        """
        return self.p_value


def wald_test(fit: Fit, constraints: Any) -> ChiSquared:
    matrix, values = read_constraints(fit, constraints)
    _check_testable(fit, matrix, "A Wald test")
    found = _wald(fit, matrix, values)
    if np.isnan(found.statistic):
        raise ValueError("The contrasts' covariance is singular: there are too few clusters or rows for this test.")
    return found


def contrast(fit: Fit, combinations: Any, alpha: float) -> pd.DataFrame:
    z = fit.critical_value(alpha)
    matrix, values, index = read_combinations(fit, combinations)
    _check_testable(fit, matrix, "A contrast")
    table = wald_table(fit, matrix @ fit.estimate.theta - values, fit.covariance.errors(matrix), z, index)
    if fit.family.link == "logit":
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "low", "high"]].to_numpy())
        table[["odds_ratio", "odds_ratio_low", "odds_ratio_high"]] = ratios
    return table


def _check_testable(fit: Fit, matrix: np.ndarray, what: str) -> None:
    if (unknown := matrix.any(axis=0) & ~fit.finite).any():
        bad = fit.names_where(unknown)
        raise ValueError(f"{what} needs finite estimates, but these are aliased or separated: {bad}. Use drop1().")
    if fit.covariance.is_unknown(matrix).any():
        raise ValueError(f"These constraints compare whole clusters. {UNTESTABLE}")


def _wald(fit: Fit, matrix: np.ndarray, values: np.ndarray | float) -> ChiSquared:
    """The test that `matrix @ theta` equals `values`. It is NaN if their covariance is singular."""
    statistic = fit.covariance.wald(matrix @ fit.estimate.theta - values, matrix)
    return ChiSquared(statistic, len(matrix), fit.joint_p_value(statistic, len(matrix)))


def wald_of_zeros(fit: Fit, places: np.ndarray) -> ChiSquared:
    places = fit.estimated(places)
    if not (len(places) and fit.finite[places].all()) or fit.covariance.unknown_parameters[places].any():
        return ChiSquared(np.nan, len(places), np.nan)
    matrix = np.zeros((len(places), len(fit.estimate.theta)))
    matrix[np.arange(len(places)), places] = 1
    return _wald(fit, matrix, 0.0)


def score_test(score: np.ndarray, spread: np.ndarray, sizes: np.ndarray, n_clusters: int | None) -> ChiSquared:
    """`spread` is the score's covariance, and `sizes` its diagonal before the fitted terms were projected out.

    With clusters the statistic cannot exceed their number, so it is judged as Hotelling's T-squared is.
    """
    vectors, kept = whiten(spread, 1e-9 * sizes + 1e-20)
    test = ChiSquared.of(np.square(vectors[kept] @ score).sum(), int(kept.sum()))
    if n_clusters is None or not test.df:
        return test
    if n_clusters <= test.df:
        return test._replace(p_value=np.nan)
    unexplained = max(1 - test.statistic / n_clusters, 0)
    return test._replace(p_value=float(scipy.special.betainc((n_clusters - test.df) / 2, test.df / 2, unexplained)))


def likelihood_ratio(fit: Fit, dropped: list[int]) -> tuple[ChiSquared, float]:
    """The test that some columns' coefficients are zero, and the loss without them."""
    if fit.firth:
        return _ratio_holding(fit, fit.estimated(fit.column_places[dropped]))
    smaller = fit.refit(np.delete(np.arange(len(fit.model.encoder.names)), dropped))
    _check_converged(smaller.converged)
    loss = smaller.loss
    return ChiSquared.of(2 * (loss - fit.loss), len(fit.estimate.free) - len(smaller.free)), loss


def _ratio_holding(fit: Fit, places: np.ndarray) -> tuple[ChiSquared, float]:
    """The same for single parameters. The smaller model keeps any penalty of the full one, as a profile does."""
    if not len(places):
        return ChiSquared.of(0, 0), fit.loss
    problem = objective(fit)
    theta = fit.estimate.theta
    information = fit.estimate.information
    starts = (other_starts(problem, theta, information) or [problem.null_theta()]) if fit.firth else []
    found, converged = least_holding(problem, [theta, *starts], information, places, np.zeros(len(places)), 1e-8)
    _check_converged(converged)
    statistic = 2 * (found.value - problem.evaluate(theta).value)
    return ChiSquared.of(statistic, len(places)), fit.rows.evaluate(found.theta)[0]


def likelihood_ratios(fit: Fit, places: np.ndarray) -> np.ndarray:
    """For each place, the statistic that its parameter is zero: the test that a profile interval inverts."""
    statistics = np.full(len(places), np.nan)
    for row, place in enumerate(places):
        if fit.finite[place]:
            statistics[row] = _ratio_holding(fit, np.array([place]))[0].statistic
        elif np.isinf(fit.values[place]):  # there is no optimum to start from
            smaller = minimize_exactly(objective(fit).holding(np.array([place])))
            _check_converged(smaller.converged)
            statistics[row] = max(2 * (smaller.loss - fit.loss), 0.0)
    return statistics


def _check_converged(converged: bool) -> None:
    if not converged:
        warn(
            "A smaller model did not converge, so its likelihood-ratio statistic may be too large.", ConvergenceWarning
        )


def drop1(fit: Fit, test: str) -> pd.DataFrame:
    if test not in ("lr", "wald"):
        raise ValueError(f"test must be 'lr' or 'wald'; got {test!r}.")
    terms = fit.model.encoder.terms
    larger = [term.factors for term in terms.values() if len(term.factors) > 1]
    outer = {name: term.columns for name, term in terms.items() if not any(term.factors < each for each in larger)}
    if test == "wald":
        tests = [wald_of_zeros(fit, fit.column_places[columns]) for columns in outer.values()]
        return _by_term(outer, tests, {"wald": [found.statistic for found in tests]})
    fit.require_likelihood("drop1()", "drop1(test='wald')")
    ratios = [likelihood_ratio(fit, columns) for columns in outer.values()]
    tests = [found for found, _ in ratios]
    deviances = [2 * (loss - fit.totals.saturated_loss) for _, loss in ratios]
    return _by_term(outer, tests, {"deviance": deviances, "lr": [found.statistic for found in tests]})


def _by_term(terms: Iterable[str], tests: list[ChiSquared], figures: dict[str, list[float]]) -> pd.DataFrame:
    columns = {"df": [test.df for test in tests], **figures, "p_value": [test.p_value for test in tests]}
    return pd.DataFrame({name: np.array(values) for name, values in columns.items()}, index_of(terms).rename("term"))


def model_test(fit: Fit) -> tuple[str, ChiSquared]:
    """The test that every coefficient but the intercepts is zero, and its name."""
    places = fit.estimated(fit.column_places)
    if not fit.trusts_likelihood:
        return "Wald test", wald_of_zeros(fit, places)
    if fit.firth:
        return "Penalised likelihood-ratio test", _ratio_holding(fit, places)[0]
    return "Likelihood-ratio test", ChiSquared.of(2 * (fit.null_loss - fit.loss), len(places))
