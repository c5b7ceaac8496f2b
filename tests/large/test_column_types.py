"""A column means the same in batches, Parquet, Arrow and Polars as it does in one pandas frame."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from fastlogit import Batches, LogisticRegression, regress
from tests.large.sources import assert_same_model, batches_of
from tests.large.test_regress import assert_same_result, tables
from tests.oracle import draw

X, Y, RNG = draw(600, 2)
TIMES = pd.Timestamp("2020", tz="America/New_York") + pd.to_timedelta(RNG.integers(0, 72, 600), "h")
FRAME = pd.DataFrame({"y": Y, "x": X[:, 0], "g": RNG.choice(list("abc"), 600), "year": RNG.integers(2020, 2023, 600)})
TIMED = FRAME.assign(t=TIMES, day=TIMES.date, g=FRAME.g.where(FRAME.index != 5))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(t.dt.hour >= 12)",
        "y ~ C(t.dt.day)",
        "y ~ C(day)",
        "y ~ g.map({'a': 3, 'b': 2, 'c': 7})",
        "y ~ I(g > 'a'):x + g",
        "I(g > 'a') ~ x",
    ],
)
def test_times_dates_and_text(formula, tmp_path):
    TIMED.to_parquet(path := tmp_path / "rows.parquet")
    expected = regress(formula, TIMED)
    for data in path, pa.table(TIMED), pl.from_pandas(TIMED):
        assert_same_result(found := regress(formula, data), expected)
        np.testing.assert_allclose(found.predict(TIMED), expected.predict(data), rtol=1e-6)


def test_code_can_take_dates_apart():
    found = regress("y ~ I(day.dt.day)", pl.from_pandas(TIMED))
    np.testing.assert_allclose(found.params, regress("y ~ I(t.dt.day)", TIMED).params)


def test_code_that_shows_a_drifting_type_is_refused():
    with pytest.raises(ValueError, match="'year' is int64 in some batches and float64 in others"):
        regress("y ~ C(year.astype(str))", Batches(lambda: [FRAME, FRAME.astype({"year": float})]))


@pytest.mark.parametrize("values", [[0.5, 1.0, 2.5], [True, False, True], ["01", "02", "1.5"], [2**31, 0, 2**32]])
def test_a_folder_key_keeps_its_type(values, tmp_path):
    frame = FRAME.assign(key=np.resize(values, 600))
    frame.to_parquet(tmp_path, partition_cols=["key"])
    assert_same_result(regress("y ~ x + key", tmp_path), regress("y ~ x + key", frame))


def test_arrow_dictionaries_that_differ_between_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("fastlogit.data.sources.parquet._MOST_ROWS", 100)
    parts = [
        pa.table({"x": X[rows, 0], "y": pa.array([label] * rows.sum()).dictionary_encode()})
        for label, rows in (("yes", Y == 1), ("no", Y == 0))
    ]
    for number, part in enumerate(parts):
        pq.write_table(part, tmp_path / f"{number}.parquet")
    expected = regress("y ~ x", pa.concat_tables(parts))
    for data in Batches(lambda: parts), tmp_path:
        assert_same_result(regress("y ~ x", data), expected)
    assert_same_result(regress(Batches(lambda: [(part.select(["x"]), part["y"]) for part in parts])), expected)


def test_dask_categories_that_leave_the_event_in_doubt():
    frame = FRAME.assign(y=np.where(Y, "yes", "no"))
    lazy = dd.from_map(lambda label: frame[frame.y == label].astype({"y": "category"}), ["yes", "no"])
    with pytest.raises(ValueError, match="reference class is unclear"):
        regress("y ~ x", lazy)
    assert_same_result(regress("y ~ x", lazy, reference="no"), regress("y ~ x", frame))


@pytest.mark.parametrize("term", ["I(tiny - tiny.mean())", "key.map(key.value_counts())"])
def test_subtle_uses_of_other_rows_are_refused(term):
    with pytest.raises(ValueError, match="whole column"):
        regress(f"y ~ {term}", tables(FRAME.assign(tiny=FRAME.x * 1e-14, key=FRAME.index)))


def test_tiny_values_centred_by_hand_are_refused_for_new_rows():
    frame = FRAME.assign(x=FRAME.x * 1e-14)
    with pytest.raises(ValueError, match="other rows"):
        regress("y ~ I(x - x.mean())", frame).predict(frame[:5])


def test_a_named_index_is_no_predictor(tmp_path):
    (frame := FRAME.set_index("year")).to_parquet(tmp_path / "rows.parquet")
    assert_same_result(regress("y ~ .", tmp_path), regress("y ~ .", frame))


def test_files_may_disagree_about_an_unused_column(tmp_path):
    FRAME[:300].to_parquet(tmp_path / "0.parquet")
    FRAME[300:].astype({"year": str}).to_parquet(tmp_path / "1.parquet")
    assert_same_result(regress("y ~ x", tmp_path), regress("y ~ x", FRAME))
    with pytest.raises(ValueError, match=r"disagree.*year"):
        regress("y ~ year", tmp_path)


def test_rows_that_the_whole_columns_mean_leaves_undefined():
    frame, formula = FRAME.sort_values("x"), "y ~ np.sqrt(center(x) + 1)"
    with pytest.warns(UserWarning, match=f"NaN in {(frame.x - frame.x.mean() < -1).sum()} of the rows") as caught:
        assert_same_result(regress(formula, tables(frame)), regress(formula, frame))
    assert len(caught) == 2


def test_dok_batches():
    found = LogisticRegression(tol=1e-8).fit(Batches(lambda: [(sp.dok_array(X), Y)]))
    assert_same_model(found, LogisticRegression(tol=1e-8).fit(X, Y))


def test_a_score_needs_some_weight():
    with pytest.raises(ValueError, match="sum to zero"):
        LogisticRegression().fit(X, Y).score(batches_of(X, Y, np.zeros(600)))


def test_an_iterator_of_chunks_is_pointed_to_batches():
    with pytest.raises(TypeError, match="Batches"):
        regress("y ~ x", iter([FRAME]))
