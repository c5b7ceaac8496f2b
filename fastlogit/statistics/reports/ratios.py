"""The figures in a paper's table and forest plot: each line's odds ratio, adjusted or crude, and its counts."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy.special

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import likelihood_ratio, likelihood_ratios, wald_of_zeros
from fastlogit.statistics.inference.profile import profile_intervals
from fastlogit.statistics.inputs.products import columns_of
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.reports import text
from fastlogit.statistics.reports.binning import share_of
from fastlogit.statistics.reports.labels import Kind, Line


class Ratio(NamedTuple):
    """A joint line has only a test, and a reference line only its odds ratio of 1."""

    odds_ratio: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    df: int = 1
    condition: str = ""  # where it holds, if that depends on an interaction


def check_method(fit: Fit, method: str) -> None:
    if fit.family.link != "logit":
        raise ValueError(f"Odds ratios need the logit link, not {fit.family.link!r}. Use marginal_effects().")
    if method not in ("wald", "profile"):
        raise ValueError(f"method must be 'wald' or 'profile'; got {method!r}.")
    if method == "profile":
        fit.require_likelihood("A profile interval", "method='wald'")


def class_headings(fit: Fit) -> list[str]:
    """One for each set of coefficients. It is empty if there is only one."""
    classes = fit.model.outcome.classes
    return [f"{label} vs {classes[0]}" for label in classes[1:]] if fit.family.has_reference_class else [""]


def adjusted_ratios(fit: Fit, lines: list[Line], alpha: float, method: str) -> list[list[Ratio]]:
    """By line, and then by class after the reference."""
    found = _ratios(fit, lines, alpha, method)
    return [[ratio._replace(condition=line.condition) for ratio in own] for line, own in zip(lines, found)]


def _ratios(fit: Fit, lines: list[Line], alpha: float, method: str) -> list[list[Ratio]]:
    z = fit.critical_value(alpha)
    found = []
    for line in lines:
        by_class = fit.column_places[line.columns].T
        if line.kind is Kind.REFERENCE:
            found.append([Ratio(1.0)] * len(by_class))
        elif line.kind is Kind.JOINT:  # one test covers every class
            test = wald_of_zeros(fit, by_class) if method == "wald" else likelihood_ratio(fit, line.columns)[0]
            found.append([Ratio(p_value=test.p_value, df=test.df)] * len(by_class))
        elif method == "wald":
            found.append([_wald_ratio(fit, places, np.array(line.weights), z) for places in by_class])
        else:
            found.append([_profile_ratio(fit, line, places, z) for places in by_class])
    return found


def _wald_ratio(fit: Fit, places: np.ndarray, weights: np.ndarray, z: float) -> Ratio:
    estimate = weights @ fit.values[places]
    if len(places) == 1:
        error = abs(weights[0]) * fit.test_errors[places[0]]
    else:
        gradient = np.zeros((1, len(fit.values)))
        gradient[0, places] = weights
        is_known = np.isfinite(estimate) and not fit.covariance.is_unknown(gradient)[0]
        error = fit.covariance.errors(gradient)[0] if is_known else np.nan
    ratio, low, high = np.exp([estimate, estimate - z * error, estimate + z * error])
    return Ratio(ratio, low, high, float(fit.two_sided(estimate / error)))


def _profile_ratio(fit: Fit, line: Line, places: np.ndarray, z: float) -> Ratio:
    if len(places) > 1:
        raise ValueError(
            f"A profile interval is for one coefficient, but {line.label!r} compares several. Use treatment coding "
            "with an intercept, or method='wald'."
        )
    units = line.weights[0]
    low, high = np.exp(units * profile_intervals(fit, places, z)[0])[:: 1 if units > 0 else -1]
    p_value = scipy.special.chdtrc(1, likelihood_ratios(fit, places)[0])
    return Ratio(np.exp(units * fit.values[places[0]]), low, high, p_value)


def crude_ratios(fit: Fit, lines: list[Line], alpha: float, method: str) -> list[list[Ratio]]:
    """Each term alone, on the same rows and with the same kind of errors. An interaction keeps its main effects."""
    if not fit.model.encoder.intercept and fit.model.design is None:
        raise ValueError("A crude odds ratio needs an intercept beside its term. Fit the model with one.")
    found = []
    for terms, own in itertools.groupby(lines, lambda line: line.terms):
        found += _ratios(fit.with_columns(_crude_columns(fit, terms)), list(own), alpha, method)
    return found


def _crude_columns(fit: Fit, names: list[str]) -> np.ndarray:
    terms = fit.model.encoder.terms
    is_within = [any(term.factors <= terms[name].factors for name in names) for term in terms.values()]
    return np.array([column for term in itertools.compress(terms.values(), is_within) for column in term.columns])


def ratio_text(line: Line, ratio: Ratio, with_test: bool) -> str:
    """The odds ratio and its interval, or why there is none. A joint line can give its test in their place."""
    if line.kind is Kind.REFERENCE:
        return "1 (reference)"
    return _figures(line, ratio, with_test) + f", at {ratio.condition}" * bool(ratio.condition)


def _figures(line: Line, ratio: Ratio, with_test: bool) -> str:
    if line.kind is Kind.JOINT and ratio.df:
        test = f", {text.p_equals(ratio.p_value)}" if with_test and not math.isnan(ratio.p_value) else ""
        return f"{ratio.df} df{test}"
    if math.isnan(ratio.odds_ratio):
        return "not estimable"
    width = ratio.high - ratio.low
    decimals = max(2, 1 - math.floor(math.log10(width))) if 0 < width < math.inf else 2
    estimate, low, high = (_rounded(value, min(decimals, 10)) for value in ratio[:3])
    if math.isnan(ratio.low) or math.isnan(ratio.high):
        return f"{estimate} ({'separated' if ratio.odds_ratio in (0, math.inf) else 'no interval'})"
    return f"{estimate} ({low} to {high})"


def _rounded(value: float, decimals: int) -> str:
    """To at least two significant digits, and without decimals that a large number does not need."""
    if not 1e-4 <= value < 1e6:
        return f"{value:.2g}"
    if value >= 100 and decimals == 2:
        return f"{value:,.0f}"
    return f"{value:.{max(decimals, 1 - math.floor(math.log10(value)))}f}"


def class_counts(fit: Fit, lines: list[Line]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The trials in each class, without any sampling weights: by the label of each level and flag, and in all."""
    counted = [line for line in lines if line.members is not None]
    members = [line.members for line in counted if line.members is not None]
    (counts,) = fit.rows.total(functools.partial(_count_members, members))
    return dict(zip((line.label for line in counted), counts)), counts[-1]


def _count_members(members: list[tuple[str | int, int]], shard: Shard) -> list[np.ndarray]:
    n_classes = shard.family.n_classes
    by_class = [shard.counts * share_of(shard.response.y, label, n_classes) for label in range(n_classes)]
    found = []
    for source, own in itertools.groupby(members, lambda member: member[0]):
        wanted = [value for _, value in own]
        if isinstance(source, str):
            codes = shard.encoded.values[source][0].astype(int)
        else:
            codes = columns_of(shard.design, [source], shard.n_threads)[:, 0].astype(int)
        found.append(np.column_stack([np.bincount(codes, each, max(wanted) + 1)[wanted] for each in by_class]))
    return [np.vstack([*found, [each.sum() for each in by_class]])]
