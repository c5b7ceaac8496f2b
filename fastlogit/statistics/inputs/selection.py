"""The rows that a formula can use: its factors are evaluated on all, and those where one is missing are left out."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastlogit.exceptions import warn
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.factors import Raw, evaluate
from fastlogit.statistics.inputs.gaps import gaps_in
from fastlogit.statistics.inputs.tables import missing_rows


class Selection(NamedTuple):
    raws: dict[str, Raw]  # by factor, on all the rows
    kept: np.ndarray
    n_undefined: Counter[str]  # the rows where a factor has its inputs and yet is NaN, as the logarithm of -1 is

    def taken(self) -> dict[str, Raw]:
        return {name: raw.take(self.kept) for name, raw in self.raws.items()}

    def warn_if_extrapolated(self) -> None:
        for name, raw in self.raws.items():
            if raw.extrapolated is not None and (count := np.count_nonzero(raw.extrapolated & self.kept)):
                warn(
                    f"{count:,} of the rows lie beyond the range of the spline in {name!r}. It is extended to reach "
                    "them, and may be far from the truth there."
                )


def select_rows(expressions: Mapping[str, Expression], columns: Mapping[str, pd.Series], keep: np.ndarray) -> Selection:
    """Those of the rows in `keep` that have every factor. Transforms that have yet to learn do so from these."""
    n_rows = len(keep)
    computed = {name: each for name, each in expressions.items() if not each.is_variable}
    raws = {name: evaluate(each, columns, n_rows) for name, each in expressions.items() if name not in computed}
    keep = keep & ~missing_rows([raw.first for raw in raws.values()], n_rows)
    if not keep.any():
        return Selection({}, keep, Counter())
    raws |= _evaluate_and_learn(computed, columns, keep)
    kept = keep.copy()
    n_undefined: Counter[str] = Counter()
    for name, expression in computed.items():
        if (missing := keep & raws[name].missing()).any():
            kept &= ~missing
            if not expression.is_gap_aware:
                n_undefined[name] = int(np.count_nonzero(missing & ~_lacks_input(expression, columns, n_rows)))
    return Selection({name: raws[name] for name in expressions}, kept, +n_undefined)


def _evaluate_and_learn(
    expressions: Mapping[str, Expression], columns: Mapping[str, pd.Series], keep: np.ndarray
) -> dict[str, Raw]:
    """Which rows are used is known only afterwards. So transforms learn from a guess, and again if it was wrong."""
    new = [name for name, each in expressions.items() if not each.state]
    needed = {name for each in expressions.values() if not each.is_gap_aware for name in each.variables}
    guess = keep & ~missing_rows([columns[name] for name in needed], len(keep))
    if not guess.any():
        guess = keep
    raws = {name: evaluate(each, columns, len(keep), guess) for name, each in expressions.items()}
    if learners := [name for name in new if expressions[name].state]:
        used = keep.copy()
        for name, expression in expressions.items():
            used &= ~_missing_whatever_is_learnt(expression, columns, raws[name])
        if not np.array_equal(used, guess):
            for name in learners:
                expressions[name].state = {}
                raws[name] = evaluate(expressions[name], columns, len(keep), used)
    return raws


def _lacks_input(expression: Expression, columns: Mapping[str, pd.Series], n_rows: int) -> np.ndarray:
    return missing_rows([columns[name] for name in expression.variables], n_rows)


def _missing_whatever_is_learnt(expression: Expression, columns: Mapping[str, pd.Series], raw: Raw) -> np.ndarray:
    """Where `np.log(center(x))` is NaN depends on the mean, so those rows must count towards it."""
    missing = raw.missing()
    if not expression.state:
        return missing
    return missing & (raw.unlearnt | _lacks_input(expression, columns, len(missing)))


def blame_gaps(expression: Expression, columns: Mapping[str, pd.Series], raw: Raw) -> dict[str, np.ndarray]:
    """The rows where a factor is missing, by the variable that is too. Any others go under the factor's name."""
    missing = raw.missing()
    blamed = {name: missing & gaps_in(columns[name]) for name in expression.variables}
    if not expression.is_variable:
        blamed[expression.name] = missing & ~_lacks_input(expression, columns, len(missing))
    return blamed


def warn_undefined(name: str, n_rows: int) -> None:
    warn(f"{name!r} is NaN in {n_rows:,} of the rows, which are left out.")
