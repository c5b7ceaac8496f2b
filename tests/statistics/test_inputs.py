import decimal
import functools
import pickle
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from fastlogit import regress, regress_by
from tests.statistics.support import FAMILIES, close, people, same_fit


@pytest.mark.parametrize(
    "terms",
    [
        "x + g * h",
        "g:h + x",
        "0 + g + h",
        "0 + x:g + h",
        "g / x + x:z",
        "(x + g + h)^2",
        "x * g * h",
        "bs(x, df=4) * h + cr(z, df=3, constraints='center')",
        "poly(x, 2):g + scale(z) + center(income)",
        "C(g, contr.treatment('b')) * C(count, contr.sum)",
        "C(g, levels=['c', 'a', 'b']) + C(count, contr.poly) + C(h, contr.SAS)",
        "I(x > 0) + {x * z} + np.log(income) + Q('z')",
    ],
)
def test_formulas_give_formulaic_columns(terms):
    data, new = people(), people(30, seed=1).assign(x=np.linspace(-1, 1, 30))
    matrix = formulaic.model_matrix(terms, data)
    result, expected = regress(f"y ~ {terms}", data), regress(np.asarray(matrix, float), data["y"], fit_intercept=False)
    assert list(result.params.index) == list(matrix.columns)
    close([result.params, result.bse], [expected.params, expected.bse])
    restored = pickle.loads(pickle.dumps(result))
    close(restored.predict(new), expected.predict(np.asarray(matrix.model_spec.get_model_matrix(new), float)))


def with_gaps():
    data = people().astype({"count": "Int64", "y": "boolean", "h": object})
    for row, name in enumerate(["x", "g", "count", "y", "h", "income"]):
        data.loc[3 * row, name] = None
    return data


HOLDERS = {
    "pandas": lambda data: data,
    "nullable": lambda data: data.convert_dtypes(),
    "pandas on arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda data: data.astype(object),
    "repeated index": lambda data: data.set_axis(["row"] * len(data)),
    "unused levels": lambda data: data.astype({"g": pd.CategoricalDtype(["_", "a", "b", "z", "c"])}),
    "decimals": lambda data: data.assign(x=data["x"].map(decimal.Decimal, na_action="ignore")),
    "polars": pl.from_pandas,
    "polars enum": lambda data: pl.from_pandas(data).cast({"g": pl.Enum(["_", "a", "b", "c"])}),
    "arrow": pa.Table.from_pandas,
    "arrow in pieces": lambda data: pa.concat_tables([(table := pa.Table.from_pandas(data))[:99], table[99:]]),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_data_as_users_hold_them(holder):
    data, formula = with_gaps(), "y ~ center(x) * g + C(count) + h"
    held = HOLDERS[holder](data)
    result, clean = regress(formula, held), regress(formula, people().drop([0, 3, 6, 9, 12]))
    same_fit(result, clean)
    assert (result.n_dropped, result.nobs) == (5, 395) and "5 left out" in result.summary()
    expected = clean.predict(people())
    expected[[0, 3, 6, 12]] = np.nan
    close([result.predict(), result.predict(held)], [expected, expected])
    close(result.marginal_effects(), clean.marginal_effects())
    close(result.evaluate(held).auc, clean.evaluate().auc)
    pd.testing.assert_frame_equal(data, with_gaps())


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("columns", [["x", "g", "z"], ["x", "count"], ["z"]])
def test_a_table_as_x_is_its_formula(holder, columns):
    data = with_gaps()
    held = HOLDERS[holder](data)
    result = regress(held[columns] if isinstance(held, pd.DataFrame) else held.select(columns), data["y"].array)
    expected = regress("y ~ " + " + ".join(columns), data)
    same_fit(result, expected)
    close(result.predict(held), expected.predict())


@pytest.mark.parametrize(
    "store", [np.asarray, np.ma.masked_invalid, scipy.sparse.csr_array, pd.DataFrame, pl.DataFrame]
)
def test_missing_values_in_a_matrix(store):
    data = people()
    X = data[["x", "z"]].to_numpy(copy=True)
    X[5, 1] = np.nan
    result = regress(store(X), data["y"])
    close(result.params, regress("y ~ x + z", data.drop(5)).params)
    assert result.n_dropped == 1 and list(np.flatnonzero(np.isnan(result.predict()))) == [5]
    assert 5 not in pickle.loads(pickle.dumps(result)).influence().index


@pytest.mark.parametrize(
    "response",
    [
        lambda y: y == 1,
        lambda y: y + 1,
        lambda y: 2.0 * y - 1,
        lambda y: y.map({0: "no", 1: "yes"}),
        lambda y: pd.Categorical.from_codes(y + 1, ["unused", "well", "ill"]),
    ],
)
def test_the_event_is_the_second_class(response):
    data = people()
    same_fit(regress("y ~ x", data.assign(y=response(data["y"]))), regress("y ~ x", data))


def test_a_response_can_be_an_expression():
    data = with_gaps()
    result = regress("I(x > 0) ~ z", data)
    assert result.n_dropped == 1 and result.classes == [False, True]
    same_fit(result, regress("positive ~ z", data[1:].assign(positive=data["x"][1:] > 0)))


def test_ordered_labels_keep_their_order():
    data, names = people(), ["low", "middle", "high"]
    expected = regress("grade ~ x", data, family="ordinal")
    labelled = data.assign(grade=pd.Categorical.from_codes(data["grade"], names, ordered=True))
    for table in labelled, pa.Table.from_pandas(labelled), pl.from_pandas(labelled).cast({"grade": pl.Enum(names)}):
        result = regress("grade ~ x", table, family="ordinal")
        same_fit(result, expected)
        assert list(result.thresholds.index) == ["low|middle", "middle|high"]


def test_a_level_found_only_in_dropped_rows_is_no_reference():
    data = people()
    data.loc[data["g"] == "a", "y"] = np.nan
    result = regress("y ~ g", data)
    assert list(result.params.index) == ["Intercept", "g[T.c]"]
    assert list(np.isnan(result.predict())) == list(data["g"] == "a")


def test_a_dot_leaves_out_the_options_columns():
    result = regress("y ~ .", people()[["y", "x", "g", "count"]], freq_weights="count")
    assert list(result.params.index) == ["Intercept", "x", "g[T.b]", "g[T.c]"]


def test_odd_names_and_the_callers_functions():
    data, cut, C = people().rename(columns={"x": "cost ($)", "z": "scale", "g": "class"}), 20, 1.0  # noqa: F841
    result = regress(
        "y ~ np.abs(`cost ($)`) + scale + scale(site) + class + I(scipy.special.expit(income - cut))", data
    )
    expected = regress("y ~ np.abs(x) + z + site + g + I(1 / (1 + np.exp(20 - income)))", people())
    close(pickle.loads(pickle.dumps(result)).predict(data), expected.predict())


def test_a_transform_that_gives_nan_drops_rows_aloud():
    data = people()
    with pytest.warns(UserWarning, match=r"np.sqrt\(x\)"):
        result = regress("y ~ np.sqrt(x) + g", data)
    same_fit(result, regress("y ~ np.sqrt(x) + g", data[data["x"] > 0]))
    assert result.n_dropped == (data["x"] < 0).sum() == np.isnan(result.predict(data)).sum()


@pytest.mark.parametrize("family, response", FAMILIES)
def test_a_pickled_result_does_everything(family, response):
    result = regress(f"{response} ~ x * g", with_gaps(), family=family, freq_weights="count")
    restored = pickle.loads(pickle.dumps(result))
    assert restored.summary() == result.summary()
    for ask in "drop1", "influence", "marginal_effects":
        assert getattr(restored, ask)().equals(getattr(result, ask)())


def test_new_rows():
    data = people()
    result = regress("y ~ x + C(count)", data, offset="z")
    close(
        result.predict({"x": data["x"][0], "count": float(data["count"][0]), "z": data["z"][0]}), result.predict()[:1]
    )
    assert result.predict(data[:0]).shape == (0,) and np.isnan(result.predict({"x": None, "count": 1, "z": 0})).all()
    assert list(result.predict(data[5:7], interval=True).index) == [5, 6]
    for change, message in ({"count": 9}, r"C\(count\).*9"), ({"x": "text"}, "'x' must hold numbers"):
        with pytest.raises(ValueError, match=message):
            result.predict(data.assign(**change))
    with pytest.raises(ValueError, match="no column named 'z'"):
        result.predict(data[["x", "count"]])
    by_array = regress("y ~ x + C(count)", data, offset=data["z"])
    close(by_array.predict(data, offset=data["z"]), result.predict())
    with pytest.raises(ValueError, match="pass offset="):
        by_array.predict(data)
    with pytest.raises(ValueError, match="other rows"):
        regress("y ~ I(x - x.mean())", data).predict(data[:3])


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ I(x^2)", {}, r"\*\*"),
        ("y ~ I((x + 1)^2)", {}, r"\*\*"),
        ("y ~ x^2", {}, r"\*\*"),
        ("y ~ g * (x + np.abs(x)**2)", {}, r"inside I\(\)"),
        ("y ~ age", {}, "no column named 'age'"),
        ("y ~ np.log(age)", {}, "age"),
        ("y ~ x +", {}, "Cannot read"),
        ("x + z", {}, "response ~ terms"),
        ("y ~ x + (1 | g)", {}, "random effects"),
        ("y + count ~ x", {}, "trials"),
        ("y ~ np.log(count - 1)", {}, r"infinity.*np.log\(count - 1\)"),
        ("y ~ day", {}, "'day' has type"),
        ("y ~ mixed", {}, "'mixed' mixes"),
        ("y ~ C(x > 99)", {}, "only the level"),
        ("y ~ C(x):C(z)", {}, "limit"),
        ("y ~ empty", {}, "no rows"),
        ("I(x > 99) ~ z", {}, "only the class"),
        ("grade ~ x", {}, "multinomial"),
        ("g ~ x", {"family": "ordinal"}, "ordered categorical"),
        ("grade ~ 0 + x", {"family": "ordinal"}, "thresholds"),
        ("grade ~ x", {"family": "multinomial", "link": "probit"}, "only the logit"),
        ("grade ~ x", {"family": "multinomial", "offset": "z"}, "offset cannot"),
        ("grade ~ x", {"family": "ordinal", "trials": "count"}, "trials cannot"),
        ("grade ~ x", {"family": "ordinal", "firth": True}, "firth=True cannot"),
        ("grade ~ x", {"trials": "count"}, "number of trials"),
        ("I(y / 2) ~ x", {"trials": "count"}, "whole numbers"),
        ("I(y / 2) ~ x", {"firth": True}, "fractional"),
        ("y ~ x", {"reference": 7}, "not among"),
        ("y ~ x", {"cov_type": "HC2"}, "cov_type must"),
        ("y ~ x", {"cov_type": "HC3", "cluster": "site"}, "HC3"),
        ("y ~ x", {"cluster": np.zeros(400)}, "2 clusters"),
        ("y ~ x", {"freq_weights": "income"}, "sampling_weights"),
        ("y ~ x", {"sampling_weights": "x"}, "negative"),
        ("y ~ x", {"offset": np.ones(3)}, "400 rows"),
        ("y ~ x", {"offset": people()["z"][::-1]}, "another order"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    data = people().assign(day=pd.date_range("2020", periods=400), mixed=[1, "a"] * 200, empty=np.nan)
    with pytest.raises(ValueError, match=message):
        regress(formula, data, **options)


@pytest.mark.parametrize("call", [regress, functools.partial(regress_by, by="g")])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "x"}, "'weights'.*freq_weights.*trials.*sampling_weights"),
        ({"clusters": "h"}, "Did you mean 'cluster'"),
        ({"C": 1}, "options of regress are family"),
        ({"freq_weights": {"a": 1}}, "freq_weights must hold one value for each row; got an object of type dict"),
    ],
)
def test_a_wrong_option_gets_advice(call, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call("y ~ x", people(), **options)


def test_follow_ups_without_a_sound_answer_are_refused():
    robust = regress("y ~ x", people(), link="probit", cluster="site")
    for ask in robust.drop1, robust.odds_ratios, lambda: robust.conf_int(method="profile"), lambda: robust.conf_int(95):
        with pytest.raises(ValueError, match=r"likelihood|logit link|alpha"):
            ask()


@pytest.mark.parametrize("module, name, extra", [("formulaic", "regress", "stats"), ("matplotlib", "plot", "plot")])
def test_a_missing_extra_says_what_to_install(module, name, extra):
    code = f"import sys; sys.modules[{module!r}] = None; import fastlogit; fastlogit.{name}"
    assert f"fastlogit[{extra}]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
