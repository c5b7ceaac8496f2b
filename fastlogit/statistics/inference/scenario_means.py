"""Predicted probabilities summed over rows in each of some scenarios, with their gradients in theta."""

import numpy as np

from fastlogit.data.design import Design
from fastlogit.statistics.inference.delta import Figures
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.means import Means, means_of_many_models, means_of_many_shifts, shifted_means
from fastlogit.statistics.inputs.scenarios import CONSTANT, Scenarios
from fastlogit.statistics.inputs.shard import Shard

_COPIED_VALUES = 2**21  # of the design, at a time


def shown_outputs(fit: Fit) -> list[int]:
    """The outputs in the order that a user knows: the event alone, or the classes."""
    return [0] if fit.family.has_event else fit.model.outcome.own_order


def scenario_sums(scenarios: Scenarios, theta: np.ndarray, shard: Shard, rows: np.ndarray | None = None) -> Figures:
    """Weighted sums over some `rows`, or all. The values have shape (scenarios, outputs)."""
    if rows is None and scenarios.rebuilding is None:
        return _on_design(scenarios, theta, shard, shard.design)
    rows = np.arange(shard.n_rows) if rows is None else rows
    step = int(_COPIED_VALUES / (shard.design.n_dense + shard.design.sparse_entries + 1))
    total = _on_window(scenarios, theta, shard, rows[:step])
    for first in range(step, len(rows), step):
        total = Figures(*map(np.add, total, _on_window(scenarios, theta, shard, rows[first : first + step])))
    return total


def _on_window(scenarios: Scenarios, theta: np.ndarray, shard: Shard, rows: np.ndarray) -> Figures:
    rebuilding = scenarios.rebuilding
    if rebuilding is None:
        window = shard.take(rows)
        return _on_design(scenarios, theta, window, window.design)
    without_columns = shard.made_of(Design([], shard.n_rows), shard.response, shard.details)
    window = without_columns.take(rows)
    parts = [scenarios.only(number) for number in range(scenarios.count)] if rebuilding.mixed else [scenarios]
    each = [_on_design(part, theta, window, design) for part, design in zip(parts, rebuilding.designs(shard, rows))]
    return Figures(*map(np.concatenate, zip(*each)))


def _on_design(scenarios: Scenarios, theta: np.ndarray, shard: Shard, design: Design) -> Figures:
    """`design` holds the scenarios' source columns, on the shard's rows."""
    means = _means(scenarios, theta, shard, design)
    count, n_outputs, k = means.slopes.shape
    n_intercepts = shard.family.n_intercepts
    # The chain rule: a coefficient's gradient is its multiplier times that of its source. The constant comes last.
    by_source = means.gradients[:, :, :-n_intercepts].reshape(count, n_outputs, -1, k)
    by_source = np.concatenate([by_source, means.slopes[:, :, None]], axis=2)
    by_column = np.take_along_axis(by_source, scenarios.sources[:, None, :, None], axis=2)
    by_column *= scenarios.multipliers[:, None, :, None]
    gradients = np.zeros((count, n_outputs, len(theta)))
    gradients[:, :, : by_column.shape[2] * k] = by_column.reshape(count, n_outputs, -1)
    gradients[:, :, -n_intercepts:] = means.gradients[:, :, -n_intercepts:]
    return Figures(means.values, gradients)


def _means(scenarios: Scenarios, theta: np.ndarray, shard: Shard, design: Design) -> Means:
    """In terms of the source columns' coefficients, by as few reads as the scenarios allow."""
    coef, intercepts = shard.family.split(theta)
    coef = coef[: scenarios.multipliers.shape[1]]  # without the column that stands for reference levels
    is_constant = scenarios.sources == CONSTANT
    shifts = np.where(is_constant, scenarios.multipliers, 0) @ coef

    def moved(number: int) -> np.ndarray:
        """One scenario's coefficients on the design's columns."""
        by_source = np.zeros((design.n_columns + 1, shard.family.k))
        np.add.at(by_source, scenarios.sources[number], scenarios.multipliers[number, :, None] * coef)
        return by_source[:CONSTANT].ravel()

    is_as_first = is_constant | (scenarios.multipliers == scenarios.multipliers[0])
    if is_as_first.all() and (is_constant == is_constant[0]).all():
        return means_of_many_shifts(shard, design, np.append(moved(0), intercepts), shifts)
    numbers = range(scenarios.count)
    if shard.family.k == 1:
        return means_of_many_models(shard, design, np.array([moved(number) for number in numbers]), shifts, intercepts)
    each = [shifted_means(shard, np.append(moved(number), intercepts), shifts[[number]], design) for number in numbers]
    return Means(*map(np.concatenate, zip(*each)))
