"""Absorbed fixed effects, against fixest 0.14 and against the same model with dummies."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import fastlogit
from fastlogit import SeparationWarning, regress
from tests.statistics.studies import wages
from tests.statistics.support import close, same_fit

# feglm(..., ssc = ssc(K.adj = FALSE, G.df = "conventional")): the estimates, their errors, nobs and logLik.
FIXEST = [
    ("nr + year + job", {}, [0.155939082, 0.891361173, 0.203382071, 0.205909477, 1639, -832.2591]),
    ("nr + market", {}, [0.116280694, 0.957350681, 0.200791466, 0.208535455, 1687, -850.545098]),
    ("nr + year", {"link": "cloglog"}, [0.0287986858, 0.790993236, 0.136832284, 0.151445601, 1687, -866.769871]),
    (
        "nr + year",
        {"link": "probit", "cluster": "nr"},
        [0.0766076195, 0.502390986, 0.139125731, 0.147353663, 1687, -870.316178],
    ),
    ("nr + south:year", {"cluster": "nr"}, [0.174084751, 0.925500402, 0.242491184, 0.264790983, 1687, -860.419535]),
    (
        "nr + year",
        {"sampling_weights": "weight", "offset": "shift", "cluster": "nr"},
        [0.176104208, 0.946798973, 0.252524242, 0.273650934, 1687, -1705.88354],
    ),
    ("nr", {"cluster": ["nr", "year"]}, [-0.0948178904, 0.665047651, 0.231580023, 0.258764557, 1687, -880.485511]),
]


@pytest.mark.parametrize("factors, options, expected", FIXEST)
def test_fixest(factors, options, expected):
    result = regress(f"union ~ married + lwage | {factors}", wages(), **options)
    close([*result.params, *result.bse, result.nobs, result.llf], expected, rtol=1e-6, atol=3e-7)  # as fixest stops


def test_effects_are_those_of_fixest():
    effects = regress("union ~ married + lwage | nr + year + job", wages()).fixed_effects()
    fixef = np.array(
        [0.223272045, 0.0458827467, 0.156477658, 0.0738717623, 0, -0.357660995, -0.728460474, -0.068826198]
    )
    assert list(effects) == ["nr", "year", "job"]
    assert list(effects["year"].index) == list(range(1980, 1988))
    close(effects["year"], fixef - fixef[0], atol=1e-7)
    assert effects["job"].index[0] == "occ1" and effects["job"].iloc[0] == 0


def panel(seed=0, n=900, n_units=80, n_firms=12, strength=1.0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"unit": rng.integers(n_units, size=n), "firm": rng.integers(n_firms, size=n)})
    data["year"] = rng.integers(4, size=n)
    effects = rng.normal(size=n_units)[data["unit"]] + rng.normal(size=n_firms)[data["firm"]]
    data["x"] = rng.normal(size=n) + effects
    data["z"] = rng.normal(size=n)
    data["g"] = rng.choice(list("abc"), n)
    data["count"] = rng.integers(1, 5, n)
    chances = expit(strength * (data["x"] - data["z"] / 2 - effects / 2))
    data["y"] = rng.binomial(1, chances)
    data["successes"] = rng.binomial(data["count"], chances)
    return data


def varying(data, response, factors, trials=1):
    """The rows that remain, by the plain rule."""
    while True:
        shares = data[response] / (data[trials] if isinstance(trials, str) else trials)
        means = [shares.groupby([data[name] for name in term.split(":")]).transform("mean") for term in factors]
        varies = np.logical_and.reduce([(mean > 0) & (mean < 1) for mean in means])
        if varies.all():
            return data
        data = data[varies]


def with_dummies(response, terms, factors, data, **options):
    data = varying(data, response, factors, options.get("trials", 1))
    levels = {f"f{number}": data.groupby(term.split(":")).ngroup() for number, term in enumerate(factors)}
    data = data.assign(**levels)
    return regress(f"{response} ~ {' + '.join(f'C({name})' for name in levels)} + {terms}", data, **options), data


def check_against_dummies(data, terms="x + z + g", factors=("unit", "firm"), response="y", **options):
    result = regress(f"{response} ~ {terms} | {' + '.join(factors)}", data, **options)
    expected, remaining = with_dummies(response, terms, factors, data, **options)
    names = result.params.index
    assert result.converged
    close(result.params, expected.params[names])
    close(result.bse, expected.bse[names])
    close([result.llf, result.nobs, result.df_resid], [expected.llf, expected.nobs, expected.df_resid])
    close(result.predict(remaining), expected.predict(), atol=1e-8)
    return result, expected


@pytest.mark.parametrize(
    "options",
    [
        {"factors": ["unit"], "terms": "x * g + z"},
        {"factors": ["year", "firm:year", "unit"], "cov_type": "HC1"},
        {"freq_weights": "count", "cov_type": "HC0", "link": "probit"},
        {"response": "successes", "trials": "count", "link": "cloglog"},
        {"response": "share", "offset": "z", "terms": "x"},
        {"cluster": "unit", "cov_type": "HC1"},
    ],
)
def test_dummies(options):
    data = panel()
    check_against_dummies(data.assign(share=data["successes"] / data["count"]), **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.assign(x=data["x"] * 1000 + 1.7e9, z=data["z"] * 1e170),
        lambda data: data.assign(x=data["x"].mask(data.index == data["y"].argmax(), 1e9)),
        lambda data: data.assign(firm=data["firm"] + 100 * (data["unit"] % 3)),
        lambda data: panel(strength=5),
    ],
    ids=["far from 1", "outlier", "disconnected", "strong"],
)
def test_hard_panels(change):
    check_against_dummies(change(panel()))


def test_terms_that_the_effects_absorb_are_aliased():
    data = panel()
    data["sex"] = data["unit"] % 2
    data["age"] = np.sqrt(data["unit"]) + np.cos(data["firm"])
    data["twice"] = 2 * data["x"] + np.log1p(data["firm"])
    result, _ = check_against_dummies(data, "sex + x + age + twice + z")
    assert result.aliased == ["sex", "age", "twice"]
    assert "and the absorbed effects" in " ".join(result.summary().split())
    assert result.drop1()["df"].tolist() == [0, 0, 0, 0, 1]  # without x, `twice` takes its place


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("make", ["flag", "1 - flag", "flag + z", "flag + unit + firm", "y + x / 100"])
def test_separated_terms_are_named(make, link):
    data = panel()
    data["flag"] = data["y"] * (data.index % 9 == 0)
    with pytest.warns(SeparationWarning):
        result, expected = check_against_dummies(data.assign(s=data.eval(make)), "s + z", link=link)
    assert "s" in result.separated
    assert result.separated == [name for name in expected.separated if name in ("s", "z")]


@pytest.mark.parametrize("factors", [["unit", "firm"], ["unit", "firm", "year"]])
def test_rows_that_the_factors_separate_together(factors):
    """Every level has both outcomes, but in firms 20 and 21 the two movers' are the opposite of those outside."""
    inside = {"unit": [100, 100, 101, 101, 100, 101], "firm": [20, 21, 20, 21, 0, 1], "y": [0, 1, 1, 0, 1, 1]}
    data = pd.concat([panel(), panel(1, 6).assign(**inside)], ignore_index=True)
    with pytest.warns(SeparationWarning):
        result, _ = check_against_dummies(data, "x + z", factors)
    assert result.separated == []
    assert "predict 2 of the rows perfectly" in result.summary()
    with pytest.warns(SeparationWarning, match="no finite estimate"):
        result.fixed_effects()


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize("seed", range(4))
def test_thinly_linked_panels(seed):
    data = panel(seed, n=420, n_units=80, n_firms=45, strength=0.5)
    data["year"] = np.random.default_rng(seed).integers(30, size=len(data))
    check_against_dummies(data, "x + z", ["unit", "firm", "year"])


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
def test_rows_that_only_three_factors_together_separate():
    """Trade between 22 countries over 4 years. With dummies, the separated rows must also go to their own sides."""
    rng = np.random.default_rng(3)
    i, j, t = np.indices((22, 22, 4)).reshape(3, -1)
    data = pd.DataFrame({"i": i, "j": j, "t": t, "x": rng.normal(size=len(i)), "z": rng.normal(size=len(i))})
    effects = 2.5 * rng.normal(size=(22, 4))[i, t] + 2.5 * rng.normal(size=(22, 4))[j, t]
    effects += rng.normal(size=(22, 22))[i, j]
    data["y"] = (rng.logistic(size=len(i)) < 0.3 * data["x"] - 2 + effects) * 1
    result = regress("y ~ x + z | i:t + j:t + i:j", data)
    expected, remaining = with_dummies("y", "x + z", ["i:t", "j:t", "i:j"], data)
    close([*result.params, *result.bse], [*expected.params[["x", "z"]], *expected.bse[["x", "z"]]])
    close(result.predict(remaining), expected.predict(), atol=1e-7)


def test_levels_that_form_a_long_chain():
    """Each unit sees two firms, so news takes 300 sweeps from end to end, and the direct solver takes over."""
    data = panel(n=7200)
    data["unit"] = data.index // 24
    data["firm"] = data["unit"] + data.index % 2
    data["age"] = np.sqrt(data["unit"]) + np.sin(data["firm"])
    result, _ = check_against_dummies(data, "x + z + age", ["unit", "firm", "year"])
    assert result.aliased == ["age"]


def test_a_long_chain_of_constant_levels_is_left_out_in_one_go():
    """Each link has both outcomes until the one before it is gone."""
    steps = np.arange(200_000)
    chain = pd.DataFrame({"unit": 1000 + steps // 2, "firm": 1000 + (steps + 1) // 2, "y": steps % 2, "x": 0.0})
    same_fit(*(regress("y ~ x | unit + firm", data) for data in (pd.concat([chain, panel()]), panel())))


def test_likelihood_ratios_and_profiles():
    result, expected = check_against_dummies(panel(n=400, n_units=30), factors=["unit", "year"])
    close(result.drop1(), expected.drop1().loc[["x", "z", "g"]])
    close(result.odds_ratios(method="profile"), expected.odds_ratios(method="profile", terms=["x", "z", "g"]), 1e-6)
    close([result.aic, result.bic], [expected.aic, expected.bic])
    effects_alone = regress("y ~ 1 | unit + year", panel(n=400, n_units=30))
    assert effects_alone.params.empty and "Absorbed effects" in effects_alone.summary()
    close(result.llnull, effects_alone.llf)


def test_effects_add_up_to_the_predictions():
    data = panel(n_units=150)
    data["firm"] += 100 * (data["unit"] % 3)
    result = regress("y ~ x + z | firm + unit + g:year", data, offset="count")
    effects = result.fixed_effects()
    cells = effects["g:year"].reindex(pd.MultiIndex.from_frame(data[["g", "year"]])).to_numpy()
    by_row = data["firm"].map(effects["firm"]) + data["unit"].map(effects["unit"]) + cells
    close(result.predict(scale="linear"), data[["x", "z"]] @ result.params + data["count"] + by_row)
    assert np.isnan(result.predict()).sum() == len(data) - result.nobs > 0
    assert (effects["unit"] == 0).sum() == 3  # a reference in each part


def test_rows_without_an_effect_have_no_prediction():
    data = panel()
    result = regress("y ~ x | unit + firm", data.assign(firm=data["firm"] + 100 * (data["unit"] % 2)))
    even, odd = (next(unit for unit in result.fixed_effects()["unit"].index if unit % 2 == rest) for rest in (0, 1))
    assert np.isnan(result.predict({"x": [0, 0], "unit": [even, None], "firm": [3, 3]})).tolist() == [False, True]
    with pytest.warns(UserWarning, match="'unit' were not in the fit, such as 999"):
        assert np.isnan(result.predict({"x": 0, "unit": 999, "firm": 3})).all()
    with pytest.warns(UserWarning, match="no chain of rows"):
        assert np.isnan(result.predict({"x": 0, "unit": odd, "firm": 3})).all()


def test_the_summary_counts_what_was_left_out_and_warns_of_bias():
    men = wages()
    result = regress("union ~ married + lwage | nr + year", men)
    text = " ".join(result.summary().split())
    n_missing = men["lwage"].isna().sum()
    assert result.n_dropped == n_missing
    assert f"1,687 used, {n_missing} left out for missing values, {len(men) - n_missing - 1687:,} in levels" in text
    n_men = len(result.fixed_effects()["nr"])
    assert f"{n_men} of nr, and {545 - n_men} left out; 8 of year" in text
    assert "biased away from zero" in text and "matched='nr'" in text
    assert "biased" not in regress("union ~ married + lwage | year", men).summary()


def test_any_table_order_labels_and_threads_give_the_same_fit(tmp_path):
    data = panel(n=60_000, n_units=9000, n_firms=300)
    formula = "y ~ x + z + g | unit + firm:year"
    result = regress(formula, data, cluster="firm", n_jobs=2)
    assert np.array_equal(result.cov_params(), regress(formula, data, cluster="firm", n_jobs=1).cov_params())
    named = data.assign(unit="u" + data["unit"].astype(str), year=pd.to_datetime(data["year"], unit="D"))
    other = regress(formula, pl.from_pandas(named.sort_values("unit")), cluster="firm")
    same_fit(result, other)
    loaded = pickle.loads(pickle.dumps(other))
    close(loaded.predict(named), result.predict(), atol=1e-8)
    close(loaded.evaluate().auc, result.evaluate(data).auc)
    assert loaded.summary() == other.summary()
    data.to_parquet(tmp_path / "rows.parquet")
    close(result.predict(tmp_path / "rows.parquet"), result.predict())


def test_more_levels_than_the_limit_on_parameters_and_more_clusters_than_fit_at_once(monkeypatch):
    data = panel(n=40_000, n_units=8000)
    result = regress("y ~ x + z | unit", data, cluster="unit")
    assert len(result.fixed_effects()["unit"]) > 6000
    monkeypatch.setattr("fastlogit.statistics.inference.sandwich._MOST_SCORES", 100)
    same_fit(result, regress("y ~ x + z | unit", data, cluster="unit"))


def test_a_dot_leaves_out_the_absorbed_columns_and_factors_keep_their_reference():
    data = panel()[["y", "x", "g", "unit"]]
    for formula in "y ~ . | unit", "y ~ 0 + x + g | C(unit)":
        assert list(regress(formula, data).params.index) == ["x", "g[T.b]", "g[T.c]"]


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ x | unit | firm", {}, "must look like"),
        ("y ~ x | 1", {}, "name the factors"),
        ("y ~ x | unit^year", {}, "write a:b"),
        ("y ~ x | unit[year]", {}, "Slopes cannot be absorbed"),
        ("y ~ x | unit + firm:z", {}, "'z' holds fractions"),
        ("y ~ x | units", {}, "no column named 'units'"),
        ("y ~ x | y", {}, "varies within no level of 'y'"),
        ("y ~ I(x / 0) + z | unit", {}, r"infinity.*I\(x / 0\)"),
        ("g ~ x | unit", {"family": "multinomial"}, "two classes"),
        ("y ~ x | unit", {"firth": True}, "leverage"),
        ("y ~ x | unit", {"cov_type": "HC3"}, "leverage"),
        ("y ~ x | unit", {"matched": "firm"}, "cannot be combined with matched"),
        ("y ~ x | unit", {"strata": "firm"}, "cannot be combined with strata"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        regress(formula, panel(), **options)


def test_batches_are_refused():
    with pytest.raises(ValueError, match="must be in memory"):
        regress("y ~ x | unit", fastlogit.Batches(lambda: iter([panel()])))
