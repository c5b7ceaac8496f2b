"""A factor, its order and the event are the same in memory and in a file, whichever library holds or wrote them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastlogit import Batches, LogisticRegression, LogisticRegressionCV, regress
from tests import oracle

RNG = np.random.default_rng(8)
x = RNG.standard_normal(300)
GROUP = np.r_[2, 1, 0, RNG.integers(3, size=297)]  # levels appear in falling order
EVENT = np.r_[True, RNG.logistic(size=299) < x[1:] + GROUP[1:] - 1]  # and the event comes first
FRAME = pd.DataFrame({"x": x, "g": np.array(["a", "b", "c"])[GROUP], "y": np.where(EVENT, "yes", "no")})
DUMMIES = np.column_stack([x, GROUP == 1, GROUP == 2])
EXPECTED = np.roll(oracle.newton(DUMMIES, 1.0 * EVENT)[0], 1)


def assert_expected(data):
    np.testing.assert_allclose(regress("y ~ x + g", data).params, EXPECTED, rtol=1e-6)


def with_levels(levels):
    return FRAME.assign(g=np.array(levels)[GROUP])


def dictionaries(table):
    return pa.table({"x": table["x"], "g": table["g"].dictionary_encode(), "y": table["y"].dictionary_encode()})


def on_arrow(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


POLARS = pl.from_pandas(FRAME)
UNORDERED = POLARS.cast({"g": pl.Categorical, "y": pl.Categorical})
HOLDERS = {
    "Polars categoricals": UNORDERED,
    "those in Arrow": UNORDERED.to_arrow(),
    "dictionaries": dictionaries(pa.table(FRAME)),
    "dictionaries of views": pa.table(UNORDERED),
    "views": pa.table(POLARS),
    "a batch of views": pa.table(POLARS).to_batches()[0],
    "pandas on views": on_arrow(pa.table(POLARS)),
    "pandas on dictionaries": on_arrow(dictionaries(pa.table(FRAME))),
    "pandas on dictionaries of views": on_arrow(pa.table(UNORDERED)),
    "a stored index": pa.Table.from_pandas(FRAME.set_axis(np.sqrt(np.arange(300)))),
}


def predictors(table):
    if isinstance(table, pa.Table | pa.RecordBatch):
        return table.drop_columns(["y"])
    return table[["x", "g"]]


@pytest.mark.parametrize("holder", HOLDERS)
def test_levels_with_no_declared_order_sort(holder):
    table = HOLDERS[holder]
    assert_expected(table)
    assert_expected(Batches(lambda: [table[:1], table[1:120], table[120:]]))
    np.testing.assert_allclose(regress(predictors(table), table["y"]).params, EXPECTED, rtol=1e-6)
    np.testing.assert_allclose(regress("y ~ x + I(g == 'b') + I(g == 'c')", table).params, EXPECTED, rtol=1e-6)


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_estimators_read_the_same_tables(holder):
    table = HOLDERS[holder]
    X = predictors(table)
    batches = Batches(lambda: [(X[rows], table["y"][rows]) for rows in (slice(1), slice(1, 300))])
    for model in LogisticRegression(C=np.inf, tol=1e-9).fit(X, table["y"]), LogisticRegression(C=np.inf).fit(batches):
        assert list(model.coef_names_) == ["x", "g[a]", "g[b]", "g[c]"]
        assert list(model.feature_names_in_) == ["x", "g"]
        np.testing.assert_allclose(model.decision_function(X), EXPECTED[0] + DUMMIES @ EXPECTED[1:], atol=1e-4)


@pytest.mark.parametrize("holder", ["views", "a batch of views"])
def test_a_custom_scorer_gets_rows_of_string_views(holder):
    def scores(X):
        model = LogisticRegressionCV(Cs=[1.0], cv=2, scoring=lambda model, X, y: model.score(X, y))
        return model.fit(X, EVENT).scores_

    np.testing.assert_array_equal(scores(predictors(HOLDERS[holder])), scores(predictors(FRAME)))


WRITERS = {
    "Polars": lambda path: UNORDERED.write_parquet(path, row_group_size=70),
    "Polars through Arrow": lambda path: UNORDERED.write_parquet(path, use_pyarrow=True),
    "Arrow": lambda path: pq.write_table(HOLDERS["dictionaries"], path),
    "Polars, by level": lambda path: UNORDERED.write_parquet(path, partition_by="g"),
    "Polars, by class": lambda path: POLARS.write_parquet(path, partition_by=["y", "g"]),
    "pandas, by class": lambda path: FRAME.to_parquet(path, partition_cols=["y", "g"]),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_gives_the_fit_in_memory(writer, tmp_path):
    WRITERS[writer](tmp_path / "rows")
    assert_expected(tmp_path / "rows")


def test_a_declared_order_survives_a_file(tmp_path):
    levels = {"g": ["low", "unused", "mid", "high"], "y": ["well", "ill"]}
    frame = with_levels(["low", "mid", "high"]).assign(y=np.where(EVENT, "ill", "well"))
    declared = frame.astype({name: pd.CategoricalDtype(own) for name, own in levels.items()})
    enums = pl.from_pandas(frame).cast({name: pl.Enum(own) for name, own in levels.items()})
    declared.to_parquet(tmp_path / "pandas", row_group_size=70)
    exports = []
    if pa.table(enums).field("g").type.ordered:  # older Polars does not tell Arrow that an Enum has an order
        enums.write_parquet(tmp_path / "polars", row_group_size=70)
        enums.write_parquet(tmp_path / "folders", partition_by=["y", "g"])
        exports.append(pa.table(enums))
    batches = Batches(lambda: pq.ParquetFile(tmp_path / "pandas").iter_batches(100))
    for data in declared, enums, pa.table(declared), *exports, batches, *tmp_path.iterdir():
        assert_expected(data)


@pytest.mark.parametrize("levels", [[1, 2, 10], [0.5, 2.0, 10.0]])
def test_a_categorical_of_numbers_stays_a_factor(levels, tmp_path):
    frame = with_levels(levels).astype({"g": "category"})
    frame.to_parquet(tmp_path / "file")
    frame.to_parquet(tmp_path / "folders", partition_cols=["g"])
    table = pq.read_table(tmp_path / "file")
    for data in table, *tmp_path.iterdir():
        assert_expected(data)
    np.testing.assert_allclose(regress(predictors(table), EVENT).params, EXPECTED, rtol=1e-6)
    names = ["x", *(f"g[{level}]" for level in levels)]
    assert list(LogisticRegression().fit(predictors(table), EVENT).coef_names_) == names


def test_an_ordinal_categorical_of_numbers_in_a_file(tmp_path):
    frame = FRAME.assign(g=pd.Categorical(GROUP, ordered=True))
    frame.to_parquet(tmp_path / "rows")
    expected = regress("g ~ x", FRAME.assign(g=GROUP), family="ordinal")
    np.testing.assert_allclose(regress("g ~ x", tmp_path / "rows", family="ordinal").params, expected.params)


def test_intervals_in_arrow_are_levels():
    frame = FRAME.assign(g=pd.cut(GROUP, [-1, 0, 1, 2]))
    assert list(regress("y ~ g", pa.table(frame)).params.index) == ["Intercept", "g[T.(0, 1]]", "g[T.(1, 2]]"]


def write_bare_folders(frame, path):
    pq.write_to_dataset(pa.table(frame).replace_schema_metadata(), path, partition_cols=["g"])


PARTITIONERS = {
    "pandas": lambda frame, path: frame.to_parquet(path, partition_cols=["g"]),
    "pandas, categorical": lambda frame, path: frame.astype({"g": "category"}).to_parquet(path, partition_cols=["g"]),
    "Polars": lambda frame, path: pl.from_pandas(frame).write_parquet(path, partition_by="g"),
    "no record of types": write_bare_folders,
}


@pytest.mark.parametrize("writer", PARTITIONERS)
@pytest.mark.parametrize("levels", [["01", "02", "10"], ["1.1", "1.10", "1.2"], ["a b", "c/d=e", "\xe9%20"]])
def test_a_folder_key_of_text_stays_text(writer, levels, tmp_path):
    frame = with_levels(levels)
    PARTITIONERS[writer](frame, folder := tmp_path / "run=1" / "rows")
    result = regress("y ~ .", folder)
    np.testing.assert_allclose(result.params, EXPECTED, rtol=1e-6)
    np.testing.assert_allclose(result.predict(frame), regress("y ~ .", frame).predict(), rtol=1e-6)


@pytest.mark.parametrize("writer", ["pandas", "Polars"])
@pytest.mark.parametrize(
    "levels",
    [
        ["1", "10", "2"],
        [1.0, 2.0, 7.0],
        [datetime.date(2024, 1, day) for day in (1, 2, 3)],
        list(pd.date_range("2024", periods=3)),
        list(pd.date_range("2024", periods=3, tz="Europe/Oslo")),
    ],
)
def test_a_folder_key_keeps_a_recorded_type(writer, levels, tmp_path):
    frame = FRAME.assign(g=[levels[code] for code in GROUP])
    PARTITIONERS[writer](frame, tmp_path)
    found = regress("y ~ x + C(g)", tmp_path)
    expected = regress("y ~ x + C(g)", frame)
    pd.testing.assert_series_equal(found.params, expected.params, rtol=1e-6)
    np.testing.assert_allclose(found.predict(frame), expected.predict(), rtol=1e-6)


@pytest.mark.parametrize("writer", PARTITIONERS)
def test_a_missing_folder_key(writer, tmp_path):
    PARTITIONERS[writer](pd.concat([FRAME, FRAME[:9].assign(g=np.nan)]).astype({"g": "string"}), tmp_path)
    assert_expected(tmp_path)


def test_a_response_whose_order_is_lost_in_folder_names(tmp_path):
    frame = FRAME.assign(y=pd.Categorical.from_codes(1 * EVENT, ["well", "ill"]))
    frame.to_parquet(tmp_path, partition_cols=["y"])
    with pytest.warns(UserWarning, match="taken to be 'ill'. Pass reference="):
        regress("y ~ x + g", tmp_path)
    np.testing.assert_allclose(regress("y ~ x + g", tmp_path, reference="well").params, EXPECTED, rtol=1e-6)


def test_files_that_each_declare_one_class(tmp_path):
    for number, label in enumerate(["yes", "no"]):
        FRAME[FRAME.y == label].astype({"y": "category"}).to_parquet(tmp_path / f"{number}.parquet")
    assert_expected(tmp_path)
    assert_expected(pq.read_table(tmp_path))


def test_files_from_different_writers(tmp_path):
    FRAME[:100].to_parquet(tmp_path / "0.parquet")
    UNORDERED[100:200].write_parquet(tmp_path / "1.parquet")
    FRAME[200:].astype({"g": "category"}).to_parquet(tmp_path / "2.parquet")
    assert_expected(tmp_path)


def test_files_that_rank_the_levels_differently(tmp_path):
    for number, levels in enumerate(["abc", "cba"]):
        FRAME.assign(g=pd.Categorical(FRAME.g, list(levels), ordered=True)).to_parquet(tmp_path / f"{number}.parquet")
    with pytest.raises(ValueError, match=r"'g'.*different orders"):
        regress("g ~ x", tmp_path, family="ordinal")


@pytest.mark.parametrize("dictionary", [["c", None, "b", "a", "a"], ["c", "c", "b", "a", "a"]])
def test_a_dictionary_may_hold_nulls_and_repeats(dictionary):
    indices = np.where(GROUP == 0, 3 + np.arange(300) % 2, 4 - 2 * GROUP)
    table = pa.table(FRAME).set_column(1, "g", pa.DictionaryArray.from_arrays(indices, dictionary))
    assert_expected(table)
    assert list(LogisticRegression().fit(predictors(table), EVENT).coef_names_) == ["x", "g[a]", "g[b]", "g[c]"]


def test_nan_in_a_pandas_arrow_column_is_missing():
    longer = pd.concat([FRAME, FRAME[:1]], ignore_index=True)
    assert_expected(longer.assign(x=pd.arrays.ArrowExtensionArray(pa.array(np.r_[x, np.nan]))))
