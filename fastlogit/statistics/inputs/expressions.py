"""One factor of a formula: a column's name, or Python code that `formulaic` evaluates."""

import ast
import builtins
import importlib
import re
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from fastlogit.parser_lock import parser_lock
from fastlogit.statistics.inputs.tables import is_numeric, is_reordered

POWER_ADVICE = "A power is written with '**', not '^', and inside I(), as in I(age**2)."

_FROM_R = {
    "offset": "An offset is not a term here: pass offset= a column's name or an array.",
    "ns": "For a natural spline, write cr(x, df=4).",
    "factor": "For a factor, write C(x).",
    "ordered": "For a factor, write C(x).",
    "relevel": "To choose a reference level, write C(x, contr.treatment('level')).",
}
_UNKNOWN_NAME = "A column's name goes in backticks if it has dots or spaces."


class Categorized(NamedTuple):
    """What `C(...)` gives. `formulaic`'s own would go on to make a matrix of dummies."""

    data: Any
    contrasts: Any = None
    levels: Any = None


class _Module(NamedTuple):
    """Modules do not pickle, but their names do."""

    name: str


class Expression:
    """`state` holds what transforms such as `center` and `bs` learn from the first rows that they see."""

    def __init__(self, name: str, code: bool = False, columns: Collection[str] = (), scope: Any = None) -> None:
        self.name, self.is_code = name, code
        self.variables = [] if code else [name]
        self.state: dict[str, Any] = {}
        self.transforms: Mapping[str, Any] = {}  # to use in place of `formulaic`'s
        self._captured: dict[str, Any] = {}
        self._multiplies = False
        self._lookups: set[str] = set()  # the names of tables that are read by key, and not by row
        self.is_variable = not code  # whether its values are a column's own
        if code:
            self._inspect(columns, scope or {})

    @property
    def in_code(self) -> list[str]:
        """The variables that it computes with."""
        return [] if self.is_variable else self.variables

    def _inspect(self, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        quoted = {f"_quoted_{i}": name for i, name in enumerate(re.findall("`([^`]*)`", self.name))}
        aliases = iter(quoted)
        with parser_lock():
            tree = ast.parse(re.sub("`[^`]*`", lambda _: next(aliases), self.name).strip(), mode="eval").body
        nodes = list(ast.walk(tree))
        if any(isinstance(node, ast.BitXor) for node in nodes):
            raise ValueError(f"In {self.name!r}: {POWER_ADVICE}")
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            if isinstance(node, ast.Name):
                self._resolve(quoted.get(node.id, node.id), node in called, columns, scope)
            elif (argument := _argument_of("Q", node)) is not None and isinstance(argument, ast.Constant):
                self.variables.append(str(argument.value))
        self.variables = list(dict.fromkeys(self.variables))
        tables = (table for node in nodes for table in _looked_up(node, self.variables))
        self._lookups = {each.id for table in tables for each in ast.walk(table) if isinstance(each, ast.Name)}
        labels = _argument_of("C", tree)
        self.is_variable = isinstance(labels, ast.Name) and len(self.variables) == 1
        self._multiplies = labels is None and any(isinstance(node, ast.Mult | ast.Pow | ast.Sub) for node in nodes)

    def _resolve(self, name: str, called: bool, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        if name in columns and not (called and (name in TRANSFORMS or hasattr(builtins, name))):
            self.variables.append(name)
        elif name in scope and name != "C" and (callable(scope[name]) or not called):
            value = scope[name]
            self._captured[name] = _Module(value.__name__) if isinstance(value, ModuleType) else value

    def align(self, data: Any) -> None:
        """Put the caller's pandas objects in the order of the data's rows, and number them as its columns are."""
        for name in self._captured.keys() - self._lookups:
            self._captured[name] = self._aligned(name, self._captured[name], data)

    def _aligned(self, name: str, value: Any, data: Any) -> Any:
        if type(value) is dict:
            return {key: self._aligned(name, each, data) for key, each in value.items()}
        if not isinstance(value, pd.Series | pd.DataFrame) or len(value) != len(data):
            return value
        if isinstance(data, pd.DataFrame) and is_reordered(value.index, data.index):
            if not (value.index.is_unique and data.index.is_unique):
                raise ValueError(
                    f"In {self.name!r}, {name} has the data's index in another order, and its labels repeat. "
                    "Make it a column of the data."
                )
            value = value.reindex(data.index)
        return value.reset_index(drop=True)

    def evaluate(self, columns: Mapping[str, pd.Series]) -> Any:
        if not self.is_code:
            return columns[self.name]
        captured = {
            name: importlib.import_module(value.name) if isinstance(value, _Module) else value
            for name, value in self._captured.items()
        }
        data = LayeredMapping({name: self._widened(columns[name]) for name in self.variables}, name="data")
        environment = LayeredMapping(data, captured, {"C": Categorized}, self.transforms, TRANSFORMS)
        try:
            # NaN and infinity are reported afterwards, with the term's name.
            with parser_lock(), np.errstate(all="ignore"):
                return stateful_eval(self.name, environment, None, self.state, None)
        except Exception as error:
            advice = f" {_FROM_R.get(str(error.name), _UNKNOWN_NAME)}" if isinstance(error, NameError) else ""
            raise ValueError(f"Cannot evaluate {self.name!r}: {type(error).__name__}: {error}.{advice}") from error

    def _widened(self, series: pd.Series) -> pd.Series:
        """Arithmetic on integers overflows silently, and on float32 loses digits."""
        if not is_numeric(series) or series.dtype.kind == "b" or self.is_variable:
            return series
        wide = np.float64 if self._multiplies or series.dtype.kind == "f" else np.int64
        return series if series.dtype == wide else series.astype(wide)


def _looked_up(node: ast.AST, variables: list[str]) -> list[ast.expr]:
    """`table` in `x.map(table)`, `table[x]` and `table.loc[x]`."""
    if isinstance(node, ast.Subscript) and getattr(node.slice, "id", None) in variables:
        return [node.value]
    return node.args if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in ("map", "replace") else []


def _argument_of(function: str, node: ast.AST) -> ast.AST | None:
    """The first argument, if `node` calls `function`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == function and node.args:
        return node.args[0]
    return None
