import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
from scipy.interpolate import CubicSpline
from scipy.special import expit
from sklearn import metrics

from fastlogit import regress
from tests.statistics.support import FAMILIES, close, people


def test_summary_states_what_a_paper_needs():
    table = pd.DataFrame({"male": [0, 0, 1, 1], "admitted": ["yes", "no"] * 2, "people": [3, 7, 7, 3]})
    result = regress("admitted ~ male", table, freq_weights="people")
    for fact in (
        "admitted = yes (10 of 20",
        "4 used, 0 left out",
        "5.444",
        "0.8040 to 36.87",
        "3.29 on 1 df",
        "0.1187",
        "28.43",
    ):
        assert fact in result.summary()
    assert pickle.loads(pickle.dumps(result.summary())).as_html() == result.summary()._repr_html_()
    close(result.odds_ratios().loc["male", ["odds_ratio", "percent_change"]], [49 / 9, 4000 / 9])


@pytest.mark.parametrize("curve", ["ns(x, 3)", "bs(x, df=4)", "poly(x, 2)", "ns(x, 2):h"])
def test_summary_gives_no_odds_ratio_for_a_column_of_a_curve(curve):
    result = regress(f"y ~ g + {curve}", people())
    lines = str(result.summary()).splitlines()
    for name, value in result.params.items():
        (line,) = (line for line in lines if line.startswith(f"{name} "))
        estimate, _, _, _, *ratio = line.removeprefix(name).split()
        close(float(estimate), value, 1e-3)
        if "(x" in name:
            assert not ratio
        else:
            close(float(ratio[0]), np.exp(value), 1e-3)
    assert "it has no odds ratio" in " ".join(lines)


def test_users_text_is_escaped_in_html():
    data = people().assign(
        g=lambda data: data["g"].replace({"b": "<b>$1 to $2"}), y=lambda data: data["y"].map(["<i>", "<u>"].__getitem__)
    )
    page = regress("y ~ C(g, contr.treatment('a'))", data).summary().as_html()
    assert "&lt;b&gt;" in page and not any(text in page for text in ("<b>", "<i>", "<u>", "$1"))


def test_evaluate_matches_scikit_learn():
    result, new = regress("h ~ x + z", people()), people(seed=1)
    found, y, chance = result.evaluate(new, threshold=0.48), new["h"] == "yes", result.predict(new)
    close(found.confusion_matrix.loc[["no", "yes"], ["no", "yes"]], metrics.confusion_matrix(y, chance >= 0.48))
    for name in "accuracy", "precision", "recall":
        close(found[name], getattr(metrics, f"{name}_score")(y, chance >= 0.48))
    scores = metrics.roc_auc_score, metrics.brier_score_loss, metrics.log_loss
    close([found.auc, found.brier, found.log_loss], [score(y, chance) for score in scores])
    assert np.isnan(result.evaluate(new[y]).auc)


def test_evaluate_with_several_classes_and_arrays():
    data = people()
    X, y = data[["x", "z"]].to_numpy(), data["grade"]
    result = regress(X, y, family="multinomial", reference=1)
    found, chances = result.evaluate(X, y=y), result.predict()
    close(found.confusion_matrix, metrics.confusion_matrix(y, chances.argmax(1)))
    close(found.recall, metrics.recall_score(y, chances.argmax(1), average="macro"))
    close(found.auc, metrics.roc_auc_score(y, chances, multi_class="ovr"))
    with pytest.raises(ValueError, match="pass y="):
        result.evaluate(X)


@pytest.mark.parametrize("family, response", FAMILIES)
def test_evaluate_with_weights_and_ties(family, response):
    data = people()
    result = regress(f"{response} ~ g + h", data, family=family, sampling_weights="income")
    found, y, chances, weighted = result.evaluate(), data[response], result.predict(), {"sample_weight": data["income"]}
    guess, average = (chances >= 0.5, "binary") if family == "binomial" else (chances.argmax(1), "macro")
    close(found.confusion_matrix, metrics.confusion_matrix(y, guess, **weighted))
    close(found.precision, metrics.precision_score(y, guess, average=average, zero_division=np.nan, **weighted))
    close(found.auc, metrics.roc_auc_score(y, chances, multi_class="ovr", **weighted))
    errors = (chances - y) ** 2 if family == "binomial" else ((chances - np.eye(3)[y]) ** 2).sum(axis=1)
    close(found.brier, np.average(errors, weights=data["income"]))
    close(found.log_loss, metrics.log_loss(y, chances, **weighted))


def test_grouped_rows_are_evaluated_as_their_trials():
    data = people()
    grouped = data.groupby(["g", "h"], as_index=False)["y"].agg(y="sum", n="size")
    found, expected = regress("y ~ g + h", grouped, trials="n"), regress("y ~ g + h", data)
    assert repr(found.evaluate()) == repr(expected.evaluate())
    close(found.prsquared, expected.prsquared)


@pytest.mark.parametrize("family, response", [FAMILIES[0], FAMILIES[2]])
def test_a_right_model_passes_the_diagnosis(family, response):
    assert regress(f"{response} ~ x + z + g + income", people(3000), family=family).diagnose().doubtful == []


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "site"}, {"family": "multinomial"}, {"family": "ordinal"}, {"firth": True}]
)
def test_the_curved_term_is_named(options):
    data = people(2000)
    data["y"] = np.random.default_rng(1).random(2000) < expit(data["x"] + data["z"] ** 2 - 1)
    found = regress("y ~ x + g + z", data, **options).diagnose()
    assert found["linearity"].terms == ["z"] and "not linear in z" in str(found)
    assert not regress("y ~ x + g + z + I(z**2)", data, **options).diagnose()["linearity"].doubtful


def test_linearity_test_is_the_score_test():
    data = people()
    expected = sm.GLM(data["y"], sm.add_constant(data["count"]), sm.families.Binomial()).fit(tol=1e-14)
    p_value = expected.score_test(exog_extra=data[["count"]] ** 2)[1]  # on three values, every curve is a square
    close(regress("y ~ count", data).diagnose().terms["linearity_p_value"], p_value, 1e-6)


def _spline_score_test(X, y, chance, column):
    """By least squares, on the natural splines through each inner knot."""
    x, root = X[:, column], np.sqrt(chance * (1 - chance))
    knots = np.unique(np.quantile(x, [0.05, 0.275, 0.5, 0.725, 0.95], method="nearest"))
    spline, inside = CubicSpline(knots, np.eye(len(knots))[:, 1:-1], bc_type="natural"), x.clip(knots[0], knots[-1])
    curves = spline(inside) + spline(inside, 1) * (x - inside)[:, None]
    axes = np.linalg.qr(np.c_[np.ones(len(x)), X, curves] * root[:, None])[0]
    return scipy.stats.chi2.sf(np.square((y - chance) / root @ axes).sum(), curves.shape[1])


@pytest.mark.parametrize("n_columns", [1, 3, 21])
def test_linearity_of_each_of_many_columns(n_columns):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((900, n_columns)), rng.integers(2, size=900)
    X[:, 1::3], X[:, 2::3] = np.exp(X[:, 1::3]), X[:, 2::3].round().clip(-1, 2)
    result = regress(X, y)
    expected = [_spline_score_test(X, y, result.predict(), column) for column in range(n_columns)]
    close(result.diagnose().terms["linearity_p_value"], expected, 1e-6)


@pytest.mark.parametrize("code", [9_999_999, -9_999_999])
def test_a_code_for_missing_values_does_not_hide_a_curve(code):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(1000)
    y = rng.random(1000) < expit(x**2 - 1)
    x[:10], y[:10] = code, np.arange(10) % 2
    result = regress(x[:, None], y)
    found, expected = result.diagnose(), _spline_score_test(x[:, None], y, result.predict(), 0)
    assert found["linearity"].terms == ["x0"]
    close(np.log(found.terms["linearity_p_value"]), np.log(expected), 1e-5)


def test_the_other_doubts():
    data = people(60).eval("twin = x + z / 20")
    found = regress("y ~ x + twin + g + h", data).diagnose()
    assert sorted(found["collinearity"].terms) == ["twin", "x"] and found["events per term"].doubtful
    result = regress("y ~ x + twin", data)
    cov = result.cov_params().to_numpy()
    close(result.diagnose().terms["vif"], 1 / (1 - cov[1, 2] ** 2 / cov[1, 1] / cov[2, 2]))
    data, rng = people(5000), np.random.default_rng(2)
    data["y"] = rng.random(5000) < np.where(data["x"] > 0, 0.9, 0.1)
    assert regress("y ~ x", data).diagnose()["calibration"].doubtful
    data["successes"] = rng.binomial(20, rng.beta(2, 2, 5000))
    assert regress("successes ~ x", data, trials=20).diagnose()["dispersion"].doubtful
