"""L1 penalties, bounds and paths, against the conditions for an optimum and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import fastlogit
from fastlogit.optimize.costs import COSTS
from tests import oracle, storage


def assert_optimal(solution, X, y, l1=0.0, l2=0.0, lower=-np.inf, upper=np.inf, **model):
    """A proximal gradient step leaves the coefficients where they are."""
    assert solution.converged
    gradient = fastlogit.Objective(X, y, l2=l2, **model).value_and_gradient(oracle.flat(solution))[1]
    pulled = solution.coef - gradient[: solution.coef.size].reshape(solution.coef.shape)
    stepped = np.clip(np.sign(pulled) * np.maximum(np.abs(pulled) - l1, 0), lower, upper)
    np.testing.assert_allclose(stepped, solution.coef, atol=1e-4)
    np.testing.assert_allclose(gradient[solution.coef.size :], 0, atol=1e-4)
    assert not solution.coef[(np.abs(pulled) < l1 - 1e-3) & (stepped == 0)].any()  # zeros are exact


@pytest.mark.parametrize("kind", storage.KINDS)
@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
@pytest.mark.parametrize("route", ["matrix", "diagonal", "working set"])
def test_every_storage_kind_and_family(kind, family, route, monkeypatch):
    if route == "diagonal":
        monkeypatch.setattr(COSTS, "largest_matrix", 0)
    if route == "working set":
        monkeypatch.setattr(COSTS, "working_set_columns", 4)
    rng = np.random.default_rng(1)
    frame, X = storage.mixed_table(500, rng)
    y = oracle.draw_classes(X, 2 if family == "binomial" else 3, rng, ordinal=family == "ordinal")
    l1 = np.array([9, 9, 30, 9, 0, 50, 50, 9, 50.0])
    solution = fastlogit.solve(storage.stored(kind, frame, X), y, family, l1=l1, l2=0.1, tol=1e-9)
    assert_optimal(solution, X, y, l1, 0.1, family=family)
    assert 0 < np.count_nonzero(solution.coef) < solution.coef.size


@pytest.mark.parametrize("n, p, l1", [(80, 2000, 1.0), (400, 700, 0.3), (40_000, 60, 80.0), (200, 30, 1e-3)])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_correlated_columns_of_many_shapes(n, p, l1, store):
    X, y, rng = oracle.draw(n, p)
    X = X * (rng.random((n, p)) < 0.5) + rng.standard_normal((n, 2)) @ rng.standard_normal((2, p))
    exact, default = fastlogit.solve(store(X), y, l1=l1, tol=1e-10), fastlogit.solve(store(X), y, l1=l1)
    assert_optimal(exact, X, y, l1)
    value = oracle.objective(oracle.flat(default), X, y) + l1 * np.abs(default.coef).sum()
    assert default.converged and value == pytest.approx(exact.objective, rel=1e-8)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0.4, 1.0])
def test_agrees_with_scikit_learn(n_classes, l1_ratio):
    X, _, rng = oracle.draw(300, 8)
    y, options = oracle.draw_classes(X, n_classes, rng), {"C": 0.06, "l1_ratio": l1_ratio}
    ours = fastlogit.LogisticRegression(**options).fit(X, y)
    # The export spells the penalty as the installed release wants it. A fit then starts afresh.
    theirs = ours.to_sklearn().set_params(tol=1e-11, max_iter=9999, random_state=0)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("n, p", [(300, 6), (50_000, 6), (100, 900)])
@pytest.mark.parametrize("l1", [0.0, 2.0])
def test_bounds_are_met_exactly(n, p, l1):
    X, y, _ = oracle.draw(n, p)
    lower, upper = np.resize([0, -np.inf, 0.07, -0.1], p), np.resize([0.013, 0.3, 0.07, np.inf], p)
    solution = fastlogit.solve(X, y, l1=l1, l2=0.5, bounds=(lower, upper), tol=1e-10)
    assert_optimal(solution, X, y, l1, 0.5, lower, upper)
    assert ((lower <= solution.coef) & (solution.coef <= upper)).all() and solution.coef[2] == 0.07


def test_an_overwhelming_penalty_leaves_the_null_model():
    X, y, _ = oracle.draw(100, 900)
    solution = fastlogit.solve(X, y, l1=1e6)
    assert not solution.coef.any() and solution.intercept == pytest.approx(fastlogit.special.logit(y.mean()))


@pytest.mark.parametrize("n, p", [(300, 10), (40_000, 40), (80, 800)])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_a_path_is_its_separate_fits(n, p, l1_ratio):
    X, y, _ = oracle.draw(n, p)
    path = fastlogit.path(X, y, l1_ratio, Cs=12)
    assert path.converged and path.coefs.shape == (12, p)
    for C, coef, intercept in list(zip(path.Cs, path.coefs, path.intercepts))[1::3]:
        l1, l2 = l1_ratio / C, (1 - l1_ratio) / C
        value = oracle.objective(np.append(coef, intercept), X, y, l2=l2) + l1 * np.abs(coef).sum()
        assert value == pytest.approx(fastlogit.solve(X, y, l1=l1, l2=l2, tol=1e-8).objective, rel=1e-8)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
def test_a_path_begins_where_the_first_penalised_column_enters(family):
    X, _, rng = oracle.draw(400, 5)
    y = oracle.draw_classes(X, 2 if family == "binomial" else 3, rng)
    options = {"family": family, "penalty_factor": [0, 1, 2, 1, 1], "weights": rng.random(400)}
    path = fastlogit.path(X, y, Cs=5, **options)
    assert path.coefs[0][..., 0].all() and not path.coefs[0][..., 1:].any()
    assert fastlogit.path(X, y, Cs=[path.Cs[0] * 1.001], **options).coefs[0][..., 1:].any()


def test_a_path_keeps_the_order_of_given_values():
    X, y, _ = oracle.draw()
    path = fastlogit.path(X, y, Cs=[1.0, np.inf, 0.001])
    assert list(path.Cs) == [1.0, np.inf, 0.001] and not path.coefs[2].any()
    np.testing.assert_allclose(path.coefs[1], oracle.newton(X, y)[0][:-1], atol=1e-5)


@pytest.mark.parametrize(
    "options", [{"Cs": 0}, {"Cs": [1, -1]}, {"Cs": 10**9}, {"l1_ratio": 2}, {"penalty_factor": [1]}]
)
def test_bad_path_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fastlogit.path(*oracle.draw()[:2], **options)


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_the_plot_names_the_first_coefficients_to_enter(family):
    X, y, _ = oracle.draw(400, 3)
    path = fastlogit.path(pd.DataFrame(X * [9, 1, 1], columns=["$a^$", "b", "c"]), y, Cs=6, family=family)
    ax = fastlogit.plot.path(path, top=1, ax=Figure().subplots())
    FigureCanvasAgg(ax.figure).draw()
    assert ax.get_legend().get_texts()[0].get_text().startswith(r"\$a^\$")
    assert any(np.array_equal(ax.lines[-1].get_ydata(), line) for line in path.coefs.reshape(6, -1).T)


@pytest.mark.parametrize("n_classes", [5, 6])
def test_a_weak_multinomial_lasso_without_a_matrix(n_classes, monkeypatch):
    monkeypatch.setattr(COSTS, "largest_matrix", 0)
    X, _, rng = oracle.draw(3000, 30)
    y = oracle.draw_classes(X, n_classes, rng)
    assert_optimal(fastlogit.solve(X, y, "multinomial", l1=0.01, tol=1e-9), X, y, 0.01, family="multinomial")
