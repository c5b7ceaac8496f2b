"""What turns a user's predictors into a design, the same way for the training rows and for any others."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.data.part import Ranges

MAX_PARAMETERS = 6000  # each matrix of this size takes 288 MB


class Encoded(NamedTuple):
    design: Design
    kept: np.ndarray  # whether each of the data's rows is in the design
    variables: Mapping[str, pd.Series] = {}  # for a formula: those rows of its variables,
    values: Mapping[str, list[np.ndarray]] = {}  # and of its factors
    ranges: Ranges | None = None  # of the design's columns, if they were found on the way


class Term(NamedTuple):
    columns: list[int]
    factors: frozenset[str]


class Encoder(ABC):
    """It pickles, and holds no rows. `names` and `terms` are known after `learn`."""

    intercept: bool
    names: list[str]  # of the design's columns
    terms: dict[str, Term]

    @property
    def row_wise(self) -> bool:
        """Whether each row's columns depend on that row alone."""
        return True

    @abstractmethod
    def read(self, data: Any) -> tuple[Any, pd.Index]:
        """The part of `data` that the other methods take, which pickles, and the rows' labels."""

    @abstractmethod
    def learn(self, source: Any, keep: np.ndarray, n_threads: int) -> Encoded:
        """Fix the levels and transforms on the rows in `keep` that have no missing value."""

    @abstractmethod
    def encode(self, source: Any, keep: np.ndarray, n_threads: int, training: bool = False) -> Encoded:
        """Rows with a missing value are left out. So, from the `training` data only, are those of an unseen level."""

    @abstractmethod
    def missing(self, source: Any, n_threads: int) -> np.ndarray:
        """The rows that have a missing value."""


def check_size(n_parameters: int, cause: str = "") -> None:
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"The model would have {n_parameters:,} parameters{cause}, and the limit for standard errors is "
            f"{MAX_PARAMETERS:,}. Merge rare levels, or use LogisticRegression, which has no such limit."
        )


def no_rows_error(any_given: bool = True) -> ValueError:
    cause = ": each has a missing value or a weight of zero" if any_given else ""
    return ValueError(f"There are no rows to use{cause}.")


def check_rows_left(keep: np.ndarray) -> None:
    if not np.count_nonzero(keep):
        raise no_rows_error(any_given=len(keep) > 0)
