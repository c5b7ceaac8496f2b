"""Text that holds measurements. One stray word, or a format such as 13.99%, makes a CSV reader give numbers as text."""

import re
from collections.abc import Iterable
from typing import Any

from fastlogit.data.levels import check_spellings
from fastlogit.exceptions import warn

_MOST_LEVELS_THAT_ALWAYS_PASS = 20
_LEAST_SHARE_OF_NUMBERS = 0.8  # among the levels
_LEAST_SHARE_OF_AMOUNTS = 0.1  # among those numbers. A spreadsheet writes 12.0 as 12, and 999 with no separator
_MOST_LEVELS_TO_READ = 1000
_LEAST_WIDTH_OF_CODES = 4

_CURRENCY = r"(?:[A-Z]{0,2}[$¢£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|Rs\.?)"
_NUMBER = re.compile(
    rf"""
    '?                                                     # a spreadsheet's mark for a number kept as text
    (?P<prefix> (?: [-+\u2212\u2013(<>=≤≥~%] \s* | {_CURRENCY} \s* ){{0,3}} )
    (?P<digits> \d{{1,3}} (?: ,\d\d )* (?: [,.'\u2019\s]\d{{3}} )+ (?: [.,]\d+ )?  # in groups of thousands
              | \d+ (?: [.,]\d* )?
              | [.,]\d+ )
    (?P<exponent> [eE][-+]\d+ | (?<=[.,]\d)[eE]\d+ )?
    \s* (?P<unit> [^\d\s] \D{{0,15}} [23]? )?
    """,
    re.VERBOSE,
)
_MARKS_OF_MISSING = {"", "-", "--", ".", "?", "na", "n/a", "n.a.", "nan", "null", "\\n", "\u2013", "\u2014"}
_SPREADSHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
_HOW_TO_DECLARE = (
    "If it is a factor, declare it: astype('category') in pandas, cast(pl.Categorical) in Polars, "
    "dictionary_encode() in Arrow, or C() in a formula."
)


def check_text(levels: list[str], name: Any) -> None:
    """Refuse or doubt a column of text, which nobody declared a factor, if its levels show a misread file."""
    _check_numbers(levels, name)
    check_spellings(levels, name)
    if errors := _SPREADSHEET_ERRORS.intersection(levels):
        warn(
            f"Column {name!r} holds the spreadsheet error {min(errors)!r}, which is fitted as a level. Read it as a "
            f"missing value. {_HOW_TO_DECLARE}"
        )


def first_word(values: Iterable[Any]) -> Any:
    """The first value that spells no number, and so may be why a column was read as text. None if all do."""
    return next((value for value in values if not _NUMBER.fullmatch(str(value).strip())), None)


def numbers_and_labels_error(name: Any, labels: list[Any]) -> ValueError:
    return ValueError(
        f"Column {name!r} holds numbers in one batch and labels in another, such as "
        f"{first_word(labels) or labels[0]!r}. Give it one type in all."
    )


def _check_numbers(levels: list[str], name: Any) -> None:
    sample = levels[:: len(levels) // _MOST_LEVELS_TO_READ + 1]
    plain, amounts = _find_numbers(sample)
    n_numbers = len(plain) + len(amounts)
    mostly_numbers = len(levels) > _MOST_LEVELS_THAT_ALWAYS_PASS and n_numbers >= _LEAST_SHARE_OF_NUMBERS * len(sample)
    if mostly_numbers and len(amounts) >= _LEAST_SHARE_OF_AMOUNTS * n_numbers:
        word = first_word(levels)
        and_word = "" if word is None else f", and also {word!r}"
        raise ValueError(
            f"Column {name!r} is text, so each of its {len(levels):,} values would be a level, but it holds amounts "
            f"such as {amounts[len(amounts) // 2]!r}{and_word}. Convert it to numbers. {_HOW_TO_DECLARE}"
        )
    if n_numbers < 2 or _are_codes(plain):
        return
    # Whole numbers may be codes, so they pass. But what made them text may show that they were meant as numbers.
    if mostly_numbers:
        strays = [level for level in levels if not level.isdecimal()]
    else:
        strays = _strays_among_few(sample, {*plain, *amounts})
    if strays:
        warn(
            f"Column {name!r} holds numbers, but as text, perhaps because of {strays[0]!r}. Each of its "
            f"{len(levels):,} values is fitted as a level. If it is a measurement, convert it to numbers. "
            f"{_HOW_TO_DECLARE}"
        )


def _find_numbers(levels: list[str]) -> tuple[list[str], list[str]]:
    """Those of plain digits, and the amounts: numbers with a decimal mark, a separator, a sign or a unit."""
    plain = []
    amounts = []
    by_unit: dict[str, list[str]] = {}
    for level in levels:
        found = _NUMBER.fullmatch(level.strip())
        if found is None:
            continue
        if found["prefix"] or found["exponent"] or not found["digits"].isdecimal():
            amounts.append(level)
        elif found["unit"]:
            by_unit.setdefault(found["unit"], []).append(level)
        else:
            plain.append(level)
    # A measurement has one unit. Letters that vary, as in the seats 12A and 12B, belong to codes.
    return plain, amounts + max(by_unit.values(), key=len, default=[])


def _are_codes(plain: list[str]) -> bool:
    """No measurement is written with leading zeros, and few have many digits that never vary in number."""
    digits = [level.strip() for level in plain]
    widths = set(map(len, digits))
    has_leading_zero = any(len(each) > 1 and each.startswith("0") for each in digits)
    return has_leading_zero or (len(widths) == 1 and min(widths) >= _LEAST_WIDTH_OF_CODES)


def _strays_among_few(levels: list[str], numbers: set[str]) -> list[str]:
    """A few numbers and a word make a good factor, unless the word is a mark for a missing value."""
    words = [level for level in levels if level not in numbers]
    if not all(word.strip().lower() in _MARKS_OF_MISSING for word in words):
        return []
    return words or [level for level in levels if level != level.strip() and level.strip().isdecimal()]
