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
from fastlogit.statistics.inference.fit import SCORED_VECTORS, Fit, critical_value
from fastlogit.statistics.inputs.encoder import no_rows_error
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.reports.binning import share_of
from fastlogit.statistics.reports.ranking import Cases, area_interval, mean_area
from fastlogit.statistics.reports.recalibration import log_odds_of, slope_and_intercept


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """How well a model predicts some rows. Each figure can also be had by name, as `scores["auc"]`.

    With more than two classes, precision, recall, specificity, the AUC and the calibration figures are plain averages
    of each class against the rest.

    Attributes
    ----------
    confusion_matrix : pandas.DataFrame
        The actual class by the predicted one.
    accuracy : float
        The share of rows whose class is predicted.
    precision : float
        The share of predicted events that happened.
    recall : float
        The share of events that were predicted, which is also called sensitivity.
    specificity : float
        The share of non-events that were predicted.
    auc : float
        The area under the ROC curve.
    auc_interval : (float, float)
        DeLong's confidence interval for `auc`.
    brier : float
        The mean squared error of the probabilities.
    log_loss : float
        The mean negative log-likelihood.
    calibration_slope : float
        The outcome's coefficient on the predicted log-odds. Below 1, the predictions are too extreme.
    calibration_intercept : float
        What must be added to the predicted log-odds to match the overall rate. Below 0, the predictions are too high.
    n_dropped : int
        The rows left out for a missing value or for having no weight.
    """

    confusion_matrix: pd.DataFrame
    accuracy: float
    precision: float
    recall: float
    specificity: float
    auc: float
    auc_interval: tuple[float, float]
    brier: float
    log_loss: float
    calibration_slope: float
    calibration_intercept: float
    n_dropped: int

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __repr__(self) -> str:
        scores = {name: f"{value: z.4f}" for name, value in vars(self).items() if isinstance(value, float)}
        scores["auc"] += " ({:.4f} to {:.4f})".format(*self.auc_interval)
        lines = [f"{name:<22}{text}" for name, text in scores.items()]
        dropped = [f"Rows left out: {self.n_dropped:,}"] * bool(self.n_dropped)
        return "\n".join([self.confusion_matrix.to_string(), "", *lines, *dropped])


class Predicted(NamedTuple):
    """Columns are the engine's classes."""

    probabilities: np.ndarray
    y: np.ndarray  # a class, or the share of events
    weights: np.ndarray
    counts: np.ndarray  # the trials that each row records, which its weight exceeds by any sampling weight
    clusters: np.ndarray | None = None  # each row's label

    def share_of(self, label: int) -> np.ndarray:
        return share_of(self.y, label, self.probabilities.shape[1])

    def cases(self) -> Cases:
        """A row of shares becomes its non-events and its events."""
        clusters = None if self.clusters is None else pd.factorize(self.clusters)[0]
        y = self.y.astype(int)
        if (y == self.y).all():
            return Cases(self.probabilities, y, self.weights, self.counts, clusters)
        shares = np.array([self.share_of(0), self.share_of(1)])
        y, rows = np.divmod(np.flatnonzero(shares), len(y))
        weights, counts = (each[rows] * shares[y, rows] for each in (self.weights, self.counts))
        return Cases(self.probabilities[rows], y, weights, counts, None if clusters is None else clusters[rows], rows)


def predicted(fit: Fit, shard: Shard) -> Predicted:
    prediction = Prediction(shard.design, fit.family, fit.estimate.theta, shard.n_threads, shard.response.offset)
    clusters = shard.details.clusters
    return Predicted(prediction.probabilities(), shard.response.y, shard.row_weights, shard.counts, clusters)


def predicted_rows(fit: Fit, data: Any, vectors: Mapping[str, Any]) -> tuple[Predicted, int]:
    """Also the number of rows given. Ranking needs all the probabilities at once, even where X is read in batches."""
    if not in_batches(fit, data) or (data is None and vectors):
        shard = fit.rows_of(data, vectors)
        return predicted(fit, shard), len(shard.encoded.kept)
    source, read, light = open_rows(fit, data, *SCORED_VECTORS, vectors)
    parts, n_given = source.fold(functools.partial(_predicted_batch, light, read), _joined)
    if not parts:
        raise no_rows_error()
    return Predicted(*(np.concatenate(each) for each in zip(*parts) if each[0] is not None)), n_given


def _predicted_batch(fit: Fit, read: Read, batch: Batch) -> tuple[list[Predicted], int]:
    shard = fit.model.shard_if_any(inputs := read(batch))
    if shard is None:
        return [], len(inputs.index)
    found = predicted(fit, shard)
    if found.clusters is not None:  # each batch numbers its own
        found = found._replace(clusters=np.asarray(shard.sampling.labels)[found.clusters])
    return [found], len(inputs.index)


def _joined(first: tuple[list[Predicted], int], second: tuple[list[Predicted], int]) -> tuple[list[Predicted], int]:
    return first[0] + second[0], first[1] + second[1]


def evaluate(fit: Fit, data: Any, vectors: Mapping[str, Any], threshold: float, alpha: float) -> Evaluation:
    from sklearn import metrics  # slow to load, and nothing else here needs it

    from fastlogit.sklearn_versions import brier_score_loss

    z = critical_value(alpha)
    n_classes = fit.family.n_classes
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must lie between 0 and 1; got {threshold!r}.")
    if n_classes > 2 and threshold != 0.5:
        raise ValueError("threshold applies to two classes. With more, the likeliest class is predicted.")
    found, n_given = predicted_rows(fit, data, vectors)
    cases = found.cases()
    probabilities, y, weights, *_ = cases
    labels = np.arange(n_classes)
    guess = (probabilities[:, 1] >= threshold).astype(int) if n_classes == 2 else probabilities.argmax(axis=1)
    counts = metrics.confusion_matrix(y, guess, labels=labels, sample_weight=weights)
    scored = [1] if n_classes == 2 else np.flatnonzero(counts.sum(axis=0) + counts.sum(axis=1)).tolist()
    # The cells stand for all their rows, so these scores need not read them again.
    cells: dict[str, Any] = {"sample_weight": counts.ravel(), "labels": scored, "zero_division": np.nan}
    pairs = labels.repeat(n_classes), np.tile(labels, n_classes)
    precision, recall, _, _ = metrics.precision_recall_fscore_support(*pairs, average="macro", **cells)
    ranked = [label for label in scored if 0 < counts[label].sum() < counts.sum()]
    auc, error = mean_area(cases, ranked)
    lines = [
        slope_and_intercept(log_odds_of(probabilities, label), y == label, weights, fit.model.n_threads)
        for label in ranked
    ]
    slope, intercept = np.mean(lines, axis=0) if lines else (np.nan, np.nan)
    return Evaluation(
        confusion_matrix=_confusion_table(fit, counts),
        accuracy=float(counts.trace() / counts.sum()),
        precision=float(precision),
        recall=float(recall),
        specificity=float(np.mean([_specificity(counts, label) for label in scored])),
        auc=auc,
        auc_interval=area_interval(auc, error, z),
        brier=float(brier_score_loss(y, probabilities, sample_weight=weights, labels=labels)),
        log_loss=float(metrics.log_loss(y, probabilities, sample_weight=weights, labels=labels)),
        calibration_slope=float(slope),
        calibration_intercept=float(intercept),
        n_dropped=n_given - len(found.y),
    )


def _specificity(counts: np.ndarray, label: int) -> float:
    others = np.delete(counts, label, axis=0)
    return 1 - others[:, label].sum() / others.sum()


def _confusion_table(fit: Fit, counts: np.ndarray) -> pd.DataFrame:
    outcome = fit.model.outcome
    names = outcome.classes or [0, 1]
    order = [0, 1] if fit.family.has_event else outcome.own_order
    if (np.abs(counts - (whole := np.rint(counts))) <= 1e-9 + 1e-12 * whole).all():
        counts = whole.astype(np.int64)
    labels = pd.Index([names[place] for place in order])
    return pd.DataFrame(counts[order][:, order], labels.rename("actual"), labels.rename("predicted"), copy=False)
