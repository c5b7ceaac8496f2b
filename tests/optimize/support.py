"""Small problems, and their derivatives by plain NumPy."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit, logsumexp, softmax

from fastlogit.objective.penalty import make_penalty
from fastlogit.objective.problem import Problem
from fastlogit.solving.setup import make_rows


def make_problem(X, y, l2=1.0, l1=0.0, weights=None, fit_intercept=True):
    family = "binomial" if y.max() == 1 else "multinomial"
    rows, _ = make_rows(X, y, family, "logit", weights, None, 1)
    return Problem(rows, make_penalty(rows.family, rows.n_columns, l2, l1), fit_intercept)


def clusters(n=1500, p=24, k=6, seed=0):
    """Like embeddings: correlated columns, and a cloud of rows for each class."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % k
    mixing = rng.standard_normal((p, p)) / np.arange(1, p + 1)[:, None]
    return (0.8 * rng.standard_normal((k, p))[y] + rng.standard_normal((n, p))) @ mixing + 1, y


def texts(n=1500, p=900, k=2, words=8, seed=0):
    """Rows of unit length, with a few common words and many rare ones."""
    rng = np.random.default_rng(seed)
    columns = (p ** rng.random(n * words)).astype(int)
    X = sp.csr_array((np.log(columns + 2.0), (np.repeat(np.arange(n), words), columns)), (n, p))
    X = sp.csr_array(X / sp.linalg.norm(X, axis=1)[:, None])
    return X, (4 * (X @ rng.standard_normal((p, k))) + rng.gumbel(size=(n, k))).argmax(axis=1)


def nested_factors(n=4000, seed=0):
    """A table whose small factor is a grouping of its large one, and the matrix that it stands for."""
    rng = np.random.default_rng(seed)
    unit = rng.integers(0, 300, n)
    table = pd.DataFrame({"unit": pd.Categorical(unit), "x": rng.normal(5, 1, n), "group": pd.Categorical(unit % 7)})
    X = np.column_stack([pd.get_dummies(table.unit), table.x, pd.get_dummies(table.group)]).astype(float)
    return table, X, (rng.logistic(size=n) < table.x - 5 + np.sin(unit)).to_numpy().astype(int)


def hessian(problem, X, theta):
    """In the engine's layout: each column's classes in turn, and the intercepts last."""
    Z = np.column_stack([X.toarray() if sp.issparse(X) else X, np.ones(X.shape[0])])
    eta = Z @ theta.reshape(Z.shape[1], -1)
    if eta.shape[1] == 1:
        return Z.T * (expit(eta) * expit(-eta)).T @ Z + np.diag(problem.penalty.l2)
    p = softmax(eta, axis=1)
    blocks = np.einsum("ia,ab->iab", p, np.eye(p.shape[1])) - np.einsum("ia,ib->iab", p, p)
    matrix = np.einsum("ij,iab,il->jalb", Z, blocks, Z, optimize=True)
    return matrix.reshape(problem.size, -1) + np.diag(problem.penalty.l2)


def objective(solution, X, y, l2=0.0, l1=0.0, weights=1.0, offset=0.0, **_):
    eta = X @ solution.coef.T + solution.intercept + offset
    eta = eta if eta.ndim == 2 else np.column_stack([0 * eta, eta])
    loss = np.sum(weights * (logsumexp(eta, axis=1) - eta[np.arange(len(y)), y]))
    return loss + np.sum(l1 * np.abs(solution.coef) + l2 / 2 * solution.coef**2)
