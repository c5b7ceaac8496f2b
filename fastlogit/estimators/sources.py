"""An estimator's training rows from data that are not in memory."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.gaps import Gaps
from fastlogit.data.inputs import as_design
from fastlogit.data.moments import Moments, measure
from fastlogit.data.schema import Schema
from fastlogit.data.sources.source import Batch, Source
from fastlogit.data.vectors import recode
from fastlogit.estimators.inputs import (
    check_not_empty,
    check_several_classes,
    class_weights,
    family_for,
    read_labels,
    weighted_response,
)
from fastlogit.objective.layout import Layout
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import read_weights
from fastlogit.objective.sharded_rows import ShardedRows
from fastlogit.objective.survey import Survey, survey_batches, survey_shard
from fastlogit.solving.sources import batch_response


def sharded_training(
    source: Source, class_weight: Any, allow_gaps: bool, standardize: bool
) -> tuple[ShardedRows, Survey, Gaps | None]:
    """The rows, what the first read found, and how missing numbers are read."""
    reader = _Reader(source.n_threads, source.n_partitions, allow_gaps, standardize)
    found = survey_batches(source, reader.survey)
    check_several_classes(found.layout.classes)
    assert found.moments is not None
    gaps = _gaps_in_numbers(found.moments, found.layout.schema) if allow_gaps else None
    reader = replace(reader, whole=found.layout)
    if found.moments.has_gaps:  # the sample and the ranges were found before it was known how to fill them
        reader = reader.filling(gaps)
        found = survey_batches(source, reader.survey)
    classes = found.layout.classes
    if class_weight is not None:
        factors = class_weights(class_weight, classes, found.weights.class_totals)
        found = found.with_class_weights(factors)
        # "balanced" must mean the same in every batch.
        reader = replace(reader, class_weight=dict(zip(classes.tolist(), factors)))
    return ShardedRows(source, reader.shard, family_for(len(classes)), found), found, gaps


def _gaps_in_numbers(moments: Moments, schema: Schema | None) -> Gaps:
    """A factor that was blank in some batch has a level for that, and needs no indicator."""
    gaps = moments.gaps()
    if schema is None:
        return gaps
    missing_levels = {schema.spans[position].stop - 1 for position in schema.levels}
    return gaps._replace(flagged=[column for column in gaps.flagged if column not in missing_levels])


@dataclass(frozen=True)
class _Reader:
    """Reads a batch with the levels and classes of the `whole` data; until those are known, with the batch's own."""

    n_threads: int
    n_partitions: int | None
    allow_gaps: bool
    standardize: bool
    whole: Layout | None = None
    gaps: Gaps | None = None
    class_weight: Any = None

    def filling(self, gaps: Gaps | None) -> "_Reader":
        assert self.whole is not None
        schema = self.whole.schema
        if schema is not None:
            schema = replace(schema, flagged=[] if gaps is None else gaps.flagged, blank_columns=frozenset())
        return replace(self, whole=self.whole._replace(schema=schema), gaps=gaps)

    def shard(self, batch: Batch) -> MemoryRows:
        return self._read(batch)[0]

    def survey(self, batch: Batch) -> Survey:
        shard, layout = self._read(batch)
        moments = measure(shard.design, shard.response.weights, self.n_threads, self.standardize)
        if self.whole is not None:
            return survey_shard(shard, layout, batch.number, self.n_partitions)._replace(moments=moments)
        blank = _blank_columns(layout.schema, moments)
        if not (blank or moments.has_gaps):
            return survey_shard(shard, layout, batch.number, self.n_partitions)._replace(moments=moments)
        return self._provisional_survey(shard, layout, moments, blank, batch.number)

    def _provisional_survey(
        self, shard: MemoryRows, layout: Layout, moments: Moments, blank: frozenset[int], number: int
    ) -> Survey:
        """Of a batch with gaps. Only its layout and its moments will be used."""
        is_blank = np.zeros(layout.n_columns, bool)
        if layout.schema is not None:
            is_blank[[layout.schema.spans[position].start for position in blank]] = True
            layout = layout._replace(schema=replace(layout.schema, blank_columns=blank))
        # Gaps that are not allowed stay NaN, and are refused at once.
        gaps = Gaps(np.where(is_blank | self.allow_gaps, 0.0, np.nan), [])
        shard = MemoryRows(gaps.applied_to(shard.design, self.n_threads), shard.family, shard.response, self.n_threads)
        found = survey_shard(shard, layout, number, self.n_partitions).without_sample()
        # Only a sparse sample can take on the levels of other batches.
        piece = found.reservoir.pieces[0]
        reservoir = found.reservoir._replace(pieces=(piece._replace(X=scipy.sparse.csr_array(piece.X)),))
        moments = moments._replace(
            means=np.where(is_blank, 0.0, moments.means),
            missing=np.where(is_blank, moments.total, moments.missing),
            has_gaps=True,
        )
        return found._replace(reservoir=reservoir, moments=moments)

    def _read(self, batch: Batch) -> tuple[MemoryRows, Layout]:
        whole = self.whole
        n_threads = self.n_threads
        design, schema = as_design(batch.X, n_threads, None if whole is None else whole.schema)
        check_not_empty(design, design.n_columns)
        if self.gaps is not None:
            design = self.gaps.applied_to(design, n_threads)
        classes, codes = read_labels(batch_response(batch), design.n_rows, n_threads)
        if whole is not None and len(classes) < len(whole.classes):
            codes = recode(codes, 0, np.searchsorted(whole.classes, classes), n_threads)
            classes = whole.classes
        offset: Any = batch.vectors.get("offset")
        # A multinomial offset has a column for every class, also for those that this batch lacks.
        family = family_for(max(len(classes), 2, *(np.shape(offset)[1:2] if whole is None else ())))
        weights = read_weights(batch.vectors.get("weights"), "sample_weight", design.n_rows, n_threads)
        response = weighted_response(family, classes, codes, weights, self.class_weight, offset, n_threads)
        return MemoryRows(design, family, response, n_threads), Layout(design.n_columns, schema, classes)


def _blank_columns(schema: Schema | None, moments: Moments) -> frozenset[int]:
    """The table's columns that have no value in this batch. A file's reader then gives them any type."""
    if schema is None:
        return frozenset()
    blank = {position for position, levels in schema.levels.items() if levels == [None]}
    if moments.has_gaps:
        observed = moments.observed
        blank.update(position for position in schema.numeric_positions if not observed[schema.spans[position].start])
    return frozenset(blank)
