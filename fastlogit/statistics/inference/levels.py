"""Summed probabilities with every row at each level of a factor that interacts, for models with one predictor.

Fixing the level leaves a smaller design, in the other factors, which is the same for every level. Only its
coefficients differ, so one read serves many levels.
"""

from typing import NamedTuple

import numpy as np

from fastlogit.statistics.inference.means import means_of_many_models
from fastlogit.statistics.inputs.blocks import Block, assemble
from fastlogit.statistics.inputs.factors import Categorical
from fastlogit.statistics.inputs.formula import FormulaEncoder
from fastlogit.statistics.inputs.shard import Shard


class _Folded(NamedTuple):
    """A block of the full design, as columns of the smaller one."""

    coding: np.ndarray  # (levels, the factor's columns)
    places: np.ndarray  # in the full design: (the factor's columns, the others')
    columns: list[int]  # in the smaller design, where -1 is the constant


def means_by_level(
    encoder: FormulaEncoder, factor: Categorical, theta: np.ndarray, shard: Shard
) -> tuple[np.ndarray, np.ndarray]:
    """Shapes (levels, outputs) and (levels, outputs, parameters)."""
    blocks, folded = _fold(encoder, factor)
    names = [name for block in blocks for name in block.names()]
    design = assemble(blocks, shard.encoded.values, names, shard.n_rows, shard.n_threads)
    coef, n_intercepts = np.zeros((len(factor.levels), design.n_columns + 1)), shard.family.n_intercepts
    for coding, places, columns in folded:
        coef[:, columns] += coding @ theta[places]
    means = means_of_many_models(shard, design, coef[:, :-1], coef[:, -1:], theta[-n_intercepts:])
    smaller = np.concatenate([means.gradients[:, :, :-n_intercepts], means.slopes], axis=2)
    gradients = np.zeros((*means.values.shape, len(theta)))
    gradients[:, :, -n_intercepts:] = means.gradients[:, :, -n_intercepts:]
    for coding, places, columns in folded:
        gradients[:, :, places] = coding[:, None, :, None] * smaller[:, :, None, columns]
    return means.values, gradients


def _fold(encoder: FormulaEncoder, factor: Categorical) -> tuple[list[Block], list[_Folded]]:
    smaller: dict[tuple[str, ...], Block] = {}
    folded = []
    for block in encoder.blocks:
        coding, places = block.split_by(factor)
        rest = Block([each for each in block.factors if each[0] is not factor], sum(map(len, smaller)))
        columns = list(smaller.setdefault(tuple(rest.names()), rest).columns) if rest.factors else [-1]
        folded.append(_Folded(coding, places, columns))
    return list(smaller.values()), folded
