"""Numbers and lists as a reader wants them."""

import math
from collections.abc import Sequence

_MOST_LISTED = 20


def listing(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def number(value: float) -> str:
    """Four significant digits, and more where the number would otherwise look like 1."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else f"{value:+}"
    digits = 4
    if 0 < abs(value - 1) < 0.01:
        decimals = 1 - math.floor(math.log10(abs(value - 1)))  # which show two digits of the difference
        digits = min(decimals + 1 if value > 1 else decimals, 10)
    return f"{value:#.{digits}g}".rstrip(".")


def p_value(value: float) -> str:
    return "" if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def p_equals(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
