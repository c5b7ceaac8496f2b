"""The routes for problems that are too large for a matrix, forced on small ones, beside the matrix's optimum."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import fastlogit
from fastlogit import Status
from fastlogit.optimize import search, start
from fastlogit.optimize.costs import COSTS, Kind
from tests.optimize import support


@pytest.fixture
def without_matrix(monkeypatch):
    """Call it to rule matrices out. It returns the list of the curvatures that are then formed."""

    def switch(**costs):
        kinds = []
        real_form = start.form

        def form(kind, *arguments):
            kinds.append(kind)
            return real_form(kind, *arguments)

        for name, value in {"largest_matrix": 0, "long_pass": 0, **costs}.items():
            monkeypatch.setattr(COSTS, name, value)
        for module in search, start:
            monkeypatch.setattr(module, "form", form)
        return kinds

    return switch


def variations(X, y):
    rng = np.random.default_rng(1)
    n, p = X.shape
    return {
        "plain": {},
        "weights": {"weights": rng.exponential(1e6, n) * (rng.random(n) < 0.8), "l2": 1e5},
        "no intercept": {"fit_intercept": False},
        "offset": {"offset": rng.standard_normal((n, y.max() + 1) if y.max() > 1 else n)},
        "weak": {"l2": 1e-4},
        "strong": {"l2": 1e4},
        "uneven": {"l2": 10 ** rng.uniform(-2, 2, p)},
    }


VARIATIONS = list(variations(*support.clusters()))


def assert_same_optimum(switch, data, X, y, options):
    options = {"l2": 0.1, "family": "binomial" if y.max() == 1 else "multinomial", **options}
    best = fastlogit.solve(X, y, tol=1e-9, **options)
    kinds = switch()
    found = fastlogit.solve(data, y, **options)
    assert found.converged
    assert support.objective(found, X, y, **options) <= support.objective(best, X, y, **options) * (1 + 1e-8)
    return kinds


@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.parametrize("per_class", [False, True])
def test_many_classes(variation, per_class, without_matrix, monkeypatch):
    X, y = support.clusters()
    monkeypatch.setattr(COSTS, *(("block_per_product", 1e-9) if per_class else ("block_rows_per_column", 10**6)))
    kinds = assert_same_optimum(without_matrix, X, X, y, variations(X, y)[variation])
    assert kinds[0] is Kind.EIGENBASIS
    assert (Kind.PER_CLASS in kinds) == per_class or variation == "strong"


def far_from_zero(X):
    return X + 1e6


def in_mixed_units(X):
    return X * 10.0 ** np.linspace(-12, 12, X.shape[1])


def with_an_outlier(X):
    X[7, 3] = 3000
    return X


def with_constants_and_copies(X):
    X[:, :3] = 0, 5, 1e-30
    X[:, 4] = X[:, 5]
    return X


def with_a_rare_flag(X):
    X[:, 0] = np.arange(len(X)) < 12
    return X


@pytest.mark.parametrize(
    "change", [far_from_zero, in_mixed_units, with_an_outlier, with_constants_and_copies, with_a_rare_flag]
)
@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_many_classes_on_hard_columns(change, l2, without_matrix):
    X, y = support.clusters(p=8)
    X = change(X)
    assert_same_optimum(without_matrix, X, X, y, {"l2": l2})


@pytest.mark.parametrize("place, value", [(np.s_[3], 1e5), (np.s_[:5], -999), (np.s_[3, 5], 999_999)])
def test_many_classes_with_fill_values(place, value, without_matrix):
    X, y = support.clusters(k=12)
    X[place] = value
    assert_same_optimum(without_matrix, X, X, y, {"l2": 1.0})


@pytest.mark.parametrize("store", [np.asfortranarray, lambda X: pd.DataFrame(X).astype({2: np.float32, 5: np.int16})])
def test_many_classes_in_other_storage(store, without_matrix):
    X, y = support.clusters()
    X = np.round(10 * X)
    assert_same_optimum(without_matrix, store(X), X, y, {})


@pytest.mark.filterwarnings("ignore")
def test_many_classes_of_which_one_is_separated(without_matrix):
    X, y = support.clusters(p=8)
    X[:, 0] += 100 * (y == 2)
    without_matrix()
    assert fastlogit.solve(X, y, "multinomial").status is Status.SEPARATED


def test_the_callback_sees_and_stops_the_steps_in_single_precision(without_matrix):
    def stop(iteration):
        raise StopIteration

    without_matrix()
    solution = fastlogit.solve(*support.clusters(), "multinomial", l2=1.0, callback=stop)
    assert solution.status is Status.STOPPED
    assert solution.n_iter == 1
    assert solution.n_passes < 20


@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.parametrize("store", ["table", "csr"])
def test_large_factors(variation, store, without_matrix):
    table, X, y = support.nested_factors()
    data = table if store == "table" else sp.csr_array(X)
    options = variations(X, y)[variation]
    kinds = assert_same_optimum(lambda: without_matrix(iteration_per_parameter=0), data, X, y, options)
    assert Kind.BORDERED in kinds


@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.parametrize("k", [2, 4])
def test_text_under_a_ridge(variation, k, without_matrix):
    X, y = support.texts(p=1800 // k**2, k=k)
    assert_same_optimum(lambda: without_matrix(iteration_per_parameter=1e4), X, X, y, variations(X, y)[variation])


@pytest.mark.parametrize("k", [2, 4])
def test_dual_ascent_leaves_the_search_little_to_do(k, without_matrix):
    X, y = support.texts(k=k)
    without_matrix(iteration_per_parameter=1e4)
    assert fastlogit.solve(X, y, "binomial" if k == 2 else "multinomial", l2=0.1).n_iter <= 3


@pytest.mark.parametrize("variation", ["plain", "weights", "no intercept", "offset"])
@pytest.mark.parametrize("bounds", [None, (-1, 3)])
def test_text_under_a_weak_lasso(variation, bounds, without_matrix):
    X, y = support.texts(p=600)
    options = variations(X, y)[variation]
    options |= {"l1": 0.03 * np.mean(options.get("weights", 1)), "l2": 0.0, "bounds": bounds}
    assert Kind.BY_COLUMN in assert_same_optimum(lambda: without_matrix(slow=1), X, X, y, options)


@pytest.mark.parametrize("l2", [0.0, 0.01])
def test_nested_factors_under_a_weak_lasso(l2, without_matrix):
    table, X, y = support.nested_factors()
    assert Kind.BY_COLUMN in assert_same_optimum(without_matrix, table, X, y, {"l1": 0.03, "l2": l2})


def counts_with_copies(k):
    """Raw counts, in which some texts appear twice with different labels."""
    X, y = support.texts(n=600, p=1800 // k, k=k, words=12)
    X.data = np.ceil(6 * X.data)
    return sp.csr_array(sp.vstack([X, X[:20]])), np.append(y, (y[:20] + 1) % k)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("l2, most_passes", [(1.0, 100), (0.01, 600)])
@pytest.mark.parametrize("weighted", [False, True])
def test_copies_with_other_labels_do_not_stall_dual_ascent(k, l2, most_passes, weighted, without_matrix):
    X, y = counts_with_copies(k)
    options = {"family": "binomial" if k == 2 else "multinomial", "l2": l2}
    if weighted:
        options["weights"] = np.random.default_rng(0).integers(0, 3, len(y))
    expected = fastlogit.solve(X, y, tol=1e-7, **options)
    without_matrix(iteration_per_parameter=1e4)
    found = fastlogit.solve(X, y, **options)
    assert found.status is Status.CONVERGED
    assert support.objective(found, X, y, **options) == pytest.approx(expected.objective, rel=1e-8)
    assert found.n_passes < most_passes


@pytest.mark.parametrize(
    "X, y, options",
    [
        (*support.clusters(n=20_000), {"family": "multinomial", "l2": 1.0}),
        (*support.texts(n=20_000), {"l2": 0.1}),
        (*support.texts(n=20_000), {"l1": 0.1}),
        (*support.nested_factors(n=50_000)[::2], {"l2": 1.0}),
    ],
)
def test_threads_change_no_bit(X, y, options, without_matrix):
    without_matrix()
    one, two = (fastlogit.solve(X, y, n_jobs=n_jobs, **options) for n_jobs in (1, 2))
    assert np.array_equal(one.coef, two.coef)


@pytest.mark.parametrize("make, family", [(support.clusters, "multinomial"), (support.texts, "binomial")])
def test_a_path_is_its_separate_fits(make, family, without_matrix):
    X, y = make()
    Cs = [0.01, 0.1, 1.0, 10.0]
    expected = [fastlogit.solve(X, y, family, l2=1 / C, tol=1e-9).objective for C in Cs]
    without_matrix(iteration_per_parameter=1e4)
    np.testing.assert_allclose(fastlogit.path(X, y, 0.0, Cs, family=family).objectives, expected, rtol=1e-8)
