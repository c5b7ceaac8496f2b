"""`regress_by`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.data.grouping import Grouping, encode_groups
from fastlogit.exceptions import warn
from fastlogit.optimize import batches, small
from fastlogit.optimize.exact import EXACT
from fastlogit.optimize.records import Status
from fastlogit.solving.tally import Tally
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.factors import Categorical
from fastlogit.statistics.inputs.tables import find_labels, missing_rows, plain, read_table, select
from fastlogit.statistics.many.figures import Figures, is_one_class, status_of
from fastlogit.statistics.many.recipe import Recipe, read_data


def regress_by(
    formula: str, data: Any, by: str | Sequence[str], *, alpha: float = 0.05, verbose: int = 0, **options: Any
) -> pd.DataFrame:
    """Fit a formula to each group of rows, as `regress` would to that group alone.

    Parameters
    ----------
    formula : str
        As in `regress`.
    data : table or dict
        A pandas, Polars or Arrow table in memory. Its rows may come in any order.
    by : str or list of str
        The columns whose values make the groups. A row that lacks one is left out.
    alpha : float, default 0.05
        One less the level of the intervals: 0.05 gives 95%.
    verbose : int, default 0
        1 shows a progress bar.
    **options
        Those of `regress`, such as `link`, `trials`, `cluster`, `firth` and `n_jobs`.

    Returns
    -------
    pandas.DataFrame
        `estimate`, `se`, `low`, `high`, `p_value`, `log10_p`, `nobs` and `status`, by group and term; for a
        multinomial model by group, class and term. A level that a group lacks is NaN there. So is every term of a
        group that has one class, which is `SEPARATED`, or that `FAILED`.

    Warns
    -----
    SeparationWarning or ConvergenceWarning
        Once, with the number of fits of each status, unless all converged.

    Examples
    --------
    >>> from fastlogit import regress_by
    >>> trial = {"site": ["east", "east", "west", "west"], "treated": [0, 1, 0, 1], "cured": [3, 7, 5, 6]}
    >>> found = regress_by("cured ~ treated", trial, by="site", trials=10)
    >>> found.xs("treated", level="term")[["estimate", "se"]].round(2)  # doctest: +NORMALIZE_WHITESPACE
          estimate    se
    site
    east      1.69  0.98
    west      0.41  0.90
    """
    table = read_data(formula, data)
    names = _read_by(by)
    recipe = Recipe(formula, table, options, set_aside=names)
    firth = bool(recipe.options.firth)
    groups = _Groups(recipe, read_table(table, names).columns)
    terms = _Terms(recipe)
    figures = Figures(groups.count, len(terms.places), alpha)
    figures.nobs[:] = groups.nobs

    with Tally(groups.count, verbose, groups.label_of) as tally:
        if recipe.is_plain and not firth and recipe.is_row_wise:
            _fit_by_loop(recipe, groups, figures, tally)
        for number in tally.waiting:
            if groups.has_one_class(number):
                tally.end(number, Status.SEPARATED)
                continue
            with tally.trying(number):
                fit = recipe.fit(firth, groups.data_rows_of(number))
                figures.set_from(number, terms.places_of(fit), fit, fit.places)
                tally.end(number, status_of(fit, slice(None)))
    tally.raise_if_all_failed()
    tally.warn("A separated term is infinite, unless firth=True. A group of one class has no estimates.")
    _warn_of_other_references(recipe, groups)
    return figures.table(_every_pair(groups.index, terms.index), tally.status)


def _read_by(by: Any) -> list[str]:
    names = list(by) if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError("by must be a column's name, or a list of names. Make the groups' labels a column of the data.")
    if "term" in names or len(set(names)) < len(names):
        raise ValueError(f"by must name different columns, and none may be called 'term'; got {names}.")
    return names


class _Groups:
    """The rows that the model uses, by group. The rows that have no label come last, as one more group."""

    def __init__(self, recipe: Recipe, columns: dict[str, pd.Series]) -> None:
        self.rows = recipe.training.rows
        is_labelled = ~missing_rows(columns.values(), recipe.training.n_given)
        if not is_labelled.any():
            raise ValueError(f"Every row has a missing value in {' or '.join(map(repr, columns))}.")
        labelled = {name: plain(select(series, is_labelled)) for name, series in columns.items()}
        self.index, codes = _encode(labelled, self.rows.n_threads)
        self.count = len(self.index)
        self._data_codes = codes
        if not is_labelled.all():
            self._data_codes = np.full(len(is_labelled), self.count)
            self._data_codes[is_labelled] = codes
        kept = self.rows.encoded.kept
        self.codes = self._data_codes if kept.all() else self._data_codes[kept]
        self.grouping = Grouping.of(self.codes, self.count + 1, self.rows.n_threads)
        self._data_grouping = self.grouping if kept.all() else None

    @property
    def nobs(self) -> np.ndarray:
        frequencies = self.rows.details.frequencies
        counts = self.grouping.sizes if frequencies is None else np.bincount(self.codes, frequencies, self.count + 1)
        return counts[:-1]

    def label_of(self, number: int) -> str:
        (labels,) = self.index[[number]].tolist()
        return f"group {', '.join(map(repr, labels))}"

    def has_one_class(self, number: int) -> bool:
        return is_one_class(self.rows.response.y[self.grouping.rows_of(number)])

    def data_rows_of(self, number: int) -> np.ndarray:
        """With the incomplete ones, from which a term such as `x - x.mean()` may be computed."""
        if self._data_grouping is None:
            self._data_grouping = Grouping.of(self._data_codes, self.count + 1, self.rows.n_threads)
        return self._data_grouping.rows_of(number)

    def count_lacking(self, is_present: np.ndarray) -> int:
        """The groups that have rows, but none of these."""
        counts = np.bincount(self.codes[is_present], minlength=self.count + 1)
        return int(np.count_nonzero(((counts == 0) & (self.grouping.sizes > 0))[:-1]))


def _encode(columns: dict[str, pd.Series], n_threads: int) -> tuple[pd.MultiIndex, np.ndarray]:
    """The combinations of labels that occur, in order, and each row's place among them."""
    encoded = [_encode_column(name, series, n_threads) for name, series in columns.items()]
    labels, codes = encoded[0]
    level_codes = [np.arange(len(labels))]
    for labels, own in encoded[1:]:
        pairs, codes = encode_groups(codes.astype(np.int64) * len(labels) + own, n_threads)
        level_codes = [earlier[pairs // len(labels)] for earlier in level_codes] + [pairs % len(labels)]
    levels = [pd.Index(labels, tupleize_cols=False) for labels, _ in encoded]
    return pd.MultiIndex(levels, level_codes, names=list(columns), verify_integrity=False), codes


def _encode_column(name: str, series: pd.Series, n_threads: int) -> tuple[Any, np.ndarray]:
    if series.dtype.kind in "biu":
        return encode_groups(series.to_numpy(), n_threads)
    coded = find_labels(series, n_threads)
    labels = coded.levels_present(name)
    return labels, coded.codes_among(labels, n_threads)


class _Terms:
    """Those of the model on all the rows, which each group's are among."""

    def __init__(self, recipe: Recipe) -> None:
        model = recipe.training.model
        names = ["Intercept"] * (model.encoder.intercept and not model.family.has_thresholds) + model.encoder.names
        levels = {"class": model.outcome.classes[1:], "term": names} if model.family.k > 1 else {"term": names}
        codes = np.indices([len(level) for level in levels.values()]).reshape(len(levels), -1)
        self.index = pd.MultiIndex(list(levels.values()), codes, names=list(levels))
        self.places = {label: place for place, label in enumerate(self.index.tolist())}

    def places_of(self, fit: Fit) -> np.ndarray:
        labels = fit.labels.tolist() if fit.family.k > 1 else [(name,) for name in fit.names]
        if others := [label for label in labels if label not in self.places]:
            raise ValueError(f"It has the term {others[0][-1]!r}, which the whole table has not. Make that a column.")
        return np.array([self.places[label] for label in labels], np.int64)


def _fit_by_loop(recipe: Recipe, groups: _Groups, figures: Figures, tally: Tally) -> None:
    encoder = recipe.encoder
    loop = small.Loop(groups.rows.family, np.zeros(len(encoder.names) + 1), encoder.intercept, EXACT)
    own = slice(0 if encoder.intercept else 1, None)  # the loop keeps a first place for the intercept
    is_labelled = np.arange(groups.count + 1) < groups.count
    for numbers, results in batches.fit_groups(loop, groups.rows, groups.grouping, chosen=is_labelled):
        is_done = results.is_done & ~np.isnan(results.errors).all(axis=1)
        errors = results.errors[is_done, own]
        estimates = np.where(np.isnan(errors), math.nan, results.theta[is_done, own])
        figures.set_wald(numbers[is_done], estimates, errors)
        tally.end(numbers[is_done], Status.CONVERGED)
        tally.end(numbers[results.has_one_class], Status.SEPARATED)


def _warn_of_other_references(recipe: Recipe, groups: _Groups) -> None:
    """There the same term stands for another comparison."""
    rows = groups.rows
    in_terms = [member for block in recipe.encoder.blocks for member in block.factors]
    references = []
    for name, factor in recipe.encoder.factors.items():
        if isinstance(factor, Categorical) and factor.is_indicator and (factor, True) in in_terms:
            references.append((name, factor.levels[factor.reference], rows.encoded.values[name][0] == factor.reference))
    if rows.family.k > 1:
        outcome = recipe.training.model.outcome
        references.append((outcome.name, outcome.classes[0], rows.response.y == 0))
    for name, level, is_reference in references:
        if count := groups.count_lacking(is_reference):
            warn(
                f"{count:,} of the groups have no row where {name!r} is {level!r}, its reference. In each of those, "
                "the first level that it has is the reference instead, and is NaN."
            )


def _every_pair(groups: pd.MultiIndex, terms: pd.MultiIndex) -> pd.MultiIndex:
    codes = [np.repeat(each, len(terms)) for each in groups.codes] + [
        np.tile(each, len(groups)) for each in terms.codes
    ]
    levels = [*groups.levels, *terms.levels]
    return pd.MultiIndex(levels, codes, names=[*groups.names, *terms.names], verify_integrity=False)
