"""Formulas, tables and per-row options become a design and a response."""
