"""A finished fit, and the names of its parameters."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from fastlogit.objective.family import Family
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Problem
from fastlogit.objective.rows import Rows
from fastlogit.optimize.exact import ExactFit
from fastlogit.statistics.fitting.designs import likelihood_of
from fastlogit.statistics.fitting.likelihood import Likelihood
from fastlogit.statistics.inference.covariance import Covariance
from fastlogit.statistics.inference.covariance import lengths as lengths
from fastlogit.statistics.inference.frames import by_class, index_of
from fastlogit.statistics.inference.needs import Need, refusal
from fastlogit.statistics.inference.sandwich import sandwich
from fastlogit.statistics.inputs.large.reading import is_source
from fastlogit.statistics.inputs.large.training import ShardedTraining
from fastlogit.statistics.inputs.lost_rows import naming_lost_rows
from fastlogit.statistics.inputs.model import Model, Training
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.totals import Totals

# What rows must have to be scored, and what they may.
SCORED_VECTORS = ("y", "trials", "offset"), ("freq_weights", "sampling_weights")


@dataclasses.dataclass
class Fit:
    training: Training | ShardedTraining
    estimate: ExactFit
    covariance: Covariance
    totals: Totals
    firth: bool
    weight_scale: float  # the mean sampling weight. Information is divided by it, since it is arbitrary
    rows_loss: float | None = None  # of `rows` at the estimates, if that is not the fit's own. It shows any change

    @classmethod
    def of(
        cls, training: Training | ShardedTraining, columns: np.ndarray, kind: str, firth: bool, weight_scale: float
    ) -> "Fit":
        """Fit some of the design's columns, with errors of this `kind`. The others' coefficients are zero."""
        totals = training.totals
        likelihood = likelihood_of(training, firth)
        found = likelihood.estimate(columns)
        effects = likelihood.effects(found)
        if kind == "nonrobust":
            errors = Covariance(kind, None, found.information.root * np.sqrt(weight_scale))
        else:
            n_parameters = len(found.free) + (0 if effects is None else effects.rank)
            with naming_lost_rows(lambda: training.missing_by_column):
                errors = sandwich(likelihood.scores(found), found.information, kind, totals.nobs, n_parameters)
        if effects is not None:
            assert isinstance(training, Training)
            training = training.with_effects(effects)
        rows_loss = training.rows.evaluate(found.theta)[0] if training.model.design == "matched" else None
        return cls(training, found, errors, totals, firth, weight_scale, rows_loss)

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
    def trusts_likelihood(self) -> bool:
        return self.has_likelihood and not self.covariance.robust

    @property
    def loss(self) -> float:
        return self.estimate.loss

    @functools.cached_property
    def null_loss(self) -> float:
        """Of the model with only the intercepts and the offset."""
        rows = self.rows
        intercept = self.model.encoder.intercept
        if intercept and not rows.has_offset:
            return Problem(rows, Penalty(np.zeros(len(self.estimate.theta))), fit_intercept=True).null_value()
        return likelihood_of(self.training, firth=False).estimate(np.empty(0, int)).loss

    @functools.cached_property
    def _all_places(self) -> tuple[np.ndarray, np.ndarray]:
        coef, intercepts = self.family.split(np.arange(len(self.estimate.theta)))
        free = self.family.free_classes
        return coef[: len(self.model.encoder.names), free], intercepts[free]

    @property
    def column_places(self) -> np.ndarray:
        """Where in theta each column's coefficients are: shape (columns, classes after the reference)."""
        return self._all_places[0]

    @property
    def _shows_intercept(self) -> bool:
        return self.model.encoder.intercept and not self.family.has_thresholds

    @property
    def names(self) -> list[str]:
        return ["Intercept"] * self._shows_intercept + self.model.encoder.names

    @functools.cached_property
    def places_by_class(self) -> np.ndarray:
        """Where in theta the coefficients of `names` are: shape (classes after the reference, names)."""
        columns, intercepts = self._all_places
        return (np.concatenate([intercepts[None], columns]) if self._shows_intercept else columns).T.copy()

    @property
    def places(self) -> np.ndarray:
        return self.places_by_class.ravel()

    @property
    def labels(self) -> pd.Index:
        """One for each of `places`. It is a view, so naming it leaves later tables alone."""
        return self._labels.view()

    @functools.cached_property
    def _labels(self) -> pd.Index:
        return by_class(self.model.outcome.classes[1:], self.names) if self.family.k > 1 else index_of(self.names)

    @property
    def threshold_places(self) -> np.ndarray:
        return self._all_places[1] if self.family.has_thresholds else np.empty(0, int)

    @property
    def threshold_names(self) -> list[str]:
        pairs = itertools.pairwise(self.model.outcome.classes if self.family.has_thresholds else [])
        return [f"{low}|{high}" for low, high in pairs]

    @functools.cached_property
    def finite(self) -> np.ndarray:
        """For each place in theta: whether it is neither aliased nor separated."""
        return np.isfinite(self.values)

    @functools.cached_property
    def values(self) -> np.ndarray:
        """theta, with NaN where it is aliased and infinity where it is separated."""
        values = self.estimate.theta.copy()
        if (separation := self.estimate.separation) is not None:
            values[separation.signs > 0] = np.inf
            values[separation.signs < 0] = -np.inf
        values[self.estimate.aliased] = np.nan
        return values

    @functools.cached_property
    def errors(self) -> np.ndarray:
        return np.where(self.finite, self.covariance.errors(), np.nan)

    @functools.cached_property
    def test_errors(self) -> np.ndarray:
        """`errors`, with NaN for those too small to bear a test or an interval, as a cluster's own dummy's is."""
        return np.where(self.covariance.unknown_parameters, np.nan, self.errors)

    @property
    def z_values(self) -> np.ndarray:
        with np.errstate(all="ignore"):  # a robust error may be zero
            return self.values / self.test_errors

    def estimated(self, places: np.ndarray) -> np.ndarray:
        """Those of these places in theta that are not aliased, as a vector."""
        return places[~np.isnan(self.values[places])]

    @property
    def aliased_names(self) -> list[str]:
        return self.names_where(np.isnan(self.values))

    @property
    def separated_names(self) -> list[str]:
        return self.names_where(np.isinf(self.values))

    def names_where(self, chosen: np.ndarray) -> list[str]:
        """The terms and thresholds of which any parameter is `chosen`."""
        flags = [*chosen[self.places_by_class].any(axis=0), *chosen[self.threshold_places]]
        return list(itertools.compress(self.names + self.threshold_names, flags))

    def choose(self, terms: Sequence[str] | None) -> np.ndarray | slice:
        """Which of `places` belong to these terms. A factor's name stands for all its levels."""
        if terms is None:
            return slice(None)
        encoder = self.model.encoder
        wanted = set[str]()
        for term in [terms] if isinstance(terms, str) else terms:
            if term in encoder.terms:
                wanted.update(encoder.names[column] for column in encoder.terms[term].columns)
            elif term in self.names:
                wanted.add(term)
            else:
                raise ValueError(f"The model has no term {term!r}. Its terms are {list(encoder.terms)[:30]}.")
        return np.tile(np.array([name in wanted for name in self.names], bool), len(self.places_by_class))

    def rows_of(self, data: Any, vectors: Mapping[str, Any]) -> Shard:
        """New rows with their response, or the training rows if `data` is None."""
        if data is None and vectors:
            raise ValueError(f"{', '.join(vectors)} can only be given with new data.")
        if data is None:
            self.check_rows_unchanged()
            return self.shard
        if is_source(data):
            raise ValueError("This needs the rows in memory. Pass a random sample of them.")
        return self.model.shard(self.model.read(data, *SCORED_VECTORS, **vectors))

    def check_rows_unchanged(self) -> None:
        """Rows in memory are the user's own arrays and not a copy. Other sources check themselves as they are read."""
        if not isinstance(self.training, Training):
            return
        loss = self.rows.evaluate(self.estimate.theta)[0]
        if not math.isclose(loss, self.loss if self.rows_loss is None else self.rows_loss, rel_tol=1e-8, abs_tol=1e-8):
            raise ValueError("The data have been changed in place since the fit. Fit again, or give regress a copy.")

    @property
    def n_parameters(self) -> int:
        """Those that were estimated, with any absorbed effects."""
        effects = self.model.effects
        return len(self.estimate.free) + (0 if effects is None else effects.rank)

    def likelihood(self) -> Likelihood:
        """What was maximised. With absorbed effects or matched sets, that is not the likelihood of `rows`."""
        return likelihood_of(self.training, self.firth)

    def refit(self, columns: np.ndarray) -> ExactFit:
        """The same model and rows, with only these of the design's columns. The others' coefficients are zero."""
        return self.likelihood().estimate(columns)

    def with_columns(self, columns: np.ndarray) -> "Fit":
        """As `refit`, and with the same kind of covariance."""
        return Fit.of(self.training, columns, self.covariance.kind, self.firth, self.weight_scale)

    def critical_value(self, alpha: float) -> float:
        """The number of standard errors on each side of an interval: normal, or t in a survey."""
        normal = critical_value(alpha)
        df = self.covariance.design_df
        return normal if df is None else float(-scipy.special.stdtrit(df, alpha / 2))

    def two_sided(self, z: np.ndarray | float) -> np.ndarray:
        """The p-values of estimates over their standard errors."""
        df = self.covariance.design_df
        return two_sided(z) if df is None else 2 * scipy.special.stdtr(df, -np.abs(z))

    def joint_p_value(self, wald: float, n_constraints: int) -> float:
        """Of a Wald statistic: chi-squared, or in a survey F for the statistic over its number of constraints."""
        df = self.covariance.design_df
        if df is None:
            return float(scipy.special.chdtrc(n_constraints, wald))
        return float(scipy.special.fdtrc(n_constraints, df, wald / n_constraints))

    def offers(self, need: Need) -> bool:
        return refusal(self.model.design, need) is None

    def require(self, need: Need, what: str) -> None:
        """Refuse what has no meaning under this fit's design. `what` is the user's call, such as "influence()"."""
        if reason := refusal(self.model.design, need):
            raise ValueError(f"{what} is not available here: {reason}.")

    def require_likelihood(self, what: str, instead: str) -> None:
        if not self.trusts_likelihood:
            raise ValueError(
                f"{what} rests on the likelihood, which does not hold with robust or clustered errors, sampling "
                f"weights or a fractional response. Use {instead}."
            )


def critical_value(alpha: float) -> float:
    if not (isinstance(alpha, float | np.floating) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does for a 95% interval; got {alpha!r}.")
    return float(-scipy.special.ndtri(alpha / 2))


def two_sided(z: np.ndarray | float) -> np.ndarray:
    """The p-values of standard normal statistics."""
    return 2 * scipy.special.ndtr(-np.abs(z))
