"""What a storage kind must supply."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit.kernels.program import Program, Slot

MAX_COEFFICIENTS = 50_000_000  # a fit keeps up to sixty vectors of this length


class Ranges(NamedTuple):
    """Bounds on each column's values."""

    lowest: np.ndarray
    highest: np.ndarray


class Part(ABC):
    """Some columns of X that are stored alike.

    With several predictors a row, `coef`, `sums`, `eta` and `slope` have rows of `k_stride` values.
    """

    n_columns: int
    row_cost: float  # rough nanoseconds a row, for one pass
    block_rows: int
    single_precision = False
    row_norm = np.inf  # a bound on the length of a row, if `ranges` has found one

    @abstractmethod
    def multiply(self, program: Program, coef: Slot, eta: Slot, k_stride: int) -> None:
        """eta += X coef."""

    @abstractmethod
    def accumulate(self, program: Program, slope: Slot, sums: Slot, k_stride: int) -> None:
        """sums += X' slope."""

    @abstractmethod
    def moments(
        self,
        program: Program,
        centre: np.ndarray,
        scale: np.ndarray,
        weights: Slot,
        k_stride: int,
    ) -> Callable[[], np.ndarray]:
        """The weighted sums of z = (x - centre) * scale and of its square: shape (2, columns, k_stride)."""

    @abstractmethod
    def ranges(self, program: Program) -> Callable[[], Ranges]:
        """Add the stages that bound the columns. Call the result after the run."""

    @abstractmethod
    def take(self, rows: np.ndarray, n_threads: int) -> "Part":
        """A copy of some rows."""

    @abstractmethod
    def select(self, columns: np.ndarray, n_threads: int) -> "Part":
        """The columns with these rising numbers."""

    def occupied_columns(self) -> np.ndarray | None:
        return None
