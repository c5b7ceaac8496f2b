"""Arrow joins dictionaries in order of appearance, and that order decides a reference level or an event."""

import sys
from typing import Any

from fastlogit.data.sources.source import Batch

_MOST_LEVELS = 10_000  # longer dictionaries hold identifiers, which would be slow to carry along


class Dictionaries:
    """For one read. It gives each batch the dictionaries that the batches so far would have as one table."""

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}  # an array with no rows for each column

    def extend(self, batch: Batch) -> Batch:
        if (pa := sys.modules.get("pyarrow")) is None:
            return batch
        X = batch.X
        for place, field in enumerate(X.schema if isinstance(X, pa.Table) else ()):
            if pa.types.is_dictionary(field.type):
                X = X.set_column(place, field.name, self._extended(("X", field.name), X.column(place)))
        return Batch(batch.number, X, {name: self._extended(name, each) for name, each in batch.vectors.items()})

    def _extended(self, name: Any, column: Any) -> Any:
        import pyarrow as pa

        if not isinstance(column, pa.ChunkedArray) or not pa.types.is_dictionary(column.type) or column.type.ordered:
            return column
        key, kind = (name, column.type.value_type), pa.dictionary(pa.int32(), column.type.value_type)
        known = self._known.get(key, pa.array([], kind))
        if len(known.dictionary) > _MOST_LEVELS or any(chunk.dictionary.null_count for chunk in column.chunks):
            return column
        joint = pa.chunked_array([known, *column.cast(kind).chunks]).unify_dictionaries()
        self._known[key] = joint.chunk(0)
        return pa.chunked_array(joint.chunks[1:], kind)
