"""The compiled loop for small problems, and `solve_many`."""

import _thread
import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastlogit
from fastlogit import ConvergenceWarning, SeparationWarning, Status, solve, solve_many
from fastlogit.optimize import minimize
from tests import oracle


@pytest.fixture
def only_the_loop(monkeypatch):
    def refuse(*_):
        raise AssertionError("the general search was needed")

    monkeypatch.setattr(minimize, "search", refuse)


def parameters(found, number):
    return np.append(found.coef[number], found.intercept[number])


def assert_optimal(found, number, X, y, weights=None, l2=0.0):
    estimates, errors = oracle.newton(X, y, weights, l2)
    assert found.status[number] is Status.CONVERGED
    assert np.max(np.abs(parameters(found, number) - estimates) / errors) < 1e-3


@pytest.mark.parametrize("n, p", [(30, 1), (100, 4), (257, 7), (1000, 20), (513, 33)])
def test_the_loop_takes_easy_problems_in_any_units(n, p, only_the_loop):
    X, y, rng = oracle.draw(n, p)
    X = X * 10.0 ** rng.integers(-6, 7, p)
    X += 1000 * X.std(axis=0)
    weights = rng.integers(3, size=n) + (n < 50)
    oracle.assert_optimal(solve(X, y, weights=weights, l2=0.1), X, y, weights, l2=0.1)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_loop_knows_each_link_with_an_offset(link, only_the_loop):
    X, y, rng = oracle.draw(150, 2)
    offset = rng.normal(0, 0.3, 150)
    found = solve(X, y, link=link, offset=offset, l2=0.5, tol=0)
    best, least = oracle.minimum(
        lambda theta: oracle.objective(theta, X, y, link=link, offset=offset, l2=0.5), [0.0] * 3
    )
    assert_allclose(oracle.flat(found), best, atol=1e-6)
    assert_allclose(found.objective, least, rtol=1e-12)


def test_estimators_and_paths_use_the_loop(only_the_loop):
    X, y, _ = oracle.draw(200)
    assert_allclose(fastlogit.LogisticRegression().fit(X, y).coef_[0], oracle.newton(X, y, l2=1.0)[0][:-1], rtol=1e-5)
    found = fastlogit.path(X, y, l1_ratio=0, Cs=[0.01, 10])
    assert_allclose(found.coefs[1], oracle.newton(X, y, l2=0.1)[0][:-1], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize("seed", range(40))
def test_the_loop_and_the_search_agree_on_awkward_problems(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(8, 60)
    X = np.c_[rng.standard_cauchy(n), rng.random(n) < 0.15, rng.integers(3, size=n) + 2020, np.full(n, 7.0)]
    y = np.r_[0, 1, rng.logistic(size=n - 2) < np.tanh(X[2:, 0])]
    quick = solve(X, y)
    general = solve(X, y, solver="trust-region")
    assert quick.status is general.status
    if quick.converged:
        assert_allclose(quick.objective, general.objective, rtol=1e-8)


def test_groups_of_very_different_sizes_in_any_order():
    sizes = {"b": 60, "a": 60_000, "d": 61, "c": 900}
    X, y, rng = oracle.draw(sum(sizes.values()), 3)
    groups = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
    weights = rng.random(len(y))
    found = solve_many(X, y, groups, weights, l2=0.3)
    assert found.groups.tolist() == ["a", "b", "c", "d"]
    assert found.converged.all()
    for number, label in enumerate(found.groups):
        rows = groups == label
        assert_optimal(found, number, X[rows], y[rows], weights[rows], l2=0.3)


@pytest.mark.parametrize("store", [np.asfortranarray, scipy.sparse.csr_array, pd.DataFrame, pl.DataFrame, np.float32])
@pytest.mark.parametrize("label", [np.asarray, list, pd.Series, pl.Series, pd.Categorical])
def test_storage_of_columns_and_labels_changes_nothing(store, label):
    X, y, rng = oracle.draw(600, 3)
    X = X.astype(np.float32).astype(float)
    groups = rng.choice(["y", "x", "z"], 600)
    found = solve_many(store(X), y, label(groups))
    assert found.groups.tolist() == ["x", "y", "z"]
    assert_allclose(found.coef, solve_many(X, y, groups).coef, rtol=1e-12)


def test_outcomes_and_weights_may_each_have_columns():
    X, y, rng = oracle.draw(400, 3)
    Y = rng.logistic(size=(400, 5)) < X @ rng.normal(size=(3, 5))
    counts = rng.poisson(1, (400, 5))
    outcomes = solve_many(X, Y)
    resamples = solve_many(X, y, weights=counts)
    pairs = solve_many(X, Y, weights=counts)
    for k in range(5):
        assert_optimal(outcomes, k, X, Y[:, k])
        assert_optimal(resamples, k, X, y, counts[:, k])
        assert_optimal(pairs, k, X, Y[:, k], counts[:, k])


@pytest.mark.parametrize(
    "options",
    [
        {"link": "probit"},
        {"link": "cloglog", "fit_intercept": False},
        {"l1": 6.0, "l2": [1, 2, 3]},
        {"l1": [0, 3, 30], "link": "probit"},
        {"bounds": (0, 0.5)},
        {"bounds": (0.2, None), "l1": 2.0},
        {"family": "multinomial", "l2": 1.0},
        {"family": "ordinal"},
    ],
    ids=str,
)
def test_each_fit_is_what_solve_gives(options):
    X, y, rng = oracle.draw(600, 3)
    y = oracle.draw_classes(X, 3, rng, ordinal=True) if "family" in options else y
    groups = np.arange(600) % 3
    found = solve_many(X, y, groups, **options)
    for k in range(3):
        alone = solve(X[k::3], y[k::3], solver="trust-region", tol=1e-9, **options)
        assert_allclose(parameters(found, k), oracle.flat(alone), atol=1e-4)
        assert_allclose(found.objective[k], alone.objective, rtol=1e-8)


def test_a_bad_fit_spoils_no_other_and_one_warning_counts_them():
    X, y, _ = oracle.draw(1200, 2)
    groups = np.arange(1200) % 6
    y[groups == 1] = 0
    y[groups == 2] = 1
    y[groups == 3] = X[groups == 3, 0] > 0
    with pytest.warns(ConvergenceWarning, match="4 of 6 fits .* 3 SEPARATED, 1 FAILED.*weights are zero") as caught:
        found = solve_many(X, y, groups, weights=groups != 4)
    assert len(caught) == 1
    assert [each.name for each in found.status[1:5]] == ["SEPARATED"] * 3 + ["FAILED"]
    assert found.intercept[1] < -30 and found.intercept[2] > 30 and not found.coef[1:3].any()
    assert np.isnan(parameters(found, 4)).all()
    for k in 0, 5:
        assert_optimal(found, k, X[k::6], y[k::6])


def test_a_group_may_lack_an_ordinal_class():
    X, _, rng = oracle.draw(600, 2)
    y = oracle.draw_classes(X, 3, rng, ordinal=True)
    y[::2] = np.minimum(y[::2], 1)
    with pytest.warns(SeparationWarning):
        found = solve_many(X, y, np.arange(600) % 2, family="ordinal")
    estimates = oracle.newton(X[::2], y[::2])[0]
    assert_allclose(parameters(found, 0), [*estimates[:2], -estimates[2], np.inf], atol=1e-4)
    assert found.converged.tolist() == [False, True]


def test_threads_change_no_bit():
    X, y, rng = oracle.draw(40_000, 3)
    for each in {"groups": rng.integers(200, size=40_000)}, {"weights": rng.poisson(1, (40_000, 40))}:
        assert_array_equal(solve_many(X, y, n_jobs=1, **each).coef, solve_many(X, y, n_jobs=2, **each).coef)


def test_memory_does_not_grow_with_the_fits():
    X, y, rng = oracle.draw(4000, 2)
    counts = rng.integers(3, size=(4000, 1600), dtype=np.int8)

    def peak(n_fits):
        tracemalloc.start()
        solve_many(X, y, weights=counts[:, :n_fits], n_jobs=1)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(2)
    assert peak(1600) < 1.1 * peak(400)


def test_progress_and_ctrl_c(capsys, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts by ignoring it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    X, y, _ = oracle.draw(20_000, 10)
    solve_many(X, y, np.arange(20_000) % 7, verbose=1)
    assert "7/7" in capsys.readouterr().err
    for_ever = np.broadcast_to(np.uint8(1), (20_000, 500_000))
    timer = threading.Timer(0.3, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        solve_many(X, y, weights=for_ever)
    timer.join()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"groups": None}, "needs groups"),
        ({"groups": [0, 1]}, "groups has 2"),
        ({"groups": [0.0, np.nan] * 10}, "groups has a missing value"),
        ({"groups": pd.Series(["a", None] * 10)}, "groups has a missing value"),
        ({"groups": np.ma.masked_equal([0, 1] * 10, 1)}, "groups has a missing value"),
        ({"weights": np.ones((20, 2))}, "must be vectors"),
        ({"groups": None, "y": np.eye(20, 3), "weights": np.ones((20, 2))}, "as many columns"),
        ({"groups": None, "weights": np.c_[np.ones(20), -np.ones(20)]}, "column 1 of weights: Negative"),
        ({"groups": None, "y": np.c_[np.eye(20, 2), np.full(20, np.nan)]}, "column 2 of y: .*NaN"),
        ({"X": np.full((20, 1), np.inf)}, "infinity"),
    ],
)
def test_bad_input_is_named(change, message):
    X, y, _ = oracle.draw(20, 1)
    with pytest.raises(ValueError, match=message):
        solve_many(**{"X": X, "y": y, "groups": [0, 1] * 10} | change)


def test_groups_that_are_not_a_vector_get_advice():
    table = pd.DataFrame({"x": [0, 0, 0, 1, 1, 1] * 2, "y": [0, 0, 1, 0, 1, 1] * 2, "site": np.repeat(["a", "b"], 6)})
    for groups, message in [
        ("site", "Pass a column's values, not its name"),
        (table[["site", "x"]], "Combine several columns"),
        (table.groupby("site"), "one label for each row"),
        (iter(table["site"]), "got an object of type"),
    ]:
        with pytest.raises(ValueError, match=message):
            solve_many(table[["x"]], table["y"], groups=groups)
    assert_allclose(solve_many(table[["x"]], table["y"], groups=table[["site"]]).coef, np.log(4), rtol=1e-6)
