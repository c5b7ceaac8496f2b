"""The table that `regress_by` and `scan` return."""

import math

import numpy as np
import pandas as pd
import scipy.special

from fastlogit.exceptions import warn
from fastlogit.optimize.records import Status
from fastlogit.statistics.inference.fit import Fit, critical_value
from fastlogit.statistics.reports.summary import clusters_message, variance_messages

MAX_TABLE_ROWS = 50_000_000
_SMALLEST_P = 1e-290


class Figures:
    """Each array has a row for each fit and a column for each term. NaN stands for what has not been found."""

    def __init__(self, n_fits: int, n_terms: int, alpha: float) -> None:
        if n_fits * n_terms > MAX_TABLE_ROWS:
            raise ValueError(
                f"The table would have {n_fits * n_terms:,} rows, and the limit is {MAX_TABLE_ROWS:,}. "
                "Make the fits in several calls."
            )
        self.alpha = alpha
        self.normal_quantile = critical_value(alpha)
        self.estimate, self.se, self.margin, self.log_p = np.full((4, n_fits, n_terms), np.nan)
        self.nobs = np.zeros(n_fits, np.int64)
        self._cautions: list[str] = []  # about the first fit that has any
        self._n_with_cautions = 0

    def set_wald(self, fits: np.ndarray, estimate: np.ndarray, se: np.ndarray) -> None:
        """For estimates that are normal in large samples."""
        self.estimate[fits] = estimate
        self.se[fits] = se
        self.margin[fits] = self.normal_quantile * se
        self.log_p[fits] = log_two_sided(estimate / se)

    def set_from(self, number: int, terms: np.ndarray | int, fit: Fit, places: np.ndarray | int) -> None:
        """`places` says where in the fit's theta the `terms` are."""
        self.estimate[number, terms] = fit.values[places]
        self.se[number, terms] = fit.errors[places]
        self.margin[number, terms] = fit.critical_value(self.alpha) * fit.test_errors[places]
        self.log_p[number, terms] = log_two_sided(fit.z_values[places], fit.covariance.design_df)
        self.nobs[number] = fit.totals.nobs
        cautions = variance_messages(fit) + ([clusters_message(fit)] if fit.covariance.has_too_few_clusters else [])
        self._cautions = self._cautions or cautions
        self._n_with_cautions += bool(cautions)

    def set_chi_squared(self, fits: np.ndarray | int, statistic: np.ndarray | float) -> None:
        """Replace the p-values by those of a test with one degree of freedom."""
        self.log_p[fits, 0] = log_two_sided(np.sqrt(statistic))

    def table(self, index: pd.Index, status: np.ndarray) -> pd.DataFrame:
        if self._cautions:
            first = " ".join(self._cautions)
            warn(f"{self._n_with_cautions:,} of the fits have doubtful standard errors. In the first: {first}")
        n_terms = self.estimate.shape[1]
        estimate = self.estimate.ravel()
        log_p = self.log_p.ravel()
        columns = {
            "estimate": estimate,
            "se": self.se.ravel(),
            "low": estimate - self.margin.ravel(),
            "high": estimate + self.margin.ravel(),
            "p_value": np.exp(log_p),
            "log10_p": log_p / math.log(10),
            "nobs": np.repeat(self.nobs, n_terms),
            "status": np.repeat(status, n_terms),
        }
        return pd.DataFrame(columns, index, copy=False)


def is_one_class(y: np.ndarray) -> bool:
    """For a response as the engine takes it. `regress` would refuse it, but among many fits it is separation."""
    return len(y) > 0 and y.min() == y.max() and float(y[0]).is_integer()


def status_of(fit: Fit, places: slice | int) -> Status:
    """For the parameters at these places."""
    if np.isinf(fit.values[places]).any():
        return Status.SEPARATED
    return Status.CONVERGED if fit.estimate.converged else Status.STALLED


def log_two_sided(z: np.ndarray, df: int | None = None) -> np.ndarray:
    """The logarithm of the p-value of a normal statistic, or of t, also where the p-value itself underflows."""
    if df is None:
        return np.minimum(math.log(2) + scipy.special.log_ndtr(-np.abs(z)), 0)
    p = 2 * scipy.special.stdtr(df, -np.abs(z))
    with np.errstate(all="ignore"):
        # p is the incomplete beta function I(df / (df + z^2); a, 1/2). Far out, three terms of its hypergeometric
        # series in -df / z^2 are enough.
        a = df / 2
        ratio = df / np.square(z)
        series = 1 - 0.5 * ratio / (a + 1) * (1 - 1.5 * ratio / (a + 2))
        tail = -a * np.log1p(1 / ratio) + 0.5 * np.log1p(ratio) + np.log(series / a) - scipy.special.betaln(a, 0.5)
        return np.where(p < _SMALLEST_P, tail, np.minimum(np.log(p), 0))
