"""A model with the source that it was fitted on."""

import dataclasses
import functools
import operator
import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.frames import has_lost_its_order
from fastlogit.data.sources.source import Batch, Detached, Source
from fastlogit.exceptions import warn
from fastlogit.objective.layout import Layout
from fastlogit.objective.response import check_classes
from fastlogit.objective.sharded_rows import ShardedRows
from fastlogit.objective.survey import Survey, merge_surveys, survey_shard
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.large.learning import Learner
from fastlogit.statistics.inputs.large.reading import Reader, vectors_of
from fastlogit.statistics.inputs.lost_rows import count_missing, naming_lost_rows
from fastlogit.statistics.inputs.model import Model, count_dropped, make_model, outcome_learner
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.totals import Totals, find_totals


class Counts(NamedTuple):
    """Sums that depend on no parameter."""

    n_given: int
    n_dropped: int
    missing_by_column: Counter[str]
    n_outside: int
    nobs: int = 0
    n_trials: float = 0.0
    saturated_loss: float = 0.0
    log_combinations: float = 0.0


class ShardedTraining:
    """It answers as `Training` does. Pickling leaves the source behind, since a generator's function may not pickle."""

    groups = None

    def __init__(
        self,
        model: Model,
        source: Source,
        read: Reader,
        survey: Survey,
        counts: Counts,
        variables: dict[str, pd.Series],
    ) -> None:
        self.model = model
        self.source = source
        self.read = read
        self.variables = variables
        self._survey = survey
        self._counts = counts
        self._of_thread = threading.local()
        self.n_given = counts.n_given
        self.n_dropped = counts.n_dropped
        self.n_outside = counts.n_outside
        self.missing_by_column = counts.missing_by_column
        self.totals = Totals(*(getattr(counts, name) for name in Totals._fields))

    def __reduce__(self) -> tuple[Any, ...]:
        survey = self._survey.without_sample()
        source = Detached()
        return ShardedTraining, (self.model, source, self.read, survey, self._counts, self.variables)

    @property
    def rows(self) -> ShardedRows:
        if not hasattr(self._of_thread, "rows"):
            read_shard = functools.partial(_read_shard, for_source(self.model, self.source), self.read)
            self._of_thread.rows = ShardedRows(self.source, read_shard, self.model.family, self._survey)
        return self._of_thread.rows


def for_source(model: Model, source: Source) -> Model:
    return dataclasses.replace(model, n_jobs=source.n_threads)


def learn_sharded(
    source: Source,
    encoder: Encoder,
    given: Mapping[str, Any],
    family: str,
    link: str,
    reference: Any,
    n_jobs: int | None,
) -> ShardedTraining:
    """Two reads: the design's columns must be known before its sample and its ranges can be."""
    read = Reader.of(source, encoder, given)
    given = {**vectors_of(source.example(), read.role), **read.constant}
    learn_outcome = outcome_learner(given, family, reference, source.n_threads)
    y = given["y"]
    response = y if isinstance(y, Expression) and y.is_code else None
    needs_one_order = reference is None and source.n_partitions is not None
    learner = Learner(encoder, response, read, read.constant, learn_outcome, source.n_threads, needs_one_order)
    order_is_lost = reference is None and isinstance(y, Expression) and has_lost_its_order(source.example().X, y.name)
    outcome, variables = learner.learn(source)
    if order_is_lost:
        warn(
            f"{outcome.name!r} was a categorical, but the names of folders do not keep the order of its classes. The "
            f"reference class is taken to be {outcome.classes[0]!r}. Pass reference= to choose."
        )
    model = make_model(encoder, outcome, family, link, given, n_jobs)
    on_batch = functools.partial(_survey_batch, for_source(model, source), read, source.n_partitions)
    survey, counts = source.fold(on_batch, _merge)
    assert survey is not None
    with naming_lost_rows(lambda: counts.missing_by_column):
        check_classes(model.family, survey.weights.class_totals, encoder.intercept or family == "ordinal")
    return ShardedTraining(model, source, read, survey, counts, variables)


def _read_shard(model: Model, read: Reader, batch: Batch) -> Shard | None:
    return model.shard_if_any(read(batch))


def _survey_batch(model: Model, read: Reader, n_partitions: int | None, batch: Batch) -> tuple[Survey | None, Counts]:
    inputs = read(batch)
    encoded = model.encoder.encode(inputs.source, offered := inputs.usable(), model.n_threads)
    n_dropped = count_dropped(model, inputs, offered, encoded.kept)
    missing = count_missing(model.encoder, inputs, model.origins) if n_dropped else Counter()
    counts = Counts(len(offered), n_dropped, missing, int(np.count_nonzero(inputs.outside())))
    if not encoded.kept.any():
        return None, counts
    shard = model.shard(inputs, encoded)
    layout = Layout(shard.n_columns, None, np.arange(model.family.n_classes))
    totals = find_totals(shard, not model.outcome.classes)
    return survey_shard(shard, layout, batch.number, n_partitions), counts._replace(**totals._asdict())


def _merge(first: tuple[Survey | None, Counts], second: tuple[Survey | None, Counts]) -> tuple[Survey | None, Counts]:
    survey = merge_surveys(first[0], second[0]) if first[0] and second[0] else first[0] or second[0]
    return survey, Counts(*map(operator.add, first[1], second[1]))
