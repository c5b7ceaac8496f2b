"""`Batches` give the answer that the same rows give in memory."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from fastlogit import Batches, LogisticRegression, Objective, SeparationWarning, path, solve
from tests.large.sources import Counted, assert_same_model, assert_same_solution, batches_of, cut
from tests.oracle import assert_optimal, draw, draw_classes
from tests.storage import KINDS, mixed_table, stored

TIGHT = {"tol": 1e-8}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
@pytest.mark.parametrize("penalty", [{"l2": 2.0}, {"l1": 4.0, "l2": 0.1}], ids=["l2", "l1"])
def test_every_storage_family_and_penalty(kind, family, penalty):
    rng = np.random.default_rng(0)
    frame, X = mixed_table(900, rng)
    y, weights = draw_classes(X, 2 if family == "binomial" else 3, rng, family == "ordinal"), rng.random(900)
    pieces = [(stored(kind, part, block), *rest) for part, block, *rest in cut(frame, X, y, weights)]
    found = solve(Batches(lambda: pieces), family=family, **penalty, **TIGHT)
    assert_same_solution(found, solve(stored(kind, frame, X), y, family, weights=weights, **penalty, **TIGHT))


@pytest.mark.parametrize(
    "options",
    [
        {"link": "probit"},
        {"fit_intercept": False},
        {"bounds": (0, 0.3)},
        {"solver": "lbfgs"},
        {"solver": "trust-region"},
        {"start": np.ones(5)},
    ],
    ids=str,
)
def test_options_of_solve(options):
    X, y, _ = draw(3000)
    assert_same_solution(solve(batches_of(X, y), **options, **TIGHT), solve(X, y, **options, **TIGHT))


def test_proportions_and_no_columns():
    X, _, rng = draw(2000)
    y = rng.random(2000)
    assert_same_solution(solve(batches_of(X, y), **TIGHT), solve(X, y, **TIGHT))
    assert_same_solution(solve(batches_of(X[:, :0], y)), solve(X[:, :0], y))


@pytest.mark.parametrize("case", ["plain", "sorted", "rare class", "rare flag", "far from zero", "heavy weights"])
def test_few_reads_even_where_a_sample_would_lie(case):
    X, y, rng = draw(150_000, 12, intercept=-8 if case == "rare class" else -0.3)
    weights = rng.pareto(1.5, len(y)) if case == "heavy weights" else np.ones(len(y))
    if case == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    if case == "rare flag":
        X[:, 0] = np.arange(len(y)) >= len(y) - 20
    if case == "far from zero":
        X = X * np.geomspace(1e-4, 1e4, 12) + 1e4
    batches = batches_of(X, y, weights, n_batches=12)
    solution = solve(batches)
    assert_optimal(solution, X, y, weights)
    assert batches.n_reads <= 6
    assert batches.n_reads <= solution.n_passes


@pytest.mark.parametrize("penalty", [{"l2": 1.0}, {"l1": 2.0}], ids=["l2", "l1"])
def test_too_wide_for_a_hessian(penalty):
    rng = np.random.default_rng(0)
    X = sp.random_array((3000, 9000), density=0.002, rng=rng, format="csr")
    X = sp.hstack([X, rng.standard_normal((3000, 2))], format="csr")
    y = (X @ rng.standard_normal(9002) + rng.logistic(size=3000) > 0).astype(int)
    assert_same_solution(solve(batches_of(X, y), **penalty, **TIGHT), solve(X, y, **penalty, **TIGHT), atol=1e-4)


def test_a_hessian_too_dear_for_every_read():
    X, _, rng = draw(30_000, 20)
    y = draw_classes(X, 40, rng)
    found = solve(batches_of(X, y, n_batches=2), family="multinomial", l2=1.0)
    assert_same_solution(found, solve(X, y, "multinomial", l2=1.0), atol=3e-3)


def test_late_classes_and_levels():
    rng = np.random.default_rng(1)
    frame, X = mixed_table(1200, rng)
    frame["label"] = np.array(["walk", "bus", "car"])[draw_classes(X, 3, rng)]
    frame.loc[1150:, ["label", "city"]] = "air", "Bern"
    frame = frame.sort_values(["label", "city"], ascending=False)
    y = frame.pop("label")
    found, expected = LogisticRegression(**TIGHT).fit(batches_of(frame, y, n_batches=30)), LogisticRegression(**TIGHT)
    assert_same_model(found, expected.fit(frame, y))
    assert list(found.feature_names_in_) == list(frame)
    np.testing.assert_allclose(found.predict_proba(frame), expected.predict_proba(frame), atol=1e-6)


def test_types_and_category_lists_that_differ_between_batches():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"n": rng.integers(0, 5, 600), "g": np.repeat(["d", "b", "c", "a"], 150)})
    y = rng.random(600) < 0.4
    pieces = [
        (frame[:200].astype({"g": "category", "n": "int8"}), y[:200]),
        (frame[:0].astype(object), []),
        (pl.from_pandas(frame[200:400]), y[200:400].astype(float).tolist()),
        (pa.RecordBatch.from_pandas(frame[400:].astype({"n": "float32"})), pa.chunked_array([y[400:]])),
    ]
    assert_same_model(
        LogisticRegression(**TIGHT).fit(Batches(lambda: pieces)), LogisticRegression(**TIGHT).fit(frame, y)
    )


def test_the_first_declared_order_of_levels_wins():
    frame, _ = mixed_table(400, rng := np.random.default_rng(3))
    y = rng.random(400) < 0.5
    shuffled = frame[200:].assign(plan=frame.plan[200:].cat.reorder_categories(["pro", "team", "free"]))
    found = LogisticRegression(**TIGHT).fit(Batches(lambda: [(frame[:200], y[:200]), (shuffled, y[200:])]))
    assert_same_model(found, LogisticRegression(**TIGHT).fit(frame, y))


def test_dense_sparse_and_table_batches_together():
    X, y, _ = draw(900)
    X[X < 0] = 0
    pieces = [
        (kind(part), own) for kind, (part, own) in zip([np.array, sp.coo_array, pd.DataFrame], cut(X, y, n_batches=3))
    ]
    assert_same_solution(solve(Batches(lambda: pieces), **TIGHT), solve(X, y, **TIGHT))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda X: X,
        lambda X: pd.DataFrame(X, copy=False),
        lambda X: pl.DataFrame({f"x{j}": column for j, column in enumerate(X.T)}),
        lambda X: pa.table({f"x{j}": column for j, column in enumerate(X.T)}),
    ],
    ids=["numpy", "pandas", "polars", "arrow"],
)
def test_an_iterator_that_reuses_its_buffers(wrap):
    X, y, _ = draw(4000)

    def refill():
        rows, labels = np.empty((500, 4), order="F"), np.empty(500)
        for start in range(0, 4000, 500):
            rows[:], labels[:] = X[start : start + 500], y[start : start + 500]
            yield wrap(rows), labels

    assert_same_solution(solve(Batches(refill), **TIGHT), solve(X, y, **TIGHT))


def test_a_thousand_batches_of_a_few_rows():
    X, y, _ = draw(2000)
    assert_optimal(solve(batches_of(X, y, n_batches=1000)), X, y)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"no": 3.0}], ids=str)
def test_class_weights_use_the_totals_of_all_batches(class_weight):
    X, y, rng = draw(2000, intercept=-2)
    order, weights = np.argsort(y), rng.integers(0, 3, 2000)
    weights[:300] = 0
    X, y = X[order].astype(np.float32), np.array(["no", "yes"])[y[order]]
    found, expected = (LogisticRegression(class_weight=class_weight, **TIGHT) for _ in range(2))
    assert_same_model(found.fit(batches_of(X, y, weights)), expected.fit(X, y, weights))


def test_a_warm_start_at_the_optimum_takes_two_reads():
    X, y, _ = draw(50_000)
    model = LogisticRegression(warm_start=True).fit(X, y)
    model.fit(batches := batches_of(X, y))
    assert batches.n_reads == 2


def test_separation_is_reported():
    X, _, _ = draw(600)
    with pytest.warns(SeparationWarning):
        assert np.isfinite(solve(batches_of(X, X[:, 0] > 0)).coef).all()


def test_no_bit_depends_on_the_threads():
    X, y, _ = draw(100_000, 8)
    np.testing.assert_array_equal(solve(batches_of(X, y), n_jobs=1).coef, solve(batches_of(X, y), n_jobs=2).coef)


def test_path():
    X, y, _ = draw(3000, 6)
    found, expected = path(batches_of(X, y), Cs=6, **TIGHT), path(X, y, Cs=6, **TIGHT)
    np.testing.assert_allclose(found.Cs, expected.Cs)
    np.testing.assert_allclose(found.coefs, expected.coefs, atol=1e-6)


def test_objective():
    X, y, rng = draw(700)
    found, expected, (theta, v) = Objective(batches_of(X, y), l2=1.0), Objective(X, y, l2=1.0), rng.random((2, 5))
    for ours, theirs in zip(found.value_and_gradient(theta), expected.value_and_gradient(theta)):
        np.testing.assert_allclose(ours, theirs)
    np.testing.assert_allclose(found.hessp(theta, v), expected.hessp(theta, v))
    np.testing.assert_allclose(found.hessian(theta), expected.hessian(theta))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "decision_function"])
def test_predictions_are_joined_from_one_read(method):
    X, y, _ = draw(500)
    predict = getattr(LogisticRegression().fit(X, y), method)
    for batches in batches_of(X, y), Counted(lambda: [X[:100], X[:0], X[100:]]):
        np.testing.assert_allclose(predict(batches), predict(X))
        assert batches.n_reads == 1


def test_score():
    X, y, rng = draw(500)
    model, weights = LogisticRegression().fit(X, y), rng.random(500) * (np.arange(500) > 100)
    assert model.score(batches_of(X, y, weights)) == pytest.approx(model.score(X, y, weights))


def test_a_bar_for_each_read(capsys):
    X, y, _ = draw(500)
    LogisticRegression().fit(batches_of(X, y))
    assert not capsys.readouterr().err
    LogisticRegression(verbose=1).fit(batches := batches_of(X, y))
    shown = capsys.readouterr().err
    assert all(f"read {number}: 100%" in shown for number in range(2, batches.n_reads + 1))
    assert "read 1: 5 batches" in shown
