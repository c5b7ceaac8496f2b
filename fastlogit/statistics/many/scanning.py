"""`scan`."""

import math
import numbers
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.exceptions import SeparationWarning, warn
from fastlogit.objective.derivatives import shard_derivatives
from fastlogit.optimize.additions import Added, Additions, separating_sign
from fastlogit.optimize.curvature.information import Information
from fastlogit.optimize.records import Status
from fastlogit.solving.tally import Tally
from fastlogit.statistics.fitting.estimate import estimate, fitting_context, problem_of
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.hypotheses import likelihood_ratios
from fastlogit.statistics.inference.needs import Need
from fastlogit.statistics.many.candidates import Candidates
from fastlogit.statistics.many.figures import Figures, is_one_class, status_of
from fastlogit.statistics.many.recipe import Recipe, read_data
from fastlogit.statistics.reports.summary import separation_message


def scan(
    formula: str,
    data: Any,
    candidates: Any,
    test: str = "wald",
    firth: bool | str = False,
    *,
    missing: float | None = None,
    alpha: float = 0.05,
    verbose: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Add each of many candidates in turn to one model, and test it.

    Parameters
    ----------
    formula : str
        The model without any candidate, as in `regress`. It may be binomial or ordinal.
    data : table or dict
        A pandas, Polars or Arrow table in memory.
    candidates : array, sparse matrix, table or list of str
        A column of numbers for each candidate, with the data's rows in the same order; or names of the data's columns.
        An array may be of any number type, and memory-mapped. A missing value drops its row for that candidate alone.
    test : {"wald", "lr", "score"}, default "wald"
        What gives the p-values: Wald's test, the likelihood ratio, or Rao's score test. The intervals are Wald's.
    firth : bool or "separated", default False
        Firth's penalty for every fit, or only where a candidate's estimate would be infinite.
    missing : number, optional
        A value that marks a missing one among the candidates, such as -127 in int8. NaN, null and a mask always do.
    alpha : float, default 0.05
        One less the level of the intervals: 0.05 gives 95%.
    verbose : int, default 0
        1 shows a progress bar.
    **options
        Those of `regress`, such as `link`, `offset`, `cluster` and `n_jobs`.

    Returns
    -------
    pandas.DataFrame
        `estimate`, `se`, `low`, `high`, `p_value`, `log10_p`, `nobs` and `status`, by candidate. One that is constant,
        or follows from the model's terms, is NaN and `ALIASED`. With `firth="separated"`, the column `firth` says
        which were refitted.

    Warns
    -----
    SeparationWarning or ConvergenceWarning
        Once, with the number of fits of each status, unless all converged.

    Examples
    --------
    >>> from fastlogit import scan
    >>> trial = {"treated": [0, 1, 0, 1], "old": [0, 0, 1, 1], "cured": [3, 7, 2, 8]}
    >>> found = scan("cured ~ 1", trial, ["treated", "old"], test="lr", trials=10)
    >>> found["p_value"].round(4).to_dict()
    {'treated': 0.0012, 'old': 1.0}
    """
    _check_choices(test, firth, missing, options)
    table = read_data(formula, data)
    offered = Candidates(candidates, table)
    recipe = Recipe(formula, table, {**options, "firth": bool(firth)}, set_aside=offered.names)
    base = recipe.fit_whole()
    if test != "wald":
        base.require_likelihood(f"test={test!r}", "test='wald'")
    if test == "score" and not base.offers(Need.SEPARATE_ROWS):
        raise ValueError("test='score' is not available with absorbed effects or matched sets. Use test='lr'.")

    figures = Figures(offered.count, 1, alpha)
    with Tally(offered.count, verbose, lambda number: f"candidate {offered.index.tolist()[number]!r}") as tally:
        fits = _Scan(recipe, base, test, firth, math.nan if missing is None else float(missing), figures, tally)
        for some, values in offered.batches(base.shard.n_threads):
            fits.add(some, values)
    tally.raise_if_all_failed()
    tally.warn("Their estimates are infinite, and firth='separated' makes those finite.")
    if base.estimate.separation is not None and fits.firth is not True:
        warn(f"In the model without candidates: {separation_message(base)}", SeparationWarning)
    found = figures.table(offered.index, tally.status)
    return found.assign(firth=fits.used_firth) if firth == "separated" else found


def _check_choices(test: Any, firth: Any, missing: Any, options: dict[str, Any]) -> None:
    if not isinstance(test, str) or test not in ("wald", "lr", "score"):
        raise ValueError(f"test must be 'wald', 'lr' or 'score'; got {test!r}.")
    if not (isinstance(firth, bool | np.bool_) or (isinstance(firth, str) and firth == "separated")):
        raise ValueError(f"firth must be True, False or 'separated'; got {firth!r}.")
    if missing is not None and not isinstance(missing, numbers.Real):
        raise ValueError(f"missing must be the number that marks a missing value; got {missing!r}.")
    if options.get("family") == "multinomial":
        raise ValueError("scan gives one estimate for each candidate, so it cannot take family='multinomial'.")


class _Scan:
    """Fills in the `figures`: by the compiled loop where it can, and otherwise as `regress` would."""

    def __init__(
        self, recipe: Recipe, base: Fit, test: str, firth: bool | str, marker: float, figures: Figures, tally: Tally
    ) -> None:
        self.recipe = recipe
        self.base = base
        self.test = test
        self.firth = firth if isinstance(firth, str) else bool(firth)
        self.marker = marker
        self.figures = figures
        self.tally = tally
        self.used_firth = np.zeros(len(figures.nobs), bool)
        shard = base.shard
        self.kept = None if shard.encoded.kept.all() else np.flatnonzero(shard.encoded.kept)
        self.additions = None
        if recipe.is_plain and self.firth is not True:
            with fitting_context(shard):
                self.additions = Additions.of(shard, base.estimate, recipe.encoder.intercept, shard.details.frequencies)

    def add(self, some: np.ndarray, values: np.ndarray) -> None:
        """`values` has a column for each of `some` of the candidates."""
        is_left = np.ones(len(some), bool)
        scores = np.full(len(some), np.nan)
        if self.additions is not None:
            added = self.additions.fit(values, self.kept, self.marker, refits=self.test != "wald")
            is_left = self._take_from_loop(some, added)
            scores = added.score
        for place in np.flatnonzero(is_left).tolist():
            column = values[:, place].astype(np.float64)
            column[column == self.marker] = np.nan
            with self.tally.trying(some[place]):
                self.tally.end(some[place], self._add_alone(some[place], column, scores[place]))

    def _take_from_loop(self, some: np.ndarray, added: Added) -> np.ndarray:
        """Return which are left."""
        self.figures.nobs[some] = self.base.totals.nobs - np.rint(added.n_missing)
        is_done = added.is_done
        self.figures.set_wald(some[is_done], added.estimate[is_done, None], added.error[is_done, None])
        if self.test != "wald":
            statistics = added.score if self.test == "score" else added.likelihood_ratio
            self.figures.set_chi_squared(some[is_done], statistics[is_done])
        self.tally.end(some[is_done], Status.CONVERGED)
        is_constant = added.is_constant & (self.figures.nobs[some] > 0)
        self.tally.end(some[is_constant], Status.ALIASED)
        return ~is_done & ~is_constant

    def _add_alone(self, number: int, column: np.ndarray, score: float) -> Status:
        """`score` is the statistic, if the loop found it."""
        shard = self.base.shard
        x = column[shard.encoded.kept]
        if np.isinf(x).any():
            raise ValueError("It has an infinite value. Make that NaN to leave its row out.")
        is_present = ~np.isnan(x)
        y = shard.response.y[is_present]
        frequencies = shard.details.frequencies
        self.figures.nobs[number] = len(y) if frequencies is None else frequencies[is_present].sum()
        if is_one_class(y):
            return Status.SEPARATED
        sign = 0
        if self.additions is not None and self.recipe.encoder.intercept and self.base.estimate.separation is None:
            sign = separating_sign(x[is_present], y)
        needs_fit = self.firth or self.test == "lr" or (self.test == "score" and math.isnan(score))
        if sign and not needs_fit:
            self.figures.estimate[number] = sign * math.inf
            if self.test == "score":
                self.figures.set_chi_squared(number, score)
            return Status.SEPARATED

        uses_firth = self.firth is True or bool(self.firth and sign)
        fit = self.recipe.fit(uses_firth, added=column)
        place = int(fit.column_places[-1, 0])
        if self.firth and np.isinf(fit.values[place]):
            fit = self.recipe.fit(True, added=column)
        self.used_firth[number] = fit.firth
        self.figures.set_from(number, 0, fit, place)
        if np.isnan(fit.values[place]):
            return Status.ALIASED
        if self.test != "wald":
            with fitting_context(fit.rows):
                statistic = _score(fit) if self.test == "score" else _likelihood_ratio(fit)
            self.figures.set_chi_squared(number, statistic)
        return status_of(fit, place)


def _likelihood_ratio(fit: Fit) -> float:
    """For the last column. Under Firth's penalty the smaller model keeps the larger one's."""
    if fit.firth:
        return likelihood_ratios(fit, fit.column_places[-1])[0]
    null = fit.refit(np.arange(len(fit.model.encoder.names) - 1))
    return max(2 * (null.loss - fit.loss), 0.0)


def _score(fit: Fit) -> float:
    """g' I^-1 g, with the gradient and expected information at the plain fit that lacks the last column."""
    encoder = fit.model.encoder
    null = estimate(fit.rows, np.arange(len(encoder.names) - 1), encoder.intercept)
    basis = fit.estimate.information.basis
    _, gradient, matrix = shard_derivatives(null.theta, basis, True, fit.shard)
    whitened = gradient @ Information.of(problem_of(fit.rows, fit.estimate), basis, matrix).root
    return float(whitened @ whitened)
