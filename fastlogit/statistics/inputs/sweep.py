"""Made-up rows along one variable, with the others at typical values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Design
from fastlogit.statistics.inputs.encoder import Encoder
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.gaps import gaps_in
from fastlogit.statistics.inputs.products import columns_of
from fastlogit.statistics.inputs.scenarios import columns_using, is_measured
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.inputs.tables import find_labels, plain, select

_POINTS = 200
_SQUEEZED = 0.15  # of the axis, if half the rows lie within it


class Sweep(NamedTuple):
    variable: str
    design: Design
    grid: np.ndarray  # the variable in each of the design's rows
    observed: np.ndarray  # and in each of the shard's that is `known`
    levels: list[Any] | None  # for labels, of which `grid` and `observed` hold the numbers
    logarithmic: bool  # whether `grid` is evenly spaced on that scale
    known: np.ndarray  # the shard's rows that have the variable; a term may have filled in the others


def sweep(encoder: Encoder, shard: Shard, variable: str | None, at: Mapping[str, Any], finite: np.ndarray) -> Sweep:
    """`finite` marks the columns whose estimates are. An average over the others would mean nothing."""
    names = encoder.variables if isinstance(encoder, FormulaEncoder) else encoder.names
    variable = _variable_meant(encoder, names, variable)
    if unknown := [name for name in at if name not in names]:
        raise ValueError(f"at names {unknown[0]!r}, which is not among the model's variables: {names[:30]}.")
    if isinstance(encoder, FormulaEncoder):
        typical = {name: _typical(encoder, shard, name) for name in names if name not in {*at, variable}}
        series, known = _known_values(shard, variable)
        if _varies(encoder, shard, variable):
            observed, levels = series.to_numpy(np.float64), None
        else:
            observed, levels = _coded(shard, variable)
    else:
        known = np.ones(shard.n_rows, bool)
        typical = dict(zip(names, _column_means(shard)))
        observed, levels = columns_of(shard.design, [names.index(variable)], shard.n_threads)[:, 0], None
    if levels is None and ((observed == 0) | (observed == 1)).all():
        observed, levels = observed.astype(np.int32), [0, 1]
    logarithmic = levels is None and _is_squeezed(observed)
    spaced = np.geomspace if logarithmic else np.linspace
    grid = spaced(observed.min(), observed.max(), _POINTS) if levels is None else np.arange(len(levels))
    rows = pd.DataFrame({**typical, **at, variable: grid if levels is None else levels})[names]
    encoded = encoder.encode(encoder.read(rows)[0], np.ones(len(grid), bool), shard.n_threads)
    if not encoded.kept.all():
        raise ValueError(f"Some term has no value along {variable!r}. Choose the other variables' values with at=.")
    design = encoded.design
    if isinstance(encoder, FormulaEncoder):
        finite = finite.copy()
        finite[[column for name in (*at, variable) for column in columns_using(encoder, name)]] = False
        design = _averaged(design, shard, np.flatnonzero(finite))
    return Sweep(variable, design, grid, observed, levels, logarithmic, known)


def _is_squeezed(x: np.ndarray) -> bool:
    """Whether most rows would lie against the left edge of a linear axis, and a logarithmic one is possible."""
    lowest = x.min()
    return bool(lowest > 0 and x.max() > 10 * lowest and np.median(x) - lowest < _SQUEEZED * (x.max() - lowest))


def _averaged(design: Design, shard: Shard, columns: np.ndarray) -> Design:
    """The commonest level of each of many factors can add up to a rare kind of row. Their shares do not."""
    values = columns_of(design, list(range(design.n_columns)), shard.n_threads)
    values[:, columns] = _column_means(shard)[columns]
    return Design([dense_part(values)], design.n_rows)


def _variable_meant(encoder: Encoder, names: list[str], variable: str | None) -> str:
    """A term such as `np.log(x)` or `C(x)` stands for its variable."""
    if variable is None and names:
        return names[0]
    if isinstance(encoder, FormulaEncoder) and variable in encoder.factors:
        used = encoder.factors[variable].variables
        variable = used[0] if len(used) == 1 else variable
    if variable not in names:
        raise ValueError(f"{variable!r} is not among the model's variables: {names[:30]}.")
    return variable


def _varies(encoder: FormulaEncoder, shard: Shard, name: str) -> bool:
    """Whether values between the observed ones make sense."""
    return is_measured(encoder, shard.encoded.variables, name) and shard.encoded.variables[name].dtype.kind != "b"


def _known_values(shard: Shard, name: str) -> tuple[pd.Series, np.ndarray]:
    """Also the rows that have them."""
    known = ~gaps_in(shard.encoded.variables[name])
    return plain(select(shard.encoded.variables[name], known)), known


def _coded(shard: Shard, name: str) -> tuple[np.ndarray, list[Any]]:
    coded = find_labels(_known_values(shard, name)[0], shard.n_threads)
    levels = coded.levels_present(name)
    return coded.codes_among(levels, shard.n_threads), levels


def _typical(encoder: FormulaEncoder, shard: Shard, name: str) -> Any:
    series, known = _known_values(shard, name)
    weights = shard.row_weights[known]
    if _varies(encoder, shard, name):
        return np.average(series.to_numpy(np.float64), weights=weights)
    codes, levels = _coded(shard, name)
    return levels[np.bincount(codes, weights).argmax()]


def _column_means(shard: Shard) -> np.ndarray:
    program = shard.design.program(1, 0.0)
    sums = shard.design.accumulate(program, shard.read_weights(program), 1)
    program.run(shard.n_threads)
    return sums()[:, 0] / shard.weights.class_totals.sum()
