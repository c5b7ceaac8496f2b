"""Absorbed fixed effects, by the profile likelihood of the coefficients."""

import numpy as np

from fastlogit.data.dummies import Dummies
from fastlogit.objective.links import Links
from fastlogit.objective.panel import Panel
from fastlogit.objective.predictor import Prediction
from fastlogit.objective.response import Response
from fastlogit.optimize.curvature.information import Information
from fastlogit.optimize.exact import ALIASING_MARGIN, ExactFit, minimize_exactly
from fastlogit.optimize.profiled import ProfiledRows
from fastlogit.statistics.fitting.estimate import problem_with, with_expected
from fastlogit.statistics.fitting.likelihood import Likelihood, Scores
from fastlogit.statistics.inputs.fixed_effects import FixedEffects, Split
from fastlogit.statistics.inputs.groups import in_one_series
from fastlogit.statistics.inputs.model import Training
from fastlogit.statistics.inputs.sampling import Sampling
from fastlogit.statistics.inputs.shard import Details
from fastlogit.statistics.inputs.sorted_rows import sort_rows


class AbsorbedLikelihood(Likelihood):
    """Rows that the effects alone predict perfectly get no weight, which is their limit."""

    rows: ProfiledRows

    def __init__(self, training: Training) -> None:
        assert training.groups is not None
        self._shard = shard = training.rows
        self._groups = groups = training.groups
        self._offset = training.inputs.numbers("offset", shard.encoded.kept)  # the shard's may include effects
        self._links = Links(in_one_series(groups.codes, groups.sizes), groups.sizes, shard.response.y)
        self._by_size = np.argsort(np.negative(groups.sizes), kind="stable")  # the first factor costs no iterations
        self._sizes = [groups.sizes[number] for number in self._by_size]
        self._sorted = rows = sort_rows(shard, in_one_series(groups.codes[self._by_size], self._sizes))
        y = shard.response.y[rows.order]
        if training.model.outcome.classes:  # each pass then reads less
            y = y.astype(np.uint8)
        response = Response.unchecked(
            shard.family, y, rows.take(self._weights()), rows.take(self._offset), shard.n_threads
        )
        panel = Panel.of(Dummies(rows.runs, sum(groups.sizes), shard.n_threads), rows.X, shard.family, response)
        sampling = Sampling(tuple(clusters[rows.order] for clusters in shard.sampling.ways))
        super().__init__(ProfiledRows(panel, shard.meter), intercept=False, sampling=sampling)

    def _weights(self) -> np.ndarray | None:
        is_separated = self._links.is_separated
        if is_separated.all():
            raise ValueError("The absorbed effects predict every row perfectly, so nothing is left to estimate from.")
        if self._shard.response.weights is None and not is_separated.any():
            return None
        return self._shard.row_weights * ~is_separated

    def estimate(self, columns: np.ndarray) -> ExactFit:
        rows = self.rows
        problem = problem_with(rows, columns, intercept=False)
        # Aliased columns are found first. The search's own projections are too rough to show them.
        design = Information.of(problem, rows.panel.basis, rows.panel.gram, ALIASING_MARGIN)
        problem = problem.holding(design.lost)
        fit = minimize_exactly(problem)
        if rows.family.link != "logit":
            terms = rows.terms()
            terms.use_expected_information()
            (curvatures,) = rows.row_values(terms, [terms.diagonal()[0]], fit.theta)
            matrix = rows.information(curvatures, fit.information.basis)
            fit = with_expected(problem.holding(fit.aliased), fit, matrix)
        return fit._replace(
            converged=fit.converged and rows.is_settled,
            aliased=np.append(design.lost, fit.aliased),
            blind=np.hstack([design.flat, fit.blind]),
        )

    def scores(self, found: ExactFit) -> Scores:
        """The coefficients' scores, less what the effects' scores explain of them, are the slopes times residuals."""
        rows = self.rows
        rows.effects_at(found.theta)  # which leaves each row's whole predictor as its offset
        details = Details(self._sorted.take(self._shard.details.frequencies))
        shard = self._shard.made_of(rows.design, rows.response, details)
        return Scores(shard, np.zeros(len(found.theta)), self.sampling)

    def effects(self, found: ExactFit) -> FixedEffects:
        shard = self._shard
        links = self._links
        by_size = np.split(self.rows.effects_at(found.theta), np.cumsum(self._sizes[:-1]))
        by_size[0] = by_size[0] - self._sorted.centres @ found.theta[:-1]
        values = np.concatenate([by_size[place] for place in np.argsort(self._by_size)])
        if links.recessions:
            rest = Prediction(shard.design, shard.family, found.theta, shard.n_threads, self._offset).linear()
            values = links.at_limit(values, rest)
        cuts = np.cumsum(self._groups.sizes[:-1])
        splits = [
            Split(first, second, np.split(components, cuts)[first], np.split(components, cuts)[second])
            for (first, second), components in links.components.items()
        ]
        n_separated = int(np.count_nonzero(links.is_separated))
        return FixedEffects(self._groups.factors, np.split(values, cuts), splits, n_separated)
