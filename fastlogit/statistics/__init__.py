"""`regress`: estimates with their uncertainty. Each folder imports only those before it.

inputs         formulas, tables and per-row options become a design and a response
row_variances  the uncertainty of each row's predictors, which inference and Firth's penalty both need
fitting        the exact optimum, with aliasing, separation and Firth's penalty
inference      covariances, intervals, tests, predictions, effects and influence
reports        the summary, the evaluation and the diagnosis
many           `regress_by` and `scan`, which build on `regress`
"""

try:
    import formulaic  # noqa: F401
    import pandas  # noqa: F401
except ImportError as error:
    raise ImportError("fastlogit.regress needs formulaic and pandas: pip install 'fastlogit[stats]'") from error
