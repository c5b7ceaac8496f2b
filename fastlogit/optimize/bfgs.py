"""The limited-memory BFGS update of a model of the Hessian (Nocedal and Wright, section 7.2).

The change of gradient over a step is exact curvature from all the rows, and it is free. The update makes the model
agree with the last few such secants. Vectors are in the curvature's whitened variables.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Product = Callable[[np.ndarray], np.ndarray]


class Secants(NamedTuple):
    pairs: tuple[tuple[np.ndarray, np.ndarray], ...] = ()  # a step, and the change of gradient over it
    scale: float = 1.0  # the inverse Hessian starts as this multiple of the identity

    def added(self, step: np.ndarray, change: np.ndarray, memory: int) -> "Secants":
        scale = float(step @ change) / float(change @ change)
        if not memory:
            return Secants((), scale)
        # An old matrix tends to be too stiff. But one direction that a sample missed must not shorten all steps.
        return Secants((*self.pairs, (step, change))[-memory:], max(scale, 1.0))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The updated model's inverse times `gradient`, by the two-loop recursion."""
        weights = []
        for step, change in reversed(self.pairs):
            weights.append(step @ gradient / (step @ change))
            gradient = gradient - weights[-1] * change
        result = self.scale * gradient
        for step, change in self.pairs:
            result += (weights.pop() - change @ result / (step @ change)) * step
        return result

    def correction(self, first_model: Product, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows `added` and `removed`, such that the updated model is the first + added' added - removed' removed."""
        added, removed = np.zeros((2, len(self.pairs), size))
        for place, (step, change) in enumerate(self.pairs):
            expected = first_model(step) + (added @ step) @ added - (removed @ step) @ removed
            if step @ change > 1e-6 * (step @ expected) > 0:  # any less would cancel
                added[place] = change / np.sqrt(step @ change)
                removed[place] = expected / np.sqrt(step @ expected)
        return added, removed

    def product(self, size: int) -> Product:
        """Multiplies by the updated model."""
        added, removed = self.correction(lambda step: step / self.scale, size)
        return lambda vector: vector / self.scale + (added @ vector) @ added - (removed @ vector) @ removed
