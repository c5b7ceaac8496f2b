"""Parts of one column from different batches, whose types may differ as they do between a CSV file's chunks."""

from typing import Any

import numpy as np
import pandas as pd

from fastlogit.objective.layout import joint_levels
from fastlogit.statistics.inputs.tables import is_numeric


def distinct(series: pd.Series) -> pd.Series:
    return pd.Series(series.unique())


def joined(first: pd.Series, second: pd.Series, name: str) -> pd.Series:
    """For `plain` series that have rows."""
    if isinstance(first.dtype, pd.CategoricalDtype) or isinstance(second.dtype, pd.CategoricalDtype):
        dtype = _joint_categories(first.astype("category").dtype, second.astype("category").dtype, name)
        first, second = (
            each.astype("category").cat.set_categories(dtype.categories, dtype.ordered) for each in (first, second)
        )
    elif is_numeric(first) and is_numeric(second):
        return pd.Series(np.concatenate([first.to_numpy(), second.to_numpy()]))
    elif is_numeric(first) or is_numeric(second):
        raise ValueError(f"{name!r} holds numbers in one batch and labels in another. Give it one type in all.")
    return pd.concat([first, second], ignore_index=True)


def check_one_order(first: pd.Series, second: pd.Series) -> None:
    """For a Dask response. pandas would have sorted its categories, and Dask joins them as they appear."""
    if isinstance(first.dtype, pd.CategoricalDtype) and isinstance(second.dtype, pd.CategoricalDtype):
        own, later = first.cat.categories.tolist(), second.cat.categories.tolist()
        if not first.cat.ordered and joint_levels(own, later, "The response")[0] != own[0]:
            raise ValueError(
                f"The response's categories are {own[:10]} in one partition and {later[:10]} in a later one, so the "
                "reference class is unclear. Pass reference=, or give every partition the same categories."
            )


def _joint_categories(first: Any, second: Any, name: str) -> pd.CategoricalDtype:
    lists = first.categories.tolist(), second.categories.tolist()
    levels = joint_levels(*lists, name)
    ordered = [each for each, dtype in zip(lists, (first, second)) if dtype.ordered]
    if ordered and not (levels in ordered and all(_follows(each, levels) for each in ordered)):
        raise ValueError(
            f"{name!r} is ordered, but batches declare different orders: {lists[0][:10]} and {lists[1][:10]}. "
            "Give every batch the same categories."
        )
    return pd.CategoricalDtype(levels, bool(ordered))


def _follows(some: list[Any], levels: list[Any]) -> bool:
    rest = iter(levels)
    return all(level in rest for level in some)
