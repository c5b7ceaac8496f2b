"""Everything that turns a user's data into a shard: the predictors, the response and the per-row options."""

import functools
import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.vectors import describe_finite, readable
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.family import Family
from fastlogit.objective.response import Response, check_classes, make_family
from fastlogit.statistics.inputs import factors
from fastlogit.statistics.inputs.encoder import Encoded, Encoder, check_rows_left, check_size
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.outcome import Outcome, learn_outcome, whole_numbers
from fastlogit.statistics.inputs.shard import Details, Shard
from fastlogit.statistics.inputs.tables import (
    as_series,
    as_table,
    factorize,
    is_numeric,
    is_reordered,
    missing_rows,
    plain,
    read_table,
    select,
)
from fastlogit.statistics.inputs.totals import Totals, find_totals

_WEIGHTS = ("trials", "freq_weights", "sampling_weights")


class Inputs(NamedTuple):
    """A user's rows, before any is left out. It pickles."""

    source: Any  # the encoder's
    index: pd.Index
    vectors: dict[str, pd.Series]  # "y" and the per-row options

    def missing(self) -> np.ndarray:
        return missing_rows(self.vectors.values(), len(self.index))

    def usable(self) -> np.ndarray:
        """Rows of no weight are left out too, so that a level found only in them is dropped."""
        keep = ~self.missing()
        for name in self.vectors.keys() & _WEIGHTS:
            values = self.numbers(name, keep)
            assert values is not None
            if (values < 0).any():
                raise ValueError(
                    f"{name} must not be negative, but it is at row {np.flatnonzero(keep)[values < 0][0]}."
                )
            if name == "trials" and (select(self.vectors["y"], keep)[values == 0] != 0).any():
                raise ValueError("The response must lie between 0 and the number of trials.")
            keep[np.flatnonzero(keep)[values == 0]] = False
        return keep

    def values(self, name: str, keep: np.ndarray) -> pd.Series:
        return plain(select(self.vectors[name], keep))

    def numbers(self, name: str, keep: np.ndarray) -> np.ndarray | None:
        if name not in self.vectors:
            return None
        series = self.values(name, keep)
        if not is_numeric(series):
            raise ValueError(f"{name} must hold numbers; got {series.dtype}.")
        values = np.ascontiguousarray(series.to_numpy(), np.float64)
        if not describe_finite(values, name, 1).has_fractions or name not in ("trials", "freq_weights"):
            return values
        advice = " Pass other weights as sampling_weights." if name == "freq_weights" else ""
        return whole_numbers(values, f"{name} must be whole numbers.{advice}")


def read_inputs(encoder: Encoder, data: Any, given: Mapping[str, Any]) -> Inputs:
    """Each of `given` is a column's name, an expression, a vector or None."""
    source, index = encoder.read(data)
    vectors = {name: _read_vector(name, value, data, index) for name, value in given.items() if value is not None}
    return Inputs(source, index, vectors)


def _read_vector(name: str, value: Any, data: Any, index: pd.Index) -> pd.Series:
    if isinstance(value, Expression):
        return _read_response(value, data)
    if isinstance(value, str):
        if as_table(data) is None:
            raise ValueError(f"{name}={value!r} names a column, but the data are not a table. Pass an array.")
        return read_table(data, [value]).columns[value]
    series = as_series(np.full(len(index), value) if name != "y" and np.isscalar(value) else value, name)
    if len(series) != len(index):
        raise ValueError(f"The data have {len(index):,} rows, but {name} has {len(series):,}.")
    labelled = isinstance(data, pd.DataFrame) and isinstance(value, pd.Series | pd.DataFrame)
    if labelled and is_reordered(value.index, index):
        raise ValueError(f"{name} has the data's index in another order. Reindex it, or pass it as an array.")
    return series


def _read_response(expression: Expression, data: Any) -> pd.Series:
    table = read_table(data, expression.variables, expression.in_code)
    if not expression.is_code:
        return table.columns[expression.name]
    known = ~table.missing(expression.variables)
    raw = factors.evaluate(expression, table.complete(expression.variables, known), int(known.sum()))
    if len(raw.columns) > 1:
        raise ValueError(f"The response {expression.name!r} must be one column.")
    series = raw.first
    if raw.categorized is not None and raw.categorized.levels is not None:
        series = series.astype(pd.CategoricalDtype(raw.categorized.levels, ordered=True))
    if known.all():
        return series
    spread = series.astype(object) if series.dtype.kind in "biu" else series  # a gap would make them floats
    return spread.set_axis(np.flatnonzero(known)).reindex(range(len(known)))


@dataclass
class Model:
    """It pickles and holds no rows, so it can be sent to wherever a batch of rows is."""

    encoder: Encoder
    outcome: Outcome
    family: Family
    origins: dict[str, str | Expression | None]  # of each vector: None if it was given as an array
    n_jobs: int | None

    @property
    def n_threads(self) -> int:
        return count_threads(self.n_jobs)

    def read(self, data: Any, needed: tuple[str, ...], optional: tuple[str, ...] = (), **given: Any) -> Inputs:
        """New rows. A vector that is not `given` comes from the same columns as in the fit."""
        for name, value in given.items():
            if name not in (*needed, *optional):
                raise TypeError(f"Unexpected argument {name!r}.")
            if value is not None and name not in self.origins and name not in optional:
                raise ValueError(f"The model was fitted without {name}.")
        for name in (*needed, *optional):
            if given.get(name) is None and name in self.origins:
                given[name] = self.origins[name]
                if given[name] is None and name in needed:
                    raise ValueError(f"The fit took {name} as an array, so pass {name}= for the new rows too.")
        return read_inputs(self.encoder, data, given)

    def shard(self, inputs: Inputs, encoded: Encoded | None = None, learnt: bool = False) -> Shard:
        """`learnt` says that the model was learnt from just these rows."""
        n_threads = self.n_threads
        encoded = encoded or self.encoder.encode(inputs.source, inputs.usable(), n_threads)
        check_rows_left(kept := encoded.kept)
        trials, frequencies, _ = each = [inputs.numbers(name, kept) for name in _WEIGHTS]
        present = [values for values in each if values is not None]
        weights = readable(np.asarray(math.prod(present))) if present else None
        y = self.outcome.encode(inputs.values("y", kept), trials, n_threads, learnt)
        response = Response.unchecked(self.family, y, weights, inputs.numbers("offset", kept), n_threads)
        clusters, labels = factorize(inputs.values("cluster", kept)) if "cluster" in inputs.vectors else (None, None)
        shard = Shard(encoded, self.family, response, Details(frequencies, trials, clusters), n_threads)
        shard.cluster_labels = labels
        return shard

    def shard_if_any(self, inputs: Inputs) -> Shard | None:
        """A batch may have no row that can be used."""
        encoded = self.encoder.encode(inputs.source, inputs.usable(), self.n_threads)
        return self.shard(inputs, encoded) if encoded.kept.any() else None


class Training:
    """A model with the rows that it was fitted on. The design holds addresses, so it is rebuilt after pickling."""

    def __init__(self, model: Model, inputs: Inputs, offered: np.ndarray, shard: Shard | None = None) -> None:
        self.model, self.inputs, self._offered, self._shard = model, inputs, offered, shard
        self._of_thread = threading.local()
        self._of_thread.rows = shard

    def __reduce__(self) -> tuple[Any, ...]:
        return Training, (self.model, self.inputs, self._offered)

    @property
    def rows(self) -> Shard:
        """Each thread gets its own, since a shard keeps its programs' buffers."""
        if self._shard is None:
            encoded = self.model.encoder.encode(self.inputs.source, self._offered, self.model.n_threads, training=True)
            self._shard = self.model.shard(self.inputs, encoded)
        if getattr(self._of_thread, "rows", None) is None:
            self._of_thread.rows = self._shard.like()
        return self._of_thread.rows

    @property
    def variables(self) -> Mapping[str, pd.Series]:
        return self.rows.encoded.variables

    @property
    def n_given(self) -> int:
        return len(self._offered)

    @functools.cached_property
    def n_dropped(self) -> int:
        return count_dropped(self.model, self.inputs, self._offered, self.rows.encoded.kept)

    @functools.cached_property
    def totals(self) -> Totals:
        return find_totals(self.rows, not self.model.outcome.classes)


def count_dropped(model: Model, inputs: Inputs, offered: np.ndarray, kept: np.ndarray) -> int:
    """The rows left out for a missing value, and not merely for having no weight."""
    if (weightless := ~kept & ~offered & ~inputs.missing()).any():
        weightless &= ~model.encoder.missing(inputs.source, model.n_threads)
    return int(np.count_nonzero(~kept) - np.count_nonzero(weightless))


def outcome_learner(
    given: Mapping[str, Any], family: str, reference: Any, n_threads: int
) -> Callable[[pd.Series], Outcome]:
    name = given["y"] if isinstance(given["y"], str) else getattr(given["y"], "name", None)
    options = {"family": family, "reference": reference, "grouped": given.get("trials") is not None}
    return functools.partial(
        learn_outcome, name if isinstance(name, str) and name else "y", n_threads=n_threads, **options
    )


def make_model(
    encoder: Encoder, outcome: Outcome, family: str, link: str, given: Mapping[str, Any], n_jobs: int | None
) -> Model:
    origins = {
        key: value if isinstance(value, str | Expression) else None for key, value in given.items() if value is not None
    }
    model = Model(encoder, outcome, make_family(family, link, len(outcome.classes)), origins, n_jobs)
    check_size(len(encoder.names) * model.family.k + model.family.n_intercepts)
    return model


def learn(
    encoder: Encoder, data: Any, given: Mapping[str, Any], family: str, link: str, reference: Any, n_jobs: int | None
) -> Training:
    n_threads, inputs = count_threads(n_jobs), read_inputs(encoder, data, given)
    offered = inputs.usable()
    encoded = encoder.learn(inputs.source, offered, n_threads)
    outcome = outcome_learner(given, family, reference, n_threads)(inputs.values("y", encoded.kept))
    model = make_model(encoder, outcome, family, link, given, n_jobs)
    shard = model.shard(inputs, encoded, learnt=True)
    check_classes(model.family, shard.weights.class_totals, encoder.intercept or family == "ordinal")
    return Training(model, inputs, offered, shard)
