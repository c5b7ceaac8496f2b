"""The columns and levels that a model was fitted on."""

import functools
from dataclasses import dataclass, field
from typing import Any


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

    def name_of(self, design_column: int) -> Any:
        return next(name for name, span in zip(self.names, self.spans) if design_column in span)
