"""Seeded data, and slow independent answers."""

import numpy as np
import pandas as pd
import scipy.optimize
from scipy.special import expit

FAMILIES = [("binomial", "y"), ("multinomial", "grade"), ("ordinal", "grade")]


def people(n=400, seed=0):
    """Numeric `x`, `z` and positive `income`; labels `g` and `h`; responses `y` and `grade`."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.standard_normal(n), "z": rng.standard_normal(n), "income": rng.lognormal(3, 1, n)})
    data["g"], data["h"] = rng.choice(list("abc"), n), rng.choice(["no", "yes"], n)
    eta = 0.8 * data["x"] - 0.4 * data["z"] + 0.6 * (data["g"] == "b") - 0.3
    data["y"] = (rng.random(n) < expit(eta)).astype(int)
    data["grade"] = np.digitize(eta + rng.logistic(size=n), [-0.8, 0.6])
    data["count"], data["site"] = rng.integers(1, 4, n), rng.integers(0, 25, n)
    return data


def close(actual, expected, rtol=1e-7, atol=1e-10):
    np.testing.assert_allclose(np.asarray(actual, float), np.asarray(expected, float), rtol=rtol, atol=atol)


def same_fit(first, second):
    assert list(first.params.index) == list(second.params.index)
    close(first.params, second.params)
    close(first.bse, second.bse)


def gains(X, y, family):
    """A row for each way in which a step can make an observed outcome likelier. X has no column of ones."""
    n, top, ones = len(y), y.max(), np.c_[np.ones(len(y)), X]
    if family == "ordinal":
        cuts = np.eye(top)
        return np.r_[np.c_[-X[y < top], cuts[y[y < top]]], np.c_[X[y > 0], -cuts[y[y > 0] - 1]]]
    classes = np.eye(top + 1)[:, 1:]
    return np.array(
        [np.kron(classes[y[i]] - classes[c], ones[i]) for i in range(n) for c in range(top + 1) if c != y[i]]
    )


def separation_by_linear_program(A):
    """Which rows of `gains` are separated, and which parameters the others leave undetermined."""
    m, size = A.shape
    bounds = [(None, None)] * size + [(0, 1)] * m
    found = scipy.optimize.linprog(np.r_[np.zeros(size), -np.ones(m)], np.c_[-A, np.eye(m)], np.zeros(m), bounds=bounds)
    separated = found.x[size:] > 0.5
    _, spread, axes = np.linalg.svd(np.r_[A[~separated], np.zeros((size, size))], full_matrices=False)
    return separated, np.linalg.norm(axes[spread < 1e-9], axis=0) > 1e-7
