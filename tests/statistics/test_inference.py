import concurrent.futures
import tracemalloc

import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
import statsmodels.formula.api as smf

from fastlogit import regress
from fastlogit.statistics.inference import sandwich
from tests import oracle
from tests.statistics.support import FAMILIES, close, people

CHI2 = scipy.stats.chi2.ppf(0.95, 1)


def probabilities(family, link, theta, X):
    """`theta` is in the order of `cov_params(thresholds=True)`, and X has a column of ones first."""
    if family == "multinomial":
        return scipy.special.softmax(np.c_[np.zeros(len(X)), X @ theta.reshape(-1, X.shape[1]).T], axis=1)
    cdf, p = oracle.DISTRIBUTIONS[link].cdf, X.shape[1] - 1
    if family == "binomial":
        return np.c_[1 - cdf(X @ theta), cdf(X @ theta)]
    return np.diff(cdf(theta[p:] - (X[:, 1:] @ theta[:p])[:, None]), prepend=0, append=1)


def estimates(result, family):
    theta = np.r_[np.ravel(result.params.T), result.thresholds if family == "ordinal" else []]
    return theta, result.cov_params(thresholds=family == "ordinal").to_numpy()


def delta_errors(function, theta, cov):
    gradient = oracle.jacobian(function, theta)
    return np.sqrt(np.einsum("a...,ab,b...->...", gradient, cov, gradient))


@pytest.mark.parametrize("family, response", FAMILIES)
@pytest.mark.parametrize("clustered", [False, True])
def test_sandwich_from_numerical_scores(family, response, clustered, monkeypatch):
    data = people(1500).assign(site=np.arange(1500) % 600)
    monkeypatch.setattr(sandwich, "_MOST_SCORES", 100)  # so that the clusters come in several windows
    monkeypatch.setattr(sandwich, "_WINDOW_SCORES", 100)
    formula, X = f"{response} ~ g + x", np.c_[np.ones(1500), data["g"] == "b", data["g"] == "c", data["x"]]
    theta, bread = estimates(regress(formula, data, family=family, freq_weights="count"), family)
    result = regress(formula, data, family=family, sampling_weights="count", cluster="site" if clustered else None)
    own = np.arange(1500), data[response]
    scores = oracle.jacobian(lambda theta: np.log(probabilities(family, "logit", theta, X)[own]), theta).T
    scores *= data[["count"]].to_numpy()
    if clustered:
        scores = np.eye(600)[data["site"]].T @ scores * np.sqrt(600 / 599)
    close(estimates(result, family)[1], bread @ scores.T @ scores @ bread, 1e-6)
    assert result.nobs == 1500 and np.isnan(result.aic)


def test_influence_and_hc3_match_statsmodels():
    data = people()
    expected = smf.glm("y ~ g + x", data, family=sm.families.Binomial()).fit(tol=1e-14)
    found, theirs = regress("y ~ g + x", data).influence(), expected.get_influence()
    close(found[["hat", "cooks"]].T, [theirs.hat_matrix_diag, theirs.cooks_distance[0]])
    for name in "resid_response", "resid_pearson", "resid_deviance":
        close(found[name], getattr(expected, name))
    scores = expected.model.score_obs(expected.params) / (1 - theirs.hat_matrix_diag[:, None])
    bread = expected.cov_params().to_numpy()
    close(regress("y ~ g + x", data, cov_type="HC3").cov_params(), bread @ scores.T @ scores @ bread)


def test_influence_with_two_multinomial_classes_is_the_binomial_one():
    binomial, multinomial = (
        regress("y ~ x + g", people(), family=name).influence() for name in ("binomial", "multinomial")
    )
    close(multinomial, binomial[multinomial.columns].abs())


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_cooks_distance_foretells_the_fit_without_the_row(family):
    data = people(1000)
    result = regress("grade ~ x + g", data, family=family)
    (theta, cov), found = estimates(result, family), result.influence()
    for row in range(5):
        change = estimates(regress("grade ~ x + g", data.drop(row), family=family), family)[0] - theta
        close(found["cooks"][row], change @ np.linalg.solve(cov, change) / len(theta), 0.02)
    close(found["hat"].sum(), len(theta), 1e-9 if family == "multinomial" else 0.01)
    close((found["resid_deviance"] ** 2).sum(), result.deviance)


def test_a_fractional_response_gets_robust_errors():
    data = people().assign(share=lambda data: (data["y"] + data["count"] / 4) / 2)
    result = regress("share ~ x", data)
    expected = smf.glm("share ~ x", data, family=sm.families.Binomial()).fit(cov_type="HC0", tol=1e-14)
    close([*result.bse, result.deviance], [*expected.bse, expected.deviance])
    assert result.cov_type == "HC0" and "Wald test" in result.summary()


@pytest.mark.parametrize("family, response", FAMILIES)
def test_profile_limits_raise_the_deviance_by_the_quantile(family, response):
    data = people(120)
    result, X = regress(f"{response} ~ x + z", data, family=family), np.c_[np.ones(120), data[["x", "z"]]]
    theta = estimates(result, family)[0]
    for place, limits in enumerate(result.conf_int(method="profile").to_numpy()):
        for limit in limits:

            def loss(others, place=place, limit=limit):
                chances = probabilities(family, "logit", np.insert(others, place, limit), X)
                return -np.log(chances[np.arange(120), data[response]].clip(1e-300)).sum()

            close(2 * (scipy.optimize.minimize(loss, np.delete(theta, place)).fun + result.llf), CHI2, 1e-6)


@pytest.mark.parametrize("family, response", FAMILIES)
def test_drop1_equals_refits(family, response):
    data = people()
    table = regress(f"{response} ~ x * g + h", data, family=family).drop1()
    assert list(table.index) == ["h", "x:g"]
    close(
        table["deviance"],
        [regress(f"{response} ~ {rest}", data, family=family).deviance for rest in ("x * g", "x + g + h")],
    )
    assert list(table["df"]) == ([2, 4] if family == "multinomial" else [1, 2])


def test_wald_tests():
    data = people().rename(columns={"z": "z (cm)"})
    result = regress("y ~ x + C(g) + np.log(income) + `z (cm)`", data)
    matrix, values = np.array([[0, 1, 0, 0, -2, 0], [0, 0, 1, -1, 0, 0], [0, 0, 0, 0, 0, 1]]), np.array([1, 0, -0.5])
    gap = matrix @ result.params - values
    statistic = gap @ np.linalg.solve(matrix @ result.cov_params().to_numpy() @ matrix.T, gap)
    text = "x - 2 * np.log(income) = 1, C(g)[T.b] = C(g)[T.c], `z (cm)` = -5e-1"
    for constraints in text, text.split(", "), (matrix, values), text + ", 2 * z (cm) = -1":
        close(result.wald_test(constraints), [statistic, 3, scipy.stats.chi2.sf(statistic, 3)])
    close(result.wald_test("x").p_value, result.pvalues["x"])
    close(result.drop1("wald").loc["C(g)", "wald"], result.wald_test("C(g)[T.b], C(g)[T.c]").statistic)
    for bad, message in ("age = 0", "Cannot read"), ("x = 0, x = 1", "contradict"), ("x * x = 0", "Cannot read"):
        with pytest.raises(ValueError, match=message):
            result.wald_test(bad)
    for bad in [1, 0], [1, 0, np.nan]:
        with pytest.raises(ValueError, match="3 constraints"):
            result.wald_test((matrix, bad))


def test_multinomial_wald_tests_cover_every_class_or_name_one():
    result = regress("grade ~ x + z", people(), family="multinomial")
    close(result.wald_test("x = 0"), result.wald_test("x@1 = 0, x@2 = 0"))
    close(result.wald_test("z@2").p_value, result.pvalues.loc["z", 2])


FORMULAS = {
    "g + x": lambda d: [d["g"] == "b", d["g"] == "c", d["x"]],
    "g * x": lambda d: [d["g"] == "b", d["g"] == "c", d["x"], d["x"] * (d["g"] == "b"), d["x"] * (d["g"] == "c")],
    "C(g, contr.sum) + x + I(x**2)": lambda d: [
        *((d["g"] == level) * 1 - (d["g"] == "c") for level in "ab"),
        d["x"],
        d["x"] ** 2,
    ],
    "g + x + I(x * (g == 'b'))": lambda d: [d["g"] == "b", d["g"] == "c", d["x"], d["x"] * (d["g"] == "b")],
}


@pytest.mark.parametrize("terms", FORMULAS)
@pytest.mark.parametrize(
    "family, response, link",
    [(*each, "logit") for each in FAMILIES] + [("binomial", "y", "cloglog"), ("ordinal", "grade", "probit")],
)
def test_marginal_effects_by_brute_force(family, response, link, terms):
    data = people(250)
    result = regress(f"{response} ~ {terms}", data, family=family, link=link, sampling_weights="count")

    def mean(theta, **changes):
        X = np.column_stack([np.ones(250), *FORMULAS[terms](data.assign(**changes))])
        return np.average(probabilities(family, link, theta, X), 0, data["count"])[int(family == "binomial") :]

    def effects(theta):
        slope = (mean(theta, x=data["x"] + 1e-4) - mean(theta, x=data["x"] - 1e-4)) / 2e-4
        base = mean(theta, g="a")
        return np.column_stack([mean(theta, g="b") - base, mean(theta, g="c") - base, slope]).ravel()

    found, (theta, cov) = result.marginal_effects(), estimates(result, family)
    assert found.index.get_level_values(-1)[2] == "x"
    close(found["estimate"], effects(theta), 1e-6, 1e-8)
    close(found["se"], delta_errors(effects, theta, cov), 1e-5)


@pytest.mark.parametrize("link", oracle.DISTRIBUTIONS)
def test_marginal_effects_of_many_levels_lose_no_digits(link):
    data = people(12_000).assign(site=np.arange(12_000) % 100)
    result = regress("y ~ x + C(site)", data, link=link)
    (theta, cov), F = estimates(result, "binomial"), oracle.DISTRIBUTIONS[link]
    eta = theta[0] + theta[1] * data[["x"]].to_numpy() + np.r_[0, theta[2:]]
    means, slopes = F.cdf(eta).mean(axis=0), F.pdf(eta).mean(axis=0)
    gradients = np.c_[slopes, data["x"].to_numpy() @ F.pdf(eta) / len(data), np.diag(slopes)[:, 1:]]
    changes, found = gradients[1:] - gradients[0], result.marginal_effects()[1:]
    close(found["estimate"], means[1:] - means[0], 0, 1e-13)
    close(found["se"], np.sqrt(np.diag(changes @ cov @ changes.T)), 1e-11, 0)


def test_marginal_effect_of_a_spline_is_that_of_its_variable():
    data = people()
    spline, powers = (
        regress(f"y ~ {terms}", data) for terms in ("bs(income, df=3)", "income + I(income**2) + I(income**3)")
    )
    assert list(spline.marginal_effects().index) == ["income"]
    close(spline.marginal_effects(), powers.marginal_effects(), 1e-6)


@pytest.mark.parametrize("family, response", FAMILIES)
@pytest.mark.parametrize("scale", ["probability", "odds"])
def test_prediction_errors_by_the_delta_method(family, response, scale):
    data, link = people(), "logit" if family == "multinomial" else "probit"
    result = regress(f"{response} ~ x + h", data, family=family, link=link)
    X, (theta, cov) = np.c_[np.ones(9), data["x"][:9], data["h"][:9] == "yes"], estimates(result, family)

    def predict(theta):
        chances = probabilities(family, link, theta, X)[:, 1 if family == "binomial" else slice(None)]
        return chances if scale == "probability" else chances / (1 - chances)

    found = result.predict(data[:9], scale, interval=True)
    close(found["estimate"], predict(theta))
    close(result.predict(data[:9], scale), predict(theta))
    close(found["se"], delta_errors(predict, theta, cov), 1e-6)
    assert np.all((found["low"] > 0) & (found["low"] < found["estimate"]) & (found["estimate"] < found["high"]))


def test_multinomial_linear_predictions_are_log_odds_against_the_reference():
    result = regress("grade ~ x", people(), family="multinomial")
    at_zero = result.predict({"x": 0.0}, "linear", interval=True)
    close([at_zero["estimate"].iloc[0], at_zero["se"].iloc[0]], [result.params.iloc[0], result.bse.iloc[0]])


def test_follow_ups_make_no_copy_of_the_data():
    X, y, _ = oracle.draw(100_000, 80)

    def everything():
        result = regress(X, y, cov_type="HC3")
        return result.marginal_effects(), result.influence(), regress(X, y, cluster=np.arange(len(y)) // 2)

    everything()
    tracemalloc.start()
    everything()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_one_result_serves_several_threads():
    result = regress("y ~ x + g", people(20_000))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(lambda _: result.drop1(), range(8)))
    assert all(table.equals(tables[0]) for table in tables)
