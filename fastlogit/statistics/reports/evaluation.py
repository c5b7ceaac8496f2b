"""How well the probabilities predict, by `sklearn.metrics`."""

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


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """How well a model predicts some rows. Each figure can also be had by name, as `scores["auc"]`.

    With more than two classes, precision, recall and AUC are plain averages of each class against the rest.

    Attributes
    ----------
    confusion_matrix : pandas.DataFrame
        The actual class by the predicted one.
    accuracy : float
        The share of rows whose class is predicted.
    precision : float
        The share of predicted events that happened.
    recall : float
        The share of events that were predicted.
    auc : float
        The area under the ROC curve.
    brier : float
        The mean squared error of the probabilities.
    log_loss : float
        The mean negative log-likelihood.
    n_dropped : int
        The rows left out for a missing value or for having no weight.
    """

    confusion_matrix: pd.DataFrame
    accuracy: float
    precision: float
    recall: float
    auc: float
    brier: float
    log_loss: float
    n_dropped: int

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
    from sklearn import metrics  # slow to load, and nothing else here needs it

    n_classes = fit.family.n_classes
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must lie between 0 and 1; got {threshold!r}.")
    if n_classes > 2 and threshold != 0.5:
        raise ValueError("threshold applies to two classes. With more, the likeliest class is predicted.")
    found, n_given = _predicted_rows(fit, data, vectors)
    probabilities, y, weights = _one_class_a_row(found, bool(fit.model.outcome.classes))
    labels = np.arange(n_classes)
    guess = (probabilities[:, 1] >= threshold).astype(int) if n_classes == 2 else probabilities.argmax(axis=1)
    counts = metrics.confusion_matrix(y, guess, labels=labels, sample_weight=weights)
    scored = [1] if n_classes == 2 else np.flatnonzero(counts.sum(axis=0) + counts.sum(axis=1))
    # The cells stand for all their rows, so these scores need not read them again.
    cells: dict[str, Any] = {"sample_weight": counts.ravel(), "labels": scored, "zero_division": np.nan}
    pairs = labels.repeat(n_classes), np.tile(labels, n_classes)
    precision, recall, _, _ = metrics.precision_recall_fscore_support(*pairs, average="macro", **cells)
    ranked = [label for label in scored if 0 < counts[label].sum() < counts.sum()]
    areas = [metrics.roc_auc_score(y == label, probabilities[:, label], sample_weight=weights) for label in ranked]
    return Evaluation(
        _confusion_table(fit, counts),
        float(counts.trace() / counts.sum()),
        float(precision),
        float(recall),
        float(np.mean(areas)) if areas else np.nan,
        float(metrics.brier_score_loss(y, probabilities, sample_weight=weights, labels=labels)),
        float(metrics.log_loss(y, probabilities, sample_weight=weights, labels=labels)),
        n_given - len(found.y),
    )


def _one_class_a_row(found: Predicted, has_classes: bool) -> Predicted:
    """A row of shares becomes its non-events and its events."""
    if has_classes:
        return found._replace(y=found.y.astype(int))
    weights = np.concatenate([found.weights * found.share_of(label) for label in (0, 1)])
    return Predicted(np.tile(found.probabilities, (2, 1)), np.repeat([0, 1], len(found.y)), weights)


def _confusion_table(fit: Fit, counts: np.ndarray) -> pd.DataFrame:
    outcome = fit.model.outcome
    names, order = outcome.classes or [0, 1], [0, 1] if fit.family.has_event else outcome.own_order
    if (np.abs(counts - (whole := np.rint(counts))) <= 1e-9 + 1e-12 * whole).all():
        counts = whole.astype(np.int64)
    labels = pd.Index([names[place] for place in order])
    return pd.DataFrame(counts[order][:, order], labels.rename("actual"), labels.rename("predicted"), copy=False)
