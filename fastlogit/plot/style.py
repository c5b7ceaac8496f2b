"""What every plot shares."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 1, "linestyle": "--", "zorder": 1}
_LONGEST_LABEL = 60
_WIDEST_RATIO = 1e6  # an axis of ratios ends here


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


def add_legend(ax: Axes, entries: Iterable[tuple[Any, object]], title: object = None, is_literal: bool = False) -> None:
    """It goes above the axes, where it can cover no data. The labels go through `literal`, unless they have."""
    handles, labels = zip(*entries)
    texts = [str(label) if is_literal else literal(label) for label in labels]
    legend = ax.legend(
        handles,
        ["-"] * len(texts),  # set afterwards, since some versions skip a label that starts with an underscore
        title=None if title is None else literal(title),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        borderaxespad=0,
        ncols=max(1, min(len(texts), 4, 80 // (8 + max(map(len, texts))))),
        frameon=False,
    )
    for shown, text in zip(legend.get_texts(), texts):
        shown.set_text(text)


def ratio_axis(ax: Axes, which: str, ratios: np.ndarray) -> tuple[float, float]:
    """Make "x" or "y" a logarithmic axis that spans 1 and the finite ratios. Return its ends."""
    shown = ratios[(ratios > 0) & (ratios < np.inf)].clip(1 / _WIDEST_RATIO, _WIDEST_RATIO)
    logs = np.log(np.append(shown, 1))
    margin = 0.08 * np.ptp(logs) or 1
    ends = float(np.exp(logs.min() - margin)), float(np.exp(logs.max() + margin))
    ax.set(**{f"{which}scale": "log", f"{which}lim": ends})
    axis = ax.xaxis if which == "x" else ax.yaxis
    decades = np.log10(ends[1] / ends[0])
    if decades < 1:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif decades < 3:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:.10g}"))
    axis.set_minor_locator(ticker.NullLocator())
    return ends


def side_by_side(count: int, width: float) -> np.ndarray:
    """Offsets that spread so many marks evenly over a width, so that none prints over another."""
    return width * ((np.arange(count) + 0.5) / count - 0.5)
