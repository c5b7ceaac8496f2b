"""Rows for `solve`, `path` and `Objective` from data that are not in memory."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlogit.data.schema import Schema
from fastlogit.data.sources.detect import as_source
from fastlogit.data.sources.source import Batch, Source
from fastlogit.objective.layout import Layout
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.response import make_family
from fastlogit.objective.sharded_rows import ShardedRows
from fastlogit.objective.survey import survey
from fastlogit.solving.progress import read_bar

# From X, y, weights and offset, with a schema to follow and the least number of classes.
ReadRows = Callable[[Any, Any, Any, Any, Schema | None, int], tuple[MemoryRows, Schema | None]]


def open_source(X: Any, vectors: dict[str, Any], n_threads: int, verbose: int) -> Source:
    source = as_source(X, vectors, n_threads)
    source.progress_bar = read_bar if verbose == 1 else None
    return source


def batch_response(batch: Batch) -> Any:
    if "y" not in batch.vectors:
        raise ValueError("The fit requires y. With Batches, each batch must be (X, y) or (X, y, weights).")
    return batch.vectors["y"]


def sharded_rows(source: Source, read: ReadRows, family: str, link: str) -> tuple[ShardedRows, Schema | None]:
    make_family(family, link, 2)  # a misspelt name should not wait for a read
    found = survey(source, functools.partial(_read_alone, read))
    _, schema, classes = found.layout
    read_shard = functools.partial(_read_shard, read, schema, len(classes))
    return ShardedRows(source, read_shard, make_family(family, link, len(classes)), found), schema


def _read(read: ReadRows, schema: Schema | None, n_classes: int, batch: Batch) -> tuple[MemoryRows, Schema | None]:
    weights, offset = map(batch.vectors.get, ("weights", "offset"))
    return read(batch.X, batch_response(batch), weights, offset, schema, n_classes)


def _read_alone(read: ReadRows, batch: Batch) -> tuple[MemoryRows, Layout]:
    # A multinomial offset has a column for every class, also for those that this batch lacks.
    shape = np.shape(batch.vectors.get("offset", 0))
    rows, schema = _read(read, None, shape[1] if len(shape) == 2 else 0, batch)
    return rows, Layout(rows.n_columns, schema, np.arange(rows.family.n_classes))


def _read_shard(read: ReadRows, schema: Schema | None, n_classes: int, batch: Batch) -> MemoryRows:
    return _read(read, schema, n_classes, batch)[0]
