import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model

import fastlogit
from tests import oracle

X, y, _ = oracle.draw(300, 6)
X[np.abs(X) < 0.7] = 0


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_format(form):
    oracle.assert_optimal(fastlogit.solve(sp.csr_array(X).asformat(form), y), X, y)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_other_number_types(dtype):
    dense = (3 * X).astype(dtype)
    oracle.assert_optimal(fastlogit.solve(sp.csr_array(dense), y), dense, y)


def test_unsorted_and_repeated_entries_are_summed_and_left_as_they_were():
    halves = np.column_stack([X[:, ::-1], X]) / 2
    columns = np.tile(np.r_[5:-1:-1, 0:6], 300)
    matrix = sp.csr_array((halves.ravel(), columns, np.arange(301) * 12), shape=X.shape)
    before = pickle.dumps(matrix)
    oracle.assert_optimal(fastlogit.solve(matrix, y), X, y)
    assert pickle.dumps(matrix) == before


@pytest.mark.parametrize(
    "form, part, place, value",
    [
        *[(form, "indices", 4, value) for form in ("csr", "csc", "bsr") for value in (-1, 300, 2**31 - 1)],
        *[(form, "indptr", 5, value) for form in ("csr", "csc") for value in (-5, 0, 10**6)],
        ("csr", "indptr", -1, 10**6),
        ("csr", "indptr", 0, 1),
        ("coo", "row", 4, 300),
        ("coo", "col", 4, -1),
    ],
)
def test_a_malformed_matrix_is_refused(form, part, place, value):
    matrix = sp.csr_array(X).asformat(form)
    getattr(matrix, part)[place] = value
    with pytest.raises(ValueError, match="malformed"):
        fastlogit.solve(matrix, y)
    with pytest.raises(ValueError, match="malformed"):
        fastlogit.LogisticRegression().fit(X, y).predict(matrix)


def test_nan_names_its_column():
    matrix = sp.csc_array(X)
    matrix.data[matrix.indptr[4]] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*column 4"):
        fastlogit.solve(matrix, y)


def test_a_matrix_with_no_entries():
    solution = fastlogit.solve(sp.csr_array((300, 20_000)), y, l2=1)
    assert not solution.coef.any() and solution.intercept == pytest.approx(fastlogit.special.logit(y.mean()))


def test_millions_of_columns():
    narrow = sp.csr_array(X)
    wide = sp.csr_array((narrow.data, narrow.indices * 400_000, narrow.indptr), shape=(300, 2_400_000))
    solution = fastlogit.solve(wide, y, l2=1)
    np.testing.assert_allclose(solution.coef[::400_000], oracle.newton(X, y, l2=1)[0][:-1], atol=1e-3)
    assert np.count_nonzero(solution.coef) == 6


def test_too_many_columns_are_refused_before_any_allocation():
    with pytest.raises(ValueError, match="limit"):
        fastlogit.solve(sp.csr_array(([1.0, 1.0], [7, 3], [0, 2, 2]), shape=(2, 10**12)), [0, 1])


@pytest.mark.parametrize("n_classes", [2, 5])
def test_text_like_data_agree_with_scikit_learn(n_classes):
    rng = np.random.default_rng(0)
    words = np.minimum(rng.zipf(1.3, (2000, 30)), 9000) - 1
    counts = sp.csr_array((np.full(words.size, 0.2), words.ravel(), np.arange(2001) * 30), shape=(2000, 9000))
    labels = (counts @ rng.standard_normal((9000, n_classes)) + rng.gumbel(size=(2000, n_classes))).argmax(axis=1)
    theirs = sklearn.linear_model.LogisticRegression(solver="newton-cg", tol=1e-10).fit(counts, labels)
    np.testing.assert_allclose(fastlogit.LogisticRegression().fit(counts, labels).coef_, theirs.coef_, atol=2e-3)


def test_a_few_rows_of_a_very_wide_matrix():
    wide = sp.hstack([sp.csr_array((300, 9000)), sp.csr_array(X)], format="csr")
    model = fastlogit.LogisticRegression().fit(wide, np.arange(300) % 3)
    np.testing.assert_allclose(model.decision_function(wide[:2]), X[:2] @ model.coef_[:, 9000:].T + model.intercept_)
    np.testing.assert_array_equal(model.decision_function(sp.csr_array((1, 9006))), [model.intercept_])
    with pytest.raises(ValueError, match="column 9004"):
        model.predict(sp.csr_array(([np.nan], [9004], [0, 1]), shape=(1, 9006)))
