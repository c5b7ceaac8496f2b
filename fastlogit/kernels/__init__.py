"""Compiled code. A *stage* works on one block of rows; a `Program` runs a list of stages over all the rows.

A *routine* works on the parameters, and never sees X.
"""
