"""The optimizer. To follow one iteration, read `search.py`, `stopping.py` and `methods.py`."""
