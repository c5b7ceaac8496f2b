import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
import sklearn.linear_model
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit

from fastlogit import LogisticRegression, LogisticRegressionCV
from tests import oracle, storage
from tests.large.sources import batches_of

X, y, rng = oracle.draw(240, 5)
y3 = oracle.draw_classes(X, 3, rng)
WEIGHTS, GROUPS = rng.random(240) * 3, np.arange(240) % 7


def theirs(**options):
    pytest.importorskip("sklearn", "1.8", "Older releases have other attributes and scorers.")
    defaults = {"l1_ratios": (0,), "scoring": "neg_log_loss", "use_legacy_attributes": False}
    return sklearn.linear_model.LogisticRegressionCV(solver="newton-cholesky", tol=1e-12, **defaults | options)


@pytest.mark.parametrize("labels", [y, y3], ids=["binary", "multinomial"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scoring": "accuracy"},
        {"scoring": "neg_brier_score"},
        {"refit": False},
        {"fit_intercept": False, "cv": ShuffleSplit(2, random_state=0)},
    ],
    ids=str,
)
def test_results_are_scikit_learns(labels, options):
    ours, expected = (make(Cs=4, **options).fit(X, labels, WEIGHTS) for make in (LogisticRegressionCV, theirs))
    for name in "C_", "Cs_", "scores_", "coefs_paths_", "coef_", "intercept_":
        assert np.shape(getattr(ours, name)) == np.shape(getattr(expected, name))
        np.testing.assert_allclose(getattr(ours, name), getattr(expected, name), atol=1e-5)
    assert ours.score(X, labels, sample_weight=WEIGHTS) == pytest.approx(
        expected.score(X, labels, sample_weight=WEIGHTS)
    )


@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "f1_macro"])
def test_class_weights_count_in_the_scores(scoring):
    weighted = LogisticRegressionCV(Cs=3, scoring=scoring, class_weight="balanced").fit(X, y3, WEIGHTS)
    by_row = WEIGHTS * WEIGHTS.sum() / (3 * np.bincount(y3, WEIGHTS)[y3])
    np.testing.assert_allclose(weighted.scores_, LogisticRegressionCV(Cs=3, scoring=scoring).fit(X, y3, by_row).scores_)


@pytest.mark.parametrize("labels", [y, y3], ids=["binary", "multinomial"])
def test_the_brier_score(labels):
    names = np.array(["a", "b", "c"])[labels]
    model = LogisticRegressionCV(Cs=2, scoring="neg_brier_score").fit(X, names)
    errors = (model.predict_proba(X) - (names[:, None] == model.classes_)) ** 2
    by_row = errors[:, 1] if labels is y else errors.sum(axis=1)
    assert model.score(X, names, WEIGHTS) == pytest.approx(-np.average(by_row, weights=WEIGHTS))


def test_alphas_are_inverse_Cs():
    model = LogisticRegressionCV(alphas=[0.0, 100.0, 4.0]).fit(X, y)
    expected = LogisticRegressionCV(Cs=[np.inf, 0.01, 0.25]).fit(X, y)
    for name in "C_", "Cs_", "alpha_", "alphas_", "scores_", "coef_":
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name))
    averaged = LogisticRegressionCV(alphas=[0.0, 100.0, 4.0], refit=False).fit(X, y)
    assert averaged.alpha_ == averaged.alphas_[averaged.scores_[:, 0].argmax(axis=1)].mean() == 1 / averaged.C_
    np.testing.assert_allclose(LogisticRegressionCV(alphas=3).fit(X, y).alphas_, [1e4, 1, 1e-4])
    for bad in {"alphas": 3, "Cs": 3}, {"alphas": [-1.0]}, {"alphas": 0}:
        with pytest.raises(ValueError, match="alphas"):
            LogisticRegressionCV(**bad).fit(X, y)


def test_a_scorer_sees_the_fits_in_the_order_given():
    sizes = []

    def scorer(model, X, y):
        sizes.append(np.abs(model.coef_).sum())
        return 0.0

    LogisticRegressionCV(Cs=[1.0, 1e-3, 0.03], cv=2, scoring=scorer, class_weight="balanced").fit(X, y)
    assert np.argsort(sizes[:3]).tolist() == [1, 2, 0]


@pytest.mark.parametrize("kind", ["rows", "csc", "pandas", "polars", "arrow"])
@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc"])
def test_a_grid_of_l1_ratios_on_every_storage_kind(kind, scoring):
    frame, matrix = storage.mixed_table(240, np.random.default_rng(2))
    labels = oracle.draw_classes(matrix, 2, np.random.default_rng(2))
    Cs, ratios = [3.0, 0.2], [0.0, 0.5, 1.0]
    model = LogisticRegressionCV(Cs=Cs, l1_ratios=ratios, scoring=scoring, cv=3).fit(
        storage.stored(kind, frame, matrix), labels
    )
    search = GridSearchCV(LogisticRegression(), {"C": Cs, "l1_ratio": ratios}, scoring=scoring, cv=3).fit(
        matrix, labels
    )
    np.testing.assert_allclose(model.scores_.mean(axis=0).T.ravel(), search.cv_results_["mean_test_score"], atol=1e-5)
    assert {"C": model.C_, "l1_ratio": model.l1_ratio_} == search.best_params_


def test_groups_with_and_without_routing():
    expected = LogisticRegressionCV(Cs=3, cv=list(GroupKFold(3).split(X, y, GROUPS))).fit(X, y, WEIGHTS).scores_
    direct = LogisticRegressionCV(Cs=3, cv=GroupKFold(3)).fit(X, y, WEIGHTS, groups=GROUPS)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=True)
        routed = LogisticRegressionCV(Cs=3, cv=GroupKFold(3), scoring=scorer).fit(X, y, WEIGHTS, groups=GROUPS)
    np.testing.assert_allclose(direct.scores_, expected)
    np.testing.assert_allclose(routed.scores_, expected)


def test_a_training_fold_may_repeat_rows():
    train, test = np.random.default_rng(0).integers(0, 200, 200), np.arange(200, 240)
    model = LogisticRegressionCV(Cs=[1.0], cv=[(train, test)]).fit(sp.csr_array(X), y)
    np.testing.assert_allclose(model.coefs_paths_[0, 0, 0, 0], oracle.newton(X[train], y[train], l2=1)[0], atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_class_missing_from_a_training_fold_gets_no_probability(l1_ratio):
    labels = np.where(np.arange(240) < 3, 2, y)
    model = LogisticRegressionCV(Cs=[1.0], l1_ratios=[l1_ratio], cv=KFold(3)).fit(X, labels)
    fold = LogisticRegression().fit(X, labels)
    fold.coef_, fold.intercept_ = model.coefs_paths_[0, 0, 0, :, :-1], model.coefs_paths_[0, 0, 0, :, -1]
    two_classes = LogisticRegression(C=1 if l1_ratio else 2, l1_ratio=l1_ratio).fit(X[80:], y[80:])
    np.testing.assert_allclose(fold.predict_proba(X), np.c_[two_classes.predict_proba(X), np.zeros(240)], atol=1e-5)
    assert np.isfinite(model.scores_).all()


def test_f1_takes_the_second_class_as_the_event():
    named, numbered = (
        LogisticRegressionCV(Cs=[1], scoring="f1").fit(X, labels) for labels in (np.array(["n", "y"])[y], y)
    )
    np.testing.assert_array_equal(named.scores_, numbered.scores_)


def test_the_progress_bar_counts_fits(capsys):
    LogisticRegressionCV(Cs=2, cv=3, verbose=1).fit(X, y)
    assert "6/6" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options, message",
    [
        ({"Cs": 0}, "Cs"),
        ({"l1_ratios": [2]}, "l1_ratios"),
        ({"cv": [([0, 999], [1])]}, "row number"),
        ({"scoring": "best"}, "scoring"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegressionCV(**options).fit(X, y)


def test_a_named_scorer_given_as_an_object_copes_with_a_missing_class():
    labels = np.where(np.arange(240) < 3, 2, y)
    named, given = (
        LogisticRegressionCV(Cs=2, cv=KFold(3), scoring=scoring).fit(X, labels)
        for scoring in ("neg_log_loss", get_scorer("neg_log_loss"))
    )
    np.testing.assert_allclose(given.scores_, named.scores_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("scoring", ["f1_macro", "recall_macro", "f1_weighted", "roc_auc_ovo", "top_k_accuracy"])
def test_test_rows_that_lack_a_class_score_as_in_scikit_learn(scoring):
    labels = np.where(np.arange(240) < 6, 2, y)
    options = {"Cs": [1.0], "cv": [(np.arange(120), np.arange(120, 240))], "scoring": scoring}
    ours, expected = LogisticRegressionCV(**options).fit(X, labels), theirs(**options).fit(X, labels)
    np.testing.assert_allclose(ours.scores_, expected.scores_)
    if "macro" in scoring:
        assert ours.score(X[120:], y[120:]) == pytest.approx(expected.score(X[120:], y[120:]))


@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "roc_auc"])
def test_one_weight_for_all_rows(scoring):
    single, each = (LogisticRegressionCV(Cs=2, scoring=scoring).fit(X, y, w) for w in (2.0, np.full(240, 2.0)))
    np.testing.assert_array_equal(single.scores_, each.scores_)


def test_batches_are_scored_if_the_score_is_a_mean_over_rows():
    model = LogisticRegressionCV(Cs=2).fit(X, y3)
    for scoring in "neg_log_loss", None:
        model.set_params(scoring=scoring)
        assert model.score(batches_of(X, y3, WEIGHTS, n_batches=40)) == pytest.approx(model.score(X, y3, WEIGHTS))
    with pytest.raises(TypeError, match="'f1_macro' needs its rows in memory"):
        model.set_params(scoring="f1_macro").score(batches_of(X, y3))
