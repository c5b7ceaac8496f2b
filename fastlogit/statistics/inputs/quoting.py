"""Any column's name as a plain identifier, so that neither `formulaic`'s parser nor Python's can misread it."""

import ast
import keyword
import re
from collections.abc import Collection

from fastlogit.parser_lock import parser_lock

_ALIAS = re.compile(r"_quoted_([0-9a-f]*)_")
_PIECE = re.compile(
    r"""
    (?P<prefix>\b[rfbRFB]{1,2})?(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    | `(?P<quoted>[^`]*)`
    | (?<![\w.])(?P<word>[^\W\d][\w.]*)(?P<call>\()?
    """,
    re.VERBOSE,
)
_BRACKET = re.compile(r"[][(){}`]")


def alias(name: str) -> str:
    """Names outside ASCII need one too, since Python would read a micro sign as a Greek mu."""
    if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return name
    return f"_quoted_{name.encode().hex()}_"


def real_name(identifier: str) -> str:
    """The inverse of `alias`."""
    found = _ALIAS.fullmatch(identifier)
    return bytes.fromhex(found[1]).decode() if found else identifier


def with_aliases(formula: str, columns: Collection[str]) -> str:
    """Replace each name in backticks, and each bare one of `columns` that has dots or letters outside ASCII."""

    def replace(piece: re.Match[str]) -> str:
        if piece["quoted"] is not None:
            return alias(piece["quoted"])
        if piece["text"]:
            return piece[0] if "f" in (piece["prefix"] or "").lower() else _without_brackets(piece[0])
        parts = piece["word"].split(".")
        for length in range(len(parts) - bool(piece["call"]), 0, -1):  # what follows a name may be its method
            name = ".".join(parts[:length])
            if name in columns and not keyword.iskeyword(name):
                return alias(name) + piece[0][len(name) :]
        return piece[0]

    return _PIECE.sub(replace, formula)


def _without_brackets(literal: str) -> str:
    """`formulaic` counts the brackets inside strings too, and so would trip on a level such as '[0, 5)'."""
    if not _BRACKET.search(literal):
        return literal
    with parser_lock():
        text = repr(ast.literal_eval(literal))
    return _BRACKET.sub(lambda bracket: f"\\x{ord(bracket[0]):02x}", text)


def with_names(code: str) -> str:
    """Code with aliases, as a user would write it."""

    def replace(found: re.Match[str]) -> str:
        name = real_name(found[0])
        return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"

    return _ALIAS.sub(replace, code)
