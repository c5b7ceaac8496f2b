"""The design matrix X: parts side by side, behind one set of block operations."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastlogit.data.dense import DensePart, tile_stride
from fastlogit.data.part import Part, Ranges
from fastlogit.data.sparse import SparsePart
from fastlogit.kernels import sparse, tiles
from fastlogit.kernels.program import MAX_BLOCK_ROWS, ONES, START, Program, Slot, by_row, whole
from fastlogit.kernels.simd import LANES, padded

_TILE_BYTES = 512 * 1024
_SMALL_MATRIX = 200
_BAND_COLUMNS = 64  # of a Gram matrix: whole panels of `tiles.product`, and whole cache lines


class Basis(NamedTuple):
    """Columns are seen as (x - centre) * scale, which keeps their products accurate."""

    centre: np.ndarray
    scale: np.ndarray


def predictor_stride(k: int) -> int:
    """The room that a row of `k` predictors takes."""
    return 1 if k == 1 else padded(k)


class Design:
    """Dense parts come first, then at most one sparse part.

    `order[j]` is the user's number for the parts' column j, or None if they agree. Everything that goes in or
    comes out here is in the user's order.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        n_rows: int,
        order: np.ndarray | None = None,
        name_of: Callable[[int], object] = int,
    ) -> None:
        self.parts, self.n_rows, self.order, self.name_of = parts, n_rows, order, name_of
        self.spans: list[tuple[Part, int]] = []
        self.n_columns = self.n_dense = 0
        self.row_cost = self.sparse_entries = 0.0
        for part in parts:
            self.spans.append((part, self.n_columns))
            self.n_columns += part.n_columns
            self.row_cost += part.row_cost
            if isinstance(part, SparsePart):
                self.sparse_entries = part.entries_per_row
            else:
                self.n_dense += part.n_columns

    def to_parts(self, values: np.ndarray) -> np.ndarray:
        return values if self.order is None else values[self.order]

    @functools.cached_property
    def _place(self) -> np.ndarray:
        """Where each of the user's columns lies among the parts'."""
        return np.arange(self.n_columns) if self.order is None else np.argsort(self.order)

    def _to_user(self, values: np.ndarray) -> np.ndarray:
        return values if self.order is None else values[self._place]

    @property
    def is_dense(self) -> np.ndarray:
        return self._place < self.n_dense

    @property
    def result_type(self) -> type[np.floating]:
        """float32 if every column is, as in scikit-learn."""
        return np.float32 if all(part.single_precision for part in self.parts) else np.float64

    def pass_cost(self, k: int) -> float:
        """Rough nanoseconds a row for `multiply` and `accumulate`, with `k` predictors."""
        return self.row_cost if k == 1 else self.row_cost * (1 + padded(k, 8) / 6)

    def gram_cost(self, k: int) -> float:
        """Rough nanoseconds a row for `gram` in single precision."""
        dense, entries = (self.n_dense + 1) * k, self.sparse_entries * k
        return 2 * self.row_cost + dense * (dense + 40) / 110 + entries * (2 + 0.5 * entries + 0.2 * dense)

    def program(self, k: int, family_cost: float) -> Program:
        """An empty program whose blocks suit the two products."""
        if k == 1:
            block_rows = min((part.block_rows for part in self.parts), default=MAX_BLOCK_ROWS)
        else:
            block_rows = _tile_rows(8 * (self.n_dense + 4 * k), 128)
        return Program(self.n_rows, self.pass_cost(k) + family_cost, block_rows)

    def gram_program(self, k: int, family_cost: float) -> Program:
        """An empty program whose blocks suit `gram`."""
        return Program(self.n_rows, self.gram_cost(k) + family_cost, _tile_rows(4 * (self.n_dense + 1) * k, 256))

    def coef_buffer(self, k: int) -> np.ndarray:
        """Room for coefficients as `multiply` reads them. The spare row of zeros serves unseen levels."""
        return np.zeros((self.n_columns + 1, predictor_stride(k)))

    def fill(self, buffer: np.ndarray, coef: np.ndarray) -> None:
        """Put `coef`, of shape (columns, k), into a `coef_buffer`."""
        buffer[:-1, : coef.shape[1]] = self.to_parts(coef)

    def multiply(self, program: Program, buffer: np.ndarray, eta: Slot) -> None:
        """eta += X coef."""
        coef, k_stride = whole(buffer), buffer.shape[1]
        for part, first in self.spans:
            part.multiply(program, coef.skip(first * k_stride), eta, k_stride)

    def accumulate(self, program: Program, slope: Slot, k: int) -> Callable[[], np.ndarray]:
        """X' slope, of shape (columns, k). Call the result after each run; it may be a view."""
        k_stride = predictor_stride(k)
        sums = program.sums(self.n_columns * k_stride)
        for part, first in self.spans:
            part.accumulate(program, slope, sums.skip(first * k_stride), k_stride)
        return lambda: self._to_user(program[sums].reshape(-1, k_stride)[:, :k])

    def ranges(self, program: Program) -> Callable[[], Ranges]:
        pending = [part.ranges(program) for part in self.parts]

        def joined() -> Ranges:
            found = [finish() for finish in pending] or [Ranges(np.empty(0), np.empty(0))]
            if len(found) == 1 and self.order is None:
                return found[0]
            return Ranges(*(self._to_user(np.concatenate(side)) for side in zip(*found)))

        return joined

    def moments(self, program: Program, basis: Basis, weights: Slot, k: int) -> Callable[[], np.ndarray]:
        """The weighted sums of each column in `basis`, and of its square: shape (2, columns, k)."""
        centre, scale = (np.ascontiguousarray(self.to_parts(side)) for side in basis)
        k_stride, pending = predictor_stride(k), []
        for part, first in self.spans:
            span = slice(first, first + part.n_columns)
            pending.append(part.moments(program, centre[span], scale[span], weights, k_stride))

        def joined() -> np.ndarray:
            found = [finish() for finish in pending] or [np.empty((2, 0, k_stride))]
            both = found[0] if len(found) == 1 else np.concatenate(found, axis=1)
            return both[:, :, :k] if self.order is None else both[:, self._place, :k]

        return joined

    def gram(
        self, program: Program, basis: Basis, factor: Slot, k: int, precise: bool = True
    ) -> Callable[[], np.ndarray]:
        """The sum over rows of z z', where z[j * k + c] = x[j] * factor[c], for x in `basis` with a 1 appended.

        A sparse column may be centred only if it is stored in every row. Unless `precise`, products of dense
        columns are taken in single precision.
        """
        centre, scale = (whole(np.ascontiguousarray(self.to_parts(side))) for side in basis)
        n_sparse = self.n_columns - self.n_dense
        tile, stride = self._gram_tile(program, basis, factor, k, precise or n_sparse > 0)
        n_tiled, size = (self.n_dense + 1) * k, (self.n_columns + 1) * k
        g_stride = padded(size, 2 * LANES)
        G = program.sums(size * g_stride)
        lefts = range(0, n_tiled, _BAND_COLUMNS)
        for band, left in enumerate(lefts):
            shape = n_tiled - left, 0, min(n_tiled - left, _BAND_COLUMNS)
            rest = tile.skip(left)
            corner = G.skip(left * g_stride + left)
            program.add(tiles.product, *shape, rest, 1, stride, rest, stride, corner, g_stride, 1, band=band)
        if isinstance(part := self.parts[-1] if self.parts else None, SparsePart):
            columns = *part.block(), centre.skip(self.n_dense), scale.skip(self.n_dense)
            factors = factor, None if k == 1 else k, predictor_stride(k)
            spare = program.scratch(0, extra=part.longest_row)
            program.add(sparse.gram, *columns, *factors, tile, stride, n_tiled, G, g_stride, spare, band=len(lefts))
        # The tile's column of ones lies between the dense columns and the sparse ones.
        place = None
        if n_sparse or self.order is not None:
            columns_first = np.append(self._place + (self._place >= self.n_dense), self.n_dense)
            place = (columns_first[:, None] * k + np.arange(k)).ravel()

        def mirror() -> tuple[Program, np.ndarray]:
            copying, full = Program(size, 4 * size, 16), np.empty((size, size))
            copying.add(tiles.symmetrize, START, program[G], g_stride, size, n_tiled, place, by_row(full))
            return copying, full

        kept: list[tuple[Program, np.ndarray]] = []

        def symmetric() -> np.ndarray:
            # Copying a small matrix costs less than building the program again.
            copying, full = kept[0] if kept else mirror()
            copying.run(program.n_threads)
            if size > _SMALL_MATRIX:
                return full
            kept[:] = [(copying, full)]
            return full.copy()

        return symmetric

    def tile(self, program: Program, basis: Basis, factor: Slot, dtype: type[np.floating]) -> tuple[Slot, int]:
        """The block's dense columns in `basis` and the parts' order, then a 1; times each row's `factor`."""
        centre, scale = (whole(np.ascontiguousarray(self.to_parts(side))) for side in basis)
        stride = tile_stride(self.n_dense + 1)
        tile = program.scratch(stride, dtype)
        for part, first in self.spans:
            if isinstance(part, DensePart):
                part.pack(program, centre.skip(first), scale.skip(first), factor, tile.skip(first), stride)
        program.add(tiles.set_column, factor, tile.skip(self.n_dense), stride)
        return tile, stride

    def border(
        self, program: Program, basis: Basis, weights: Slot, columns: np.ndarray, width: int
    ) -> Callable[[], np.ndarray]:
        """The weighted products of `columns` in `basis` with the first `width` of them. All dense ones come first."""
        part = self.parts[-1]
        assert isinstance(part, SparsePart)
        place = np.full(self.n_columns, -1, np.int32)
        place[self._place[columns[self.n_dense :]]] = np.arange(self.n_dense, len(columns))
        centre, scale = (np.ascontiguousarray(self.to_parts(side)[self.n_dense :]) for side in basis)
        room = 2 * (self.n_dense + part.longest_row) + 1
        spare = program.scratch(0, np.int64, extra=room), program.scratch(0, extra=room)
        sums = program.sums(len(columns) * width)
        inputs = *part.block(), centre, scale, place[self.n_dense :], weights
        program.add(
            sparse.border, *inputs, *self.tile(program, basis, ONES, np.float64), self.n_dense, width, sums, *spare
        )

        def assembled() -> np.ndarray:
            products = program[sums].reshape(-1, width)
            products[:width] += products[:width].T - np.diag(products.diagonal())
            if self.order is not None:
                dense = self._place[columns[: self.n_dense]]
                products[: self.n_dense] = products[dense]
                products[:, : self.n_dense] = products[:, dense]
            return products

        return assembled

    def factors(self, most: int, n_threads: int) -> np.ndarray:
        """For each column, the number of its factor, which is a run of sparse columns of which no row has two.

        They count from 1. Dense columns get 0, and so do all if there are more than `most` factors.
        """
        part = self.parts[-1]
        numbers = np.zeros(self.n_columns, np.intp)
        if not isinstance(part, SparsePart) or part.entries_per_row > most:
            return numbers
        program = Program(self.n_rows, part.row_cost)
        latest = program.maxima(part.n_columns)
        unsorted = program.sums()
        program.add(sparse.predecessors, *part.block()[:2], latest, unsorted)
        program.run(n_threads)
        first = 0
        for number in range(0 if program[unsorted][0] else most):
            numbers[self.n_dense + first :] = number + 1
            clashes = program[latest] >= first
            if not clashes.any():
                return self._to_user(numbers)
            first = int(clashes.argmax())
        return 0 * numbers

    def _gram_tile(self, program: Program, basis: Basis, factor: Slot, k: int, precise: bool) -> tuple[Slot, int]:
        dtype = np.float64 if precise else np.float32
        tile, stride = self.tile(program, basis, factor if k == 1 else ONES, dtype if k == 1 else np.float64)
        if k == 1:
            return tile, stride
        wide_stride = tile_stride((self.n_dense + 1) * k)
        wide = program.scratch(wide_stride, dtype)
        program.add(tiles.spread, tile, stride, self.n_dense + 1, factor, k, padded(k), wide, wide_stride)
        return wide, wide_stride

    def take(self, rows: np.ndarray, n_threads: int) -> "Design":
        return Design([part.take(rows, n_threads) for part in self.parts], len(rows), self.order, self.name_of)

    def select(self, columns: np.ndarray, n_threads: int) -> "Design":
        """Only the columns in this mask."""
        mask = self.to_parts(columns)
        kept = [(part, np.flatnonzero(mask[first : first + part.n_columns])) for part, first in self.spans]
        order = None if self.order is None else np.argsort(np.argsort(self.order[mask]))
        parts = [part.select(own, n_threads) for part, own in kept if len(own)]
        name_of = self.name_of  # not `self`, whose parts may then be freed
        return Design(parts, self.n_rows, order, lambda column: name_of(int(np.flatnonzero(columns)[column])))

    def occupied_columns(self) -> np.ndarray | None:
        return self.parts[0].occupied_columns() if len(self.parts) == 1 else None

    def check_finite(self, n_threads: int) -> Ranges:
        """The ranges, or an error that names a column with NaN or infinity. Passes notice those for free."""
        program = self.program(1, 0.1)
        # Zero times a finite number is zero, and times anything else is NaN.
        products, ranges = self.accumulate(program, program.scratch(), 1), self.ranges(program)
        program.run(n_threads)
        bad = np.flatnonzero(np.isnan(products()))
        if len(bad):
            infinite = any(np.isinf(side[bad[0]]) for side in ranges()) and ranges().highest[bad[0]] > -np.inf
            others = f" (and in {len(bad) - 1} more)" if len(bad) > 1 else ""
            raise nonfinite_error(f"{self.name_of(int(bad[0]))!r}{others}", infinite)
        return ranges()


def nonfinite_error(column: str, infinite: bool = False) -> ValueError:
    found = "infinity or a value too large for dtype('float64')" if infinite else "NaN"
    advice = "" if infinite else " The estimators do that if they are fitted with missing='indicator'."
    return ValueError(f"Input X contains {found}. It is in column {column}. Drop those rows, or fill them in.{advice}")


def _tile_rows(row_bytes: int, most: int) -> int:
    return min(max(padded(_TILE_BYTES // row_bytes, 8), most // 4), most)
