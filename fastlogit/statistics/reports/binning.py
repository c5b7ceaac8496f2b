"""Observed rates in groups of rows of about equal weight."""

from typing import NamedTuple

import numpy as np

_QUANTILE_ROWS = 100_000


class Bins(NamedTuple):
    position: np.ndarray  # the mean of the values by which the rows were grouped
    rate: np.ndarray
    weight: np.ndarray
    size: np.ndarray  # the number of equally weighted trials that would be as precise

    def limits(self, z: float) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's interval, which stays sensible at rates of 0 and 1."""
        extra = z * z / self.size
        middle = (self.rate + extra / 2) / (1 + extra)
        reach = np.sqrt(extra * (self.rate * (1 - self.rate) + extra / 4)) / (1 + extra)
        return middle - reach, middle + reach


def share_of(y: np.ndarray, label: int, n_classes: int) -> np.ndarray:
    """How much of each row's response is this class."""
    if n_classes > 2:
        return y == label
    return y if label else 1.0 - y


def thinned(n_rows: int) -> np.ndarray | slice:
    """Enough rows for a quantile. They are drawn at random, since data may be sorted or periodic."""
    return slice(None) if n_rows <= _QUANTILE_ROWS else np.random.default_rng(0).integers(n_rows, size=_QUANTILE_ROWS)


def group_by_value(values: np.ndarray, weights: np.ndarray, n_bins: int) -> np.ndarray:
    """Equal values share a group."""
    some = thinned(len(values))
    order = np.argsort(values[some])
    ascending = values[some][order]
    below = weights[some][order].cumsum()
    if len(edges := np.unique(ascending)) > n_bins:
        edges = np.unique(ascending[np.searchsorted(below, below[-1] * np.arange(1, n_bins) / n_bins)])
    return np.searchsorted(edges, values)


def summarise(
    groups: np.ndarray, values: np.ndarray, shares: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> Bins:
    """`counts` is each row's number of trials, which its weight exceeds by any sampling weight."""
    weight = np.bincount(groups, weights)
    position, rate, squares = (
        np.bincount(groups, weights * each)[weight > 0] for each in (values, shares, weights / counts)
    )
    weight = weight[weight > 0]
    return Bins(position / weight, np.clip(rate / weight, 0, 1), weight, weight * weight / squares)
