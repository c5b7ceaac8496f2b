"""Matched sets, by the exact conditional likelihood."""

import numpy as np
import scipy.special

from fastlogit.data.design import Design
from fastlogit.data.runs import RunDesign, dense_parts
from fastlogit.objective.conditional import Conditional, ConditionalRows
from fastlogit.objective.response import Response
from fastlogit.optimize.exact import ExactFit
from fastlogit.statistics.fitting.likelihood import Likelihood, Scores
from fastlogit.statistics.inputs.model import Training
from fastlogit.statistics.inputs.sampling import Sampling
from fastlogit.statistics.inputs.shard import Details
from fastlogit.statistics.inputs.sorted_rows import SortedRows, sort_rows

MOST_STATES = 2**25  # a set's rows times its events. Each thread has a table of 8 bytes for each


class MatchedLikelihood(Likelihood):
    """A row with `trials` stands for that many rows of its set. Sampling weights and clusters go with whole sets."""

    rows: ConditionalRows

    def __init__(self, training: Training) -> None:
        assert training.groups is not None
        self._shard = shard = training.rows
        self._labels = training.groups.factors[0].labels
        trials = shard.details.trials
        self._sorted = rows = sort_rows(shard, training.groups.codes, trials)
        y = shard.response.y[rows.order] if trials is None else _single_trials(shard.response.y, trials, rows)
        weights = training.inputs.numbers("sampling_weights", shard.encoded.kept)
        if weights is not None:
            weights = self._by_set(weights, "sampling_weights")
        ways = tuple(self._by_set(clusters, "cluster") for clusters in shard.sampling.ways) or (rows.runs.groups,)
        family = Conditional(rows.runs, self._rarer_counts(y))
        response = Response.unchecked(family, y, weights, rows.take(shard.response.offset), shard.n_threads)
        conditional = ConditionalRows(RunDesign(rows.X, rows.runs), family, response, shard.n_threads, shard.meter)
        super().__init__(conditional, intercept=False, sampling=Sampling(ways))

    def _by_set(self, values: np.ndarray, option: str) -> np.ndarray:
        """The sorted values, which must be the same throughout each set."""
        values = values[self._sorted.order]
        runs = self._sorted.runs
        if len(differing := np.flatnonzero(values != values[runs.bounds[runs.groups]])):
            raise ValueError(
                f"Only whole sets have a likelihood, so {option} must be the same in all the rows of a matched set. It "
                f"is not in set {self._label(runs.groups[differing[0]])!r}."
            )
        return values

    def _label(self, number: int) -> object:
        return self._labels[[number]].tolist()[0]

    def _rarer_counts(self, y: np.ndarray) -> np.ndarray:
        runs = self._sorted.runs
        sizes = np.diff(runs.bounds)
        n_events = np.add.reduceat(y, runs.bounds[:-1], dtype=np.int64)
        counts = np.minimum(n_events, sizes - n_events)
        worst = int(np.argmax(sizes * counts))
        if counts[worst] > 1 and sizes[worst] * counts[worst] > MOST_STATES:
            raise ValueError(
                f"Set {self._label(worst)!r} has {n_events[worst]:,} events in {sizes[worst]:,} rows. For the exact "
                f"likelihood, its rows times its rarer outcomes must not exceed {MOST_STATES:,}. In sets so large, "
                "absorbed effects give nearly the same estimates: write 'y ~ x | set'."
            )
        return counts

    def scores(self, found: ExactFit) -> Scores:
        """A row's slope is its conditional chance less its outcome, as it would be if that chance were its own."""
        rows = self.rows
        terms = rows.terms()
        (slopes,) = rows.row_values(terms, [terms.slope], found.theta)
        y, weights, *_ = rows.response
        chances = y + (slopes if weights is None else slopes / weights)
        chances = np.clip(chances, 1e-300, np.nextafter(1, 0))  # so that their log-odds are finite
        response = rows.response._replace(offset=scipy.special.logit(chances))
        design = Design(dense_parts(self._sorted.X), rows.n_rows)
        return Scores(self._shard.made_of(design, response, Details()), np.zeros(len(found.theta)), self.sampling)


def _single_trials(shares: np.ndarray, trials: np.ndarray, rows: SortedRows) -> np.ndarray:
    """The outcomes of each row's copies, which lie together: first its successes, then its failures."""
    assert isinstance(rows.order, np.ndarray)
    starts = np.flatnonzero(np.diff(rows.order, prepend=-1))
    places = np.arange(len(rows.order)) - np.repeat(starts, np.diff(starts, append=len(rows.order)))
    return (places < np.rint(shares * trials)[rows.order]).astype(np.uint8)
