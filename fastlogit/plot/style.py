"""What every plot shares."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 1, "linestyle": "--", "zorder": 1}
_LONGEST_LABEL = 60


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt  # a caller who brings axes may not want pyplot's global state

        ax = plt.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    """A user's text, which Matplotlib would read as mathematics between dollar signs."""
    text = str(text)
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[1 - _LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def add_legend(ax: Axes, entries: Iterable[tuple[Any, object]], title: object = None) -> None:
    """It goes above the axes, where it can cover no data."""
    handles, labels = zip(*entries)
    legend = ax.legend(
        handles,
        ["-"] * len(labels),  # set afterwards, since some versions skip a label that starts with an underscore
        title=None if title is None else literal(title),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        borderaxespad=0,
        ncols=max(1, min(len(labels), 4, 80 // (8 + max(len(literal(label)) for label in labels)))),
        frameon=False,
    )
    for text, label in zip(legend.get_texts(), labels):
        text.set_text(literal(label))
