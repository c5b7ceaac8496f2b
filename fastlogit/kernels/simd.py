"""Explicit SIMD vectors, for the loops that LLVM does not vectorise well by itself.

A vector may span several registers. LLVM splits it to suit the CPU, so the code is right on any of them.
Functions that make a vector take another one, `like`, that gives the element type and the length.
"""

import operator
from typing import Any, TypeAlias

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastlogit.kernels.pointers import call_llvm

Vector: TypeAlias = Any
_INT = ir.IntType(32)


def _has_avx512() -> bool:
    features = numba.config.CPU_FEATURES
    return "+avx512f" in (binding.get_host_cpu_features().flatten() if features is None else features)


REGISTER_BYTES = 64 if _has_avx512() else 32
LANES = REGISTER_BYTES // 8  # float64 values in a register


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


class VectorType(types.Type):
    def __init__(self, dtype: Any, length: int) -> None:
        self.dtype = dtype
        self.length = length
        super().__init__(f"Vector({dtype}, {length})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.length))


def _shuffle(builder: Any, first: Any, second: Any, indices: Any) -> Any:
    indices = list(indices)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(indices)), indices))


def _splat(builder: Any, scalar: Any, length: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INT(0))
    return _shuffle(builder, single, single, [0] * length)


def _rounded(builder: Any, vector: Any, largest: int) -> Any:
    """The nearest 32-bit integers within plus or minus `largest`. NaN becomes `largest`."""
    size = vector.type.count
    for comparison, sign in ("<", 1), (">", -1):
        limit = ir.Constant(vector.type, [float(sign * largest)] * size)
        vector = builder.select(builder.fcmp_ordered(comparison, vector, limit), vector, limit)
    nearest = call_llvm(builder, f"llvm.rint.v{size}{vector.type.element.intrinsic_name}", vector.type, [vector])
    return builder.fptosi(nearest, ir.VectorType(_INT, size))


def _convert(context: Any, builder: Any, vector: Any, source: Any, target: Any) -> Any:
    result = ir.VectorType(context.get_value_type(target), vector.type.count)
    if source == target:
        return vector
    if isinstance(source, types.Integer):
        return (builder.sitofp if source.signed else builder.uitofp)(vector, result)
    if isinstance(target, types.Integer):
        return builder.trunc(_rounded(builder, vector, target.maxval), result)
    return (builder.fpext if source.bitwidth < target.bitwidth else builder.fptrunc)(vector, result)


def _vector_pointer(builder: Any, pointer: Any, index: Any, element: Any, length: int) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), ir.VectorType(element, length).as_pointer())


def _define_arithmetic(operators: list[Any], instruction: str) -> None:
    """Define `vector op vector` and `vector op scalar`. A scalar is rounded to the vector's precision."""

    def typer(left: Any, right: Any) -> Any:
        return left if isinstance(left, VectorType) and (right == left or isinstance(right, types.Float)) else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        if not isinstance(right.type, ir.VectorType):
            right = context.cast(builder, right, signature.args[1], signature.args[0].dtype)
            right = _splat(builder, right, left.type.count)
        return getattr(builder, instruction)(left, right, flags=["contract"])

    for function in operators:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, VectorType, VectorType)(generate)
        lower_builtin(function, VectorType, types.Float)(generate)


_define_arithmetic([operator.add, operator.iadd], "fadd")
_define_arithmetic([operator.sub], "fsub")
_define_arithmetic([operator.mul], "fmul")
_define_arithmetic([operator.truediv], "fdiv")


@intrinsic(prefer_literal=True)
def zeros(typing: Any, pointer: Any, registers: Any) -> Any:
    """A constant number of registers, of the type that `pointer` points to, filled with zeros."""
    if not isinstance(registers, types.IntegerLiteral):
        return None
    vector = VectorType(pointer.dtype, registers.literal_value * REGISTER_BYTES * 8 // pointer.dtype.bitwidth)
    return vector(pointer, registers), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def length(typing: Any, vector: Any) -> Any:
    return types.int64(vector), lambda context, *_: context.get_constant(types.int64, vector.length)


@intrinsic
def load(typing: Any, like: Any, pointer: Any, index: Any, count: Any) -> Any:
    """Read numbers of any type from `pointer[index:]`: all of them if `count` is None, else `count` and zeros."""
    masked = not isinstance(count, types.NoneType)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_value_type(pointer.dtype)
        source = _vector_pointer(builder, args[1], args[2], element, like.length)
        stored = pointer.dtype
        if not masked:
            return _convert(context, builder, builder.load(source, align=1), stored, like.dtype)
        lanes = ir.Constant(ir.VectorType(_INT, like.length), list(range(like.length)))
        mask = builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(args[3], _INT), like.length))
        blank = ir.Constant(ir.VectorType(element, like.length), None)
        name = f"llvm.masked.load.v{like.length}{element.intrinsic_name}.p0"
        values = call_llvm(builder, name, blank.type, [source, _INT(1), mask, blank])
        return _convert(context, builder, values, stored, like.dtype)

    return like(like, pointer, types.int64, types.int64 if masked else count), generate


def _write(add: bool, context: Any, builder: Any, signature: Any, args: Any) -> None:
    pointer, _, vector = signature.args
    values = _convert(context, builder, args[2], vector.dtype, pointer.dtype)
    target = _vector_pointer(builder, args[0], args[1], values.type.element, vector.length)
    if add:
        values = builder.fadd(builder.load(target, align=1), values, flags=["contract"])
    builder.store(values, target, align=1)


@intrinsic
def store(typing: Any, pointer: Any, index: Any, vector: Any) -> Any:
    """`pointer[index:] = vector`, in the pointer's precision. Values too large for a short integer are clipped."""
    return types.void(pointer, types.int64, vector), lambda *args: _write(False, *args)


@intrinsic
def add_to(typing: Any, pointer: Any, index: Any, vector: Any) -> Any:
    """`pointer[index:] += vector`, in the pointer's precision."""
    return types.void(pointer, types.int64, vector), lambda *args: _write(True, *args)


def _chooser(comparison: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, args[1], args[0]), args[1], args[0])

    return generate


@intrinsic
def maximum(typing: Any, first: Any, second: Any) -> Any:
    """The larger of each pair; `first` where `second` is NaN."""
    return first(first, second), _chooser(">")


@intrinsic
def minimum(typing: Any, first: Any, second: Any) -> Any:
    return first(first, second), _chooser("<")


def _fold_pairs(builder: Any, first: Any, second: Any) -> Any:
    """Add neighbours: `[first[0] + first[1], second[0] + second[1], first[2] + first[3], ...]`."""
    size = first.type.count
    even = [i + side for i in range(0, size, 2) for side in (0, size)]
    return builder.fadd(_shuffle(builder, first, second, even), _shuffle(builder, first, second, [i + 1 for i in even]))


def _fold_halves(builder: Any, vector: Any, size: int) -> Any:
    while vector.type.count > size:
        half = vector.type.count // 2
        low, high = (_shuffle(builder, vector, vector, range(start, start + half)) for start in (0, half))
        vector = builder.fadd(low, high)
    return vector


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_fold_halves(builder, args[0], 1), _INT(0))

    return vector.dtype(vector), generate


@intrinsic
def four_totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The totals of four vectors as one vector, in far fewer steps than four calls of `total`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ab = _fold_pairs(builder, *args[:2])
        cd = _fold_pairs(builder, *args[2:])
        even = [i + side for i in range(0, a.length, 4) for side in (0, 1, a.length, a.length + 1)]
        quads = builder.fadd(_shuffle(builder, ab, cd, even), _shuffle(builder, ab, cd, [i + 2 for i in even]))
        return _fold_halves(builder, quads, 4)

    return VectorType(a.dtype, 4)(a, b, c, d), generate


@intrinsic
def transpose(typing: Any, square: Any) -> Any:
    """Transpose `LANES` by `LANES` contiguous float64 values in place."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = [_vector_pointer(builder, args[0], _INT(i * LANES), ir.DoubleType(), LANES) for i in range(LANES)]
        rows = [builder.load(place, align=1) for place in places]
        half = LANES // 2
        zipped = [i + side for i in range(half) for side in (0, LANES)]
        for _ in range(LANES.bit_length() - 1):
            rows = [
                _shuffle(builder, rows[i], rows[i + half], [j + start for j in zipped])
                for i in range(half)
                for start in (0, half)
            ]
        for row, place in zip(rows, places):
            builder.store(row, place, align=1)

    return types.void(square), generate
