"""Branch-free exp and log. LLVM can vectorise loops over these, but not over calls to the C library."""

import math

from fastlogit.kernels.compiler import inline
from fastlogit.kernels.pointers import bits_of, float_from_bits

_LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
# Adding this rounds a number to an integer, which is left in the low bits.
_ROUNDER = 1.5 * 2**52
_LOG_SMALLEST_NORMAL = -1022 * _LN2
_SQRT2 = math.sqrt(2)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD

# Taylor coefficients from the highest power down, cut where the next term is under a tenth of an ulp.
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, 1, -1))
_ATANH_SERIES = tuple(1 / ((2 * power + 1) * 4**power) for power in range(10, 0, -1))


@inline
def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Horner's rule on the even and the odd terms side by side, which halves the chain of dependent steps."""
    square = x * x
    odd = coefficients[0]
    even = coefficients[1]
    for i in range(2, len(coefficients), 2):
        odd = odd * square + coefficients[i]
        even = even * square + coefficients[i + 1]
    return odd * x + even


@inline
def exp_nonpositive(x: float) -> float:
    """exp(x) for x <= 0. Zero where the result would be subnormal; NaN stays NaN."""
    shifted = x * _LOG2_E + _ROUNDER
    exponent = shifted - _ROUNDER
    rest = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    mantissa = 1.0 + (rest + rest * rest * _polynomial(rest, _EXP_SERIES))
    power_of_two = float_from_bits((bits_of(shifted) + 1023) << 52)
    return 0.0 if x < _LOG_SMALLEST_NORMAL else mantissa * power_of_two


@inline
def _log1p_small(x: float) -> float:
    """log(1 + x) = 2 atanh(x / (2 + x)), for 1 + x within a factor sqrt(2) of 1."""
    ratio = x / (1.0 + 0.5 * x)
    square = ratio * ratio
    # ratio = x - x * ratio / 2. Spelt so, the division's rounding touches only the correction to x.
    return x - ratio * (0.5 * x - square * _polynomial(square, _ATANH_SERIES))


@inline
def log1p_unit(x: float) -> float:
    """log(1 + x) for x in [0, 1]."""
    high = x > _SQRT2 - 1
    return _log1p_small(0.5 * x - 0.5 if high else x) + (_LN2 if high else 0.0)


@inline
def log1p_nonnegative(x: float) -> float:
    """log(1 + x) for finite x >= 0."""
    exponent = (bits_of(1.0 + x) - _SQRT_HALF_BITS) >> 52
    scale = float_from_bits((1023 - exponent) << 52)
    return _log1p_small(x * scale + (scale - 1.0)) + exponent * _LN2


@inline
def sigmoid_pair(x: float) -> tuple[float, float]:
    """sigmoid(x) and 1 - sigmoid(x), neither by subtraction."""
    tail = exp_nonpositive(-abs(x))
    large = 1.0 / (1.0 + tail)
    small = tail * large
    return (large if x > 0 else small), (small if x > 0 else large)


@inline
def log_sigmoid(x: float) -> float:
    return (x if x < 0 else 0.0) - log1p_unit(exp_nonpositive(-abs(x)))
