"""The types of a folder of Parquet files. Left to itself, Arrow would force every file into the first's."""

import contextlib
import os
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

_UNNAMED_INDEXES = "__index_level_", "__null_dask_index__"  # as pandas and Dask store them


def open_files(paths: Any) -> tuple[ds.Dataset, dict[str, str]]:
    """The dataset, and a complaint for each column whose types cannot be reconciled."""
    paths = list(map(os.path.abspath, paths)) if isinstance(paths, list | tuple) else os.fspath(paths)
    if isinstance(paths, str) and os.path.exists(paths):
        paths = os.path.abspath(paths)  # the result may read again, from another working directory
    dataset = ds.dataset(paths, format="parquet", partitioning="hive")
    if not dataset.files:
        raise ValueError(f"There are no Parquet files in {paths!r}.")
    fragments, keys = list(dataset.get_fragments()), _key_fields(dataset)
    versions: dict[str, list[pa.Field]] = {}
    for schema in [*(fragment.physical_schema for fragment in fragments), keys]:
        for field in schema:
            if field not in versions.setdefault(field.name, []):
                versions[field.name].append(field)
    fields, conflicts = [], {}
    for name, own in versions.items():
        try:
            fields.append(pa.unify_schemas([pa.schema([each]) for each in own], promote_options="permissive")[0])
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            fields.append(own[0])
            conflicts[name] = f"The files in {paths!r} disagree about a column's type: {error}"
    schema = pa.schema(fields, dataset.schema.metadata)
    if schema != dataset.schema:
        dataset = ds.dataset(paths, schema, "parquet", partitioning=ds.partitioning(keys, flavor="hive"))
    return dataset, conflicts


def data_columns(schema: pa.Schema) -> list[str]:
    """A pandas index is stored as a column, but is none."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name not in indexes and not name.startswith(_UNNAMED_INDEXES)]


def _key_fields(dataset: ds.Dataset) -> pa.Schema:
    """The columns that folders named `key=value` give. Arrow takes all but small integers for text."""
    keys: dict[str, list[Any]] = {}
    for fragment in dataset.get_fragments():
        for name, value in ds.get_partition_keys(fragment.partition_expression).items():
            keys.setdefault(name, []).append(value)
    written = (dataset.schema.pandas_metadata or {}).get("columns", [])
    text = {each["name"] for each in written if each["pandas_type"] == "unicode" or each["numpy_type"] == "str"}
    return pa.schema(
        (name, pa.string() if name in text else _narrowest(pa.array(values, dataset.schema.field(name).type)))
        for name, values in keys.items()
    )


def _narrowest(values: pa.Array) -> pa.DataType:
    for kind in (pa.int64(), pa.float64(), pa.bool_()) if pa.types.is_string(values.type) else ():
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(kind).type
    return values.type
