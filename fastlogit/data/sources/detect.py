"""Tell data in memory from a source, without importing Dask."""

import os
import sys
from typing import Any

from fastlogit.data.sources.batches import Batches, BatchStream
from fastlogit.data.sources.source import Source


def is_dask(data: Any) -> bool:
    # Looked up on the type, since a frame would search its columns. xarray has the method for any storage.
    return hasattr(type(data), "__dask_graph__") and type(data).__module__.startswith("dask")


def is_parquet(data: Any) -> bool:
    """A path, a list of paths or a `pyarrow.dataset`."""
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return True
    return "pyarrow.dataset" in sys.modules and isinstance(data, sys.modules["pyarrow.dataset"].Dataset)


def is_large(X: Any) -> bool:
    return isinstance(X, Batches) or is_dask(X)


def as_source(X: Any, vectors: dict[str, Any], n_threads: int) -> Source:
    """`vectors` holds the arguments that have a value for each row, by name. None stands for one that is not given."""
    given = {name: values for name, values in vectors.items() if values is not None}
    if is_dask(X):
        from fastlogit.data.sources.partitions import Partitions

        return Partitions(X, given)
    if not isinstance(X, Batches):
        from fastlogit.data.sources.parquet import ParquetStream

        if given:
            raise ValueError(f"With Parquet, {' and '.join(given)} must name a column.")
        return ParquetStream(X, n_threads)
    if given:
        raise ValueError(
            f"Each of Batches is (X, y, weights, offset), or the first of those. Do not pass {' or '.join(given)} too."
        )
    return BatchStream(X, n_threads)
