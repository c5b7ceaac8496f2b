"""How each of many fits ended: their statuses, the progress bar, and the one warning."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from fastlogit.exceptions import ConvergenceWarning, SeparationWarning, warn
from fastlogit.optimize.records import Status
from fastlogit.solving.progress import progress_bar


class Tally:
    """A context in which the fits are made. `label_of` names one of them, given its number."""

    def __init__(self, n_fits: int, verbose: int, label_of: Callable[[int], str] = "number {}".format) -> None:
        self.status = np.full(n_fits, None, object)
        self._has_ended = np.zeros(n_fits, bool)
        self._bar = progress_bar(" fits", n_fits) if verbose else None
        self._label_of = label_of
        self._first_failure = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def waiting(self) -> list[int]:
        return np.flatnonzero(~self._has_ended).tolist()

    def end(self, numbers: np.ndarray | int, status: Status) -> None:
        self.status[numbers] = status
        self._has_ended[numbers] = True
        if self._bar is not None:
            self._bar.update(np.size(numbers))

    @contextlib.contextmanager
    def trying(self, number: int) -> Iterator[None]:
        """Data that a fit alone would refuse make only this fit fail."""
        try:
            yield
        except ValueError as error:
            self._first_failure = self._first_failure or f" The first to fail was {self._label_of(number)}: {error}"
            self.end(number, Status.FAILED)

    def raise_if_all_failed(self) -> None:
        """Then the fault lies in the call, and not in one fit's data."""
        if self._first_failure and (self.status == Status.FAILED).all():
            raise ValueError(f"None of the fits could be made.{self._first_failure}")

    def warn(self, about_separation: str) -> None:
        counts = Counter(self.status[self.status != Status.CONVERGED].tolist())
        del counts[Status.STOPPED], counts[Status.ALIASED]  # one fit alone would not warn of these either
        if not counts:
            return
        listed = ", ".join(f"{count:,} {status.name}" for status, count in counts.most_common())
        message = f"{counts.total():,} of {len(self.status):,} fits did not converge: {listed}. See `status`."
        if Status.SEPARATED in counts:
            message += f" {about_separation}"
        is_only_separation = counts.keys() == {Status.SEPARATED}
        warn(message + self._first_failure, SeparationWarning if is_only_separation else ConvergenceWarning)
