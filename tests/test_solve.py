"""`solve` and `Objective`: options, reports and refusals."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import sklearn.exceptions
import statsmodels.api as sm

import fastlogit
from fastlogit import Status
from tests import oracle

X, y, _ = oracle.draw()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_agrees_with_statsmodels(link):
    links = {"logit": sm.families.links.Logit, "probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}
    expected = sm.GLM(y, X, family=sm.families.Binomial(links[link]())).fit(tol=1e-14)
    solution = fastlogit.solve(X, y, link=link, fit_intercept=False, tol=1e-10)
    np.testing.assert_allclose(solution.coef, expected.params, rtol=1e-7)
    assert (solution.intercept, solution.objective) == pytest.approx((0, -expected.llf))


def test_no_columns_gives_the_null_model():
    solution = fastlogit.solve(np.empty((10, 0)), np.arange(10) < 7)
    assert solution.intercept == pytest.approx(np.log(7 / 3)) and solution.coef.shape == (0,)
    assert fastlogit.solve(np.empty((4, 0)), [0, 1, 1, 1], fit_intercept=False).objective == pytest.approx(
        4 * np.log(2)
    )


def test_history_and_callback_hold_each_iteration():
    seen = []
    solution = fastlogit.solve(X, y, callback=seen.append)
    assert list(solution.history) == seen and [record.iteration for record in seen] == [*range(1, solution.n_iter + 1)]
    assert seen[-1].objective == solution.objective and seen[-1].decrement <= 1e-4
    assert seen[-1].n_passes == solution.n_passes


@pytest.mark.parametrize("solver", ["auto", "trust-region", "lbfgs"])
def test_a_callback_can_stop_the_fit_or_fail(solver):
    def stop(record):
        raise StopIteration

    solution = fastlogit.solve(X, y, solver=solver, callback=stop)
    assert (solution.status, solution.n_iter, solution.converged) == (Status.STOPPED, 1, False)
    with pytest.raises(ZeroDivisionError):
        fastlogit.solve(X, y, solver=solver, callback=lambda record: 1 / 0)


@pytest.mark.parametrize("category", [fastlogit.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning])
def test_running_out_of_iterations_is_reported(category):
    with pytest.warns(category, match="max_iter") as caught:
        solution = fastlogit.solve(X, y, max_iter=1)
    assert solution.status is Status.ITERATION_LIMIT and caught[0].filename == __file__
    assert isinstance(pickle.loads(pickle.dumps(caught[0].message)), fastlogit.ConvergenceWarning)


@pytest.mark.parametrize("options", [{}, {"l2": 1.0}, {"l1": 1.0}, {"family": "multinomial", "l2": 1.0}])
@pytest.mark.parametrize("kept", [0, 1])
def test_weights_that_leave_one_class_are_separation(options, kept):
    with pytest.warns(fastlogit.SeparationWarning):
        solution = fastlogit.solve(X, y, weights=y == kept, **options)
    assert solution.status is Status.SEPARATED and np.isfinite(oracle.flat(solution)).all()
    assert 0 <= solution.objective < 1e-3


def test_a_zero_tolerance_ends_at_rounding_error():
    solution = fastlogit.solve(X, y, tol=0)
    assert solution.converged
    np.testing.assert_allclose(oracle.flat(solution), oracle.newton(X, y)[0], rtol=1e-12)


def test_a_warm_start_needs_one_iteration():
    assert fastlogit.solve(X, y, start=fastlogit.solve(X, y)).n_iter == 1


def test_a_tall_fit_takes_few_passes():
    assert fastlogit.solve(*oracle.draw(1_000_000, 10)[:2]).n_passes < 4


def test_objective_serves_scipy_and_pickles():
    objective = pickle.loads(pickle.dumps(fastlogit.Objective(X, y, l2=2.0)))
    found = scipy.optimize.minimize(
        objective.value_and_gradient, objective.start, jac=True, hessp=objective.hessp, method="trust-ncg"
    )
    np.testing.assert_allclose(found.x, oracle.newton(X, y, l2=2.0)[0], atol=1e-5)


def test_inputs_are_left_unchanged():
    inputs = {"X": X.copy(), "y": y * 1.0, "weights": np.ones(500), "offset": np.zeros(500), "start": np.ones(5)}
    before = pickle.dumps(inputs)
    fastlogit.solve(**inputs)
    assert pickle.dumps(inputs) == before


def spoiled(values, bad):
    values = np.array(values, dtype=float)
    values.flat[7] = bad
    return values


REFUSED = [
    ({"X": spoiled(X, np.nan)}, "Input X contains NaN.*column 3"),
    ({"X": spoiled(X, -np.inf)}, "Input X contains infinity.*column 3"),
    ({"X": np.ma.masked_greater(X, 2)}, "masked"),
    ({"X": X[:, 0]}, "2D"),
    ({"X": X * 1j}, "Complex"),
    ({"X": X.astype("M8[s]")}, "dates"),
    ({"X": np.full(X.shape, "many")}, "numbers"),
    ({"X": X[:0], "y": y[:0]}, "no rows"),
    ({"y": y[1:]}, "500 rows and y has 499"),
    ({"y": None}, "y must"),
    ({"y": spoiled(y, np.nan)}, "y contains NaN, at row 7"),
    ({"y": 2 * y - 1}, r"\[0, 1\]"),
    ({"y": y * 0}, "one class"),
    ({"y": y + 0.5, "family": "multinomial"}, "whole-number"),
    ({"y": y * 10**9, "family": "multinomial"}, "limit"),
    ({"y": y * 2, "family": "ordinal"}, "class 1 has no rows"),
    ({"family": "ordinal", "fit_intercept": False}, "thresholds"),
    ({"family": "multinomial", "link": "probit"}, "only the logit"),
    ({"family": "poisson"}, "family"),
    ({"link": "log"}, "link"),
    ({"weights": spoiled(y, -1)}, "Negative.*row 7"),
    ({"weights": spoiled(y, np.inf)}, "weights contains infinity"),
    ({"weights": y * 0}, "weights are zero"),
    ({"y": y * 0, "weights": y + 1}, "only one class"),
    ({"offset": spoiled(y, np.nan)}, "offset contains NaN"),
    ({"l2": -1}, "l2"),
    ({"l1": [1, 2]}, "l1.*4 columns"),
    ({"bounds": (1, 0)}, "bounds"),
    ({"bounds": [(0, 1)] * 4}, "bounds must be a pair"),
    ({"start": [0, 0]}, "start.*5 numbers"),
    ({"solver": "sgd"}, "solver"),
    ({"tol": np.nan}, "tol"),
    ({"max_iter": 1.5}, "max_iter"),
    ({"n_jobs": 0}, "n_jobs"),
    ({"fit_intercept": "no"}, "fit_intercept"),
]


@pytest.mark.parametrize("arguments, message", REFUSED, ids=[message for _, message in REFUSED])
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fastlogit.solve(**{"X": X, "y": y, **arguments})


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("row", [0, 54_321, -1])
def test_one_bad_value_among_many_rows_is_found(row, order):
    X, y, _ = oracle.draw(100_001, 5)
    X[row, 4] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*column 4"):
        fastlogit.solve(np.asarray(X, order=order), y)
