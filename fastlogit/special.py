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
    """1 / (1 + exp(-x)): log-odds to probability."""
    return _sigmoids(x, log=False)


def log_sigmoid(x: Any) -> Any:
    """log(sigmoid(x)), with no overflow and no loss of digits near zero."""
    return _sigmoids(x, log=True)


def logit(p: Any) -> Any:
    """log(p / (1 - p)): probability to log-odds."""
    return scipy.special.logit(_probabilities(p))


def odds(p: Any) -> Any:
    """p / (1 - p), which is infinite at 1."""
    values = _probabilities(p)
    with np.errstate(divide="ignore"):
        return values / (1 - values)
