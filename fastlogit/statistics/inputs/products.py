"""A design times a matrix."""

import numpy as np

from fastlogit.data.design import Design, predictor_stride
from fastlogit.kernels import inference, vectors
from fastlogit.kernels.program import Program, Slot, by_row


def widened(values: np.ndarray, width: int) -> np.ndarray:
    """A copy with zeros at the end of each row. `np.pad` takes twenty times as long on small arrays."""
    wide = np.zeros((*values.shape[:-1], width))
    wide[..., : values.shape[-1]] = values
    return wide


def add_product(program: Program, design: Design, coef: np.ndarray, constant: np.ndarray) -> Slot:
    """Add the stages for `X @ coef + constant`, whose rows lie `predictor_stride` apart."""
    stride = predictor_stride(coef.shape[1])
    program.add(vectors.begin_predictors, widened(constant, stride), None, out := program.scratch(stride), stride)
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
    out = np.empty((design.n_rows, width))
    program = design.program(width, 1.0)
    found = add_product(program, design, coef, np.zeros(width))
    program.add(vectors.write_rows, found, predictor_stride(width), width, by_row(out))
    program.run(n_threads)
    return out


def picking(design: Design, columns: list[int]) -> np.ndarray:
    """The matrix whose product with X is these columns."""
    chosen = np.zeros((design.n_columns, len(columns)))
    chosen[columns, range(len(columns))] = 1
    return chosen


def columns_of(design: Design, columns: list[int], n_threads: int) -> np.ndarray:
    """A dense copy of some columns, however they are stored."""
    return product(design, picking(design, columns), n_threads)
