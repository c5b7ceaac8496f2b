"""Coefficients along a path of penalties."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from fastlogit.plot.style import GUIDE, add_legend, axes_or_new
from fastlogit.solving.path import Path

_MOST_LINES = 2000


def path(result: Path, top: int = 8, ax: Axes | None = None) -> Axes:
    """Each coefficient against C, along a path of penalties.

    Parameters
    ----------
    result : Path
        What `fastlogit.path` returned.
    top : int, default 8
        So many coefficients, the first to leave zero, are coloured and named. The rest are grey.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import fastlogit
    >>> X = [[0, 1], [1, 0], [2, 2], [3, 1], [4, 0], [5, 2]]
    >>> fastlogit.plot.path(fastlogit.path(X, [0, 1, 0, 1, 0, 1])).get_ylabel()
    'coefficient'
    """
    if not isinstance(result, Path):
        raise TypeError(f"plot.path takes the result of fastlogit.path; got {type(result).__name__}.")
    order = [place for place in np.argsort(result.Cs) if np.isfinite(result.Cs[place])]
    if not order:
        raise ValueError("The path has no finite C to draw.")
    Cs = result.Cs[order]
    coefs = result.coefs[order].reshape(len(order), -1)
    moving = np.flatnonzero(coefs.any(axis=0))
    ranked = moving[np.lexsort((-np.abs(coefs[-1, moving]), (coefs[:, moving] != 0).argmax(axis=0)))]
    ax = axes_or_new(ax, (7.5, 4.8))
    ax.axhline(0, **GUIDE)
    others = [np.column_stack([Cs, coefs[:, j]]) for j in ranked[top:_MOST_LINES]]
    ax.add_collection(LineCollection(others, colors="0.8", linewidths=0.6, zorder=0))
    named = [(ax.plot(Cs, coefs[:, j], marker="." if len(Cs) < 20 else "")[0], _name(result, j)) for j in ranked[:top]]
    if named:
        add_legend(ax, named)
    ax.set(xscale="log", xlabel="C (the penalty weakens to the right)", ylabel="coefficient")
    ax.autoscale_view()
    return ax


def _name(result: Path, place: int) -> str:
    code, column = divmod(int(place), result.coefs.shape[-1])
    name = f"x{column}" if result.names is None else result.names[column]
    return name if result.coefs.ndim == 2 else f"{name}, class {code}"
