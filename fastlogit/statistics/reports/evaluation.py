"""How well the probabilities predict."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.sources.source import Batch
from fastlogit.objective.predictor import Prediction
from fastlogit.statistics.inference.batchwise import Read, in_batches, open_rows
from fastlogit.statistics.inference.fit import SCORED_VECTORS, Fit
from fastlogit.statistics.inputs.encoder import no_rows_error
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.reports.binning import share_of

_EPSILON = np.finfo(np.float64).eps  # the log loss takes no probability as nearer to 0 or 1, as in scikit-learn


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """With more than two classes, precision, recall and AUC are plain averages of each class against the rest."""

    confusion_matrix: pd.DataFrame  # the actual class by the predicted one
    accuracy: float
    precision: float
    recall: float
    auc: float
    brier: float
    log_loss: float
    n_dropped: int  # rows left out for a missing value or for having no weight

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __repr__(self) -> str:
        scores = [f"{name:<10} {value:.4f}" for name, value in vars(self).items() if isinstance(value, float)]
        dropped = [f"Rows left out: {self.n_dropped:,}"] * bool(self.n_dropped)
        return "\n".join([self.confusion_matrix.to_string(), "", *scores, *dropped])


class Predicted(NamedTuple):
    """Columns are the engine's classes."""

    probabilities: np.ndarray
    y: np.ndarray  # a class, or the share of events
    weights: np.ndarray

    def share_of(self, label: int) -> np.ndarray:
        return share_of(self.y, label, self.probabilities.shape[1])


def predicted(fit: Fit, shard: Shard) -> Predicted:
    prediction = Prediction(shard.design, fit.family, fit.estimate.theta, shard.n_threads, shard.response.offset)
    return Predicted(prediction.probabilities(), shard.response.y, shard.row_weights)


def _predicted_rows(fit: Fit, data: Any, vectors: Mapping[str, Any]) -> tuple[Predicted, int]:
    """Also the number of rows given. Ranking needs all the probabilities at once, even where X is read in batches."""
    if not in_batches(fit, data) or (data is None and vectors):
        shard = fit.rows_of(data, vectors)
        return predicted(fit, shard), len(shard.encoded.kept)
    source, read, light = open_rows(fit, data, *SCORED_VECTORS, vectors)
    parts, n_given = source.fold(functools.partial(_predicted_batch, light, read), _joined)
    if not parts:
        raise no_rows_error()
    return Predicted(*map(np.concatenate, zip(*parts))), n_given


def _predicted_batch(fit: Fit, read: Read, batch: Batch) -> tuple[list[Predicted], int]:
    shard = fit.model.shard_if_any(inputs := read(batch))
    return [] if shard is None else [predicted(fit, shard)], len(inputs.index)


def _joined(first: tuple[list[Predicted], int], second: tuple[list[Predicted], int]) -> tuple[list[Predicted], int]:
    return first[0] + second[0], first[1] + second[1]


def evaluate(fit: Fit, data: Any, vectors: Mapping[str, Any], threshold: float) -> Evaluation:
    n_classes = fit.family.n_classes
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must lie between 0 and 1; got {threshold!r}.")
    if n_classes > 2 and threshold != 0.5:
        raise ValueError("threshold applies to two classes. With more, the likeliest class is predicted.")
    found, n_given = _predicted_rows(fit, data, vectors)
    chances, weights = found.probabilities.T, found.weights
    guess = chances[1] >= threshold if n_classes == 2 else found.probabilities.argmax(axis=1)
    counts, areas, squares, surprise = np.empty((n_classes, n_classes)), [], 0.0, 0.0
    for label, chance in enumerate(chances):
        own = weights * found.share_of(label)
        others = weights - own
        counts[label] = np.bincount(guess, own, n_classes)
        surprise -= (own * np.log(chance.clip(_EPSILON, 1 - _EPSILON))).sum()
        if label or n_classes > 2:  # of two classes, only the event is scored
            squares += (own * (1 - chance) ** 2 + others * chance**2).sum()
            areas.append(_area_under_curve(chance, own, others))
    hits, total, scored = counts.diagonal(), counts.sum(), slice(int(n_classes == 2), None)
    return Evaluation(
        _confusion_table(fit, counts),
        accuracy=float(hits.sum() / total),
        precision=_mean_where_defined((hits / counts.sum(axis=0))[scored]),
        recall=_mean_where_defined((hits / counts.sum(axis=1))[scored]),
        auc=_mean_where_defined(np.array(areas)),
        brier=float(squares / total),
        log_loss=float(surprise / total),
        n_dropped=n_given - len(found.y),
    )


def _area_under_curve(score: np.ndarray, own: np.ndarray, others: np.ndarray) -> float:
    """The chance that a case of the class outscores one of the others, given each row's weight of both.

    A tie counts as half.
    """
    order = np.argsort(score)
    ascending = score[order]
    starts = np.flatnonzero(np.append(True, ascending[1:] != ascending[:-1]))
    own, others = (np.add.reduceat(weights[order], starts) / weights.sum() for weights in (own, others))
    return float((own * (others.cumsum() - others / 2)).sum())


def _mean_where_defined(scores: np.ndarray) -> float:
    defined = scores[~np.isnan(scores)]
    return float(defined.mean()) if len(defined) else np.nan


def _confusion_table(fit: Fit, counts: np.ndarray) -> pd.DataFrame:
    outcome = fit.model.outcome
    names, order = outcome.classes or [0, 1], [0, 1] if fit.family.name == "binomial" else outcome.own_order
    if (np.abs(counts - (whole := np.rint(counts))) <= 1e-9 + 1e-12 * whole).all():
        counts = whole.astype(np.int64)
    labels = pd.Index([names[place] for place in order])
    return pd.DataFrame(counts[order][:, order], labels.rename("actual"), labels.rename("predicted"), copy=False)
