"""What the summary says, and the warnings that it repeats."""

import math

import numpy as np

from fastlogit.statistics.inference.fit import Fit, two_sided
from fastlogit.statistics.inference.hypotheses import model_test
from fastlogit.statistics.reports import text
from fastlogit.statistics.reports.layout import Facts, Summary, Table, page

_LINK_NAMES = {"logit": "logistic", "probit": "probit", "cloglog": "complementary log-log"}
_LEAST_CLUSTERS = 10


def summary(fit: Fit, limits: np.ndarray, alpha: float, method: str, scores: dict[str, float]) -> Summary:
    """`limits` are those of `fit.places`, and `scores` the result's measures of fit."""
    tables = _coefficient_tables(fit, limits, f"{100 * (1 - alpha):g}% {'profile ' * (method == 'profile')}interval")
    return page(_title(fit), [_about_data(fit), *tables, _about_fit(fit, scores)], _notes(fit))


def _title(fit: Fit) -> str:
    family = "" if fit.family.name == "binomial" else f"{fit.family.name} "
    kind = f"{family}{_LINK_NAMES[fit.family.link]} regression"
    return f"{kind.capitalize()} of {fit.model.outcome.name}" + ", with Firth's penalty" * fit.firth


def _about_outcome(fit: Fit) -> tuple[str, str]:
    (name, classes, fractional, _), totals = fit.model.outcome, fit.rows.weights.class_totals
    if fit.family.name == "multinomial":
        return "Reference class", f"{name} = {classes[0]}"
    if fit.family.name == "ordinal":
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


def _coefficient_tables(fit: Fit, limits: np.ndarray, interval: str) -> list[Table]:
    has_odds = fit.family.link == "logit"
    header = ["", "Estimate", "Std. error", "z", "p", *["Odds ratio"] * has_odds, interval]
    (name, classes, _, _), tables = fit.model.outcome, []
    for number, (places, own_limits) in enumerate(zip(fit.places_by_class, np.split(limits, len(fit.places_by_class)))):
        caption = f"{name} = {classes[number + 1]}, against {classes[0]}" if fit.family.k > 1 else ""
        figures = zip(fit.names, fit.values[places], fit.errors[places], own_limits)
        tables.append(Table(caption, header, [_row(*each, has_odds) for each in figures]))
    if fit.threshold_names:
        cuts = zip(fit.threshold_names, fit.values[fit.threshold_places], fit.errors[fit.threshold_places])
        tables.append(Table("Thresholds", header[:3], [[label, *map(text.number, both)] for label, *both in cuts]))
    return tables


def _row(term: str, value: np.float64, error: np.float64, limits: np.ndarray, has_odds: bool) -> list[str]:
    z, (low, high) = value / error, map(text.number, np.exp(limits) if has_odds else limits)
    test = ["" if math.isnan(z) else f"{z:.2f}", text.p_value(float(two_sided(z)))]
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
    if too_few_clusters(fit):
        notes.append(clusters_message(fit))
    return notes


def too_few_clusters(fit: Fit) -> bool:
    n_clusters = fit.covariance.n_clusters
    return n_clusters is not None and (n_clusters < _LEAST_CLUSTERS or n_clusters <= len(fit.estimate.free))


def clusters_message(fit: Fit) -> str:
    return (
        f"There are only {fit.covariance.n_clusters:,} clusters, for {len(fit.estimate.free):,} parameters. The "
        "standard errors may be far too small, and so may the p-values. Cluster on smaller units, or fit fewer terms."
    )


NOT_CONVERGED = (
    "The fit did not converge, so its figures may be wrong. Look for extreme values and nearly identical terms."
)


def separation_message(fit: Fit) -> str:
    available = fit.family.link == "logit" and fit.family.name != "ordinal" and not fit.covariance.robust
    remedy = "pass firth=True" if available else "use a logit model with firth=True and model-based errors"
    return (
        f"Some rows are separated, and can be predicted perfectly. There is no finite estimate for "
        f"{text.listing(fit.separated_names)}. Any other estimates are at their limits. "
        f"For finite ones, merge rare levels or {remedy}."
    )
