"""Covariances, intervals, tests, predictions, effects and influence."""
