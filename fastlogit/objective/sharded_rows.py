"""Rows in many shards. Each question costs a read, and its answer is merged from the shards' answers."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastlogit.data.design import Basis
from fastlogit.data.part import Ranges
from fastlogit.data.sources.source import Batch, Merge, Source, T
from fastlogit.objective.derivatives import shard_derivatives
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.rows import Diagonal, Moves, Rows
from fastlogit.objective.survey import Survey

# Costs are rough nanoseconds on one core.
_BATCH_COST = 1e6
_ENTRY_COST = 5  # to clear, send and add up one entry of a shard's Hessian
_READS_WORTH_A_HESSIAN = 4
_LARGEST_FREE_HESSIAN = 2048

# Reads a batch with the levels and classes of all the data. None stands for one whose rows are all left out.
ReadShard = Callable[[Batch], MemoryRows | None]


class ShardedRows(Rows):
    is_sharded = True

    def __init__(self, source: Source, read_shard: ReadShard, family: Family, survey: Survey) -> None:
        self.source = source
        self._read_shard = read_shard
        self.family = family
        self.n_rows = survey.n_rows
        self.weights = survey.weights
        self._n_batches = survey.n_batches
        self._row_norm = survey.row_norm
        sample = survey.sample(family, source.n_threads)
        self.has_offset = sample.has_offset
        self.meter = sample.meter
        self.n_threads = source.n_threads
        self.typical_offset = sample.typical_offset
        self.meter.rows_read += self.n_rows * source.n_reads
        values = self.n_rows * (sample.design.n_dense + 2 * sample.design.sparse_entries + 1)
        self._read_cost = values * source.value_cost + self._n_batches * _BATCH_COST
        self._set_columns(sample, survey.ranges, survey.is_dense)

    def _set_columns(self, sample: MemoryRows, ranges: Ranges, is_dense: np.ndarray) -> None:
        self._sample = sample
        self._ranges = ranges
        self.is_dense = is_dense
        self.n_columns = sample.n_columns
        growth = self.n_rows / max(sample.n_rows, 1)
        size = self.n_columns * self.family.k + self.family.n_intercepts
        self.pass_cost = self._read_cost + growth * sample.pass_cost
        arithmetic = growth * sample.hessian_cost + self._n_batches * _ENTRY_COST * size**2
        self.hessian_cost = self._read_cost + arithmetic
        self.hessian_is_free = size <= _LARGEST_FREE_HESSIAN and arithmetic <= _READS_WORTH_A_HESSIAN * self.pass_cost
        # Given a basis, each evaluation also finds the Hessian and keeps it, which saves a read.
        self._hessian_basis: Basis | None = None
        self._kept_hessian: tuple[np.ndarray, Basis, np.ndarray] | None = None

    def fold(self, function: Callable[[Any], T], merge: Merge[T]) -> T:
        """Call `function` on each shard, and merge the results in the shards' order."""
        self.meter.rows_read += self.n_rows
        on_batch = functools.partial(_on_batch, self._read_shard, function)
        result = self.source.fold_some(on_batch, functools.partial(_quietly, merge))
        assert result is not None  # the first read found rows, and this one found the same
        return result

    def total(self, function: Callable[[MemoryRows], Sequence[Any]]) -> list[Any]:
        return list(self.fold(function, functools.partial(_elementwise, operator.add)))

    @property
    def ranges(self) -> Ranges:
        return self._ranges

    @property
    def row_norm(self) -> float:
        return self._row_norm

    def expect_hessians(self, basis: Basis | None) -> None:
        self._hessian_basis = basis

    def evaluate(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient, *hessian = self.total(functools.partial(shard_derivatives, theta, self._hessian_basis, False))
        if self._hessian_basis is not None:
            self._kept_hessian = theta.copy(), self._hessian_basis, hessian[0]
        return loss, gradient

    def hessian(self, theta: np.ndarray, basis: Basis, precise: bool) -> np.ndarray:
        if self._kept_hessian is not None:
            at, kept_basis, matrix = self._kept_hessian
            if np.array_equal(at, theta) and all(map(np.array_equal, kept_basis, basis)):
                return matrix.copy()
        if self._hessian_basis is not None:
            self._hessian_basis = basis
        return self.fold(operator.methodcaller("hessian", theta, basis, precise), operator.add)

    def hessp(self, theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.fold(operator.methodcaller("hessp", theta, direction), operator.add)

    def diagonal(self, theta: np.ndarray, basis: Basis) -> Diagonal:
        return Diagonal(*self.total(operator.methodcaller("diagonal", theta, basis)))

    def moves(self, theta: np.ndarray, step: np.ndarray) -> Moves:
        return Moves(*self.fold(operator.methodcaller("moves", theta, step), functools.partial(_elementwise, max)))

    def select(self, columns: np.ndarray) -> "ShardedRows":
        rows = copy.copy(self)
        sample = self._sample.select(columns)
        rows._read_shard = functools.partial(_read_columns, self._read_shard, columns)
        sample.inflation = self._sample.inflation
        rows._set_columns(sample, Ranges(*(side[columns] for side in self._ranges)), self.is_dense[columns])
        return rows

    def sample(self, size: int) -> MemoryRows:
        """The one that the first read kept, whatever its size. Another would cost a read."""
        return self._sample


def _on_batch(read_shard: ReadShard, function: Callable[[MemoryRows], T], batch: Batch) -> T | None:
    shard = read_shard(batch)
    return None if shard is None else _quietly(function, shard)


def _quietly(function: Callable[..., T], *arguments: Any) -> T:
    """A trial step may overflow, and the caller's choice to ignore that does not reach other threads."""
    with np.errstate(all="ignore"):
        return function(*arguments)


def _elementwise(merge: Merge[Any], first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return list(map(merge, first, second))


def _read_columns(read_shard: ReadShard, columns: np.ndarray, batch: Batch) -> MemoryRows | None:
    shard = read_shard(batch)
    return None if shard is None else shard.select(columns)
