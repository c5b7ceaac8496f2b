"""Which columns' missing values leave rows out, for the summary and for the errors that follow from it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.gaps import gaps_in
from fastlogit.statistics.inputs.reading import Inputs
from fastlogit.statistics.inputs.tables import as_table, column_names, read_table

_MOST_NAMED = 10


def count_missing(encoder: Encoder, inputs: Inputs, origins: Mapping[str, Any]) -> Counter[str]:
    """The rows that each column leaves out. One row may count for several. `origins` has the options' columns."""
    missing = {}
    inside = ~inputs.outside()
    counts: Counter[str] = Counter()
    if isinstance(encoder, FormulaEncoder):
        missing = encoder.missing_by_column(inputs.source)
    else:
        counts.update(dict(zip(encoder.names, _count_in_matrix(inputs.source, inside))))
    for option, series in inputs.vectors.items():
        origin = origins.get(option)
        name = origin.name if isinstance(origin, Expression) else origin if isinstance(origin, str) else option
        missing[name] = missing.get(name, False) | gaps_in(series)
    counts.update({name: int(np.count_nonzero(rows & inside)) for name, rows in missing.items()})
    return +counts


def _count_in_matrix(X: Any, inside: np.ndarray) -> list[int]:
    if scipy.sparse.issparse(X):
        entries = scipy.sparse.coo_array(X)
        return np.bincount(entries.col[np.isnan(entries.data) & inside[entries.row]], minlength=X.shape[1]).tolist()
    frame = as_table(X)
    columns = X.T if frame is None else read_table(X, column_names(frame)).columns.values()
    return [int(np.count_nonzero(gaps_in(column) & inside)) for column in columns]


def describe_missing(counts: Counter[str]) -> str:
    """The columns that lose most come first."""
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    named = ", ".join(f"{name} ({counts[name]:,})" for name in ranked[:_MOST_NAMED])
    return named if len(ranked) <= _MOST_NAMED else f"{named} and {len(ranked) - _MOST_NAMED:,} more columns"


@contextlib.contextmanager
def naming_lost_rows(count: Callable[[], Counter[str]]) -> Iterator[None]:
    """An error about the rows that remain, such as there being one class, also says where the others went."""
    try:
        yield
    except ValueError as error:
        with contextlib.suppress(ValueError):  # the error may be that a term cannot be evaluated at all
            if counts := count():
                error.args = (f"{error} Rows were left out for missing values in {describe_missing(counts)}.",)
        raise
