"""Small binomial problems, by the compiled loop of `kernels/newton.py`. What it gives up on is left to the search."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.matrix import as_matrix, as_readable
from fastlogit.forking import pause_during_fork
from fastlogit.kernels import binomial, columns, newton, panels, vectors
from fastlogit.kernels.compiler import Stage
from fastlogit.kernels.pointers import CACHE_LINE
from fastlogit.kernels.program import ONES, Program, Slot, address, aligned_empty, by_row
from fastlogit.kernels.simd import LANES, padded
from fastlogit.objective.binomial import Binomial
from fastlogit.objective.family import Family
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.penalty import Penalty
from fastlogit.objective.problem import Problem
from fastlogit.optimize import stopping
from fastlogit.optimize.records import History, Outcome, Settings, Status

# Rough nanoseconds for a step. The search has a dear start, but then uses threads, samples and fewer matrices.
MOST_STEP_COST = 2e5
_TYPICAL_STEPS = 5  # of a fit, to share the fits out among threads
SPILL = 4  # values that a stage may write past the end of a row of sums, since it finds four at a time

_KINDS = {"i": int, "F": np.float64, "I": np.int64}
_FIT_KINDS = "IIFFiiiFiFF"


def step_cost(n_rows: Any, size: int, family: Family) -> Any:
    """Rough nanoseconds, for a number of rows or an array of them."""
    gradient = family.row_cost + 0.1 * size
    hessian = 0.012 * size**2
    factoring = size**2 * (6 + 0.03 * size)
    return n_rows * (gradient + hessian) + factoring


def takes(family: Family, penalty: Penalty, settings: Settings) -> bool:
    """Whether the loop knows this kind of problem."""
    return type(family) is Binomial and penalty.smooth and settings.solver == "auto" and settings.max_iter > 0


def stage_address(stage: Stage, kinds: str) -> int:
    """`kinds` has a letter for each argument: i for an integer, and F or I for a pointer to floats or integers."""
    return stage.address(tuple(_KINDS[letter] for letter in kinds))


@functools.cache
def _direct_call() -> Callable[..., None]:
    """A program would take longer to build than a small fit takes."""
    words = [ctypes.c_int64] * (1 + len(_FIT_KINDS))
    return ctypes.CFUNCTYPE(None, *words)(stage_address(newton.fit, _FIT_KINDS))


@functools.cache
def _common(link: str, has_intercept: bool, exact: bool, dtype: np.dtype) -> np.ndarray:
    common = np.zeros(newton.COMMON_SIZE, np.int64)
    common[newton.COPY] = panels.copy_column.address((dtype.type, int, int, np.float64, np.float64, np.float64))
    common[newton.MULTIPLY] = stage_address(columns.multiply, "iIFiFF")
    if link == "logit":
        common[newton.TERMS] = stage_address(binomial.logit_terms, "FFFFFF")
    else:
        common[newton.TERMS] = stage_address(binomial.link_terms, "iFFFFFF")
        common[newton.INFORMATION] = stage_address(binomial.link_information, "iFFF") if exact else 0
    common[newton.SPLIT] = stage_address(vectors.split_weights, "FFF")
    common[newton.DERIVATIVES] = stage_address(panels.add_derivatives, "iIiiFFFFFFi")
    common[newton.INVERT] = stage_address(panels.invert_factor, "FiFF")
    common[newton.EVALUATE] = stage_address(newton.evaluate, "iIIFFiiFFFF")
    common[newton.ITERATE] = stage_address(newton.iterate, "iIIFFFFFFFF")
    common[newton.ONES] = ONES.offset
    common[newton.LINK] = binomial.LINKS[link]
    common[newton.HAS_INTERCEPT] = has_intercept
    common[newton.IS_EXACT] = exact
    return common


@functools.lru_cache
def _rule(steepest: float, tol: float, max_iter: int, exact: bool) -> np.ndarray:
    rule = np.empty(newton.RULE_SIZE)
    rule[newton.TOL] = max(tol, stopping.FINEST_TOL)
    rule[newton.LARGEST_MOVE] = stopping.LARGEST_EXACT_MOVE if exact else stopping.LARGEST_MOVE / steepest
    rule[newton.STALE_MOVE] = stopping.STALE_MOVE / steepest
    rule[newton.MOST_STEPS] = min(max_iter, newton.STEP_LIMIT)
    return rule


def _stride(size: int) -> int:
    return padded(size + SPILL, CACHE_LINE // np.dtype(np.float64).itemsize)


def _work_size(size: int, n_rows: int, n_copied: int) -> int:
    n_strides = newton.INDEX_ROWS + newton.N_MATRICES * (size + 1) + newton.N_VECTORS
    blocks = newton.N_BLOCKS * (newton.BLOCK_ROWS + LANES)
    return newton.HISTORY_SIZE + n_strides * _stride(size) + blocks + n_copied * newton.column_length(n_rows)


class Results(NamedTuple):
    """What the loop found. The last axis is laid out as in `kernels/newton.py`, with the intercept first."""

    values: np.ndarray
    size: int

    @property
    def is_done(self) -> np.ndarray:
        return self.n_steps > 0

    @property
    def n_steps(self) -> np.ndarray:
        return self.values[..., newton.N_STEPS]

    @property
    def objective(self) -> np.ndarray:
        return self.values[..., newton.OBJECTIVE]

    @property
    def score(self) -> np.ndarray:
        """The score statistic g' H^-1 g at the start."""
        return self.values[..., newton.SCORE]

    @property
    def has_one_class(self) -> np.ndarray:
        return (self.values[..., newton.NON_EVENTS] > 0) != self.has_events

    @property
    def has_events(self) -> np.ndarray:
        return self.values[..., newton.EVENTS] > 0

    @property
    def theta(self) -> np.ndarray:
        return self.values[..., newton.FIGURES : newton.FIGURES + self.size]

    @property
    def errors(self) -> np.ndarray:
        """After an exact fit. NaN for a constant column."""
        return self.values[..., newton.FIGURES + self.size :]


class Workspace(NamedTuple):
    """What one fit leaves behind. Later fits of the same rows can share its copy of the columns."""

    memory: np.ndarray
    results: Results

    def _rows(self, first: int, count: int) -> np.ndarray:
        stride = _stride(self.results.size)
        start = newton.HISTORY_SIZE + first * stride
        return self.memory[start : start + count * stride].reshape(count, stride)[:, : self.results.size]

    @property
    def column_index(self) -> np.ndarray:
        return self.memory[newton.HISTORY_SIZE :]

    @property
    def centre(self) -> np.ndarray:
        return self._rows(newton.CENTRES, 1)[0]

    @property
    def reach(self) -> np.ndarray:
        return self._rows(newton.REACHES, 1)[0]

    @property
    def hessian(self) -> np.ndarray:
        """For the centred columns."""
        return self._rows(newton.INDEX_ROWS, self.results.size)

    @property
    def root(self) -> np.ndarray:
        """That of the inverse Hessian, and in one more row the intercept's for the raw columns."""
        return self._rows(newton.INDEX_ROWS + self.results.size + 1, self.results.size + 1)

    @property
    def history(self) -> list[list[float]]:
        """Each step's objective, decrement and passes."""
        steps = self.memory[: newton.STEP_LIMIT * newton.RECORD_SIZE].reshape(-1, newton.RECORD_SIZE)
        return steps[: int(self.results.n_steps)].tolist()


class Loop:
    """The compiled loop, set up for one model. Vectors must be contiguous float64, and have the intercept first."""

    def __init__(self, family: Family, l2: np.ndarray, fit_intercept: bool, settings: Settings) -> None:
        """`l2` is in the order of `Problem`."""
        self.family = family
        self.size = len(l2)
        self.ridge = intercept_first(l2)
        self.model = family.link, bool(fit_intercept), settings.exact
        self.rule = _rule(family.steepest, settings.tol, settings.max_iter, settings.exact)

    def fit_one(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
        offset: np.ndarray | None,
        start: np.ndarray | None = None,
    ) -> Workspace:
        size = self.size
        task = [len(y), address(X), X.strides[0] // X.itemsize, X.strides[1], address(y)]
        task += [0 if vector is None else address(vector) for vector in (weights, offset, start)]
        words = np.array(task + [0] * (newton.TASK_SIZE - len(task)), np.int64)
        result = np.empty(newton.FIGURES + 2 * size)
        memory = aligned_empty(_work_size(size, len(y), size))
        inputs = address(words), address(self.common(X.dtype)), address(self.rule), address(self.ridge)
        pause_during_fork()
        _direct_call()(1, *inputs, size, _stride(size), 0, 0, 0, address(result), address(memory))
        return Workspace(memory, Results(result, size))

    def fit_each(self, tasks: np.ndarray, dtype: np.dtype, shared: Workspace | None, n_threads: int) -> Results:
        """Threads claim whole `tasks`. Their columns are the `shared` ones, and then their own, of this `dtype`."""
        program = self.program_for(tasks)
        results = self.add_fits(program, tasks, dtype, shared)
        program.run(n_threads)
        return results

    def program_for(self, tasks: np.ndarray) -> Program:
        """An empty program, each of whose blocks is one task."""
        cost = step_cost(tasks[:, newton.N_ROWS].mean(), self.size, self.family)
        return Program(len(tasks), _TYPICAL_STEPS * float(cost), block_rows=1)

    def add_fits(
        self, program: Program, tasks: np.ndarray, dtype: np.dtype, shared: Workspace | None, rule: Slot | None = None
    ) -> Results:
        """Add the stage that fits each task. Earlier stages may complete the task, and set a `rule` for it."""
        size = self.size
        n_shared = 0 if shared is None else shared.results.size
        results = np.zeros((len(tasks), newton.FIGURES + 2 * size))
        work = program.scratch(0, extra=_work_size(size, int(tasks[:, newton.N_ROWS].max()), size - n_shared))
        inputs = by_row(tasks), self.common(dtype), rule or self.rule, self.ridge
        index = ONES if shared is None else shared.column_index
        program.add(newton.fit, *inputs, size, _stride(size), n_shared, index, _stride(n_shared), by_row(results), work)
        return Results(results, size)

    def common(self, dtype: np.dtype) -> np.ndarray:
        """For an X of this type."""
        return _common(*self.model, dtype)


def intercept_first(theta: np.ndarray) -> np.ndarray:
    return np.concatenate((theta[-1:], theta[:-1]))


def intercept_last(theta: np.ndarray) -> np.ndarray:
    return np.concatenate((theta[..., 1:], theta[..., :1]), axis=-1)


def as_floats(vector: np.ndarray | None) -> np.ndarray | None:
    return None if vector is None else np.ascontiguousarray(vector, np.float64)


def attempt(problem: Problem, settings: Settings, start: np.ndarray | None = None) -> Workspace | None:
    """Run the loop on the columns that are not held. None if the problem is not for it."""
    rows = problem.rows
    if not (isinstance(rows, MemoryRows) and takes(problem.family, problem.penalty, settings)):
        return None
    if step_cost(rows.n_rows, problem.size, problem.family) > MOST_STEP_COST:
        return None
    X = as_readable(as_matrix(rows.design, rows.n_threads))
    l2 = problem.penalty.l2
    if problem.held is not None and np.count_nonzero(problem.held):
        if problem.held[-1] or start is not None:
            return None
        X = X[:, ~problem.held[:-1]]
        l2 = l2[~problem.held]
    y, weights, offset, _ = rows.response
    first = None if start is None else intercept_first(start)
    loop = Loop(problem.family, l2, problem.fit_intercept, settings)
    found = loop.fit_one(X, np.ascontiguousarray(y, np.float64), as_floats(weights), as_floats(offset), first)
    rows.meter.rows_read += rows.n_rows * int(found.results.values[newton.N_PASSES])
    return found


def minimize_small(problem: Problem, settings: Settings, start: np.ndarray | None, history: History) -> Outcome | None:
    """None if the general search is needed. The callback sees the steps once the loop has ended."""
    found = None if problem.held is not None else attempt(problem, settings, start)
    if found is None or not found.results.is_done:
        return None
    steps = found.history
    status = Status.CONVERGED
    for objective, decrement, n_passes in steps:
        if not history.record(objective, decrement, history.passes_before + n_passes):
            break
    if len(history.records) < len(steps):
        status = Status.STOPPED
        found = attempt(problem, settings._replace(max_iter=len(history.records)), start)
        assert found is not None
    return Outcome(intercept_last(found.results.theta), history.records[-1].objective, status, history.records)
