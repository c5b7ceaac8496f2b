"""Data on which a careless solver, or a careless sample of the rows, goes wrong. Default settings throughout."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import fastlogit
from fastlogit import Status
from fastlogit.objective import leverage
from fastlogit.optimize import plan
from fastlogit.optimize.costs import COSTS
from tests import oracle

N = 120_000
every_solver = pytest.mark.parametrize("solver", ["auto", "trust-region", "lbfgs"])


def sorted_by_label(X, y, rng):
    order = np.argsort(y)
    return X[order], y[order], None


def periodic(X, y, rng):
    phase = np.arange(N) % 16 == 5
    return np.column_stack([X, phase]), np.where(phase, rng.random(N) < 0.9, y), None


def drifting(X, y, rng):
    X[:, 0] *= np.geomspace(0.01, 30, N)
    return X, rng.random(N) < expit(0.3 * X[:, 0]), None


def rare_flags(X, y, rng):
    flags = np.zeros((N, 12))
    for j, count in enumerate([2, 2, 2, 3, 3, 3, 4, 5, 8, 20, 20, 100]):
        rows = rng.choice(N, count, replace=False)
        flags[rows, j], y[rows] = 1, np.arange(count) > 0
    return np.column_stack([X, flags]), y, None


def rare_flag_among_rare_events(X, y, rng):
    y, rows = rng.random(N) < expit(X[:, 0] - 7), rng.choice(N, 20, replace=False)
    y[rows] = np.arange(20) < 18
    return np.column_stack([X, np.isin(np.arange(N), rows)]), y, None


def columns_that_differ_in_few_rows(X, y, rng):
    twin, rows = X[:, 0].copy(), rng.choice(N, 8, replace=False)
    twin[rows], y[rows] = twin[rows] + 1, np.arange(8) < 6
    return np.column_stack([X, twin]), y, None


def a_few_heavy_rows(X, y, rng):
    weights = np.ones(N)
    weights[rng.choice(N, 30)] = 1e5
    return X, y, weights


def mostly_weightless(X, y, rng):
    weights = 1.0 * (rng.random(N) < 0.002)
    X[weights == 0, 0] = 1e12
    return X[:, ::-1], y, weights


def an_outlier_that_fits(X, y, rng):
    X[777, 0], y[777] = 999_999_999, 1
    return X, y, None


def an_outlier_that_does_not(X, y, rng):
    X[777, 0], y[777] = 1e6, 0
    return X, y, None


def heavy_tails(X, y, rng):
    X[:, 1] = rng.standard_cauchy(N)
    return X, y, None


def a_rare_class(X, y, rng):
    return X, np.isin(np.arange(N), rng.choice(N, 15)), None


MISLEADING = [
    *(sorted_by_label, periodic, drifting, rare_flags, rare_flag_among_rare_events, columns_that_differ_in_few_rows),
    *(a_few_heavy_rows, mostly_weightless, an_outlier_that_fits, an_outlier_that_does_not, heavy_tails, a_rare_class),
]


@every_solver
@pytest.mark.parametrize("change", MISLEADING)
@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_a_sample_that_misleads_does_not_change_the_answer(change, solver, l2):
    X, y, weights = change(*oracle.draw(N, 3))
    solution = fastlogit.solve(X, y, weights=weights, l2=l2, solver=solver)
    counted = slice(None) if weights is None else weights > 0
    oracle.assert_optimal(solution, X[counted], y[counted], None if weights is None else weights[counted], l2)


@pytest.mark.parametrize("change", MISLEADING)
@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_nor_does_a_sample_drawn_by_leverage(change, l2, monkeypatch):
    monkeypatch.setattr(plan.Plan, "draws_by_leverage", True)
    monkeypatch.setattr(leverage, "_UNEVEN", 0)
    test_a_sample_that_misleads_does_not_change_the_answer(change, "auto", l2)


def test_rare_events_and_rare_flags_take_few_passes():
    X, _, rng = oracle.draw(500_000, 32)
    X[:, ::4], X[:, 1::4] = np.exp(X[:, ::4]), X[:, 1::4] > np.linspace(1, 3.8, 8)
    y = rng.logistic(size=len(X)) < X @ np.cos(np.arange(32)) / 2 - 5
    solution = fastlogit.solve(X, y, l2=1.0)
    oracle.assert_optimal(solution, X, y, None, 1.0)
    assert solution.n_passes < 6.5
    assert np.array_equal(fastlogit.solve(X, y, l2=1.0, n_jobs=1).coef, solution.coef)


@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("scale, shift", [(1e5, 3e5), (60, 1.8e9), (1e-9, 0), (1e-140, 0), (-1e140, 0)])
def test_the_fit_does_not_depend_on_units(scale, shift, store, n):
    X, y, _ = oracle.draw(n, 20)
    estimates, errors = oracle.newton(X, y)
    X[:, 2] = X[:, 2] * scale + shift
    coef = fastlogit.solve(store(X), y).coef
    coef[2] *= scale
    assert np.abs((coef - estimates[:-1]) / errors[:-1]).max() < 0.05


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_the_fit_does_not_depend_on_the_scale_of_the_weights(scale):
    X, y, rng = oracle.draw(60_000, 20)
    weights = rng.random(len(y))
    oracle.assert_optimal(fastlogit.solve(X, y, weights=weights * scale), X, y, weights)


def test_weights_equal_repeated_rows():
    X, y, rng = oracle.draw(200)
    counts = rng.integers(0, 5, 200)
    weighted = fastlogit.solve(X, y, weights=counts, l2=1, tol=1e-10)
    repeated = fastlogit.solve(X.repeat(counts, axis=0), y.repeat(counts), l2=1, tol=1e-10)
    np.testing.assert_allclose(oracle.flat(weighted), oracle.flat(repeated), rtol=1e-12)


@every_solver
@pytest.mark.parametrize("n", [200, 60_000])
def test_collinear_columns_share_their_effect(n, solver):
    X, y, _ = oracle.draw(n, 2)
    wide = np.column_stack([X, X[:, 0], np.full(n, 7.3), np.zeros(n)])
    solution, (estimates, errors) = fastlogit.solve(wide, y, solver=solver), oracle.newton(X, y)
    assert solution.converged
    expected = [estimates[0] / 2, estimates[1], estimates[0] / 2, 0, 0, estimates[2]]
    np.testing.assert_allclose(oracle.flat(solution), expected, atol=0.05 * errors.min())


@every_solver
@pytest.mark.parametrize("n, p", [(40, 2), (50_000, 3), (30, 200)])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
def test_complete_separation_ends_with_a_perfect_finite_model(n, p, family, solver):
    X, _, _ = oracle.draw(n, p)
    y = np.digitize(X[:, 0], [0.2] if family == "binomial" else [-0.5, 0.5])
    with pytest.warns(fastlogit.SeparationWarning):
        solution = fastlogit.solve(X, y, family=family, solver=solver)
    assert solution.status is Status.SEPARATED and not solution.converged
    assert oracle.objective(oracle.flat(solution), X, y, family) < np.log(2)


@pytest.mark.parametrize("tol", [1e-4, 1e-12])
@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize("hidden", [False, True], ids=["one column", "a difference of columns"])
def test_quasi_separation_leaves_the_other_estimates_right(n, hidden, tol):
    X, y, _ = oracle.draw(n, 2)
    flag = np.arange(n) < 7
    with pytest.warns(fastlogit.SeparationWarning):
        solution = fastlogit.solve(np.column_stack([X, flag + hidden * X[:, 0]]), y | flag, tol=tol)
    assert solution.coef[1] == pytest.approx(oracle.newton(X[~flag], y[~flag])[0][1], rel=1e-4)


def test_a_weak_penalty_on_separated_classes_has_a_finite_optimum():
    X, _, _ = oracle.draw(300, 3)
    oracle.assert_optimal(fastlogit.solve(X, X[:, 0] > 0, l2=1e-8), X, X[:, 0] > 0, l2=1e-8)


@every_solver
@pytest.mark.parametrize("n, p", [(60, 700), (400, 600), (30_000, 400)])
def test_many_correlated_unscaled_columns(n, p, solver):
    X, y, rng = oracle.draw(n, p)
    X = (X + 3 * rng.standard_normal((n, 4)) @ rng.standard_normal((4, p))) * 10 ** rng.uniform(-1, 1, p)
    solution = fastlogit.solve(X, y, l2=1.0, solver=solver)
    best = oracle.objective(oracle.newton(X, y, l2=1.0)[0], X, y, l2=1.0)
    assert solution.converged
    assert oracle.objective(oracle.flat(solution), X, y, l2=1.0) < best * (1 + 1e-8)


@pytest.mark.parametrize("start", [[50, -50, 50, 0], [0, 0, 0, 1e6], [1e300] * 4])
def test_a_bad_start_is_survived(start):
    X, y, _ = oracle.draw(500, 3)
    oracle.assert_optimal(fastlogit.solve(X, y, start=start), X, y)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("shift", [-300.0, 40.0])
def test_the_intercept_absorbs_a_huge_offset(shift, link):
    X, y, _ = oracle.draw(500, 3)
    plain, shifted = (fastlogit.solve(X, y, link=link, offset=offset) for offset in (None, np.full(500, shift)))
    np.testing.assert_allclose(np.append(shifted.coef, shifted.intercept + shift), oracle.flat(plain), atol=1e-4)


@pytest.mark.parametrize("change", MISLEADING)
@pytest.mark.parametrize("order", "CF")
def test_a_rounded_copy_does_not_change_the_answer(change, order, monkeypatch):
    monkeypatch.setattr(COSTS, "long_pass", 0)
    monkeypatch.setattr(COSTS, "rounded_rows_per_parameter", N)
    X, y, weights = change(*oracle.draw(N, 20))
    X = np.asarray(X + np.where(np.arange(X.shape[1]) == 7, 1.8e9, 0), order=order)
    counted = slice(None) if weights is None else weights > 0
    solution = fastlogit.solve(X, y, weights=weights)
    oracle.assert_optimal(solution, X[counted], y[counted], None if weights is None else weights[counted])


def test_a_difference_between_columns_that_rounding_would_erase():
    X, _, rng = oracle.draw(45_000, 400)
    y = rng.logistic(size=len(X)) < X[:, 1]
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    assert fastlogit.solve(X, y).coef[1] == pytest.approx(1e5, rel=0.1)
    for bad in np.nan, np.inf:
        X[31_234, 77] = bad
        with pytest.raises(ValueError, match="column 77"):
            fastlogit.solve(X, y)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
@pytest.mark.parametrize("spread", [0, 3], ids=["scaled", "unscaled"])
def test_far_more_columns_than_rows(family, spread):
    X, _, rng = oracle.draw(50, 1500)
    y, l2 = oracle.draw_classes(X, 2 if family == "binomial" else 3, rng), rng.uniform(1, 9, 1500)
    X = (X + 5) * 10 ** rng.uniform(-spread, spread / 3, 1500)
    solution = fastlogit.solve(X, y, family, l2=l2)
    exact = fastlogit.solve(sp.csr_array(X), y, family, l2=l2, tol=1e-8)  # takes another route
    assert solution.converged and exact.converged
    assert oracle.objective(oracle.flat(solution), X, y, family, l2=l2) == pytest.approx(exact.objective, rel=1e-8)


@pytest.mark.parametrize("penalty", [{}, {"l2": 1.0}, {"l1": 1.0}], ids=str)
@pytest.mark.parametrize("fill", [1e14, 9.97e36])
@pytest.mark.parametrize("n", [2000, 60_000])
def test_a_fill_value_on_its_own_side_does_not_hide_the_other_rows(fill, penalty, n):
    X, y, _ = oracle.draw(n, 3)
    X[y.argmax(), 0] = fill
    solution = fastlogit.solve(X, y, **penalty)
    without = fastlogit.solve(np.delete(X, y.argmax(), axis=0), np.delete(y, y.argmax()), **penalty)
    assert solution.converged
    np.testing.assert_allclose(oracle.flat(solution), oracle.flat(without), atol=1e-3)


@pytest.mark.parametrize("spread", [1, 150])
def test_a_constant_column_serves_as_the_intercept(spread):
    X, y, _ = oracle.draw(3000, 2)
    X[:, 0] = 1.7e9 + spread * X[:, 0]
    own = fastlogit.solve(np.column_stack([X, np.full(3000, 2.0)]), y, fit_intercept=False)
    assert own.converged and own.intercept == 0
    np.testing.assert_allclose(own.coef * [1, 1, 2], oracle.newton(X, y)[0], rtol=1e-5)


def test_a_column_lost_to_rounding_is_reported():
    X, y, _ = oracle.draw(3000, 2)
    with pytest.warns(fastlogit.ConvergenceWarning, match="stalled"):
        fastlogit.solve(np.column_stack([X[:, 1] > 0, X[:, 1] <= 0, 1.7e9 + X[:, 0]]), y, fit_intercept=False)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_constant_column_serves_as_the_intercept_along_a_path(l1_ratio):
    X, y, _ = oracle.draw(3000, 2)
    X[:, 0] += 1e8
    Cs, with_ones = [0.01, 1, np.inf], np.column_stack([X, np.ones(3000)])
    own = fastlogit.path(with_ones, y, l1_ratio, Cs, penalty_factor=[1, 1, 0], fit_intercept=False)
    usual = fastlogit.path(X, y, l1_ratio, Cs)
    assert own.converged and not own.intercepts.any()
    np.testing.assert_allclose(own.coefs, np.column_stack([usual.coefs, usual.intercepts]), rtol=1e-5)
    np.testing.assert_allclose(own.coefs[-1], oracle.newton(X, y)[0], rtol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("largest_matrix", [4096, 0])
def test_a_flag_separates_whatever_its_two_values(sign, largest_matrix, monkeypatch):
    monkeypatch.setattr(COSTS, "largest_matrix", largest_matrix)
    for seed in range(60):
        X, y, rng = oracle.draw(1000, 4, seed)
        flag = np.arange(1000) < rng.integers(1, 8)
        y[flag] = seed % 2
        coded = rng.uniform(0, 100) + sign * 10 ** rng.uniform(-2, 3) * flag
        with pytest.warns(fastlogit.SeparationWarning):
            solution = fastlogit.solve(np.column_stack([X, coded]), y)
        np.testing.assert_allclose(solution.coef[:4], oracle.newton(X[~flag], y[~flag])[0][:4], atol=1e-3)


def test_outliers_that_a_leverage_sample_lacks():
    rng, n = np.random.default_rng(14), 600_000
    X = rng.normal(size=(n, 24))
    X += 5 * X[:, [-1]]
    y = X @ rng.normal(size=24) * 0.3 - 5 + rng.logistic(size=n) > 0
    X[rng.integers(n, size=3), 1] = 999_999
    oracle.assert_optimal(fastlogit.solve(X, y, l2=1.0), X, y, None, 1.0)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("family", ["binomial", "ordinal"])
@pytest.mark.parametrize("n", [200, 100_000])
def test_separation_is_seen_in_the_tails_of_every_link(n, family, link):
    for seed in range(6):
        X, y, rng = oracle.draw(n, 4, seed)
        y = y if family == "binomial" else oracle.draw_classes(X, 3, rng, ordinal=True)
        assert fastlogit.solve(X, y, family, link).converged
        flag = np.isin(np.arange(n), np.flatnonzero(y == y.max() * (seed % 2))[: 3 * 10 ** (seed % 3)])
        with pytest.warns(fastlogit.SeparationWarning):
            fastlogit.solve(np.column_stack([X, flag]), y, family, link)


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize("value", [1e160, np.finfo(float).max])
def test_a_value_that_swamps_its_column_is_named(value, weight):
    X, y, _ = oracle.draw(2000, 4)
    weights = np.ones(2000)
    X[123, 2], y[123], weights[123] = value, 0, weight
    with pytest.raises(ValueError, match="too large beside the others in column 2"):
        fastlogit.solve(X, y, weights=weights, l2=1.0)


@pytest.mark.parametrize("penalty", [{"l2": 1.0}, {"l1": 1.0}, {"l2": 1.0, "bounds": ([None] * 20 + [1e-9], None)}])
@pytest.mark.parametrize("start", [None, np.r_[np.zeros(20), 2e-9, -3.4]])
def test_a_large_constant_column_leaves_its_work_to_the_intercept(penalty, start):
    X, y, rng = oracle.draw(N, 20)
    weights, rest = np.exp(5 * rng.normal(size=N)), 1e-9 * ("bounds" in penalty)
    solution = fastlogit.solve(np.column_stack([X, np.full(N, 1.7e9)]), y, weights=weights, start=start, **penalty)
    assert solution.converged and solution.coef[-1] == rest
    found = np.append(solution.coef[:-1], solution.intercept + 1.7e9 * rest)
    np.testing.assert_allclose(found, oracle.newton(X, y, weights)[0], atol=1e-3)
