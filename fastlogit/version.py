"""The release's number, which saved models record."""

__version__ = "0.2.1"
