"""Dense arrays of every shape, type and layout are read in place and give the same sums."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fastlogit
from tests import oracle

LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "rows backwards": lambda X: X[::-1].copy()[::-1],
    "slice of rows": lambda X: np.pad(X, 3, constant_values=99)[3:-3, 3:-3],
    "slice of columns": lambda X: np.asfortranarray(np.pad(X, 3, constant_values=99))[3:-3, 3:-3],
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
}


def assert_sums_match(stored, X, rng):
    n, p = X.shape
    y, theta = rng.random(n), rng.standard_normal(p + 1) / (p + 1)
    Z = np.column_stack([X.astype(float), np.ones(n)])
    mean, objective = expit(Z @ theta), fastlogit.Objective(stored, y)
    np.testing.assert_allclose(objective.value_and_gradient(theta)[1], (mean - y) @ Z, atol=1e-10)
    np.testing.assert_allclose(objective.hessian(theta), (Z.T * mean * (1 - mean)) @ Z, atol=1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_every_remainder_of_rows_and_columns(layout, dtype):
    rng = np.random.default_rng(0)
    for p in [*range(1, 19), 31, 32, 33, 70, 129]:
        X = rng.standard_normal((int(rng.choice([1, 2, 3, 5, 8, 255, 1030, 1543])), p)).astype(dtype)
        assert_sums_match(LAYOUTS[layout](X), X, rng)


@pytest.mark.parametrize("layout", ["rows", "columns", "reversed"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "g", "O"])
def test_other_number_types(layout, dtype):
    rng = np.random.default_rng(1)
    X = rng.integers(-3 * (dtype != "u2"), 4, (301, 11)).astype(dtype)
    assert_sums_match(LAYOUTS[layout](X), X, rng)


@pytest.mark.parametrize("k", [3, 8, 9, 17, 40])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_every_remainder_of_classes(k, layout):
    X, _, rng = oracle.draw(403, 5)
    y = np.arange(403) % k
    objective = fastlogit.Objective(LAYOUTS[layout](X), y, family="multinomial")
    theta, v = rng.standard_normal((2, objective.size))
    assert objective.value_and_gradient(theta)[0] == pytest.approx(oracle.objective(theta, X, y, "multinomial"))
    change = [objective.value_and_gradient(theta + step * v)[1] for step in (1e-6, -1e-6)]
    np.testing.assert_allclose(objective.hessp(theta, v), (change[0] - change[1]) / 2e-6, atol=1e-5)
    np.testing.assert_allclose(objective.hessian(theta) @ v, objective.hessp(theta, v), atol=1e-9)


def test_a_memory_mapped_file(tmp_path):
    X, y, _ = oracle.draw(20_000)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    np.testing.assert_array_equal(fastlogit.solve(mapped, y).coef, fastlogit.solve(X, y).coef)


@pytest.mark.parametrize(
    "store",
    [np.asarray, np.asfortranarray, lambda X: X.astype("f4"), lambda X: pd.DataFrame(X).astype({0: "f4"})],
    ids=["rows", "columns", "float32", "mixed frame"],
)
def test_a_fit_takes_little_memory(store):
    X, y, _ = oracle.draw(300_000, 50)
    X, model = store(X), fastlogit.LogisticRegression()
    model.fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.15 * np.asarray(X).nbytes
