"""The problems. Each has scikit-learn's objective, with an unpenalised intercept."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from ..common import dense, documents, outcomes, rows
from . import public


class Problem(NamedTuple):
    X: Any
    y: np.ndarray
    C: float = 1.0
    l1_ratio: float = 0.0
    gap: float = 1e-8  # a fit counts if its objective is this close to the best, relatively
    frame: Any = None  # X as a table, for libraries that take one

    def objective(self, coef, intercept):
        coef = np.atleast_2d(coef).astype(float)
        scores = self.X @ coef.T + np.asarray(intercept, float)
        if len(coef) == 1:
            loss = np.logaddexp(0, scores[:, 0] * (1 - 2 * self.y)).sum()
        else:
            loss = -np.take_along_axis(log_softmax(scores, axis=1), self.y[:, None], axis=1).sum()
        return loss + (self.l1_ratio * np.abs(coef).sum() + (1 - self.l1_ratio) / 2 * np.square(coef).sum()) / self.C


def _labelled(X, n_classes=2, active=1.0, **options):
    return Problem(X, outcomes(X, n_classes, active=active), **options)


def _unscaled():
    X, y = _labelled(dense(rows(1_000_000), 40))[:2]
    X[:, ::5] = X[:, ::5] > 3
    return Problem(np.asfortranarray((X + np.arange(40) % 5 * 4) * 10.0 ** (np.arange(40) % 5)), y)


def _of_table(frame, y, **options):
    import pandas as pd

    columns = pd.get_dummies(frame, sparse=True, dtype=float).astype(pd.SparseDtype(float, 0.0))
    frame = pd.concat([frame.select_dtypes("number"), frame.select_dtypes("category")], axis=1)  # as the dummies
    return Problem(columns.sparse.to_coo().tocsr(), y, frame=frame, **options)


def _real(X, labels, **options):
    return Problem(X, np.unique(labels, return_inverse=True)[1], gap=1e-6, **options)


def _embeddings(label, least_rows):
    labels = public.nouns()[label][: public.EMBEDDED_NOUNS]
    is_kept = (labels.map(labels.value_counts()) >= least_rows).to_numpy()
    return _real(public.embedded_nouns()[is_kept], labels[is_kept].to_numpy(str), C=10.0)


def _text(topic=None, l1_ratio=0.0, **options):
    """Which topic a definition has, or whether it has this one."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    nouns = public.nouns()
    labels = nouns.topic.to_numpy(str)
    X = TfidfVectorizer(**options).fit_transform(nouns.text)
    return _real(X, labels if topic is None else labels == topic, C=10.0, l1_ratio=l1_ratio)


def _digits():
    from sklearn.datasets import load_digits

    return Problem(*load_digits(return_X_y=True))


REAL = {
    "embeddings, 26 classes": lambda: _embeddings("topic", 1),
    "embeddings, fine classes": lambda: _embeddings("kind", 15),
    "pictures, 10 classes": lambda: _real(*public.clothes(30_000), C=0.1),
    "digits": _digits,
    "words, 26 classes": lambda: _text(min_df=2),
    "word pairs": lambda: _text("06", ngram_range=(1, 2)),
    "words, lasso": lambda: _text("18", l1_ratio=1.0, min_df=2),
    "flights, large factors": lambda: _of_table(
        *public.late_flights(["carrier", "dest", "month", "hour", "tailnum", "flight"]), gap=1e-6
    ),
}
GENERATED = {
    "1M x 50": lambda: _labelled(dense(rows(1_000_000), 50)),
    "5M x 8": lambda: _labelled(dense(rows(5_000_000), 8)),
    "1M x 100, float32": lambda: _labelled(dense(rows(1_000_000), 100).astype(np.float32), gap=1e-6),
    "1M x 40, unscaled": _unscaled,
    "80k x 600": lambda: _labelled(dense(rows(80_000), 600)),
    "300k x 50, 10 classes": lambda: _labelled(dense(rows(300_000), 50), 10),
    "300k x 100k, sparse": lambda: _labelled(documents(rows(300_000), 100_000)),
    "100k x 300, lasso": lambda: _labelled(dense(rows(100_000), 300), active=0.1, C=0.01, l1_ratio=1.0),
    "100k x 50k, sparse lasso": lambda: _labelled(documents(rows(100_000), 50_000), active=0.1, l1_ratio=1.0, gap=1e-6),
    "200 x 3000": lambda: _labelled(dense(200, 3000)),
    "1000 x 20": lambda: _labelled(dense(1000, 20)),
    "100 x 3": lambda: _labelled(dense(100, 3)),
}
PROBLEMS = REAL | GENERATED
