"""Guard against pairing one row's X with another row's y. A Dask shuffle orders its rows anew at each run."""

import re
from typing import Any

import dask

# Dask names its tasks after what they do. These move rows between partitions in no fixed order.
_SHUFFLE = re.compile("diskshuffle|shuffle-transfer|hash-join-transfer")
_MERGE = re.compile("blockwisemerge|hashjoin")  # these names outlast persist(), and a merge numbers its rows afresh
_ADVICE = (
    "After set_index, merge, sort_values or shuffle, persist the whole frame and then take its columns: "
    "frame = frame.persist(); X, y = frame[columns], frame[label]."
)


def task_names(values: Any) -> set[str]:
    keys = values.__dask_graph__() if dask.is_dask_collection(values) else ()
    return {str(key[0] if isinstance(key, tuple) else key) for key in keys}


def check_same_shuffles(name: str, own: set[str], of_X: set[str]) -> None:
    merged_apart = own.isdisjoint(of_X) and all(any(map(_MERGE.search, names)) for names in (own, of_X))
    if merged_apart or any(map(_SHUFFLE.search, own ^ of_X)):
        raise ValueError(f"X and {name} do not come from the same shuffle, so their rows may not match. {_ADVICE}")


def with_same_index(name: str, related: bool, X: Any, values: Any) -> Any:
    """One partition's `values`. `related` says whether they and X are computed from something in common."""
    if hasattr(X, "iloc") and hasattr(values, "iloc") and len(X) == len(values):
        if not X.index.equals(values.index):
            raise ValueError(f"X and {name} have different indexes, so their rows may not match. {_ADVICE}")
        if not related and not X.index.is_unique:
            raise ValueError(
                f"X and {name} were made or persisted separately and their index repeats, so their rows may not "
                f"match. Take them from one frame. {_ADVICE}"
            )
    return values
