"""What the plots of probabilities share: the classes shown, their name, and observed rates in groups."""

import numpy as np
from matplotlib.axes import Axes

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.reports.binning import Bins


def shown_classes(fit: Fit) -> list[int]:
    """The engine's numbers for the classes that get a curve."""
    return [1] if fit.family.has_event else fit.model.outcome.own_order


def probability_label(fit: Fit) -> str:
    outcome = fit.model.outcome
    if fit.family.has_event and outcome.classes:
        return f"{outcome.name} = {outcome.classes[1]}"
    return outcome.name


def draw_rates(ax: Axes, bins: Bins, z: float, color: str, filled: bool = True) -> object:
    low, high = bins.limits(z)
    reach = np.maximum([bins.rate - low, high - bins.rate], 0)
    face = color if filled else "white"
    return ax.errorbar(bins.position, bins.rate, reach, fmt="o", color=color, mfc=face, ms=4.5, elinewidth=1, zorder=3)
