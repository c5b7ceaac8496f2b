"""The one parallel loop: threads claim tasks, and run the stages on each block of a task's chunk of rows.

A task is a whole chunk, or one share of the bands into which that chunk's sums are cut.
"""

import functools
from typing import Any

import numba
import numpy as np

from fastlogit.kernels.compiler import Pointer, Stage, compile_cached, inline
from fastlogit.kernels.pointers import MAX_ARGUMENTS, advance, call_pair, call_stage, pointer_at, take_ticket

# A plan is an int64 array: these fields, then one record per stage.
(
    NEXT_TASK,
    END_TASK,
    FIRST_CHUNK,
    N_SHARES,  # tasks for each chunk
    N_ROWS,
    CHUNK_ROWS,
    BLOCK_ROWS,
    N_STAGES,
    SCRATCH,
    SCRATCH_BYTES,
    PARTIALS,
    N_SUMS,
    N_RESULTS,
    EDGES,  # the address of a table of where each block really starts, or 0
    HEADER,
) = range(15)
# A record is the stage's address, its band, its number of arguments, and (base, offset, step) for each. An
# argument's value is the address of its base, plus its offset, plus its step times the block's first row.
EVERY_BAND = -1
ABSOLUTE, IN_SCRATCH, IN_SUMS, IN_MAXIMA = range(4)
# A thread's scratch starts with the four bases and the arguments of the stage being called.
RESERVED_BYTES = 256
_MINUS_INFINITY_BITS = int(np.array(-np.inf).view(np.int64))


@inline
def _is_in_share(band: int, share: int, n_shares: int) -> bool:
    """Bands are dealt out forwards and then backwards, which is fair even if they shrink, as a triangle's do."""
    if band == EVERY_BAND:
        return True
    turn = band % (2 * n_shares)
    return min(turn, 2 * n_shares - 1 - turn) == share


def _work(plan: Pointer, worker: int) -> None:
    scratch = plan[SCRATCH] + worker * plan[SCRATCH_BYTES]
    bases = pointer_at(scratch, plan)
    words = advance(bases, RESERVED_BYTES // 8 - MAX_ARGUMENTS)
    n_shares = plan[N_SHARES]
    task = take_ticket(plan)
    while task < plan[END_TASK]:
        chunk = task // n_shares
        share = task % n_shares
        n_sums, n_results = plan[N_SUMS], plan[N_RESULTS]
        sums = plan[PARTIALS] + (chunk - plan[FIRST_CHUNK]) * n_results * 8
        bases[ABSOLUTE], bases[IN_SCRATCH], bases[IN_SUMS], bases[IN_MAXIMA] = (
            0,
            scratch,
            sums,
            sums + n_sums * 8,
        )
        results = pointer_at(sums, plan)
        for j in range(n_results if n_shares == 1 else 0):  # shared sums are cleared beforehand
            results[j] = 0 if j < n_sums else _MINUS_INFINITY_BITS
        first = chunk * plan[CHUNK_ROWS]
        stop = min(first + plan[CHUNK_ROWS], plan[N_ROWS])
        for start in range(first, stop, plan[BLOCK_ROWS]):
            n = min(plan[BLOCK_ROWS], stop - start)
            if plan[EDGES]:
                edges = advance(pointer_at(plan[EDGES], plan), start // plan[BLOCK_ROWS])
                start = edges[0]
                n = edges[1] - start
            record = advance(plan, HEADER)
            for _ in range(plan[N_STAGES] if n else 0):
                address, band, count = record[0], record[1], record[2]
                if _is_in_share(band, share, n_shares):
                    for j in range(count):
                        words[j] = bases[record[3 + 3 * j]] + record[4 + 3 * j] + record[5 + 3 * j] * start
                    call_stage(address, n, words)
                record = advance(record, 3 + 3 * count)
        task = take_ticket(plan)


def _work_in_parallel(work: int, plan: int, n_workers: int) -> None:
    for worker in numba.prange(n_workers):
        call_pair(work, plan, worker)


@functools.cache
def serial_kernel() -> Any:
    """A C function of (plan address, worker number). Calls through its `ctypes` release the GIL."""
    return compile_cached(_work, numba.cfunc, numba.void(numba.types.CPointer(numba.int64), numba.int64))


@functools.cache
def parallel_kernel() -> Any:
    """A function of (serial kernel's address, plan address, number of workers)."""
    signature = numba.void(numba.int64, numba.int64, numba.int64)
    return compile_cached(_work_in_parallel, numba.njit, signature, parallel=True, nogil=True)


@Stage
def clear(n: int, values: Pointer) -> None:
    for j in range(n):
        values[j] = 0


@Stage
def merge_partials(
    n: int, start: int, partials: Pointer, wave: Pointer, n_sums: int, n_results: int, totals: Pointer
) -> None:
    """Fold the chunks' results into the totals in chunk order, so that no sum depends on the threads.

    `wave` holds the number of the first of these chunks, and their count.
    """
    n_added = max(0, min(n, n_sums - start))
    if wave[0] == 0:
        for j in range(n):
            totals[j] = 0.0 if j < n_added else -np.inf
    for chunk in range(wave[1]):
        partial = advance(partials, chunk * n_results)
        for j in range(n_added):
            totals[j] += partial[j]
        for j in range(n_added, n):
            totals[j] = partial[j] if partial[j] > totals[j] else totals[j]
