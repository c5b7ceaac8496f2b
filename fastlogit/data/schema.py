"""The columns and levels that a model was fitted on."""

import functools
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlogit.data.amounts import check_text, numbers_and_labels_error
from fastlogit.data.levels import Spellings, joint_levels


@dataclass
class Schema:
    """`levels` maps the position of each categorical column to its levels, each of which is a design column."""

    names: list[Any]
    levels: dict[int, list[Any]] = field(default_factory=dict)
    empty_levels: dict[int, list[int]] = field(default_factory=dict)  # declared, but in no row
    text_columns: frozenset[int] = field(default=frozenset(), compare=False)  # factors that nobody declared

    def design_names(self) -> list[str]:
        return [
            label
            for position, name in enumerate(self.names)
            for label in (
                [f"{name}[{level}]" for level in self.levels[position]] if position in self.levels else [str(name)]
            )
        ]

    @functools.cached_property
    def spans(self) -> list[range]:
        """The design columns of each of the table's columns."""
        spans, first = [], 0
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
            check_text(self.levels[position], self.names[position])

    @functools.cached_property
    def _spellings(self) -> dict[int, Spellings]:
        """Filled as columns show a new level, since most never do."""
        return {}

    def match(self, position: int, values: list[Any], allow_unseen: bool) -> np.ndarray:
        """The number of each value among a column's levels, or -1 for one that the fit did not see."""
        known = self.level_numbers[position]
        numbers = np.array([known.get(value, -1) for value in values], dtype=np.int64)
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
        if mixed := self.levels.keys() ^ later.levels.keys():
            position = min(mixed)
            raise numbers_and_labels_error(self.names[position], (self.levels | later.levels)[position])
        if self == later:
            return self
        joint = Schema(self.names, text_columns=self.text_columns & later.text_columns)
        for position, own in self.levels.items():
            levels = joint_levels(own, later.levels[position], self.names[position])
            joint.levels[position] = levels
            present = self.level_numbers[position].keys() | later.level_numbers[position].keys()
            if len(present) < len(levels):
                joint.empty_levels[position] = [number for number, level in enumerate(levels) if level not in present]
        return joint
