"""Wald tests and likelihood-ratio tests."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from fastlogit.exceptions import ConvergenceWarning, warn
from fastlogit.parser_lock import parser_lock
from fastlogit.statistics.fitting.descent import descend_holding
from fastlogit.statistics.fitting.estimate import estimate
from fastlogit.statistics.fitting.firth import other_starts
from fastlogit.statistics.fitting.whitening import whiten
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.profile import objective


class ChiSquared(NamedTuple):
    """A test's statistic, its degrees of freedom and its p-value."""

    statistic: float
    df: int
    p_value: float

    @classmethod
    def of(cls, statistic: float, df: int) -> "ChiSquared":
        statistic = max(float(statistic), 0.0) if df else 0.0
        return cls(statistic, int(df), float(scipy.special.chdtrc(df, statistic)) if df else np.nan)

    @property
    def pvalue(self) -> float:
        """statsmodels' spelling."""
        return self.p_value


def wald_test(fit: Fit, constraints: Any) -> ChiSquared:
    if isinstance(constraints, Mapping):
        constraints = [f"{left} = {float(right):.30f}" for left, right in constraints.items()]
    if isinstance(constraints, list | tuple) and constraints and all(isinstance(each, str) for each in constraints):
        constraints = ", ".join(constraints)
    matrix, values = _from_text(fit, constraints) if isinstance(constraints, str) else _from_numbers(fit, constraints)
    if not matrix.any():
        raise ValueError("The constraints involve no coefficient.")
    if bad := fit.names_where(matrix.any(axis=0) & ~fit.finite):
        raise ValueError(f"A Wald test needs finite estimates, but these are aliased or separated: {bad}. Use drop1().")
    independent = _independent(matrix, values)
    found = _wald(
        matrix[independent] @ fit.estimate.theta - values[independent], matrix[independent] @ fit.covariance.root
    )
    if np.isnan(found.statistic):
        raise ValueError("The contrasts' covariance is singular: there are too few clusters or rows for this test.")
    return found


def _independent(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The constraints that do not follow from earlier ones."""
    unit = matrix / np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    vectors, kept = whiten(unit @ unit.T, 1e-13 * np.square(unit).sum(axis=1))
    if (np.abs(vectors[~kept] @ values) > 1e-9 * np.abs(vectors[~kept]) @ np.abs(values)).any():
        raise ValueError("The constraints contradict each other.")
    return kept


def _wald(distances: np.ndarray, root: np.ndarray) -> ChiSquared:
    """NaN if `root @ root.T` is singular. Factoring the root itself keeps twice the digits."""
    lengths = np.maximum(np.hypot.reduce(root, axis=1, initial=0), 1e-300)
    axes, spread, _ = np.linalg.svd(root / lengths[:, None], full_matrices=False)
    if np.count_nonzero(spread > 1e-7) < len(distances):
        return ChiSquared(np.nan, len(distances), np.nan)
    return ChiSquared.of(np.square(distances / lengths @ axes / spread).sum(), len(distances))


def wald_of_zeros(fit: Fit, places: np.ndarray) -> ChiSquared:
    places = np.setdiff1d(places, fit.estimate.aliased)
    if not (len(places) and fit.finite[places].all()):
        return ChiSquared(np.nan, len(places), np.nan)
    return _wald(fit.estimate.theta[places], fit.covariance.root[places])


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


def _from_numbers(fit: Fit, constraints: Any) -> tuple[np.ndarray, np.ndarray]:
    is_pair = isinstance(constraints, tuple) and len(constraints) == 2 and np.ndim(constraints[0]) > 0
    given, values = constraints if is_pair else (constraints, 0.0)
    given = np.atleast_2d(np.asarray(given, np.float64))
    if given.ndim != 2 or given.shape[1] != len(fit.places) or not np.isfinite(given).all():
        raise ValueError(f"A matrix of constraints needs a finite column for each of the {len(fit.places)} parameters.")
    matrix = np.zeros((len(given), len(fit.estimate.theta)))
    matrix[:, fit.places] = given
    return matrix, np.broadcast_to(np.asarray(values, np.float64), len(given))


def _places_by_name(fit: Fit) -> dict[str, np.ndarray]:
    """A multinomial term has a place for each class, and `term@class` has just one."""
    places = fit.places.reshape(max(fit.family.k - 1, 1), -1)
    known = dict(zip(fit.names, places.T)) | dict(zip(fit.threshold_names, fit.threshold_places[:, None]))
    if fit.family.k > 1:
        known |= {f"{name}@{label}": place for (label, name), place in zip(fit.labels, fit.places[:, None])}
    return known


def _from_text(fit: Fit, text: str) -> tuple[np.ndarray, np.ndarray]:
    known = _places_by_name(fit)
    used: dict[str, str] = {}  # terms are spelled with brackets and operators, so each gets a plain alias
    names = "|".join(re.escape(name) for name in sorted(known, key=len, reverse=True) if name in text) or "(?!)"

    def plain(match: re.Match[str]) -> str:
        if match[2]:
            return f"{float(match[2]):.30f}"
        return used.setdefault(match[1], f"_term{len(used)}")

    aliased = re.sub(rf"`?(?<![\w.])(?:({names})|(\d+\.?\d*[eE][-+]?\d+))(?![\w.\[(:@])`?", plain, text)
    # The parser would take the "= -" in "x = -1" for one operator.
    chains = [[f"({side})" for side in re.split("==?", each)] for each in aliased.split(",")]
    bracketed = [" = ".join(sides[i : i + 2]) for sides in chains for i in range(max(len(sides) - 1, 1))]
    try:
        with parser_lock():
            parsed = LinearConstraints.from_spec(bracketed, list(used.values()))
    except (FormulaicError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot read {text!r} as linear constraints on the terms {fit.names[:30]}.") from error
    rows, values = [np.zeros((0, len(fit.estimate.theta)))], []
    for weights, value in zip(parsed.constraint_matrix, parsed.constraint_values):
        involved = [(known[name], weight) for name, weight in zip(used, weights) if weight]
        rows.append(block := np.zeros((max((len(places) for places, _ in involved), default=1), rows[0].shape[1])))
        for places, weight in involved:
            block[np.arange(len(block)), places] += weight
        values += [value] * len(block)
    return np.vstack(rows), np.array(values, np.float64)


def likelihood_ratio(fit: Fit, dropped: list[int]) -> tuple[ChiSquared, float]:
    """The test that some columns' coefficients are zero, and the loss without them."""
    if fit.firth:
        return _penalised_ratio(fit, np.intersect1d(fit.column_places[dropped], fit.estimate.free))
    encoder = fit.model.encoder
    smaller = estimate(fit.rows, np.setdiff1d(np.arange(len(encoder.names)), dropped), encoder.intercept)
    _check_converged(smaller.converged)
    loss = smaller.curvature.loss
    return ChiSquared.of(2 * (loss - fit.loss), len(fit.estimate.free) - len(smaller.free)), loss


def _penalised_ratio(fit: Fit, places: np.ndarray) -> tuple[ChiSquared, float]:
    """The smaller model keeps the full model's penalty, as a profile interval does."""
    if not len(places):
        return ChiSquared.of(0, 0), fit.loss
    function, theta, likelihood = objective(fit), fit.estimate.theta, fit.estimate.likelihood(fit.rows)
    root = fit.estimate.curvature.root
    starts = other_starts(likelihood, theta, root) or [likelihood.null_theta()]
    found = descend_holding(function, [theta, *starts], root, places, np.zeros(len(places)), 1e-8)
    _check_converged(found.converged)
    return ChiSquared.of(2 * (found.value - function(theta)[0]), len(places)), likelihood.evaluate(found.theta)[0]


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
        tests = [wald_of_zeros(fit, fit.column_places[columns].ravel()) for columns in outer.values()]
        rows = [(found.df, found.statistic, found.p_value) for found in tests]
        return pd.DataFrame(rows, pd.Index(list(outer), name="term"), ["df", "wald", "p_value"])
    fit.require_likelihood("drop1()", "drop1(test='wald')")
    ratios, saturated = [likelihood_ratio(fit, columns) for columns in outer.values()], fit.totals.saturated_loss
    table = [(found.df, 2 * (loss - saturated), found.statistic, found.p_value) for found, loss in ratios]
    return pd.DataFrame(table, pd.Index(list(outer), name="term"), ["df", "deviance", "lr", "p_value"])


def model_test(fit: Fit) -> tuple[str, ChiSquared]:
    """The test that every coefficient but the intercepts is zero, and its name."""
    places = np.intersect1d(fit.column_places, fit.estimate.free)
    if fit.covariance.robust or not fit.has_likelihood:
        return "Wald test", wald_of_zeros(fit, places)
    if fit.firth:
        return "Penalised likelihood-ratio test", _penalised_ratio(fit, places)[0]
    return "Likelihood-ratio test", ChiSquared.of(2 * (fit.null_loss - fit.loss), len(places))
