"""The derivative of a factor's columns in one variable, row by row. Jumps do not count, and an infinite one is NaN."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fastlogit.statistics.inputs.factors import Factor, evaluate

STEP = 1e-5  # of a central difference, which is then right to about 1e-10
_AGREEMENT = 1e-3
_SHRINKAGES = (1.0, 1e-2, 1e-4, 1e-6)
_BOTH_SIDES = np.outer([0.25, 0.5, 1], [-1, 1])  # in steps


def steps_for(x: np.ndarray) -> np.ndarray:
    """They shrink near zero, where logarithms and roots bend sharply."""
    known = ~np.isnan(x)
    spread = (x.std(where=known) if known.any() else 0) or 1
    x = np.where(known, x, 0)
    return STEP * np.where(x == 0, spread, np.clip(10 * np.abs(x), 1e-4 * spread, spread))


class Slopes:
    """Arrays have shape (the factor's columns, rows). `values` are the factor's on `columns`."""

    def __init__(self, factor: Factor, columns: Mapping[str, pd.Series], values: np.ndarray, variable: str) -> None:
        factor.check_row_wise()
        self.factor = factor
        self.columns = columns
        self.values = values
        self.variable = variable
        self.x = x = columns[variable].to_numpy(np.float64)
        self.steps = steps_for(x)
        self.range = x.min(), max(x.max(), x.min() + self.steps.min())  # which splines know
        spread = values.std(axis=1, keepdims=True)
        self.typical = np.where(spread > 0, spread, 1) / (x.std() or 1)

    def find(self) -> np.ndarray:
        """The two steps differ, so that a jump or a cusp at the row itself cannot look like a line."""
        here = self.x, self.values
        ahead, behind = (_chord(here, self._moved(slice(None), share * self.steps)) for share in (1, -0.5))
        slopes = (ahead + 2 * behind) / 3
        rows = np.flatnonzero(~self._agree(ahead, behind))
        for shrinkage in _SHRINKAGES:
            if len(rows):
                slopes[:, rows] = self._from_sides(rows, shrinkage * self.steps[rows])
                rows = rows[np.isnan(slopes[:, rows]).any(axis=0)]
        return slopes

    def _from_sides(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """At a kink, the mean of the two slopes. At a jump, that of the side to which the row belongs."""
        x, values = self._moved(np.tile(rows, _BOTH_SIDES.size), np.outer(_BOTH_SIDES, steps).ravel())
        x = x.reshape(3, 2, 1, len(rows))
        values = values.reshape(-1, 3, 2, len(rows)).transpose(1, 2, 0, 3)
        near, middle, far = zip(x, values)  # from here on, the first axis is the side
        inner = _chord(near, middle)
        outer = _chord(middle, far)
        sides = np.where(self._agree(inner, outer)[:, None], 2 * inner - outer, np.nan)
        joined = self._agree(sides, _chord((self.x[rows], self.values[:, rows]), near))  # it leads to the row's value
        used = np.where(joined.any(axis=0), joined, np.isfinite(sides).all(axis=1))[:, None]
        return np.where(used, sides, 0).sum(axis=0) / used.sum(axis=0)

    def _moved(self, rows: np.ndarray | slice, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variable, which is NaN where it would leave its range, and the factor's values."""
        wanted = self.x[rows] + steps
        x = np.clip(wanted, *self.range)
        others = set(self.factor.variables) - {self.variable}
        columns = {name: self.columns[name].iloc[rows].reset_index(drop=True) for name in others}
        raw = evaluate(self.factor.expression, columns | {self.variable: pd.Series(x, copy=False)}, len(x))
        return np.where(x == wanted, x, np.nan), np.array([each.to_numpy(np.float64) for each in raw.columns.values()])

    def _agree(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        tolerance = _AGREEMENT * (np.minimum(np.abs(first), np.abs(second)) + 0.1 * self.typical)
        return (np.abs(first - second) <= tolerance).all(axis=-2)


def _chord(start: tuple[np.ndarray, np.ndarray], end: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return (end[1] - start[1]) / (end[0] - start[0])
