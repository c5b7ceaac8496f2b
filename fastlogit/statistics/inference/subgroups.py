"""The groups of training rows that `by=` asks for."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.levels import sort_levels
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.tables import factorize, is_declared, is_reordered, read_series, select
from fastlogit.statistics.inputs.variables import labelling_factor, resolve, values_of, variable_names

Labels = tuple[Any, ...]  # of one group: its value of each key


class Key(NamedTuple):
    """One thing to group by."""

    name: Any
    given: pd.Series | None = None  # for each row used, unless `name` is one of the model's variables


def read_keys(fit: Fit, by: Any) -> list[Key]:
    """`by` is None, a variable's name, a value for each row of the data, or a list of those."""
    if by is None:
        return []
    names = variable_names(fit.model.encoder)
    if isinstance(by, list | tuple):
        is_vector = len(by) == fit.training.n_given and not all(np.ndim(each) or each in names for each in by)
        if not is_vector:
            return [_read_key(fit, each) for each in by]
    return [_read_key(fit, by)]


def _read_key(fit: Fit, by: Any) -> Key:
    encoder = fit.model.encoder
    if isinstance(by, str):
        if by in variable_names(encoder) or (by in encoder.terms and resolve(encoder, by) != by):
            return Key(resolve(encoder, by))
        raise ValueError(
            f"by={by!r} is not among the model's variables, which are all that the result keeps. Pass the column "
            f"itself, as in by=data[{by!r}]."
        )
    index = fit.in_memory.inputs.index
    series = read_series(by, "by")
    if len(series) != len(index):
        raise ValueError(f"The data have {len(index):,} rows, but by has {len(series):,}.")
    if isinstance(by, pd.Series) and is_reordered(by.index, index):
        raise ValueError("by has the data's index in another order. Reindex it, or pass it as an array.")
    return Key(getattr(by, "name", None) or "group", select(series, fit.shard.encoded.kept))


def split(encoder: Encoder, keys: list[Key], shard: Shard, most: int) -> Iterator[tuple[Labels, np.ndarray]]:
    """Each group's labels and rows. A row with a missing label is in no group."""
    found = [_codes_and_labels(encoder, shard, key) for key in keys]
    groups = found[0][0]
    for codes, values in found[1:]:
        is_known = (groups >= 0) & (codes >= 0)
        pairs = groups[is_known].astype(np.int64) * len(values) + codes[is_known]
        groups = np.full(shard.n_rows, -1)
        groups[is_known] = pd.factorize(pairs)[0]
    sizes = np.bincount(groups + 1)  # the first counts the rows in no group
    check_group_count(int(np.count_nonzero(sizes[1:])), most)
    order = np.argsort(groups.astype(np.min_scalar_type(-len(sizes))), kind="stable")  # a radix sort, on short integers
    for rows in np.split(order, sizes.cumsum()[:-1])[1:]:
        if len(rows):  # a batch may lack a level
            yield tuple(labels[codes[rows[0]]] for codes, labels in found), rows


def _codes_and_labels(encoder: Encoder, shard: Shard, key: Key) -> tuple[np.ndarray, list[Any]]:
    series = key.given
    if series is None:
        if (factor := labelling_factor(encoder, key.name)) is not None:
            return shard.encoded.values[factor.name][0], factor.levels
        series = values_of(encoder, shard, key.name)
    codes, labels = factorize(series)
    return codes, labels.tolist()


def check_group_count(count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"by gives {count:,} groups or more, and the limit here is {most:,}. Cut a number into bands first, as "
            "with by=pd.qcut(data['age'], 4)."
        )


def in_order(fit: Fit, keys: list[Key], groups: Collection[Labels]) -> list[Labels]:
    """By each key's levels in turn."""
    ranks = []
    for place, key in enumerate(keys):
        levels = _levels(fit, key, {labels[place] for labels in groups})
        ranks.append({level: rank for rank, level in enumerate(levels)})
    return sorted(groups, key=lambda labels: [rank[label] for rank, label in zip(ranks, labels)])


def _levels(fit: Fit, key: Key, present: set[Any]) -> list[Any]:
    series = key.given
    if series is None:
        if (factor := labelling_factor(fit.model.encoder, key.name)) is not None:
            return factor.levels
        series = fit.training.variables.get(key.name)
    if series is not None and is_declared(series) and present.issubset(series.dtype.categories):
        return series.dtype.categories.tolist()
    return sort_levels(list(present), key.name)
