"""Models of the Hessian, behind the one interface in `base.py`."""
