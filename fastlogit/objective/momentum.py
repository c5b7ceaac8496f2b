"""Nesterov's momentum, for a method of coordinates that creeps the same way sweep after sweep."""

import numpy as np

PLAIN_SWEEPS = 16  # before any momentum, which only disturbs a method that is converging quickly


class Momentum:
    """It builds up from nothing, and restarts when a sweep goes against it.

    See O'Donoghue and Candes, "Adaptive restart for accelerated gradient schemes", 2015.
    """

    def __init__(self) -> None:
        self._age = 0

    def share(self, velocity: np.ndarray, last_push: np.ndarray) -> float:
        """How much of `velocity`, which is the last push and the sweeps after it, to add again."""
        self._age = self._age + 1 if np.vdot(velocity, velocity - last_push) > 0 else 0
        return self._age / (self._age + 3)
