"""Clusters in several ways, surveys and subsets, against sandwich 3.1 and survey 4.5."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats

import fastlogit
from fastlogit import regress
from tests.statistics.studies import pupils, wages
from tests.statistics.support import FAMILIES, close, people, same_fit

DESIGN = {"strata": "stratum", "cluster": "unit", "sampling_weights": "weight"}


def test_clusters_in_several_ways():
    """vcovCL(cadjust = TRUE)."""
    men = wages()
    three = regress("union ~ married + lwage", men, cluster=["nr", "year", "job"])
    close(three.bse, [0.316828204, 0.137900462, 0.257995246], 1e-6)
    with pytest.warns(UserWarning, match="only 8 clusters"):
        assert "545 clusters of nr and 8 clusters of year and 9 clusters of job" in three.summary()
    for ways in ["nr", "job"], men[["nr", "job"]], pl.from_pandas(men[["nr", "job"]]), (men["nr"].to_numpy(), "job"):
        two = regress("union ~ married + lwage", men, cluster=ways, cov_type="HC1")
        close(two.bse, [0.372493634, 0.146410857, 0.283215523], 1e-6)
    same_fit(*(regress("union ~ married", men, cluster=way) for way in ("nr", ["nr"])))


def test_a_negative_variance_gives_nan_and_says_why():
    with pytest.warns(UserWarning, match=r"variance is negative.*C\(year\)\[T.1981\].*difference of sums"):
        result = regress("union ~ lwage + C(year)", wages().dropna(subset="job"), cluster=["nr", "year"])
    close(np.diag(result.cov_params())[:4], [0.042684301, 0.0203326051, -0.0111500044, -0.00844131631], 1e-6)
    assert result.bse.isna().tolist() == [False] * 2 + [True] * 7
    with pytest.warns(UserWarning, match="only 8 clusters"):
        assert result.pvalues.isna().sum() == 7


@pytest.mark.filterwarnings("ignore:The variance is negative", "ignore:There are only")
@pytest.mark.parametrize("family, response", FAMILIES)
def test_two_ways_are_the_sum_of_three_single_ones(family, response):
    """Also in predictions, where the covariance has no real root."""
    data = people().assign(block=np.arange(400) % 4)
    data["both"] = data["site"] * 4 + data["block"]

    def variances(cluster):
        result = regress(f"{response} ~ x + C(block)", data, family=family, freq_weights="count", cluster=cluster)
        errors = (result.predict(data[:40], scale, interval=True)["se"] for scale in ("linear", "probability"))
        return result.cov_params(), *map(np.square, errors)

    (matrix, *predicted), *single = map(variances, (["site", "block"], "site", "block", "both"))
    expected = [site + block - both for site, block, both in zip(*single)]
    assert np.linalg.eigvalsh(matrix).min() < 0
    close(matrix, expected[0])
    for found, wanted in zip(predicted, expected[1:]):
        close(found, wanted.where(wanted >= 0))


# svyglm: the estimates and their errors, the p-values, and the degrees of freedom.
SURVEY = [
    (
        {},
        None,
        [0.468454831, 1.97348495, 0.608899175, 0.16288486, 0.179423606, 0.208000468],
        [0.00582614457, 3.50256094e-15, 0.00506058414],
        52,
    ),
    (
        {"link": "probit"},
        None,
        [0.289428261, 1.13181347, 0.353586451, 0.0949148664, 0.101592606, 0.121397974],
        [0.0036028109, 2.18718975e-15, 0.0052703939],
        52,
    ),
    (
        {},
        "age > 3",
        [0.520142145, 1.7412349, 0.70518132, 0.335949985, 0.353812151, 0.528290068],
        [0.130068627, 1.79822027e-05, 0.190085541],
        37,
    ),
    (
        {},
        "stratum > 0 and gcsescore < 5.5",
        [-0.216152477, 0.929250293, 0.27353281, 0.768293514, 0.450712836, 0.559847658],
        [0.780318318, 0.0477020662, 0.628574616],
        31,
    ),
    (
        {"cluster": None},
        "age > 3",
        [0.520142145, 1.7412349, 0.70518132, 0.309058102, 0.347877634, 0.478751352],
        [0.0946215467, 1.66010758e-06, 0.143022813],
        139,
    ),
    (
        {"strata": 1, "cluster": "school"},
        "age > 3",
        [0.520142145, 1.7412349, 0.70518132, 0.33453799, 0.350388654, 0.521929357],
        [0.127495889, 1.17554126e-05, 0.183895638],
        42,
    ),
]


@pytest.mark.parametrize("options, subset, figures, p_values, df", SURVEY)
def test_svyglm(options, subset, figures, p_values, df):
    result = regress("passed ~ gcse + gender", pupils(), subset=subset and pupils().eval(subset), **DESIGN | options)
    close([*result.params, *result.bse], figures, 1e-6)
    close(np.log(result.pvalues), np.log(p_values), 1e-6)
    assert result.df_design == df


def test_a_surveys_intervals_and_tests():
    """confint, regTermTest and predict."""
    result = pickle.loads(pickle.dumps(regress("passed ~ gcse + gender", pl.from_pandas(pupils()), **DESIGN)))
    limits = [[0.141602447, 0.795307214], [1.61344515, 2.33352476], [0.1915157, 1.02628265]]
    close(result.conf_int(), limits, 1e-6)
    close(result.odds_ratios()[["low", "high"]], np.exp(limits), 1e-6)
    close(result.wald_test(["gcse", "gender"]).p_value, 2.35507219e-14, 1e-5, atol=0)
    close(result.drop1(test="wald")["p_value"], result.pvalues[1:], atol=0)
    predicted = result.predict({"gcse": 1, "gender": "M"}, interval=True)
    close(predicted[["estimate", "se"]], [[0.954818733, 0.0135642697]], 1e-6)
    assert "60 clusters of unit in 6 strata, on 52 df" in result.summary()
    assert "on 2 and 52 df" in result.summary()


def test_an_ordinal_survey():
    """svyolr. Thresholds count among the parameters here, which takes one more degree of freedom than in R."""
    result = regress("band ~ gcse + gender", pupils(), family="ordinal", **DESIGN)
    close([*result.params, *result.thresholds], [1.92099805, 0.609223627, -1.56117381, 0.766419382], 1e-6)
    close([*result.bse, *result.thresholds_se], [0.121654572, 0.17239802, 0.146338924, 0.146930532], 1e-5)
    assert result.df_design == 60 - 6 + 1 - 4


def test_a_multinomial_survey():
    """By the definition, with the clusters that have no row in the subset as zeros."""
    data = pupils().assign(is_old=lambda data: data["age"] > 3)
    result = regress("band ~ gcsecnt", data, family="multinomial", subset="is_old", **DESIGN)
    X = np.column_stack([np.ones(len(data)), data["gcsecnt"]])
    chances = result.predict()[:, 1:]
    weights = (data["weight"] * data["is_old"]).to_numpy()
    residuals = (data["band"].to_numpy()[:, None] == [1, 2]) - chances
    scores = np.einsum("i,ic,ij->icj", weights, residuals, X).reshape(-1, 4)
    totals = pd.DataFrame(scores, data.index).groupby([data["stratum"], data["unit"]]).sum()
    meat = sum(len(own) * own.cov().to_numpy() for _, own in totals.groupby("stratum"))
    spreads = chances[:, :, None] * (np.eye(2) - chances[:, None])
    bread = np.linalg.inv(np.einsum("i,icd,ij,ik->cjdk", weights, spreads, X, X).reshape(4, 4))
    close(result.cov_params(), bread @ meat @ bread)
    close(result.pvalues, 2 * scipy.stats.t.sf(abs(result.tvalues), 45 - 6 + 1 - 4))


def test_in_a_survey_a_frequency_stands_for_that_many_sampled_rows():
    data = people()
    repeated = data.loc[data.index.repeat(data["count"])]
    first = regress("y ~ x", data, strata="g", freq_weights="count", subset=data["z"] > 0)
    second = regress("y ~ x", repeated, strata="g", subset=repeated["z"] > 0)
    same_fit(first, second)
    assert first.df_design == second.df_design


def test_a_stratum_with_one_cluster_is_named():
    data = pupils().assign(stratum=lambda data: "area " + data["stratum"].astype(str))
    lonely = data[(data["stratum"] != "area 2") | (data["unit"] == 1)]
    with pytest.raises(ValueError, match=r"Stratum 'area 2' has only one cluster.*subset="):
        regress("passed ~ gcse", lonely, **DESIGN)
    as_subset = regress("passed ~ gcse", data, subset=data.index.isin(lonely.index), **DESIGN)
    assert as_subset.df_design == 54 - 6 + 1 - 2


def test_a_survey_with_no_degrees_of_freedom_has_no_tests():
    data = people().assign(half=np.arange(400) % 2)
    result = regress("y ~ x + z", data, strata="h", cluster="half")
    with pytest.warns(UserWarning, match="no degrees of freedom"):
        assert result.pvalues.isna().all() and result.conf_int().isna().all(axis=None)


def test_outside_a_survey_a_subset_is_just_those_rows(tmp_path):
    data = people()
    data["chosen"] = ((data["g"] != "a") & (data["site"] < 20)).astype("boolean").mask(data.index % 50 == 0)
    data.loc[::7, "x"] = np.nan
    data.loc[data["g"] == "a", "count"] = -1  # never looked at
    inside = data[data["chosen"].fillna(False)]
    options = {"cluster": "site", "sampling_weights": "count"}
    expected = regress("y ~ center(x) + g", inside, **options)
    data.to_parquet(tmp_path / "rows.parquet")
    for rows, subset in (data, data["chosen"]), (pl.from_pandas(data), "chosen"), (tmp_path / "rows.parquet", "chosen"):
        result = regress("y ~ center(x) + g", rows, subset=subset, **options)
        same_fit(result, expected)
        assert result.n_dropped == expected.n_dropped + 8
        assert f"{(~data['chosen']).sum()} outside the subset" in result.summary()
    X, mask = data[["x", "z"]].to_numpy(), (data["site"] < 9).to_numpy()
    same_fit(regress(X, data["y"], subset=mask), regress(X[mask], data["y"][mask]))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"subset": "site"}, "True or False"),
        ({"subset": "h"}, "True or False"),
        ({"subset": [0, 1, 5]}, "400 rows, but subset has 3"),
        ({"subset": np.zeros(400, bool)}, "False in every row"),
        ({"cluster": ["site", "sight"]}, "no column named 'sight'"),
        ({"cluster": np.zeros((400, 6))}, "limit is 5"),
        ({"cluster": ["site", np.ones(400)]}, "at least 2 clusters"),
        ({"strata": "g", "cluster": ["site", "h"]}, "primary sampling units"),
        ({"strata": "g", "cov_type": "HC1"}, "design fixes its errors"),
        ({"strata": ["g", "h"]}, "takes one column"),
        ({"strata": "x"}, "and 395 more each have only one row"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        regress("y ~ x", people(), **options)


@pytest.mark.parametrize("options", [{"strata": "g"}, {"matched": "g"}, {"cluster": ["g", "site"]}])
def test_batches_are_refused(options):
    with pytest.raises(ValueError, match="must be in memory"):
        regress("y ~ x", fastlogit.Batches(lambda: iter([people()])), **options)
