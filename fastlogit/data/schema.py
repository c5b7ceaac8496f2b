"""The columns and levels that a model was fitted on."""

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastlogit.data.amounts import check_text, numbers_and_labels_error
from fastlogit.data.levels import Spellings, joint_levels


@dataclass
class Schema:
    """`levels` maps the position of each categorical column to its levels, each of which is a design column.

    The level of missing values is None, and comes last.
    """

    names: list[Any]
    levels: dict[int, list[Any]] = field(default_factory=dict)
    empty_levels: dict[int, list[int]] = field(default_factory=dict)  # declared, but in no row
    text_columns: frozenset[int] = field(default=frozenset(), compare=False)  # factors that nobody declared
    flagged: list[int] = field(default_factory=list)  # design columns whose indicators of gaps follow all the others
    blank_columns: frozenset[int] = frozenset()  # with no value in this batch, so that their type is not known

    def design_names(self) -> list[str]:
        names = []
        for position, name in enumerate(self.names):
            if position in self.levels:
                missing = "<missing>" if "missing" in self.levels[position] else "missing"
                names += [f"{name}[{missing if level is None else level}]" for level in self.levels[position]]
            else:
                names.append(str(name))
        return with_indicator_names(names, self.flagged)

    @functools.cached_property
    def n_columns(self) -> int:
        """Of the design."""
        return sum(map(len, self.spans)) + len(self.flagged)

    @functools.cached_property
    def first_columns(self) -> list[int]:
        """The first design column of each of the table's columns, and then each indicator's."""
        return [span.start for span in self.spans] + list(range(self.n_columns - len(self.flagged), self.n_columns))

    @functools.cached_property
    def numeric_positions(self) -> list[int]:
        return [position for position in range(len(self.names)) if position not in self.levels]

    @functools.cached_property
    def indicator_numbers(self) -> dict[int, int]:
        """For each design column that has an indicator, which one it is."""
        return {column: number for number, column in enumerate(self.flagged)}

    @functools.cached_property
    def spans(self) -> list[range]:
        """The design columns of each of the table's columns."""
        spans = []
        first = 0
        for position in range(len(self.names)):
            spans.append(range(first, first + (len(self.levels[position]) if position in self.levels else 1)))
            first = spans[-1].stop
        return spans

    @functools.cached_property
    def level_numbers(self) -> dict[int, dict[Any, int]]:
        """For each categorical column, the number of each level that the fit saw."""
        numbers = {position: {level: i for i, level in enumerate(levels)} for position, levels in self.levels.items()}
        for position, empty in self.empty_levels.items():
            for number in empty:
                del numbers[position][self.levels[position][number]]
        return numbers

    def check_levels(self) -> None:
        """Refuse text whose levels show that a file was misread."""
        for position in sorted(self.text_columns):
            check_text([level for level in self.levels[position] if level is not None], self.names[position])

    @functools.cached_property
    def _spellings(self) -> dict[int, Spellings]:
        """Filled as columns show a new level, since most never do."""
        return {}

    def match(self, position: int, values: list[Any], allow_unseen: bool) -> np.ndarray:
        """The number of each value among a column's levels, or -1 for one that the fit did not see."""
        known = self.level_numbers[position]
        if len(values) == len(known) and values == self.levels[position]:  # as a categorical's usually are
            return np.arange(len(values))
        numbers = np.fromiter(map(known.get, values, itertools.repeat(-1)), np.int64, len(values))
        floats = [place for place in np.flatnonzero(numbers < 0).tolist() if isinstance(values[place], float)]
        if floats:  # one side may have been stored as float32
            coarse = {
                np.float32(level): number for level, number in known.items() if isinstance(level, float) and level % 1
            }
            numbers[floats] = [coarse.get(np.float32(values[place]), -1) for place in floats]
        if unseen := [values[place] for place in np.flatnonzero(numbers < 0).tolist()]:
            if position not in self._spellings:
                self._spellings[position] = Spellings(self.names[position], known)
            if not allow_unseen:
                self._spellings[position].refuse(unseen)
            self._spellings[position].accept(unseen)
        return numbers

    def name_of(self, design_column: int) -> Any:
        return next(name for name, span in zip(self.names, self.spans) if design_column in span)

    def union(self, later: "Schema") -> "Schema":
        """The schema of this batch's rows and a later one's together."""
        if self.names != later.names:
            pairs = itertools.zip_longest(later.names, self.names)
            found, expected = next(pair for pair in pairs if pair[0] != pair[1])
            raise ValueError(
                f"Every batch must have the same columns in the same order, but one has {found!r} where an earlier "
                f"one has {expected!r}."
            )
        if self.blank_columns or later.blank_columns:
            joint = self._typed_like(later).union(later._typed_like(self))
            return replace(joint, blank_columns=self.blank_columns & later.blank_columns)
        if mixed := self.levels.keys() ^ later.levels.keys():
            position = min(mixed)
            raise numbers_and_labels_error(self.names[position], (self.levels | later.levels)[position])
        if self == later:
            return self
        joint = Schema(self.names, text_columns=self.text_columns & later.text_columns)
        for position, own in self.levels.items():
            both = own, later.levels[position]
            first, second = ([level for level in each if level is not None] for each in both)
            levels = joint_levels(first, second, self.names[position])
            if any(None in each[-1:] for each in both):
                levels = [*levels, None]
            joint.levels[position] = levels
            present = self.level_numbers[position].keys() | later.level_numbers[position].keys()
            if len(present) < len(levels):
                joint.empty_levels[position] = [number for number, level in enumerate(levels) if level not in present]
        return joint

    def _typed_like(self, other: "Schema") -> "Schema":
        """Each blank column as a factor if it is one in the `other` schema, and else as numbers."""
        levels = {position: own for position, own in self.levels.items() if position not in self.blank_columns}
        factors = self.blank_columns & other.levels.keys()
        factors |= self.blank_columns & other.blank_columns & self.levels.keys()
        levels |= {position: [None] for position in factors}
        text_columns = (self.text_columns - self.blank_columns) | factors
        return Schema(self.names, dict(sorted(levels.items())), self.empty_levels, text_columns)


def with_indicator_names(names: list[str], flagged: list[int]) -> list[str]:
    """The names of the design columns, and then those of the indicators of their gaps."""
    return names + [f"{names[column]}[missing]" for column in flagged]
