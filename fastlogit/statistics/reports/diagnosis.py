"""The model's assumptions, checked and put in plain words."""

import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import ChiSquared
from fastlogit.statistics.reports.calibration import calibration_test
from fastlogit.statistics.reports.dispersion import dispersion_test
from fastlogit.statistics.reports.evaluation import predicted
from fastlogit.statistics.reports.linearity import linearity_tests
from fastlogit.statistics.reports.outliers import Move, moves, without_rows
from fastlogit.statistics.reports.proportionality import is_affordable, proportionality_tests
from fastlogit.statistics.reports.text import listing, number, p_equals

_LEVEL = 0.01  # of each check as a whole, however many terms or classes it covers
_MOST_INFLATION = 10
_LEAST_EVENTS = 10
_MOST_NAMED = 5  # rows or values, in one sentence
_VISIBLE_DISPERSION = 1.2  # with many rows, a departure can be certain and yet not matter


class Finding(NamedTuple):
    """What one check found.

    Attributes
    ----------
    check : str
        Its name, such as "linearity".
    doubtful : bool
        Whether the model fails it.
    terms : list of str
        The terms in doubt.
    message : str
        The finding in words, with advice.
    checked : bool
        False if the data could not settle some or all of it.
    rows : tuple
        The labels, in the data, of any rows in doubt.
    """

    check: str
    doubtful: bool
    terms: list[str]
    message: str
    checked: bool = True
    rows: tuple[Any, ...] = ()

    @property
    def verdict(self) -> str:
        """The finding in one word.

        Returns
        -------
        {"ok", "DOUBTFUL", "unchecked"}
        """
        return "DOUBTFUL" if self.doubtful else "ok" if self.checked else "unchecked"


class Diagnosis:
    """The checks of a model. Print it, loop over it, or pick one, as in `diagnosis["linearity"]`.

    Attributes
    ----------
    findings : list of Finding
        One for each check.
    terms : pandas.DataFrame
        By term: `vif`, `linearity_p_value` and, for an ordinal model, `proportionality_p_value`.
    """

    def __init__(self, findings: list[Finding], terms: pd.DataFrame) -> None:
        self.findings = findings
        self.terms = terms

    @property
    def doubtful(self) -> list[str]:
        """The checks that the model does not pass.

        Returns
        -------
        list of str
        """
        return [finding.check for finding in self.findings if finding.doubtful]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __getitem__(self, check: str) -> Finding:
        return {finding.check: finding for finding in self.findings}[check]

    def __repr__(self) -> str:
        lines = (f"{each.verdict:<9} {each.check}: {each.message}" for each in self.findings)
        return "\n".join(textwrap.fill(line, 110, subsequent_indent=" " * 10, break_on_hyphens=False) for line in lines)


def diagnose(fit: Fit) -> Diagnosis:
    tests = linearity_tests(fit)
    inflation = _variance_inflation(fit)
    moved = moves(fit)
    findings = [_linearity(fit, tests, moved), _collinearity(fit, inflation), _events(fit), _calibration(fit)]
    findings.insert(0 if moved else len(findings), _influence(fit, moved))  # such rows may be behind the other doubts
    figures = {"vif": inflation, "linearity_p_value": {name: test.p_value for name, test in tests.items()}}
    if fit.family.has_thresholds and fit.family.n_classes > 2:
        finding, figures["proportionality_p_value"] = _proportional_odds(fit)
        findings.append(finding)
    if separated := fit.separated_names:
        message = f"No finite estimate exists for {listing(separated)}. Merge rare levels, or pass firth=True."
        findings.append(Finding("separation", True, separated, message))
    if "trials" in fit.model.origins and fit.totals.nobs > len(fit.estimate.free) and not fit.covariance.robust:
        findings.append(_dispersion(fit))
    return Diagnosis(findings, pd.DataFrame(figures, list(fit.model.encoder.terms), dtype=float))


def _judged(fit: Fit, check: str, tests: dict[str, ChiSquared], failed: str, passed: str) -> Finding:
    """`failed` has places for the terms that fail, and for the worst of them."""
    failing = [name for name, test in tests.items() if test.p_value * len(tests) < _LEVEL]
    failing.sort(key=lambda name: tests[name].p_value)
    # With so few clusters, hardly any departure could be significant.
    most_df = (fit.covariance.n_clusters or np.inf) / 2 - 1
    unsettled = [
        name for name, test in tests.items() if name not in failing and (np.isnan(test.p_value) or test.df > most_df)
    ]
    sentences = []
    if failing:
        named = listing([f"{name} ({p_equals(tests[name].p_value)})" for name in failing])
        sentences.append(failed.format(named, failing[0]))
    if unsettled:
        separated = any(np.isnan(tests[name].statistic) for name in unsettled)
        cause = "separation" if separated else "too few clusters"
        sentences.append(f"Because of {cause}, {listing(unsettled)} could not be checked.")
    return Finding(check, bool(failing), failing, " ".join(sentences) or passed, not unsettled)


def _influence(fit: Fit, moved: list[Move]) -> Finding:
    if not moved:
        return Finding("influence", False, [], "No row, and no group of far values, unduly moves an estimate.")
    labels = fit.in_memory.inputs.index[fit.shard.encoded.kept]
    names = dict(zip(fit.places.tolist(), fit.names * len(fit.places_by_class)))
    sentences = []
    for (rows, variable, values), places, without in moved:
        which = f"row{'s' * (len(rows) > 1)} {_first_few(labels[rows].tolist())}"
        if values is not None:
            which += f", where {variable} is {_first_few([f'{value:.10g}' for value in np.unique(values)])}"
        before = _with_error(fit, places[0])
        after = _with_error(without, places[0])
        sentences.append(f"Without {which}, the estimate for {names[places[0]]} goes from {before} to {after}.")
    sentences.append("Look for a typing error or a code for missing values. If the rows are right, report both fits.")
    terms = list(dict.fromkeys(names[place] for move in moved for place in move.places))
    return Finding("influence", True, terms, " ".join(sentences), rows=tuple(labels[_rows_in(moved)].tolist()))


def _with_error(fit: Fit, place: int) -> str:
    return f"{number(fit.values[place])} (se {number(fit.errors[place])})"


def _rows_in(moved: list[Move]) -> np.ndarray:
    return np.unique(np.concatenate([move.suspects.rows for move in moved]))


def _first_few(values: list[Any]) -> str:
    return listing([str(value) for value in values], _MOST_NAMED)


def _linearity(fit: Fit, tests: dict[str, ChiSquared], moved: list[Move]) -> Finding:
    """A curve that only the influential rows call for is no reason to change the model."""
    scale = "log-odds are" if fit.family.link == "logit" else f"{fit.family.link} is"
    failed = f"The {scale} not linear in {{}}. Try a logarithm, a square or a natural spline, such as ns({{}}, 4)."
    passed = "No numeric term fits clearly better as a curve." if tests else "No term is a line that could be a curve."
    if moved and (without := without_rows(fit, _rows_in(moved))) is not None:
        finding = _judged(without, "linearity", linearity_tests(without), failed, passed)
        return finding._replace(message=f"{finding.message} That is without the influential rows.")
    return _judged(fit, "linearity", tests, failed, passed)


def _proportional_odds(fit: Fit) -> tuple[Finding, dict[str, float]]:
    """Also each term's p-value."""
    check = "proportional odds"
    if not is_affordable(fit):
        return Finding(check, False, [], "The model is too large for this check.", False), {}
    tests = proportionality_tests(fit)
    failed = "The effect of {} differs between thresholds. Try family='multinomial'."
    passed = "No term's effect clearly differs between thresholds."
    finding = _judged(fit, check, tests, failed, passed)
    return finding, {name: test.p_value for name, test in tests.items()}


def _variance_inflation(fit: Fit) -> dict[str, float]:
    """Fox and Monette's generalised factor, to the power of one over the term's number of parameters."""
    known = np.zeros(len(fit.finite), bool)
    known[fit.column_places] = fit.finite[fit.column_places]
    root = fit.estimate.information.scaled_root[known]
    root = root / np.linalg.norm(root, axis=1, keepdims=True)
    inverse_root = np.linalg.pinv(root, 1e-15).T
    position = known.cumsum() - 1
    found = {}
    for name, term in fit.model.encoder.terms.items():
        places = fit.column_places[term.columns].ravel()
        if len(own := position[places[known[places]]]):
            logs = (np.linalg.slogdet(each[own] @ each[own].T)[1] for each in (root, inverse_root))
            found[name] = float(np.exp(sum(logs) / len(own)))
    return found


def _collinearity(fit: Fit, inflation: dict[str, float]) -> Finding:
    worst_first = sorted(inflation, key=lambda name: -inflation[name])
    inflated = [name for name in worst_first if inflation[name] > _MOST_INFLATION]
    aliased = fit.aliased_names
    sentences = []
    if aliased:
        sentences.append(f"Earlier terms exactly determine {listing(aliased)}.")
    if inflated:
        named = listing([f"{name} ({inflation[name]:,.0f} times)" for name in inflated])
        sentences.append(
            f"Overlap with other terms inflates the variance of {named}. Predictions are unharmed, but these effects "
            "are hard to tell apart. For powers and interactions, centre the variables first."
        )
    if not (sentences or inflation) and fit.estimate.signs[fit.column_places].any():
        return Finding("collinearity", False, [], "Because of separation, no term could be checked.", False)
    message = " ".join(sentences) or f"No term's variance is inflated more than {_MOST_INFLATION} times."
    return Finding("collinearity", bool(sentences), aliased + inflated, message)


def _events(fit: Fit) -> Finding:
    shard = fit.shard
    family = fit.family
    totals = shard.weights.class_totals
    if "sampling_weights" in fit.model.origins:  # they stand for people who were never seen
        found = predicted(fit, shard)
        totals = np.array([shard.counts @ found.share_of(label) for label in range(family.n_classes)])
    rarest = totals.sum() - totals.max() if family.has_thresholds else totals.min()
    n_terms = len(fit.estimated(fit.column_places[:, 0]))
    outcome = "outside the commonest class" if family.has_thresholds else "of the rarest outcome"
    message = f"There are {rarest:,.0f} cases {outcome} for {n_terms} coefficient{'s' * (n_terms != 1)}."
    if few := bool(rarest < _LEAST_EVENTS * n_terms):
        advice = "profile intervals" if fit.firth or family.has_thresholds else "firth=True"
        message += f" With under {_LEAST_EVENTS} each, estimates run too large and Wald intervals mislead."
        message += f" Use fewer terms, or {advice}."
    return Finding("events per term", few, [], message)


def _calibration(fit: Fit) -> Finding:
    found = predicted(fit, fit.shard)
    labels = [1] if fit.family.n_classes == 2 else range(fit.family.n_classes)
    tests = {label: calibration_test(fit, found, label) for label in labels}
    if all(np.isnan(test.p_value) for test in tests.values()):
        return Finding("calibration", False, [], "There are too few cases to compare rates in groups.", False)
    failing = [label for label, test in tests.items() if test.p_value * len(tests) < _LEVEL and test.is_visible]
    if not failing:
        return Finding("calibration", False, [], "Observed rates are close to the predicted probabilities.")
    label = min(failing, key=lambda label: tests[label].p_value)
    p_value, _, expected, observed = tests[label]
    of_class = f" of {fit.model.outcome.classes[label]!r}" if len(labels) > 1 else ""
    message = (
        f"Where the model predicts {expected:.1%}{of_class}, the rate is {observed:.1%} (Hosmer-Lemeshow "
        f"{p_equals(p_value)}). A curve or an interaction may be missing, or another link may fit better."
    )
    return Finding("calibration", True, [], message)


def _dispersion(fit: Fit) -> Finding:
    ratio, p_value = dispersion_test(fit)
    if np.isnan(p_value):
        return Finding("dispersion", False, [], "The groups are too small to show how much they vary.", False)
    message = f"The groups vary {ratio:.2f} times as much as binomial counts would."
    if doubtful := bool(p_value < _LEVEL and ratio > _VISIBLE_DISPERSION):
        message += " The standard errors are too small: pass cov_type='HC1'."
    return Finding("dispersion", doubtful, [], message)
