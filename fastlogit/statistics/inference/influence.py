"""Each row's leverage, Cook's distance and residuals. With frequencies, they are those of one copy of the row."""

import numpy as np
import pandas as pd

from fastlogit.data.vectors import read
from fastlogit.kernels import classes, inference
from fastlogit.kernels.program import by_row
from fastlogit.objective.binomial import BinomialTerms
from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.frames import index_of
from fastlogit.statistics.inputs.shard import Shard
from fastlogit.statistics.row_variances import add_leverage, local_model

_COLUMNS = ["hat", "cooks", "resid_response", "resid_pearson", "resid_deviance", "resid_standardized"]


def influence(fit: Fit) -> pd.DataFrame:
    return influence_on(fit, fit.shard, fit.in_memory.inputs.index)


def influence_on(fit: Fit, shard: Shard | None, index: pd.Index) -> pd.DataFrame:
    """For some of the training rows. `shard` holds those that were used."""
    has_event = fit.family.has_event
    find = _binomial_influence if has_event else _class_influence
    columns = index_of(_COLUMNS if has_event else _COLUMNS[:-1])
    if shard is None:
        return pd.DataFrame(np.empty((0, len(columns))), index[:0], columns)
    values = find(shard, fit.estimate.theta, fit.estimate.information.root)
    kept = shard.encoded.kept
    if fit.weight_scale != 1:
        values[1] /= fit.weight_scale  # Cook's distance
        values[3:] /= np.sqrt(fit.weight_scale)  # the residuals that carry a weight
    return pd.DataFrame(values.T, index if kept.all() else index[kept], columns, copy=False)


def _binomial_influence(shard: Shard, theta: np.ndarray, root: np.ndarray) -> np.ndarray:
    terms = shard.terms(for_gram=True)
    out = np.empty((len(_COLUMNS), shard.n_rows))
    assert isinstance(terms, BinomialTerms)
    program = terms.program
    block = terms.block
    probabilities = terms.program.scratch(2)
    shard.family.probabilities(program, block.eta, block.intercept, False, probabilities)
    inputs = block.y, block.weights, shard.read_frequencies(program), terms.loss, terms.slope, terms.information()
    found = add_leverage(terms, shard, root), probabilities, max(root.shape[1], 1)
    program.add(inference.binomial_influence, *inputs, *found, by_row(out[0]), shard.n_rows)
    shard.run(program, theta)
    return out


def _class_influence(shard: Shard, theta: np.ndarray, root: np.ndarray) -> np.ndarray:
    q = shard.family.n_classes - 1
    out = np.empty((len(_COLUMNS) - 1, shard.n_rows))
    program, *local = local_model(shard.design, shard.family, theta, root, shard.response.offset)
    inputs = read(program, shard.response.y), shard.read_weights(program), shard.read_frequencies(program)
    room = program.scratch(0, extra=q * (q + 1)), by_row(out[0]), shard.n_rows
    program.add(classes.influence, q, *inputs, *local, max(root.shape[1], 1), *room)
    shard.run(program, theta)
    return out
