"""A fitted model as plain scikit-learn objects."""

from collections.abc import Collection
from typing import Any

import numpy as np
import sklearn.linear_model
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils import check_array

from fastlogit.data.gaps import Gaps
from fastlogit.data.schema import Schema
from fastlogit.estimators.parameters import effective_C, effective_l1_ratio
from fastlogit.exceptions import warn
from fastlogit.sklearn_versions import penalty_parameters


def core_attributes(model: Any) -> dict[str, Any]:
    """Copies of what prediction needs, in the shapes that a fit gives. A user may have set them in others."""
    coef = model._dense_coef().copy(order="K")
    return {
        "classes_": np.array(model.classes_),
        "coef_": coef,
        "intercept_": np.broadcast_to(model.intercept_, len(coef)).copy(),
        "n_features_in_": getattr(model, "n_features_in_", coef.shape[1]),
    }


def to_sklearn(model: Any) -> Any:
    if getattr(model, "_has_offset", False):
        warn(
            "The model was fitted with an offset, which scikit-learn cannot take. Add it to the exported model's "
            "decision_function, or use to_onnx()."
        )
    if hasattr(model, "C_"):
        C = model.C_
        l1_ratio = model.l1_ratio_
    else:
        C = effective_C(model)
        l1_ratio = effective_l1_ratio(model.penalty, model.l1_ratio)
    plain = sklearn.linear_model.LogisticRegression(
        **penalty_parameters(C, l1_ratio),
        solver="saga" if l1_ratio else "lbfgs",
        fit_intercept=model.fit_intercept,
        class_weight=model.class_weight,
        max_iter=model.max_iter,
    )
    vars(plain).update(core_attributes(model), n_iter_=np.array([np.max(getattr(model, "n_iter_", 0))], np.int32))
    schema = getattr(model, "_schema", None)
    gaps = getattr(model, "_gaps", None)
    if gaps is not None or (schema is not None and schema.levels):
        encoder, columns = _encoder(schema, gaps, model._columns_open_to_new_levels(), model.n_features_in_)
        plain.coef_ = plain.coef_[:, columns]
        plain.n_features_in_ = len(columns)
        return Pipeline([("encode", encoder), ("model", plain)])
    if hasattr(model, "feature_names_in_"):
        plain.feature_names_in_ = model.feature_names_in_.copy()
    return plain


def _encoder(
    fitted: Schema | None, gaps: Gaps | None, open_columns: Collection[int], n_inputs: int
) -> tuple[ColumnTransformer, list[int]]:
    """A fitted transformer, and the design column of each of its outputs."""
    schema = fitted or Schema(list(range(n_inputs)))
    numeric = schema.numeric_positions
    columns = [schema.spans[position].start for position in numeric]
    steps: list[tuple[str, Any, list[int]]] = [("numeric", "passthrough" if gaps is None else SimpleImputer(), numeric)]
    example: list[Any] = [0.0] * n_inputs  # one row to fit on, whose numbers become the imputer's means
    if gaps is not None:
        positions = dict(zip(columns, numeric))
        for column, position in positions.items():
            example[position] = gaps.fill[column]
        steps.append(("missing", MissingIndicator(features="all"), [positions[column] for column in gaps.flagged]))
        columns += range(len(gaps.fill), len(gaps.fill) + len(gaps.flagged))
    for position, numbers in schema.level_numbers.items():
        levels = [level for level in numbers if level is not None]
        columns += [schema.spans[position].start + numbers[level] for level in levels]
        if None in numbers:
            levels.append(np.nan)
            columns.append(schema.spans[position].start + numbers[None])
        unknown = "ignore" if position in open_columns else "error"
        steps.append((f"column{position}", OneHotEncoder(categories=[levels], handle_unknown=unknown), [position]))
        example[position] = levels[0]
    steps = [
        (name, step if step == "passthrough" else make_pipeline(*_gaps_as_nan(fitted is not None), step), positions)
        for name, step, positions in steps
    ]
    if fitted is None:
        return ColumnTransformer(steps).fit(np.array([example])), columns
    encoder = ColumnTransformer(steps).fit(_pandas().DataFrame([example], columns=schema.names))
    for step in encoder.named_transformers_.values():
        if isinstance(step, Pipeline):  # scikit-learn 1.6 makes up names for the frame in between, then insists on them
            vars(step[-2]).pop("feature_names_in_", None)
    return encoder, columns


def _gaps_as_nan(is_table: bool) -> list[Any]:
    """scikit-learn knows a gap only as NaN. It would take None or pandas' NA for a value, or for a new level."""
    calls: list[tuple[Any, dict[str, Any]]]
    if is_table:
        frame = _pandas().DataFrame
        calls = [(np.asarray, {"dtype": object}), (frame, {"dtype": object}), (frame.to_numpy, {"na_value": np.nan})]
    else:
        calls = [(check_array, {"accept_sparse": True, "dtype": np.float64, "ensure_all_finite": "allow-nan"})]
    return [FunctionTransformer(call, kw_args=options, feature_names_out="one-to-one") for call, options in calls]


def _pandas() -> Any:
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("to_sklearn needs pandas for a model with factors or gaps: pip install pandas") from None
    return pd
