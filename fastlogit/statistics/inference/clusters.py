"""Clusters' scores from many shards. A cluster's rows may lie anywhere, so its sums are matched by label."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

_MOST_PIECES = 256


class ClusterScores(NamedTuple):
    """Pieces are added up only once they outgrow the first, so that merging costs what the shards' results do."""

    pieces: tuple[tuple[np.ndarray, np.ndarray], ...]  # distinct labels, and a row of scores for each

    def merged(self, later: "ClusterScores") -> "ClusterScores":
        both = ClusterScores(self.pieces + later.pieces)
        first, *others = (len(labels) for labels, _ in both.pieces)
        return both if sum(others) < first and len(others) < _MOST_PIECES else ClusterScores((both.summed(),))

    def summed(self) -> tuple[np.ndarray, np.ndarray]:
        labels, scores = zip(*self.pieces)
        if len({each.dtype.kind in "biuf" for each in labels}) > 1:
            raise ValueError("cluster holds numbers in one batch and labels in another. Give it one type in all.")
        codes, distinct = pd.factorize(np.concatenate(labels))
        membership = scipy.sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        return distinct, membership @ np.concatenate(scores)
