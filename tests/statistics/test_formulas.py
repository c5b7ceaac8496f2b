"""A formula means what it says. Each is compared with columns that were worked out by hand."""

import pickle

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.interpolate import BSpline

from fastlogit import Batches, plot, regress
from tests.statistics.support import close, people


def patients():
    data = people()
    data["fever"] = data["x"] > 0
    data["cough"] = data["z"] > 0.3
    data["day"] = pd.date_range("2020", periods=len(data), freq="3D")
    return data


def with_gaps():
    """Gaps in every type of column, a stretch with no `z` or `g` at all, and some rows with no response."""
    data = patients().astype({"count": "Int64", "fever": object})
    for first, name in enumerate(["x", "z", "g", "count", "fever", "day", "y"]):
        data.loc[first::11, name] = None
    data.loc[100:199, ["z", "g"]] = None
    return data


def as_matrix(columns):
    return np.column_stack([pd.Series(column).to_numpy(float, na_value=np.nan) for column in columns])


def assert_fits_columns(result, data, *columns):
    expected = regress(as_matrix(columns), data["y"].to_numpy(float))
    close([result.params, result.bse], [expected.params, expected.bse], 1e-6)
    assert (result.nobs, result.n_dropped) == (expected.nobs, expected.n_dropped)


def in_batches(data):
    return Batches(lambda: (data[first : first + 100] for first in range(0, len(data), 100)))


def where_known(values, *inputs):
    return pd.Series(values).astype(float).where(pd.concat(inputs, axis=1).notna().all(axis=1))


def is_high(values):
    return np.digitize(values, [0.2])


def is_first(labels):
    return labels.str.replace("a", "A") == "A"


def filled(values):
    return values.fillna(0)


def previous(values):
    return values.shift(1)


NAMES = [
    "1",
    "0",
    ".",
    "",
    "a b",
    "a",
    "class",
    "None",
    "it's",
    'say "a"',
    "µg",
    "x²",
    "ﬁt",
    "年齢",
    "a:b",
    "(a",
    "b\\",
    "C",
]


@pytest.mark.parametrize("name", NAMES)
def test_any_name_works_in_backticks(name):
    data = people()
    other = f"{name} 2"
    renamed = data[["x", "z", "y"]].rename(columns={"x": name, "z": other})
    for formula in f"y ~ `{name}` + `{other}`", "y ~ .":
        result = regress(formula, renamed)
        assert list(result.params.index) == ["Intercept", name, other]
        assert_fits_columns(result, data, data["x"], data["z"])
    assert_fits_columns(regress(f"y ~ . - `{other}`", renamed), data, data["x"])
    result = pickle.loads(pickle.dumps(regress(f"y ~ I(center(`{other}`) - `{name}`)", renamed)))
    assert_fits_columns(result, data, data["z"] - data["z"].mean() - data["x"])
    close(result.predict(renamed[:5]), result.predict()[:5])
    as_response = data[["x", "y"]].rename(columns={"y": name})
    assert_fits_columns(regress(f"I(`{name}` > 0) ~ .", as_response), data, data["x"])


def test_bare_names_with_dots_keywords_and_other_letters():
    data = people()
    renamed = data[["x", "z", "income", "y"]].set_axis(["Sepal.Length", "lambda", "dose_µg", "y"], axis=1)
    result = regress("y ~ . - lambda - Sepal.Length - dose_µg + np.abs(Sepal.Length) + I(dose_µg.clip(5))", renamed)
    assert_fits_columns(result, data, data["x"].abs(), data["income"].clip(5))


def test_a_level_may_hold_brackets():
    data = people()
    data["band"] = np.where(data["x"] > 0, "[0, 5)", "(-5, 0`")
    assert_fits_columns(regress("y ~ C(band, contr.treatment('[0, 5)'))", data), data, data["x"] <= 0)


def test_a_constraint_tells_a_number_from_a_column():
    result = regress("y ~ .", people()[["y", "x", "z"]].rename(columns={"z": "1"}))
    close(result.wald_test("x = 1").statistic, ((result.params["x"] - 1) / result.bse["x"]) ** 2)
    close(result.wald_test("`1` = 0").p_value, result.pvalues["1"])


ROW_BY_ROW = {
    "I(z.fillna(0)) + I(z.isna())": lambda d: [d.z.fillna(0), d.z.isna()],
    "filled(z)": lambda d: [d.z.fillna(0)],
    "np.nan_to_num(z)": lambda d: [d.z.fillna(0)],
    "np.where(np.isnan(count), 0, count)": lambda d: [d["count"].fillna(0)],
    "I(count.fillna(1.5))": lambda d: [d["count"].astype(float).fillna(1.5)],
    "I(z.fillna(x))": lambda d: [d.z.fillna(d.x)],
    "I(z.apply(lambda v: 0 if pd.isna(v) else v))": lambda d: [d.z.fillna(0)],
    "I(g.fillna('b') == 'b')": lambda d: [d.g.fillna("b") == "b"],
    "I(fever.fillna(False) + cough)": lambda d: [d.fever.astype(float).fillna(0) + d.cough],
    "I(z.fillna(0) > x)": lambda d: [where_known(d.z.fillna(0) > d.x, d.x)],
    "I(x > 0)": lambda d: [where_known(d.x > 0, d.x)],
    "C(x > 0)": lambda d: [where_known(d.x > 0, d.x)],
    "I(~fever)": lambda d: [1 - d.fever.astype(float)],
    "I(g == 'a')": lambda d: [where_known(d.g == "a", d.g)],
    "I(g.isin(['a', 'c']))": lambda d: [where_known(d.g != "b", d.g)],
    "I(g.str[0].str.upper() != 'A')": lambda d: [where_known(d.g != "a", d.g)],
    "I(g.map(lambda text: text.upper() == 'A'))": lambda d: [where_known(d.g == "a", d.g)],
    "I([v > 0 for v in x])": lambda d: [where_known(d.x > 0, d.x)],
    "I(x.astype(int))": lambda d: [np.trunc(d.x)],
    "I(count.astype(str) == '2')": lambda d: [d["count"] == 2],
    "I(day.dt.is_month_start)": lambda d: [where_known(d.day.dt.day == 1, d.day)],
    "is_high(x)": lambda d: [where_known(d.x >= 0.2, d.x)],
    "is_first(g)": lambda d: [where_known(d.g == "a", d.g)],
    "np.where(x > 0, 1, 0)": lambda d: [where_known(d.x > 0, d.x)],
    "np.where(cough, x, 0)": lambda d: [d.x.where(d.cough, 0)],
    "np.select([z.isna(), z > 0], [2, 1], 0)": lambda d: [2 * d.z.isna() + (d.z > 0)],
    "I((x > 0) | (z > 0))": lambda d: [(d.x.astype("Float64") > 0) | (d.z.astype("Float64") > 0)],
    "center(x) + z": lambda d: [d.x - d.x[d.z.notna() & d.y.notna()].mean(), d.z],
    "I(center(x) * center(x)) + np.abs(z)": lambda d: [(d.x - d.x[d.z.notna() & d.y.notna()].mean()) ** 2, d.z.abs()],
    "center(z.fillna(0))": lambda d: [d.z.fillna(0) - d.z.fillna(0)[d.y.notna()].mean()],
}


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize("terms", ROW_BY_ROW)
def test_terms_are_evaluated_before_rows_are_left_out(terms):
    if ".str[0].str" in terms:
        pytest.importorskip("pandas", "3.0", "Older releases lose the type of text that is all missing in a batch.")
    data = with_gaps()
    columns = ROW_BY_ROW[terms](data)
    for held in data, pl.from_pandas(data), in_batches(data):
        result = regress(f"y ~ {terms}", held)
        assert_fits_columns(result, data, *columns)
        close(result.predict(data, "linear"), result.params.iloc[0] + as_matrix(columns) @ result.params[1:], 1e-6)
    pd.testing.assert_frame_equal(data, with_gaps())


def test_gaps_are_filled_alike_in_parquet_and_dask(tmp_path):
    data = with_gaps()
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    formula = "y ~ I(z.fillna(0)) + I(z.isna()) + C(g.fillna('none')) + C(count.fillna(0))"
    formula += " + scale(x) + I(fever + cough)"
    expected = regress(formula, data)
    for held in tmp_path / "rows.parquet", dd.read_parquet(tmp_path / "rows.parquet").repartition(npartitions=4):
        result = regress(formula, held)
        assert result.summary() == expected.summary()
        close(result.marginal_effects(), expected.marginal_effects(), 1e-5)


ACROSS_ROWS = {
    "lag(x)": lambda d: d.x.shift(1),
    "lag(x, k=2)": lambda d: d.x.shift(2),
    "lag(x, -1)": lambda d: d.x.shift(-1),
    "previous(x)": lambda d: d.x.shift(1),
    "I(lag(x) > 0)": lambda d: where_known(d.x.shift(1) > 0, d.x.shift(1)),
    "I(lag(cough) + cough)": lambda d: d.cough.astype(float).shift(1) + d.cough,
    "I(cough.diff())": lambda d: d.cough.astype(float).diff(),
    "I(x.ffill())": lambda d: d.x.ffill(),
    "I(x.fillna(x.mean()))": lambda d: d.x.fillna(d.x.mean()),
    "I(x > np.median(x))": lambda d: where_known(d.x > d.x.median(), d.x),
    "I(x.groupby(h).shift())": lambda d: d.x.groupby(d.h).shift(),
    "I(x.groupby(h).rolling(2).mean())": lambda d: (d.x + d.x.groupby(d.h).shift()) / 2,
    "center(lag(x))": lambda d: d.x.shift(1) - d.x.shift(1)[d.y.notna()].mean(),
}


@pytest.mark.parametrize("term", ACROSS_ROWS)
def test_a_term_that_looks_along_the_rows_sees_them_all(term):
    data = with_gaps()
    result = pickle.loads(pickle.dumps(regress(f"y ~ {term}", data)))
    assert_fits_columns(result, data, ACROSS_ROWS[term](data))
    assert len(result.influence()) == result.nobs
    with pytest.raises(ValueError, match="other rows"):
        result.predict(data)
    with pytest.raises(ValueError, match="whole column"):
        regress(f"y ~ {term}", in_batches(data))


def test_a_response_sees_all_the_rows():
    data = with_gaps()
    assert_fits_columns(regress("I(y.fillna(0)) ~ x", data), data.fillna({"y": 0}), data["x"])
    assert_fits_columns(regress("lag(y, -1) ~ x", data), data.assign(y=data["y"].shift(-1)), data["x"])


def test_a_spline_learns_from_the_rows_used():
    data = with_gaps()
    data["before"] = data["z"].shift(1)
    expected = regress("y ~ bs(x, df=5) + before", data.dropna(subset=["x", "before", "y"]))
    close(regress("y ~ bs(x, df=5) + lag(z)", data).params, expected.params)


def test_a_filled_variable_has_effects_and_a_plot():
    data = with_gaps()
    by_hand = data.assign(known=data["z"].fillna(0), absent=data["z"].isna())
    result = regress("y ~ x + I(z.fillna(0)) + I(z.isna())", data)
    close(result.marginal_effects(), regress("y ~ x + known + absent", by_hand).marginal_effects())
    curved = regress("y ~ I(z.fillna(0)) + I(z.fillna(0)**2)", data)
    slope = (curved.predict(data.assign(z=data["z"] + 1e-6)) - curved.predict(data))[data["y"].notna()].mean() / 1e-6
    close(curved.marginal_effects().loc["z", "estimate"], slope, 1e-4)
    for variable in "x", "z":
        axes = plot.effect(result, variable, ax=Figure().subplots())
        assert np.isfinite(axes.lines[0].get_xydata()).all()


@pytest.mark.parametrize(
    "term, column",
    [
        ("I(fever + cough)", lambda a, b, d: a + b),
        ("I(fever - cough)", lambda a, b, d: a - b),
        ("I(-fever)", lambda a, b, d: -a),
        ("I((x > 0) + (z > 0.3))", lambda a, b, d: a + b),
        ("I(~fever + cough)", lambda a, b, d: 1 - a + b),
        ("I((fever | cough) + (fever & cough))", lambda a, b, d: a + b),
        ("I(fever + cough >= 2)", lambda a, b, d: a * b),
        ("np.add(fever, cough)", lambda a, b, d: a + b),
        ("I(fever.add(cough))", lambda a, b, d: a + b),
        ("I(sum([fever, cough]))", lambda a, b, d: a + b),
        ("np.exp(fever)", lambda a, b, d: np.exp(a)),
        ("np.power(big, 4)", lambda a, b, d: (1e5 * d["site"]) ** 4),
    ],
)
def test_arithmetic_counts_booleans_and_does_not_overflow(term, column):
    data = patients().eval("big = 100000 * site")
    expected = column(1.0 * data["fever"], 1.0 * data["cough"], data)
    for held in data, data.convert_dtypes(), pl.from_pandas(data):
        assert_fits_columns(regress(f"y ~ {term}", held), data, expected)


@pytest.mark.parametrize(
    "formula, message",
    [
        ("y ~ . - G", "no column for 'G'"),
        ("y~.-G", "no column for 'G'"),
        ("y ~ x * g - x:G", "no column for 'G'"),
        ("y ~ . - (z + `no such`)", "no column for 'no such'"),
        ("y ~ x - np.log(G)", "G"),
        ("y ~ . - C(g)", "still have 'g'"),
        ("y ~ x - 2", "constant 2"),
        ("y - x ~ z", "one response"),
        ("y ~ x * x", r"I\(age\*\*2\)"),
        ("y ~ (x)**2", r"I\(age\*\*2\)"),
    ],
)
def test_what_would_silently_do_nothing_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        regress(formula, people()[["y", "x", "z", "g"]])


def test_removing_a_column_that_is_not_in_the_model():
    data = people()[["y", "x", "z", "count"]]
    assert list(regress("y ~ . - z - count - y - 1", data, freq_weights="count").params.index) == ["x"]
    with pytest.warns(UserWarning, match=r"I\(a - b\)"):
        assert_fits_columns(regress("y ~ x - z", data), data, data["x"])


FUNCTIONS = {
    "log(u)": np.log,
    "log10(u)": np.log10,
    "log2(u)": np.log2,
    "exp(u)": np.exp,
    "exp10(u)": lambda u: 10.0**u,
    "exp2(u)": np.exp2,
    "I(u)": lambda u: u,
    "Q('u')": lambda u: u,
    "center(u)": lambda u: u - u.mean(),
    "scale(u)": lambda u: (u - u.mean()) / u.std(ddof=1),
    "scale(u, center=2, scale=4)": lambda u: (u - 2) / 4,
    "standardize(u)": lambda u: (u - u.mean()) / u.std(),
    "standardize(u, rescale=False)": lambda u: u - u.mean(),
    "poly(u, 1)": lambda u: (u - u.mean()) / np.linalg.norm(u - u.mean()),
    "poly(u, 1, raw=True)": lambda u: u,
}


@pytest.mark.parametrize("term", FUNCTIONS)
@pytest.mark.parametrize("column", ["count", "income"])
def test_functions_agree_with_numpy(term, column):
    data = people()
    data["u"] = data[column].clip(upper=5)
    assert_fits_columns(regress(f"y ~ {term}", data), data, FUNCTIONS[term](data["u"].to_numpy(float)))


@pytest.mark.parametrize(
    "terms",
    [
        "0 + C(g, spans_intercept=False) + x",
        "C(g, spans_intercept=False):x + C(h, spans_intercept=True)",
        "0 + C(g, spans_intercept=False) + h",
        "C(g, contrasts=contr.helmert(reverse=False, scale=True)) + C(count, Diff) + C(h, Treatment('yes'))",
        "hashed(site, levels=3, contrasts=contr.sum, spans_intercept=True)",
        "0 + hashed(site, 3, spans_intercept=False)",
        "cc(x, df=3, constraints='center') + cs(z, df=3, constraints='center')",
        "bs(x, knots=[0], degree=2, lower_bound=-1, upper_bound=1, extrapolation='clip')",
    ],
)
def test_formulaic_arguments(terms):
    data = people()
    matrix = formulaic.model_matrix(terms, data)
    result = regress(f"y ~ {terms}", data)
    assert list(result.params.index) == list(matrix.columns)
    close(result.params, regress(np.asarray(matrix, float), data["y"], fit_intercept=False).params)


def test_a_transform_with_unpacked_arguments_remembers_the_training_rows():
    data = with_gaps()
    options = {"degree": 2}  # noqa: F841
    expected = regress("y ~ bs(x, 4, degree=2)", data).predict(data[:9])
    close(regress("y ~ bs(*[x, 4], **options)", data).predict(data[:9]), expected)


def test_a_spline_is_extended_with_a_warning():
    data = people()
    result = regress("y ~ bs(x, df=5)", data)
    knots = np.pad(np.quantile(data["x"], [0, 1 / 3, 2 / 3, 1]), 3, mode="edge")
    curve = BSpline(knots, np.append(0, result.params[1:]), 3)
    new = {"x": [-6, 0, 5]}
    with pytest.warns(UserWarning, match=r"2 of the rows.*bs\(x, df=5\)"):
        close(result.predict(new, "linear"), result.params.iloc[0] + curve(new["x"]))
    with pytest.warns(UserWarning, match="beyond the range"):
        regress("y ~ cr(x, df=3, constraints='center')", data).predict(new)
    extended = regress("y ~ bs(x, df=5, extrapolation='extend')", data)
    close(extended.predict(new, "linear"), result.params.iloc[0] + curve(new["x"]))
    with pytest.raises(ValueError, match="beyond"):
        regress("y ~ bs(x, df=5, extrapolation='raise')", data).predict(new)


@pytest.mark.parametrize(
    "terms, message",
    [
        ("x + (1 | g)", "random effects.*matched="),
        ("x + (x || g)", "random effects"),
        ("x + * g", "Operator"),
        ("x + (g", "matching"),
        ("rcs(x, 4)", r"ns\(x"),
    ],
)
def test_an_unreadable_formula_gets_one_plain_line(terms, message):
    with pytest.raises(ValueError, match=message) as caught:
        regress(f"y ~ {terms}", people())
    assert str(caught.value).isascii()
    assert str(caught.value).isprintable()
