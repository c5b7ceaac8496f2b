"""A Parquet file, a folder of them or a `pyarrow.dataset`, of which only the columns in use are read."""

from collections.abc import Collection, Generator, Iterator
from typing import Any

try:
    import pyarrow as pa
    import pyarrow.dataset as ds
except ImportError as error:
    raise ImportError("Reading Parquet needs pyarrow: pip install 'fastlogit[parquet]'") from error

from fastlogit.data.sources.parquet_schema import data_columns, open_files
from fastlogit.data.sources.source import Batch
from fastlogit.data.sources.stream import Stream

_BATCH_VALUES = 2**22
_MOST_ROWS = 2**20


class ParquetStream(Stream):
    advice = "The files must not change while the fit, or its result, reads them."

    def __init__(self, data: Any, n_threads: int) -> None:
        super().__init__(n_threads)
        self._dataset, self._conflicts = (data, {}) if isinstance(data, ds.Dataset) else open_files(data)
        self._columns = data_columns(self._dataset.schema)

    def example(self) -> Batch:
        return Batch(0, self._dataset.schema.empty_table().select(self._columns), {})

    def keep_columns(self, names: Collection[str]) -> None:
        self._columns = [name for name in self._columns if name in names]

    def _pieces(self, size: int) -> Iterator[pa.RecordBatch]:
        """One row group at a time. A scan of the whole dataset would run far ahead of the fit, and fill the memory."""
        dataset = self._dataset
        options = {"columns": self._columns, "batch_size": size, "batch_readahead": 0}
        try:
            fragments = dataset.get_fragments()
        except ValueError:  # a filtered dataset can only be scanned whole
            yield from dataset.to_batches(fragment_readahead=0, **options)
            return
        for fragment in fragments:
            is_parquet = isinstance(fragment, ds.ParquetFileFragment)
            for group in fragment.split_by_row_group() if is_parquet else [fragment]:
                yield from group.to_batches(schema=dataset.schema, **options)

    def _joined(self, pieces: list[pa.RecordBatch]) -> pa.Table:
        """Dictionaries stay in pieces, because Arrow would join their levels in order of appearance."""
        table = pa.Table.from_batches(pieces)
        columns = [each if pa.types.is_dictionary(each.type) else each.combine_chunks() for each in table.columns]
        return pa.table(columns, names=table.column_names, metadata=self._dataset.schema.metadata)

    def batches(self) -> Generator[Batch, None, None]:
        """Small files and row groups are joined, since each batch has a fixed cost."""
        if conflicts := [self._conflicts[name] for name in self._columns if name in self._conflicts]:
            raise ValueError(conflicts[0])
        size = min(_BATCH_VALUES // max(len(self._columns), 1) + 1, _MOST_ROWS)
        held = []
        n_rows = 0
        number = 0
        for piece in self._pieces(size):
            held.append(piece)
            n_rows += piece.num_rows
            if n_rows > size // 2:
                yield Batch(number, self._joined(held), {})
                held = []
                n_rows = 0
                number = number + 1
        if n_rows:
            yield Batch(number, self._joined(held), {})
