"""Candidates, each added in turn to a fitted binomial model, by the compiled loop."""

from typing import NamedTuple, Self

import numpy as np

from fastlogit.data.matrix import as_matrix, as_readable
from fastlogit.kernels import candidates, columns, newton
from fastlogit.kernels.program import address, by_row
from fastlogit.objective.binomial import BinomialTerms
from fastlogit.objective.memory_rows import MemoryRows
from fastlogit.objective.penalty import Penalty
from fastlogit.optimize import batches, small
from fastlogit.optimize.exact import EXACT, ExactFit

_FLOAT = np.dtype(np.float64)
_MOST_PARAMETERS = 400  # each step factors the matrix, which LAPACK does faster beyond this


class Added(NamedTuple):
    """One value for each candidate."""

    is_done: np.ndarray  # if not, the next three mean nothing
    estimate: np.ndarray
    error: np.ndarray
    likelihood_ratio: np.ndarray
    score: np.ndarray  # the statistic, or NaN if it was not found
    is_constant: np.ndarray
    n_missing: np.ndarray  # rows, each counted as often as its frequency


class Additions:
    """What the fits share: the model's columns, and its slope and curvature in each row."""

    def __init__(self, rows: MemoryRows, fit: ExactFit, fit_intercept: bool, frequencies: np.ndarray | None) -> None:
        """A column that has no curvature, because it is aliased or separates some rows, becomes part of the offset."""
        self.n_threads = rows.n_threads
        kept = fit.information.kept[fit.information.kept < rows.n_columns]
        lost = np.setdiff1d(np.flatnonzero(fit.theta[:-1]), kept)
        X = as_matrix(rows.design, rows.n_threads)
        y, weights, offset, _ = rows.response
        if len(lost):
            offset = X[:, lost] @ fit.theta[lost] + (0 if offset is None else offset)
        self.y = np.ascontiguousarray(y, np.float64)
        self.weights = small.as_floats(weights)
        self.offset = small.as_floats(offset)
        ones = np.ones(rows.n_rows)
        self.row_weights = ones if self.weights is None else self.weights
        self.frequencies = ones if frequencies is None else frequencies
        self.slope, self.curvature = _row_derivatives(rows, fit.theta)
        self.mean_curvature = self.curvature.mean(keepdims=True)
        self.is_logit = rows.family.link == "logit"

        self.null_loop = small.Loop(rows.family, np.zeros(len(kept) + 1), fit_intercept, EXACT)
        self.loop = small.Loop(rows.family, np.zeros(len(kept) + 2), fit_intercept, EXACT)
        start = fit.theta[np.append(-1, kept)]
        self.shared = self.null_loop.fit_one(as_readable(X[:, kept]), self.y, self.weights, self.offset, start)
        self.inverse = self.shared.root[:-1] @ self.shared.root[:-1].T

    @classmethod
    def of(cls, rows: MemoryRows, fit: ExactFit, fit_intercept: bool, frequencies: np.ndarray | None) -> Self | None:
        """None if the loop cannot take this model."""
        size = rows.n_columns + 2
        is_too_large = size > _MOST_PARAMETERS or rows.n_rows * size > batches.MOST_SHARED_VALUES
        if is_too_large or not small.takes(rows.family, Penalty(np.zeros(size)), EXACT):
            return None
        additions = cls(rows, fit, fit_intercept, frequencies)
        return additions if additions.shared.results.is_done else None

    def fit(self, values: np.ndarray, rows: np.ndarray | None, marker: float, refits: bool) -> Added:
        """Each column of `values[rows]`, where NaN and the `marker` are missing values.

        The two statistics need the model that `refits` gives, on the rows where the candidate is not missing.
        """
        values = as_readable(values)
        shared = self.shared
        size = shared.results.size
        n_rows = len(self.y)
        null_tasks = self._tasks(values.shape[1])
        null_tasks[:, newton.START] = address(shared.results.theta)
        tasks = self._tasks(values.shape[1])
        if self.is_logit:  # under other links, the curvature that gives the errors is not the one that gives the steps
            tasks[:, newton.IS_ORTHOGONAL] = 1
            tasks[:, newton.SHARED_HESSIAN] = address(shared.hessian)
        figures = np.empty((len(tasks), candidates.N_FIGURES))
        own_figures = by_row(figures)

        program = self.loop.program_for(tasks)
        length = newton.column_length(n_rows)
        column = program.scratch(0, extra=length)
        own_weights = program.scratch(0, extra=length)
        spare = program.scratch(0, extra=length)
        products = program.scratch(0, extra=2 * size + small.SPILL)
        start = program.scratch(0, extra=size + 1)
        rule = program.scratch(0, extra=newton.RULE_SIZE)

        # Each thread takes a candidate through all of these stages, in its own scratch.
        source = by_row(values.T), values.strides[0] // values.itemsize, rows
        program.add(candidates.read, n_rows, *source, np.array([marker], np.float64), column)
        counts = self.row_weights, self.frequencies
        program.add(candidates.drop_missing, n_rows, column, *counts, own_weights, own_figures, by_row(null_tasks))
        null = self.null_loop.add_fits(program, null_tasks, _FLOAT, shared) if refits else None
        stages = self.loop.common(_FLOAT), small.stage_address(columns.accumulate, "iIFiFFF")
        model = shared.column_index, self.inverse, self.slope, self.curvature, self.mean_curvature
        buffers = own_weights, column, spare, products
        program.add(candidates.orthogonalise, n_rows, size, *stages, *model, *buffers, own_figures)
        fitted = shared.results.values, None if null is None else by_row(null.values)
        outputs = start, rule, by_row(tasks)
        program.add(candidates.complete_task, size, own_figures, column, own_weights, *fitted, self.loop.rule, *outputs)
        results = self.loop.add_fits(program, tasks, _FLOAT, shared, rule)
        program.run(self.n_threads)
        with np.errstate(all="ignore"):  # what the loop gave up on may have overflowed
            return self._added(figures, null, results)

    def _tasks(self, count: int) -> np.ndarray:
        tasks = batches.blank_tasks(count, len(self.y))
        tasks[:, newton.ROW_STRIDE] = 1
        for field, vector in (newton.Y, self.y), (newton.WEIGHTS, self.weights), (newton.OFFSET, self.offset):
            tasks[:, field] = 0 if vector is None else address(vector)
        return tasks

    def _added(self, figures: np.ndarray, null: small.Results | None, results: small.Results) -> Added:
        n_missing = figures[:, candidates.N_MISSING]
        is_whole = n_missing == 0
        null_loss = np.where(is_whole, self.shared.results.objective, np.nan if null is None else null.objective)
        score = figures[:, candidates.SLOPE] ** 2 / figures[:, candidates.CURVATURE]
        return Added(
            is_done=results.is_done,
            estimate=results.theta[:, -1],
            error=results.errors[:, -1],
            likelihood_ratio=np.maximum(2 * (null_loss - results.objective), 0),
            score=np.where(is_whole, score, np.nan if null is None else results.score),
            is_constant=(figures[:, candidates.REACH] == 0) & np.isfinite(figures[:, candidates.CENTRE]),
            n_missing=n_missing,
        )


def separating_sign(x: np.ndarray, y: np.ndarray) -> int:
    """1 or -1 if a threshold on x alone separates the classes, which sends its coefficient to that infinity; else 0.

    Most rare flags that separate do it this way, and it is seen without a fit. The model must have an intercept.
    """
    if not len(x) or not 0 < np.ptp(x) < np.inf:
        return 0
    events = x[y > 0]
    non_events = x[y < 1]
    return int(non_events.max() <= events.min()) - int(events.max() <= non_events.min())


def _row_derivatives(rows: MemoryRows, theta: np.ndarray) -> np.ndarray:
    """Each row's slope, and its expected curvature."""
    terms = rows.terms()
    assert isinstance(terms, BinomialTerms)
    return rows.row_values(terms, [terms.slope, terms.information()], theta)
