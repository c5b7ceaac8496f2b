"""What kernels need from LLVM and Numba does not offer: pointer arithmetic, bit casts, atomics, calls."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

MAX_ARGUMENTS = 16
CACHE_LINE = 64
_WORD = ir.IntType(64)
_INT = ir.IntType(32)
_BYTE = ir.IntType(8)


def call_llvm(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(result, [a.type for a in arguments]), name)
    return builder.call(function, arguments)


@intrinsic
def advance(typing: Any, pointer: Any, count: Any) -> Any:
    """`pointer + count` elements."""
    return pointer(pointer, types.int64), lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def start_of(typing: Any, array: Any) -> Any:
    """A pointer to an array's first element."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def pointer_at(typing: Any, address: Any, like: Any) -> Any:
    """An integer address, as a pointer of the same type as `like`."""
    return like(types.int64, like), lambda context, builder, _, args: builder.inttoptr(args[0], args[1].type)


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, _, args: builder.ptrtoint(args[0], _WORD)


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, pointer: Any, byte_offset: Any, level: Any) -> Any:
    """Start loading a line into the first- or second-level cache. The address need not be valid."""
    if not isinstance(level, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = builder.gep(builder.bitcast(args[0], _BYTE.as_pointer()), [args[1]])
        read = _INT(0)
        locality = _INT(4 - level.literal_value)
        data = _INT(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [line, read, locality, data])

    return types.void(pointer, types.int64, level), generate


@intrinsic
def bits_of(typing: Any, number: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, _, args: builder.bitcast(args[0], _WORD)


@intrinsic
def float_from_bits(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.DoubleType())

    return types.float64(types.int64), generate


@intrinsic
def load_swapped(typing: Any, pointer: Any, index: Any) -> Any:
    """`pointer[index]`, stored in the other byte order."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(builder.gep(args[0], [args[1]]), align=1)
        bits = builder.bitcast(value, ir.IntType(pointer.dtype.bitwidth))
        return builder.bitcast(builder.bswap(bits), value.type)

    return pointer.dtype(pointer, types.int64), generate


@intrinsic
def take_ticket(typing: Any, counter: Any) -> Any:
    """Add one to `counter[0]` atomically, and return its old value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", args[0], _WORD(1), "monotonic")

    return types.int64(counter), generate


def _call_address(builder: Any, address: Any, words: list[Any]) -> None:
    function_type = ir.FunctionType(ir.VoidType(), [_WORD] * len(words))
    builder.call(builder.inttoptr(address, function_type.as_pointer()), words)


@intrinsic
def call_pair(typing: Any, address: Any, first: Any, second: Any) -> Any:
    """Call a C function of two words."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _call_address(builder, args[0], list(args[1:]))

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def call_with(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a stage with a tuple of 64-bit integers and pointers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        words = [builder.ptrtoint(each, _WORD) if isinstance(each.type, ir.PointerType) else each for each in values]
        _call_address(builder, args[0], words)

    return types.void(types.int64, arguments), generate


@intrinsic
def call_stage(typing: Any, address: Any, n: Any, words: Any) -> Any:
    """Call a stage with `n` and `words[:MAX_ARGUMENTS]`.

    Integers and pointers travel alike in every 64-bit C calling convention, and the caller clears the stack,
    so a stage that takes fewer arguments ignores the rest.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        loaded = [builder.load(builder.gep(args[2], [_WORD(i)])) for i in range(MAX_ARGUMENTS)]
        _call_address(builder, args[0], [args[1], *loaded])

    return types.void(types.int64, types.int64, words), generate
