"""Predictions beside outcomes, from a result of `regress` or from an estimator, for the plots that judge them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.vectors import check_length
from fastlogit.objective.response import read_weights
from fastlogit.plot.rates import probability_label, shown_classes
from fastlogit.statistics.inference.needs import Need
from fastlogit.statistics.inputs.outcome import Outcome
from fastlogit.statistics.inputs.tables import plain, read_series
from fastlogit.statistics.reports.evaluation import Predicted, predicted_rows
from fastlogit.statistics.result import Result, fit_of, named


class Scored(NamedTuple):
    """One class of one model."""

    name: str  # for the legend; it is empty if there is nothing to tell apart
    predicted: Predicted
    label: int  # the class's column
    subject: str  # what the probability is of


def score(models: Any, data: Any, y: Any, vectors: Mapping[str, Any], what: str) -> list[Scored]:
    """The event of each model or, with more than two classes, each class."""
    found = []
    for name, model in named(models).items():
        if isinstance(model, Result):
            fit = fit_of(model)
            fit.require(Need.PROBABILITIES, what)
            predicted = predicted_rows(fit, data, vectors if y is None else {**vectors, "y": y})[0]
            labels = shown_classes(fit)
            classes = fit.model.outcome.classes
            subject = probability_label(fit)
        else:
            predicted, outcome = _of_estimator(model, data, y, vectors, what)
            classes = outcome.classes
            labels = [1] if len(classes) == 2 else list(range(len(classes)))
            subject = f"{outcome.name} = {classes[1]}" if len(classes) == 2 else outcome.name
        for label in labels:
            own_name = ", ".join(filter(None, [name, str(classes[label]) if len(labels) > 1 else ""]))
            found.append(Scored(own_name, predicted, label, subject))
    return found


def _of_estimator(model: Any, X: Any, y: Any, vectors: Mapping[str, Any], what: str) -> tuple[Predicted, Outcome]:
    if not hasattr(model, "predict_proba"):
        raise TypeError(
            f"{what} takes a result of regress, or a fitted estimator with predict_proba; got {type(model).__name__}."
        )
    if X is None or y is None:
        raise TypeError(f"An estimator keeps no rows, so {what} needs X and y after it.")
    options = dict(vectors)
    given_weights = options.pop("sample_weight", None)
    probabilities = np.asarray(model.predict_proba(X, **options), np.float64)
    series = read_series(y, "y")
    check_length(series.to_numpy(), "y", len(probabilities))
    if series.isna().any():
        raise ValueError("y has missing values. Leave those rows out.")
    outcome = Outcome(str(getattr(y, "name", None) or "y"), np.asarray(model.classes_).tolist())
    codes = outcome.encode(plain(series), None, 1)
    weights = read_weights(given_weights, "sample_weight", len(codes), 1)
    weights = np.ones(len(codes)) if weights is None else weights.astype(np.float64)
    used = weights > 0
    return Predicted(probabilities[used], codes[used], weights[used], np.ones(used.sum())), outcome


def common_subject(scored: list[Scored]) -> str:
    subjects = {each.subject for each in scored}
    return subjects.pop() if len(subjects) == 1 else "the outcome"
