"""The types of a folder of Parquet files. Left to itself, Arrow would force every file into the first's."""

import os
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from fastlogit.data.frames import is_unnamed_index
from fastlogit.data.sources.folder_keys import key_fields


def open_files(paths: Any) -> tuple[ds.Dataset, dict[str, str]]:
    """The dataset, and a complaint for each column whose types cannot be reconciled."""
    paths = list(map(os.path.abspath, paths)) if isinstance(paths, list | tuple) else os.fspath(paths)
    if isinstance(paths, str) and os.path.exists(paths):
        paths = os.path.abspath(paths)  # the result may read again, from another working directory
    dataset = ds.dataset(paths, format="parquet")
    if not dataset.files:
        raise ValueError(f"There are no Parquet files in {paths!r}.")
    schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
    keys = key_fields(paths, dataset.files, schemas)
    versions: dict[str, list[pa.Field]] = {}
    for schema in [*schemas, keys]:
        for field in schema:
            if field not in versions.setdefault(field.name, []):
                versions[field.name].append(field)
    fields = []
    conflicts = {}
    for name, own in versions.items():
        try:
            fields.append(
                pa.unify_schemas([pa.schema([each]) for each in _alike(own)], promote_options="permissive")[0]
            )
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            fields.append(own[0])
            conflicts[name] = f"The files in {paths!r} disagree about a column's type: {error}"
    schema = pa.schema(fields, dataset.schema.metadata)
    if len(keys) or schema != dataset.schema:
        dataset = ds.dataset(paths, schema, "parquet", partitioning=ds.partitioning(keys, flavor="hive"))
    return dataset, conflicts


def _alike(versions: list[pa.Field]) -> list[pa.Field]:
    """A column that is a dictionary in only some files is read as plain values from all."""
    if all(pa.types.is_dictionary(field.type) for field in versions):
        return versions
    return [
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field for field in versions
    ]


def data_columns(schema: pa.Schema) -> list[str]:
    """A pandas index is stored as a column, but is none."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name not in indexes and not is_unnamed_index(name)]
