"""A design times a matrix."""

import numpy as np

from fastlogit.data.design import Design, predictor_stride
from fastlogit.kernels import inference, vectors
from fastlogit.kernels.program import Program, Slot, by_row


def add_product(program: Program, design: Design, coef: np.ndarray, constant: np.ndarray) -> Slot:
    """Add the stages for `X @ coef + constant`, whose rows lie `predictor_stride` apart."""
    start = np.zeros(predictor_stride(coef.shape[1]))
    start[: coef.shape[1]], out = constant, program.scratch(len(start))
    program.add(vectors.begin_predictors, start, None, out, len(start))
    add_product_to(program, design, coef, out)
    return out


def add_product_to(program: Program, design: Design, coef: np.ndarray, out: Slot) -> None:
    """Add the stages for `out += X @ coef`."""
    buffer = design.coef_buffer(coef.shape[1])
    design.fill(buffer, coef)
    design.multiply(program, buffer, out)


def add_scaled(program: Program, values: Slot, width: int, factor: Slot) -> Slot:
    """Add the stage that multiplies each row of `values` by its `factor`."""
    out = program.scratch(predictor_stride(width))
    program.add(inference.scale_rows, values, predictor_stride(width), factor, out)
    return out


def product(design: Design, coef: np.ndarray, n_threads: int) -> np.ndarray:
    """`X @ coef`, whether or not it is finite."""
    width = coef.shape[1]
    out, program = np.empty((design.n_rows, width)), design.program(width, 1.0)
    found = add_product(program, design, coef, np.zeros(width))
    program.add(vectors.write_rows, found, predictor_stride(width), width, by_row(out))
    program.run(n_threads)
    return out


def columns_of(design: Design, columns: list[int], n_threads: int) -> np.ndarray:
    """A dense copy of some columns, however they are stored."""
    chosen = np.zeros((design.n_columns, len(columns)))
    chosen[columns, range(len(columns))] = 1
    return product(design, chosen, n_threads)
