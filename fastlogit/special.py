"""The logistic function and its relatives, accurate in both tails. Each takes a number or an array."""

from typing import Any

import numpy as np
import scipy.special

from fastlogit.data.vectors import as_numbers, read, readable
from fastlogit.kernels import binomial
from fastlogit.kernels.program import Program, by_row
from fastlogit.kernels.threads import count_threads

__all__ = ["log_sigmoid", "logit", "odds", "sigmoid"]


def _sigmoids(x: Any, log: bool) -> Any:
    values = as_numbers(x, "x")
    out = np.empty(values.size, np.float32 if values.dtype == np.float32 else np.float64)
    program = Program(values.size, 1.0)
    program.add(binomial.sigmoids, int(log), read(program, readable(values.ravel())), by_row(out))
    program.run(count_threads(None))
    return out.reshape(values.shape)[()]


def _probabilities(p: Any) -> np.ndarray:
    values = as_numbers(p, "p")
    if ((values < 0) | (values > 1)).any():
        raise ValueError("p must lie in [0, 1].")
    return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)): log-odds to probability.

    Parameters
    ----------
    x : float or array
        Log-odds.

    Returns
    -------
    float or ndarray
        Probabilities, in the shape of `x`. They are float32 if it is, and otherwise float64.

    Examples
    --------
    >>> import numpy as np
    >>> from fastlogit import special
    >>> special.sigmoid([-np.inf, 0, np.log(3)])
    array([0.  , 0.5 , 0.75])
    """
    return _sigmoids(x, log=False)


def log_sigmoid(x: Any) -> Any:
    """log(sigmoid(x)), with no overflow and no loss of digits near zero.

    Parameters
    ----------
    x : float or array
        Log-odds.

    Returns
    -------
    float or ndarray
        Logarithms of probabilities, in the shape of `x`. They are float32 if it is, and otherwise float64.

    Examples
    --------
    >>> from fastlogit import special
    >>> special.log_sigmoid([-1000, -2000])
    array([-1000., -2000.])
    """
    return _sigmoids(x, log=True)


def logit(p: Any) -> Any:
    """log(p / (1 - p)): probability to log-odds.

    Parameters
    ----------
    p : float or array
        Probabilities, from 0 to 1.

    Returns
    -------
    float or ndarray
        Log-odds, in the shape of `p`. They are float32 if it is, and otherwise float64.

    Examples
    --------
    >>> from fastlogit import special
    >>> special.logit([0, 0.5, 1])
    array([-inf,   0.,  inf])
    """
    return scipy.special.logit(_probabilities(p))


def odds(p: Any) -> Any:
    """p / (1 - p), which is infinite at 1.

    Parameters
    ----------
    p : float or array
        Probabilities, from 0 to 1.

    Returns
    -------
    float or ndarray
        Odds, in the shape of `p`. They are float32 if it is, and otherwise float64.

    Examples
    --------
    >>> from fastlogit import special
    >>> special.odds([0.5, 0.75, 1])
    array([ 1.,  3., inf])
    """
    values = _probabilities(p)
    with np.errstate(divide="ignore"):
        return values / (1 - values)
