"""The first read for `regress`. It keeps each level and class once, and the model is learnt from those."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.amounts import check_text
from fastlogit.data.sources.source import Batch, Source
from fastlogit.statistics.inputs.encoder import MAX_PARAMETERS, Encoder, check_size, no_rows_error
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.factors import Raw, evaluate
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.gaps import gaps_in
from fastlogit.statistics.inputs.large.columns import check_one_order, distinct, joined
from fastlogit.statistics.inputs.large.transforms import (
    MERGEABLE,
    Moments,
    check_alone,
    check_promotion,
    evaluate_batch,
    gives_labels,
    knowing,
)
from fastlogit.statistics.inputs.lost_rows import count_missing, naming_lost_rows
from fastlogit.statistics.inputs.outcome import Outcome
from fastlogit.statistics.inputs.reading import Inputs
from fastlogit.statistics.inputs.selection import warn_undefined
from fastlogit.statistics.inputs.tables import is_numeric, plain, read_table, text_levels

_PROBES_A_BATCH = 4
_MOST_PROBES = 24


class Seen(NamedTuple):
    """What the usable rows of some batches hold."""

    y: pd.Series  # its distinct values
    probes: dict[str, pd.Series]  # a few known values of each variable
    by_type: dict[tuple[str, str], dict[str, pd.Series]]  # one batch's probes, for each type that a variable takes
    labels: dict[str, pd.Series]  # the distinct values of each categorical factor
    moments: dict[str, dict[str, Moments]]  # by factor, and by call in it
    n_undefined: Counter[str]  # the rows in which each factor is NaN


class Learner(NamedTuple):
    encoder: Encoder
    response: Expression | None  # if the formula computes it
    read: Callable[[Batch], Inputs]
    origins: Mapping[str, Any]  # the columns that the options name
    learn_outcome: Callable[[pd.Series], Outcome]
    n_threads: int
    needs_one_order: bool  # of the response's categories

    @property
    def _expressions(self) -> Mapping[str, Expression]:
        return self.encoder.expressions if isinstance(self.encoder, FormulaEncoder) else {}

    def learn(self, source: Source) -> tuple[Outcome, dict[str, pd.Series]]:
        """Fix the encoder's levels and transforms. Return the outcome, and each variable with no rows."""
        for expression in self._expressions.values():
            expression.transforms = MERGEABLE
        seen = self._see_all(source)
        count = functools.partial(source.fold, self._count_missing, operator.add)
        with naming_lost_rows(count):
            return self._conclude(seen)

    def _count_missing(self, batch: Batch) -> Counter[str]:
        return count_missing(self.encoder, self.read(batch), self.origins)

    def _conclude(self, seen: Seen | None) -> tuple[Outcome, dict[str, pd.Series]]:
        if seen is None or not len(seen.y):
            raise no_rows_error()
        seen = seen._replace(probes=_as_rows(seen.probes))
        if self.response is not None:
            _check_probes(self.response, {}, seen)
        if isinstance(self.encoder, FormulaEncoder):
            raws = {name: self._settle(each, seen) for name, each in self._expressions.items()}
            self.encoder.learn_factors(raws, self.n_threads)
        for name, count in seen.n_undefined.items():
            warn_undefined(name, count)
        return self.learn_outcome(seen.y), {name: series[:0] for name, series in seen.probes.items()}

    def _see_all(self, source: Source) -> Seen | None:
        seen = source.fold_some(functools.partial(self._look, {}), self._merge)
        if seen is None or not any(_may_be_undefined(name, calls) for name, calls in seen.moments.items()):
            return seen
        again = source.fold_some(functools.partial(self._look, seen.moments), self._merge)
        return again and again._replace(moments=seen.moments)

    def _settle(self, expression: Expression, seen: Seen) -> Raw:
        """Give the expression its final state, and return values that show its type and all its levels."""
        moments = seen.moments[expression.name]
        _check_probes(expression, moments, seen)
        expression.state = knowing(expression, moments).state
        raw = _evaluate(expression, seen.probes)
        if expression.name in seen.labels:
            return raw._replace(columns={expression.name: seen.labels[expression.name]})
        return raw

    def _look(self, known: Mapping[str, Mapping[str, Moments]], batch: Batch) -> Seen | None:
        inputs = self.read(batch)
        keep = inputs.usable()
        if isinstance(self.encoder, FormulaEncoder):
            columns = inputs.source.columns
        else:
            columns = {}
            keep &= ~self.encoder.missing(inputs.source, self.n_threads)
        if not keep.any():
            return None
        selection, raws, moments = evaluate_batch(self._expressions, known, columns, keep)
        if not selection.raws and self._expressions:  # each row lacks a variable
            return None
        if self.response is not None:
            own = read_table(batch.X, self.response.variables, self.response.in_code).columns
            evaluate_batch({self.response.name: self.response}, {}, own, keep)
            columns = own | columns if self.response.is_variable else columns | own
        labels = {name: distinct(raw.first) for name, raw in raws.items() if len(raw.first) and gives_labels(raw)}
        probes = {name: _some_known_values(series, selection.kept) for name, series in columns.items()}
        y = distinct(inputs.values("y", selection.kept))
        n_undefined = selection.n_undefined
        by_type = {(name, str(series.dtype)): probes for name, series in probes.items() if _has_numbers(series)}
        return self._bounded(Seen(y, probes, by_type, labels, moments, n_undefined))

    def _merge(self, first: Seen, second: Seen) -> Seen:
        moments = {name: _merge_moments(calls, second.moments[name]) for name, calls in first.moments.items()}
        n_undefined = first.n_undefined + second.n_undefined
        if not len(first.y) or not len(second.y):  # a transform is NaN in all the rows of one
            return (first if len(first.y) else second)._replace(moments=moments, n_undefined=n_undefined)
        probes = {name: _joined_probes(own, second.probes[name], name) for name, own in first.probes.items()}
        labels = {name: distinct(joined(own, second.labels[name], name)) for name, own in first.labels.items()}
        if self.needs_one_order:
            check_one_order(first.y, second.y)
        y = distinct(joined(first.y, second.y, "The response"))
        by_type = second.by_type | first.by_type
        return self._bounded(Seen(y, probes, by_type, labels, moments, n_undefined))

    def _bounded(self, seen: Seen) -> Seen:
        """Refuse a model that is already too large, before its levels fill the memory."""
        for name, levels in seen.labels.items():
            if len(levels) > MAX_PARAMETERS and not self._expressions[name].is_code:
                check_text(text_levels(levels), name)  # it may know why there are so many
            check_size(len(levels) - 1, f" or more with the term {name!r}")
        if len(seen.y) <= MAX_PARAMETERS + 1:
            return seen
        self.learn_outcome(seen.y)  # it accepts so many values only as shares, and three of them show that
        return seen._replace(y=seen.y[:3])


def _merge_moments(first: dict[str, Moments], second: dict[str, Moments]) -> dict[str, Moments]:
    """A call has none from a batch in which its input is all missing."""
    return first | second | {call: own.merged(second[call]) for call, own in first.items() if call in second}


def _evenly_spaced(series: pd.Series, count: int) -> pd.Series:
    return series.iloc[np.linspace(0, len(series) - 1, count).astype(int)].reset_index(drop=True)


def _some_known_values(series: pd.Series, kept: np.ndarray) -> pd.Series:
    """Gaps stay out of the probes, since a column with nothing else has no type that other batches could agree with."""
    rows = np.flatnonzero(kept & ~gaps_in(series))
    chosen = _evenly_spaced(pd.Series(rows), min(len(rows), _PROBES_A_BATCH))
    return plain(series.iloc[chosen].reset_index(drop=True))


def _joined_probes(first: pd.Series, second: pd.Series, name: str) -> pd.Series:
    if not len(first) or not len(second):
        return first if len(first) else second
    return _evenly_spaced(joined(first, second, name), min(len(first) + len(second), _MOST_PROBES))


def _as_rows(probes: Mapping[str, pd.Series]) -> dict[str, pd.Series]:
    """Variables with gaps have fewer probes, which are repeated to make up the number."""
    count = max(map(len, probes.values()), default=0) or 1
    return {
        name: _evenly_spaced(series, count) if len(series) else pd.Series(np.full(count, np.nan))
        for name, series in probes.items()
    }


def _has_numbers(series: pd.Series) -> bool:
    return len(series) > 0 and is_numeric(series)


def _evaluate(expression: Expression, columns: Mapping[str, pd.Series]) -> Any:
    return evaluate(expression, columns, len(next(iter(columns.values()))))


def _may_be_undefined(name: str, calls: Mapping[str, Moments]) -> bool:
    """Where `np.log(center(x))` is NaN depends on the whole column's mean, so it takes a second look."""
    return bool(calls) and name not in calls


def _check_probes(expression: Expression, moments: Mapping[str, Moments], seen: Seen) -> None:
    """They come from many batches. Within each, a variable may be constant, and then `x - x.mean()` looks harmless."""
    if expression.is_variable:
        return
    raw = _evaluate(knowing(expression, moments), seen.probes)
    types = {k: v.dtype for k, v in seen.probes.items()}
    for row in range(len(raw.first)):
        for rows in [row], [row, row]:  # code that counts rows notices a repeat
            check_alone(expression, moments, seen.probes, raw, rows)
    for (name, _), probes in seen.by_type.items():
        if name in expression.variables and all(len(probes[each]) for each in expression.variables):
            check_promotion(expression, moments, _as_rows(probes), types)
