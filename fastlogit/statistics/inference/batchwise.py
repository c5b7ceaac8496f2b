"""Results with a row for each row, for data that are not in memory. For Dask they are lazy."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.data.sources.source import Batch, Source
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.influence import influence_on
from fastlogit.statistics.inference.prediction import predict_inputs
from fastlogit.statistics.inputs.large.reading import DEFAULT_ROLE, is_source, open_new_rows
from fastlogit.statistics.inputs.large.training import ShardedTraining, for_source
from fastlogit.statistics.inputs.model import Training
from fastlogit.statistics.inputs.reading import Inputs

Read = Callable[[Batch], Inputs]


def in_batches(fit: Fit, data: Any) -> bool:
    """`data` is None for the training rows."""
    return isinstance(fit.training, ShardedTraining) if data is None else is_source(data)


def open_rows(
    fit: Fit, data: Any, needed: tuple[str, ...], optional: tuple[str, ...], given: Mapping[str, Any]
) -> tuple[Source, Read, Fit]:
    """Also a fit to send with each batch: it holds no rows, and takes the source's number of threads."""
    training = fit.training
    read: Read
    if data is None:
        assert isinstance(training, ShardedTraining)
        source = training.source
        read = training.read
    else:
        role = training.read.role if isinstance(training, ShardedTraining) else DEFAULT_ROLE
        source, read = open_new_rows(fit.model, role, data, needed, optional, given)
    no_rows = Training(for_source(fit.model, source), Inputs(None, pd.RangeIndex(0), {}), np.empty(0, bool))
    return source, read, dataclasses.replace(fit, training=no_rows)


def predict(fit: Fit, data: Any, offset: Any, scale: str, z: float | None) -> Any:
    if fit.model.design == "matched" and scale == "probability":
        raise ValueError("A row's share of its set needs the whole set, so the rows must be in memory.")
    source, read, light = open_rows(fit, data, ("offset",), (), {"offset": offset})
    return _map(source, functools.partial(_predict, light, read, data is None, scale, z))


def influence(fit: Fit) -> Any:
    source, read, light = open_rows(fit, None, (), (), {})
    return _map(source, functools.partial(_influence, light, read))


def _map(source: Source, function: Callable[[Batch], Any]) -> Any:
    return source.map_rows(function, lambda: function(source.example()))


def _predict(fit: Fit, read: Read, training: bool, scale: str, z: float | None, batch: Batch) -> Any:
    return predict_inputs(fit, read(batch), scale, z, training)


def _influence(fit: Fit, read: Read, batch: Batch) -> pd.DataFrame:
    inputs = read(batch)
    return influence_on(fit, fit.model.shard_if_any(inputs), inputs.index)
