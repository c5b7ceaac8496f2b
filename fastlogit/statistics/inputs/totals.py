"""Sums over the rows that depend on no parameter."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.rows import Rows
from fastlogit.statistics.inputs.shard import Shard

_ROUNDING_OF_SHARES = 0.00501


class Totals(NamedTuple):
    nobs: int  # rows, each counted as often as its frequency
    n_trials: float  # the total weight, without any sampling weights
    saturated_loss: float  # of a model that fits every row exactly
    log_combinations: float  # the binomial coefficients in the likelihood of grouped data


def find_totals(rows: Rows, has_shares: bool) -> Totals:
    nobs, n_trials = rows.total(_count)
    return Totals(round(nobs), n_trials, *(rows.total(_share_constants) if has_shares else (0.0, 0.0)))


def could_be_counts(rows: Rows) -> bool:
    """Whether every share, to two decimals, is a whole number of successes in as many trials as its frequency."""
    return not rows.total(_count_uneven_shares)[0]


def _count_uneven_shares(shard: MemoryRows) -> list[int]:
    assert isinstance(shard, Shard)
    trials = shard.counts
    shares = shard.response.y
    return [int(np.count_nonzero(np.abs(shares - np.rint(shares * trials) / trials) > _ROUNDING_OF_SHARES))]


def _count(shard: MemoryRows) -> list[float]:
    assert isinstance(shard, Shard)
    frequencies, trials, _ = shard.details
    nobs = shard.n_rows if frequencies is None else frequencies.sum()
    return [nobs, nobs if trials is None else shard.counts.sum()]


def _share_constants(shard: MemoryRows) -> list[float]:
    assert isinstance(shard, Shard)
    y = shard.response.y.astype(np.float64, copy=False)
    weights = shard.row_weights
    trials = shard.details.trials
    saturated = -float(weights @ (xlogy(y, y) + xlog1py(1 - y, -y)))
    if trials is None:
        return [saturated, 0.0]
    successes = np.rint(y * trials)
    combinations = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
    return [saturated, float(weights / trials @ combinations)]
