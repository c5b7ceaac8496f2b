"""The covariance of a fit's parameters, and what follows from it for any function of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_UNSEEN_SHARE = 0.1  # of a model-based standard error
_LEAST_CLUSTERS = 10
_LEAST_SPREAD = 1e-7  # in standard errors; a combination with less has no variance
_FEW_VALUES = 1000


class Covariance(NamedTuple):
    kind: str  # "nonrobust", "HC0", "HC1" or "HC3"
    n_clusters: int | None  # those of `Details.clusters`, which with several ways are the first way's
    root: np.ndarray  # the covariance of the engine's parameters is root @ root.T, less that of `negative_root`
    # With a dummy for each cluster, their scores are zero in every cluster, so clustered errors cannot see them vary.
    # If there are such directions: the root of the model-based covariance, with those directions' columns first.
    model_root: np.ndarray | None = None
    n_unseen: int = 0
    negative_root: np.ndarray | None = None  # only clusters in several ways can have negative eigenvalues
    design_df: int | None = None  # a survey's degrees of freedom, for t and F
    n_strata: int | None = None
    other_ways: tuple[int, ...] = ()  # the number of clusters in each

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        return () if self.n_clusters is None else (self.n_clusters, *self.other_ways)

    @property
    def n_ways(self) -> int:
        return len(self.cluster_counts)

    def errors(self, gradients: np.ndarray | None = None) -> np.ndarray:
        """The standard error of each figure, or NaN if its variance is negative.

        The last axis of `gradients` has the figure's gradient in theta. By default the figures are theta itself.
        """
        added = lengths(self.root if gradients is None else gradients @ self.root)
        if self.negative_root is None:
            return added
        removed = lengths(self.negative_root if gradients is None else gradients @ self.negative_root)
        with np.errstate(invalid="ignore"):
            return np.sqrt(added - removed) * np.sqrt(added + removed)

    def net(self, variances: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Some variances or covariances, given the function that finds them from a root."""
        added = variances(self.root)
        return added if self.negative_root is None else added - variances(self.negative_root)

    def wald(self, distances: np.ndarray, gradients: np.ndarray) -> float:
        """d' V^-1 d, for figures with these gradients in theta. NaN unless their covariance V is positive definite.

        Factoring the root, and not V, keeps twice the digits.
        """
        root = gradients @ self.root
        errors = np.maximum(lengths(root), 1e-300)
        axes, spread, _ = np.linalg.svd(root / errors[:, None], full_matrices=False)
        if np.count_nonzero(spread > _LEAST_SPREAD) < len(distances):
            return np.nan
        whitening = axes / spread / errors[:, None]
        whitened = distances @ whitening
        if self.negative_root is None:
            return float(whitened @ whitened)
        removed = whitening.T @ gradients @ self.negative_root
        values, vectors = np.linalg.eigh(np.eye(len(distances)) - removed @ removed.T)
        return float(np.square(whitened @ vectors) @ (1 / values)) if values.min() > _LEAST_SPREAD**2 else np.nan

    @property
    def robust(self) -> bool:
        return self.kind != "nonrobust"

    @property
    def has_too_few_clusters(self) -> bool:
        """G clusters can vary in at most G - 1 directions. Dummies for the clusters use up none of those."""
        if self.design_df is not None:  # t and F allow for there being few
            return self.design_df < 1
        fewest = min(self.cluster_counts, default=np.inf)
        return fewest < _LEAST_CLUSTERS or fewest <= self.root.shape[1] - self.n_unseen

    def is_unknown(self, gradients: np.ndarray) -> np.ndarray:
        """Whether the clusters miss some of the variance of each figure. The last axis has its gradient in theta."""
        if self.model_root is None:
            return np.zeros(gradients.shape[:-1], bool)
        return self._is_partly_unseen(gradients @ self.model_root)

    @property
    def unknown_parameters(self) -> np.ndarray:
        """As `is_unknown`, for each parameter."""
        return np.zeros(len(self.root), bool) if self.model_root is None else self._is_partly_unseen(self.model_root)

    def _is_partly_unseen(self, roots: np.ndarray) -> np.ndarray:
        return np.linalg.norm(roots[..., : self.n_unseen], axis=-1) > _UNSEEN_SHARE * np.linalg.norm(roots, axis=-1)


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis, at any scale. `hypot` cannot overflow, but it is far slower than adding squares."""
    if vectors.size < _FEW_VALUES:
        return np.hypot.reduce(vectors, axis=-1, initial=0)
    found = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    extreme = (found < 1e-140) | (found > 1e140)
    found[extreme] = np.hypot.reduce(vectors[extreme], axis=-1)
    return found
