"""What the summary says, and the warnings that it repeats."""

import math
from typing import NamedTuple

import numpy as np

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import UNTESTABLE, model_test
from fastlogit.statistics.inputs.factors import Categorical
from fastlogit.statistics.inputs.fixed_effects import FixedEffects
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.groups import Levels
from fastlogit.statistics.inputs.lost_rows import describe_missing
from fastlogit.statistics.inputs.reading import cluster_keys
from fastlogit.statistics.reports import text
from fastlogit.statistics.reports.labels import basis_terms
from fastlogit.statistics.reports.layout import Facts, Summary, Table, page

_ENOUGH_FOR_AN_EFFECT = 30  # observations, from which the bias is about 3% or less
_NO_ODDS_FOR_A_BASIS = (
    "A column of a spline or polynomial cannot change alone, so it has no odds ratio. Test the whole curve with "
    "drop1(), and see it with plot.odds_ratio_curve()."
)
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
    wald = "z" if fit.covariance.design_df is None else "t"
    tables = _coefficient_tables(fit, inference, "LR chi-sq." if is_profile else wald, interval)
    return page(_title(fit), [_about_data(fit), *tables, _about_fit(fit, scores)], _notes(fit))


def _title(fit: Fit) -> str:
    family = "" if fit.family.has_event else f"{fit.family.name} "
    family = {"matched": "conditional ", "absorbed": "fixed-effects "}.get(fit.model.design or "", family)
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
    name, classes, fractional, _ = fit.model.outcome
    totals = fit.rows.weights.class_totals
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
    origins = fit.model.origins
    facts = [_about_outcome(fit), ("Rows", _about_rows(fit))]
    if fit.training.groups is not None:
        name = "Matched sets" if fit.model.design == "matched" else "Absorbed effects"
        facts.append((name, "; ".join(map(_about_levels, fit.training.groups.factors))))
    if missing := fit.training.missing_by_column:
        facts.append(("Missing", describe_missing(missing)))
    if references := _reference_levels(fit):
        facts.append(("Reference levels", text.listing(references)))
    if "freq_weights" in origins:
        facts.append(("Observations", f"{fit.totals.nobs:,}, by frequency"))
    for option in ("trials", "offset", "sampling_weights"):
        if option in origins:
            facts.append((option.replace("_", " ").capitalize(), str(origins[option] or "given as an array")))
    return Facts([*facts, ("Standard errors", _about_errors(fit))])


def _about_rows(fit: Fit) -> str:
    training = fit.training
    n_used = fit.rows.n_rows
    n_constant = 0 if training.groups is None else training.groups.n_left_out
    others = {
        "outside the subset": training.n_outside,
        f"in {'sets' if fit.model.design == 'matched' else 'levels'} whose outcome never varies": n_constant,
        "for having no weight": training.n_given - n_used - training.n_dropped - training.n_outside - n_constant,
    }
    reasons = "".join(f", {count:,} {reason}" for reason, count in others.items() if count)
    return f"{n_used:,} used, {training.n_dropped:,} left out for missing values{reasons}"


def _about_levels(factor: Levels) -> str:
    left_out = f", and {len(factor.constant):,} left out" if len(factor.constant) else ""
    return f"{len(factor.labels):,} of {factor.name}{left_out}"


def _about_errors(fit: Fit) -> str:
    covariance = fit.covariance
    if covariance.design_df is not None:
        return f"of a survey with {_about_survey(fit)}, on {max(covariance.design_df, 0):,} df"
    if not covariance.robust:
        return "model-based"
    return f"robust ({covariance.kind})" + f", in {_about_clusters(fit)}" * bool(covariance.n_clusters)


def _about_clusters(fit: Fit) -> str:
    """Unless they are given, a matched fit's clusters are its sets."""
    origins = fit.model.origins
    columns = [origins.get(key) for key in cluster_keys(origins) or ["matched"]]
    ways = zip(fit.covariance.cluster_counts, columns)
    return " and ".join(f"{count:,} clusters" + (f" of {column}" if column else "") for count, column in ways)


def _about_survey(fit: Fit) -> str:
    n_strata = fit.covariance.n_strata
    units = _about_clusters(fit) or f"{fit.totals.nobs:,} observations"
    return f"{units} in " + ("1 stratum" if n_strata == 1 else f"{n_strata:,} strata")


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
    without_odds = _without_odds(fit)
    tables = []
    for number, places in enumerate(fit.places_by_class):
        caption = ""
        if fit.family.k > 1:
            caption = f"{outcome.name} = {outcome.classes[number + 1]}, against {outcome.classes[0]}"
        own = (part[number * len(places) : (number + 1) * len(places)] for part in inference)
        figures = zip(fit.names, fit.values[places], fit.test_errors[places], *own)
        rows = [_row(has_odds, *each) for each in figures]
        for row in rows:
            if row[0] in without_odds:
                row[-2:] = "", ""
        tables.append(Table(caption, header, rows))
    if fit.threshold_names:
        cuts = zip(fit.threshold_names, fit.values[fit.threshold_places], fit.errors[fit.threshold_places])
        tables.append(Table("Thresholds", header[:3], [[label, *map(text.number, both)] for label, *both in cuts]))
    return tables


def _without_odds(fit: Fit) -> set[str]:
    """The terms whose odds ratio and its interval are left blank."""
    return basis_terms(fit) if fit.family.link == "logit" else set()


def _row(
    has_odds: bool, term: str, value: float, error: float, limits: np.ndarray, statistic: float, p_value: float
) -> list[str]:
    low, high = map(text.number, np.exp(limits) if has_odds else limits)
    test = ["" if math.isnan(statistic) else f"{statistic:.2f}", text.p_value(p_value)]
    ratio = [text.number(np.exp(value))] * has_odds
    interval = f"{low} to {high}" if low and high else ""
    return [term, text.number(value) or "aliased", text.number(error), *test, *ratio, interval]


def _about_fit(fit: Fit, scores: dict[str, float]) -> Facts:
    name, test = model_test(fit)
    facts = []
    if not math.isnan(test.p_value):
        statistic = f"chi-squared = {test.statistic:,.2f} on {test.df}"
        if fit.covariance.design_df is not None:
            statistic = f"F = {test.statistic / test.df:,.2f} on {test.df} and {fit.covariance.design_df:,}"
        facts.append((name, f"{statistic} df, {text.p_equals(test.p_value)}"))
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
    if (n_clusters := min(fit.covariance.cluster_counts, default=0)) and n_clusters <= df:
        return f"{n_clusters:,} clusters are too few to test {df:,} coefficients"
    if fit.covariance.negative_root is not None:
        return "the covariance is not positive definite"
    if fit.covariance.design_df is not None and fit.covariance.design_df < 1:
        return "the survey has no degrees of freedom left"
    return "the robust covariance is singular"


def _notes(fit: Fit) -> list[str]:
    notes = []
    if aliased := fit.aliased_names:
        groups = {"matched": " and the sets", "absorbed": " and the absorbed effects"}.get(fit.model.design or "", "")
        cause = f"Each follows exactly from earlier terms{groups}."
        notes.append(f"Aliased, so not estimated: {text.listing(aliased)}. {cause}")
    if fit.estimate.separation is not None:
        notes.append(separation_message(fit))
    if not fit.estimate.converged:
        notes.append(NOT_CONVERGED)
    if fit.covariance.has_too_few_clusters:
        notes.append(clusters_message(fit))
    if untestable := fit.names_where(fit.covariance.unknown_parameters & fit.finite):
        notes.append(f"{UNTESTABLE} So there is no test or interval for {text.listing(untestable)}.")
    if _without_odds(fit):
        notes.append(_NO_ODDS_FOR_A_BASIS)
    if fit.model.effects is not None:
        notes += _notes_on_effects(fit, fit.model.effects)
    return notes + variance_messages(fit)


def _notes_on_effects(fit: Fit, effects: FixedEffects) -> list[str]:
    """The bias is about 1 / T of each estimate, for T rows to an effect (Neyman and Scott, 1948; Greene, 2004)."""
    notes = [separated_effects_message(effects)] if effects.n_separated else []
    rows_each = fit.totals.n_trials / effects.rank
    if rows_each < _ENOUGH_FOR_AN_EFFECT and not fit.model.outcome.fractional and fit.names:
        largest = max(effects.factors, key=lambda factor: len(factor.labels)).name
        others = " and the other factors as terms" if len(effects.factors) > 1 else ""
        notes.append(
            f"With only {rows_each:.3g} observations for each absorbed effect, the estimates are biased away from "
            f"zero, by roughly {min(100 / max(rows_each - 1, 1), 100):.0f}% (the incidental parameter problem). A "
            f"logit model with matched={largest!r}{others} has no such bias."
        )
    return notes


def separated_effects_message(effects: FixedEffects) -> str:
    return (
        f"Together, the absorbed factors predict {effects.n_separated:,} of the rows perfectly. Some effects have no "
        "finite estimate, and were stopped at large values. The coefficients are at their limits."
    )


def variance_messages(fit: Fit) -> list[str]:
    """About any estimates whose variance came out negative."""
    if fit.covariance.negative_root is None or not (names := fit.names_where(fit.finite & np.isnan(fit.errors))):
        return []
    return [
        f"The variance is negative, so the standard error is NaN, for {text.listing(names)}. With clusters in several "
        "ways the covariance is a difference of sums, which can be negative if one way has few clusters, or if terms "
        "stand for its clusters. Absorb those terms, or cluster in one way."
    ]


def clusters_message(fit: Fit) -> str:
    if fit.covariance.design_df is not None:
        return (
            f"The survey has {_about_survey(fit)}, which leave no degrees of freedom for {fit.n_parameters:,} "
            "parameters. There are no tests or intervals. Fit fewer terms."
        )
    fewest = min(fit.covariance.cluster_counts)
    return (
        f"There are only {fewest:,} clusters, for {len(fit.estimate.free):,} parameters. The "
        "standard errors may be far too small, and so may the p-values. Cluster on smaller units, or fit fewer terms."
    )


NOT_CONVERGED = (
    "The fit did not converge, so its figures may be wrong. Look for extreme values and nearly identical terms."
)


def separation_message(fit: Fit) -> str:
    available = fit.family.link == "logit" and not fit.family.has_thresholds and not fit.covariance.robust
    remedy = "pass firth=True" if available else "use a logit model with firth=True and model-based errors"
    if fit.model.design is not None:
        remedy = "leave those terms out"
    return (
        f"Some rows are separated, and can be predicted perfectly. There is no finite estimate for "
        f"{text.listing(fit.separated_names)}. Any other estimates are at their limits. "
        f"For finite ones, merge rare levels or {remedy}."
    )
