"""From the data and options that `regress` is given to a source, and from its batches to inputs."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit.data.sources.detect import is_large, is_parquet
from fastlogit.data.sources.source import Batch, Source
from fastlogit.kernels.threads import count_threads
from fastlogit.solving.sources import open_source
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.model import Model
from fastlogit.statistics.inputs.reading import Inputs, read_inputs

DEFAULT_ROLE = "freq_weights"  # of the third item in each of `Batches`


def is_source(data: Any) -> bool:
    return is_large(data) or is_parquet(data)


def open_data(data: Any, given: Mapping[str, Any], n_jobs: int | None, verbose: int = 0) -> Source:
    """The source takes those of `given` that are arrays. Names and constants serve every batch as they are."""
    arrays = {name: value for name, value in given.items() if not _serves_all(value)}
    return open_source(data, arrays, count_threads(n_jobs), verbose)


def _serves_all(value: Any) -> bool:
    return isinstance(value, Expression) or np.isscalar(value)


def role_of_weights(given: Mapping[str, Any]) -> str:
    """An option that is True claims the third item of each batch."""
    claims = [name for name, value in given.items() if value is True]
    if len(claims) > 1:
        raise ValueError(f"{' and '.join(claims)} cannot both be the third item of each batch.")
    return claims[0] if claims else DEFAULT_ROLE


def vectors_of(batch: Batch, role: str) -> dict[str, Any]:
    return {role if name == "weights" else name: values for name, values in batch.vectors.items()}


@dataclass(frozen=True)
class Reader:
    """Reads the training batches."""

    encoder: Encoder
    constant: Mapping[str, Any]  # names of columns, expressions and numbers
    in_batch: frozenset[str]  # the vectors that come with each batch
    role: str

    @classmethod
    def of(cls, source: Source, encoder: Encoder, given: Mapping[str, Any]) -> "Reader":
        role = role_of_weights(given)
        constant = {name: value for name, value in given.items() if _serves_all(value) and value is not True}
        in_batch = frozenset(vectors_of(source.example(), role))
        wanted = {"y", *(name for name, value in given.items() if value is True)}
        if lacking := wanted - in_batch - constant.keys():
            raise ValueError(f"The data lack {max(lacking)}. With no formula, a batch is (X, y) or (X, y, weights).")
        if twice := in_batch & constant.keys():
            raise ValueError(f"Each batch holds {max(twice)}, which the formula or an option gives too.")
        _keep_columns(source, encoder, constant)
        return cls(encoder, constant, in_batch, role)

    def __call__(self, batch: Batch) -> Inputs:
        vectors = vectors_of(batch, self.role)
        if odd := vectors.keys() ^ self.in_batch:
            raise ValueError(f"Some batches hold {max(odd)} and others do not.")
        return read_inputs(self.encoder, batch.X, {**self.constant, **vectors})


def open_new_rows(
    model: Model, role: str, data: Any, needed: tuple[str, ...], optional: tuple[str, ...], given: Mapping[str, Any]
) -> tuple[Source, Callable[[Batch], Inputs]]:
    """As `Model.read`, for data that are not in memory."""
    source = open_data(data, given, model.n_jobs)
    constant = {name: value for name, value in given.items() if _serves_all(value)}
    wanted = *needed, *optional, *model.predicting_keys
    origins = {name: origin for name, origin in model.origins.items() if name in wanted}
    _keep_columns(source, model.encoder, origins | constant)
    return source, functools.partial(_read_new_rows, model, role, needed, optional, constant)


def _read_new_rows(
    model: Model, role: str, needed: tuple[str, ...], optional: tuple[str, ...], given: Mapping[str, Any], batch: Batch
) -> Inputs:
    own = {name: values for name, values in vectors_of(batch, role).items() if name in (*needed, *optional)}
    return model.read(batch.X, needed, optional, **{**own, **given})


def _keep_columns(source: Source, encoder: Encoder, origins: Mapping[str, Any]) -> None:
    if isinstance(encoder, FormulaEncoder):
        named = (origin.variables if isinstance(origin, Expression) else [origin] for origin in origins.values())
        source.keep_columns(set(encoder.variables).union(*named))
