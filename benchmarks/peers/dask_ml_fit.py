"""Time fastlogit and each of dask-ml's solvers on one local cluster: python -m benchmarks.peers.dask_ml_fit

Every fit gets the same ridge objective, though dask-ml's Newton solver ignores the penalty, and the same persisted
arrays. The gap is relative to the objective's minimum.
"""

import argparse
import time

import dask
import numpy as np
from distributed import wait

import fastlogit

from ..large import lazy_rows, local_cluster

# Both libraries get a column of ones and fit no intercept, so that they penalise the same coefficients.
OPTIONS = {"C": 1.0, "fit_intercept": False}


def timed_fit(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start, np.ravel(model.coef_)


def main():
    from dask_ml.linear_model import LogisticRegression  # not at the top: asv imports every module here

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--solvers", nargs="+", default=["admm", "lbfgs", "newton", "proximal_grad"])
    parser.add_argument("--tol", type=float, default=1e-4)
    parser.add_argument("--max-iter", type=int, default=100)
    arguments = parser.parse_args()
    with local_cluster():
        X, y = lazy_rows(arguments.rows)
        X[:, -1] = 1
        X, y = dask.persist(X, y)
        wait([X, y])
        objective = fastlogit.Objective(X, y, l2=1.0, fit_intercept=False)
        least = fastlogit.solve(X, y, l2=1.0, fit_intercept=False, tol=1e-10).objective
        models = {"fastlogit": fastlogit.LogisticRegression(**OPTIONS)}
        for solver in arguments.solvers:
            LogisticRegression(solver=solver, max_iter=1, **OPTIONS).fit(X[:1000], y[:1000])  # imports and compiles
            models[solver] = LogisticRegression(
                solver=solver, tol=arguments.tol, max_iter=arguments.max_iter, **OPTIONS
            )
        for name, model in models.items():
            seconds, coef = timed_fit(model, X, y)
            gap = objective.value_and_gradient(coef)[0] / least - 1
            print(f"{name:<14}{seconds:8.2f} s   gap {gap:.1e}", flush=True)


if __name__ == "__main__":
    main()
