"""The summary, as text and as HTML."""

import html
import math
import textwrap
from typing import NamedTuple

import numpy as np

from fastlogit.statistics.inference.fit import Fit, two_sided
from fastlogit.statistics.inference.hypotheses import model_test
from fastlogit.statistics.reports import text

_LINK_NAMES = {"logit": "logistic", "probit": "probit", "cloglog": "complementary log-log"}
_LEAST_CLUSTERS = 10
_Facts = list[tuple[str, str]]


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]

    def as_text(self) -> str:
        lines = [self.header, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines))
        laid_out = ("  ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]).rstrip() for line in lines)
        return "\n".join(filter(None, [self.caption, *laid_out]))

    def as_html(self) -> str:
        header = _tag("tr", "".join(_element("th", cell) for cell in self.header))
        body = "".join(_html_row(row) for row in self.rows)
        return _tag("table", _element("caption", self.caption) + _tag("thead", header) + _tag("tbody", body))


def _tag(name: str, inner: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{inner}</{name}>"


def _element(name: str, content: str, attributes: str = "") -> str:
    # Notebooks would read text between dollar signs as mathematics, unless they lie in different elements.
    return _tag(name, html.escape(content).replace("$", "<span>$</span>"), attributes)


def _html_row(cells: list[str] | tuple[str, str], attributes: str = "") -> str:
    others = "".join(_element("td", cell, attributes) for cell in cells[1:])
    return _tag("tr", _element("th", cells[0], ' style="text-align: left"') + others)


def _facts_as_text(facts: _Facts) -> str:
    width = max(len(name) for name, _ in facts) + 2
    return "\n".join(f"{name + ':':<{width}}{value}" for name, value in facts)


def _facts_as_html(facts: _Facts) -> str:
    return _tag("table", "".join(_html_row(fact, ' style="text-align: left"') for fact in facts))


class Summary(str):
    """The summary's text, which a notebook shows as HTML."""

    _html: str

    def as_text(self) -> str:
        return str.__str__(self)

    def as_html(self) -> str:
        return self._html

    __repr__, _repr_html_ = as_text, as_html


def summary(fit: Fit, limits: np.ndarray, alpha: float, method: str, scores: dict[str, float]) -> Summary:
    """`limits` are those of `fit.places`, and `scores` the result's measures of fit."""
    title, head, foot, notes = _title(fit), _about_data(fit), _about_fit(fit, scores), _notes(fit)
    tables = _coefficient_tables(fit, limits, f"{100 * (1 - alpha):g}% {'profile ' * (method == 'profile')}interval")
    wrapped = [textwrap.fill(note, 110, break_on_hyphens=False, break_long_words=False) for note in notes]
    parts = [title, _facts_as_text(head), *(table.as_text() for table in tables), _facts_as_text(foot), *wrapped]
    found = Summary("\n\n".join(parts))
    parts = [_element("h4", title), _facts_as_html(head), *(table.as_html() for table in tables), _facts_as_html(foot)]
    found._html = _tag("div", "\n".join([*parts, *(_element("p", note) for note in notes)]))
    return found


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
    return (
        "Event",
        f"{name} = {classes[1]} ({count}), against {classes[0]}" if classes else f"a success in {name} ({count})",
    )


def _about_data(fit: Fit) -> _Facts:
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
    return [*facts, ("Standard errors", errors)]


def _coefficient_tables(fit: Fit, limits: np.ndarray, interval: str) -> list[Table]:
    has_odds, n_terms = fit.family.link == "logit", len(fit.names)
    header = ["", "Estimate", "Std. error", "z", "p", *["Odds ratio"] * has_odds, interval]
    rows = [_row(fit, place, bounds, has_odds) for place, bounds in zip(fit.places, limits)]
    (name, classes, _, _), tables = fit.model.outcome, []
    for number in range(len(fit.places_by_class)):
        caption = f"{name} = {classes[number + 1]}, against {classes[0]}" if fit.family.k > 1 else ""
        own = rows[number * n_terms : (number + 1) * n_terms]
        tables.append(Table(caption, header, [[term, *cells] for term, cells in zip(fit.names, own)]))
    if fit.threshold_names:
        figures = zip(fit.threshold_names, fit.values[fit.threshold_places], fit.errors[fit.threshold_places])
        tables.append(Table("Thresholds", header[:3], [[label, *map(text.number, both)] for label, *both in figures]))
    return tables


def _row(fit: Fit, place: int, bounds: np.ndarray, has_odds: bool) -> list[str]:
    value, error = fit.values[place], fit.errors[place]
    z = value / error
    low, high = map(text.number, np.exp(bounds) if has_odds else bounds)
    test = ["" if math.isnan(z) else f"{z:.2f}", text.p_value(float(two_sided(z)))]
    ratio = [text.number(np.exp(value))] * has_odds
    return [
        text.number(value) or "aliased",
        text.number(error),
        *test,
        *ratio,
        f"{low} to {high}" if low and high else "",
    ]


def _about_fit(fit: Fit, scores: dict[str, float]) -> _Facts:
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
    return facts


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
