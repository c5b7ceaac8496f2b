"""How far `path` runs when it is given a count."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlogit import path, solve
from tests import oracle


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("units", [[1, 1, 1], [1e7, 1, 1], [1, 1e-6, 1e3]])
def test_it_ends_at_the_plain_fit_in_any_units(units, l1_ratio):
    X, y, _ = oracle.draw(500, 3)
    found = path(X * units, y, l1_ratio, Cs=7)
    assert found.converged and len(found.Cs) == 7
    assert_allclose(np.diff(np.log(found.Cs), 2), 0, atol=1e-9)
    assert_allclose(found.coefs[-1] * units, oracle.newton(X, y)[0][:-1], atol=0.03)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_with_several_classes_and_bounds(family):
    X, _, rng = oracle.draw(500, 3)
    y = oracle.draw_classes(X, 3, rng)
    options = {"family": family, "bounds": ([None, None, 0], None)}
    found = path(X * [1e6, 1, 1], y, Cs=5, **options)
    assert found.objectives[-1] == pytest.approx(solve(X, y, **options).objective, rel=5e-3)


def test_like_columns_take_four_decades():
    Cs = path(*oracle.draw(500, 3)[:2], Cs=3).Cs
    assert Cs[-1] / Cs[0] == pytest.approx(1e4)


@pytest.mark.parametrize("n_columns", [3, 200])
def test_it_stops_once_separated_classes_are_fitted(n_columns):
    X = np.random.default_rng(0).standard_normal((60, n_columns))
    y = X[:, 1] + X[:, 2] > 0
    X[:, 0] *= 1e5
    found = path(X, y, Cs=5)
    assert found.converged and found.Cs[-1] / found.Cs[0] < 1e13
    assert ((X @ found.coefs[-1] + found.intercepts[-1] > 0) == y).all()
