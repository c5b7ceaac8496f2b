"""A page of tables and notes, as text and as HTML."""

import html
import textwrap
from typing import NamedTuple

_LEFT = ' style="text-align: left"'


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]

    def as_text(self) -> str:
        lines = [self.header, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines))
        laid_out = ("  ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]).rstrip() for line in lines)
        return "\n".join(filter(None, [self.caption, *laid_out]))

    def as_html(self) -> str:
        header = _tag("tr", "".join(_element("th", cell) for cell in self.header))
        body = "".join(_html_row(row) for row in self.rows)
        return _tag("table", _element("caption", self.caption) + _tag("thead", header) + _tag("tbody", body))


class Facts(NamedTuple):
    pairs: list[tuple[str, str]]  # a name and its value

    def as_text(self) -> str:
        width = max(len(name) for name, _ in self.pairs) + 2
        return "\n".join(f"{name + ':':<{width}}{value}" for name, value in self.pairs)

    def as_html(self) -> str:
        return _tag("table", "".join(_html_row(pair, _LEFT) for pair in self.pairs))


def _tag(name: str, inner: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{inner}</{name}>"


def _element(name: str, content: str, attributes: str = "") -> str:
    # Notebooks would read text between dollar signs as mathematics, unless they lie in different elements.
    return _tag(name, html.escape(content).replace("$", "<span>$</span>"), attributes)


def _html_row(cells: list[str] | tuple[str, str], attributes: str = "") -> str:
    others = "".join(_element("td", cell, attributes) for cell in cells[1:])
    return _tag("tr", _element("th", cells[0], _LEFT) + others)


class Summary(str):
    """The summary's text, which a notebook shows as HTML."""

    _html: str

    def as_text(self) -> str:
        """The summary as plain text.

        Returns
        -------
        str
        """
        return str.__str__(self)

    def as_html(self) -> str:
        """The summary as HTML, with names and levels escaped.

        Returns
        -------
        str
        """
        return self._html

    __repr__ = as_text
    _repr_html_ = as_html


def page(title: str, blocks: list[Facts | Table], notes: list[str]) -> Summary:
    wrapped = [textwrap.fill(note, 110, break_on_hyphens=False, break_long_words=False) for note in notes]
    found = Summary("\n\n".join([title, *(block.as_text() for block in blocks), *wrapped]))
    parts = [_element("h4", title), *(block.as_html() for block in blocks), *(_element("p", note) for note in notes)]
    found._html = _tag("div", "\n".join(parts))
    return found
