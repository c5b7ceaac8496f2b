"""Labelled results. With a small model, making their indexes would be most of a call's time."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd


@functools.lru_cache(32)
def _kept_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def index_of(names: Iterable[str]) -> pd.Index:
    """A copy, so that changing one table's labels leaves other tables alone."""
    kept = _kept_index(tuple(names))
    is_immutable = getattr(kept.dtype, "storage", None) == "pyarrow"  # so a slice is as safe as a copy, and quicker
    return kept[:] if is_immutable else kept.copy(deep=True)


def every_pair(outer: pd.Index, inner: pd.Index, names: Sequence[str] | None = None) -> pd.MultiIndex:
    """As `MultiIndex.from_product`, for labels that are known to be distinct."""
    codes = np.divmod(np.arange(len(outer) * len(inner)), max(len(inner), 1))
    return pd.MultiIndex([outer, inner], codes, names=names, verify_integrity=False)


def by_class(classes: Sequence[Any], terms: Iterable[str]) -> pd.MultiIndex:
    return every_pair(pd.Index(classes), index_of(terms), ["class", "term"])


def frame_of(columns: Mapping[str, np.ndarray], index: pd.Index) -> pd.DataFrame:
    """For columns of floats."""
    return pd.DataFrame(np.array(list(columns.values())).T, index, index_of(columns), copy=False)
