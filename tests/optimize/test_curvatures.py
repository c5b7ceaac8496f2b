"""Each curvature, against the Hessian from plain NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from fastlogit.optimize.bfgs import Secants
from fastlogit.optimize.costs import Kind, Shape
from fastlogit.optimize.curvature import by_column
from fastlogit.optimize.curvature.bordered import BorderedCurvature, FactorCurvature
from fastlogit.optimize.curvature.forming import form
from fastlogit.optimize.curvature.whitening import whiten
from fastlogit.optimize.minimize import minimize
from fastlogit.optimize.plan import make_plan
from fastlogit.optimize.records import Settings
from fastlogit.solving.setup import engine_context
from tests.optimize import support


@pytest.fixture(autouse=True)
def as_in_a_fit():
    with engine_context(1000):
        yield


def formed(kind, problem, point=None):
    point = point or problem.evaluate(minimize(problem, Settings()).theta)
    return form(kind, make_plan(Shape.of(problem), Settings()), problem, point, None, decrement=0.0)


def as_matrix(function, size):
    return np.column_stack([function(axis) for axis in np.eye(size)])


def spectrum(curvature, X):
    """Of the whitened Hessian, without the directions that the gauge rules out."""
    problem = curvature.problem
    root = as_matrix(curvature.whiten, problem.size).T
    values = np.linalg.eigvalsh(root.T @ support.hessian(problem, X, curvature.point.theta) @ root)
    return values[values > 1e-9]


def case(kind):
    if kind in (Kind.BORDERED, Kind.INFORMATION):
        table, X, y = support.nested_factors()
        return support.make_problem(table, y, l2=1.0 if kind is Kind.BORDERED else 0.0), X
    X, y = support.clusters(k=6 if kind.is_by_class else 2)
    return support.make_problem(X, y), X


@pytest.mark.parametrize("kind", [Kind.DIAGONAL, Kind.BORDERED, Kind.EIGENBASIS, Kind.PER_CLASS, Kind.MATRIX])
def test_whitening_is_the_transpose_of_unwhitening(kind):
    problem, _ = case(kind)
    curvature = formed(kind, problem)
    gradient = problem.project(np.random.default_rng(0).standard_normal(problem.size))
    whitened = np.random.default_rng(1).standard_normal(len(curvature.whiten(gradient)))
    assert curvature.whiten(gradient) @ whitened == pytest.approx(gradient @ curvature.unwhiten(whitened), rel=1e-6)


def test_a_matrix_whitens_the_hessian_to_the_identity():
    problem, X = case(Kind.MATRIX)
    np.testing.assert_allclose(spectrum(formed(Kind.MATRIX, problem), X), 1, atol=1e-2)


@pytest.mark.parametrize("kind", [Kind.BORDERED, Kind.EIGENBASIS, Kind.PER_CLASS])
def test_it_conditions_its_problems_far_better_than_the_diagonal(kind):
    problem, X = case(kind)
    own, diagonal = (spectrum(formed(each, problem), X) for each in (kind, Kind.DIAGONAL))
    assert own.max() / own.min() < 0.25 * diagonal.max() / diagonal.min()


@pytest.mark.parametrize("is_table", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_large_factor_and_a_border_are_inverted_exactly(is_table, fit_intercept):
    table, X, y = support.nested_factors()
    problem = support.make_problem(table if is_table else sp.csr_array(X), y, fit_intercept=fit_intercept)
    curvature = formed(Kind.BORDERED, problem)
    assert isinstance(curvature, FactorCurvature)
    np.testing.assert_allclose(spectrum(curvature, X), 1, atol=1e-3)


def test_columns_that_are_not_factors_are_bordered_by_the_commonest():
    X, y = support.texts(p=400)
    problem = support.make_problem(X, y, l2=0.1)
    curvature = formed(Kind.BORDERED, problem)
    assert isinstance(curvature, BorderedCurvature)
    gradient, whitened = np.random.default_rng(0).standard_normal((2, problem.size))
    assert curvature.whiten(gradient) @ whitened == pytest.approx(gradient @ curvature.unwhiten(whitened))
    assert spectrum(curvature, X).max() < spectrum(formed(Kind.DIAGONAL, problem), X).max()


def test_factors_are_runs_of_columns_that_share_no_row():
    rows = np.array([[1, 0, 0, 1, 0, 5], [0, 1, 1, 0, 0, 6], [0, 0, 0, 0, 1, 7], [1, 0, 1, 0, 0, 0]])
    matrix = sp.csr_array(rows)
    assert support.make_problem(matrix, np.arange(4) % 2).rows.factors.tolist() == [1, 1, 2, 2, 2, 3]
    matrix.indices[:2] = 3, 0
    assert not support.make_problem(matrix, np.arange(4) % 2).rows.factors.any()


@pytest.mark.parametrize("kind", [Kind.EIGENBASIS, Kind.PER_CLASS])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_cheap_product_resembles_the_true_one(kind, fit_intercept):
    X, y = support.clusters()
    problem = support.make_problem(X, y, l2=0.1, fit_intercept=fit_intercept)
    curvature = formed(kind, problem)
    theta = curvature.point.theta
    whitened = curvature.whiten(problem.project(np.random.default_rng(0).standard_normal(problem.size))) * (theta != 0)
    expected = curvature.whiten(support.hessian(problem, X, theta) @ curvature.unwhiten(whitened))
    found = curvature.hessian_product(curvature.point, Secants())(whitened)
    assert np.linalg.norm((found - expected)[theta != 0]) < 0.15 * np.linalg.norm(expected)


def test_rows_with_more_likely_classes_than_room_keep_their_total_probability():
    X, y = support.clusters(p=40, k=30)
    problem = support.make_problem(X, y, l2=30.0)
    curvature = formed(Kind.EIGENBASIS, problem)
    theta = curvature.point.theta
    pairs = problem.rows.class_pairs(theta)
    pairs.set_next_damping(0.0)
    for _ in range(10):
        pairs.draw_more()
    pairs.set_next_rate()
    problem.evaluate(theta)
    probabilities = softmax(np.column_stack([X, np.ones(len(X))]) @ theta.reshape(-1, 30), axis=1)
    totals = pairs.product(curvature.basis)(None)[-1]
    np.testing.assert_allclose(totals, (probabilities * (1 - probabilities)).sum(axis=0), rtol=0.1)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("is_table", [True, False])
def test_coordinate_descent_finds_the_step_that_the_matrix_gives(fit_intercept, is_table, monkeypatch):
    monkeypatch.setattr(by_column, "proximal_forcing", lambda *_: 1e-6)
    table, X, y = support.nested_factors()
    problem = support.make_problem(table if is_table else sp.csr_array(X), y, 0.5, 0.01, fit_intercept=fit_intercept)
    point = problem.evaluate(problem.null_theta() + np.append(np.full(X.shape[1], 0.01), 0))
    curvature = by_column.ColumnCurvature(problem, point, problem.first_basis, decrement=0.0, tol=1e-9)
    step = curvature.step(point, Secants())
    hessian = support.hessian(problem, X, point.theta)
    exact = formed(Kind.MATRIX, problem, point).step(point, Secants())
    assert step.squared_norm == pytest.approx(step.direction @ hessian @ step.direction, rel=1e-9)
    assert 0.97 * exact.gain < step.gain <= exact.gain


def test_a_singular_matrix_loses_each_column_that_depends_on_earlier_ones():
    Z = np.random.default_rng(0).standard_normal((50, 9))
    Z[:, 3] = Z[:, 0] - Z[:, 2]
    Z[:, 8] = Z[:, 3] + Z[:, 7]
    Z /= np.linalg.norm(Z, axis=0)
    vectors, kept = whiten(Z.T @ Z, np.full(9, 1e-13))
    assert np.flatnonzero(~kept).tolist() == [3, 8]
    np.testing.assert_allclose((Z @ vectors.T).T @ (Z @ vectors.T), np.diag(kept * 1.0), atol=1e-10)
