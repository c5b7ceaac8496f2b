"""One design matrix, held in every way that a user might hold it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse as sp


def mixed_table(n, rng):
    """A frame of mixed columns, and the matrix that it stands for."""
    frame = pd.DataFrame(
        {
            "plan": pd.Categorical(rng.choice(["pro", "free", "team"], n), categories=["team", "free", "pro"]),
            "age": rng.integers(-3, 4, n).astype(np.int16),
            "score": rng.standard_normal(n),
            "city": rng.choice(["Oslo", "Lima"], n),
            "member": rng.random(n) < 0.3,
            "ratio": rng.random(n).astype(np.float32),
        }
    )
    blocks = [
        pd.get_dummies(frame[name], dtype=float) if name in ("plan", "city") else frame[name].astype(float)
        for name in frame
    ]
    return frame, np.column_stack(blocks)


def in_pieces(frame):
    table = pa.Table.from_pandas(frame)
    return pa.concat_tables([table[:7], table[7:7], table[7:100], table[100:]])


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def wide_indices(X):
    matrix = sp.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


FROM_MATRIX = {
    "rows": read_only,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "csr": sp.csr_matrix,
    "csr64": wide_indices,
    "csc": sp.csc_array,
}
FROM_FRAME = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.from_pandas(frame).with_columns(
        pl.col("plan").cast(pl.String).cast(pl.Enum(["team", "free", "pro"]))
    ),
    "arrow": in_pieces,
}
KINDS = [*FROM_MATRIX, *FROM_FRAME]


def stored(kind, frame, X):
    return FROM_MATRIX[kind](X) if kind in FROM_MATRIX else FROM_FRAME[kind](frame)
