"""Linear predictors, and predictions made from them."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from fastlogit.data.dense import convert_block
from fastlogit.data.design import Design, predictor_stride
from fastlogit.data.vectors import read
from fastlogit.kernels import binomial, multinomial, vectors
from fastlogit.kernels.program import Program, Slot, by_row
from fastlogit.objective.family import Family

Parameters = np.ndarray | tuple[np.ndarray, np.ndarray]  # theta, or what `Family.split` makes of it


class Predictor:
    """Holds parameters where stages can read them. `load` new ones between runs."""

    def __init__(self, design: Design, family: Family) -> None:
        self.design, self.family, self.k_stride = design, family, predictor_stride(family.k)
        self.coef = design.coef_buffer(family.k)
        self.intercept = np.zeros(max(family.n_intercepts, self.k_stride))

    def load(self, theta: Parameters) -> None:
        coef, intercepts = theta if isinstance(theta, tuple) else self.family.split(theta)
        self.intercept[: self.family.n_intercepts] = intercepts
        self.design.fill(self.coef, coef)

    def eta(self, program: Program, offset: np.ndarray | None = None) -> Slot:
        """Add the stages that find the block's linear predictors."""
        eta, start = program.scratch(self.k_stride), None
        if offset is not None and offset.ndim == 1:
            start = read(program, offset)
        elif offset is not None:
            convert_block(program, offset, start := program.scratch(self.k_stride), self.k_stride)
        intercept = self.intercept if self.family.intercept_sign > 0 else np.zeros(1)
        program.add(vectors.begin_predictors, intercept, start, eta, self.k_stride)
        self.design.multiply(program, self.coef, eta)
        return eta


def refuse_nonfinite(design: Design, n_threads: int) -> NoReturn:
    """For a linear predictor that is not finite. The error names the column, if one is to blame."""
    design.check_finite(n_threads)
    raise ValueError("The linear predictor is not finite: X or the coefficients are too large, or NaN.")


class Prediction:
    """A model applied to some rows. Each method makes one pass."""

    def __init__(
        self,
        design: Design,
        family: Family,
        theta: Parameters,
        n_threads: int,
        offset: np.ndarray | None = None,
    ) -> None:
        self.design, self.family, self.n_threads, self.offset = design, family, n_threads, offset
        self.predictor = Predictor(design, family)
        self.predictor.load(theta)

    def _run(self, out: np.ndarray, write: Callable[[Program, Slot, Slot], None]) -> np.ndarray:
        program = self.design.program(self.family.k, self.family.row_cost)
        eta, nonfinite = self.predictor.eta(program, self.offset), program.sums()
        program.add(vectors.count_nonfinite, eta, self.predictor.k_stride, nonfinite)
        write(program, eta, by_row(out))
        program.run(self.n_threads)
        if program[nonfinite][0]:
            refuse_nonfinite(self.design, self.n_threads)
        return out

    def linear(self, dtype: type[np.floating] = np.float64) -> np.ndarray:
        """Shape (rows,), or (rows, classes) for a multinomial model."""
        k, n = self.family.k, self.design.n_rows
        return self._run(
            np.empty((n, k) if k > 1 else n, dtype),
            lambda program, eta, out: program.add(vectors.write_rows, eta, self.predictor.k_stride, k, out),
        )

    def probabilities(self, log: bool = False, dtype: type[np.floating] = np.float64) -> np.ndarray:
        """Shape (rows, classes)."""
        return self._run(
            np.empty((self.design.n_rows, self.family.n_classes), dtype),
            lambda program, eta, out: self.family.probabilities(program, eta, self.predictor.intercept, log, out),
        )

    def labels(self, classes: np.ndarray) -> np.ndarray:
        """The class with the largest predictor; of two classes, the second where the predictor is positive."""
        if classes.dtype.hasobject or classes.dtype.kind == "T" or classes.itemsize not in (1, 2, 4, 8):
            return classes.take(self.labels(np.arange(len(classes))))
        bits = np.ascontiguousarray(classes).view(f"u{classes.itemsize}")

        def write(program: Program, eta: Slot, out: Slot) -> None:
            if self.family.k == 1:
                program.add(binomial.decide, eta, bits, out)
            else:
                program.add(multinomial.decide, self.family.k, self.predictor.k_stride, eta, bits, out)

        return self._run(np.empty(self.design.n_rows, bits.dtype), write).view(classes.dtype)
