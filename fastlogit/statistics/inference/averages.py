"""Standardised risks: predictions averaged over the training rows with some variables set, and comparisons of them.

The rows are taken as fixed, so the standard errors come from the coefficients' covariance alone.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special
from pandas.api.types import is_list_like

from fastlogit.statistics.inference import subgroups
from fastlogit.statistics.inference.delta import Figures, errors_of_changes, estimates_and_errors, wald_table
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.flags import is_flag
from fastlogit.statistics.inference.frames import frame_of
from fastlogit.statistics.inference.scenario_means import scenario_sums, shown_outputs
from fastlogit.statistics.inference.subgroups import Key, Labels
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.scenarios import Scenarios, setting_variables
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.variables import labelling_factor, resolve

_SCALES = ("difference", "ratio", "odds_ratio")
_MOST_GRADIENTS = 2**27  # values: 1 GiB
_MOST_GROUPS = 10_000
_AT_LIMIT = 1e-6  # separation leaves a probability, and so its slope, within about 1e-9 of the limit

Choices = dict[str, list[Any]]  # the values that each variable is to take


class Averages(NamedTuple):
    """Mean probabilities, of shape (scenarios, groups, outputs). The scenarios are every combination of the choices."""

    means: Figures
    is_limit: np.ndarray  # whether separation takes every row's probability to 0 or 1
    scenarios: Scenarios
    groups: list[Labels]


def read_choices(encoder: Encoder, at: Mapping[str, Any] | None, apart_from: str | None = None) -> Choices:
    """`apart_from` is the variable that is being compared or plotted."""
    if at is not None and not isinstance(at, Mapping):
        raise TypeError(f"at must be a dict from variables to values, such as {{'age': [40, 60]}}; got {at!r}.")
    choices = {}
    for name, values in (at or {}).items():
        variable = resolve(encoder, name)
        if variable == apart_from:
            raise ValueError(f"at is for the variables other than {variable!r}, which is the one that varies.")
        if variable in choices:
            raise ValueError(f"at names {variable!r} twice.")
        choices[variable] = _listed(values)
        if not choices[variable]:
            raise ValueError(f"at gives {name!r} no value.")
    return choices


def _listed(values: Any) -> list[Any]:
    return pd.Series(list(values), dtype=object).tolist() if is_list_like(values) else [values]


def scenarios_for(fit: Fit, choices: Choices) -> Scenarios:
    """Every combination, with the last variable changing fastest."""
    combinations = list(itertools.product(*choices.values()))
    return setting_variables(fit.model.encoder, fit.training.variables, dict(zip(choices, zip(*combinations))))


def averages(fit: Fit, choices: Choices, keys: list[Key]) -> Averages:
    count = math.prod(map(len, choices.values()))
    most = _MOST_GRADIENTS // (len(shown_outputs(fit)) * len(fit.estimate.theta))
    if count > most:
        raise ValueError(f"That asks for {count:,} combinations of values, and the limit for this model is {most:,}.")
    scenarios = scenarios_for(fit, choices)
    most_groups = min(most // count, _MOST_GROUPS)
    on_shard = functools.partial(_sums_by_group, fit.model.encoder, scenarios, keys, most_groups, fit.estimate.theta)
    (found,) = fit.rows.total(on_shard)
    if not found.sums:
        raise ValueError("by is missing in every row that the fit used.")
    groups = subgroups.in_order(fit, keys, found.sums)
    weights, values, gradients = (np.stack(part, axis=-1) for part in zip(*(found.sums[labels] for labels in groups)))
    outputs = shown_outputs(fit)
    values = np.moveaxis(values / weights, -1, 1)[:, :, outputs].clip(0, 1)
    gradients = np.moveaxis(gradients / weights, -1, 1)[:, :, outputs]
    is_limit = _is_limit(fit, gradients)
    values = np.where(is_limit & (np.abs(values - values.round()) < _AT_LIMIT), values.round(), values)
    return Averages(Figures(values, gradients), is_limit, scenarios, groups)


@dataclass
class _GroupSums:
    """Each group's weight, values and gradients. Shards may hold different groups, so they are added by label."""

    sums: dict[Labels, tuple[Any, ...]]
    most_groups: int

    def __add__(self, other: "_GroupSums") -> "_GroupSums":
        sums = self.sums | other.sums
        subgroups.check_group_count(len(sums), self.most_groups)
        for labels in self.sums.keys() & other.sums.keys():
            sums[labels] = tuple(map(np.add, self.sums[labels], other.sums[labels]))
        return _GroupSums(sums, self.most_groups)


def _sums_by_group(
    encoder: Encoder, scenarios: Scenarios, keys: list[Key], most_groups: int, theta: np.ndarray, shard: Shard
) -> list[_GroupSums]:
    weights = shard.response.weights
    sums = {}
    for labels, rows in subgroups.split(encoder, keys, shard, most_groups) if keys else [((), None)]:
        if rows is None:
            weight = shard.weights.class_totals.sum()
        else:
            weight = len(rows) if weights is None else weights[rows].sum(dtype=np.float64)
        sums[labels] = weight, *scenario_sums(scenarios, theta, shard, rows)
    return [_GroupSums(sums, most_groups)]


def _is_limit(fit: Fit, gradients: np.ndarray) -> np.ndarray:
    """At its limit an average no longer moves with the parameters, so it would seem to be known exactly."""
    if fit.estimate.separation is None:
        return np.zeros(gradients.shape[:-1], bool)
    total_weight = fit.rows.weights.class_totals.sum()
    return np.linalg.norm(gradients @ fit.estimate.information.root, axis=-1) * np.sqrt(total_weight) < _AT_LIMIT


def with_intervals(fit: Fit, found: Averages, z: float) -> dict[str, np.ndarray]:
    """The intervals are symmetric in the log-odds, as those of `predict` are, so they stay within [0, 1]."""
    means, errors = estimates_and_errors(fit, found.means)
    errors[found.is_limit | fit.covariance.is_unknown(found.means.gradients)] = np.nan
    with np.errstate(all="ignore"):
        log_odds = scipy.special.logit(means)
        reach = np.where(np.isfinite(log_odds), z * errors / (means * (1 - means)), np.nan)
        limits = {"low": scipy.special.expit(log_odds - reach), "high": scipy.special.expit(log_odds + reach)}
    return {"estimate": means, "se": errors, **limits}


def average_predictions(fit: Fit, at: Mapping[str, Any] | None, by: Any, alpha: float) -> pd.DataFrame:
    z = fit.critical_value(alpha)
    choices = read_choices(fit.model.encoder, at)
    keys = subgroups.read_keys(fit, by)
    found = averages(fit, choices, keys)
    columns = {name: _by_row(values) for name, values in with_intervals(fit, found, z).items()}
    return frame_of(columns, _index(fit, keys, found.groups, list(choices.items())))


def compare(
    fit: Fit, variable: str, values: Any, scale: str, by: Any, at: Mapping[str, Any] | None, alpha: float
) -> pd.DataFrame:
    z = fit.critical_value(alpha)
    if scale not in _SCALES:
        raise ValueError(f"scale must be 'difference', 'ratio' or 'odds_ratio'; got {scale!r}.")
    variable = resolve(fit.model.encoder, variable)
    choices = read_choices(fit.model.encoder, at, apart_from=variable)
    values = _own_values(fit, variable) if values is None else _listed(values)
    if len(values) < 2:
        raise ValueError(f"values must hold the value to start from, and at least one other; got {values}.")
    keys = subgroups.read_keys(fit, by)
    found = averages(fit, {**choices, variable: values}, keys)

    ends = [number for number in range(found.scenarios.count) if number % len(values)]
    starts = [end - end % len(values) for end in ends]
    columns = [found.scenarios.columns_changed(start, end) for start, end in zip(starts, ends)]
    changes = Figures(*(part[ends] - part[starts] for part in _on_scale(found.means, scale)))
    estimates, errors = errors_of_changes(fit, changes, columns)
    errors[found.is_limit[starts] | found.is_limit[ends]] = np.nan

    labels = [f"{variable}: {value} vs {values[0]}" for value in values[1:]]
    index = _index(fit, keys, found.groups, [*choices.items(), ("comparison", labels)])
    table = wald_table(fit, _by_row(estimates), _by_row(errors), z, index)
    if scale != "difference":
        table[["estimate", "low", "high"]] = np.exp(table[["estimate", "low", "high"]].to_numpy())
    return table


def _own_values(fit: Fit, variable: str) -> list[Any]:
    """The reference level and then the others, or a flag's two values."""
    encoder = fit.model.encoder
    if (factor := labelling_factor(encoder, variable)) is not None:
        levels = list(factor.levels)
        return [levels.pop(factor.reference), *levels]
    if is_flag(fit.rows, encoder, variable):
        series = fit.training.variables.get(variable)
        return [False, True] if series is not None and series.dtype.kind == "b" else [0, 1]
    raise ValueError(
        f"{variable!r} is neither a factor nor a flag of 0 and 1, so say what to compare, as in values=(first, "
        "second). marginal_effects() gives the slope in a number."
    )


def _on_scale(means: Figures, scale: str) -> Figures:
    """The scale on which the comparison is a difference: that of the means, their logarithms or their log-odds."""
    values, gradients = means
    if scale == "ratio":
        return Figures(np.log(values), gradients / values[..., None])
    if scale == "odds_ratio":
        return Figures(scipy.special.logit(values), gradients / (values * (1 - values))[..., None])
    return means


def _by_row(values: np.ndarray) -> np.ndarray:
    """From (scenarios, groups, outputs) to the order of `_index`."""
    return values.T.ravel()


def _index(fit: Fit, keys: list[Key], groups: list[Labels], settings: Sequence[tuple[str, list[Any]]]) -> pd.Index:
    """Its levels are the class, the groups and the settings, as far as there are any."""
    set_names = [name for name, _ in settings]
    names = [f"observed {key.name}" if key.name in set_names else key.name for key in keys] + set_names
    combinations = list(itertools.product(*(values for _, values in settings)))
    rows = [labels + combination for labels in groups for combination in combinations]
    if not fit.family.has_event:
        names = ["class", *names]
        rows = [(label, *row) for label in fit.model.outcome.listed for row in rows]
    if not names:
        return pd.Index(["all rows"])
    if len(names) == 1:
        return pd.Index([label for (label,) in rows], name=names[0], tupleize_cols=False)
    # Levels in order of appearance keep the index sorted in pandas' eyes, so `.loc` takes part of a label quietly.
    codes, levels = zip(*(pd.factorize(pd.Index(labels, tupleize_cols=False)) for labels in zip(*rows)))
    return pd.MultiIndex(levels, codes, names=names)
