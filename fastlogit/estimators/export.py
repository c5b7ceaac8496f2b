"""A fitted model as plain scikit-learn objects."""

from typing import Any

import numpy as np
import sklearn.linear_model
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from fastlogit.data.schema import Schema
from fastlogit.estimators.parameters import effective_l1_ratio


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
    if hasattr(model, "C_"):
        C, l1_ratio = model.C_, model.l1_ratio_
    else:
        C, l1_ratio = np.inf if model.penalty is None else model.C, effective_l1_ratio(model.penalty, model.l1_ratio)
    plain = sklearn.linear_model.LogisticRegression(
        C=C,
        l1_ratio=l1_ratio,
        solver="saga" if l1_ratio else "lbfgs",
        fit_intercept=model.fit_intercept,
        class_weight=model.class_weight,
        max_iter=model.max_iter,
    )
    vars(plain).update(core_attributes(model), n_iter_=np.array([np.max(getattr(model, "n_iter_", 0))], np.int32))
    schema = getattr(model, "_schema", None)
    if schema is not None and schema.levels:
        encoder, columns = _encoder(schema, model._open_columns)
        plain.coef_, plain.n_features_in_ = plain.coef_[:, columns], len(columns)
        return Pipeline([("encode", encoder), ("model", plain)])
    if hasattr(model, "feature_names_in_"):
        plain.feature_names_in_ = model.feature_names_in_.copy()
    return plain


def _encoder(schema: Schema, open_columns: set[int]) -> tuple[ColumnTransformer, list[int]]:
    """A fitted transformer, and the design column of each of its outputs."""
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("to_sklearn needs pandas for a model with categorical columns: pip install pandas") from None

    numeric = [position for position in range(len(schema.names)) if position not in schema.levels]
    steps: list[tuple[str, Any, list[int]]] = [("numeric", "passthrough", numeric)]
    columns = [schema.spans[position].start for position in numeric]
    example = [0.0] * len(schema.names)  # one row to fit on
    for position, numbers in schema.level_numbers.items():
        # OneHotEncoder insists that numeric levels be sorted.
        levels = list(numbers) if any(isinstance(level, str) for level in numbers) else sorted(numbers)
        unknown = "ignore" if position in open_columns else "error"
        steps.append((f"column{position}", OneHotEncoder(categories=[levels], handle_unknown=unknown), [position]))
        columns += [schema.spans[position].start + numbers[level] for level in levels]
        example[position] = levels[0]
    return ColumnTransformer(steps).fit(pd.DataFrame([example], columns=schema.names)), columns
