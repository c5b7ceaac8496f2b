"""The model file: a NumPy .npz archive with a JSON header. docs/saving.md describes it."""

import contextlib
import io
import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastlogit.data.gaps import Gaps
from fastlogit.data.schema import Schema
from fastlogit.estimators.export import core_attributes
from fastlogit.estimators.parameters import engine_solver
from fastlogit.estimators.plain_values import NotPlain, decode, encode
from fastlogit.exceptions import warn
from fastlogit.optimize.records import Iteration, Status
from fastlogit.parser_lock import parser_lock
from fastlogit.solving.names import has_names
from fastlogit.version import __version__

FORMAT_VERSION = 2
_FORMAT = "fastlogit model"
_ATTRIBUTES = (
    *("classes_", "intercept_", "n_iter_", "n_features_in_", "feature_names_in_", "n_passes_", "solver_"),
    *("C_", "alpha_", "l1_ratio_", "Cs_", "alphas_", "l1_ratios_", "scores_", "coefs_paths_"),
)


def save(model: Any, path: str | os.PathLike[str] | IO[bytes]) -> None:
    # A user's subclass is saved as the estimator that it extends.
    kind = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("fastlogit."))
    name = kind.__name__
    arrays: list[np.ndarray] = []
    header = {"format": _FORMAT, "version": FORMAT_VERSION, "written_by": __version__, "estimator": name}
    header["parameters"] = _encode_parameters(model, kind().get_params(), arrays)
    try:
        header["state"] = {key: encode(value, arrays) for key, value in _state(model).items()}
    except NotPlain as error:
        raise ValueError(f"A label, name or level is {error}, which cannot be saved. Convert it to text.") from None
    members: dict[str, Any] = {f"array_{number}": array for number, array in enumerate(arrays)}
    members = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **members}
    if isinstance(path, str | os.PathLike):
        _write_atomically(Path(path), **members)
        return
    _check_binary(path, "write")
    content = io.BytesIO()  # an archive is written with seeks, which a pipe or a compressed file lacks
    np.savez(content, **members)
    path.write(content.getvalue())


def _check_binary(file: Any, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"Pass a path, or a file opened in binary mode ('{method[0]}b'); got {type(file).__name__}.")


def _encode_parameters(model: Any, defaults: dict[str, Any], arrays: list[np.ndarray]) -> dict[str, Any]:
    encoded = {}
    for name in defaults:
        value = getattr(model, name)
        try:
            encoded[name] = encode(_plain_parameter(value, getattr(model, "_schema", None)), arrays)
        except NotPlain as error:
            warn(f"{name} is {error}, which a file without pickle cannot hold. It will load as {defaults[name]!r}.")
    return encoded


def _plain_parameter(value: Any, schema: Schema | None) -> Any:
    """A pandas Series keeps its names, which say which column each value is for; also as one side of `bounds`."""
    if has_names(value, schema):
        return dict(value)
    if hasattr(value, "lb"):  # scipy.optimize.Bounds
        return value.lb, value.ub
    if type(value) in (tuple, list):
        return type(value)(_plain_parameter(item, schema) for item in value)
    return value


def _state(model: Any) -> dict[str, Any]:
    state = {name: getattr(model, name) for name in _ATTRIBUTES if hasattr(model, name)}
    state |= core_attributes(model)
    if hasattr(model, "history_"):
        state["history"] = [list(record) for record in model.history_]
        state["status"] = model.status_.value
    if (schema := getattr(model, "_schema", None)) is not None:
        state["names"] = schema.names
        state["levels"] = schema.levels
        state["empty_levels"] = schema.empty_levels
        state["open_columns"] = sorted(model._open_columns)
    if (means := getattr(model, "_means", None)) is not None:
        state["means"] = means
    if (gaps := getattr(model, "_gaps", None)) is not None:
        state["fill"] = gaps.fill
        state["flagged"] = gaps.flagged
    state["has_offset"] = bool(model._has_offset)
    return state


def _write_atomically(path: Path, **members: Any) -> None:
    path = path.resolve()  # write through a link, not over it
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {path.parent}.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Add a file name.")
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str] | IO[bytes], estimators: dict[str, Any]) -> Any:
    """`estimators` has the classes by name. They import this module, so it cannot import them."""
    opened: IO[bytes]
    if isinstance(path, str | os.PathLike):
        name = os.fspath(path)
        opened = open(path, "rb")  # noqa: SIM115
    else:
        _check_binary(path, "read")
        name = "The file"
        opened = io.BytesIO(path.read())
        if not opened.getbuffer().nbytes:
            raise ValueError("The file is at its end. If it was just written, call seek(0) first.")
    with opened as file:
        try:
            _check_archive(file)
            with parser_lock(), np.load(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != _FORMAT:
                    raise ValueError("it has another format")
                if header["version"] <= FORMAT_VERSION:
                    return _rebuild(header, archive, estimators)
        except ImportError:
            raise
        except Exception as error:  # each layer of the file fails in ways of its own
            raise ValueError(f"{name} is damaged, or is not a fastlogit model: {error}") from error
    raise ValueError(
        f"{name} has format version {header['version']}, from a newer fastlogit. This one reads up to "
        f"version {FORMAT_VERSION}: upgrade it."
    )


def _check_archive(file: Any) -> None:
    with zipfile.ZipFile(file) as archive:
        # Members are stored as they are, so a small file cannot unpack into a huge one.
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()) or archive.testzip():
            raise ValueError("a checksum is wrong, or a member is compressed")
    file.seek(0)


def _rebuild(header: dict[str, Any], archive: Any, estimators: dict[str, Any]) -> Any:
    parameters, state = (
        {key: decode(value, archive) for key, value in header[part].items()} for part in ("parameters", "state")
    )
    model = estimators[header["estimator"]](**parameters)
    if header["version"] == 1:
        state = _from_version_1(state, model.solver)
    vars(model).update({name: state[name] for name in ("coef_", *_ATTRIBUTES) if name in state})
    if "history" in state:
        model.history_ = tuple(Iteration(*row) for row in state["history"])
        model.status_ = Status(state["status"])
    flagged = state.get("flagged", [])
    model._schema = (
        Schema(state["names"], state["levels"], state["empty_levels"], flagged=flagged) if "names" in state else None
    )
    model._gaps = Gaps(state["fill"].astype(np.float64), flagged) if "fill" in state else None
    model._means = state.get("means")
    model._has_offset = state["has_offset"]
    model._open_columns = set(state.get("open_columns", ()))
    k = len(model.classes_) if len(model.classes_) > 2 else 1
    if model.coef_.shape != (k, len(model.coef_names_)) or model.intercept_.shape != (k,):
        raise ValueError("its coefficients do not match its classes and columns")
    if model._gaps is not None:  # kernels trust these
        is_factor = np.zeros(len(model._gaps.fill), bool)
        for position in model._schema.levels if model._schema else ():
            is_factor[model._schema.spans[position]] = True
        if len(is_factor) + len(flagged) != model.coef_.shape[1] or is_factor[flagged].any():
            raise ValueError("its indicators do not match its columns")
    return model


def _from_version_1(state: dict[str, Any], solver: str) -> dict[str, Any]:
    """Add what follows from the rest. The training means were not kept."""
    state = state | {"has_offset": False, "solver_": engine_solver(solver)}
    if "C_" in state:
        state |= {"alpha_": 1 / state["C_"], "alphas_": 1 / state["Cs_"]}
    return state
