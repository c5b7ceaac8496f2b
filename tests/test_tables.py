import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import GroupKFold

import fastlogit
from fastlogit import LogisticRegression
from fastlogit.optimize.costs import COSTS
from tests import oracle, storage

rng = np.random.default_rng(5)
FRAME, MATRIX = storage.mixed_table(400, rng)
y = oracle.draw_classes(MATRIX, 2, rng)
EXPECTED = LogisticRegression().fit(MATRIX, y)

FORMS = {
    **storage.FROM_FRAME,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype({"city": object, "score": object, "member": object}),
    "polars in pieces": lambda frame: pl.concat(
        [storage.FROM_FRAME["polars"](frame[:90]), storage.FROM_FRAME["polars"](frame[90:])]
    ),
    "odd index": lambda frame: frame.set_axis(np.arange(len(frame))[::-1] // 2),
}
every_library = pytest.mark.parametrize(
    "convert", [lambda frame: frame, pl.from_pandas, pa.table], ids=["pandas", "polars", "arrow"]
)


@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_its_dummy_matrix(form):
    table = FORMS[form](FRAME)
    model = LogisticRegression().fit(table, y)
    names = ["plan[team]", "plan[free]", "plan[pro]", "age", "score", "city[Lima]", "city[Oslo]", "member", "ratio"]
    assert list(model.coef_names_) == names and list(model.feature_names_in_) == list(FRAME)
    np.testing.assert_allclose(model.coef_, EXPECTED.coef_, atol=1e-6)
    for other in table, FRAME, pl.from_pandas(FRAME):
        np.testing.assert_allclose(model.predict_proba(other), EXPECTED.predict_proba(MATRIX), atol=1e-6)


@every_library
def test_levels_are_matched_by_value(convert):
    frame = FRAME.assign(month=pd.Categorical(np.arange(400) % 12 + 1))
    model = LogisticRegression().fit(frame, y)
    changed = frame.assign(plan=frame["plan"].astype(str), month=frame["month"].astype(int))[5:8]
    for copies in 1, 100:  # a few rows are read value by value
        found = model.decision_function(convert(pd.concat([changed] * copies, ignore_index=True)))
        np.testing.assert_allclose(found[:3], model.decision_function(frame)[5:8], atol=1e-14, rtol=0)


@every_library
def test_an_unseen_level_adds_nothing_under_a_penalty_and_is_refused_without_one(convert):
    new = convert(FRAME[:1].assign(city="Pune"))
    row = MATRIX[:1] * (np.arange(9) != 5) * (np.arange(9) != 6)
    assert LogisticRegression().fit(FRAME, y).decision_function(new) == pytest.approx(EXPECTED.decision_function(row))
    with pytest.raises(ValueError, match=r"'city'.*'Pune'"):
        LogisticRegression(C=np.inf).fit(FRAME, y).predict(new)


def test_without_a_penalty_levels_sum_to_zero_and_an_empty_one_is_unseen():
    frame = FRAME.assign(plan=FRAME["plan"].cat.add_categories("gold"))
    model = LogisticRegression(C=np.inf).fit(frame, y)
    assert (model.coef_[0, :3].sum(), model.coef_[0, 3], model.coef_[0, 6:8].sum()) == pytest.approx(
        (0, 0, 0), abs=1e-12
    )
    full_rank = np.delete(MATRIX, [0, 5], axis=1)
    theta = oracle.newton(full_rank, y)[0]
    np.testing.assert_allclose(model.decision_function(frame), full_rank @ theta[:-1] + theta[-1], atol=1e-5)
    with pytest.raises(ValueError, match="gold"):
        model.predict(frame.assign(plan="gold"))


@every_library
@pytest.mark.parametrize("column, dtype", [("plan", "category"), ("city", "string"), ("city", "object")])
def test_a_missing_level_is_a_level(convert, column, dtype):
    frame = FRAME.astype({column: dtype})
    frame.loc[:16, column] = None
    model = LogisticRegression().fit(convert(frame), y)
    assert f"{column}[missing]" in model.coef_names_
    named = frame.astype({column: object}).fillna({column: "unknown"})
    expected = LogisticRegression().fit(named, y).predict_proba(named)
    np.testing.assert_allclose(model.predict_proba(convert(frame)), expected, atol=1e-5)
    with pytest.raises(ValueError, match=f"'{column}' has a missing value"):
        LogisticRegression(C=np.inf).fit(FRAME, y).predict(convert(frame))


@every_library
@pytest.mark.parametrize("column, dtype", [("score", "f8"), ("age", "Int64"), ("member", "boolean")])
def test_a_missing_number_names_its_column(convert, column, dtype):
    frame = FRAME.astype({column: dtype})
    frame.loc[17, column] = None
    with pytest.raises(ValueError, match=f"Input X contains NaN.*'{column}'"):
        LogisticRegression().fit(convert(frame), y)
    with pytest.raises(ValueError, match=f"Input X contains NaN.*'{column}'"):
        LogisticRegression().fit(FRAME, y).predict(convert(frame))


@every_library
@pytest.mark.parametrize(
    "value", [datetime.datetime(2020, 1, 1), datetime.date(2020, 1, 1), datetime.timedelta(1), [1, 2], {"a": 1}]
)
def test_an_unusable_column_is_named(convert, value):
    with pytest.raises(ValueError, match="'odd'"):
        fastlogit.solve(convert(FRAME.assign(odd=[value] * 400)), y)
    with pytest.raises(ValueError, match="'odd'"):
        fastlogit.regress(convert(FRAME.assign(odd=[value] * 400)), y)


@every_library
def test_decimals_are_numbers(convert):
    frame = FRAME.assign(age=[decimal.Decimal(int(age)) for age in FRAME["age"]])
    assert LogisticRegression().fit(convert(frame), y).coef_[0, 3] == pytest.approx(EXPECTED.coef_[0, 3])


@pytest.mark.parametrize("place", [0, 399])
def test_text_mixed_with_numbers_is_named(place):
    for usual, stray in (1.5, "n/a"), ("yes", 3):
        values = np.full(400, usual, dtype=object)
        values[place] = stray
        with pytest.raises(ValueError, match="'odd'"):
            fastlogit.solve(FRAME.assign(odd=values), y)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda frame: frame[frame.columns[::-1]], "feature names"),
        (lambda frame: frame.drop(columns="age"), "age"),
        (lambda frame: frame.assign(age="old"), "'age' holds labels"),
        (lambda frame: frame[:0], "0 sample"),
    ],
)
def test_a_table_that_does_not_match_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(FRAME, y).predict(change(FRAME))


def test_a_hundred_thousand_levels():
    users = rng.integers(0, 100_000, 300_000)
    labels = rng.logistic(size=len(users)) < rng.standard_normal(100_000)[users]
    frame = pd.DataFrame({"user": pd.Categorical(users, categories=range(100_000))})
    model = LogisticRegression().fit(frame, labels)
    residuals = labels - model.predict_proba(frame)[:, 1]
    np.testing.assert_allclose(np.bincount(users, residuals, 100_000), model.coef_[0], atol=5e-3)


@every_library
def test_levels_of_another_type_are_refused_and_float32_ones_match(convert):
    text = pd.DataFrame({"zip": np.array(["10", "20"])[y]})
    with pytest.raises(ValueError, match=r"'zip' holds \d0, but .* another type"):
        LogisticRegression().fit(text, y).predict(convert(text.astype(int)))
    doses = pd.DataFrame({"dose": np.array([0.1, 0.2])[y]})
    assert LogisticRegression().fit(doses.astype("category"), y).score(convert(doses.astype("f4")), y) == 1


def test_numbered_columns_in_another_order_are_refused():
    frame = pd.DataFrame(MATRIX)
    with pytest.raises(ValueError, match="same order"):
        LogisticRegression().fit(frame, y).predict(frame[frame.columns[::-1]])


def test_a_penalty_factor_with_names_is_matched_by_name():
    frame, factor = FRAME[["score", "age"]], pd.Series({"age": 1e9, "score": 0})
    coef = LogisticRegression(l1_ratio=1, penalty_factor=factor).fit(frame, y).coef_[0]
    assert coef[0] != 0 == coef[1]


@every_library
def test_a_small_table_of_floats(convert):
    frame = pd.DataFrame(MATRIX).add_prefix("x")
    np.testing.assert_allclose(LogisticRegression().fit(convert(frame), y).coef_, EXPECTED.coef_, atol=1e-9)
    frame.loc[3, "x4"] = None
    with pytest.raises(ValueError, match=r"NaN.*'x4'"):
        fastlogit.solve(convert(frame), y)


@pytest.mark.parametrize("largest_matrix", [0, 4096])
def test_a_weak_lasso_on_levels_nested_in_levels(largest_matrix, monkeypatch):
    monkeypatch.setattr(COSTS, "largest_matrix", largest_matrix)
    rng = np.random.default_rng(0)
    city = rng.zipf(1.3, 5000) % 700
    frame = pd.DataFrame({"city": pd.Categorical(city), "region": pd.Categorical(city % 30)})
    labels = rng.logistic(size=5000) < rng.standard_normal(700)[city]
    model = LogisticRegression(l1_ratio=1, C=100, tol=1e-7).fit(frame, labels)
    pull = 100 * (labels - model.predict_proba(frame)[:, 1]) @ pd.get_dummies(frame, dtype=float).to_numpy()
    np.testing.assert_allclose(
        pull, np.where(model.coef_[0] == 0, pull.clip(-1, 1), np.sign(model.coef_[0])), atol=1e-2
    )


def test_polars_names_that_look_like_patterns():
    frame = pl.DataFrame({"^a$": FRAME["city"].tolist(), "*": FRAME["plan"].tolist(), "^.*$": FRAME["age"].to_numpy()})
    assert fastlogit.solve(frame, y, l2=1).names == ["^a$[Lima]", "^a$[Oslo]", "*[free]", "*[pro]", "*[team]", "^.*$"]


def test_a_missing_value_at_prediction_is_not_taken_for_a_label():
    frame = pd.DataFrame({"a": [0.5, 1, 2, 3], "b": [1, 0, 0, 1]})
    model = fastlogit.LogisticRegression().fit(frame, [0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"NaN.*'b'"):
        model.predict(frame[:1].assign(b=pd.NA))
    with pytest.raises(TypeError, match="X is a path"):
        model.fit("rows.parquet", "y")


WIDE_INTEGERS = [getattr(pl, name) for name in ("Int128", "UInt128") if hasattr(pl, name)]
USES_OF_INTEGERS = {
    "labels": lambda table: LogisticRegression().fit(table[["x"]], table["y"]).score(table[["x"]], table["y"]),
    "weights": lambda table: LogisticRegression().fit(table[["x"]], y, table["count"], offset=table["count"]).coef_,
    "folds": lambda table: (
        fastlogit.LogisticRegressionCV(Cs=2, cv=GroupKFold(2)).fit(table[["x"]], table["y"], groups=table["id"]).scores_
    ),
    "solve": lambda table: fastlogit.solve(table[["x"]], table["y"]).coef,
    "groups": lambda table: fastlogit.solve_many(table[["x"]], table["y"], groups=table["count"]).coef,
    "responses": lambda table: fastlogit.solve_many(table[["x"]], table[["y"]]).coef,
    "batches": lambda table: fastlogit.solve(fastlogit.Batches(lambda: [(table[["x"]], table["y"])])).coef,
    "formula": lambda table: fastlogit.regress("y ~ x + C(count) + gaps", table, cluster="id").bse,
    "candidates": lambda table: fastlogit.scan("y ~ x", table, ["count", "gaps"])["estimate"],
}


@pytest.mark.parametrize("kind", WIDE_INTEGERS, ids=str)
@pytest.mark.parametrize("use", USES_OF_INTEGERS.values(), ids=USES_OF_INTEGERS)
def test_128_bit_integers_work_as_any_others(use, kind):
    rows = np.arange(len(y))
    gaps = [None if row % 11 == 0 else row % 5 for row in rows.tolist()]
    table = pl.DataFrame({"y": y, "x": rows % 7, "count": 1 + rows % 3, "gaps": gaps, "id": rows // 4}).cast(pl.Int64)
    np.testing.assert_allclose(use(table.cast(kind)), use(table), rtol=1e-9)


@pytest.mark.parametrize("kind", WIDE_INTEGERS, ids=str)
def test_identifiers_beyond_64_bits_are_never_rounded_together(kind):
    identifiers = pl.Series([2**100 + row % 3 for row in range(len(y))], dtype=kind)
    table = pl.DataFrame({"y": y, "x": np.arange(len(y)) % 7, "id": identifiers})
    assert fastlogit.solve_many(table[["x"]], y, groups=identifiers).groups.tolist() == identifiers[:3].to_list()
    with pytest.raises(ValueError, match="Cast it to text"):
        fastlogit.regress("y ~ x", table, cluster="id")
