"""The values of one variable at which a curve is drawn, and where the training rows lie among them."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from fastlogit.plot.style import literal
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.gaps import gaps_in
from fastlogit.statistics.inputs.tables import find_labels, plain, select
from fastlogit.statistics.inputs.variables import labelling_factor, resolve, values_of, variable_names

_POINTS = 120
_SQUEEZED = 0.15  # of the axis, if half the rows lie within it
_MOST_LEVEL_LABELS = 40
_MOST_CURVES = 10


class Grid(NamedTuple):
    variable: str
    values: list[Any]
    positions: np.ndarray  # of the values on the axis
    observed: np.ndarray  # the position of each of the training rows that is `known`
    known: np.ndarray  # the rows that have the variable; a term may have filled in the others
    has_levels: bool = False
    is_logarithmic: bool = False

    def nudged(self, positions: np.ndarray, share: float) -> np.ndarray:
        """Moved by a share of the axis."""
        first, last = self.positions[[0, -1]]
        return positions * (last / first) ** share if self.is_logarithmic else positions + share * (last - first)

    def label_axis(self, ax: Axes) -> None:
        ax.set_xlabel(literal(self.variable))
        if self.is_logarithmic:
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        if self.has_levels:
            every = -(-len(self.values) // _MOST_LEVEL_LABELS)
            names = [literal(level) for level in self.values[::every]]
            is_crowded = sum(len(name) + 1 for name in names) > 60
            ax.set_xticks(self.positions[::every], names, rotation=90 if is_crowded else 0)
            ax.set_xlim(-0.5, len(self.values) - 0.5)


def grid_for(fit: Fit, name: str | None) -> Grid:
    """A flag has two levels, and a skewed positive number is spaced evenly on a logarithmic scale."""
    encoder = fit.model.encoder
    variable = _variable_meant(fit, name)
    series = values_of(encoder, fit.shard, variable)
    known = ~gaps_in(series)
    series = plain(select(series, known))
    factor = labelling_factor(encoder, variable)
    if factor is not None or series.dtype.kind not in "iuf":
        coded = find_labels(series, fit.shard.n_threads)
        levels = coded.levels_present(variable) if factor is None else factor.levels
        codes = coded.codes_among(levels, fit.shard.n_threads)
        return Grid(variable, levels, np.arange(len(levels)), codes, known, has_levels=True)
    observed = series.to_numpy(np.float64)
    if ((observed == 0) | (observed == 1)).all():
        return Grid(variable, [0, 1], np.arange(2), observed.astype(np.int32), known, has_levels=True)
    is_logarithmic = _is_squeezed(observed)
    spaced = np.geomspace if is_logarithmic else np.linspace
    positions = spaced(observed.min(), observed.max(), _POINTS)
    return Grid(variable, positions.tolist(), positions, observed, known, is_logarithmic=is_logarithmic)


def _variable_meant(fit: Fit, name: str | None) -> str:
    """A term such as `np.log(x)` stands for its variable. The default is the model's first."""
    encoder = fit.model.encoder
    names = variable_names(encoder)
    if name is None and not names:
        raise ValueError("The model has no variable to plot.")
    variable = names[0] if name is None else resolve(encoder, name)
    if variable in names:
        return variable
    assert isinstance(encoder, FormulaEncoder)
    used = encoder.factors[variable].variables
    if len(used) != 1:
        raise ValueError(f"{variable!r} is not among the model's variables: {names[:30]}.")
    return used[0]


def _is_squeezed(x: np.ndarray) -> bool:
    """Whether most rows would lie against the left edge of a linear axis, and a logarithmic one is possible."""
    lowest = x.min()
    return bool(lowest > 0 and x.max() > 10 * lowest and np.median(x) - lowest < _SQUEEZED * (x.max() - lowest))


def combinations(choices: dict[str, list[Any]]) -> dict[str, dict[str, Any]]:
    """Each combination of the values in `at`, which gets a curve, under its name in the legend."""
    count = math.prod(map(len, choices.values()))
    if count > _MOST_CURVES:
        raise ValueError(f"at asks for {count:,} curves. Ask for between 1 and {_MOST_CURVES}.")
    settings = [dict(zip(choices, values)) for values in itertools.product(*choices.values())]
    found = {", ".join(f"{name} = {value}" for name, value in setting.items()): setting for setting in settings}
    if len(found) < count:
        raise ValueError("at lists a value twice.")
    return found
