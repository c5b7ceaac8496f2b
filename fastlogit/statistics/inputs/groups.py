"""The groups whose own effects are absorbed or conditioned away: their levels, and the rows that can be used."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.levels import check_spellings
from fastlogit.data.vectors import without_gaps
from fastlogit.kernels.levels import drop_constant_levels
from fastlogit.objective.links import outcome_bits
from fastlogit.statistics.inputs.reading import ABSORBED, Inputs
from fastlogit.statistics.inputs.tables import factorize, is_declared

# For each factor, under its name: the keys in `Inputs.vectors` whose combinations are its levels.
Keys = Mapping[str, Sequence[str]]


class Levels(NamedTuple):
    name: str
    keys: Sequence[str]
    labels: pd.Index  # of the levels in use
    constant: pd.Index  # of those that were left out, since their outcome never varies


class Groups(NamedTuple):
    factors: list[Levels]
    codes: np.ndarray  # shape (factors, rows in use): each row's place among each factor's `labels`
    n_left_out: int  # rows

    @property
    def sizes(self) -> list[int]:
        return [len(factor.labels) for factor in self.factors]


def combine(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Codes from 0 for the combinations of several codes that occur, in order of appearance."""
    codes = parts[0]
    for part in parts[1:]:
        codes = pd.factorize(codes.astype(np.int64) * (int(part.max(initial=0)) + 1) + part)[0]
    return codes


def find_levels(columns: Sequence[pd.Series]) -> tuple[np.ndarray, pd.Index]:
    """Each row's code, and the labels: tuples if there are several columns. None may have a missing value."""
    parts = []
    labels = []
    for series in columns:
        codes, values = factorize(series)
        is_text = isinstance(values, pd.CategoricalIndex) and not is_declared(series)
        parts.append(codes)
        labels.append(pd.Index(values, dtype=object if is_text else None))
    codes = combine(parts)
    if len(columns) == 1:
        return codes, labels[0]
    a_row = np.empty(codes.max(initial=-1) + 1, np.int64)
    a_row[codes] = np.arange(len(codes))
    return codes, pd.MultiIndex.from_arrays([own[part[a_row]] for own, part in zip(labels, parts)])


def in_one_series(codes: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Number each factor's levels after those of the factors before it."""
    return codes + np.cumsum([0, *sizes[:-1]], dtype=np.int32)[:, None]


def learn_groups(keys: Keys, inputs: Inputs, kept: np.ndarray, y: np.ndarray) -> tuple[Groups, np.ndarray]:
    """Also which of the `kept` rows remain. A level whose outcome never varies says nothing about the coefficients."""
    codes = np.empty((len(keys), len(y)), np.int32)
    labels = []
    for own_keys, own_codes in zip(keys.values(), codes):
        own_codes[:], found = find_levels([inputs.values(key, kept) for key in own_keys])
        _check_labels(found, own_keys)
        labels.append(found)
    sizes = list(map(len, labels))
    remains = np.ones(len(y), bool)
    drop_constant_levels(in_one_series(codes, sizes), outcome_bits(y), sum(sizes), remains)
    if not remains.any():
        raise ValueError(
            f"No rows are left, since the outcome varies within no level of {' and '.join(map(repr, keys))}. Each "
            "level needs an event and a non-event. Is that the right column, and does it label groups of rows?"
        )
    codes = codes.compress(remains, axis=1)
    factors = []
    for (name, own_keys), found, own_codes in zip(keys.items(), labels, codes):
        own_codes[:], used = without_gaps(own_codes, 0, len(found) - 1, np.int32)
        factors.append(Levels(name, own_keys, found[used], found.delete(used)))
    return Groups(factors, codes, len(y) - codes.shape[1]), remains


def _check_labels(labels: pd.Index, keys: Sequence[str]) -> None:
    for own, key in zip(labels.levels if isinstance(labels, pd.MultiIndex) else [labels], keys):
        name = key.removeprefix(ABSORBED)
        if own.inferred_type == "string":
            check_spellings(own.tolist(), name)
        # In `unit:time` that would be meant as a slope for each unit.
        if len(keys) > 1 and own.dtype.kind == "f" and not name.startswith("C(") and (own != np.floor(own)).any():
            raise ValueError(
                f"{name!r} holds fractions, but what follows the '|' is taken as labels. For a slope in each level, "
                f"write C(factor):{name} before the '|'. If these are labels, write C({name})."
            )
