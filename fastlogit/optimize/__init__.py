"""Minimise a `Problem`. Nothing here knows how the rows are stored."""
