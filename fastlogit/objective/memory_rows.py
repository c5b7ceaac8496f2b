"""Rows held in memory. Each question about them is one program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from fastlogit.data.design import Basis, Design
from fastlogit.data.matrix import compressed_columns
from fastlogit.data.part import Ranges
from fastlogit.data.sampling import draw
from fastlogit.data.vectors import read
from fastlogit.kernels import vectors
from fastlogit.kernels.program import ONES, Program, Slot, by_row
from fastlogit.objective.class_pairs import ClassPairs, row_importance
from fastlogit.objective.family import Block, Family, Terms
from fastlogit.objective.multinomial import MultinomialTerms
from fastlogit.objective.predictor import Predictor
from fastlogit.objective.response import Response
from fastlogit.objective.rows import Diagonal, Meter, Moves, Rows

_LARGEST_KEPT_HESSIAN = 1024  # a larger program would hold much memory
_MOST_FACTORS = 64
_MOMENTS_COST = 0.5  # rough nanoseconds to copy a dense value to a tile, and square it
_STALEST_RATE = 10  # class pairs are drawn again if they came out this many times too few

# It adds stages to the program of some terms, and returns what to call once they have run.
Extension = Callable[[Terms], Callable[[], None]]


class MemoryRows(Rows):
    """Programs are kept between calls, so one thread at a time may use an instance."""

    def __init__(
        self, design: Design, family: Family, response: Response, n_threads: int, meter: Meter | None = None
    ) -> None:
        self.design = design
        self.family = family
        self.response = response
        self.n_threads = n_threads
        self.n_rows = design.n_rows
        self.n_columns = design.n_columns
        self.is_dense = design.is_dense
        self.weights = response.summary
        self.has_offset = response.offset is not None
        self.meter = meter or Meter()
        self.pass_cost = self.n_rows * (design.pass_cost(family.k) + family.row_cost)
        self.hessian_cost = self.n_rows * (design.gram_cost(family.k) + family.row_cost)
        self._predictor = Predictor(design, family)
        self.entries_per_row = design.sparse_entries
        self.known_ranges: Ranges | None = None
        self._class_pairs: ClassPairs | None = None
        self._evaluated_at: np.ndarray | None = None
        self._extensions: list[Extension] = []
        self._kept_eta: np.ndarray | None = None
        self._is_checked = False
        self._by_column: tuple[Basis, scipy.sparse.csc_array] | None = None
        self._last_hessian: tuple[Basis, bool, Program, Callable[[], np.ndarray]] | None = None

    def terms(self, for_gram: bool = False, known_eta: np.ndarray | None = None) -> Terms:
        """Start a program that finds each row's loss and slope. Add stages to `terms.program`, then `run` it."""
        start = self.design.gram_program if for_gram else self.design.program
        program = start(self.family.k, self.family.row_cost)
        response = self.response
        y = read(program, response.y)
        weights = ONES if response.weights is None else read(program, response.weights)
        if known_eta is None:
            eta = self._predictor.eta(program, response.offset)
        else:
            k_stride = known_eta.shape[1]
            program.add(vectors.write_rows, by_row(known_eta), k_stride, k_stride, eta := program.scratch(k_stride))
        return self.family.terms(Block(program, eta, self._predictor.intercept, y, weights))

    def run(self, program: Program, theta: np.ndarray) -> None:
        self._predictor.load(theta)
        program.run(self.n_threads)
        self.meter.rows_read += self.n_rows

    def row_values(self, terms: Terms, slots: Sequence[Slot], theta: np.ndarray) -> np.ndarray:
        """Run the program of `terms`, and keep what its stages left in each slot: shape (slots, rows)."""
        values = np.empty((len(slots), self.n_rows))
        for slot, own in zip(slots, values):
            terms.program.add(vectors.to_float, slot, by_row(own))
        self.run(terms.program, theta)
        return values

    @property
    def ranges(self) -> Ranges:
        if self.known_ranges is None:
            program = self.design.program(1, 0)
            ranges = self.design.ranges(program)
            program.run(self.n_threads)
            self.meter.rows_read += self.n_rows
            self.known_ranges = ranges()
        return self.known_ranges

    @functools.cached_property
    def typical_offset(self) -> np.ndarray | float:  # type: ignore[override]
        """The median of about a thousand rows, which a few extreme ones cannot move."""
        _, weights, offset, _ = self.response
        if offset is None:
            return 0.0
        some = slice(None, None, 1 + self.n_rows // 1000)
        counted = offset[some] if weights is None or not weights[some].any() else offset[some][weights[some] > 0]
        return np.median(counted, axis=0).astype(np.float64) if len(counted) else 0.0

    @property
    def row_norm(self) -> float:
        return sum(part.row_norm for part in self.design.parts)

    def name_of(self, column: int) -> object:
        return self.design.name_of(column)

    def add_gradient(self, terms: Terms) -> Callable[[], tuple[float, np.ndarray]]:
        """Add the stages that sum the loss and its gradient. Call the result after each run."""
        program = terms.program
        loss = program.sums()
        program.add(vectors.add_rows, terms.loss, 1, loss)
        intercepts = terms.intercept_gradient()
        columns = self.design.accumulate(program, terms.slope, self.family.k)
        return lambda: (float(program[loss][0]), _joined(columns(), program[intercepts]))

    @functools.cached_property
    def _evaluation(self) -> tuple[Terms, Callable[[], tuple[float, np.ndarray]]]:
        terms = self.terms()
        return terms, self.add_gradient(terms)

    def extend_next_evaluation(self, extension: Extension) -> None:
        """Have the next `evaluate` find something more, which saves a read of the rows."""
        self._extensions.append(extension)

    def _add_ranges(self, terms: Terms) -> Callable[[], None]:
        ranges = self.design.ranges(terms.program)

        def keep() -> None:
            self.known_ranges = ranges()

        return keep

    def evaluate(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        terms, results = self._evaluation
        self._evaluated_at = None  # in case of an interruption
        if self.known_ranges is None:
            self.extend_next_evaluation(self._add_ranges)
        if self._extensions:
            self._run_extended(terms, theta)
        else:
            self.run(terms.program, theta)
        if self._kept_eta is not None or self._class_pairs is not None:
            self._evaluated_at = theta.copy()
        loss, gradient = results()
        if not self._is_checked and not np.isfinite(gradient).all():
            self.design.check_finite(self.n_threads)
        self._is_checked = True
        return loss, gradient

    def _run_extended(self, terms: Terms, theta: np.ndarray) -> None:
        extensions = self._extensions
        self._extensions = []
        with terms.program.temporary_stages():
            finishes = [extend(terms) for extend in extensions]
            self.run(terms.program, theta)
            for finish in finishes:
                finish()

    def _evaluate_unless_at(self, theta: np.ndarray) -> None:
        if self._evaluated_at is None or not np.array_equal(theta, self._evaluated_at):
            self.evaluate(theta)

    @functools.cached_property
    def _direction(self) -> Predictor:
        return Predictor(self.design, self.family)

    def change(self, terms: Terms, step: np.ndarray) -> Slot:
        """Add the stages that find how far `step` moves each row's predictors."""
        self._direction.load(step)
        return self._direction.eta(terms.program)

    @functools.cached_property
    def _product(self) -> tuple[Program, Callable[[], np.ndarray]]:
        """Products come many to a point. So from now on `evaluate` keeps its predictors, if they are small beside X."""
        k_stride = self._predictor.k_stride
        if self.design.row_cost > 20 * k_stride**0.5:
            self._kept_eta = np.empty((self.n_rows, k_stride))
            evaluation = self._evaluation[0]
            evaluation.program.add(vectors.write_rows, evaluation.block.eta, k_stride, k_stride, by_row(self._kept_eta))
            self._evaluated_at = None
        terms = self.terms(known_eta=self._kept_eta)
        program = terms.program
        slopes, intercepts = terms.curve(self._direction.eta(program), self._direction.intercept)
        columns = self.design.accumulate(program, slopes, self.family.k)
        return program, lambda: _joined(columns(), program[intercepts])

    def hessp(self, theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
        program, result = self._product
        if self._kept_eta is not None:
            self._evaluate_unless_at(theta)
        self._direction.load(direction)
        self.run(program, theta)
        return result()

    def hessian(self, theta: np.ndarray, basis: Basis, precise: bool) -> np.ndarray:
        if self._last_hessian is None or self._last_hessian[0] is not basis or self._last_hessian[1] != precise:
            terms = self.terms(for_gram=True)
            self._last_hessian = basis, precise, terms.program, terms.hessian(self.design, basis, precise)
        program, result = self._last_hessian[2:]
        if self.n_columns * self.family.k > _LARGEST_KEPT_HESSIAN:
            self._last_hessian = None
        self.run(program, theta)
        return result()

    def diagonal(self, theta: np.ndarray, basis: Basis) -> Diagonal:
        terms = self.terms()
        return self._diagonal(theta, basis, terms, *terms.diagonal())

    def damped_diagonal(self, theta: np.ndarray, basis: Basis, damping: float) -> tuple[np.ndarray, Diagonal]:
        terms = self.terms()
        curvatures = np.empty(self.n_rows)
        damped = by_row(curvatures)
        terms.program.add(vectors.at_least, terms.diagonal()[0], terms.slope, np.array([damping]), damped)
        return curvatures, self._diagonal(theta, basis, terms, damped, terms.column_sums(damped))

    def _diagonal(self, theta: np.ndarray, basis: Basis, terms: Terms, curvature: Slot, intercepts: Slot) -> Diagonal:
        program = terms.program
        total = terms.column_sums(curvature)
        program.row_cost += _MOMENTS_COST * self.design.n_dense
        moments = self.design.moments(program, basis, curvature, self.family.k)
        self.run(program, theta)
        linear, squares = moments()
        return Diagonal(program[total].copy(), linear, squares, program[intercepts].copy())

    @functools.cached_property
    def importance(self) -> np.ndarray:
        return row_importance(self.design, self.n_threads)

    def class_pairs(self, theta: np.ndarray | None) -> ClassPairs:
        if self._class_pairs is None:
            terms = self._evaluation[0]
            assert isinstance(terms, MultinomialTerms)
            mean_weight = self.weights.class_totals.sum() / self.n_rows
            self._class_pairs = ClassPairs(self.design, terms, self.importance, mean_weight, self.n_threads)
            self._evaluated_at = None
        if theta is not None:
            self._evaluate_unless_at(theta)
            if self._class_pairs.set_next_rate() > _STALEST_RATE:
                self.evaluate(theta)
        return self._class_pairs

    @functools.cached_property
    def factors(self) -> np.ndarray:
        return self.design.factors(_MOST_FACTORS, self.n_threads)

    def border(self, theta: np.ndarray, basis: Basis, columns: np.ndarray, width: int) -> np.ndarray:
        terms = self.terms()
        terms.program.row_cost += (self.design.n_dense + self.entries_per_row) ** 2 / 2
        products = self.design.border(terms.program, basis, terms.diagonal()[0], columns, width)
        self.run(terms.program, theta)
        return products()

    def by_column(self, basis: Basis) -> scipy.sparse.csc_array:
        if self._by_column is None or not np.array_equal(self._by_column[0].centre, basis.centre):
            self._by_column = basis, compressed_columns(self.design, basis.centre, self.n_threads)
        return self._by_column[1]

    def moves(self, theta: np.ndarray, step: np.ndarray) -> Moves:
        terms = self.terms()
        program = terms.program
        out = program.maxima(len(Moves._fields))
        terms.moves(self.change(terms, step), self._direction.intercept, out)
        self.run(program, theta)
        return Moves(*np.maximum(program[out], 0).tolist())

    def total(self, function: Callable[["MemoryRows"], Sequence[Any]]) -> list[Any]:
        return list(function(self))

    @functools.cached_property
    def occupied(self) -> tuple[np.ndarray, Rows] | None:
        columns = self.design.occupied_columns()
        return None if columns is None else (columns, self.select(columns))

    def select(self, columns: np.ndarray) -> "MemoryRows":
        design = self.design.select(columns, self.n_threads)
        return MemoryRows(design, self.family, self.response, self.n_threads, self.meter)

    def sample(self, size: int) -> "MemoryRows":
        """Each class gets an equal share of the sample, and within a class rows are drawn by weight."""
        totals = self.weights.class_totals
        rates = np.divide(size / len(totals), totals, out=np.zeros_like(totals), where=totals > 0)
        run = max(1, int(1 / (rates.max() * self.weights.largest)))
        sample = MemoryRows(*self.taken(*draw(self.response.y, self.response.weights, rates, self.n_threads, run)))
        sample.inflation = max(1.0, self.n_rows / size * len(totals) * totals.max() / totals.sum())
        return sample

    def taken(
        self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray
    ) -> tuple[Design, Family, Response, int, Meter]:
        """The arguments that make a copy of these rows, with new weights."""
        offset = None if self.response.offset is None else self.response.offset[rows]
        response = Response.unchecked(self.family, y, weights, offset, self.n_threads)
        self.meter.rows_read += len(rows)
        return self.design.take(rows, self.n_threads), self.family, response, self.n_threads, self.meter


def _joined(columns: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    return np.concatenate([columns.ravel(), intercepts])
