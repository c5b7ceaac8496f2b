"""How well scores rank events above non-events: the ROC curve, its area, and the area's standard error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Ranking(NamedTuple):
    """The share of the events' weight, and of the non-events', at each distinct score from the highest down."""

    events: np.ndarray
    non_events: np.ndarray
    places: np.ndarray  # each row's among those scores

    @classmethod
    def of(cls, scores: np.ndarray, is_event: np.ndarray, weights: np.ndarray) -> "Ranking":
        places = np.unique(-scores, return_inverse=True)[1]
        events = np.bincount(places, weights * is_event)
        non_events = np.bincount(places, weights * ~is_event)
        return cls(events / events.sum(), non_events / non_events.sum(), places)

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The false and the true positive rate, as the threshold falls past each score."""
        return np.append(0, self.non_events.cumsum()), np.append(0, self.events.cumsum())

    @property
    def area(self) -> float:
        """The chance that an event outranks a non-event, where a tie counts half."""
        return float(np.clip((self.non_events * _share_above(self.events)).sum(), 0, 1))

    def influence(self, is_event: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What each row adds to the area's error: how far its own share of rightly ordered pairs is from the mean."""
        of_events = 1 - _share_above(self.non_events)[self.places]
        of_non_events = _share_above(self.events)[self.places]
        class_weights = np.bincount(is_event, weights)[is_event.astype(int)]
        return (np.where(is_event, of_events, of_non_events) - self.area) * weights / class_weights


def _share_above(shares: np.ndarray) -> np.ndarray:
    return shares.cumsum() - shares / 2


class Cases(NamedTuple):
    """Predicted rows that each have one class."""

    probabilities: np.ndarray  # with a column for each class
    y: np.ndarray
    weights: np.ndarray
    counts: np.ndarray  # the independent trials that each row records
    clusters: np.ndarray | None  # numbered from 0
    rows: np.ndarray | None = None  # from which each came, if rows of shares were split

    def ranking(self, label: int) -> Ranking:
        return Ranking.of(self.probabilities[:, label], self.y == label, self.weights)


def mean_area(cases: Cases, labels: Sequence[int]) -> tuple[float, float]:
    """The mean area of these classes, each against the rest, and its standard error.

    With two classes the error is that of DeLong, DeLong and Clarke-Pearson (1988). With clusters, the rows' parts are
    first added up in each, as in Obuchowski (1997).
    """
    if not len(labels):
        return np.nan, np.nan
    rankings = [cases.ranking(label) for label in labels]
    area = float(np.mean([ranking.area for ranking in rankings]))
    parts = sum(each.influence(cases.y == label, cases.weights) for each, label in zip(rankings, labels)) / len(labels)
    if cases.clusters is not None:
        totals = np.bincount(cases.clusters, parts)
        return area, float(np.sqrt(np.square(totals).sum() * _bessel(len(totals))))
    # Each class is a sample of its own.
    class_means = np.bincount(cases.y, parts) / np.bincount(cases.y, cases.weights)
    squares = np.bincount(cases.y, (parts - cases.weights * class_means[cases.y]) ** 2 / cases.counts)
    sizes = np.bincount(cases.y, cases.counts)
    return area, float(np.sqrt(sum(own * _bessel(size) for own, size in zip(squares, sizes) if size)))


def area_interval(area: float, error: float, z: float) -> tuple[float, float]:
    low, high = np.clip([area - z * error, area + z * error], 0, 1).tolist()
    return low, high


def _bessel(size: float) -> float:
    return size / (size - 1) if size > 1 else np.nan
