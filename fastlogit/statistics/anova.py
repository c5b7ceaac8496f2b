"""`anova`: likelihood-ratio tests between nested models."""

import itertools

import numpy as np
import pandas as pd

from fastlogit.statistics.fitting.estimate import fitting_context
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import ChiSquared
from fastlogit.statistics.inference.nesting import check_nested
from fastlogit.statistics.result import Result, fit_of


def anova(*results: Result) -> pd.DataFrame:
    """Test each model against the one before it, by the likelihood ratio.

    Parameters
    ----------
    *results : Result
        Two or more fits of the same rows, from the smallest to the largest. Each must be able to reproduce the one
        before: it has the same terms and more, or a spline or a factor where that had a line.

    Returns
    -------
    pandas.DataFrame
        A row for each model, with `n_parameters`, `deviance` and `aic`; and against the one before, `df`, `lr` and
        `p_value`.

    Examples
    --------
    >>> from fastlogit import anova, regress
    >>> trial = {"treated": [0, 1], "cured": [3, 7], "patients": [10, 10]}
    >>> small = regress("cured ~ 1", trial, trials="patients")
    >>> large = regress("cured ~ treated", trial, trials="patients")
    >>> anova(small, large)[["df", "lr", "p_value"]].round(3)  # doctest: +NORMALIZE_WHITESPACE
                df     lr  p_value
    model
    1          NaN    NaN      NaN
    + treated  1.0  3.291     0.07
    """
    fits = [fit_of(result) for result in results]
    if len(fits) < 2:
        raise ValueError("anova compares two or more models. To test the terms of one, use its drop1().")
    for fit in fits:
        fit.require_likelihood("anova()", "the larger model's wald_test(), with the names of the added terms")
        if fit.firth:
            raise ValueError("Each model has another Firth penalty, so they cannot be compared. Use drop1().")
    tests = [(np.nan, np.nan, np.nan)]
    labels = [" + ".join(_terms(fits[0])) or "1"]
    for number, (small, large) in enumerate(itertools.pairwise(fits), start=1):
        with fitting_context(large.rows):
            small.check_rows_unchanged()
            large.check_rows_unchanged()
            check_nested(small, large, (number, number + 1))
        test = ChiSquared.of(2 * (small.loss - large.loss), large.n_parameters - small.n_parameters)
        tests.append((test.df, test.statistic, test.p_value))
        labels.append(_change(small, large))
    table = pd.DataFrame(tests, pd.Index(labels, name="model"), ["df", "lr", "p_value"])
    table.insert(0, "n_parameters", [fit.n_parameters for fit in fits])
    table.insert(1, "deviance", [result.deviance for result in results])
    table.insert(2, "aic", [result.aic for result in results])
    return table


def _terms(fit: Fit) -> list[str]:
    absorbed = [] if fit.model.effects is None else fit.model.effects.factors
    return [*fit.model.encoder.terms, *(f"{factor.name} (absorbed)" for factor in absorbed)]


def _change(small: Fit, large: Fit) -> str:
    """As one would update the formula."""
    before = _terms(small)
    after = _terms(large)
    removed = [f"- {name}" for name in before if name not in after]
    added = [f"+ {name}" for name in after if name not in before]
    return " ".join(removed + added) or "the same terms"
