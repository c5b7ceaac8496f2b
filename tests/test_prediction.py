"""The one prediction path: small predictions reuse a program, which must never show."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score

from fastlogit import LogisticRegression, regress
from tests import oracle

X, y, rng = oracle.draw(200, 3)


def test_models_of_one_shape_take_turns_in_threads():
    models = [LogisticRegression(C=C).fit(X, y) for C in (0.01, 1)]

    def predict(row):
        return [model.predict_proba(X[row : row + 1]) for model in models]

    with ThreadPoolExecutor(3) as pool:
        found = np.array(list(pool.map(predict, range(200))))[:, :, 0, 1]
    assert_allclose(found.T, [expit(X @ model.coef_[0] + model.intercept_) for model in models], rtol=1e-12)


def test_changed_attributes_take_effect():
    model = LogisticRegression().fit(X, y)
    before = model.predict(X[:9])
    model.coef_ *= -1
    model.intercept_ *= -1
    assert_array_equal(model.predict(X[:9]), 1 - before)
    model.classes_ = np.array([5, 7], model.classes_.dtype)
    assert_array_equal(model.predict(X[:9]), 7 - 2 * before)


def test_each_result_has_its_own_intervals():
    results = [regress(X[:n], y[:n]) for n in (50, 200)]
    ones = np.r_[1, X[0]]
    for result in results * 2:
        eta = ones @ result.params
        error = np.sqrt(ones @ result.cov_params() @ ones)
        assert_allclose(result.predict(X[:1], interval=True)["se"], expit(eta) * expit(-eta) * error)


def test_a_few_rows_under_very_many_coefficients():
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = rng.normal(size=(40, 2000)) / 40, np.zeros(40), np.arange(40)
    rows = rng.normal(size=(2, 2000))
    assert_allclose(model.predict_proba(rows), softmax(rows @ model.coef_.T, axis=1), rtol=1e-12)
    rows[1, 77] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*column 77"):
        model.predict(rows)


@pytest.mark.parametrize("classes", [[0, 1, 2], [1.0, 4.0, 9.0], ["a", "b", "cc"]], ids=str)
@pytest.mark.parametrize("hold", [np.array, list, pd.Series, pd.Categorical, pl.Series, lambda v: np.c_[v]])
@pytest.mark.parametrize("weights", [None, np.arange(200) % 3])
def test_score_is_scikit_learns_accuracy(classes, hold, weights):
    model = LogisticRegression().fit(X, np.array(classes)[y])
    labels = np.array(classes)[np.where(np.arange(200) % 9, y, 2)].tolist()  # with a class that the fit never saw
    expected = accuracy_score(labels, model.predict(X), sample_weight=weights)
    assert model.score(X, hold(labels), weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    "labels, weights, message",
    [
        (y.astype(str), None, "mix of string and number"),
        (np.where(y, 1, np.nan), None, "NaN"),
        (y + 0.5, None, "continuous"),
        (y[1:], None, "199"),
        (None, None, "requires y"),
        (y, np.zeros(200), "sum to zero"),
        (y, np.full(200, np.nan), "NaN"),
    ],
)
def test_score_names_bad_input(labels, weights, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(X, y).score(X, labels, weights)


@pytest.mark.parametrize("size", [1.0, 1e-30, 3e37])
def test_many_classes_in_float32_are_as_accurate_as_their_coefficients(size):
    rng = np.random.default_rng(0)
    X = (rng.uniform(-1, 1, (500, 150)) * size).astype(np.float32)
    model = LogisticRegression()
    model.classes_ = np.arange(40)
    model.coef_ = (rng.standard_normal((40, 150)) * (10 if size > 1 else 1 / size)).astype(np.float32)
    model.intercept_ = np.zeros(40, np.float32)
    scores = X.astype(float) @ model.coef_.T.astype(float)
    assert_allclose(model.predict_proba(X), softmax(scores, axis=1), atol=2e-6)


def test_repeated_sparse_entries_add_up():
    X = scipy.sparse.csr_array(([1.0, 2.0, 4.0, 8.0], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    model = LogisticRegression(C=0.1).fit(X, [0, 1])
    assert_allclose(model.decision_function(X), model.decision_function(np.array([[2, 5], [8, 0]])))


@pytest.mark.parametrize(
    ("categories", "values"),
    [("abc", "abcc"), ("cab", "abcc"), ("abc", "bbbb"), ("ac", "acca"), ("abcz", "abcc"), ("abc", ["a", None, "c"])],
)
def test_a_categorical_is_matched_by_value_whatever_it_lists(categories, values):
    seen = pd.DataFrame({"level": pd.Categorical(["a", "b", "c", "c", None] * 8)})
    model = LogisticRegression(unseen="error").fit(seen, np.arange(40) % 5 % 3 == 0)
    rows = pd.DataFrame({"level": pd.Categorical(list(values) * 50, list(categories))})
    places = [["a", "b", "c", None].index(value) for value in values] * 50
    assert_allclose(model.decision_function(rows), model.intercept_ + model.coef_[0, places])


@pytest.mark.parametrize("k", [3, 9, 24, 48, 49, 70])
def test_any_class_may_be_far_ahead_or_tied(k):
    model = LogisticRegression()
    model.classes_ = np.arange(k)
    model.coef_ = np.eye(k)
    model.intercept_ = np.full(k, -2000.0)
    X = np.vstack([900 * np.eye(k), 900 * (1 - np.eye(k)), np.random.default_rng(k).normal(size=(50, k))])
    assert_allclose(model.predict_proba(X), softmax(X, axis=1), rtol=1e-11, atol=1e-300)
