"""What the optimizer may ask of the data. Every answer is a sum, or a maximum, over rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastlogit.data.design import Basis
from fastlogit.data.part import Ranges
from fastlogit.objective.class_pairs import ClassPairs
from fastlogit.objective.family import Family


class Weights(NamedTuple):
    class_totals: np.ndarray
    least: float  # the smallest weight above zero
    largest: float


class Diagonal(NamedTuple):
    """Sums of the rows' curvatures h: alone, and times each column z of a basis and its square."""

    total: np.ndarray
    linear: np.ndarray
    squares: np.ndarray
    intercepts: np.ndarray  # the intercepts' own diagonal


class Moves(NamedTuple):
    """What a step does to the rows' linear predictors."""

    largest: float  # among rows with weight and curvature
    harmful: float  # the largest that makes a row's own outcome less likely
    in_log_odds: float = 0.0  # as `largest`, for the links in whose tails a small move changes the odds much


@dataclass
class Meter:
    """Rows read so far, shared by a data set and its samples."""

    rows_read: int = 0


class Rows(ABC):
    family: Family
    n_rows: int
    n_columns: int
    weights: Weights
    has_offset: bool
    typical_offset: np.ndarray | float  # one for each predictor
    is_dense: np.ndarray  # the columns that can be centred even if they hold zeros
    meter: Meter
    n_threads: int
    pass_cost: float  # rough nanoseconds on one core
    hessian_cost: float
    entries_per_row = 0.0  # in sparse columns
    inflation = 1.0  # for a sample: the most rows of average weight that one of its rows stands for
    is_sharded = False  # the rows are not in memory: a read is dear, and `sample` gives one that is at hand
    hessian_is_free = False  # beside the cost of reading the rows for the gradient

    @property
    @abstractmethod
    def ranges(self) -> Ranges:
        """Free after the first `evaluate`."""

    @property
    def row_norm(self) -> float:
        """A bound on the length of a row, where one comes free with `ranges`."""
        return np.inf

    def name_of(self, column: int) -> object:
        """For a message."""
        return column

    def own_start(self, free: np.ndarray) -> np.ndarray | None:
        """Where an exact fit of these parameters must begin, for rows that do not suit the usual starts."""
        return None

    def expect_hessians(self, basis: Basis | None) -> None:  # noqa: B027
        """A hint that `hessian` will follow each `evaluate`, so that one read can serve both. None withdraws it."""

    @abstractmethod
    def evaluate(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient. The first call raises an error if X is not finite."""

    @abstractmethod
    def hessp(self, theta: np.ndarray, direction: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def hessian(self, theta: np.ndarray, basis: Basis, precise: bool) -> np.ndarray: ...

    @abstractmethod
    def diagonal(self, theta: np.ndarray, basis: Basis) -> Diagonal: ...

    @abstractmethod
    def moves(self, theta: np.ndarray, step: np.ndarray) -> Moves: ...

    @functools.cached_property
    def importance(self) -> np.ndarray:
        """How far each row's squared length is beyond the ordinary, or 1. Only for dense rows in memory."""
        raise NotImplementedError

    def class_pairs(self, theta: np.ndarray | None) -> ClassPairs:
        """A stand-in for the Hessian at `theta`. Only for a multinomial model on dense rows in memory.

        From the first call on, each `evaluate` draws it. With None, that is all that happens.
        """
        raise NotImplementedError

    @functools.cached_property
    def factors(self) -> np.ndarray:
        """As `Design.factors`. Only for rows in memory."""
        raise NotImplementedError

    def border(self, theta: np.ndarray, basis: Basis, columns: np.ndarray, width: int) -> np.ndarray:
        """Part of the Hessian, as `Design.border` describes it. Only for one predictor on sparse rows in memory."""
        raise NotImplementedError

    def damped_diagonal(self, theta: np.ndarray, basis: Basis, damping: float) -> tuple[np.ndarray, Diagonal]:
        """Each row's curvature, raised to at least `damping` times its slope, and their sums.

        Only for one predictor on rows in memory.
        """
        raise NotImplementedError

    def by_column(self, basis: Basis) -> scipy.sparse.csc_array:
        """X, centred as in `basis` but not scaled. Only for sparse rows in memory."""
        raise NotImplementedError

    def inflated_move(self, theta: np.ndarray, step: np.ndarray) -> float:
        """For a sample: the most that a row's move comes to, when multiplied by the rows that it stands for."""
        return self.moves(theta, step).largest * self.inflation

    @abstractmethod
    def total(self, function: Callable[[Any], Sequence[Any]]) -> list[Any]:
        """Call `function` on each shard of the rows, a `MemoryRows`, and add up its results element by element.

        Rows in memory are one shard. `function` may be sent to another process, and must `run` what it builds.
        """

    @functools.cached_property
    def occupied(self) -> "tuple[np.ndarray, Rows] | None":
        """A mask of the columns that have entries, and the rows with only those; if few enough do to be worth it."""
        return None

    @abstractmethod
    def select(self, columns: np.ndarray) -> "Rows":
        """The same rows with only the columns in this mask."""

    @abstractmethod
    def sample(self, size: int) -> "Rows":
        """About `size` rows, in memory, reweighted so that their sums estimate those of all the rows."""
