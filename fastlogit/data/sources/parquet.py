"""A Parquet file, a folder of them or a `pyarrow.dataset`, of which only the columns in use are read."""

import os
from collections.abc import Collection, Generator, Iterator
from typing import Any

try:
    import pyarrow as pa
    import pyarrow.dataset as ds
except ImportError as error:
    raise ImportError("Reading Parquet needs pyarrow: pip install 'fastlogit[parquet]'") from error

from fastlogit.data.sources.source import Batch
from fastlogit.data.sources.stream import Stream

_BATCH_VALUES = 2**22
_MOST_ROWS = 2**20
_UNNAMED_INDEXES = "__index_level_", "__null_dask_index__"  # as pandas and Dask store them


class ParquetStream(Stream):
    advice = "The files must not change while the fit, or its result, reads them."

    def __init__(self, data: Any, n_threads: int) -> None:
        super().__init__(n_threads)
        self._dataset = data if isinstance(data, ds.Dataset) else _open(data)
        self._columns = [name for name in self._dataset.schema.names if not name.startswith(_UNNAMED_INDEXES)]

    def example(self) -> Batch:
        return Batch(0, self._dataset.schema.empty_table().select(self._columns), {})

    def keep_columns(self, names: Collection[str]) -> None:
        self._columns = [name for name in self._columns if name in names]

    def _pieces(self, size: int) -> Iterator[pa.RecordBatch]:
        """One row group at a time. A scan of the whole dataset would run far ahead of the fit, and fill the memory."""
        dataset, options = self._dataset, {"columns": self._columns, "batch_size": size, "batch_readahead": 0}
        try:
            fragments = dataset.get_fragments()
        except ValueError:  # a filtered dataset can only be scanned whole
            yield from dataset.to_batches(fragment_readahead=0, **options)
            return
        for fragment in fragments:
            is_parquet = isinstance(fragment, ds.ParquetFileFragment)
            for group in fragment.split_by_row_group() if is_parquet else [fragment]:
                yield from group.to_batches(schema=dataset.schema, **options)

    def batches(self) -> Generator[Batch, None, None]:
        """Small files and row groups are joined, since each batch has a fixed cost."""
        size = min(_BATCH_VALUES // max(len(self._columns), 1) + 1, _MOST_ROWS)
        held, n_rows, number = [], 0, 0
        for piece in self._pieces(size):
            held.append(piece)
            n_rows += piece.num_rows
            if n_rows > size // 2:
                yield Batch(number, pa.Table.from_batches(held).combine_chunks(), {})
                held, n_rows, number = [], 0, number + 1
        if n_rows:
            yield Batch(number, pa.Table.from_batches(held).combine_chunks(), {})


def _open(paths: Any) -> ds.Dataset:
    """Folders named `key=value` give columns. Left to itself, Arrow would force every file into the first's types."""
    paths = list(map(os.path.abspath, paths)) if isinstance(paths, list | tuple) else os.fspath(paths)
    if isinstance(paths, str) and os.path.exists(paths):
        paths = os.path.abspath(paths)  # the result may read again, from another working directory
    dataset = ds.dataset(paths, format="parquet", partitioning="hive")
    if not dataset.files:
        raise ValueError(f"There are no Parquet files in {paths!r}.")
    schemas = [dataset.schema, *(fragment.physical_schema for fragment in dataset.get_fragments())]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ValueError(f"The files in {paths!r} disagree about a column's type: {error}") from None
    return dataset if schema == dataset.schema else ds.dataset(paths, schema, "parquet", partitioning="hive")
