"""Everything that turns a user's data into a shard: the predictors, the response and the per-row options."""

import functools
import math
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.data.vectors import readable
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.family import Family
from fastlogit.objective.response import Response, check_classes, make_family
from fastlogit.statistics.inputs.encoder import Encoded, Encoder, check_rows_left, check_size
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.lost_rows import count_missing, naming_lost_rows
from fastlogit.statistics.inputs.outcome import Outcome, learn_outcome
from fastlogit.statistics.inputs.reading import WEIGHTS, Inputs, read_inputs
from fastlogit.statistics.inputs.shard import Details, Shard
from fastlogit.statistics.inputs.tables import (
    factorize,
)
from fastlogit.statistics.inputs.totals import Totals, find_totals


@dataclass
class Model:
    """It pickles and holds no rows, so it can be sent to wherever a batch of rows is."""

    encoder: Encoder
    outcome: Outcome
    family: Family
    origins: dict[str, str | Expression | None]  # of each vector: None if it was given as an array
    n_jobs: int | None

    @property
    def design(self) -> str | None:
        """The way in which groups' own effects are kept out of the parameters: "absorbed", "matched" or None."""
        return next((name for name in ("absorbed", "matched") if name in self.origins), None)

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
        trials, frequencies, _ = each = [inputs.numbers(name, kept) for name in WEIGHTS]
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
    def missing_by_column(self) -> Counter[str]:
        return count_missing(self.model.encoder, self.inputs, self.model.origins) if self.n_dropped else Counter()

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
    with naming_lost_rows(lambda: count_missing(encoder, inputs, given)):
        encoded = encoder.learn(inputs.source, offered, n_threads)
        outcome = outcome_learner(given, family, reference, n_threads)(inputs.values("y", encoded.kept))
        model = make_model(encoder, outcome, family, link, given, n_jobs)
        shard = model.shard(inputs, encoded, learnt=True)
        check_classes(model.family, shard.weights.class_totals, encoder.intercept or family == "ordinal")
    return Training(model, inputs, offered, shard)
