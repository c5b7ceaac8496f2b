"""A program: stages that run in turn on each block of rows, while the block is in cache."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogit.kernels import driver
from fastlogit.kernels.compiler import ArgumentKind, Stage
from fastlogit.kernels.pointers import CACHE_LINE
from fastlogit.kernels.simd import padded
from fastlogit.kernels.threads import run_plan

MAX_BLOCK_ROWS = 1024
# Costs are rough nanoseconds on one core. They decide only how work is cut up.
_LEAST_CHUNK_COST = 5e4
_COST_PER_RESULT = 20  # a chunk must do this much work for each number that it hands back,
_COST_PER_CACHED_RESULT = 7  # or this much, while they fit in its cache
_WAVE_COST = 2e8  # control returns to Python this often, so that Ctrl-C works
_FEW_CHUNKS = 16  # any fewer leave cores idle, so without bands they may do half the work for each result
_CHUNKS = 512
_CACHED_PARTIALS = 2**18
_MOST_PARTIALS = 2**27
_LEAST_CLEARED_IN_PARALLEL = 2**18


class Slot(NamedTuple):
    """A stage's argument that the driver works out for each block."""

    kind: ArgumentKind
    base: int
    offset: int
    step: int = 0
    owner: Any = None  # keeps the memory alive
    size: int = 0

    def skip(self, count: int) -> "Slot":
        """The same slot, `count` elements further on."""
        if not count:
            return self
        kind, base, offset, step, owner, size = self
        return Slot(kind, base, offset + count * np.dtype(kind).itemsize, step, owner, size - count)


START = Slot(int, driver.ABSOLUTE, 0, 1)  # the number of the block's first row


def address(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # three times as fast, where it works
    except (TypeError, ValueError):  # read-only, not contiguous, or empty
        return array.ctypes.data


def whole(array: np.ndarray) -> Slot:
    """The start of an array, for every block. A bare array as an argument means the same."""
    return Slot(array.dtype.type, driver.ABSOLUTE, address(array), 0, array, array.size)


def by_row(array: np.ndarray) -> Slot:
    """The block's first row in an array that has one row per row of the data."""
    return Slot(array.dtype.type, driver.ABSOLUTE, address(array), array.strides[0], array)


ONES = whole(np.ones(MAX_BLOCK_ROWS))


def aligned_empty(size: int) -> np.ndarray:
    """Uninitialised float64 values that start on a cache line."""
    memory = np.empty(size + CACHE_LINE // 8)
    start = -address(memory) % CACHE_LINE // 8
    return memory[start : start + size]


def aligned_zeros(n_rows: int, width: int, dtype: type[np.floating]) -> np.ndarray:
    """A matrix of zeros that starts on a cache line."""
    n_words = n_rows * width * np.dtype(dtype).itemsize // 8 + 1
    values = aligned_empty(n_words).view(dtype)[: n_rows * width].reshape(n_rows, width)
    values[:] = 0
    return values


class Program:
    """Add stages, then `run` as often as needed, changing input arrays in place between runs.

    Chunks depend on the data alone and their results are merged in order, so the number of threads changes no
    bit. One thread at a time may run a program.

    Each chunk has its own copy of the sums, so wide sums can afford only a few chunks. They can also be cut into
    bands, which threads left without a chunk then share. Every element is still added up in the same order.
    """

    def __init__(
        self,
        n_rows: int,
        row_cost: float,
        block_rows: int = MAX_BLOCK_ROWS // 2,
        sum_type: type[np.floating] = np.float64,
    ) -> None:
        self.sum_type = sum_type  # a program with float32 sums has no maxima
        self._per_word = 1 if sum_type is np.float64 else 2
        self.n_rows, self.row_cost, self.block_rows = n_rows, row_cost, block_rows
        self.shared: dict[Any, Any] = {}  # what earlier stages left in scratch for later ones to reuse
        self.run_first: list[Program] = []  # programs that make this one's inputs ready
        self._records: list[int] = []
        self._arguments: list[Any] = []
        self._n_stages = self._n_sums = self._n_maxima = 0
        self._n_bands = 1
        self._has_uncut_results = False
        self._scratch_bytes = driver.RESERVED_BYTES
        self._edges: np.ndarray | None = None
        self._longest_block = min(block_rows, n_rows)
        self.n_threads = 0

    def move_blocks_to(self, edges: np.ndarray) -> None:
        """Have block b run from row `edges[b]` to `edges[b + 1]`, however long that is. Call it before `scratch`."""
        self._edges = edges
        self._longest_block = int(np.diff(edges).max())

    def scratch(self, per_row: int = 1, dtype: type[np.generic] = np.float64, extra: int = 0) -> Slot:
        """A thread's own memory for `per_row` values a row, and `extra` more. It starts as zeros."""
        slot = Slot(dtype, driver.IN_SCRATCH, self._scratch_bytes)
        size = per_row * padded(self._longest_block, 8) + extra
        self._scratch_bytes += padded(size * np.dtype(dtype).itemsize, CACHE_LINE) + CACHE_LINE
        return slot

    def sums(self, size: int = 1) -> Slot:
        """Values that stages add to. A vector may spill past the end: there is a cache line to spare."""
        slot = Slot(self.sum_type, driver.IN_SUMS, 8 * self._n_sums, size=size)
        self._n_sums += padded(-(-size // self._per_word), 8) + 8
        return slot

    def maxima(self, size: int = 1) -> Slot:
        """Values that stages raise, from minus infinity."""
        slot = Slot(np.float64, driver.IN_MAXIMA, 8 * self._n_maxima, size=size)
        self._n_maxima += padded(size, 8) + 8
        return slot

    def add(self, stage: Stage, *arguments: Slot | np.ndarray | int | None, band: int = driver.EVERY_BAND) -> None:
        """Stages of different `band`s, numbered from 0, must write to different sums, and to nothing else.

        A thread that takes some bands repeats all the stages that have none, so those may update only scratch in place.
        """
        kinds: list[ArgumentKind] = []
        record: list[int] = []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                argument = whole(argument)
            if isinstance(argument, Slot):
                kinds.append(argument.kind)
                record += argument[1:4]
                if argument.base >= driver.IN_SUMS and band == driver.EVERY_BAND:
                    self._has_uncut_results = True
            else:
                kinds.append(None if argument is None else int)
                record += (driver.ABSOLUTE, argument or 0, 0)
        self._records += (stage.address(tuple(kinds)), band, len(kinds), *record)
        self._arguments.append(arguments)
        self._n_stages += 1
        self._n_bands = max(self._n_bands, band + 1)
        self.n_threads = 0  # so that the next run prepares again

    @contextlib.contextmanager
    def temporary_stages(self) -> Iterator[None]:
        """Stages added inside this block run only inside it."""
        n_stages, n_words, self.n_threads = self._n_stages, len(self._records), 0
        try:
            yield
        finally:
            self._n_stages = n_stages
            del self._records[n_words:], self._arguments[n_stages:]
            if self.n_threads:
                self._plan[driver.N_STAGES] = n_stages

    def run(self, n_threads: int) -> None:
        if n_threads != self.n_threads:
            self._prepare(n_threads)
        for program in self.run_first:
            program.run(n_threads)
        plan = self._plan
        for first in range(0, self.n_chunks, self._wave):
            count = min(self._wave, self.n_chunks - first)
            plan[driver.NEXT_TASK] = first * self._n_shares
            plan[driver.END_TASK] = (first + count) * self._n_shares
            plan[driver.FIRST_CHUNK] = first
            if self._n_shares > 1:
                _clear(self._partials, n_threads)
            n_workers = min(count * self._n_shares, n_threads)
            run_plan(self._plan_address, n_workers, self.n_rows * self.row_cost * count / self.n_chunks)
            if self._merge is not None:
                self._wave_span[0], self._wave_span[1] = first, count
                self._merge.run(n_threads)

    def __getitem__(self, slot: Slot) -> np.ndarray:
        """A view of a result, good until the next run."""
        start = slot.offset // 8 * self._per_word + (self._n_sums if slot.base == driver.IN_MAXIMA else 0)
        return self._totals[start : start + slot.size]

    @property
    def _has_bands(self) -> bool:
        """Whether the sums are all in bands, and in enough of them to share out."""
        return self._n_bands > 2 and not self._has_uncut_results

    def _chunk_rows(self, n_results: int) -> int:
        cost = self.n_rows * self.row_cost
        per_result = _COST_PER_CACHED_RESULT if n_results < _CACHED_PARTIALS / 3 else _COST_PER_RESULT
        most = cost / max(_LEAST_CHUNK_COST, per_result * n_results)
        if cost > 2 * _LEAST_CHUNK_COST + _COST_PER_RESULT / 5 * n_results:
            most = max(most, 2)  # a second chunk saves half the time, so it can afford more
        if not self._has_bands:
            affordable = cost / max(_LEAST_CHUNK_COST, _COST_PER_RESULT / 2 * n_results)
            most = max(most, min(affordable, _FEW_CHUNKS))
        n_chunks = int(max(1, min(most, max(_CHUNKS, cost / _WAVE_COST * 8))))
        if n_chunks * self.block_rows < self.n_rows:  # or else each block is a chunk
            n_chunks = 1 << (n_chunks.bit_length() - 1)  # a power of two shares out evenly on most machines
        return padded(max(1, -(-self.n_rows // n_chunks)), self.block_rows)

    def _count_shares(self, n_threads: int, chunk_rows: int) -> int:
        """Sharing a chunk repeats some of its work, so it is only for threads that would be idle."""
        if not self._has_bands:
            return 1
        affordable = int(chunk_rows * self.row_cost / _LEAST_CHUNK_COST)
        return max(1, min(n_threads // self._wave, self._n_bands, affordable))

    def _prepare(self, n_threads: int) -> None:
        n_results = self._n_sums + self._n_maxima
        chunk_rows = self._chunk_rows(n_results)
        self.n_chunks = max(1, -(-self.n_rows // chunk_rows))
        per_thread = min(_CACHED_PARTIALS / (n_results + 1), _WAVE_COST / (1 + chunk_rows * self.row_cost))
        wave = min(n_threads * max(1, int(per_thread)), max(1, _MOST_PARTIALS // (n_results + 1)))
        self._wave = min(wave, self.n_chunks)
        self._n_shares = self._count_shares(n_threads, chunk_rows)
        scratch_size = min(n_threads, self._wave * self._n_shares) * self._scratch_bytes // 8
        self._memory = aligned_empty(scratch_size + self._wave * n_results)
        _clear(self._memory[:scratch_size], n_threads)
        memory = address(self._memory)
        header = [0, 0, 0, self._n_shares, self.n_rows, chunk_rows, self.block_rows, self._n_stages]
        header += [memory, self._scratch_bytes, memory + 8 * scratch_size, self._n_sums, n_results]
        header.append(0 if self._edges is None else address(self._edges))
        self._plan = np.array(header + self._records, dtype=np.int64)
        self._plan_address = address(self._plan)
        self._totals = self._partials = self._memory[scratch_size:].view(self.sum_type)
        self._merge = None
        if self.n_chunks > 1 and n_results:
            self._totals = aligned_empty(n_results).view(self.sum_type)
            self._wave_span = np.zeros(2, np.int64)
            self._merge = Program(len(self._totals), 0.5 * self._wave)
            sources = by_row(self._partials), self._wave_span, self._n_sums * self._per_word, len(self._totals)
            self._merge.add(driver.merge_partials, START, *sources, by_row(self._totals))
        self.n_threads = n_threads


def _clear(values: np.ndarray, n_threads: int) -> None:
    """Fresh memory is slow to touch, and the more threads there are, the more of it a program has."""
    if len(values) < _LEAST_CLEARED_IN_PARALLEL:
        values[:] = 0
        return
    program = Program(len(values), 1)
    program.add(driver.clear, by_row(values))
    program.run(n_threads)
