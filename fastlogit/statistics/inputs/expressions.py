"""One factor of a formula: a column's name, or Python code with the names that it uses."""

import ast
import copy
import functools
import importlib
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlogit.parser_lock import parser_lock
from fastlogit.statistics.inputs.functions import FUNCTIONS
from fastlogit.statistics.inputs.gaps import is_gap_aware, names_in, with_gaps
from fastlogit.statistics.inputs.interpreter import Interpreter, attributes_in
from fastlogit.statistics.inputs.quoting import alias, real_name, with_names
from fastlogit.statistics.inputs.tables import is_reordered

POWER_ADVICE = "A power is written with '**', not '^', and inside I(), as in I(age**2)."

_FROM_R = {
    "offset": "An offset is not a term here: pass offset= a column's name or an array.",
    "strata": "Matched sets are not a term here: pass matched= a column's name.",
    "cluster": "Clusters are not a term here: pass cluster= a column's name.",
    "factor": "For a factor, write C(x).",
    "ordered": "For a factor, write C(x).",
    "rcs": "For a restricted cubic spline with k knots, write ns(x, k - 1), and give knots= to place them.",
    "relevel": "To choose a reference level, write C(x, contr.treatment('level')).",
}
_UNKNOWN_NAME = "A column's name goes in backticks if it has dots or spaces."
# With these, as with the signs for them, integers could overflow.
_PRODUCTS = {"power", "pow", "square", "poly", "multiply", "mul", "prod", "cumprod", "dot", "reciprocal"}


class Evaluated(NamedTuple):
    value: Any
    unlearnt: np.ndarray | None = None  # the rows where a transform that learns had no input
    extrapolated: np.ndarray | None = None  # those beyond the bounds of a spline


class _Module(NamedTuple):
    """Modules do not pickle, but their names do."""

    name: str


class Expression:
    """`state` holds what transforms such as `center` and `bs` learn from the first rows that they see."""

    def __init__(self, name: str, code: str | None = None, columns: Collection[str] = (), scope: Any = None) -> None:
        """`code` has an alias for each awkward name. Without it, `name` is a column's."""
        self.name = name
        self.is_code = code is not None
        self.is_variable = code is None  # whether its values are a column's own
        self.is_gap_aware = False  # whether it may have a value where a variable has none, or the reverse
        self.may_have_one_level = False  # as in one of many fits, where it then has no contrast
        self.variables = [] if self.is_code else [name]
        self.state: dict[str, Any] = {}
        self.transforms: Mapping[str, Any] = {}  # to use in place of the usual functions
        self._code = code
        self._captured: dict[str, Any] = {}
        self._captured_by_row: set[str] = set()
        self._multiplies = False
        self._lookups: set[str] = set()  # the names of tables that are read by key, and not by row
        if code is not None:
            self._inspect(_parsed(code), columns, scope or {})

    def unlearnt(self) -> "Expression":
        """A copy for one of many fits, which learns afresh."""
        fresh = copy.copy(self)
        fresh.state = {}
        fresh.may_have_one_level = True
        return fresh

    @property
    def in_code(self) -> list[str]:
        """The variables that it computes with."""
        return [] if self.is_variable else self.variables

    def _inspect(self, tree: ast.expr, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        nodes = list(ast.walk(tree))
        if any(isinstance(node, ast.BitXor) for node in nodes):
            raise ValueError(f"In {self.name!r}: {POWER_ADVICE}")
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            if isinstance(node, ast.Name):
                self._resolve(real_name(node.id), node in called, columns, scope)
        self.variables = list(dict.fromkeys(self.variables))
        tables = (table for node in nodes for table in _looked_up(node, self._aliases))
        self._lookups = {each.id for table in tables for each in ast.walk(table) if isinstance(each, ast.Name)}
        labels = _argument_of("C", tree)
        self.is_variable = isinstance(labels, ast.Name) and len(self.variables) == 1
        names = attributes_in(tree)
        has_sign = any(isinstance(node, ast.Mult | ast.Pow | ast.Sub) for node in nodes)
        self._multiplies = labels is None and (has_sign or not _PRODUCTS.isdisjoint(names))
        names += [name for value in self._captured.values() if callable(value) for name in names_in(value)]
        self.is_gap_aware = is_gap_aware(names)

    @property
    def _aliases(self) -> list[str]:
        return [alias(name) for name in self.variables]

    def _resolve(self, name: str, called: bool, columns: Collection[str], scope: Mapping[str, Any]) -> None:
        if name in columns and not called:
            self.variables.append(name)
        elif name in scope and name != "C" and (callable(scope[name]) or not called):
            value = scope[name]
            self._captured[alias(name)] = _Module(value.__name__) if isinstance(value, ModuleType) else value

    def align(self, data: Any) -> None:
        """Put the caller's pandas objects in the order of the data's rows, and number them as its columns are."""
        for name in self._captured.keys() - self._lookups:
            self._captured[name] = self._aligned(name, self._captured[name], data)
            if _has_rows(self._captured[name], len(data)):
                self._captured_by_row.add(name)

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

    def evaluate(self, columns: Mapping[str, pd.Series], used: np.ndarray) -> Evaluated:
        """`columns` may have gaps. A transform that has yet to learn does so from the rows in `used`."""
        if self._code is None:
            return Evaluated(columns[self.name])
        captured = {
            name: importlib.import_module(value.name) if isinstance(value, _Module) else value
            for name, value in self._captured.items()
        }
        functions = {**FUNCTIONS, **self.transforms, **captured}
        own = {alias(name): self._prepared(columns[name]) for name in self.variables}
        interpreter = Interpreter(functions, own, self._captured_by_row.union(own), self.state, used)
        try:
            with np.errstate(all="ignore"):  # NaN and infinity are reported afterwards, with the term's name
                value = interpreter.run(_parsed(self._code))
        except Exception as error:
            advice = f" {_FROM_R.get(str(error.name), _UNKNOWN_NAME)}" if isinstance(error, NameError) else ""
            cause = f"{type(error).__name__}: {with_names(str(error))}"
            raise ValueError(f"Cannot evaluate {self.name!r}: {cause}.{advice}") from error
        return Evaluated(value, interpreter.unlearnt, interpreter.extrapolated)

    def _prepared(self, series: pd.Series) -> pd.Series:
        """Arithmetic on integers overflows silently, and on float32 loses digits."""
        if self.is_variable:
            return series
        series = with_gaps(series)
        if series.dtype.kind not in "iuf":
            return series
        if self._multiplies or series.dtype.kind == "f":
            return series if series.dtype == np.float64 else series.astype(np.float64)
        return series.astype(np.int64 if isinstance(series.dtype, np.dtype) else "Int64")


class _Unquote(ast.NodeTransformer):
    """`Q("a b")` is another way to put a name in backticks."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        argument = _argument_of("Q", node)
        if isinstance(argument, ast.Constant):
            return ast.copy_location(ast.Name(alias(str(argument.value)), ast.Load()), node)
        return self.generic_visit(node)


@functools.lru_cache(1024)
def _parsed(code: str) -> ast.expr:
    with parser_lock():
        return _Unquote().visit(ast.parse(code.strip(), mode="eval").body)


def _has_rows(value: Any, n_rows: int) -> bool:
    if type(value) is dict:
        return any(_has_rows(each, n_rows) for each in value.values())
    return isinstance(value, pd.Series | pd.DataFrame | np.ndarray) and value.shape[:1] == (n_rows,)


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
