"""Everything that turns a user's data into a shard: the predictors, the response and the per-row options."""

import dataclasses
import functools
import math
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.data.inputs import threads_for
from fastlogit.data.vectors import readable
from fastlogit.kernels.threads import count_threads
from fastlogit.objective.family import Family
from fastlogit.objective.response import Response, check_classes, make_family
from fastlogit.statistics.inputs.encoder import Encoded, Encoder, check_rows_left, check_size
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.fixed_effects import FixedEffects
from fastlogit.statistics.inputs.groups import Groups, Keys, learn_groups
from fastlogit.statistics.inputs.lost_rows import count_missing, naming_lost_rows
from fastlogit.statistics.inputs.outcome import Outcome, learn_outcome
from fastlogit.statistics.inputs.reading import ABSORBED, WEIGHTS, Inputs, read_inputs
from fastlogit.statistics.inputs.sampling import read_sampling
from fastlogit.statistics.inputs.shard import Details, Shard
from fastlogit.statistics.inputs.totals import Totals, find_totals


@dataclasses.dataclass
class Model:
    """It pickles and holds no rows, so it can be sent to wherever a batch of rows is."""

    encoder: Encoder
    outcome: Outcome
    family: Family
    origins: dict[str, str | Expression | None]  # of each vector: None if it was given as an array
    n_jobs: int | None
    effects: FixedEffects | None = None  # of any absorbed factors, once they have been fitted

    @property
    def design(self) -> str | None:
        """The way in which groups' own effects are kept out of the parameters: "absorbed", "matched" or None."""
        if "matched" in self.origins:
            return "matched"
        return "absorbed" if any(key.startswith(ABSORBED) for key in self.origins) else None

    @property
    def predicting_keys(self) -> tuple[str, ...]:
        """The vectors of labels that a row's linear predictor depends on."""
        return () if self.effects is None else self.effects.keys

    @property
    def n_threads(self) -> int:
        return count_threads(self.n_jobs)

    def read(self, data: Any, needed: tuple[str, ...], optional: tuple[str, ...] = (), **given: Any) -> Inputs:
        """New rows. A vector that is not `given` comes from the same columns as in the fit."""
        needed = *needed, *self.predicting_keys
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

    def offset(self, inputs: Inputs, kept: np.ndarray) -> np.ndarray | None:
        """All that is added to the terms' part of these rows' predictors."""
        offset = inputs.numbers("offset", kept)
        if self.effects is None:
            return offset
        return self.effects.of_rows(inputs)[kept] + (0 if offset is None else offset)

    def having_effects(self, inputs: Inputs, keep: np.ndarray, warns: bool = True) -> np.ndarray:
        """Those of the rows in `keep` for whose levels the fit has every absorbed effect."""
        return keep if self.effects is None else keep & ~np.isnan(self.effects.of_rows(inputs, warns))

    def _encode(self, inputs: Inputs) -> Encoded:
        return self.encoder.encode(inputs.source, self.having_effects(inputs, inputs.usable()), self.n_threads)

    def shard(self, inputs: Inputs, encoded: Encoded | None = None, learnt: bool = False, n_threads: int = 0) -> Shard:
        """`learnt` says that the model was learnt from just these rows. Pass `n_threads` if it is known."""
        n_threads = n_threads or self.n_threads
        encoded = encoded or self._encode(inputs)
        check_rows_left(kept := encoded.kept)
        trials, frequencies, _ = each = [inputs.numbers(name, kept) for name in WEIGHTS]
        present = [values for values in each if values is not None]
        weights = readable(np.asarray(math.prod(present))) if present else None
        y = self.outcome.encode(inputs.values("y", kept), trials, n_threads, learnt)
        response = Response.unchecked(self.family, y, weights, self.offset(inputs, kept), n_threads)
        sampling = read_sampling(inputs, kept)
        details = Details(frequencies, trials, sampling.ways[0] if sampling.ways else None)
        shard = Shard(encoded, self.family, response, details, n_threads)
        shard.sampling = sampling
        return shard

    def shard_if_any(self, inputs: Inputs) -> Shard | None:
        """A batch may have no row that can be used."""
        encoded = self._encode(inputs)
        return self.shard(inputs, encoded) if encoded.kept.any() else None


class Training:
    """A model with the rows that it was fitted on. The design holds addresses, so it is rebuilt after pickling."""

    def __init__(
        self,
        model: Model,
        inputs: Inputs,
        offered: np.ndarray,
        shard: Shard | None = None,
        groups: Groups | None = None,
    ) -> None:
        self.model = model
        self.inputs = inputs
        self._offered = offered
        self._shard = shard
        self.groups = groups  # the matched sets, or the levels of the absorbed factors
        self._of_thread = threading.local()
        self._of_thread.rows = shard

    def __reduce__(self) -> tuple[Any, ...]:
        return Training, (self.model, self.inputs, self._offered, None, self.groups)

    def with_effects(self, effects: FixedEffects) -> "Training":
        """The same, with these as part of each row's offset."""
        assert self.groups is not None
        shard = self.rows
        offset = effects.of_codes(self.groups.codes)
        if "offset" in self.inputs.vectors:
            offset += self.inputs.numbers("offset", shard.encoded.kept)
        shard = shard.like(response=shard.response._replace(offset=offset))
        shard.meter = self.rows.meter
        model = dataclasses.replace(self.model, effects=effects)
        return Training(model, self.inputs, self._offered, shard, self.groups)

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

    @property
    def n_outside(self) -> int:
        return int(np.count_nonzero(self.inputs.outside()))

    @functools.cached_property
    def n_dropped(self) -> int:
        return count_dropped(self.model, self.inputs, self._offered, self.rows.encoded.kept)

    @functools.cached_property
    def missing_by_column(self) -> Counter[str]:
        return count_missing(self.model.encoder, self.inputs, self.model.origins) if self.n_dropped else Counter()

    @functools.cached_property
    def totals(self) -> Totals:
        totals = find_totals(self.rows, not self.model.outcome.classes)
        # Given its total, a set's counts can be made certain.
        return totals._replace(saturated_loss=totals.log_combinations) if self.model.design == "matched" else totals


def count_dropped(model: Model, inputs: Inputs, offered: np.ndarray, kept: np.ndarray) -> int:
    """The rows of the subset that were left out for a missing value, and not merely for their weight or group."""
    lost = ~kept & ~inputs.outside()
    if (complete := lost & ~offered & ~inputs.missing()).any():
        complete &= ~model.encoder.missing(inputs.source, model.n_threads)
    return int(np.count_nonzero(lost) - np.count_nonzero(complete))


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
    encoder: Encoder,
    data: Any,
    given: Mapping[str, Any],
    family: str,
    link: str,
    reference: Any,
    n_jobs: int | None,
    group_keys: Keys | None = None,
) -> Training:
    inputs = read_inputs(encoder, data, given)
    n_threads = threads_for(inputs.source, n_jobs)
    offered = inputs.usable()
    if "subset" in inputs.vectors and len(offered) and inputs.outside().all():
        raise ValueError("There are no rows to use: subset is False in every row.")
    with naming_lost_rows(lambda: count_missing(encoder, inputs, given)):
        encoded = encoder.learn(inputs.source, offered, n_threads)
        outcome = outcome_learner(given, family, reference, n_threads)(inputs.values("y", encoded.kept))
        model = make_model(encoder, outcome, family, link, given, n_jobs)
        groups = None
        if group_keys:
            kept = encoded.kept
            y = outcome.encode(inputs.values("y", kept), inputs.numbers("trials", kept), n_threads, learnt=True)
            groups, remains = learn_groups(group_keys, inputs, kept, y)
            if groups.n_left_out:
                offered = kept.copy()
                offered[kept] = remains
                encoded = encoder.encode(inputs.source, offered, n_threads, training=True)
        shard = model.shard(inputs, encoded, learnt=True, n_threads=n_threads)
        check_classes(model.family, shard.weights.class_totals, encoder.intercept or family == "ordinal")
    return Training(model, inputs, offered, shard, groups)
