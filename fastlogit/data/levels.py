"""A factor's levels: their order, in one table and across batches, and those that differ only in their spelling."""

import datetime
import unicodedata
from collections.abc import Callable, Collection, Iterable
from numbers import Number
from typing import Any, NoReturn

from fastlogit.exceptions import warn

_MOST_LEVELS_TO_COMPARE_CASE = 1000  # more are identifiers, in which case matters


def is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def sort_levels(values: list[Any], name: Any) -> list[Any]:
    """The order of levels that have no declared one. Spaces around text do not change it."""
    try:
        levels = sorted(values)
    except TypeError:
        raise mixed_types_error(values, name) from None
    if levels and isinstance(levels[0], str) and _any_padded(values):
        levels.sort(key=str.strip)
    return levels


def _any_padded(levels: list[str]) -> bool:
    return list(map(str.strip, levels)) != levels


def mixed_types_error(values: Iterable[Any], name: Any) -> ValueError:
    examples: dict[type, Any] = {}
    for value in values:
        examples.setdefault(type(value), value)
    shown = " and ".join(f"{value!r:.40} ({kind.__name__})" for kind, value in examples.items())
    verb = "mixes" if len(examples) > 1 else "holds"
    return ValueError(f"Column {name!r} {verb} values such as {shown}. Make it all text or all numbers.")


def joint_levels(
    first: list[Any], second: list[Any], name: Any, ranked: tuple[bool, bool] = (False, False)
) -> list[Any]:
    """The levels of two batches. `ranked` says of each list whether it runs from low to high, which must then hold."""
    levels = _union(first, second, name)
    rankings = [own for own, is_ranked in zip((first, second), ranked) if is_ranked]
    if rankings and not (levels in rankings and all(_follows(own, levels) for own in rankings)):
        raise ValueError(
            f"{name!r} is ordered, but batches declare different orders: {first[:10]} and {second[:10]}. "
            "Give every batch the same categories."
        )
    return levels


def _union(first: list[Any], second: list[Any], name: Any) -> list[Any]:
    """A list that has every level keeps its order. Sorted lists stay sorted, and others grow at the end."""
    known = set(first)
    new = [level for level in second if level not in known]
    if not new:
        return first
    if len(first) + len(new) == len(second):
        return second
    if isinstance(first[0], str) != isinstance(new[0], str):
        raise ValueError(
            f"Column {name!r} has levels such as {first[0]!r} in one batch and {new[0]!r} in a later one. Make them "
            "all text or all numbers."
        )
    if _is_sorted(first) and _is_sorted(second):
        return sort_levels(first + new, name)
    return first + new


def _is_sorted(levels: list[Any]) -> bool:
    try:
        return sort_levels(levels, None) == levels
    except ValueError:
        return False


def _follows(some: list[Any], levels: list[Any]) -> bool:
    rest = iter(levels)
    return all(level in rest for level in some)


def _without_case(text: str) -> str:
    """An accented letter can be stored in two ways, which look the same and are treated like case."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def check_spellings(levels: list[str], name: Any, advice: str = "make the column categorical") -> None:
    """For text that nobody declared a factor. A level that was typed in two ways would get two estimates."""
    if _any_padded(levels) and (twins := _find_twins(levels, str.strip)):
        raise ValueError(
            f"Column {name!r} holds both {twins[0]!r} and {twins[1]!r}, which differ only in the spaces around them. "
            f"Strip the spaces, or {advice} if these are different."
        )
    if len(levels) <= _MOST_LEVELS_TO_COMPARE_CASE and (twins := _find_twins(levels, _without_case)):
        warn(
            f"Column {name!r} holds both {twins[0]!r} and {twins[1]!r}, which are fitted apart. Spell them alike, "
            f"or {advice} if they are different."
        )


def _find_twins(levels: list[str], simplify: Callable[[str], str]) -> tuple[str, str] | None:
    earlier: dict[str, str] = {}
    for level in levels:
        simplified = simplify(level)
        if simplified and earlier.setdefault(simplified, level) != level:
            return earlier[simplified], level
    return None


class Spellings:
    """The levels that a fit saw, to tell a new level from a known one that is written differently."""

    def __init__(self, name: Any, levels: Collection[Any]) -> None:
        self._name = name
        levels = [level for level in levels if level is not None]
        self._example = next(iter(levels), None)
        self._types = set(map(_broad_type, set(map(type, levels))))
        text = [level for level in levels if isinstance(level, str)]
        self._by_stripped = dict(zip(map(str.strip, text), text))
        self._by_caseless = dict(zip(map(_without_case, text), text))

    def refuse(self, unseen: list[Any]) -> NoReturn:
        """For a model that has no estimate for a new level."""
        self._refuse_known(unseen)
        known = self._in_another_case(unseen[0])
        found = "a missing value (NaN or None)" if unseen[0] is None else f"the level {unseen[0]!r}"
        advice = "The model takes no new levels there." if known is None else f"It saw {known!r}."
        raise ValueError(f"Column {self._name!r} has {found}, which the fit did not see. {advice}")

    def accept(self, unseen: list[Any]) -> None:
        """For a model that has one. Still refuse a value that must be a known level, and warn of one that may be."""
        self._refuse_known(unseen)
        for value in unseen:
            if (known := self._in_another_case(value)) is not None:
                warn(
                    f"Column {self._name!r} holds {value!r}, which is taken for a new level, although the fit saw "
                    f"{known!r}. If they are one level, write it with the same letters and case."
                )
                return

    def _in_another_case(self, value: Any) -> str | None:
        return self._by_caseless.get(_without_case(value)) if isinstance(value, str) else None

    def _refuse_known(self, unseen: list[Any]) -> None:
        for value in unseen:
            if value is not None and self._types and _broad_type(type(value)) not in self._types:
                raise ValueError(
                    f"Column {self._name!r} holds {value!r}, but the fit saw levels of another type, such as "
                    f"{self._example!r}. Convert the column to the type that it had."
                )
            if isinstance(value, str) and value.strip() in self._by_stripped:
                raise ValueError(
                    f"Column {self._name!r} holds {value!r}, where the fit saw {self._by_stripped[value.strip()]!r}. "
                    "They differ only in the spaces around them. Write the level as it was in the fit."
                )


def _broad_type(kind: type) -> type:
    """Values of different broad types are never equal."""
    return next((broad for broad in (str, bytes, Number, datetime.datetime) if issubclass(kind, broad)), kind)
