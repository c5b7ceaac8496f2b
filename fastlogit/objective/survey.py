"""The first read of a source. It finds all that a fit must know before it starts, and any bad values."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.data.inputs import as_design
from fastlogit.data.moments import Moments
from fastlogit.data.part import Ranges
from fastlogit.data.sources.source import Batch, Source
from fastlogit.objective.family import Family
from fastlogit.objective.layout import Layout
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.reservoir import Reservoir
from fastlogit.objective.response import Response
from fastlogit.objective.rows import Weights

# Reads a batch as if it were all the data, with only its own levels and classes.
ReadAlone = Callable[[Batch], tuple[MemoryRows, Layout]]


class Survey(NamedTuple):
    layout: Layout
    n_rows: int
    n_batches: int
    weights: Weights
    ranges: Ranges
    row_norm: float
    is_dense: np.ndarray
    single_precision: bool
    reservoir: Reservoir
    moments: Moments | None = None  # if the reader measured them

    def in_layout(self, layout: Layout) -> "Survey":
        """A level or class that these rows lack is zero in all of them."""

        def spread(values: np.ndarray, places: np.ndarray, size: int) -> np.ndarray:
            full = np.zeros(size, values.dtype)
            full[places] = values
            return full

        totals = spread(self.weights.class_totals, self.layout.classes_in(layout), len(layout.classes))
        columns = self.layout.columns_in(layout)
        *ranges, is_dense = (spread(values, columns, layout.n_columns) for values in (*self.ranges, self.is_dense))
        weights = self.weights._replace(class_totals=totals)
        moments = self.moments
        if moments is not None and layout.n_columns > self.layout.n_columns:
            moments = moments._replace(
                means=spread(moments.means, columns, layout.n_columns),
                squares=spread(moments.squares, columns, layout.n_columns),
                missing=spread(moments.missing, columns, layout.n_columns),
            )
        return self._replace(layout=layout, weights=weights, ranges=Ranges(*ranges), is_dense=is_dense, moments=moments)

    def with_class_weights(self, factors: np.ndarray) -> "Survey":
        totals, least, largest = self.weights
        least_factor = factors.min(initial=np.inf, where=factors > 0)
        weights = Weights(totals * factors, least * least_factor, largest * factors.max())
        piece = self.reservoir.joined(self.layout)
        piece = piece._replace(weights=piece.weights * factors[piece.y.astype(np.intp)])
        return self._replace(weights=weights, reservoir=self.reservoir._replace(pieces=(piece,)))

    def without_sample(self) -> "Survey":
        no_rows = self.reservoir.pieces[0].take(slice(0))
        return self._replace(reservoir=self.reservoir._replace(pieces=(no_rows,)))

    def sample(self, family: Family, n_threads: int) -> MemoryRows:
        _, X, y, weights, offset = self.reservoir.joined(self.layout)
        response = Response.unchecked(family, y, weights, offset, n_threads)
        sample = MemoryRows(as_design(X, n_threads)[0], family, response, n_threads)
        if len(y) and (total := self.weights.class_totals.sum()):
            sample.inflation = max(1.0, weights.max() / total * self.n_rows)
        return sample


def survey(source: Source, read_alone: ReadAlone) -> Survey:
    return survey_batches(source, functools.partial(_survey_batch, read_alone, source.n_partitions))


def survey_batches(source: Source, survey_batch: Callable[[Batch], Survey]) -> Survey:
    found = source.fold(survey_batch, merge_surveys)
    if found.layout.schema is not None:
        found.layout.schema.check_levels()  # no one batch need show what is wrong with them
    return found


def _survey_batch(read_alone: ReadAlone, n_partitions: int | None, batch: Batch) -> Survey:
    return survey_shard(*read_alone(batch), batch.number, n_partitions)


def survey_shard(shard: MemoryRows, layout: Layout, number: int, n_partitions: int | None) -> Survey:
    ranges = shard.design.check_finite(shard.n_threads)
    weights = shard.weights._replace(class_totals=shard.weights.class_totals[: len(layout.classes)])
    reservoir = Reservoir.of(shard, layout, number, n_partitions)
    single = shard.design.result_type is np.float32
    return Survey(layout, shard.n_rows, 1, weights, ranges, shard.row_norm, shard.is_dense, single, reservoir)


def merge_surveys(first: Survey, second: Survey) -> Survey:
    layout = first.layout.union(second.layout)
    n_rows = first.n_rows + second.n_rows
    first = first.in_layout(layout)
    second = second.in_layout(layout)
    with np.errstate(over="ignore"):  # reported once the total is known
        totals = first.weights.class_totals + second.weights.class_totals
    least = min(first.weights.least, second.weights.least)
    largest = max(first.weights.largest, second.weights.largest)
    lowest = np.minimum(first.ranges.lowest, second.ranges.lowest)
    highest = np.maximum(first.ranges.highest, second.ranges.highest)
    return Survey(
        layout,
        n_rows,
        first.n_batches + second.n_batches,
        Weights(totals, least, largest),
        Ranges(lowest, highest),
        max(first.row_norm, second.row_norm),
        first.is_dense & second.is_dense,
        first.single_precision and second.single_precision,
        first.reservoir.merged(second.reservoir, layout, n_rows),
        None if first.moments is None or second.moments is None else first.moments.merged(second.moments),
    )
