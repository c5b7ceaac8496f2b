"""An estimator's training rows from data that are not in memory."""

import functools
from typing import Any

import numpy as np

from fastlogit.data.inputs import as_design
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
from fastlogit.objective.sharded_rows import ShardedRows
from fastlogit.objective.survey import Survey, survey
from fastlogit.solving.sources import batch_response


def sharded_training(source: Source, class_weight: Any) -> tuple[ShardedRows, Survey]:
    found = survey(source, functools.partial(_read, None, None, source.n_threads))
    classes = found.layout.classes
    check_several_classes(classes)
    if class_weight is not None:
        factors = class_weights(class_weight, classes, found.weights.class_totals)
        # "balanced" must mean the same in every batch.
        found, class_weight = found.with_class_weights(factors), dict(zip(classes.tolist(), factors))
    read_shard = functools.partial(_read_shard, found.layout, class_weight, source.n_threads)
    return ShardedRows(source, read_shard, family_for(len(classes)), found), found


def _read_shard(layout: Layout, class_weight: Any, n_threads: int, batch: Batch) -> MemoryRows:
    return _read(layout, class_weight, n_threads, batch)[0]


def _read(whole: Layout | None, class_weight: Any, n_threads: int, batch: Batch) -> tuple[MemoryRows, Layout]:
    """With the levels and classes of the `whole` data; until those are known, with the batch's own."""
    design, schema = as_design(batch.X, n_threads, None if whole is None else whole.schema)
    check_not_empty(design, design.n_columns)
    classes, codes = read_labels(batch_response(batch), design.n_rows, n_threads)
    if whole is not None and len(classes) < len(whole.classes):
        classes, codes = whole.classes, recode(codes, 0, np.searchsorted(whole.classes, classes), n_threads)
    family = family_for(max(len(classes), 2))
    response = weighted_response(family, classes, codes, batch.vectors.get("weights"), class_weight, n_threads)
    return MemoryRows(design, family, response, n_threads), Layout(design.n_columns, schema, classes)
