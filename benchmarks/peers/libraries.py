"""Each library, as a function from a problem to `fit(tol) -> (coef, intercept)`, or to None if it does not apply.

Converting the data to the layout that a library prefers is not timed. fastlogit gets them as they are.
"""

import functools
import importlib
import os

import numpy as np
import scipy.sparse as sp


def _estimator(make, X, y):
    def fit(tol):
        model = make(tol).fit(X, y)
        return model.coef_, model.intercept_

    return fit


def _table_or_matrix(problem):
    return problem.X if problem.frame is None else problem.frame


def _fastlogit(problem):
    from fastlogit import LogisticRegression

    return _estimator(
        lambda _: LogisticRegression(C=problem.C, l1_ratio=problem.l1_ratio), _table_or_matrix(problem), problem.y
    )


def _scikit_learn(package, solver, problem):
    if problem.l1_ratio or (solver == "newton-cholesky" and problem.X.shape[1] * problem.y.max() > 4000):
        return None
    if solver == "sag" and not (sp.issparse(problem.X) and problem.frame is None):  # it wins only on text
        return None
    kind = importlib.import_module(f"{package}.linear_model").LogisticRegression
    return _estimator(lambda tol: kind(C=problem.C, solver=solver, tol=tol, max_iter=5000), problem.X, problem.y)


def _glum(problem):
    from glum import GeneralizedLinearRegressor

    if problem.y.max() > 1 or problem.X.shape[1] > 4000:
        return None
    options = {"family": "binomial", "alpha": 1 / problem.C / len(problem.y), "l1_ratio": problem.l1_ratio}
    y = problem.y.astype(problem.X.dtype)
    return _estimator(lambda tol: GeneralizedLinearRegressor(gradient_tol=tol, **options), _table_or_matrix(problem), y)


def _liblinear(problem):
    from liblinear import liblinearutil

    # It stores every value with its index, which on large dense data is slow, and is worth it only for the lasso.
    if problem.y.max() > 1 or (not sp.issparse(problem.X) and problem.X.size > 10**7 and not problem.l1_ratio):
        return None
    data = liblinearutil.problem(problem.y, sp.csr_matrix(problem.X, dtype=np.float64), bias=1)
    options = f"-q -B 1 -R -m {os.cpu_count()} -s {6 if problem.l1_ratio else 0} -c {problem.C} -e "

    def fit(tol):
        model = liblinearutil.train(data, liblinearutil.parameter(options + str(tol)))
        return model.get_decfun(model.get_labels().index(1))

    return fit


def _adelie(problem):
    import adelie

    if not problem.l1_ratio:
        return None
    threads = {"n_threads": os.cpu_count()}
    if sp.issparse(problem.X):
        X = adelie.matrix.sparse(problem.X.tocsc(), **threads)
    else:
        X = adelie.matrix.dense(np.asfortranarray(problem.X), **threads)
    family, strength = adelie.glm.binomial(problem.y * 1.0), np.array([1 / problem.C / len(problem.y)])

    def fit(tol):
        limits = {"tol": tol / 1e4, "irls_tol": tol / 1e4, "early_exit": False}
        state = adelie.grpnet(X, family, lmda_path=strength, progress_bar=False, **limits, **threads)
        return state.betas.toarray()[-1], state.intercepts[-1]

    return fit


# The distribution that each comes from, and how to call it.
LIBRARIES = {
    "fastlogit": ("fastlogit", _fastlogit),
    "LIBLINEAR": ("liblinear-multicore", _liblinear),
    "scikit-learn sag": ("scikit-learn", functools.partial(_scikit_learn, "sklearn", "sag")),
    "scikit-learn newton-cg": ("scikit-learn", functools.partial(_scikit_learn, "sklearn", "newton-cg")),
    "sklearnex lbfgs": ("scikit-learn-intelex", functools.partial(_scikit_learn, "sklearnex", "lbfgs")),
    "scikit-learn newton-cholesky": ("scikit-learn", functools.partial(_scikit_learn, "sklearn", "newton-cholesky")),
    "scikit-learn lbfgs": ("scikit-learn", functools.partial(_scikit_learn, "sklearn", "lbfgs")),
    "adelie": ("adelie", _adelie),
    "glum": ("glum", _glum),
}
