"""Linear predictors, and `Prediction`, through which every prediction in the package goes."""

import functools
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fastlogit.data.dense import DensePart, RowMajor, convert_block
from fastlogit.data.design import Design, predictor_stride
from fastlogit.data.inputs import as_design
from fastlogit.data.matrix import stored_array
from fastlogit.data.part import Part
from fastlogit.data.single import SinglePrecision
from fastlogit.data.sparse import Csr
from fastlogit.data.vectors import read
from fastlogit.kernels import binomial, multinomial, vectors
from fastlogit.kernels.program import Program, Slot, by_row
from fastlogit.objective.family import Family

Parameters = np.ndarray | tuple[np.ndarray, np.ndarray]  # theta, or what `Family.split` makes of it

_MANY_COEFFICIENTS = 4000  # from here, laying them out for the kernels costs more than a pass over a few rows
_FEW_DENSE_ROWS = 4
_MANY_CLASSES = 32  # from here, the products take longer than reading X
_SHORT_SUM = 64
_SMALL_PRODUCT = 2**16  # multiplications. Up to here, building a program costs more than copying its rows
_PROGRAMS_KEPT = 8


class Predictor:
    """Holds parameters where stages can read them. `load` new ones between runs."""

    def __init__(self, design: Design, family: Family) -> None:
        self.design = design
        self.family = family
        self.k_stride = predictor_stride(family.k)
        self.coef = design.coef_buffer(family.k)
        self.intercept = np.zeros(max(family.n_intercepts, self.k_stride))

    def load(self, theta: Parameters) -> None:
        coef, intercepts = theta if isinstance(theta, tuple) else self.family.split(theta)
        self.intercept[: self.family.n_intercepts] = intercepts
        self.design.fill(self.coef, coef)

    def eta(self, program: Program, offset: np.ndarray | None = None) -> Slot:
        """Add the stages that find the block's linear predictors."""
        eta = program.scratch(self.k_stride)
        start = None
        if offset is not None and offset.ndim == 1:
            start = read(program, offset)
        elif offset is not None:
            convert_block(program, offset, start := program.scratch(self.k_stride), self.k_stride)
        intercept = self.intercept if self.family.intercept_sign > 0 else np.zeros(1)
        program.add(vectors.begin_predictors, intercept, start, eta, self.k_stride)
        self.design.multiply(program, self.coef, eta)
        return eta


class Output(ABC):
    """What a prediction makes of the linear predictors. Equal outputs share a program, so each must be hashable."""

    uses_columns = False  # whether its stages read X too

    @abstractmethod
    def add_stages(self, predictor: Predictor, eta: Slot, program: Program) -> np.ndarray:
        """Return the array that they fill."""

    def width(self, family: Family) -> int:
        """The number of products with each row of X."""
        return family.k


@dataclass(frozen=True)
class _Linear(Output):
    dtype: type[np.floating]

    def add_stages(self, predictor: Predictor, eta: Slot, program: Program) -> np.ndarray:
        k = predictor.family.k
        out = np.empty((program.n_rows, k) if k > 1 else program.n_rows, self.dtype)
        program.add(vectors.write_rows, eta, predictor.k_stride, k, by_row(out))
        return out


@dataclass(frozen=True)
class ClassProbabilities(Output):
    """Shape (rows, classes)."""

    log: bool = False
    dtype: type[np.floating] = np.float64

    def add_stages(self, predictor: Predictor, eta: Slot, program: Program) -> np.ndarray:
        out = np.empty((program.n_rows, predictor.family.n_classes), self.dtype)
        predictor.family.probabilities(program, eta, predictor.intercept, self.log, by_row(out))
        return out


@dataclass(frozen=True)
class _Labels(Output):
    """The kernels copy a label's bits, whatever its type."""

    classes: bytes
    item_bytes: int

    def add_stages(self, predictor: Predictor, eta: Slot, program: Program) -> np.ndarray:
        bits = np.frombuffer(self.classes, f"u{self.item_bytes}").copy()
        out = np.empty(program.n_rows, bits.dtype)
        if predictor.family.k == 1:
            program.add(binomial.decide, eta, bits, by_row(out))
        else:
            program.add(multinomial.decide, predictor.family.k, predictor.k_stride, eta, bits, by_row(out))
        return out


class _Pass:
    """The program that finds an output for some rows."""

    def __init__(self, design: Design, family: Family, offset: np.ndarray | None, output: Output) -> None:
        self.predictor = Predictor(design, family)
        self.program = design.program(output.width(family), family.row_cost)
        eta = self.predictor.eta(self.program, offset)
        self.n_nonfinite = self.program.sums()
        self.program.add(vectors.count_nonfinite, eta, self.predictor.k_stride, self.n_nonfinite)
        self.out = output.add_stages(self.predictor, eta, self.program)
        self._loaded: bytes | None = None

    def run(self, theta: Parameters, n_threads: int) -> np.ndarray | None:
        # Noticing that a short vector has not changed is quicker than loading it.
        content = theta.tobytes() if isinstance(theta, np.ndarray) and theta.size < _MANY_COEFFICIENTS else None
        if content is None or content != self._loaded:
            self._loaded = None  # in case of an interruption
            self.predictor.load(theta)
            self._loaded = content
        self.program.run(n_threads)
        return None if self.program[self.n_nonfinite][0] else self.out


def _pass_with_own_rows(shape: tuple[int, int], family: Family, output: Output) -> tuple[np.ndarray, _Pass]:
    rows = np.empty(shape)
    return rows, _Pass(Design([RowMajor(rows)], len(rows)), family, None, output)


class _KeptPasses(threading.local):
    """Each thread's latest small passes. Rows and parameters are copied in at every use, so none goes stale."""

    def __init__(self) -> None:
        self.get = functools.lru_cache(_PROGRAMS_KEPT)(_pass_with_own_rows)


_kept_passes = _KeptPasses()


def is_small(n_rows: int, n_columns: int, k: int) -> bool:
    """Whether a prediction is too small for threads."""
    return n_rows * (n_columns + 1) * k <= _SMALL_PRODUCT


class Prediction:
    """A model applied to some rows: a design, or a matrix of numbers. Each method makes one pass."""

    def __init__(
        self,
        rows: Design | np.ndarray,
        family: Family,
        theta: Parameters,
        n_threads: int,
        offset: np.ndarray | None = None,
    ) -> None:
        self.rows = rows
        self.family = family
        self.theta = theta
        self.n_threads = n_threads
        self.offset = offset

    @property
    def design(self) -> Design:
        return self.rows if isinstance(self.rows, Design) else as_design(self.rows, self.n_threads)[0]

    def find(self, output: Output) -> np.ndarray:
        """The output, or an error that names any column with NaN or infinity."""
        found = self.find_if_finite(output)
        if found is None:
            self.design.check_finite(self.n_threads)
            raise ValueError("The linear predictor is not finite: X or the coefficients are too large, or NaN.")
        return found

    def find_if_finite(self, output: Output) -> np.ndarray | None:
        """The output, or None if some row's linear predictor is not finite."""
        matrix = self.rows if isinstance(self.rows, np.ndarray) else stored_array(self.rows)
        if matrix is not None and self.offset is None and is_small(len(matrix), matrix.shape[1], self.family.k):
            own_rows, kept = _kept_passes.get(matrix.shape, self.family, output)
            own_rows[...] = matrix
            found = kept.run(self.theta, 1)
            return None if found is None else found.copy()
        coef, intercepts = self.theta if isinstance(self.theta, tuple) else self.family.split(self.theta)
        design = self.design
        offset = self.offset
        if coef.size >= _MANY_COEFFICIENTS and offset is None and not output.uses_columns:
            design, coef, offset = _with_fewer_coefficients(design, coef)
        if (single := _in_own_precision(design, coef)) is not None:
            found = _Pass(single, self.family, offset, output).run((coef, intercepts), self.n_threads)
            if found is not None:  # or else single precision may have overflowed
                return found
        return _Pass(design, self.family, offset, output).run((coef, intercepts), self.n_threads)

    def linear(self, dtype: type[np.floating] = np.float64) -> np.ndarray:
        """Shape (rows,), or (rows, classes) for a multinomial model."""
        return self.find(_Linear(dtype))

    def probabilities(self, log: bool = False, dtype: type[np.floating] = np.float64) -> np.ndarray:
        """Shape (rows, classes)."""
        return self.find(ClassProbabilities(log, dtype))

    def labels(self, classes: np.ndarray) -> np.ndarray:
        """The class with the largest predictor; of two classes, the second where the predictor is positive."""
        if classes.dtype.hasobject or classes.dtype.kind == "T" or classes.itemsize not in (1, 2, 4, 8):
            return classes.take(self.labels(np.arange(len(classes))))
        return self.find(_Labels(classes.tobytes(), classes.itemsize)).view(classes.dtype)


def _only_part(design: Design) -> Part | None:
    return design.parts[0] if len(design.parts) == 1 and design.order is None else None


def _in_own_precision(design: Design, coef: np.ndarray) -> Design | None:
    """For float32 rows and coefficients. In sums so short, rounding adds about as much as theirs already has."""
    part = _only_part(design)
    is_single = isinstance(part, DensePart) and part.single_precision and coef.dtype == np.float32
    if not is_single or coef.shape[1] < _MANY_CLASSES or coef[np.abs(coef) < vectors.NEGLIGIBLE].any():
        return None
    assert isinstance(part, DensePart)
    return Design([SinglePrecision(part, np.ones(part.n_columns, bool), _SHORT_SUM)], design.n_rows)


def _with_fewer_coefficients(design: Design, coef: np.ndarray) -> tuple[Design, np.ndarray, np.ndarray | None]:
    """A design, coefficients and an offset that give the same linear predictors."""
    part = _only_part(design)
    if isinstance(part, Csr) and (n_entries := int(part.starts[-1])) < part.n_columns / 2:
        columns = part.indices[:n_entries]  # each entry becomes a column of its own
        entries = Csr(part.starts, np.arange(n_entries, dtype=columns.dtype), part.values, n_entries)
        return Design([entries], design.n_rows), coef[columns], None
    if isinstance(part, RowMajor) and design.n_rows <= _FEW_DENSE_ROWS and coef.shape[1] > 1:
        eta = np.einsum("ij,jc->ic", part.values, coef, dtype=np.float64)  # BLAS's bits would follow its threads
        return Design([], design.n_rows), coef[:0], eta
    return design, coef, None
