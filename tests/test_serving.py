"""Records, contributions and exports, beside the predictions for a whole table."""

import collections
import decimal
import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastlogit import LogisticRegression, LogisticRegressionCV
from tests import oracle

N = 300
X, Y, RNG = oracle.draw(N, 3)
NAMES = np.array(["low", "mid", "high"])[oracle.draw_classes(X, 3, RNG)]
FRAME = pd.DataFrame(
    {
        "plan": RNG.choice(np.array(["free", "pro ✓", None]), N),
        "income": np.where(RNG.random(N) < 0.2, np.nan, 1000 * X[:, 0]),
        "grade": pd.Categorical(RNG.choice([3, 1, 2], N), categories=[3, 1, 2]),
        "age": (40 + 10 * X[:, 1]).astype(int),
        "owner": X[:, 2] > 0,
    }
)
RECORD = {"plan": "free", "income": 120.5, "grade": 1, "age": 33, "owner": True}


@pytest.fixture(scope="module", params=[Y, NAMES], ids=["binary", "multinomial"])
def model(request):
    return LogisticRegression(missing="indicator").fit(FRAME, request.param)


def as_json(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))


def in_bulk(model, record):
    """By the reader of columns, which takes the larger tables."""
    return model.predict_proba(pd.DataFrame([record] * 100))[:1]


@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba", "decision_function", "contributions"])
def test_records_give_what_the_table_gives(model, method):
    predict = getattr(model, method)
    expected = predict(FRAME)
    records = as_json(FRAME)
    np.testing.assert_allclose(predict(records), expected, atol=1e-12)
    for row, record in enumerate(records[:20]):
        shuffled = {"id": [1, 2], **dict(reversed(record.items()))}
        for given in shuffled, [record]:
            assert predict(given).shape == expected[:1].shape
            np.testing.assert_allclose(predict(given)[0], expected[row], atol=1e-12)
    assert records == as_json(FRAME)
    np.testing.assert_array_equal(model.predict(records), model.predict(FRAME))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_few_rows_of_a_table(model, convert):
    expected = model.predict_proba(FRAME)
    for rows in [slice(0, 10), *(slice(row, row + 1) for row in range(10))]:
        np.testing.assert_allclose(model.predict_proba(convert(FRAME[rows])), expected[rows], atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        model.predict_proba(convert(FRAME.iloc[:1, ::-1]))


def test_one_row_keeps_its_long_integers():
    frame = pd.DataFrame({"id": pd.Categorical(2**60 + Y), "x": X[:, 0]})
    model = LogisticRegression().fit(frame, Y)
    for table in frame, frame.astype({"id": np.int64}):
        assert [model.predict(table[row : row + 1])[0] for row in range(10)] == Y[:10].tolist()


@pytest.mark.parametrize(
    "change",
    [
        *({"plan": missing, "income": missing} for missing in (None, np.nan, pd.NA)),
        {"age": None, "owner": None, "grade": None},  # which the fit never saw missing
        {"plan": "new", "grade": 9},
        {"grade": 2.0, "income": decimal.Decimal("1.5"), "age": np.int8(3), "owner": np.True_},
    ],
    ids=repr,
)
def test_unusual_values(model, change):
    np.testing.assert_allclose(model.predict_proba(RECORD | change), in_bulk(model, RECORD | change), atol=1e-12)


@pytest.mark.parametrize(
    "given, message",
    [
        ([RECORD, {"plan": "free"}], "Record 1 lacks 'income'"),
        (collections.defaultdict(float), "Record 0 lacks 'plan'"),
        ([], "empty list"),
        (json.dumps(RECORD), "json.loads"),
        ([RECORD, 3], "Record 1 is a int"),
        (RECORD | {"age": "33"}, "'age' holds labels"),
        (RECORD | {"age": [33, 34]}, "'age' holds .* list of records"),
        (RECORD | {"plan": ["free"]}, "'plan' holds .* list of records"),
        (RECORD | {"income": np.inf}, "infinity.*'income'"),
        (RECORD | {"income": 10**400}, "too large.*'income'"),
        (RECORD | {"grade": "1"}, "another type"),
        (RECORD | {"plan": " free"}, "spaces"),
    ],
)
def test_a_bad_record_is_explained(model, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict_proba(given)


def test_records_need_names_and_gaps_need_the_option():
    with pytest.raises(ValueError, match="no names"):
        LogisticRegression().fit(X, Y).predict({"x0": 1, "x1": 2, "x2": 3})
    with pytest.raises(ValueError, match=r"NaN.*'income'"):
        LogisticRegression().fit(FRAME.fillna({"income": 0}), Y).predict(RECORD | {"income": None})
    with pytest.raises(TypeError, match="Make it a table"):
        LogisticRegression().fit(as_json(FRAME), Y)


@pytest.mark.parametrize("kind", [LogisticRegression, LogisticRegressionCV])
def test_a_new_level_can_be_refused(kind):
    strict = kind(missing="indicator", unseen="error").fit(FRAME, Y)
    new = RECORD | {"plan": "team"}
    for given in new, pd.DataFrame([new]), pd.DataFrame([new] * 100):
        with pytest.raises(ValueError, match="'plan' has the level 'team'"):
            strict.predict_proba(given)
    free = strict.decision_function(RECORD) - strict.coef_[0, 0]
    assert strict.set_params(unseen="ignore").decision_function(new) == pytest.approx(free)


def test_contributions_add_up_and_average_zero(model):
    parts = model.contributions(FRAME)
    assert parts.shape[:2] == FRAME.shape
    np.testing.assert_allclose(parts.sum(axis=1) + model.baseline_, model.decision_function(FRAME), atol=1e-12)
    np.testing.assert_allclose(parts.mean(axis=0), 0, atol=1e-12)
    of_age = model.coef_[:, list(model.coef_names_).index("age")]
    np.testing.assert_allclose(parts[:, 3], np.outer(FRAME.age - FRAME.age.mean(), of_age).squeeze(), atol=1e-12)
    new = pd.DataFrame([RECORD | {"plan": "team"}] * 100)
    np.testing.assert_allclose(model.contributions(new).sum(axis=1) + model.baseline_, model.decision_function(new))


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, scipy.sparse.csr_array, np.float32])
@pytest.mark.parametrize("n_rows", [N, 60_000])  # a large fit finds the means in one of its own passes
def test_contributions_of_arrays(convert, n_rows):
    values, y, rng = oracle.draw(n_rows, 5)
    values += 2
    weights = rng.random(n_rows)
    model = LogisticRegression().fit(convert(values), y, weights)
    expected = (values - np.average(values, axis=0, weights=weights)) * model.coef_
    np.testing.assert_allclose(model.contributions(convert(values)), expected, atol=1e-6)


def test_an_unfitted_model_serves_nothing():
    for use in (lambda m: m.contributions(X)), (lambda m: m.to_onnx()), (lambda m: m.predict(RECORD)):
        with pytest.raises(NotFittedError):
            use(LogisticRegression())


def run_onnx(exported, columns):
    """The labels and the probabilities."""
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    feeds = {}
    for each in exported.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
        feeds[each.name] = np.asarray(columns[each.name], dtype).reshape(len(columns[each.name]), -1)
    return session.run(None, feeds)


@pytest.mark.parametrize("dtype, error", [(None, 1e-13), (np.float64, 1e-13), (np.float32, 1e-6)])
def test_onnx_reads_the_raw_columns(model, dtype, error):
    changes = [{"plan": "new", "grade": 9}, {"grade": None, "age": None, "plan": None}]
    for frame in FRAME, pd.DataFrame([RECORD | change for change in changes]):
        labels, probabilities = run_onnx(model.to_onnx(dtype), frame)
        assert probabilities.dtype == (dtype or np.float64)
        np.testing.assert_allclose(probabilities, model.predict_proba(frame), atol=error)
        np.testing.assert_array_equal(labels, model.predict(frame))


@pytest.mark.parametrize("y", [Y == 1, NAMES], ids=["binary", "multinomial"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_of_an_array_with_an_offset(y, dtype):
    values = np.where(X > 1.5, np.nan, X).astype(dtype)
    offset = X[:, ::-1] if y is NAMES else X[:, 0]
    model = LogisticRegression(missing="indicator").fit(values, y, offset=offset)
    labels, probabilities = run_onnx(model.to_onnx(), {"X": values, "offset": offset})
    np.testing.assert_allclose(probabilities, model.predict_proba(values, offset=offset), atol=1e-6)
    assert probabilities.dtype == dtype
    np.testing.assert_array_equal(labels, model.predict(values, offset=offset))


def test_onnx_with_awkward_names_and_levels():
    frame = pd.DataFrame(
        {
            "label": RNG.choice(["None", "nan", ""], N),
            "probabilities": pd.cut(X[:, 0], 3),
            "offset": pd.Categorical(RNG.choice([2**60, 2**60 + 1], N)),
            7: pd.Categorical(X[:, 1] > 0),
        }
    ).rename(columns=str)
    model = LogisticRegression().fit(frame, Y)
    columns = frame.assign(probabilities=frame.probabilities.astype(str))
    np.testing.assert_allclose(run_onnx(model.to_onnx(), columns)[1], model.predict_proba(frame), atol=1e-13)


@pytest.mark.parametrize(
    "change, message", [({"income": np.nan}, "NaN"), ({"age": np.inf}, "infinity"), ({"plan": "new"}, "'plan' needs")]
)
def test_onnx_refuses_what_the_model_refuses(change, message):
    strict = LogisticRegression(unseen="error").fit(FRAME.fillna({"income": 0}), Y)
    with pytest.raises(Exception, match=message):
        run_onnx(strict.to_onnx(), pd.DataFrame([RECORD, RECORD | change]))


@pytest.mark.parametrize("data", [FRAME, FRAME[["income", "age"]], FRAME[["income", "age"]].to_numpy()])
def test_scikit_learn_fills_the_same_gaps(model, data):
    fitted = clone(model).fit(data, model.predict(FRAME))
    np.testing.assert_allclose(fitted.to_sklearn().predict_proba(data), fitted.predict_proba(data), atol=1e-12)


GAP_SPELLINGS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "None": lambda frame: frame.astype(object).where(frame.notna(), None),
    "NA": lambda frame: frame.astype(object).where(frame.notna(), pd.NA),
    "polars": lambda frame: pl.from_pandas(frame.astype({"grade": int})),
}


@pytest.mark.parametrize("spell", GAP_SPELLINGS.values(), ids=GAP_SPELLINGS)
def test_the_scikit_learn_export_knows_every_spelling_of_a_gap(model, spell):
    exported = pickle.loads(pickle.dumps(model.to_sklearn()))
    np.testing.assert_allclose(exported.predict_proba(spell(FRAME)), model.predict_proba(FRAME), atol=1e-12)
    assert "column0__plan_free" in exported[:-1].get_feature_names_out()
    assert b"fastlogit" not in pickle.dumps(exported)


@pytest.mark.parametrize(
    ("request_body", "advice"), [(FRAME.iloc[0], "to_dict"), (json.dumps(RECORD).encode(), "json.loads")]
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_what_is_nearly_a_record_gets_advice(model, request_body, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        model.predict_proba(request_body)


def test_an_offset_is_not_a_name(model):
    with pytest.raises(ValueError, match="not its name"):
        model.predict_proba(FRAME, offset="age")


@pytest.mark.parametrize("n_others", [0, 5000, 12_000])
def test_onnx_refuses_a_known_level_with_other_spaces(n_others):
    levels = ["a b", " padded", "(x|✓\\", *(f"é{number:05}" for number in range(n_others))]
    fitted = LogisticRegression().fit(pd.DataFrame({"plan": levels * 2}), np.arange(2 * len(levels)) % 2)
    session = onnxruntime.InferenceSession(fitted.to_onnx().SerializeToString())
    for level in *levels[:3], "new":
        found = session.run(None, {"plan": np.array([[level]], object)})[1]
        np.testing.assert_allclose(found, fitted.predict_proba({"plan": level}))
    for level in "a b ", "\ta b", "padded ", "(x|✓\\\N{NO-BREAK SPACE}":
        with pytest.raises(Exception, match="needs a level that the fit saw"):
            session.run(None, {"plan": np.array([[level]], object)})


def test_the_scikit_learn_export_says_that_it_lacks_the_offset():
    with pytest.warns(UserWarning, match="offset"):
        LogisticRegression().fit(X, Y, offset=X[:, 0]).to_sklearn()


def test_the_scikit_learn_export_of_an_array_model_takes_none_for_a_gap():
    fitted = LogisticRegression(missing="indicator").fit(FRAME[["income", "age"]].to_numpy(), Y)
    np.testing.assert_allclose(fitted.to_sklearn().predict_proba([[None, 30]]), fitted.predict_proba([[np.nan, 30]]))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_nested_values_in_a_factor_are_refused_by_name(model, convert):
    with pytest.raises(ValueError, match="Column 'plan' holds values such as"):
        model.predict_proba(convert(FRAME.astype({"grade": int}).assign(plan=[["free"]] * N)))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_a_renamed_column_is_refused_by_name(model, convert):
    with pytest.raises(ValueError, match="'years', where the fit had 'age'"):
        model.predict_proba(convert(FRAME.astype({"grade": int}).rename(columns={"age": "years"})))
