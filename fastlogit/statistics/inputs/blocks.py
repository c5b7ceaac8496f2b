"""Products of factors as engine storage. Levels stay codes, and never become a matrix of dummies."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastlogit.data.dense import ColumnMajor
from fastlogit.data.design import Design
from fastlogit.data.part import Part
from fastlogit.data.sparse import Codes, Csr
from fastlogit.kernels import vectors
from fastlogit.kernels.program import Program, by_row
from fastlogit.statistics.inputs.factors import Categorical, Factor, Values

MAX_COMPUTED_VALUES = 2**31  # in the columns of interactions and contrasts: 16 GiB


class Entry(NamedTuple):
    """One stored value for each row."""

    values: np.ndarray | None  # None stands for 1
    cells: np.ndarray | None  # each row's combination of levels; None in a dense column
    columns: np.ndarray  # the design column of each cell, or -1 for a reference level


class Block(NamedTuple):
    """Every product of one column from each factor. The first factor varies fastest, as in `formulaic`."""

    factors: list[tuple[Factor, bool]]  # each with whether it leaves out a reference
    first: int  # its first design column

    @property
    def widths(self) -> list[int]:
        return [len(factor.names(reduced)) for factor, reduced in self.factors]

    @property
    def columns(self) -> range:
        return range(self.first, self.first + math.prod(self.widths))

    @property
    def n_computed(self) -> int:
        """The values that must be made for each row."""
        if len(self.factors) == 1 and not isinstance(self.factors[0][0], Categorical):
            return 0
        return math.prod(width for width, (factor, _) in zip(self.widths, self.factors) if not _is_coded(factor))

    def names(self) -> list[str]:
        backwards = [factor.names(reduced) for factor, reduced in reversed(self.factors)]
        return [":".join(reversed(parts)) for parts in itertools.product(*backwards)]

    def entries(self, values: Mapping[str, Values]) -> Iterator[Entry]:
        cells = None
        places = np.array([float(self.first)])
        dense = []
        for (factor, reduced), stride in zip(self.factors, np.cumprod([1, *self.widths])):
            own = values[factor.name]
            if isinstance(factor, Categorical) and factor.is_indicator:
                columns = factor.indicator_columns(reduced)
                cells = own[0] if cells is None else cells + own[0] * np.int32(len(places))
                places = np.add.outer(np.where(columns < 0, -np.inf, stride * columns), places).ravel()
                continue
            if isinstance(factor, Categorical):
                own = [column[own[0]] for column in factor.coding(reduced).T]
            dense.append([(stride * number, column) for number, column in enumerate(own)])
        for chosen in itertools.product(*dense):
            columns = np.maximum(places + sum(shift for shift, _ in chosen), -1).astype(np.int32)
            yield Entry(_product([column for _, column in chosen]), cells, columns)


def _is_coded(factor: Factor) -> bool:
    return isinstance(factor, Categorical) and factor.is_indicator


def _product(columns: list[np.ndarray]) -> np.ndarray | None:
    return functools.reduce(functools.partial(np.multiply, dtype=np.float64), columns) if columns else None


def assemble(
    blocks: Sequence[Block], values: Mapping[str, Values], names: list[str], n_rows: int, n_threads: int
) -> Design:
    """If any factor is coded, one more column follows those in `names`. Reference levels point to it.

    Every row then has as many entries as any other. That column's coefficient is always zero.
    """
    if (size := n_rows * sum(block.n_computed for block in blocks)) > MAX_COMPUTED_VALUES:
        raise ValueError(
            f"The formula's interactions and contrasts need {size:,} values, and the limit is {MAX_COMPUTED_VALUES:,}."
        )
    by_type: dict[np.dtype, dict[int, np.ndarray]] = defaultdict(dict)
    coded = []
    for entry in itertools.chain.from_iterable(block.entries(values) for block in blocks):
        if entry.cells is None and entry.values is not None:
            by_type[entry.values.dtype][int(entry.columns[0])] = entry.values
        else:
            coded.append(entry)
    parts: list[Part] = [ColumnMajor.of_columns(list(group.values())) for group in by_type.values()]
    order = np.array([column for group in by_type.values() for column in group], np.int64)
    if coded:
        columns = np.delete(np.arange(len(names) + 1), order)
        parts.append(_sparse_part(coded, columns, n_rows, n_threads))
        order = np.append(order, columns)
    in_order = np.array_equal(order, np.arange(len(order)))
    return Design(parts, n_rows, None if in_order else order, [*names, "a reference level"].__getitem__)


def _sparse_part(entries: list[Entry], columns: np.ndarray, n_rows: int, n_threads: int) -> Part:
    only_ones = all(entry.values is None for entry in entries)
    width = len(entries)
    indices = np.empty((n_rows, width), np.uint16 if only_ones else np.int32)
    program = Program(n_rows, 0.5 * width)
    for slot, entry in enumerate(entries):
        assert entry.cells is not None
        table = np.where(entry.columns < 0, len(columns) - 1, np.searchsorted(columns, entry.columns))
        program.add(
            vectors.recode, by_row(entry.cells), 0, table.astype(indices.dtype), by_row(indices).skip(slot), width
        )
    program.run(n_threads)
    if only_ones:
        return Codes(indices, len(columns))
    values = np.empty((n_rows, width))
    for slot, entry in enumerate(entries):
        values[:, slot] = 1 if entry.values is None else entry.values
    return Csr(np.arange(n_rows + 1) * width, indices.ravel(), values.ravel(), len(columns))
