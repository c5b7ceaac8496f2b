"""Each row's leverage, Cook's distance and residuals. With frequencies, they are those of one copy of the row."""

import numpy as np
import pandas as pd

from fastlogit.kernels import inference
from fastlogit.kernels.program import by_row
from fastlogit.objective.binomial import BinomialTerms
from fastlogit.statistics.fitting.local import add_leverage, local_model, local_width
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inputs.shard import Shard, pieces

_BINOMIAL_COLUMNS = ["hat", "cooks", "resid_response", "resid_pearson", "resid_deviance", "resid_standardized"]
_CLASS_COLUMNS = _BINOMIAL_COLUMNS[:5]


def influence(fit: Fit) -> pd.DataFrame:
    shard, root, index = fit.rows, fit.estimate.curvature.root, fit.training.inputs.index
    if fit.family.name == "binomial":
        values, names = binomial_influence(shard, fit.estimate.theta, root), _BINOMIAL_COLUMNS
    else:
        values, names = np.empty((len(_CLASS_COLUMNS), shard.n_rows)), _CLASS_COLUMNS
        for rows in pieces(shard.n_rows, local_width(fit.family, root)):
            values[:, rows] = _class_influence(shard.take(rows), fit.estimate.theta, root)
    kept = shard.encoded.kept
    return pd.DataFrame(values.T, index if kept.all() else index[kept], names, copy=False)


def binomial_influence(shard: Shard, theta: np.ndarray, root: np.ndarray) -> np.ndarray:
    terms, out = shard.terms(for_gram=True), np.empty((len(_BINOMIAL_COLUMNS), shard.n_rows))
    assert isinstance(terms, BinomialTerms)
    program, block, probabilities = terms.program, terms.block, terms.program.scratch(2)
    shard.family.probabilities(program, block.eta, block.intercept, False, probabilities)
    inputs = block.y, block.weights, shard.frequencies(program), terms.loss, terms.slope, terms.information()
    found = add_leverage(terms, shard, root), probabilities, max(root.shape[1], 1)
    program.add(inference.binomial_influence, *inputs, *found, by_row(out[0]), shard.n_rows)
    shard.run(program, theta)
    return out


def _class_influence(shard: Shard, theta: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
    """A row has a block of the hat matrix, and `hat` is its trace. Residuals are sizes, since they have no sign."""
    mean, jacobian, covariance = local_model(
        shard.design, shard.family, theta, root, shard.response.offset, shard.n_threads
    )
    own, frequencies = (np.arange(shard.n_rows), shard.response.y.astype(int)), shard.details.frequencies
    weights = shard.row_weights / (1 if frequencies is None else frequencies)
    scores = jacobian / np.maximum(mean, 1e-300)[:, :, None]
    block = weights[:, None, None] * (scores.transpose(0, 2, 1) @ jacobian) @ covariance
    # One Newton step without the row. The small ridge keeps a row with a parameter of its own solvable.
    rest = (1 + 1e-12) * np.eye(block.shape[1]) - block
    step = np.linalg.solve(rest, (weights[:, None] * scores[own])[:, :, None])[:, :, 0]
    cooks = np.einsum("ic,icd,id->i", step, covariance, step) / max(root.shape[1], 1)
    chance, miss = mean[own], np.maximum(1 - mean[own], 0)
    residuals = miss, np.sqrt(weights * miss / chance), np.sqrt(2 * weights * np.abs(np.log(chance)))
    return [np.einsum("icc->i", block), cooks, *residuals]
