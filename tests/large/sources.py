"""Rows in memory, offered as if they were not."""

import itertools

import numpy as np

from fastlogit import Batches


class Counted(Batches):
    """Counts its reads."""

    def __init__(self, make_iterator):
        super().__init__(self._open)
        self._make, self.n_reads = make_iterator, 0

    def _open(self):
        self.n_reads += 1
        return self._make()


def cut(*vectors, n_batches=5):
    """Batches of unequal sizes."""
    ends = (np.linspace(0, 1, n_batches + 1) ** 1.5 * len(vectors[-1])).astype(int).tolist()
    return [tuple(getattr(v, "iloc", v)[low:high] for v in vectors) for low, high in itertools.pairwise(ends)]


def batches_of(*vectors, n_batches=5):
    return Counted(lambda: cut(*vectors, n_batches=n_batches))


def assert_same_solution(found, expected, atol=2e-6):
    assert found.status == expected.status
    np.testing.assert_allclose(found.coef, expected.coef, atol=atol, rtol=1e-6)
    np.testing.assert_allclose(found.intercept, expected.intercept, atol=atol, rtol=1e-6)
    np.testing.assert_allclose(found.objective, expected.objective, rtol=1e-8)


def assert_same_model(found, expected, atol=2e-6):
    np.testing.assert_array_equal(found.classes_, expected.classes_)
    np.testing.assert_array_equal(found.coef_names_, expected.coef_names_)
    assert found.coef_.dtype == expected.coef_.dtype
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=atol)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, atol=atol)
