"""The fitted effects of absorbed factors: their values on any rows, and as a table."""

import contextlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.vectors import recode
from fastlogit.exceptions import warn
from fastlogit.statistics.inputs.groups import Levels, find_levels
from fastlogit.statistics.inputs.reading import ABSORBED, Inputs
from fastlogit.statistics.inputs.tables import missing_rows


class Split(NamedTuple):
    """Two factors, and each of their levels' component. No row joins two components."""

    first: int
    second: int
    of_first: np.ndarray
    of_second: np.ndarray

    @property
    def n_components(self) -> int:
        return len(np.unique(self.of_second))


class FixedEffects(NamedTuple):
    factors: list[Levels]
    values: list[np.ndarray]  # one of the many sets of effects that give the same predictions
    splits: list[Split]  # of the pairs of factors that may have several components, in the formula's order
    n_separated: int  # rows that the effects alone predict perfectly

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for factor in self.factors for key in factor.keys))

    def of_codes(self, codes: np.ndarray) -> np.ndarray:
        """The sum of each row's effects. A code of -1 gives NaN."""
        total = np.zeros(codes.shape[1])
        for values, own in zip(self.values, codes):
            total += recode(own, -1, np.append(np.nan, values), 1)
        return total

    def of_rows(self, inputs: Inputs, warns: bool = False) -> np.ndarray:
        """The same for all of `inputs`. It is NaN where the fit has no estimate, and `warns` if that is a surprise."""
        known = ~missing_rows([inputs.vectors[key] for key in self.keys], len(inputs.index))
        codes = np.array([self._codes(factor, inputs, known, warns) for factor in self.factors])
        found = self.of_codes(codes)
        for split in self.splits:
            is_apart = split.of_first[codes[split.first]] != split.of_second[codes[split.second]]
            if warns and (count := np.count_nonzero(is_apart & ~np.isnan(found))):
                names = " and ".join(repr(self.factors[number].name) for number in split[:2])
                warn(
                    f"{count:,} of these rows pair levels of {names} that no chain of rows in the fit connects. The "
                    "sum of their effects cannot be estimated, so those rows have no prediction."
                )
            found[is_apart] = np.nan
        effects = np.full(len(known), np.nan)
        effects[known] = found
        return effects

    @staticmethod
    def _codes(factor: Levels, inputs: Inputs, known: np.ndarray, warns: bool) -> np.ndarray:
        codes, labels = find_levels([inputs.values(key, known) for key in factor.keys])
        places = factor.labels.get_indexer(labels)
        if warns and len(unseen := labels[(places < 0) & ~labels.isin(factor.constant)]):
            warn(
                f"{len(unseen):,} levels of {factor.name!r} were not in the fit, such as {unseen.tolist()[0]!r}. "
                f"They have no effect, so their rows have no prediction. The fit saw {factor.labels.tolist()[0]!r}."
            )
        return places[codes]

    def _anchor(self, second: int) -> Split:
        """The earlier factor with which this one shares most constants: one for each component."""
        whole = Split(0, second, *(np.zeros(len(self.values[number]), int) for number in (0, second)))
        own = [split for split in self.splits if split.second == second]
        return max([whole, *own], key=lambda split: split.n_components)

    @property
    def rank(self) -> int:
        """The number of free effects. With three or more factors it may be less, in ways that no pair shows."""
        n_shared = sum(self._anchor(second).n_components for second in range(1, len(self.factors)))
        return sum(map(len, self.values)) - n_shared

    def tables(self) -> dict[str, pd.Series]:
        """In each component, a later factor's first level is zero."""
        values = [own.copy() for own in self.values]
        orders = [_sorted_order(factor.labels) for factor in self.factors]
        for second in range(len(values) - 1, 0, -1):
            first, _, of_first, of_second = self._anchor(second)
            components, places = np.unique(of_second[orders[second]], return_index=True)
            shifts = values[second][orders[second][places]]
            values[second] -= shifts[np.searchsorted(components, of_second)]
            values[first] += shifts[np.searchsorted(components, of_first)]
        return {
            factor.name: pd.Series(own[order], _named(factor)[order], name="effect")
            for factor, own, order in zip(self.factors, values, orders)
        }


def _sorted_order(labels: pd.Index) -> np.ndarray:
    with contextlib.suppress(TypeError):  # labels of several types stay as they came
        return labels.argsort()
    return np.arange(len(labels))


def _named(factor: Levels) -> pd.Index:
    return factor.labels.set_names([key.removeprefix(ABSORBED) for key in factor.keys])
