"""Which parameters have no finite estimate.

Far enough along a separating direction, the rows that it fits perfectly have no curvature left. What remains is
the limiting model, and a parameter is finite exactly if no flat direction of that model changes it.
"""

from typing import NamedTuple

import numpy as np

from fastlogit.statistics.fitting.likelihood import Curvature, Likelihood, to_basis
from fastlogit.statistics.fitting.newton import Summit, climb

_MOST_PUSHES, _MOST_DOUBLINGS = 6, 60
_LEAST_COSINE = 1e-7  # between a parameter and the flat directions; any less is rounding error


class Separation(NamedTuple):
    signs: np.ndarray  # for each parameter: 1 or -1 if it runs to infinity, or else 0
    direction: np.ndarray  # the part of theta that would grow for ever


def hurry_if_complete(likelihood: Likelihood, theta: np.ndarray) -> np.ndarray:
    """If theta already has every row on its own side, doubling it is far cheaper than Newton's steps."""
    if likelihood.rows.moves(theta, theta).harmful > 0:
        return theta
    loss = likelihood.evaluate(theta)[0]
    for _ in range(_MOST_DOUBLINGS):
        doubled = likelihood.evaluate(2 * theta)[0]
        if not doubled < loss or loss < 1e-60 * likelihood.problem.mean_weight:
            break
        theta, loss = 2 * theta, doubled
    return theta


def find_limit(likelihood: Likelihood, summit: Summit, design: Curvature) -> tuple[Summit, Separation]:
    """Push on along the flat directions until no more appear. `design` is `likelihood.measure_design()`."""
    for _ in range(_MOST_PUSHES):
        n_lost = len(summit.curvature.lost)
        if not summit.curvature.root.size or (further := _push(likelihood, summit, design)) is None:
            break
        summit = climb(likelihood, further)
        if likelihood.nearly_flat(summit.curvature).shape[1] == n_lost:
            break
    return summit, _describe(likelihood, summit.theta, summit.curvature.flat, design)


def _push(likelihood: Likelihood, summit: Summit, design: Curvature) -> np.ndarray | None:
    """Twice as far out, if that costs nothing. Faint directions go too: one that went flat early can hold them back."""
    theta, here, _ = summit
    for flat in likelihood.nearly_flat(here), here.flat:
        further = theta + _describe(likelihood, theta, flat, design).direction
        if likelihood.evaluate(further)[0] <= here.loss + likelihood.loss_noise(further, here.loss):
            return further
    return None


def _describe(likelihood: Likelihood, theta: np.ndarray, flat: np.ndarray, design: Curvature) -> Separation:
    """Lengths and angles are those of the directions' effects on the rows, so the columns' units do not matter."""
    both = to_basis(likelihood.family, design.basis, np.column_stack([flat, theta]))
    whitened = design.scaled_root.T @ (design.matrix @ both)
    axes = np.linalg.qr(whitened[:, :-1])[0]
    flat = design.root @ axes
    infinite = np.linalg.norm(flat, axis=1) > _LEAST_COSINE * np.linalg.norm(design.root, axis=1)
    direction = np.where(infinite, flat @ (whitened[:, -1] @ axes), 0.0)
    return Separation(np.where(direction < 0, -1, 1) * infinite, direction)
