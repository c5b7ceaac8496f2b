"""A fitted model as an ONNX graph, which reads the raw columns.

ONNX has no operator that raises an error. A value that the model refuses becomes an index outside a table, which a
runtime must report, with the name of the node.
"""

import itertools
import numbers
import re
from typing import Any

import numpy as np

try:
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package, which fastlogit's `onnx` extra installs.") from error


from fastlogit.data.gaps import Gaps
from fastlogit.data.schema import Schema
from fastlogit.estimators.export import core_attributes
from fastlogit.version import __version__

_OPSETS = {"": 20, "ai.onnx.ml": 4}
_IR_VERSION = 9
# ONNX text cannot be null. The last three are what onnxruntime makes of None, NaN and pandas' NA.
_MISSING_TEXT = ("", "None", "nan", "<NA>")
_LARGEST_EXACT_INTEGER = 2**53  # in a float64
_SPACE = r"[\s\v\x1c-\x1f\x85\pZ]"  # what `str.strip` removes, in the syntax of RE2
_LONGEST_PATTERN = 50_000  # characters. RE2 refuses a pattern that needs over 8 MB


class _Graph:
    """Collects inputs, nodes and constants. Each method returns the name of the value that it adds."""

    def __init__(self, input_names: list[str]) -> None:
        self.inputs: dict[str, Any] = {}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._taken = set(input_names)
        self._numbers = itertools.count()

    def new_name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def input(self, name: str, kind: int, width: int = 1) -> str:
        self.inputs[name] = helper.make_tensor_value_info(name, kind, ["rows", width])
        return name

    def constant(self, values: Any) -> str:
        name = self.new_name(f"constant{next(self._numbers)}")
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def node(self, operator: str, *inputs: str, output: str | None = None, **options: Any) -> str:
        output = self.new_name(output or f"{operator}{next(self._numbers)}")
        self.nodes.append(helper.make_node(operator, inputs, [output], **options))
        return output


def to_onnx(model: Any, dtype: Any) -> ModelProto:
    core = core_attributes(model)
    dtype = np.dtype(dtype or (np.float32 if core["coef_"].dtype == np.float32 else np.float64))
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be np.float32 or np.float64; got {dtype}.")
    number_type = helper.np_dtype_to_tensor_dtype(dtype)
    coef = core["coef_"].T.astype(np.float64)
    k = coef.shape[1]
    schema = getattr(model, "_schema", None)
    names = ["X"] if schema is None else list(map(str, schema.names))
    if "" in names or len(set(names)) < len(names):
        raise ValueError(f"ONNX needs a name of its own for each column, but they are {names!r:.300}.")

    graph = _Graph(names)
    terms = _numeric_terms(graph, schema, getattr(model, "_gaps", None), coef, core["n_features_in_"], number_type)
    if schema is not None:
        open_columns = model._columns_open_to_new_levels()
        terms += [_factor_term(graph, schema, position, coef, position in open_columns) for position in schema.levels]
    if getattr(model, "_has_offset", False):
        names.append(graph.input(graph.new_name("offset"), number_type, k))
        terms.append(graph.node("Cast", names[-1], to=TensorProto.DOUBLE))
    eta = graph.constant(core["intercept_"].astype(np.float64))
    for term in terms:
        eta = graph.node("Add", eta, term)
    outputs = _outputs(graph, _refuse_nonfinite(graph, eta), core["classes_"], number_type)

    inputs = [graph.inputs[name] for name in names]
    return helper.make_model(
        helper.make_graph(graph.nodes, "logistic regression", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="fastlogit",
        producer_version=__version__,
    )


def _numeric_terms(
    graph: _Graph, schema: Schema | None, gaps: Gaps | None, coef: np.ndarray, n_inputs: int, number_type: int
) -> list[str]:
    """The part of the linear predictors that comes from the numeric columns, and that from their indicators."""
    if schema is None:
        columns = list(range(n_inputs))
        X = graph.input("X", number_type, n_inputs)
    else:
        positions = schema.numeric_positions
        if not positions:
            return []
        columns = [schema.spans[position].start for position in positions]
        inputs = [graph.input(str(schema.names[position]), number_type) for position in positions]
        X = graph.node("Concat", *inputs, axis=1)
    X = graph.node("Cast", X, to=TensorProto.DOUBLE)
    if gaps is None:
        return [graph.node("MatMul", X, graph.constant(coef[columns]))]
    is_missing = graph.node("IsNaN", X)
    filled = graph.node("Where", is_missing, graph.constant(gaps.fill[columns]), X)
    indicator_coef = np.zeros((len(columns), coef.shape[1]))
    indicator_coef[np.searchsorted(columns, gaps.flagged)] = coef[len(gaps.fill) :]
    indicators = graph.node("Cast", is_missing, to=TensorProto.DOUBLE)
    return [
        graph.node("MatMul", filled, graph.constant(coef[columns])),
        graph.node("MatMul", indicators, graph.constant(indicator_coef)),
    ]


def _factor_term(graph: _Graph, schema: Schema, position: int, coef: np.ndarray, allow_unseen: bool) -> str:
    """Look up each row's level, and then that level's coefficients."""
    name = str(schema.names[position])
    span = schema.spans[position]
    table = coef[span.start : span.stop]
    unseen = len(table)
    if allow_unseen:
        table = np.vstack([table, np.zeros(coef.shape[1])])
    known = dict(schema.level_numbers[position])
    missing = known.pop(None, unseen)
    if known and all(isinstance(level, numbers.Real) for level in known):
        is_too_large = any(isinstance(level, int) and abs(level) > _LARGEST_EXACT_INTEGER for level in known)
        keys = np.array(list(known), np.int64 if is_too_large else np.float64)
    else:
        known = dict.fromkeys(_MISSING_TEXT, missing) | {str(level): number for level, number in known.items()}
        keys = np.array(list(known), object)
    levels = graph.input(name, helper.np_dtype_to_tensor_dtype(keys.dtype))
    codes = graph.node(
        "LabelEncoder",
        levels,
        domain="ai.onnx.ml",
        keys_tensor=numpy_helper.from_array(keys),
        values_tensor=numpy_helper.from_array(np.array(list(known.values()), np.int64)),
        default_tensor=numpy_helper.from_array(np.array([unseen], np.int64)),
    )
    if keys.dtype == np.float64:
        codes = graph.node("Where", graph.node("IsNaN", levels), graph.constant(np.int64(missing)), codes)
    text = [level for level in schema.level_numbers[position] if isinstance(level, str)]
    if allow_unseen and text:
        is_new = graph.node("Equal", codes, graph.constant(np.int64(unseen)))
        is_misspelt = graph.node("And", is_new, graph.node("RegexFullMatch", levels, pattern=_with_any_spaces(text)))
        codes = graph.node("Where", is_misspelt, graph.constant(np.int64(len(table))), codes)
    codes = graph.node("Squeeze", codes, graph.constant(np.array([1], np.int64)))
    return graph.node("Gather", graph.constant(table), codes, name=f"Column {name!r} needs a level that the fit saw")


def _with_any_spaces(levels: list[str]) -> str:
    """A pattern for these levels with any spaces around them. If they are too many, for any text with such spaces."""
    choices = "|".join(re.escape(level.strip()) for level in levels)
    return f"{_SPACE}*(?:{choices}){_SPACE}*" if len(choices) <= _LONGEST_PATTERN else f"(?s){_SPACE}.*|.*{_SPACE}"


def _refuse_nonfinite(graph: _Graph, eta: str) -> str:
    """The same values, once they are known to be finite."""
    is_bad = graph.node("IsNaN", graph.node("Sub", eta, eta))
    index = graph.node("Cast", is_bad, to=TensorProto.INT64)
    zeros = graph.node("Gather", graph.constant(np.zeros(1)), index, name="Input X contains NaN or infinity")
    return graph.node("Add", eta, zeros)


def _outputs(graph: _Graph, eta: str, classes: np.ndarray, number_type: int) -> list[Any]:
    """The label and the probabilities, as scikit-learn's converters name them."""
    if len(classes) == 2:
        eta = graph.node("Mul", eta, graph.constant(np.array([0.0, 1.0])))
    labels = np.array(classes.tolist())
    if labels.dtype.kind not in "biuf":
        labels = np.array(list(map(str, classes)), object)
    best = graph.node("ArgMax", eta, axis=1, keepdims=0)
    label = graph.node("Gather", graph.constant(labels), best, output="label")
    probabilities = graph.node("Cast", graph.node("Softmax", eta, axis=1), to=number_type, output="probabilities")
    return [
        helper.make_tensor_value_info(label, helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]),
        helper.make_tensor_value_info(probabilities, number_type, ["rows", len(classes)]),
    ]
