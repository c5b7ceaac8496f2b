"""Slow, plain answers to check against. Nothing here uses fastlogit."""

import numpy as np
import scipy.optimize
import scipy.stats
from scipy.special import expit, log_softmax

DISTRIBUTIONS = {"logit": scipy.stats.logistic, "probit": scipy.stats.norm, "cloglog": scipy.stats.gumbel_l}


def draw(n=500, p=4, seed=0, intercept=-0.3):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    eta = intercept + X @ (np.cos(np.arange(p)) * min(1, 2 / np.sqrt(max(p, 1))))
    return X, (rng.random(n) < expit(eta)).astype(int), rng


def draw_classes(X, n_classes, rng, ordinal=False):
    Z = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9) / np.sqrt(X.shape[1])
    if ordinal:
        latent = Z @ rng.standard_normal(X.shape[1]) + rng.logistic(size=len(X))
        return np.digitize(latent, np.quantile(latent, np.linspace(0, 1, n_classes + 1)[1:-1]))
    return (Z @ rng.standard_normal((X.shape[1], n_classes)) + rng.gumbel(size=(len(X), n_classes))).argmax(axis=1)


def objective(theta, X, y, family="binomial", link="logit", weights=1.0, offset=0.0, l2=0.0):
    """`theta` is laid out as `fastlogit.Objective` takes it."""
    p, F = X.shape[1], DISTRIBUTIONS[link]
    k = y.max() + 1 if family == "multinomial" else 1
    coef, intercept = theta[: k * p].reshape(k, p), theta[k * p :]
    if family == "multinomial":
        losses = -log_softmax(X @ coef.T + intercept + offset, axis=1)[np.arange(len(y)), y]
    elif family == "ordinal":
        cuts, eta = np.r_[-np.inf, intercept, np.inf], X @ coef[0] + offset
        losses = -np.log(F.cdf(cuts[y + 1] - eta) - F.cdf(cuts[y] - eta))
    else:
        eta = X @ coef[0] + intercept + offset
        losses = -y * F.logcdf(eta) - (1 - y) * F.logsf(eta)
    return np.sum(weights * losses) + np.sum(l2 * coef**2) / 2


def jacobian(function, theta, step=1e-5):
    """Central differences."""
    return np.array([(function(theta + e) - function(theta - e)) / (2 * step) for e in step * np.eye(len(theta))])


def minimum(function, start):
    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize(
            lambda theta: np.nan_to_num(function(theta), nan=1e30, posinf=1e30),
            start,
            jac=lambda theta: np.nan_to_num(jacobian(function, theta)),
            method="BFGS",
            options={"gtol": 1e-6},
        )
    return found.x, found.fun


def newton(X, y, weights=None, l2=0.0):
    """The binary logit's estimates and their standard errors, the intercept last."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    weights = np.ones(len(y)) if weights is None else weights
    middle = np.median(X, axis=0)
    unit = np.abs(X - middle).mean(axis=0)
    Z = np.column_stack([(X - middle) / unit, np.ones(len(y))])
    ridge, theta = np.append(l2 / unit**2, 0), np.zeros(Z.shape[1])

    def value(theta):
        eta = Z @ theta
        return weights @ (y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)) + ridge @ theta**2 / 2

    for _ in range(300):
        eta = Z @ theta
        gradient = Z.T @ (weights * ((1 - y) * expit(eta) - y * expit(-eta))) + ridge * theta
        hessian = (Z.T * (weights * expit(eta) * expit(-eta))) @ Z + np.diag(ridge)
        root = np.sqrt(np.diag(hessian))
        inverse = np.linalg.inv(hessian / np.outer(root, root)) / np.outer(root, root)
        step = inverse @ gradient
        if step @ gradient < 1e-14 * weights.mean() and np.abs(Z @ step).max() < 1e-3:
            to_raw = np.diag(np.append(1 / unit, 1))
            to_raw[-1, :-1] = -middle / unit
            return to_raw @ (theta - step), np.sqrt(np.diag(to_raw @ inverse @ to_raw.T) * weights.mean())
        while value(theta - step) > value(theta) * (1 + 1e-13):
            step /= 2
        theta -= step
    raise AssertionError("the oracle did not converge")


def flat(solution):
    return np.append(solution.coef, solution.intercept)


def assert_optimal(solution, X, y, weights=None, l2=0.0):
    """Converged, and within a twentieth of a standard error of the optimum."""
    assert solution.converged, solution.status
    estimates, errors = newton(X, y, weights, l2)
    assert np.max(np.abs(flat(solution) - estimates) / errors) < 0.05
