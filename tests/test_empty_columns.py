"""Hashed features: a million columns, nearly all empty, and many classes."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from fastlogit import Batches, LogisticRegression, LogisticRegressionCV, path, solve
from tests import oracle

WIDTH = 2**20
PLACES = np.array([3, 70_000, 500_000, WIDTH - 1])
NARROW, _, rng = oracle.draw(600, 4)
y = oracle.draw_classes(NARROW, 5, rng)
X = scipy.sparse.csr_array((NARROW.ravel(), np.tile(PLACES, 600), np.arange(0, 2401, 4)), (600, WIDTH))


def assert_spread(wide, narrow):
    assert wide.shape == (*narrow.shape[:-1], WIDTH)
    assert_allclose(wide[..., PLACES], narrow, atol=1e-3)
    assert np.count_nonzero(wide) == np.count_nonzero(wide[..., PLACES])


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("in_batches", [False, True])
def test_empty_columns_do_not_count_toward_the_limit(l1_ratio, in_batches):
    labels = np.arange(600) % 60
    data = (Batches(lambda: [(X[:300], labels[:300]), (X[300:], labels[300:])]),) if in_batches else (X, labels)
    wide = LogisticRegression(l1_ratio=l1_ratio).fit(*data)
    narrow = LogisticRegression(l1_ratio=l1_ratio).fit(NARROW, labels)
    assert wide.n_features_in_ == WIDTH
    assert_allclose(wide.predict_proba(X), narrow.predict_proba(NARROW), atol=1e-3)


def test_options_follow_their_columns():
    l2 = np.ones(WIDTH)
    l2[PLACES] = [1, 50, 2, 9]
    upper = np.full(WIDTH, np.inf)
    upper[PLACES[0]] = 0.01
    wide = solve(X, y, "multinomial", l2=l2, bounds=(None, upper))
    assert_spread(wide.coef, solve(NARROW, y, "multinomial", l2=l2[PLACES], bounds=(None, upper[PLACES])).coef)
    assert solve(X, y, "multinomial", l2=l2, bounds=(None, upper), start=wide).n_iter <= 1
    upper[7] = -2  # an empty column that may not be zero
    moved = solve(X, y, "multinomial", l2=l2, bounds=(None, upper))
    assert (moved.coef[:, 7] == -2).all() and moved.objective == pytest.approx(wide.objective + 5 * 2)


def test_paths_and_warm_starts():
    assert_spread(*(path(data, y, 0.5, [0.1, 1], family="multinomial").coefs for data in (X, NARROW)))
    wide, narrow = (LogisticRegressionCV(Cs=[0.1], cv=2, scoring="f1_macro").fit(data, y) for data in (X, NARROW))
    assert_allclose(wide.scores_, narrow.scores_)
    assert_spread(wide.coefs_paths_[..., :-1], narrow.coefs_paths_[..., :-1])
    assert_allclose(wide.coefs_paths_[..., -1], narrow.coefs_paths_[..., -1], atol=1e-3)
    assert LogisticRegression(warm_start=True).fit(X, y).fit(X, y).n_iter_[0] <= 1


def test_both_limits_are_named():
    with pytest.raises(ValueError, match="limit is 500,000,000"):
        LogisticRegression().fit(X, np.arange(600))
    full = scipy.sparse.csr_array((np.ones(WIDTH), np.arange(WIDTH), np.r_[:600, WIDTH]), (600, WIDTH))
    with pytest.raises(ValueError, match="limit is 50,000,000"):
        LogisticRegression().fit(full, np.arange(600) % 60)
