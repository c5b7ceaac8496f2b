"""A first look: `python -m fastlogit.quickstart [rows]`."""

import sys
import time
from typing import Any

import numpy as np
import sklearn.linear_model
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from fastlogit import LogisticRegression


def fit_breast_cancer() -> None:
    print("Breast cancer, 569 rows of 30 unscaled columns (the first run compiles for a few seconds)")
    X_train, X_test, y_train, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
    model = LogisticRegression().fit(X_train, y_train)
    print(f"  {model.status_.value} in {model.n_iter_[0]} iterations; test accuracy {model.score(X_test, y_test):.3f}")


def race(n_rows: int, n_columns: int = 40) -> None:
    print(f"\n{n_rows:,} generated rows of {n_columns} correlated columns")
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    np.cumsum(X, axis=1, out=X)
    y = rng.logistic(size=n_rows) < X @ rng.normal(0, 0.1, n_columns)
    models: dict[str, Any] = {
        "fastlogit": LogisticRegression(),
        "scikit-learn, newton-cholesky": sklearn.linear_model.LogisticRegression(solver="newton-cholesky"),
        "scikit-learn, default": sklearn.linear_model.LogisticRegression(),
    }
    models["fastlogit"].fit(X, y)  # compiles the kernels for large data
    seconds = {}
    for name, model in models.items():
        start = time.perf_counter()
        model.fit(X, y)
        seconds[name] = time.perf_counter() - start
        loss = log_loss(y, model.predict_proba(X))
        ratio = seconds[name] / seconds["fastlogit"]
        print(f"  {name:30} {seconds[name]:7.3f} s {ratio:5.0f}x   log loss {loss:.9f}")


if __name__ == "__main__":
    fit_breast_cancer()
    race(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
