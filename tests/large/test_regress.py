"""`regress` on batches, Parquet and Dask gives what it gives in memory."""

import pickle
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import scipy.sparse as sp

import fastlogit
from fastlogit import Batches, SeparationWarning, regress
from tests.large.sources import Counted, batches_of, cut
from tests.oracle import draw


def survey_table(n=1200):
    """Sorted by response and year, with missing values, and a town that only the last rows have."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.standard_normal(n),
            "age": rng.uniform(20, 70, n),
            "town": rng.choice(["Oslo", "Lima", "Pune"], n),
            "plan": pd.Categorical(rng.choice(["pro", "free"], n), ["pro", "unused", "free"]),
            "year": rng.integers(2020, 2024, n),
            "firm": rng.integers(0, 40, n),
            "count": rng.integers(0, 4, n),
            "weight": rng.uniform(0.5, 2, n),
        }
    )
    latent = frame.x + 0.02 * frame.age - 1 + (frame.town == "Oslo") + rng.logistic(size=n)
    frame["y"], frame["share"] = (latent > 0).astype(int), 1 / (1 + np.exp(-latent))
    frame["grade"] = pd.cut(latent, [-np.inf, -0.5, 1, np.inf], labels=["low", "middle", "high"])
    frame["wins"] = rng.binomial(frame["count"], frame.share)
    frame = frame.sort_values(["year", "grade"], ignore_index=True)
    frame.loc[frame.index[-280::7], "town"] = "Bern"
    frame.loc[::50, "x"], frame.loc[7::90, "town"] = np.nan, None
    return frame


FRAME = survey_table()
FORMULA = "y ~ x + age + town + plan"


def tables(frame=FRAME, n_batches=6, kind=lambda part: part):
    return Counted(lambda: [kind(part) for (part,) in cut(frame, n_batches=n_batches)])


def assert_same_result(found, expected):
    for name in "params", "bse":
        pd.testing.assert_frame_equal(
            pd.DataFrame(getattr(found, name)), pd.DataFrame(getattr(expected, name)), rtol=1e-7
        )
    for name in "nobs", "n_dropped", "df_resid", "cov_type", "classes", "aliased", "separated", "converged":
        assert getattr(found, name) == getattr(expected, name)
    for name in "llf", "llnull", "deviance":
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-9)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    FRAME.to_parquet(folder / "one.parquet", row_group_size=100)
    FRAME.to_parquet(folder / "by_year", partition_cols=["year"])
    return folder


@pytest.fixture(autouse=True)
def small_parquet_batches(monkeypatch):
    monkeypatch.setattr("fastlogit.data.sources.parquet._MOST_ROWS", 400)


SOURCES = {
    "pandas": lambda folder: tables(),
    "polars": lambda folder: tables(kind=lambda part: pl.from_pandas(part).cast({"plan": pl.Enum(["pro", "free"])})),
    "arrow": lambda folder: tables(kind=pa.RecordBatch.from_pandas),
    "file": lambda folder: folder / "one.parquet",
    "hive folder": lambda folder: str(folder / "by_year"),
    "dataset": lambda folder: ds.dataset(folder / "one.parquet"),
    "dask": lambda folder: dd.from_pandas(FRAME, npartitions=4),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("cov_type", [None, "HC1"])
def test_every_source(folder, source, cov_type):
    formula = f"{FORMULA} + C(year)"
    assert_same_result(
        regress(formula, SOURCES[source](folder), cov_type=cov_type), regress(formula, FRAME, cov_type=cov_type)
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"cov_type": "HC3"}),
        (FORMULA, {"cluster": "firm", "cov_type": "HC1"}),
        (FORMULA, {"freq_weights": "count", "offset": "weight"}),
        (FORMULA, {"sampling_weights": "weight", "link": "probit", "reference": 1}),
        (FORMULA, {"firth": True}),
        ("wins ~ x * town", {"trials": "count"}),
        ("share ~ 0 + town + age", {}),
        ("grade ~ x + town", {"family": "multinomial", "reference": "middle", "cluster": "town"}),
        ("grade ~ x + C(town, contr.sum)", {"family": "ordinal", "cluster": "firm"}),
        ("I(share > 0.4) ~ x + I(2 * x) + np.log(age)", {}),
        ("y ~ 1", {}),
        ("y ~ center(year) + scale(age) + I(center(x) ** 2) + standardize(weight):plan", {}),
        ("y ~ scale(year, center=False, ddof=0) + center(np.log(age))", {}),
        ("y ~ bs(age, knots=[40], lower_bound=20, upper_bound=70) + poly(x, 2, raw=True)", {}),
    ],
    ids=str,
)
def test_models_and_options(formula, options):
    found, expected = regress(formula, tables(n_batches=9), **options), regress(formula, FRAME, **options)
    assert_same_result(found, expected)
    np.testing.assert_allclose(found.predict(FRAME[-99:]), expected.predict(FRAME[-99:]), rtol=1e-7)


@pytest.mark.parametrize(
    "term",
    [
        "bs(age, df=4)",
        "cr(age, df=3)",
        "poly(age, 2)",
        "lag(age)",
        "I(age - age.mean())",
        "I(year - year.mean())",
        "I(age > age.quantile(0.9))",
        "pd.qcut(age, 3)",
        "center(center(age) ** 2)",
        "C(center(age) > 0)",
    ],
)
def test_a_transform_of_the_whole_column_is_refused_by_name(term):
    by_year = Batches(lambda: (part for _, part in FRAME.groupby("year")))
    with pytest.raises(ValueError, match="whole column") as caught:
        regress(f"y ~ {term}", by_year)
    assert term in str(caught.value)


def test_a_response_of_the_whole_column_is_refused():
    with pytest.raises(ValueError, match="whole column"):
        regress("I(share > share.median()) ~ x", tables())


def test_rows_that_a_transform_leaves_undefined():
    frame = FRAME.sort_values("x")
    with pytest.warns(UserWarning, match=f"NaN in {(frame.x < 0).sum()} of the rows") as caught:
        found, expected = regress("y ~ np.log(x) + plan", tables(frame)), regress("y ~ np.log(x) + plan", frame)
    assert len(caught) == 2
    assert_same_result(found, expected)


def test_chunks_of_a_csv_file_whose_types_differ(tmp_path):
    frame = FRAME.astype({"firm": "Int64"})
    frame.loc[:249, "town"], frame.loc[700, "firm"] = None, None
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    formula = "y ~ town + C(firm % 3)"
    assert_same_result(
        regress(formula, Batches(lambda: pd.read_csv(path, chunksize=200))), regress(formula, pd.read_csv(path))
    )


def test_a_constant_as_an_option():
    assert_same_result(regress("wins ~ x", tables(), trials=5), regress("wins ~ x", FRAME, trials=5))


def test_separation():
    frame = FRAME.assign(y=FRAME.y | (FRAME.town == "Bern"))
    with pytest.warns(SeparationWarning):
        assert_same_result(regress(FORMULA, tables(frame)), regress(FORMULA, frame))


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array, pd.DataFrame])
def test_x_and_y_in_batches(kind):
    X, y, rng = draw(900)
    X[::70, 1], counts = np.nan, rng.integers(0, 3, 900)
    assert_same_result(regress(batches_of(kind(X), y), cov_type="HC0"), regress(kind(X), y, cov_type="HC0"))
    assert_same_result(regress(batches_of(kind(X), y, counts)), regress(kind(X), y, freq_weights=counts))
    found = regress(batches_of(kind(X), y, counts / 3), sampling_weights=True)
    assert_same_result(found, regress(kind(X), y, sampling_weights=counts / 3))


def test_a_table_of_predictors_in_batches():
    X, y = FRAME[["x", "town"]], FRAME.grade.array
    assert_same_result(regress(batches_of(X, y), family="multinomial"), regress(X, y, family="multinomial"))


def test_plain_errors_take_six_reads():
    X, y, _ = draw(100_000, 10)
    result = regress(batches := batches_of(X, y))
    result.summary()
    assert batches.n_reads <= 6
    assert_same_result(result, regress(X, y))


def test_on_a_cluster(client):
    lazy, formula = dd.from_pandas(FRAME, npartitions=3), "y ~ center(age) + x * town"
    found, expected = regress(formula, lazy, cluster=lazy.firm), regress(formula, FRAME, cluster="firm")
    assert_same_result(found, expected)
    np.testing.assert_allclose(found.predict(lazy).compute(), expected.predict(FRAME))
    X, y, rng = draw(900)
    offset = rng.random(900)
    found = regress(da.from_array(X, 400), da.from_array(y, 250), offset=offset, cov_type="HC3")
    assert_same_result(found, regress(X, y, offset=offset, cov_type="HC3"))


@pytest.mark.parametrize("source", ["pandas", "file", "dask"])
def test_what_a_result_can_do(folder, source):
    formula, data = "y ~ x * plan + age + I(age**2) + town", SOURCES[source](folder)
    found, expected = regress(formula, data), regress(formula, FRAME)
    assert str(found.summary()) == str(expected.summary())
    for call in (
        lambda result: result.drop1(),
        lambda result: result.marginal_effects(),
        lambda result: result.compare("age", (30, 50), by=["plan", "town"]),
        lambda result: result.average_predictions({"x": [0, 1]}),
        lambda result: fastlogit.table(result, crude=True),
        lambda result: result.conf_int(method="profile", terms=["x"]),
        lambda result: result.influence(),
        lambda result: result.predict(interval=True),
        lambda result: result.evaluate().confusion_matrix,
    ):
        table = call(found)
        pd.testing.assert_frame_equal(table.compute() if hasattr(table, "dask") else table, call(expected), rtol=1e-5)
    predictions = expected.predict(data)
    assert isinstance(predictions, da.Array if source == "dask" else np.ndarray)
    np.testing.assert_allclose(np.asarray(predictions), expected.predict(FRAME))
    assert repr(expected.evaluate(data)) == repr(expected.evaluate())
    with pytest.raises(ValueError, match="in memory"):
        found.diagnose()


def test_a_pickled_result_leaves_its_data_behind():
    result = regress("y ~ scale(age) + town", tables())
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy.summary()) == str(result.summary())
    np.testing.assert_array_equal(copy.predict(FRAME), result.predict(FRAME))
    with pytest.raises(ValueError, match="pickled"):
        copy.drop1()


def test_parquet_reads_only_the_columns_in_use(tmp_path):
    """The pages of the other column are destroyed."""
    import pyarrow.parquet as pq

    FRAME[["y", "x", "age"]].to_parquet(path := tmp_path / "rows.parquet", use_dictionary=False)
    chunk = pq.read_metadata(path).row_group(0).column(2)
    with path.open("r+b") as file:
        file.seek(chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert_same_result(regress("y ~ x", path), regress("y ~ x", FRAME))
    with pytest.raises(OSError):
        regress("y ~ age", path)


def test_parquet_files_whose_types_differ(tmp_path):
    frame = FRAME[["y", "age"]].assign(age=FRAME.age.where(FRAME.index >= 500, FRAME.age.round()))
    frame[:500].astype(int).to_parquet(tmp_path / "0.parquet", index=True)
    frame[500:].to_parquet(tmp_path / "1.parquet", index=True)
    assert_same_result(regress("y ~ .", tmp_path), regress("y ~ age", frame))


def test_datasets_that_are_filtered_or_in_memory(folder):
    recent = ds.dataset(folder / "by_year", partitioning="hive").filter(ds.field("year") > 2021)
    assert_same_result(regress(FORMULA, ds.dataset(pa.table(FRAME))), regress(FORMULA, FRAME))
    assert_same_result(regress(FORMULA, recent), regress(FORMULA, FRAME[FRAME.year > 2021]))


def test_bad_sources_are_named(folder, tmp_path):
    def one_change():
        return [FRAME.assign(age=FRAME.age + (changing.n_reads > 1))]

    changing, once = Counted(one_change), iter([FRAME])
    reordered = FRAME.assign(grade=FRAME.grade.cat.reorder_categories(["high", "middle", "low"]))
    for formula, data, options, message in [
        (FORMULA, changing, {}, "changed between reads"),
        (FORMULA, Batches(lambda: once), {}, "only once"),
        (FORMULA, Batches(lambda: [FRAME.assign(x=np.nan)]), {}, "no rows to use"),
        (FORMULA, Batches(lambda: [FRAME, FRAME.drop(columns="age")]), {}, "no column named 'age'"),
        (FORMULA, Batches(lambda: [FRAME, FRAME.assign(age="old")]), {}, "'age' holds numbers in one batch"),
        (FORMULA, Batches(lambda: [(FRAME, FRAME.y)]), {}, "holds y"),
        (FORMULA, tables(), {"offset": FRAME.x}, "offset"),
        ("grade ~ x", Batches(lambda: [FRAME, reordered]), {"family": "ordinal"}, "different orders"),
        ("y ~ C(n)", Batches(lambda: [pd.DataFrame({"y": 1, "n": range(7000)})]), {}, "limit"),
        (tables(), None, {}, "lack y"),
        ("y ~ height", folder / "one.parquet", {}, "no column named 'height'"),
        (FORMULA, folder / "one.parquet", {"offset": FRAME.x}, "must name a column"),
        (FORMULA, tmp_path, {}, "no Parquet files"),
    ]:
        with pytest.raises(ValueError, match=message):
            regress(formula, data, **options)
    with pytest.raises(FileNotFoundError):
        regress(FORMULA, tmp_path / "missing.parquet")


def test_a_bar_for_each_read(capsys):
    regress(FORMULA, batches := tables(), verbose=1)
    assert f"read {batches.n_reads}: 100%" in capsys.readouterr().err


def test_parquet_without_pyarrow_says_what_to_install():
    code = "import sys; sys.modules['pyarrow'] = None; import fastlogit; fastlogit.regress('y ~ x', 'rows.parquet')"
    assert "fastlogit[parquet]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
