import formulaic
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats
import statsmodels.api as sm
from scipy.special import expit, log_softmax

from fastlogit import SeparationWarning, regress
from tests.statistics.support import close, gains, people, separation_by_linear_program

MODELS = [("binomial", link) for link in ("logit", "probit", "cloglog")] + [
    ("multinomial", "logit"),
    ("ordinal", "logit"),
]


def check_against_linear_program(seed, family, link):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([14, 25, 50]))
    data = pd.DataFrame({"x": rng.standard_normal(n), "t": rng.integers(-2, 3, n), "g": np.resize(list("aabbc"), n)})
    latent = rng.choice([1, 4]) * (data["t"] + rng.choice([0, 1]) * data["x"]) + rng.choice([0, 5]) * (data["g"] == "a")
    ranks = scipy.stats.rankdata(latent + rng.logistic(size=n)) / (n + 1)
    data["y"] = np.digitize(ranks, [0.5] if family == "binomial" else [0.35, 0.7])
    formula = rng.choice(["t", "x + t", "x + g", "x + t + g", "x * g"])
    X = np.asarray(formulaic.model_matrix(formula, data))[:, 1:]
    infinite = separation_by_linear_program(gains(X, data["y"].to_numpy(), family))[1]
    result = regress(f"y ~ {formula}", data, family=family, link=link)
    estimates = np.r_[np.ravel(result.params.T), result.thresholds if family == "ordinal" else []]
    assert list(np.isinf(estimates)) == list(infinite)
    assert result.converged


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize("family, link", MODELS)
def test_infinite_terms_are_those_of_a_linear_program(family, link):
    for seed in *range(25), 540, 623, 967, 1370:  # in the last four, Newton's method alone stalls
        check_against_linear_program(seed, family, link)


@pytest.mark.parametrize("cov_type", [None, "HC0"])
@pytest.mark.parametrize("level, infinite", [("c", [0, 0, 0, -1]), ("a", [-1, 0, 1, 1])])
def test_other_estimates_are_those_without_the_separated_rows(level, infinite, cov_type):
    data = people(3000)
    data.loc[data["g"] == level, "y"] = 0
    with pytest.warns(SeparationWarning, match=r"g\[T.c\].*firth=True"):
        result = regress("y ~ x + g", data, cov_type=cov_type)
    rest = regress("y ~ x + g", data[data["g"] != level], cov_type=cov_type)
    assert list(np.sign(result.params) * np.isinf(result.params)) == infinite
    assert result.pvalues[result.separated].isna().all()
    close([result.params["x"], result.bse["x"], result.llf], [rest.params["x"], rest.bse["x"], rest.llf], 1e-9)
    predicted = result.predict(interval=True)
    assert (predicted["estimate"][data["g"] == level] < 1e-300).all()
    close(predicted[data["g"] != level], rest.predict(interval=True))
    if cov_type is None:
        close(result.conf_int(method="profile", terms="x"), rest.conf_int(method="profile", terms="x"))


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_one_separated_row_among_many(store):
    data = people(200_000)
    X = np.c_[data[["x", "z"]], np.arange(len(data)) == 7]
    with pytest.warns(SeparationWarning, match="x2"):
        result = regress(store(X), data["y"])
    close(result.params[:3], regress(np.delete(X, 7, 0)[:, :2], data["y"].drop(7)).params, 1e-9)


@pytest.mark.parametrize("shift, names", [(0, ["x"]), (1e6, ["Intercept", "x"])])
def test_ties_on_the_boundary(shift, names):
    data = people(5000)
    data.loc[:299, "x"] = 0
    data.loc[300:, "y"] = (data["x"][300:] > 0).astype(int)
    with pytest.warns(SeparationWarning):
        result = regress("y ~ x + z", data.assign(x=data["x"] + shift))
    assert result.separated == names
    close(result.params["z"], regress("y ~ z", data[:300]).params["z"], 1e-4 if shift else 1e-8)


def test_one_overlapping_pair_keeps_the_estimate_finite():
    x = np.linspace(-1, 1, 20_000)
    y = x > 0
    y[9999:10_001] = True, False
    result = regress(x[:, None], y)
    assert result.separated == [] and result.params["x0"] > 1e4
    close((y - result.predict()) @ x, 0, atol=1e-12)


def test_complete_separation_reports_and_predicts():
    data = people().assign(y=lambda data: data["x"] > 0.2)
    with pytest.warns(SeparationWarning):
        result = regress("y ~ x", data)
    assert list(result.params) == [-np.inf, np.inf] and result.deviance < 1e-20
    close(result.predict(), data["y"])
    assert "+inf" in result.summary() and "separation" in result.diagnose().doubtful
    assert result.marginal_effects().isna().all(axis=None) and result.influence()["hat"].max() == 0
    close(result.drop1()["lr"], result.null_deviance)


def test_profile_of_a_separated_term_has_one_finite_end():
    data = people(100).assign(flag=np.arange(100) < 6)
    data.loc[:5, "y"] = 1
    with pytest.warns(SeparationWarning):
        result = regress("y ~ x + flag", data)
    low, high = result.conf_int(method="profile").loc["flag"]
    held = sm.GLM(data["y"], sm.add_constant(data["x"]), sm.families.Binomial(), offset=low * data["flag"]).fit(
        tol=1e-12
    )
    assert high == np.inf
    close(held.deviance - result.deviance, scipy.stats.chi2.ppf(0.95, 1))


def penalised_loss(theta, X, y):
    eta = X @ theta
    information = X.T * (expit(eta) * expit(-eta)) @ X
    return np.logaddexp(0, eta).sum() - y @ eta - np.linalg.slogdet(information)[1] / 2


def test_firth_adds_a_half_to_each_cell_of_a_table():
    table = pd.DataFrame({"treated": [0, 1], "cured": [3, 12], "patients": [10, 12]})
    result = regress("cured ~ treated", table, trials="patients", firth=True)
    close(np.exp(result.params["treated"]), 12.5 / 0.5 / (3.5 / 7.5))


def test_firth_profile_and_tests_use_the_penalised_likelihood():
    data = people(40).assign(y=lambda data: (data["x"] > 0).astype(int))
    result, X = regress("y ~ x + z", data, firth=True), sm.add_constant(data[["x", "z"]].to_numpy())

    def rise(place, value):
        def held(others):
            return penalised_loss(np.insert(others, place, value), X, data["y"].to_numpy())

        starts = np.delete(result.params.to_numpy(), place), np.zeros(2)
        return 2 * (min(scipy.optimize.minimize(held, start).fun for start in starts) + result.penalized_llf)

    close(-result.penalized_llf, penalised_loss(result.params.to_numpy(), X, data["y"].to_numpy()))
    for place, limits in enumerate(result.conf_int(method="profile").to_numpy()):
        close([rise(place, limit) for limit in limits], scipy.stats.chi2.ppf(0.95, 1), 1e-6)
    close(result.drop1()["lr"], [rise(1, 0), rise(2, 0)], 1e-6)


def test_multinomial_firth_minimises_the_penalised_loss():
    data = people(60)
    data.loc[(data["h"] == "yes") & (data["grade"] == 2), "grade"] = 1
    result = regress("grade ~ x + h", data, family="multinomial", firth=True)
    X = np.c_[np.ones(60), data["x"], data["h"] == "yes"]

    def loss(theta):
        logs = log_softmax(np.c_[np.zeros(60), X @ theta.reshape(2, 3).T], axis=1)
        information = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(np.exp(logs[:, 1:]), X))
        return -logs[np.arange(60), data["grade"]].sum() - np.linalg.slogdet(information)[1] / 2

    close(np.ravel(result.params.T), scipy.optimize.minimize(loss, np.zeros(6)).x, 1e-4, 1e-4)


@pytest.mark.parametrize("seed, n, n_levels, link", [(2, 500, 150, "probit"), (3, 900, 100, "cloglog")])
def test_signs_among_hundreds_of_separated_dummies(seed, n, n_levels, link):
    """In the first, the flat part of theta harms some rows. In the second, rounding stops the search early."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"a": rng.integers(0, 200, n), "b": rng.integers(0, n_levels, n)})
    data["x"] = rng.normal(size=n) * rng.lognormal(size=n)
    data["y"] = 1 * (2 * data["x"] + 2 * rng.normal(size=200)[data["a"]] + rng.logistic(size=n) > 0)
    with pytest.warns(SeparationWarning):
        estimates = regress("y ~ x + C(a) + C(b)", data, link=link).params.dropna()
    X = formulaic.model_matrix("x + C(a) + C(b)", data)[estimates.index].to_numpy()
    A = gains(X[:, 1:], data["y"].to_numpy(), "binomial")
    separated, infinite = separation_by_linear_program(A)
    assert np.isinf(estimates[infinite]).all()
    # Some direction with these signs helps every separated row, and harms no other.
    bounds = [{1: (1e-3, None), -1: (None, -1e-3), 0: (0, 0)}[sign] for sign in np.sign(estimates) * infinite]
    assert scipy.optimize.linprog(np.zeros(A.shape[1]), -A, -1.0 * separated, bounds=bounds).success
