"""Python and NumPy values as JSON, and back with their types. Numeric arrays are kept aside, in binary."""

import datetime
import decimal
import math
import re
from typing import Any

import numpy as np


def _read_datetime(text: str) -> datetime.datetime:
    if re.search(r"\.\d{7}", text):  # from pandas. Without its nanoseconds it would be another level
        import pandas as pd

        return pd.Timestamp(text)
    return datetime.datetime.fromisoformat(text)


_AS_TEXT: dict[str, Any] = {
    "datetime": (datetime.datetime, _read_datetime),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
}


class NotPlain(TypeError):
    """The value has no form in the file."""


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Anything that JSON lacks becomes an object with one key, which names its type."""
    if isinstance(value, np.ndarray | np.datetime64 | np.timedelta64) and value.dtype.kind not in "OT":
        arrays.append(np.asarray(value))
        return {"array": len(arrays) - 1}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple | range | np.ndarray):
        return {"objects" if isinstance(value, np.ndarray) else "tuple": [encode(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[encode(key, arrays), encode(item, arrays)] for key, item in value.items()]}
    return _encode_other(value, arrays)


def _encode_other(value: Any, arrays: list[np.ndarray]) -> Any:
    for name, (kind, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {name: str(value)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, datetime.timedelta):
        if getattr(value, "nanoseconds", 0):  # rounded, it would be another level
            raise NotPlain("a duration with nanoseconds")
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    library = type(value).__module__.partition(".")[0]
    kind = type(value).__name__
    if (library, kind) == ("pandas", "Interval"):  # the levels that pandas.cut makes
        return {"interval": encode([value.left, value.right, value.closed], arrays)}
    if (library, kind) == ("pandas", "Period"):
        return {"period": [value.ordinal, value.freqstr]}
    if hasattr(value, "__array__"):
        return encode(np.asarray(value), arrays)
    raise NotPlain(f"a value of type {kind}")


def decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    content = decode(content, arrays)
    if name == "array":
        return arrays[f"array_{content}"][()]
    if name in ("interval", "period"):
        import pandas as pd

        return pd.Interval(*content) if name == "interval" else pd.Period(ordinal=content[0], freq=content[1])
    if name in _AS_TEXT:
        return _AS_TEXT[name][1](content)
    return _DECODERS[name](content)


_DECODERS: dict[str, Any] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "bytes": bytes.fromhex,
    "objects": lambda items: np.array(items, dtype=object),
    "timedelta": lambda parts: datetime.timedelta(*parts),
}
