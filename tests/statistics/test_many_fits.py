"""`regress_by` and `scan`."""

import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import scipy.stats
import statsmodels.api as sm
import statsmodels.formula.api as smf

from fastlogit import ConvergenceWarning, SeparationWarning, Status, regress, regress_by, scan
from fastlogit.statistics.many.figures import log_two_sided
from fastlogit.statistics.many.recipe import Recipe
from tests.statistics.support import close, people

FIGURES = ["estimate", "se", "low", "high", "p_value"]
LINKS = {"logit": sm.families.links.Logit, "probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}


@pytest.fixture
def only_the_loop(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("a fit was made alone")

    monkeypatch.setattr(Recipe, "fit", refuse)


def glm(formula, data, link="logit"):
    return smf.glm(formula, data, family=sm.families.Binomial(LINKS[link]())).fit(tol=1e-14)


def figures_of(result):
    stacked = (each.unstack() if each.ndim == 2 else each for each in (result.params, result.bse, result.pvalues))
    return pd.concat([*stacked, result.conf_int()], axis=1).set_axis(
        ["estimate", "se", "p_value", "low", "high"], axis=1
    )


def assert_as_alone(found, alone):
    """The terms that the fit alone lacks are NaN."""
    expected = figures_of(alone)
    assert expected.index.isin(found.index).all()
    close(found[FIGURES], expected.reindex(found.index)[FIGURES], rtol=2e-6)
    assert (found["nobs"] == alone.nobs).all()


def sites(n=900, count=3):
    data = people(n)
    return data.assign(site=data["site"] % count)


def doses(n, count, seed=1):
    return np.random.default_rng(seed).binomial(2, 0.3, (n, count)).astype(np.int8)


@pytest.mark.parametrize("link", LINKS)
def test_groups_agree_with_statsmodels(link, only_the_loop):
    data = sites()
    data.loc[::13, "x"] = np.nan
    found = regress_by("y ~ x * h + g + np.log(income)", data, by="site", link=link, alpha=0.1)
    assert found.index.names == ["site", "term"]
    assert list(found) == [*FIGURES, "log10_p", "nobs", "status"]
    for site, rows in data.groupby("site"):
        expected = glm("y ~ x * h + g + np.log(income)", rows, link)
        own = found.loc[site].loc[expected.params.index]
        close(own[FIGURES].T, [expected.params, expected.bse, *expected.conf_int(0.1).T.values, expected.pvalues], 1e-5)
        close(own["log10_p"], np.log10(expected.pvalues), 1e-5)
        assert (own["nobs"] == expected.nobs).all() and (own["status"] == Status.CONVERGED).all()


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ 1", {}),
        ("y ~ 0 + g + x", {"offset": "z", "freq_weights": "count"}),
        ("y ~ x", {"trials": "count"}),
        ("h ~ x", {"reference": "yes"}),
        ("y ~ x + g", {"firth": True}),
        ("y ~ x + g", {"cov_type": "HC3"}),
        ("y ~ x", {"cluster": "ward", "sampling_weights": "income"}),
        ("y ~ x + g | ward", {"cluster": ["ward", "batch"]}),
        ("y ~ x + g", {"matched": "ward"}),
        ("y ~ x + g", {"subset": "is_in"}),
        ("y ~ center(x) + bs(z, df=4)", {}),
        ("y ~ I(x - x.mean())", {}),
        ("I(income > income.median()) ~ x", {}),
        ("grade ~ x + g", {"family": "multinomial"}),
        ("grade ~ x + g", {"family": "ordinal"}),
    ],
    ids=str,
)
def test_each_group_is_what_regress_gives(formula, options):
    data = sites().assign(ward=np.arange(900) % 40, batch=np.arange(900) % 23, is_in=np.arange(900) % 7 > 0)
    data.loc[::17, "z"] = np.nan
    found = regress_by(formula, data, by="site", **options)
    for site, rows in data.groupby("site"):
        assert_as_alone(found.loc[site], regress(formula, rows, **options))


@pytest.mark.parametrize("cov_type", [None, "HC1"])
def test_a_level_that_a_group_lacks_is_nan(cov_type):
    data = sites(1600, 4)
    data = data[(data["g"] != data["site"].map({0: "c", 1: "a"})) & ((data["site"] != 2) | (data["g"] == "a"))]
    with pytest.warns(UserWarning, match="1 of the groups have no row where 'g' is 'a'"):
        found = regress_by("y ~ x * g", data, by="site", cov_type=cov_type)
    for site, rows in data.groupby("site"):
        assert_as_alone(found.loc[site], regress("y ~ x" if site == 2 else "y ~ x * g", rows, cov_type=cov_type))
    assert (found["status"] == Status.CONVERGED).all()


def test_groups_of_a_survey_are_subpopulations():
    data = people(600)
    design = {"strata": "h", "cluster": np.arange(600) % 150, "sampling_weights": "income"}
    found = regress_by("y ~ x", data, by="g", **design)
    assert_as_alone(found.loc["b"], regress("y ~ x", data, subset=data["g"] == "b", **design))


def test_scan_with_absorbed_effects():
    data = people()
    found = scan("y ~ x | site", data, "z", test="lr")
    small, large = glm("y ~ x + C(site)", data), glm("y ~ x + z + C(site)", data)
    expected = large.params["z"], large.bse["z"], scipy.stats.chi2.sf(2 * (large.llf - small.llf), 1)
    close(found.loc["z", ["estimate", "se", "p_value"]], expected, 1e-5)


def test_a_bad_group_spoils_no_other():
    data = sites(1500, 5)
    data.loc[data["site"] == 0, "y"] = 1
    data.loc[(data["site"] == 1) & (data["g"] == "c"), "y"] = 0
    data.loc[data["site"] == 2, "x"] = np.nan
    data.loc[(data["site"] == 3).idxmax(), "x"] = np.inf
    with pytest.warns(ConvergenceWarning, match="4 of 5 fits .*first to fail was group 2: .*no rows") as caught:
        found = regress_by("y ~ x + g", data, by="site")
    assert len(caught) == 1
    statuses = found["status"].xs("x", level="term")
    assert [each.name for each in statuses] == ["SEPARATED", "SEPARATED", "FAILED", "FAILED", "CONVERGED"]
    assert found.loc[[0, 2, 3], "estimate"].isna().all()
    assert found.loc[(1, "g[T.c]"), "estimate"] == -np.inf
    close(found.loc[(1, "x"), "estimate"], glm("y ~ x + g", data.query("site == 1 and g != 'c'")).params["x"])
    assert_as_alone(found.loc[4], regress("y ~ x + g", data[data["site"] == 4]))


@pytest.mark.parametrize("store", [pd.DataFrame, pl.from_pandas, pa.table])
def test_groups_from_several_columns_with_gaps(store):
    data = people(1200)[["y", "x", "g", "h"]].rename(columns={"g": "my group"})
    data.loc[::7, "h"] = None
    found = regress_by("y ~ .", store(data), by=["my group", "h"])
    assert found.index.names == ["my group", "h", "term"]
    assert found.index.droplevel("term").unique().tolist() == [(g, h) for g in "abc" for h in ("no", "yes")]
    for labels, rows in data.groupby(["my group", "h"]):
        close(found.loc[labels, "estimate"], glm("y ~ x", rows).params)


def test_groups_keep_a_declared_order_and_formulas_see_the_callers_names():
    def double(values):
        return 2 * values

    data = people().astype({"g": pd.CategoricalDtype(["c", "unused", "a", "b"])})
    found = regress_by("y ~ double(x)", data, by="g")["estimate"].xs("double(x)", level="term")
    assert found.index.tolist() == ["c", "a", "b"]
    close(2 * found["a"], glm("y ~ x", data[data["g"] == "a"]).params["x"])


@pytest.mark.parametrize("link", LINKS)
def test_scan_agrees_with_statsmodels(link, only_the_loop):
    data = people(3000)
    data.loc[::19, "z"] = np.nan
    candidates = doses(3000, 5).astype(float)
    candidates[:, 1] += 0.4 * data["y"]
    candidates[:, 2] = 1e4 + data["x"] + 0.01 * candidates[:, 2]
    candidates[::50, 3] = candidates[:2000, 4] = np.nan
    found = {test: scan("y ~ x + z + g", data, candidates, test, link=link) for test in ("wald", "lr", "score")}
    for j, dose in enumerate(candidates.T):
        rows = data.assign(dose=dose - np.nanmean(dose)).dropna()
        small, large = glm("y ~ x + z + g", rows, link), glm("y ~ x + z + g + dose", rows, link)
        score = small.score_test(rows[["dose"]].to_numpy(), observed=False)
        p_values = large.pvalues["dose"], scipy.stats.chi2.sf(2 * (large.llf - small.llf), 1), np.ravel(score[1])[0]
        for table, p_value in zip(found.values(), p_values):
            expected = large.params["dose"], large.bse["dose"], p_value, len(rows)
            close(table.loc[j, ["estimate", "se", "p_value", "nobs"]], expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ 1", {}),
        ("y ~ 0 + x", {}),
        ("y ~ x + I(2 * x) + g:z", {"offset": "z", "freq_weights": "count"}),
        ("y ~ x + g:z", {"cov_type": "HC1"}),
        ("y ~ x", {"trials": "count"}),
        ("y ~ x", {"cluster": "site"}),
        ("y ~ x", {"strata": "g", "sampling_weights": "income"}),
        ("y ~ x + g", {"matched": "site"}),
        ("y ~ x + g", {"firth": True}),
        ("grade ~ x + g", {"family": "ordinal"}),
    ],
    ids=str,
)
def test_each_candidate_is_what_regress_gives(formula, options):
    data = people()
    candidates = np.where(np.arange(400)[:, None] < [0, 50], np.nan, doses(400, 2))
    found = scan(formula, data, candidates, **options)
    for j, dose in enumerate(candidates.T):
        alone = regress(f"{formula} + dose", data.assign(dose=dose), **options)
        close(found.loc[j, FIGURES], figures_of(alone).loc["dose", FIGURES], rtol=1e-5)
        assert found.loc[j, "nobs"] == alone.nobs


def test_candidates_in_any_storage(tmp_path):
    data = people()
    data.loc[::9, "x"] = np.nan
    marked = doses(400, 40)
    marked[::6, 2] = -127
    gaps = np.where(marked < 0, np.nan, marked)
    np.save(tmp_path / "doses.npy", marked)
    frame = pd.DataFrame(gaps).add_prefix("v ")
    expected = scan("y ~ x", data, gaps)
    stored = [
        np.load(tmp_path / "doses.npy", mmap_mode="r"),
        np.asfortranarray(marked),
        marked[::-1].copy()[::-1],
        np.ma.masked_less(marked, 0),
        gaps.astype(np.float16),
        gaps.astype(">f4"),
        gaps.tolist(),
        *(kind(gaps) for kind in (scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array)),
        *(kind(frame.astype("Int8")) for kind in (pd.DataFrame, pl.from_pandas, pa.table)),
    ]
    for candidates in stored:
        close(scan("y ~ x", data, candidates, missing=-127).iloc[:, :7], expected.iloc[:, :7], rtol=1e-12)
    by_name = scan("y ~ .", pl.from_pandas(data[["y", "x"]].join(frame)), list(frame))
    close(by_name.iloc[:, :7], expected.iloc[:, :7], rtol=1e-12)
    assert by_name.index.tolist() == list(frame)
    close(scan("y ~ x", data, gaps[:, :3] * 1e200)["p_value"], expected["p_value"][:3], rtol=1e-5)
    assert scan("y ~ x", data, gaps, n_jobs=1).equals(expected)


def test_awkward_candidates_spoil_no_other():
    data = people()
    is_early = np.arange(400) < 12
    data = data.assign(
        constant=np.where(is_early, np.nan, 0.1),
        copy=3 * data["x"] + (data["g"] == "b"),
        rare=is_early & (data["y"] == 0),
        in_cases=data["z"].where(data["y"] == 1),
        empty=np.nan,
        infinite=np.where(is_early, np.inf, 1),
    )
    names = ["constant", "copy", "rare", "in_cases", "empty", "infinite", "z"]
    with pytest.warns(ConvergenceWarning, match="4 of 7 fits .*candidate 'empty'"):
        found = scan("y ~ x + g", data, names, test="lr")
    assert [each.value for each in found["status"]] == ["aliased"] * 2 + ["separated"] * 2 + ["failed"] * 2 + [
        "converged"
    ]
    close(found["estimate"], [np.nan, np.nan, -np.inf, np.nan, np.nan, np.nan, glm("y ~ x + g + z", data).params["z"]])
    assert found["nobs"].tolist() == [388, 400, 400, data["y"].sum(), 0, 400, 400]
    limit = glm("y ~ x + g", data[~data["rare"]])
    close(found.loc["rare", "p_value"], scipy.stats.chi2.sf(2 * (limit.llf - glm("y ~ x + g", data).llf), 1), 1e-6)


def test_the_score_test_and_firths_fit_survive_separation():
    data = people().assign(rare=lambda rows: 1.0 * ((rows.index < 12) & (rows["y"] == 1)))
    with pytest.warns(SeparationWarning, match="1 of 2 fits"):
        scored = scan("y ~ x", data, ["rare", "z"], test="score")
    close(scored.loc["rare", "p_value"], np.ravel(glm("y ~ x", data).score_test(data[["rare"]].to_numpy())[1])[0], 1e-6)
    found = scan("y ~ x", data, ["rare", "z"], test="lr", firth="separated")
    alone = regress("y ~ x + rare", data, firth=True)
    assert found["firth"].tolist() == [True, False]
    close(found["estimate"], [alone.params["rare"], glm("y ~ x + z", data).params["z"]], 1e-6)
    close(found.loc["rare", "p_value"], alone.drop1().loc["rare", "p_value"], 1e-6)


def test_a_model_that_is_separated_already(only_the_loop):
    data = people()
    data.loc[data["g"] == "a", "y"] = 0
    with pytest.warns(SeparationWarning, match="without candidates"):
        found = scan("y ~ x + g", data, "z")
    expected = glm("y ~ x + g + z", data[data["g"] != "a"])
    close(found.loc["z", ["estimate", "se", "nobs"]], [expected.params["z"], expected.bse["z"], 400], 1e-6)


@pytest.mark.parametrize("test", ["wald", "lr", "score"])
def test_log10_p_far_below_underflow(test):
    """A two-by-two table, for which each statistic has a closed form."""
    table = {"y": [0, 1, 0, 1], "flag": [0, 0, 1, 1], "count": [30_000, 10_000, 10_000, 30_000]}
    statistic = {
        "wald": np.log(9) ** 2 / (2 / 30_000 + 2 / 10_000),
        "lr": 4 * (30_000 * np.log(1.5) + 10_000 * np.log(0.5)),
        "score": 4 * 10_000**2 / 20_000,
    }[test]
    found = scan("y ~ 1", table, "flag", test, freq_weights="count")
    close(found["log10_p"], float(mpmath.log10(mpmath.erfc(mpmath.sqrt(statistic / 2)))), 1e-7)


@pytest.mark.parametrize("t, df", [(0, 9), (2.5, 9), (1e80, 5), (200, 300), (45, 5000)])
def test_log_p_of_t(t, df):
    expected = mpmath.log(mpmath.betainc(df / 2, 0.5, 0, df / (df + mpmath.mpf(t) ** 2), regularized=True))
    close(log_two_sided(np.array(float(t)), df), float(expected), 1e-10)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
def test_candidates_are_never_copied_whole(store, capsys):
    data = people(4000)
    candidates = store((doses(4000, 2000) == 2).view(np.int8))
    scan("y ~ x", data, candidates[:, :2], verbose=1)
    assert "2/2" in capsys.readouterr().err
    tracemalloc.start()
    scan("y ~ x", data, candidates, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 2000 / 2


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda data: regress_by("y ~ x", data, by="sight"), "no column named 'sight'"),
        (lambda data: regress_by("y ~ x", data, by=data["site"]), "by must be a column's name"),
        (lambda data: regress_by("y ~ x", data, by="g", lnik="probit"), "lnik"),
        (lambda data: regress_by("y ~ x", data, by="g", alpha=5), "alpha must lie"),
        (lambda data: regress_by("y ~ x", data, by="g", cluster="g"), "None of the fits.*2 clusters"),
        (lambda data: regress_by(data, "y ~ x", by="g"), "must be a formula"),
        (lambda data: scan("y ~ x", data, np.ones((3, 400))), "Transpose"),
        (lambda data: scan("y ~ x", data, []), "no candidates"),
        (lambda data: scan("y ~ x", data, ["z", "g"]), "'g' has type"),
        (lambda data: scan("y ~ x", data, data[["z"]][::-1]), "another order"),
        (lambda data: scan("y ~ x", data, "z", test="t"), "test must be"),
        (lambda data: scan("y ~ x", data, "z", firth="always"), "firth must be"),
        (lambda data: scan("y ~ x", data, "z", firth="separated", link="probit"), "cannot be combined"),
        (lambda data: scan("y ~ x", data, "z", test="lr", cluster="site"), "rests on the likelihood"),
        (lambda data: scan("grade ~ x", data, "z", family="multinomial"), "one estimate"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(people())


@pytest.mark.parametrize("link", LINKS)
def test_a_column_that_is_constant_in_a_group_adds_nothing_to_the_errors(link, only_the_loop):
    data = people().assign(dose=lambda data: np.where(data["h"] == "yes", 8.0, 1.0))
    found = regress_by("y ~ dose + x", data, by="h", link=link)
    for label, rows in data.groupby("h"):
        close(found.loc[label, "se"].drop("dose"), glm("y ~ x", rows, link).bse, 1e-6)


def test_a_scan_says_what_is_wrong_with_its_request():
    data = people()
    with pytest.raises(ValueError, match="a row for each of the data's 400"):
        scan("y ~ x", data, data[["z"]][5:])
    with pytest.raises(ValueError, match="Use test='lr'"):
        scan("y ~ x", data, ["z"], test="score", matched="site")
    with pytest.warns(ConvergenceWarning, match="'far': It has an infinite value") as caught:
        scan("y ~ x", data.assign(far=np.inf), ["z", "far"])
    assert len(caught) == 1
