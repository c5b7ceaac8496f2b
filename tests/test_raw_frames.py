"""Gaps, units and offsets, beside scikit-learn's transformers and plain answers."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn
from scipy.special import softmax
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlogit
from fastlogit import Batches, LogisticRegression, LogisticRegressionCV
from tests import oracle, storage
from tests.large.sources import assert_same_model, batches_of

N = 400
X, Y, RNG = oracle.draw(N, 4)
Y3 = oracle.draw_classes(X, 3, RNG)
WEIGHTS = RNG.integers(0, 4, N)
OFFSET = RNG.standard_normal(N)
UNITS = np.array([1e-3, 1.0, 50.0, 1e5])
GAPS = np.where(RNG.random(X.shape) < [0.2, 0, 0.05, 0], np.nan, X + 3)
FRAME = pd.DataFrame(
    {
        "plan": RNG.choice(np.array(["free", "pro", None]), N),
        "income": GAPS[:, 0],
        "age": X[:, 1],
        "children": pd.Series(GAPS[:, 2]).round().astype("Int64"),
        "owner": pd.Series(X[:, 3] > 0, dtype="boolean").mask(RNG.random(N) < 0.1),
    }
)
BOTH_FAMILIES = pytest.mark.parametrize("y", [Y, Y3], ids=["binary", "multinomial"])


def exact(**options):
    return LogisticRegression(tol=1e-9, **options)


def imputed(values):
    return SimpleImputer(add_indicator=True).fit_transform(values)


def assert_same_numbers(found, expected):
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-6)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, atol=1e-6)


@BOTH_FAMILIES
@pytest.mark.parametrize("kind", storage.FROM_MATRIX)
def test_gaps_are_filled_and_flagged(kind, y):
    data = storage.FROM_MATRIX[kind](GAPS)
    model = exact(missing="indicator").fit(data, y)
    expected = exact().fit(imputed(GAPS), y)
    assert_same_numbers(model, expected)
    assert list(model.coef_names_[4:]) == ["x0[missing]", "x2[missing]"]
    assert model.n_features_in_ == 4
    np.testing.assert_allclose(model.predict_proba(data), expected.predict_proba(imputed(GAPS)), atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, storage.in_pieces])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1, "C": 0.2}])
def test_gaps_in_tables(convert, options):
    model = exact(missing="indicator", **options).fit(convert(FRAME), Y)
    numbers = imputed(FRAME.drop(columns="plan").astype(float))
    encoded = np.column_stack([pd.get_dummies(FRAME.plan, dummy_na=True), numbers])
    expected = exact(**options).fit(encoded, Y)
    assert list(model.coef_names_) == [
        *("plan[free]", "plan[pro]", "plan[missing]", "income", "age", "children", "owner"),
        *("income[missing]", "children[missing]", "owner[missing]"),
    ]
    np.testing.assert_allclose(model.predict_proba(convert(FRAME)), expected.predict_proba(encoded), atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, storage.in_pieces])
@pytest.mark.parametrize("dtypes", [["Float64", "Int8", "UInt64", "Float32"], ["Float32"] * 4], ids=["mixed", "single"])
def test_long_columns_with_nulls_are_read_in_place(convert, dtypes):
    values, y, rng = oracle.draw(30_000, 4)
    values = np.abs(10 * values + 50).round().clip(0, 127)
    values[100:][rng.random((29_900, 4)) < 0.1] = np.nan
    table = convert(pd.DataFrame(values).astype(dict(enumerate(dtypes))).rename(columns=str))[3:]
    for options in {}, {"l1_ratio": 1, "standardize": True}:
        model = exact(missing="indicator", **options).fit(table, y[3:])
        expected = exact(missing="indicator", **options).fit(values[3:], y[3:])
        assert model.coef_.dtype == (np.float64 if "Float64" in dtypes else np.float32)
        np.testing.assert_allclose(model.predict_proba(table), expected.predict_proba(values[3:]), atol=1e-6)
        np.testing.assert_allclose(model.contributions(table), expected.contributions(values[3:]), atol=1e-5)
    with pytest.raises(ValueError, match=r"NaN.*column '0' \(and in 3 more"):
        LogisticRegression().fit(table, y[3:])


def test_a_gap_that_the_fit_did_not_see_takes_the_mean():
    model = exact(missing="indicator").fit(X, Y)
    row = np.array([[np.nan, 1.0, 2.0, 3.0]])
    assert model.decision_function(row) == pytest.approx(model.decision_function([[X[:, 0].mean(), 1, 2, 3]]))


def test_options_by_position_may_leave_out_the_indicators():
    short = exact(missing="indicator", penalty_factor=[0, 9, 1, 1], bounds=([None, 0, 0, None], 0.5))
    full = exact(penalty_factor=[0, 9, 1, 1, 1, 1], bounds=([None, 0, 0, None, None, None], 0.5))
    assert_same_numbers(short.fit(GAPS, Y), full.fit(imputed(GAPS), Y))


def test_gaps_are_refused_by_default_and_infinity_always():
    with pytest.raises(ValueError, match=r"column 'income'.*missing='indicator'"):
        LogisticRegression().fit(FRAME, Y)
    with pytest.raises(ValueError, match=r"infinity.*column 'age'"):
        LogisticRegression(missing="indicator").fit(FRAME.assign(age=np.inf), Y)


@pytest.mark.parametrize("value", [np.nan, 0.1])
def test_a_column_with_no_spread_gets_no_coefficient(value):
    column = np.where(np.isnan(GAPS[:, 0]), np.nan, value)
    model = exact(missing="indicator", standardize=True).fit(np.column_stack([X, column]), Y)
    assert model.coef_[0, 4] == pytest.approx(0, abs=1e-8)


def test_weights_count_as_repeated_rows():
    options = {"missing": "indicator", "standardize": True, "C": 0.01}
    repeated = exact(**options).fit(GAPS.repeat(WEIGHTS, axis=0), Y.repeat(WEIGHTS))
    weighted = exact(**options).fit(GAPS, Y, WEIGHTS)
    assert_same_numbers(weighted, repeated)
    assert weighted.baseline_ == pytest.approx(repeated.baseline_)


@pytest.mark.parametrize("data", [GAPS, scipy.sparse.csr_array(GAPS), FRAME], ids=["dense", "sparse", "table"])
def test_batches_give_the_model_of_memory(data):
    options = {"missing": "indicator", "standardize": True, "class_weight": "balanced", "C": 0.05}
    expected = exact(**options).fit(data, Y, WEIGHTS, offset=OFFSET)
    batches = batches_of(data, Y, WEIGHTS, OFFSET)
    model = exact(**options).fit(batches)
    assert_same_model(model, expected)
    np.testing.assert_allclose(model.predict_proba(batches), expected.predict_proba(data, offset=OFFSET), atol=1e-6)
    np.testing.assert_allclose(model.contributions(batches), expected.contributions(data), atol=1e-5)
    assert model.score(batches) == pytest.approx(expected.score(data, Y, WEIGHTS, offset=OFFSET))


def test_a_column_that_is_blank_in_one_batch_may_have_any_type():
    frame = FRAME[["plan", "income", "age"]].copy()
    frame.loc[:99, ["plan", "income"]] = None
    first = frame[:100].assign(plan=np.nan, income=pd.Series([None] * 100, dtype=object))
    model = exact(missing="indicator").fit(Batches(lambda: [(first, Y[:100]), (frame[100:], Y[100:])]))
    assert_same_model(model, exact(missing="indicator").fit(frame, Y))


def test_gaps_and_offsets_in_dask():
    frame = dd.from_pandas(FRAME.assign(y=Y, offset=OFFSET), npartitions=3)
    columns = frame[list(FRAME)]
    model = exact(missing="indicator", standardize=True).fit(columns, frame.y, offset=frame.offset)
    expected = exact(missing="indicator", standardize=True).fit(FRAME, Y, offset=OFFSET)
    assert_same_model(model, expected)
    total = model.contributions(columns).compute().sum(axis=1) + model.baseline_ + OFFSET
    np.testing.assert_allclose(model.decision_function(columns, offset=frame.offset).compute(), total)


@pytest.mark.parametrize(
    "convert",
    [np.asarray, pd.DataFrame, lambda X: pd.DataFrame(X, dtype="Float64"), lambda X: pa.table(pd.DataFrame(X))],
    ids=["array", "pandas", "nullable", "arrow"],
)
def test_gaps_and_scales_cost_no_copy(convert):
    values, y, rng = oracle.draw(100_000, 40)
    values[rng.random(values.shape) < 0.05] = np.nan
    data = convert(values)
    model = LogisticRegression(missing="indicator", standardize=True).fit(data, y)  # compiles
    tracemalloc.start()
    before = pa.total_allocated_bytes()
    held = model._read_training(data, y, None, None)  # so that what Arrow allocates for a fit is still there to count
    model.fit(data, y)
    peak = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert held.columns.n_indicators == 40
    assert peak < values.nbytes / 2


@BOTH_FAMILIES
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("kind", ["rows", "csr"])
def test_standardize_is_a_fit_to_scaled_columns(kind, l1_ratio, y):
    raw = (X + 2) * UNITS
    model = exact(standardize=True, l1_ratio=l1_ratio, C=0.05).fit(storage.FROM_MATRIX[kind](raw), y)
    scaled = make_pipeline(StandardScaler(), exact(l1_ratio=l1_ratio, C=0.05)).fit(raw, y)
    np.testing.assert_allclose(model.coef_ * raw.std(axis=0), scaled[-1].coef_, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(raw), scaled.predict_proba(raw), atol=1e-6)


def test_levels_and_indicators_have_no_units_and_bounds_keep_theirs():
    frame = FRAME[["plan", "income"]].assign(income=1000 * FRAME.income)
    scale = frame.income.fillna(frame.income.mean()).std(ddof=0)
    model = exact(missing="indicator", standardize=True, C=0.1, bounds={"income": (None, 1e-4)}).fit(frame, Y)
    by_hand = exact(missing="indicator", C=0.1, bounds={"income": (None, 1e-4)}, penalty_factor={"income": scale**2})
    assert_same_model(model, by_hand.fit(frame, Y))
    assert model.coef_[0, 3] == 1e-4


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_standardized_path_ignores_units(in_batches):
    data = (batches_of(X * UNITS, Y),) if in_batches else (X * UNITS, Y)
    found = fastlogit.path(*data, Cs=6, standardize=True, tol=1e-8)
    expected = fastlogit.path(X / X.std(axis=0), Y, Cs=6, tol=1e-8)
    np.testing.assert_allclose(found.Cs, expected.Cs, rtol=1e-6)
    np.testing.assert_allclose(found.coefs * UNITS * X.std(axis=0), expected.coefs, atol=1e-6)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc"])
def test_no_fold_learns_from_its_test_rows(scoring):
    options = {"missing": "indicator", "standardize": True}
    Cs = [1.0, 0.003]
    chosen = LogisticRegressionCV(Cs=Cs, cv=KFold(3), scoring=scoring, tol=1e-9, **options).fit(FRAME, Y)
    for place, C in enumerate(Cs):
        expected = cross_val_score(exact(C=C, **options), FRAME, Y, cv=KFold(3), scoring=scoring)
        np.testing.assert_allclose(chosen.scores_[:, 0, place], expected, atol=1e-7)
    assert_same_model(chosen, exact(C=chosen.C_, **options).fit(FRAME, Y))


@pytest.mark.parametrize("family, y, k", [("binomial", Y, 1), ("multinomial", Y3, 3)])
def test_an_offset_is_added_to_the_log_odds(family, y, k):
    offset = np.random.default_rng(1).standard_normal((N, k)).squeeze()
    model = exact().fit(X, y, offset=offset)
    theta, _ = oracle.minimum(lambda t: oracle.objective(t, X, y, family, offset=offset, l2=1.0), np.zeros(5 * k))
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), theta, atol=1e-5)
    eta = (X @ model.coef_.T + model.intercept_).squeeze() + offset
    np.testing.assert_allclose(model.decision_function(X, offset=offset), eta)
    expected = softmax(eta if k > 1 else np.outer(eta, [0, 1]), axis=1)
    np.testing.assert_allclose(model.predict_proba(X, offset=offset), expected)
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), np.log(expected))
    np.testing.assert_array_equal(model.predict(X, offset=offset), expected.argmax(axis=1))
    assert model.score(X, y, offset=offset) == np.mean(expected.argmax(axis=1) == y)


def test_a_forgotten_or_bad_offset_is_reported():
    model = exact().fit(X, Y, offset=OFFSET)
    with pytest.warns(UserWarning, match="fitted with an offset"):
        np.testing.assert_allclose(model.predict_proba(X), model.predict_proba(X, offset=0))
    for bad in OFFSET[1:], np.full(N, np.nan):
        with pytest.raises(ValueError, match="offset"):
            model.predict(X, offset=bad)
    with pytest.raises(ValueError, match="Some batches have an offset"):
        exact().fit(Batches(lambda: [(X, Y, None, OFFSET), (X, Y)]))


@pytest.mark.parametrize("scoring, metric, sign", [("neg_log_loss", log_loss, -1), ("roc_auc", roc_auc_score, 1)])
def test_an_offset_counts_in_the_folds_scores(scoring, metric, sign):
    def score(model, rows):
        return sign * metric(Y[rows], model.predict_proba(X[rows], offset=OFFSET[rows])[:, 1])

    chosen = LogisticRegressionCV(Cs=[0.1], cv=KFold(3), scoring=scoring, tol=1e-9).fit(X, Y, offset=OFFSET)
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        model = exact(C=0.1).fit(X[train], Y[train], offset=OFFSET[train])
        assert chosen.scores_[fold, 0, 0] == pytest.approx(score(model, test))
    assert chosen.score(X, Y, offset=OFFSET) == pytest.approx(score(chosen, slice(None)))


def test_scikit_learn_routes_an_offset():
    expected = LogisticRegressionCV(Cs=[1.0], cv=KFold(3), scoring=None, tol=1e-9).fit(X, Y, offset=OFFSET)
    with sklearn.config_context(enable_metadata_routing=True):
        model = exact().set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(model, X, Y, cv=KFold(3), params={"offset": OFFSET})
        routed = LogisticRegressionCV(Cs=[1.0], cv=KFold(3), scoring=None, tol=1e-9).fit(X, Y, offset=OFFSET)
    np.testing.assert_allclose(scores, expected.scores_.ravel())
    np.testing.assert_allclose(routed.scores_, expected.scores_)
