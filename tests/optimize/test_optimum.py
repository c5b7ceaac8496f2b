"""A fit that has converged is at the optimum, and one that has no optimum says so."""

import numpy as np
import pytest
import scipy.sparse as sp

from fastlogit import Status, solve
from fastlogit.optimize.costs import COSTS
from tests import oracle
from tests.optimize import support

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["matrix", "no matrix"])
def either_route(request, monkeypatch):
    if request.param == "no matrix":
        monkeypatch.setattr(COSTS, "largest_matrix", 0)


@pytest.mark.parametrize("apart", [1e-3, 1e-5])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{"l1": np.append([0, 0], np.ones(28))}, {"bounds": (None, 1e9)}])
def test_a_signal_in_the_difference_of_near_twins_is_found(apart, store, options, either_route):
    """Columns (u, u + apart z) span the same models as (u, z)."""
    X, y, _ = oracle.draw(n=3000, p=30)
    twins = X.copy()
    twins[:, 1] = X[:, 0] + apart * X[:, 1]
    found = solve(store(twins), y, **options)
    assert found.converged
    assert found.objective <= solve(X, y, tol=1e-9, **options).objective * (1 + 1e-8)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("options", [{"l1": 1e-3}, {"l2": 1e-3, "bounds": (0, None)}])
def test_a_weak_penalty_shares_out_near_twins_rightly(seed, options, either_route):
    X, y, _ = oracle.draw(n=1500, p=120, seed=seed)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    usual, tight = (solve(X, y, tol=tol, **options) for tol in (1e-4, 1e-10))
    assert usual.converged
    assert support.objective(usual, X, y, **options) <= support.objective(tight, X, y, **options) * (1 + 1e-8)


@pytest.mark.parametrize("n_rows", [1, 5])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_separation_by_a_sum_of_columns(n_rows, store, either_route):
    X, y, _ = oracle.draw(n=5000, p=20)
    X[:, 2] = X[:, 0] + X[:, 1]
    X[np.flatnonzero(y)[:n_rows], 2] += 1
    assert solve(store(X), y).status is Status.SEPARATED


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_class_without_weight_has_no_finite_intercept(family, penalty, either_route):
    X, y = support.clusters(n=300, p=5, k=2 if family == "binomial" else 4)
    assert solve(X, y, family, weights=1.0 * (y != 1), **{penalty: 1.0}).status is Status.SEPARATED


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("family", ["binomial", "ordinal"])
@pytest.mark.parametrize("shift", [-3e4, -25.0, 60.0])
def test_a_constant_offset_leaves_the_coefficients_alone(link, family, shift):
    X, _, rng = oracle.draw(n=1500)
    y = oracle.draw_classes(X, 2 if family == "binomial" else 4, rng, ordinal=True)
    shifted = solve(X, y, family, link, offset=np.full(len(y), shift))
    assert shifted.converged
    np.testing.assert_allclose(shifted.coef, solve(X, y, family, link).coef, atol=1e-5)


@pytest.mark.parametrize("value", [-2e5, 9e7, 1e9, -4e10, 1e12])
@pytest.mark.parametrize("place", [np.s_[7, 3], np.s_[7], np.s_[1:30:6, 3]])
@pytest.mark.parametrize("k, p", [(2, 150), (3, 50), (6, 24)])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_an_outlier_that_has_lost_its_curvature_does_not_end_the_fit(value, place, k, p, penalty):
    """Matrices this large are not formed at every step, and an old one still has the outlier's curvature."""
    X, y = support.clusters(p=p, k=k)
    X[place] = value
    options = {"family": "binomial" if k == 2 else "multinomial", penalty: 1.0}
    found = solve(X, y, **options)
    assert found.converged
    assert found.objective <= solve(X, y, tol=1e-9, max_iter=300, **options).objective * (1 + 1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_lasso_gets_past_a_row_of_outliers(seed):
    X, y = support.clusters(p=200, k=2, seed=seed)
    clean = solve(np.delete(X, 7, axis=0), np.delete(y, 7), l1=0.1)
    X[7] = 7e7 * np.sign(clean.coef.sum()) * (2 * y[7] - 1)  # on its own side, so that it costs nothing
    found = solve(X, y, l1=0.1)
    assert found.converged
    assert found.objective == pytest.approx(clean.objective, rel=1e-8)


def with_one_huge_cell(value, n=300):
    """Row 0 is an event that column 0 predicts, so at the optimum it costs nothing."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    y = (rng.logistic(size=n) < 2 * X[:, 0] + X[:, 1]).astype(int)
    X[0, 0] = value
    y[0] = 1
    return X, y


@pytest.mark.parametrize("value", [1e8, 1e11])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_huge_cell_on_its_own_side_changes_nothing(link, value, either_route):
    X, y = with_one_huge_cell(value)
    np.testing.assert_allclose(
        solve(X, y, link=link, l2=1.0).coef, solve(X[1:], y[1:], link=link, l2=1.0).coef, atol=1e-3
    )


@pytest.mark.parametrize("value", [1e9, 1e12])
def test_a_lasso_keeps_the_tiny_coefficient_that_an_outlier_needs(value):
    X, y = with_one_huge_cell(value)
    X[1:, 0] = np.cos(np.arange(len(y) - 1))
    found = solve(X, y, l1=20.0)
    assert support.objective(found, X, y, l1=20.0) == pytest.approx(solve(X[1:], y[1:], l1=20.0).objective, rel=1e-8)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("value", [1e4, 1e9])
def test_the_last_step_does_not_bring_an_outlier_back(value, seed):
    X, y = support.texts(n=100, p=5000, seed=seed)
    X.data[37 * seed] = value
    found = solve(X, y, l2=1.0)
    assert support.objective(found, X, y, l2=1.0) <= solve(X, y, l2=1.0, tol=1e-10).objective * (1 + 1e-8)
    assert found.n_passes < 300


@pytest.mark.parametrize("link, far", [("cloglog", 12.0), ("probit", 45.0), ("logit", 800.0)])
def test_a_lasso_brings_back_a_coefficient_whose_rows_have_no_curvature(link, far, either_route):
    X, y = with_one_huge_cell(0.0, n=3000)
    X[:, 2] = np.arange(len(y)) == 0
    best = solve(X, y, link=link, l1=0.01)
    found = solve(X, y, link=link, l1=0.01, start=np.append(best.coef + np.array([0, 0, far]), best.intercept))
    assert found.objective == pytest.approx(best.objective, rel=1e-8)


@pytest.mark.filterwarnings("ignore")
def test_rows_so_huge_that_they_hide_the_others_are_not_called_converged():
    X, y = support.clusters(n=30_000, p=5, k=2)
    X[:6] = 1e9  # of both classes, so they never leave
    assert solve(X, y, l2=1.0).status is Status.STALLED


@pytest.mark.filterwarnings("ignore")
def test_a_failed_search_still_names_separated_levels(monkeypatch):
    monkeypatch.setattr(COSTS, "largest_matrix", 0)
    table, _, y = support.nested_factors(n=900)
    assert solve(table, y, link="cloglog", max_iter=12).status is Status.SEPARATED
