"""Runs a term's code on all the rows, one operation at a time, so that it means what it would in R.

- An operation sees the rows where its inputs are known, and is missing elsewhere. `gaps.py` lists the exceptions.
- In arithmetic, Booleans are 0 and 1.
- A transform that learns, such as `center`, does so from the rows that the fit uses.
"""

import ast
import functools
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from fastlogit.statistics.inputs.functions import EXTENDING_SPLINES, FUNCTIONS
from fastlogit.statistics.inputs.gaps import gaps_in, is_gap_aware, names_in, spread, with_gaps
from fastlogit.statistics.inputs.quoting import with_names
from fastlogit.statistics.inputs.tables import plain, select

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_TESTS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Invert: operator.invert,
}
_AND_OR: dict[type, Callable[..., Any]] = {ast.BitAnd: operator.and_, ast.BitOr: operator.or_}
_ARITHMETIC_CALLS = {"add", "sub", "mul", "div", "truediv", "pow", "diff", "dot", "poly", "interpolate"}
_LOGICAL_UFUNCS = ("logical_", "bitwise_", "invert")
_CHOICES = ("where", "mask")


class Interpreter:
    """One run of one term."""

    def __init__(
        self,
        functions: dict[str, Any],
        columns: dict[str, Any],
        by_row: Collection[str],
        state: dict[str, Any],
        used: np.ndarray,
    ) -> None:
        """`by_row` names whatever has a value for each row. Transforms add to `state`, from the rows in `used`."""
        self.functions = functions
        self.namespace = functions | columns
        self.by_row = by_row
        self.state = state
        self.used = used
        self.n_rows = len(used)
        self.unlearnt = np.zeros(len(used), bool)  # the rows where a transform that learns had no input
        self.extrapolated = np.zeros(len(used), bool)

    def run(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and node.id in self.namespace:
            return self.namespace[node.id]
        if isinstance(node, ast.Constant):
            return node.value
        if not self._reads_rows(node):
            return self._by_python(node)
        match node:
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return self._on_known_rows(_ARITHMETIC[type(sign)], _counts(self._inputs([left, right])))
            case ast.BinOp(left, sign, right) if type(sign) in _AND_OR:
                return self._and_or(_AND_OR[type(sign)], self._inputs([left, right]))
            case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
                return self._on_known_rows(_ARITHMETIC[type(sign)], _counts(self._inputs([operand])))
            case ast.UnaryOp(sign, operand) if type(sign) in _TESTS:
                return self._on_known_rows(_TESTS[type(sign)], self._inputs([operand]))
            case ast.Compare(left, [sign], [right]) if type(sign) in _TESTS:
                return self._on_known_rows(_TESTS[type(sign)], self._inputs([left, right]))
            case ast.Subscript(table, key) if not self._reads_rows(table):
                return self._on_known_rows(_look_up, self._inputs([table, key]))
            case ast.Subscript(column, key):
                owner, path = _split_attributes(column)
                return _follow(self.run(owner), path)[self.run(key)]
            case ast.Attribute():
                owner, path = _split_attributes(node)
                return self._on_known_rows(functools.partial(_follow, path=path), self._inputs([owner]))
            case ast.List(items):
                return [self.run(item) for item in items]
            case ast.Tuple(items):
                return tuple(self.run(item) for item in items)
            case ast.Call():
                return self._call(node)
        return self._on_its_columns(node)

    def _reads_rows(self, node: ast.AST) -> bool:
        return any(name in self.by_row for name in _free_names(node))

    def _by_python(self, node: ast.expr, columns: dict[str, Any] | None = None) -> Any:
        return eval(compile(ast.Expression(node), "<formula>", "eval"), self.namespace | (columns or {}))

    def _on_its_columns(self, node: ast.expr) -> Any:
        """For syntax that is not taken apart here, such as a comprehension: the whole of it is one operation."""
        if isinstance(node, ast.Lambda) or is_gap_aware(attributes_in(node)):
            return self._by_python(node)
        names = [name for name in _free_names(node) if name in self.by_row]
        inputs = self._inputs([ast.Name(name) for name in names])
        return self._on_known_rows(lambda *values: self._by_python(node, dict(zip(names, values))), inputs)

    def _inputs(self, nodes: list[ast.expr]) -> list[Any]:
        return [self._marked(self.run(node)) if self._reads_rows(node) else self.run(node) for node in nodes]

    def _marked(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._marked(item) for item in value)
        if isinstance(value, pd.Series) and len(value) == self.n_rows:
            return _Column(with_gaps(value))
        is_column = isinstance(value, np.ndarray) and value.shape == (self.n_rows,)
        return _Column(value) if is_column else value

    def _known(self, inputs: list[Any]) -> np.ndarray:
        known = np.ones(self.n_rows, bool)
        for column in _columns_in(inputs):
            known &= ~gaps_in(column)
        return known

    def _on_known_rows(self, function: Callable[..., Any], inputs: list[Any], known: np.ndarray | None = None) -> Any:
        known = self._known(inputs) if known is None else known
        if known.all():
            return function(*_each_column(inputs, lambda column: column))
        if not known.any():
            return pd.Series(np.full(self.n_rows, np.nan))
        return spread(function(*_some_rows(inputs, known)), known)

    def _on_all_rows(self, function: Callable[..., Any], inputs: list[Any], known: np.ndarray | None = None) -> Any:
        """Integers with gaps go in as floats, which every function takes, and come out as integers if they still are.

        Otherwise a batch with no gaps would give other labels than the rest.
        """
        had_integers = any(_is_nullable(column, "iu") for column in _columns_in(inputs))
        inputs = _each_column(inputs, lambda column: _Column(_integers_as_floats(column)))
        value = self._on_known_rows(function, inputs, np.ones(self.n_rows, bool) if known is None else known)
        if had_integers and isinstance(value, pd.Series) and value.dtype == np.float64:
            return with_gaps(value.convert_dtypes())
        return value

    def _and_or(self, function: Callable[..., Any], inputs: list[Any]) -> Any:
        """One side can settle the answer where the other is missing, and pandas' nullable Booleans know when."""
        inputs = _typed_if_blank(inputs, "boolean")
        if all(column.dtype.kind == "b" for column in _columns_in(inputs)):
            return self._on_all_rows(function, inputs)
        return self._on_known_rows(function, inputs)

    def _arguments(self, call: ast.Call) -> tuple[list[Any], list[str]]:
        """Their values, and the keywords of the last ones."""
        values = []
        for argument in call.args:
            if isinstance(argument, ast.Starred):
                values += self._inputs([argument.value])[0]
            else:
                values += self._inputs([argument])
        options: dict[str, Any] = {}
        for keyword in call.keywords:
            (value,) = self._inputs([keyword.value])
            options.update(value if keyword.arg is None else {keyword.arg: value})
        return [*values, *options.values()], list(options)

    def _call(self, node: ast.Call) -> Any:
        inputs, keywords = self._arguments(node)
        owner, path = _split_attributes(node.func)
        is_method = bool(path) and self._reads_rows(owner)
        if is_method:
            function = functools.partial(_call_method, path)
            inputs = self._inputs([owner]) + inputs
            names = [path[-1]]
        else:
            is_named = isinstance(node.func, ast.Name) and node.func.id in self.functions
            function = self.functions[ast.unparse(node.func)] if is_named else self._by_python(node.func)
            names = names_in(function)
        n_positional = len(inputs) - len(keywords)

        def call(*values: Any, **more: Any) -> Any:
            return function(*values[:n_positional], **dict(zip(keywords, values[n_positional:])), **more)

        if function is FUNCTIONS["C"] or function is FUNCTIONS["I"]:
            return call(*_each_column(inputs, lambda column: column))
        if getattr(function, "__is_stateful_transform__", False):
            warns = function in EXTENDING_SPLINES and "extrapolation" not in keywords
            return self._transform(with_names(ast.unparse(node)), call, _counts(inputs), warns)
        if names[0] in _ARITHMETIC_CALLS or names[0].startswith("nan") or _is_arithmetic_ufunc(function):
            inputs = _counts(inputs)
        if names[0] == "fillna" and isinstance(inputs[-1], bool | str):
            filled_type = "boolean" if isinstance(inputs[-1], bool) else object
            inputs = _typed_if_blank(inputs, filled_type)
        if names[0] in _CHOICES or function is np.select:
            return self._choose(call, inputs, condition_place=int(is_method))
        names += keywords + [name for value in inputs if callable(value) for name in names_in(value)]
        return self._on_all_rows(call, inputs) if is_gap_aware(names) else self._on_known_rows(call, inputs)

    def _choose(self, function: Callable[..., Any], inputs: list[Any], condition_place: int) -> Any:
        """`where` and `select` need a row's conditions up to the first that holds, and only the value that it picks."""
        known = np.ones(self.n_rows, bool)
        is_open = np.ones(self.n_rows, bool)
        conditions = inputs[condition_place : condition_place + 1]
        for condition in _columns_in(conditions):
            known &= ~(is_open & gaps_in(condition))
            is_open &= ~_holds(condition)
        settled = _each_column(conditions, lambda column: _Column(_holds(column)))
        inputs = [*inputs[:condition_place], *settled, *inputs[condition_place + 1 :]]
        return self._on_all_rows(function, inputs, known)

    def _transform(self, label: str, function: Callable[..., Any], inputs: list[Any], warns: bool) -> Any:
        state = self.state.setdefault(label, {})
        known = self._known(inputs)
        self.unlearnt |= ~known
        if not state and (known & ~self.used).any():
            if not (known & self.used).any():
                return pd.Series(np.full(self.n_rows, np.nan))
            function(*_some_rows(inputs, known & self.used), _state=state)
        value = self._on_known_rows(functools.partial(function, _state=state), inputs, known)
        if warns and state:
            for column in _columns_in(inputs[:1]):
                x = np.asarray(_integers_as_floats(column))
                self.extrapolated |= (x < state["lower_bound"]) | (x > state["upper_bound"])
        return value


class _Column:
    """Marks an input with a value for each row. An array of knots may have the same length by chance."""

    def __init__(self, values: pd.Series | np.ndarray) -> None:
        self.values = values


def _columns_in(inputs: Any) -> Iterator[Any]:
    for value in inputs:
        if isinstance(value, _Column):
            yield value.values
        elif type(value) in (list, tuple):
            yield from _columns_in(value)


def _each_column(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_each_column(item, change) for item in value)
    return change(value.values) if isinstance(value, _Column) else value


def _some_rows(inputs: list[Any], rows: np.ndarray) -> list[Any]:
    def take(column: Any) -> Any:
        return with_gaps(select(column, rows)) if isinstance(column, pd.Series) else column[rows]

    return _each_column(inputs, take)


def _counts(inputs: list[Any]) -> list[Any]:
    """NumPy adds Booleans as a logical or, and pandas negates them as a logical not."""

    def count(column: Any) -> _Column:
        if column.dtype.kind != "b":
            return _Column(column)
        return _Column(column.astype("Int64" if _is_nullable(column, "b") else np.int64))

    return _each_column(inputs, count)


def _is_nullable(column: Any, kinds: str) -> bool:
    return not isinstance(column.dtype, np.dtype) and column.dtype.kind in kinds


def _integers_as_floats(column: Any) -> Any:
    return column.astype(np.float64) if _is_nullable(column, "iu") else column


def _typed_if_blank(inputs: list[Any], dtype: Any) -> list[Any]:
    """A column that is all gaps comes as floats, whatever it would otherwise have held."""

    def typed(column: Any) -> _Column:
        is_blank = column.dtype.kind == "f" and gaps_in(column).all()
        return _Column(pd.Series(column).astype(dtype) if is_blank else column)

    return _each_column(inputs, typed)


def _holds(condition: Any) -> np.ndarray:
    known = ~gaps_in(condition)
    holds = np.zeros(len(known), bool)
    holds[known] = plain(select(pd.Series(condition, copy=False), known))
    return holds


def _is_arithmetic_ufunc(function: Any) -> bool:
    return isinstance(function, np.ufunc) and not function.__name__.startswith(_LOGICAL_UFUNCS)


def _split_attributes(node: ast.expr) -> tuple[ast.expr, list[str]]:
    """`day.dt.year` is `day` and ["dt", "year"]."""
    path: list[str] = []
    while isinstance(node, ast.Attribute):
        path.insert(0, node.attr)
        node = node.value
    return node, path


def _follow(owner: Any, path: list[str]) -> Any:
    return functools.reduce(getattr, path, owner)


def _call_method(path: list[str], owner: Any, /, *arguments: Any, **options: Any) -> Any:
    return _follow(owner, path)(*arguments, **options)


def _look_up(table: Any, key: Any) -> Any:
    found = table[key]
    return found.reset_index(drop=True) if isinstance(found, pd.Series) else found


@functools.lru_cache(4096)
def _free_names(node: ast.AST) -> tuple[str, ...]:
    """The names that it reads, other than the functions that it calls."""
    nodes = list(ast.walk(node))
    called = [each.func for each in nodes if isinstance(each, ast.Call)]
    return tuple(dict.fromkeys(each.id for each in nodes if isinstance(each, ast.Name) and each not in called))


def attributes_in(tree: ast.AST) -> list[str]:
    """The names of the functions, attributes and keywords in some code."""
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)) | ast.Call(func=ast.Name(id=name)):
                names.append(name)
    return names
