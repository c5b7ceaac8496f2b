"""The columns that folders named `key=value` give. A name is text, so each key's type must be recovered."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds

from fastlogit.data.frames import pandas_columns_in

# Numbers as programs write them. Any other spelling, such as 01 or 1.10, was text.
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_FRACTION = re.compile(r"-?(0|[1-9]\d{0,15})(\.0|\.\d*[1-9])?([eE][-+]\d+)?", re.ASCII)


def key_fields(paths: Any, files: list[str], schemas: list[pa.Schema]) -> pa.Schema:
    """`schemas` are those of the `files`. Polars stores a key in the files too, and there it has its true type."""
    folders = (folder for file in files for folder in file.split("/")[:-1])
    names = dict.fromkeys(unquote(folder.partition("=")[0]) for folder in folders if "=" in folder)
    as_text = pa.schema((name, pa.string()) for name in names if not all(name in each.names for each in schemas))
    if not len(as_text):
        return as_text
    dataset = ds.dataset(paths, as_text, "parquet", partitioning=ds.partitioning(as_text, flavor="hive"))
    spellings: dict[str, set[str]] = {}
    for fragment in dataset.get_fragments():
        for name, value in ds.get_partition_keys(fragment.partition_expression).items():
            spellings.setdefault(name, set()).update([] if value is None else [value])
    written = pandas_columns_in(schemas[0])
    return pa.schema(
        (name, _recorded_type(written.get(name)) or _evident_type(values)) for name, values in spellings.items()
    )


def _recorded_type(column: Mapping[str, Any] | None) -> pa.DataType | None:
    """From what pandas wrote of the column. It does not say of what type a categorical's levels are."""
    if column is None:
        return None
    pandas_type = column["pandas_type"]
    if pandas_type == "unicode" or column["numpy_type"].startswith(("str", "large_string")):
        return pa.string()
    if pandas_type in ("float32", "float64", "date"):
        return pa.date32() if pandas_type == "date" else pa.type_for_alias(pandas_type)
    if pandas_type in ("datetime", "datetimetz"):
        return pa.timestamp("ns", (column["metadata"] or {}).get("timezone"))
    return None


def _evident_type(values: set[str]) -> pa.DataType:
    if all(map(_WHOLE_NUMBER.fullmatch, values)):
        return pa.int64()
    if all(map(_FRACTION.fullmatch, values)):
        return pa.float64()
    return pa.bool_() if values <= {"true", "false", "True", "False"} else pa.string()
