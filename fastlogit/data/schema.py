"""The columns and levels that a model was fitted on."""

import datetime
import functools
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np


@dataclass
class Schema:
    """`levels` maps the position of each categorical column to its levels, each of which is a design column."""

    names: list[Any]
    levels: dict[int, list[Any]] = field(default_factory=dict)
    empty_levels: dict[int, list[int]] = field(default_factory=dict)  # declared, but in no row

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

    def match(self, position: int, values: list[Any]) -> np.ndarray:
        """The number of each value among a column's levels, or -1 for one that the fit did not see."""
        known = self.level_numbers[position]
        numbers = np.array([known.get(value, -1) for value in values], dtype=np.int64)
        unseen = np.flatnonzero(numbers < 0).tolist()
        if not unseen or not known:
            return numbers
        kinds = {_kind(level) for level in known}
        for place in unseen:
            if _kind(values[place]) not in kinds:
                raise ValueError(
                    f"Column {self.names[position]!r} holds {values[place]!r}, but the fit saw levels of another type, "
                    f"such as {next(iter(known))!r}. Convert the column to the type that it had."
                )
        if any(isinstance(values[place], float) for place in unseen):  # one side may have been stored as float32
            coarse = {
                np.float32(level): number for level, number in known.items() if isinstance(level, float) and level % 1
            }
            numbers[unseen] = [
                coarse.get(np.float32(values[place]), -1) if isinstance(values[place], float) else -1
                for place in unseen
            ]
        return numbers

    def name_of(self, design_column: int) -> Any:
        return next(name for name, span in zip(self.names, self.spans) if design_column in span)


def _kind(value: Any) -> type:
    """Values of different kinds are never equal."""
    return next((kind for kind in (str, bytes, Number, datetime.datetime) if isinstance(value, kind)), type(value))
