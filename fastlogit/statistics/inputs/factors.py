"""A formula's factors: what each learns from the training rows, and its values on any rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns

from fastlogit.data.categorical import Coded
from fastlogit.data.vectors import readable
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.functions import Categorized
from fastlogit.statistics.inputs.gaps import gaps_in
from fastlogit.statistics.inputs.tables import (
    as_series,
    check_bare_factor,
    find_labels,
    is_numeric,
    missing_rows,
    plain,
    select,
)

# A numeric factor's columns, or a categorical one's single column of codes.
Values = list[np.ndarray]
_PROBE_ROWS = 3


class Raw(NamedTuple):
    """An expression's result, as named series."""

    columns: dict[str, pd.Series]
    categorized: Categorized | None
    unlearnt: np.ndarray | None = None  # these two are as in `Evaluated`, and `take` leaves them behind
    extrapolated: np.ndarray | None = None

    def missing(self) -> np.ndarray:
        return missing_rows(self.columns.values(), len(next(iter(self.columns.values()))))

    def take(self, keep: np.ndarray) -> "Raw":
        return Raw({name: plain(select(series, keep)) for name, series in self.columns.items()}, self.categorized)

    @property
    def first(self) -> pd.Series:
        return next(iter(self.columns.values()))


def evaluate(
    expression: Expression, columns: Mapping[str, pd.Series], n_rows: int, used: np.ndarray | None = None
) -> Raw:
    """A transform that has yet to learn does so from the rows in `used`, or from all."""
    name = expression.name
    value, unlearnt, extrapolated = expression.evaluate(columns, np.ones(n_rows, bool) if used is None else used)
    categorized = value if isinstance(value, Categorized) else None
    if categorized is not None:
        value = categorized.data
    elif (metadata := getattr(value, "__formulaic_metadata__", None)) and metadata.kind.value == "categorical":
        categorized = Categorized(None)
    split = value if isinstance(value, pd.Series) else as_columns(value)
    if isinstance(split, dict):
        named = {f"{name}[{key}]": column for key, column in split.items() if not str(key).startswith("__")}
    else:
        named = {name: split}
    series = {key: _in_row_order(getattr(column, "__wrapped__", column), expression) for key, column in named.items()}
    if not series or any(len(column) != n_rows for column in series.values()):
        raise ValueError(f"{name!r} must give one value for each row. Make it a column of the data.")
    return Raw(series, categorized, unlearnt, extrapolated)


def _in_row_order(column: Any, expression: Expression) -> pd.Series:
    """`x.groupby(g).rolling(3).mean()` comes sorted by group, with the rows' numbers last in its index."""
    if isinstance(column, pd.Series) and ".groupby(" in expression.name:
        rows = column.index.get_level_values(-1)
        if rows.sort_values().equals(pd.RangeIndex(len(rows))):
            column = column.iloc[rows.argsort()]
    return as_series(column, repr(expression.name))


def telling_rows(expression: Expression, columns: Mapping[str, pd.Series], raw: Raw) -> list[list[int]]:
    """The rows likeliest to show that a term looks at others. Caps change only extremes, and fills only gaps."""
    groups = []
    for series in [raw.first, *(columns[name] for name in expression.variables)]:
        gaps = gaps_in(series)
        if gaps.any():
            groups.append([int(gaps.argmax())])
        if series.dtype.kind in "biuf" and not gaps.all():
            values = series.to_numpy(np.float64, na_value=np.nan) if gaps.any() else series.to_numpy()
            groups.append([int(np.nanargmin(values)), int(np.nanargmax(values))])
    return groups


class _Probes(NamedTuple):
    """A few training rows."""

    columns: dict[str, pd.Series]
    expected: dict[str, pd.Series]
    groups: list[list[int]]  # each is evaluated with no other rows


class Factor(ABC):
    spans_intercept = False  # whether its columns add up to one, so that a term may have to leave one out

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.name = expression.name
        self.variables = expression.variables
        self._probes = _Probes({}, {}, [])

    def keep_probes(self, columns: Mapping[str, pd.Series], raw: Raw) -> None:
        """Both are of the rows used."""
        if self.expression.is_variable:
            return
        telling = telling_rows(self.expression, columns, raw)
        evenly_spaced = np.linspace(0, len(raw.first) - 1, _PROBE_ROWS).astype(int)
        rows = np.unique(np.concatenate([evenly_spaced, *telling]))
        groups = [[place] for place in range(len(rows))] + [np.searchsorted(rows, each).tolist() for each in telling]
        own = {name: columns[name] for name in self.variables}
        self._probes = _Probes(_some_rows(own, rows), _some_rows(raw.columns, rows), groups)

    @functools.cached_property
    def row_wise(self) -> bool:
        """False if a row's value depends on other rows, as in `x - x.mean()`. New rows would go wrong."""
        try:
            return all(map(self._is_same_alone, self._probes.groups))
        except ValueError:
            return False

    def _is_same_alone(self, rows: list[int]) -> bool:
        alone = evaluate(self.expression, _some_rows(self._probes.columns, rows), len(rows)).columns
        return same_values(alone, self._probes.expected, rows)

    def check_row_wise(self) -> None:
        if not self.row_wise:
            raise ValueError(
                f"{self.name!r} depends on other rows than its own, so it cannot be computed for new values. Use a "
                "transform that remembers the training data, such as center(), scale() or bs(), or a column."
            )

    @abstractmethod
    def values(self, raw: Raw, n_threads: int) -> Values: ...

    @abstractmethod
    def names(self, reduced: bool) -> list[str]: ...


def _some_rows(columns: Mapping[str, pd.Series], rows: Any) -> dict[str, pd.Series]:
    return {name: pd.Series(series.array[rows], copy=False) for name, series in columns.items()}


def same_values(found: Mapping[str, pd.Series], whole: Mapping[str, pd.Series], rows: Any = slice(None)) -> bool:
    """Whether `found` is, up to rounding, those rows of `whole`."""
    return found.keys() == whole.keys() and all(_same(found[key], whole[key], rows) for key in found)


def _same(found: pd.Series, whole: pd.Series, rows: Any) -> bool:
    expected = whole.iloc[rows]
    if not (is_numeric(found) and is_numeric(whole)):
        known = expected.notna().to_numpy()
        return np.array_equal(found.notna(), known) and found[known].tolist() == expected[known].tolist()
    sizes = np.abs(whole.to_numpy(np.float64))
    rounding = 1e-12 * min(1, sizes.max(initial=0, where=np.isfinite(sizes)))  # a column may be tiny throughout
    return np.allclose(found.to_numpy(np.float64), expected.to_numpy(np.float64), 1e-9, rounding, equal_nan=True)


class Numeric(Factor):
    def __init__(self, expression: Expression, raw: Raw) -> None:
        super().__init__(expression)
        self.column_names = list(raw.columns)
        self.is_boolean = expression.is_code and raw.first.dtype == bool

    def values(self, raw: Raw, n_threads: int) -> Values:
        for series in raw.columns.values():
            if not is_numeric(series) and len(series):
                raise ValueError(f"{self.name!r} must hold numbers, as it did in the fit; got {series.dtype}.")
        return [readable(series.to_numpy()) if len(series) else np.empty(0) for series in raw.columns.values()]

    def names(self, reduced: bool) -> list[str]:
        return self.column_names


class Categorical(Factor):
    def __init__(self, expression: Expression, options: Categorized | None, coded: Coded) -> None:
        super().__init__(expression)
        _, contrasts, declared, self.spans_intercept = options or Categorized(None)
        self.contrasts = _read_contrasts(contrasts)
        if declared is None:
            self.levels = coded.levels_present(self.name)
        else:
            present = set(coded.values)
            self.levels = [level for level in declared if level in present]
            if len(self.levels) != len(present):
                raise ValueError(f"The levels of {self.name!r} must list each of its values once.")
        if len(self.levels) < 2 and not expression.may_have_one_level:
            raise ValueError(f"{self.name!r} has only the level {self.levels[0]!r} in the rows used. Leave it out.")
        self.is_indicator = isinstance(self.contrasts, TreatmentContrasts)
        self.reference = int(np.argmin(self.indicator_columns(reduced=True))) if self.is_indicator else 0

    def values(self, raw: Raw, n_threads: int) -> Values:
        """An unseen level has the code -1."""
        return [find_labels(raw.first, n_threads).codes_among(self.levels, n_threads)]

    def _fields(self, reduced: bool) -> list[Any]:
        try:
            return list(self.contrasts.get_coding_column_names(self.levels, reduced_rank=reduced))
        except ValueError as error:
            raise ValueError(f"In {self.name!r}: {error}") from None

    def names(self, reduced: bool) -> list[str]:
        pattern = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        return [pattern.format(name=self.name, field=field) for field in self._fields(reduced)]

    def indicator_columns(self, reduced: bool) -> np.ndarray:
        """Under treatment coding, the column in which each level has its 1, or -1 for the reference."""
        places = {level: place for place, level in enumerate(self._fields(reduced))}
        return np.array([places.get(level, -1) for level in self.levels])

    def coding(self, reduced: bool) -> np.ndarray:
        """Each level's values in the factor's columns."""
        if self.is_indicator:
            columns = self.indicator_columns(reduced)
            return 1.0 * (columns[:, None] == np.arange(columns.max() + 1))
        return np.asarray(self.contrasts.get_coding_matrix(self.levels, reduced_rank=reduced), np.float64)


def _read_contrasts(given: Any) -> Contrasts:
    if given is None:
        return TreatmentContrasts()
    if isinstance(given, type):
        given = given()
    return given if isinstance(given, Contrasts) else CustomContrasts(given)


def learn_factor(expression: Expression, raw: Raw, n_threads: int) -> tuple[Factor, Values]:
    if raw.categorized is None and all(map(is_numeric, raw.columns.values())):
        numeric = Numeric(expression, raw)
        return numeric, numeric.values(raw, n_threads)
    if raw.categorized is None:
        if len(raw.columns) > 1:
            raise ValueError(f"{expression.name!r} gives several columns, so they must all hold numbers.")
        check_bare_factor(raw.first, expression.name)
    coded = find_labels(raw.first, n_threads)
    factor = Categorical(expression, raw.categorized, coded)
    return factor, [coded.codes_among(factor.levels, n_threads)]
