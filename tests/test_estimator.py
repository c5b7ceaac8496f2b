"""`LogisticRegression` beside scikit-learn's, and inside its tools."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn
import sklearn.linear_model
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogit import LogisticRegression, LogisticRegressionCV, SeparationWarning
from tests import oracle, storage

X, y, rng = oracle.draw(300, 5)
y3 = oracle.draw_classes(X, 3, rng)


def assert_alike(found, expected, atol):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, atol=atol)


def theirs(**options):
    return sklearn.linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([LogisticRegression(), LogisticRegression(l1_ratio=0.5), LogisticRegressionCV(Cs=3, cv=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("alpha, C", [(4.0, 0.25), (0, np.inf)])
def test_alpha_is_the_inverse_of_C(alpha, C):
    model = LogisticRegression(alpha=alpha, solver="newton-cd").fit(X, y)
    np.testing.assert_array_equal(model.coef_, LogisticRegression(C=C).fit(X, y).coef_)
    assert model.solver_ == "auto"
    with pytest.raises(ValueError, match="not both"):
        LogisticRegression(alpha=alpha, C=C).fit(X, y)


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
def test_real_unscaled_data(load):
    X, y = load(return_X_y=True)
    np.testing.assert_allclose(
        LogisticRegression().fit(X, y).predict_proba(X), theirs().fit(X, y).predict_proba(X), atol=1e-4
    )


@pytest.mark.parametrize("labels", [y, y3], ids=["binary", "multinomial"])
@pytest.mark.parametrize(
    "options", [{}, {"C": np.inf}, {"fit_intercept": False}, {"class_weight": "balanced"}, {"class_weight": {0: 3}}]
)
def test_attributes_and_predictions_are_scikit_learns(labels, options):
    if options.get("class_weight") == "balanced":
        pytest.importorskip("sklearn", "1.7", "Older releases balance the rows, and not their weights.")
    weights = np.arange(300) % 4
    ours, expected = (make(**options).fit(X, labels, weights) for make in (LogisticRegression, theirs))
    for name in "coef_", "intercept_", "classes_":
        assert_alike(getattr(ours, name), getattr(expected, name), atol=1e-6)
    for name in "predict", "predict_proba", "predict_log_proba", "decision_function":
        assert_alike(getattr(ours, name)(X), getattr(expected, name)(X), atol=1e-5)


@pytest.mark.parametrize(
    "classes",
    [
        *([-1, 1], [False, True], [3.0, 7.0], [-(2**62), 2**62], ["no", "yes"], ["a", "b"], [b"x", b"y"]),
        *(np.array(["no", "yes"], object), np.array([5, 9], np.uint8), np.array(["2020", "2021"], "M8[Y]")),
    ],
    ids=str,
)
def test_any_type_of_label(classes):
    classes = np.asarray(classes)
    model, plain = LogisticRegression().fit(X, classes[y]), LogisticRegression().fit(X, y)
    np.testing.assert_array_equal(model.classes_, classes, strict=True)
    np.testing.assert_array_equal(model.predict(X), classes[plain.predict(X)], strict=True)


@pytest.mark.parametrize(
    "hold",
    [
        list,
        pd.Series,
        pd.Categorical,
        lambda v: pd.Series(v, dtype="category"),
        pl.Series,
        pa.array,
        lambda v: pa.chunked_array([v]),
    ],
)
def test_labels_in_any_container(hold):
    model = LogisticRegression().fit(X, hold(np.array(["z", "m", "a"])[y3].tolist()))
    assert list(model.classes_) == ["a", "m", "z"]
    np.testing.assert_allclose(model.coef_[::-1], LogisticRegression().fit(X, y3).coef_, atol=1e-9)


def test_a_text_label_that_is_in_one_row_of_many():
    X, y, _ = oracle.draw(30_000)
    labels = np.array(["no", "yes", "odd"])[np.where(np.arange(30_000) == 17, 2, y)]
    assert list(LogisticRegression().fit(X, labels).classes_) == ["no", "odd", "yes"]


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(["a", "b", None] * 100),
        ["a", "b", None] * 100,
        pl.Series([0, 1, None] * 100),
        pd.Series([0, 1, None] * 100, dtype="Int64"),
        pd.Series([True, False, None] * 100, dtype="boolean"),
    ],
)
def test_a_missing_label_is_refused(labels):
    with pytest.raises(ValueError, match="y contains NaN"):
        LogisticRegression().fit(X, labels)


def test_a_thousand_classes():
    X, _, rng = oracle.draw(6000, 6)
    labels = np.r_[:1000, oracle.draw_classes(X, 1000, rng)[1000:]]
    model = LogisticRegression().fit(X, labels)
    residuals = (labels[:, None] == np.arange(1000)) - model.predict_proba(X)
    np.testing.assert_allclose(residuals.T @ X, model.coef_, atol=1e-2)


@pytest.mark.parametrize("labels", [y, y3], ids=["binary", "multinomial"])
def test_log_probabilities_far_from_the_boundary(labels):
    model, far = LogisticRegression().fit(X, labels), X[:5] * 3000
    scores = model.decision_function(far)
    expected = log_softmax(scores if scores.ndim == 2 else np.column_stack([0 * scores, scores]), axis=1)
    np.testing.assert_allclose(model.predict_log_proba(far), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(
    "spelt, meant",
    [({"penalty": "l1"}, {"l1_ratio": 1}), ({"penalty": None, "C": 0.1}, {"C": np.inf}), ({"solver": "saga"}, {})],
)
def test_scikit_learns_spellings(spelt, meant):
    np.testing.assert_array_equal(
        LogisticRegression(**spelt).fit(X, y).coef_, LogisticRegression(**meant).fit(X, y).coef_
    )


@pytest.mark.parametrize(
    "options", [{"C": 0}, {"C": "1"}, {"l1_ratio": 2}, {"penalty": "ridge"}, {"class_weight": {0: -1}}, {"tol": -1}]
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegression(**options).fit(X, y)


def test_a_failed_fit_keeps_the_last_model():
    model = LogisticRegression().fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((300, 2), np.nan), y3)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("labels", [y, y3], ids=["binary", "multinomial"])
@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV(Cs=2, cv=2)], ids=["plain", "CV"])
def test_weights_that_leave_one_class_predict_that_class(labels, model):
    with pytest.warns(SeparationWarning):
        model.fit(X, labels, sample_weight=labels == 1)
    assert list(model.classes_) == sorted(set(labels))
    assert (model.predict_proba(X)[:, 1] > 0.999).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bags_that_miss_a_rare_class():
    rare = X[:, 0] > 1.8
    bagged = BaggingClassifier(LogisticRegression(), 10, max_samples=20, random_state=0).fit(X, rare)
    assert any(not rare[rows].any() for rows in bagged.estimators_samples_)
    assert bagged.score(X, rare) >= np.mean(~rare)


def test_warm_start():
    model = LogisticRegression(warm_start=True).fit(X, y)
    assert model.n_iter_[0] > 1 and model.fit(X, y).n_iter_[0] == 1
    np.testing.assert_array_equal(model.fit(X[:, :3], y3).coef_, LogisticRegression().fit(X[:, :3], y3).coef_)


def test_verbose(capsys):
    model = LogisticRegression(verbose=2).fit(X, y)
    assert len(capsys.readouterr().out.splitlines()) == len(model.history_) == model.n_iter_[0]
    LogisticRegression(verbose=1).fit(X, y)
    assert f"{model.n_iter_[0]} iterations" in capsys.readouterr().err


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: GridSearchCV(model, {"C": [0.001, 1.0]}, n_jobs=2, scoring="neg_log_loss"),
        lambda model: make_pipeline(SelectFromModel(model), clone(model)),
        CalibratedClassifierCV,
        OneVsRestClassifier,
    ],
    ids=["Pipeline", "GridSearchCV", "SelectFromModel", "CalibratedClassifierCV", "OneVsRestClassifier"],
)
def test_inside_scikit_learns_tools(wrap):
    ours, expected = (pickle.loads(pickle.dumps(wrap(make()).fit(X, y3))) for make in (LogisticRegression, theirs))
    np.testing.assert_allclose(ours.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        models = (
            make().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
            for make in (LogisticRegression, theirs)
        )
        ours, expected = (cross_val_score(model, X, y, params={"sample_weight": 1 + 9 * y}) for model in models)
    np.testing.assert_allclose(ours, expected)


@pytest.mark.parametrize(
    "model", [LogisticRegression(l1_ratio=0.5), LogisticRegression(C=np.inf), LogisticRegressionCV(Cs=2)]
)
@pytest.mark.parametrize(
    "columns", [None, ["score", "age"], slice(None)], ids=["array", "numeric table", "mixed table"]
)
def test_to_sklearn(model, columns):
    frame, _ = storage.mixed_table(300, np.random.default_rng(0))
    data = X if columns is None else frame.loc[:, columns]
    model = clone(model).fit(data, y3)
    plain = model.to_sklearn()
    assert b"fastlogit" not in pickle.dumps(plain)
    np.testing.assert_allclose(plain.predict_proba(data), model.predict_proba(data), atol=1e-12)


def test_float32_coefficients_are_kept_wider_if_rounding_would_show():
    dates = (20_240_115 + 8 * X).astype(np.float32)
    expected = LogisticRegression().fit(dates.astype(float), y).predict_proba(dates)
    np.testing.assert_allclose(LogisticRegression().fit(dates, y).predict_proba(dates), expected, atol=1e-5)
    assert LogisticRegression().fit(X.astype(np.float32), y).coef_.dtype == np.float32


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_a_few_rows_are_predicted_as_among_many(store):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((300, 2000)) * (rng.random((300, 2000)) < 0.01)
    rows[0] = 0
    model = LogisticRegression().fit(rows, np.arange(300) % 3)
    for n in 1, 3:
        np.testing.assert_allclose(model.predict_proba(store(rows[:n])), model.predict_proba(rows)[:n], rtol=1e-13)
    rows[1, 1500] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*column 1500"):
        model.predict(store(rows[:2]))
