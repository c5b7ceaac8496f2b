"""Single steps along the search's own Newton direction."""

import math
from typing import TYPE_CHECKING, NamedTuple

from fastlogit.objective.problem import Point

if TYPE_CHECKING:
    from fastlogit.optimize.search import Search

_MOST_PROBES = 60


class _Probe(NamedTuple):
    length: float
    rise: float
    slope: float
    point: Point


def newton_cg(search: "Search") -> None:
    # Far from the optimum the quadratic model is poor, and solving it closely is a waste, until iterations run short.
    loosest = 0.3 if len(search.history.records) < 0.35 * search.settings.max_iter else 0.01
    search.solve_for_step(min(max(0.5 * math.sqrt(search.decrement), 0.03), loosest))
    line_search(search)


def line_search(search: "Search") -> None:
    """Take the search's own Newton step, at a length at which it helps.

    This serves L1 penalties and bounds, problems so small that SciPy's overhead would dominate, and the last
    digits, where the objective's rounding error hides progress but its slope still shows it.
    """
    problem, origin, step = search.problem, search.point, search.step
    penalty = problem.penalty

    def probe(length: float) -> _Probe:
        theta = step.target if length == 1 else penalty.clip(origin.theta + length * step.direction)
        point = problem.evaluate(theta)
        slope = float(point.gradient @ step.direction) + penalty.absolute_change(origin.theta, theta) / length
        return _Probe(length, point.value - origin.value, slope, point)

    short = start = _Probe(0.0, 0.0, -(step.gain + 0.5 * step.decrement), origin)
    trial = long = probe(1.0)
    for _ in range(_MOST_PROBES):
        fell = trial.rise <= 1e-4 * trial.length * start.slope
        hidden = max(trial.rise, -0.01 * start.slope) <= 1e-9 * origin.value and trial.slope <= -0.5 * start.slope
        if not (fell or hidden):
            long = trial
        elif trial.length == 1 or trial.slope > 0.9 * start.slope or -start.slope < 1e-14 * origin.value:
            short = trial
            break
        else:
            short = trial  # no curvature yet: what stopped the long step is a wall further on, such as an outlier
        length = _between(short, long)
        if not short.length < length < long.length:
            break
        trial = probe(length)
    if short.length == 1 and search.ladder.is_tiny and penalty.smooth and search.decrement > 0.1:
        # Curvature falls as rows leave the boundary, so early steps are short. A probe costs less than a matrix.
        steepness = min(short.slope / start.slope, 0.4)
        if steepness > 0.1 and (further := probe(1 + 2.5 * steepness)).rise < short.rise:
            short = further
    if short is not start:
        search.advance(short.point)


def _between(short: _Probe, long: _Probe) -> float:
    """Where the two tangents cross: the middle for a parabola, and the very corner for a hinge."""
    width = long.length - short.length
    if long.rise == math.inf or long.slope <= short.slope:
        return short.length + (0.01 if long.rise == math.inf else 0.5) * width
    share = (long.slope - (long.rise - short.rise) / width) / (long.slope - short.slope)
    return short.length + min(max(share, 1e-12), 0.8) * width
