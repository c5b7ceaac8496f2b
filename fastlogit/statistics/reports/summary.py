"""What the summary says, and the warnings that it repeats."""

import math
from typing import NamedTuple

import numpy as np

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import UNTESTABLE, model_test
from fastlogit.statistics.inputs.factors import Categorical
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.lost_rows import describe_missing
from fastlogit.statistics.reports import text
from fastlogit.statistics.reports.layout import Facts, Summary, Table, page

_LINK_NAMES = {"logit": "logistic", "probit": "probit", "cloglog": "complementary log-log"}


class Inference(NamedTuple):
    """Intervals for some parameters, and the tests that agree with them."""

    limits: np.ndarray  # shape (parameters, 2)
    statistics: np.ndarray  # Wald's z or, with profile intervals, the likelihood-ratio chi-squared
    p_values: np.ndarray


def summary(fit: Fit, inference: Inference, alpha: float, method: str, scores: dict[str, float]) -> Summary:
    """`inference` is for `fit.places`, and `scores` are the result's measures of fit."""
    is_profile = method == "profile"
    interval = f"{100 * (1 - alpha):g}% {'profile ' * is_profile}interval"
    tables = _coefficient_tables(fit, inference, "LR chi-sq." if is_profile else "z", interval)
    return page(_title(fit), [_about_data(fit), *tables, _about_fit(fit, scores)], _notes(fit))


def _title(fit: Fit) -> str:
    family = "" if fit.family.has_event else f"{fit.family.name} "
    kind = f"{family}{_LINK_NAMES[fit.family.link]} regression"
    return f"{kind.capitalize()} of {fit.model.outcome.name}" + ", with Firth's penalty" * fit.firth


def odds_label(fit: Fit) -> str:
    """Whose odds the odds ratios multiply. It is short, or pandas would hide columns to make room for it."""
    outcome = fit.model.outcome
    if fit.family.has_reference_class:
        return f"{outcome.name}, against {outcome.classes[0]}"
    if fit.family.has_thresholds:
        return f"higher {outcome.name}"
    return f"{outcome.name} = {outcome.classes[1]}" if outcome.classes else outcome.name


def _about_outcome(fit: Fit) -> tuple[str, str]:
    (name, classes, fractional, _), totals = fit.model.outcome, fit.rows.weights.class_totals
    if fit.family.has_reference_class:
        return "Reference class", f"{name} = {classes[0]}"
    if fit.family.has_thresholds:
        return "Order", " < ".join(map(str, classes)) + " (a positive coefficient favours higher classes)"
    share = f"{100 * totals[1] / totals.sum():.3g}%"
    if fractional:
        return "Event", f"the share {name}, which averages {share}"
    count = f"{share} by weight"
    if "sampling_weights" not in fit.model.origins:
        count = f"{totals[1]:,.0f} of {totals.sum():,.0f}, {share}"
    if not classes:
        return "Event", f"a success in {name} ({count})"
    return "Event", f"{name} = {classes[1]} ({count}), against {classes[0]}"


def _about_data(fit: Fit) -> Facts:
    rows, covariance, origins = fit.rows, fit.covariance, fit.model.origins
    n_dropped = fit.training.n_dropped
    used = f"{rows.n_rows:,} used, {n_dropped:,} left out for missing values"
    if weightless := fit.training.n_given - rows.n_rows - n_dropped:
        used += f", {weightless:,} for having no weight"
    facts = [_about_outcome(fit), ("Rows", used)]
    if missing := fit.training.missing_by_column:
        facts.append(("Missing", describe_missing(missing)))
    if references := _reference_levels(fit):
        facts.append(("Reference levels", text.listing(references)))
    if "freq_weights" in origins:
        facts.append(("Observations", f"{fit.totals.nobs:,}, by frequency"))
    for option in ("trials", "offset", "sampling_weights"):
        if option in origins:
            facts.append((option.replace("_", " ").capitalize(), str(origins[option] or "given as an array")))
    errors = f"robust ({covariance.kind})" if covariance.robust else "model-based"
    if covariance.n_clusters:
        by = f" of {origins['cluster']}" if origins["cluster"] else ""
        errors += f", in {covariance.n_clusters:,} clusters{by}"
    return Facts([*facts, ("Standard errors", errors)])


def _reference_levels(fit: Fit) -> list[str]:
    """Of the factors that have one: under treatment coding, with a column left out of some term."""
    encoder = fit.model.encoder
    if not isinstance(encoder, FormulaEncoder):
        return []
    reduced = {factor.name for block in encoder.blocks for factor, is_reduced in block.factors if is_reduced}
    return [
        f"{factor.variables[0] if factor.expression.is_variable else name} = {factor.levels[factor.reference]}"
        for name, factor in encoder.factors.items()
        if name in reduced and isinstance(factor, Categorical) and factor.is_indicator
    ]


def _coefficient_tables(fit: Fit, inference: Inference, statistic: str, interval: str) -> list[Table]:
    has_odds = fit.family.link == "logit"
    header = ["", "Estimate", "Std. error", statistic, "p", *["Odds ratio"] * has_odds, interval]
    outcome = fit.model.outcome
    tables = []
    for number, places in enumerate(fit.places_by_class):
        caption = ""
        if fit.family.k > 1:
            caption = f"{outcome.name} = {outcome.classes[number + 1]}, against {outcome.classes[0]}"
        own = (part[number * len(places) : (number + 1) * len(places)] for part in inference)
        figures = zip(fit.names, fit.values[places], fit.test_errors[places], *own)
        tables.append(Table(caption, header, [_row(has_odds, *each) for each in figures]))
    if fit.threshold_names:
        cuts = zip(fit.threshold_names, fit.values[fit.threshold_places], fit.errors[fit.threshold_places])
        tables.append(Table("Thresholds", header[:3], [[label, *map(text.number, both)] for label, *both in cuts]))
    return tables


def _row(
    has_odds: bool, term: str, value: float, error: float, limits: np.ndarray, statistic: float, p_value: float
) -> list[str]:
    low, high = map(text.number, np.exp(limits) if has_odds else limits)
    test = ["" if math.isnan(statistic) else f"{statistic:.2f}", text.p_value(p_value)]
    ratio, interval = [text.number(np.exp(value))] * has_odds, f"{low} to {high}" if low and high else ""
    return [term, text.number(value) or "aliased", text.number(error), *test, *ratio, interval]


def _about_fit(fit: Fit, scores: dict[str, float]) -> Facts:
    (name, test), facts = model_test(fit), []
    if not math.isnan(test.p_value):
        facts.append((name, f"chi-squared = {test.statistic:,.2f} on {test.df} df, {text.p_equals(test.p_value)}"))
    elif test.df:
        facts.append((name, f"not available, since {_why_no_test(fit, test.df)}"))
    facts.append(("Log-likelihood" if fit.has_likelihood else "Log pseudo-likelihood", f"{scores['llf']:,.2f}"))
    deviance = f"{scores['deviance']:,.2f} on {scores['df_resid']:,} df (null model: {scores['null_deviance']:,.2f})"
    facts += [("Deviance", deviance), ("Pseudo R-squared", f"{scores['prsquared']:z.4f} (McFadden)")]
    if fit.has_likelihood:
        facts.append(("AIC", f"{scores['aic']:,.2f} (BIC: {scores['bic']:,.2f})"))
    return Facts(facts)


def _why_no_test(fit: Fit, df: int) -> str:
    if fit.estimate.signs[fit.column_places].any():
        return "separated terms have no standard error"
    if fit.covariance.unknown_parameters[fit.column_places].any():
        return "some terms stand for single clusters"
    if (n_clusters := fit.covariance.n_clusters) and n_clusters <= df:
        return f"{n_clusters:,} clusters are too few to test {df:,} coefficients"
    return "the robust covariance is singular"


def _notes(fit: Fit) -> list[str]:
    notes = []
    if aliased := fit.aliased_names:
        notes.append(f"Aliased, so not estimated: {text.listing(aliased)}. Each follows exactly from earlier terms.")
    if fit.estimate.separation is not None:
        notes.append(separation_message(fit))
    if not fit.estimate.converged:
        notes.append(NOT_CONVERGED)
    if fit.covariance.has_too_few_clusters:
        notes.append(clusters_message(fit))
    if untestable := fit.names_where(fit.covariance.unknown_parameters & fit.finite):
        notes.append(f"{UNTESTABLE} So there is no test or interval for {text.listing(untestable)}.")
    return notes


def clusters_message(fit: Fit) -> str:
    return (
        f"There are only {fit.covariance.n_clusters:,} clusters, for {len(fit.estimate.free):,} parameters. The "
        "standard errors may be far too small, and so may the p-values. Cluster on smaller units, or fit fewer terms."
    )


NOT_CONVERGED = (
    "The fit did not converge, so its figures may be wrong. Look for extreme values and nearly identical terms."
)


def separation_message(fit: Fit) -> str:
    available = fit.family.link == "logit" and not fit.family.has_thresholds and not fit.covariance.robust
    remedy = "pass firth=True" if available else "use a logit model with firth=True and model-based errors"
    return (
        f"Some rows are separated, and can be predicted perfectly. There is no finite estimate for "
        f"{text.listing(fit.separated_names)}. Any other estimates are at their limits. "
        f"For finite ones, merge rare levels or {remedy}."
    )
