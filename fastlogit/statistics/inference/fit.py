"""A finished fit, and the names of its parameters."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from fastlogit.objective.family import Family
from fastlogit.objective.rows import Rows
from fastlogit.statistics.fitting.estimate import Estimate, estimate
from fastlogit.statistics.inference.sandwich import Covariance
from fastlogit.statistics.inputs.large.reading import is_source
from fastlogit.statistics.inputs.large.training import ShardedTraining
from fastlogit.statistics.inputs.model import Model, Training
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.totals import Totals

# What rows must have to be scored, and what they may.
SCORED_VECTORS = ("y", "trials", "offset"), ("freq_weights", "sampling_weights")


@dataclass
class Fit:
    training: Training | ShardedTraining
    estimate: Estimate
    covariance: Covariance
    totals: Totals
    firth: bool
    weight_scale: float  # the mean sampling weight. Information is divided by it, since it is arbitrary

    @property
    def model(self) -> Model:
        return self.training.model

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def rows(self) -> Rows:
        return self.training.rows

    @property
    def in_memory(self) -> Training:
        if not isinstance(self.training, Training):
            raise ValueError(
                "This needs the training rows in memory, but the fit read them in batches. Fit the same model to a "
                "random sample that fits in memory, and use that."
            )
        return self.training

    @property
    def shard(self) -> Shard:
        return self.in_memory.rows

    @property
    def has_likelihood(self) -> bool:
        """False if the loss is only a device for finding the estimates."""
        return not (self.model.outcome.fractional or "sampling_weights" in self.model.origins)

    @property
    def loss(self) -> float:
        return self.estimate.curvature.loss

    @functools.cached_property
    def null_loss(self) -> float:
        """Of the model with only the intercepts and the offset."""
        rows, intercept = self.rows, self.model.encoder.intercept
        if intercept and not rows.has_offset:
            return self.estimate.likelihood(rows).problem.null_value()
        return estimate(rows, np.empty(0, int), intercept).curvature.loss

    @functools.cached_property
    def _all_places(self) -> tuple[np.ndarray, np.ndarray]:
        coef, intercepts = self.family.split(np.arange(len(self.estimate.theta)))
        first = int(self.family.k > 1)
        return coef[: len(self.model.encoder.names), first:], intercepts[first:]

    @property
    def column_places(self) -> np.ndarray:
        """Where in theta each column's coefficients are: shape (columns, classes after the reference)."""
        return self._all_places[0]

    @property
    def _shows_intercept(self) -> bool:
        return self.model.encoder.intercept and self.family.name != "ordinal"

    @property
    def names(self) -> list[str]:
        return ["Intercept"] * self._shows_intercept + self.model.encoder.names

    @functools.cached_property
    def places(self) -> np.ndarray:
        """Where in theta the coefficients of `names` are, class by class."""
        return (np.vstack(self._all_places[::-1]) if self._shows_intercept else self.column_places).T.ravel()

    @property
    def labels(self) -> pd.Index:
        """One for each of `places`. It is a view, so naming it leaves later tables alone."""
        return self._labels.view()

    @functools.cached_property
    def _labels(self) -> pd.Index:
        return by_class(self.model.outcome.classes[1:], self.names) if self.family.k > 1 else pd.Index(self.names)

    @property
    def threshold_places(self) -> np.ndarray:
        return self._all_places[1] if self.family.name == "ordinal" else np.empty(0, int)

    @property
    def threshold_names(self) -> list[str]:
        pairs = itertools.pairwise(self.model.outcome.classes if self.family.name == "ordinal" else [])
        return [f"{low}|{high}" for low, high in pairs]

    @functools.cached_property
    def finite(self) -> np.ndarray:
        """For each place in theta: whether it is neither aliased nor separated."""
        finite = self.estimate.signs == 0
        finite[self.estimate.aliased] = False
        return finite

    @functools.cached_property
    def values(self) -> np.ndarray:
        """theta, with NaN where it is aliased and infinity where it is separated."""
        signs = self.estimate.signs
        return np.where(self.finite, self.estimate.theta, np.where(signs, np.copysign(np.inf, signs), np.nan))

    @functools.cached_property
    def errors(self) -> np.ndarray:
        return np.where(self.finite, np.hypot.reduce(self.covariance.root, axis=1, initial=0), np.nan)

    def names_where(self, chosen: np.ndarray) -> list[str]:
        """The terms and thresholds of which any parameter is `chosen`."""
        terms = chosen[self.places].reshape(max(self.family.k - 1, 1), -1).any(axis=0)
        flags = [*terms, *chosen[self.threshold_places]]
        return list(itertools.compress(self.names + self.threshold_names, flags))

    def choose(self, terms: Sequence[str] | None) -> np.ndarray | slice:
        """Which of `places` belong to these terms. A factor's name stands for all its levels."""
        if terms is None:
            return slice(None)
        encoder, wanted = self.model.encoder, set[str]()
        for term in [terms] if isinstance(terms, str) else terms:
            if term in encoder.terms:
                wanted.update(encoder.names[column] for column in encoder.terms[term].columns)
            elif term in self.names:
                wanted.add(term)
            else:
                raise ValueError(f"The model has no term {term!r}. Its terms are {list(encoder.terms)[:30]}.")
        return np.tile(np.array([name in wanted for name in self.names], bool), max(self.family.k - 1, 1))

    def rows_of(self, data: Any, vectors: Mapping[str, Any]) -> Shard:
        """New rows with their response, or the training rows if `data` is None."""
        if data is None and vectors:
            raise ValueError(f"{', '.join(vectors)} can only be given with new data.")
        if data is None:
            return self.shard
        if is_source(data):
            raise ValueError("This needs the rows in memory. Pass a random sample of them.")
        return self.model.shard(self.model.read(data, *SCORED_VECTORS, **vectors))

    def require_likelihood(self, what: str, instead: str) -> None:
        if self.covariance.robust or not self.has_likelihood:
            raise ValueError(
                f"{what} rests on the likelihood, which does not hold with robust or clustered errors, sampling "
                f"weights or a fractional response. Use {instead}."
            )


def by_class(classes: Sequence[Any], names: Sequence[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([classes, names], names=["class", "term"])


def critical_value(alpha: float) -> float:
    if not (isinstance(alpha, float | np.floating) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does for a 95% interval; got {alpha!r}.")
    return float(-scipy.special.ndtri(alpha / 2))


def two_sided(z: np.ndarray) -> np.ndarray:
    return 2 * scipy.special.ndtr(-np.abs(z))
