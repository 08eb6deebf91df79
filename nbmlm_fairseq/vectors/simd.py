"""Blocks of float32 that numba keeps in vector registers.

numba has no float16, no prefetch, and no way to hold a tile of sums in registers across a loop. A block has the
shape (height, LANES), and ``+ - * /`` broadcast as numpy's do. LLVM maps it to whatever vectors the CPU has.
Arrays are C-contiguous and are indexed flat, without bounds checks.

numba's cache does not see changes to this file: after one, delete ``~/.cache/nbmlm``.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_HALVES = ir.VectorType(ir.HalfType(), LANES)
_SHORTS = ir.VectorType(ir.IntType(16), LANES)
_INTS = ir.VectorType(_I32, LANES)
_FUSE = ("contract", "nsz")
_HALF_BIAS = 2.0**112  # the gap between the exponent biases of float32 and float16


class Block(types.Type):
    def __init__(self, height: int) -> None:
        self.height = height
        super().__init__(name=f"Block({height})")


@register_model(Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, ir.ArrayType(_FLOATS, block.height))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_INTS, list(lanes)))


def _rows(context: Any, builder: Any, kind: Any, value: Any, height: int = 1) -> list[Any]:
    """The registers of a block or a number, broadcast to ``height``."""
    if isinstance(kind, Block):
        rows = [builder.extract_value(value, i) for i in range(kind.height)]
    else:
        number = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), _I32(0))
        rows = [_shuffle(builder, number, number, [0] * LANES)]
    return rows * height if len(rows) == 1 else rows


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any, skip: int = 0) -> Any:
    """A pointer to ``args[0].flat[args[1] + skip]``."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.bitcast(builder.gep(data, [builder.add(index, index.type(skip))]), kind.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args)


def _converts_halves(context: Any) -> bool:
    """Without the instruction, LLVM calls a routine that numba does not link."""
    triple, _, features = context.codegen().magic_tuple()
    return "+f16c" in features or triple.startswith(("aarch64", "arm64"))


def _widen(context: Any, builder: Any, shorts: Any) -> Any:
    if _converts_halves(context):
        return builder.fpext(builder.bitcast(shorts, _HALVES), _FLOATS)
    bits = builder.and_(builder.shl(builder.sext(shorts, _INTS), _INTS(13)), _INTS(0x8FFFE000))
    return builder.fmul(builder.bitcast(bits, _FLOATS), _FLOATS(_HALF_BIAS))


def _narrow(context: Any, builder: Any, floats: Any) -> Any:
    if _converts_halves(context):
        return builder.bitcast(builder.fptrunc(floats, _HALVES), _SHORTS)
    bits = builder.bitcast(builder.fmul(floats, _FLOATS(1 / _HALF_BIAS)), _INTS)
    size = builder.lshr(builder.add(bits, _INTS(0x1000)), _INTS(13))
    sign = builder.and_(builder.lshr(bits, _INTS(16)), _INTS(0x8000))
    return builder.trunc(builder.or_(size, sign), _SHORTS)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, height: Any) -> Any:
    """A block of constant ``height``, from float32 or from float16 viewed as uint16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(skip: int) -> Any:
            if array.dtype == types.float32:
                return builder.load(_address(context, builder, signature, args, _FLOATS, skip), align=4)
            shorts = builder.load(_address(context, builder, signature, args, _SHORTS, skip), align=2)
            return _widen(context, builder, shorts)

        return cgutils.pack_array(builder, [row(i * LANES) for i in range(height.literal_value)])

    if isinstance(height, types.IntegerLiteral) and array.dtype in (types.float32, types.uint16):
        return Block(height.literal_value)(array, index, height), emit


@intrinsic
def store(_: Any, array: Any, index: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, row in enumerate(_rows(context, builder, block, args[2])):
            value = row if array.dtype == types.float32 else _narrow(context, builder, row)
            builder.store(value, _address(context, builder, signature, args, value.type, i * LANES), align=2)

    if array.mutable and array.dtype in (types.float32, types.uint16):
        return types.void(array, index, block), emit


@intrinsic(prefer_literal=True)
def scatter(_: Any, array: Any, index: Any, stride: Any, block: Any) -> Any:
    """Stores a block's rows a constant ``stride`` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, row in enumerate(_rows(context, builder, block, args[3])):
            builder.store(row, _address(context, builder, signature, args, _FLOATS, i * stride.literal_value), align=4)

    if isinstance(stride, types.IntegerLiteral) and array.dtype == types.float32:
        return types.void(array, index, stride, block), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to bring one line of memory into the second-level cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, index), emit


@intrinsic(prefer_literal=True)
def zeros(_: Any, height: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_FLOATS(None)] * height.literal_value)

    if isinstance(height, types.IntegerLiteral):
        return Block(height.literal_value)(height), emit


@intrinsic(prefer_literal=True)
def load_column(_: Any, array: Any, index: Any, height: Any) -> Any:
    """One column of a stored float32 block, from ``index`` down: each of its numbers fills a row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        skips = range(0, height.literal_value * LANES, LANES)
        numbers = [builder.load(_address(context, builder, signature, args, ir.FloatType(), skip)) for skip in skips]
        return cgutils.pack_array(builder, [_rows(context, builder, types.float32, n)[0] for n in numbers])

    if isinstance(height, types.IntegerLiteral) and array.dtype == types.float32:
        return Block(height.literal_value)(array, index, height), emit


@intrinsic
def sqrt(_: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _rows(context, builder, block, args[0])
        return cgutils.pack_array(builder, [_call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, row) for row in rows])

    return block(block), emit


@intrinsic
def row_sums(_: Any, block: Any) -> Any:
    """``block.sum(axis=1)``, in the first lanes of one row. The other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _rows(context, builder, block, args[0])
        for _ in range(LANES.bit_length() - 1):  # adds neighbouring lanes, and packs two rows into one
            rows += [_FLOATS(None)] * (len(rows) % 2)
            rows = [
                builder.fadd(*(_shuffle(builder, a, b, range(odd, 2 * LANES, 2)) for odd in (0, 1)), flags=_FUSE)
                for a, b in zip(rows[::2], rows[1::2], strict=True)
            ]
        return cgutils.pack_array(builder, rows)

    return Block(1)(block), emit


@intrinsic
def column_sums(_: Any, block: Any) -> Any:
    """``block.sum(axis=0)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _rows(context, builder, block, args[0])
        return cgutils.pack_array(builder, [reduce(lambda a, b: builder.fadd(a, b, flags=_FUSE), rows)])

    return Block(1)(block), emit


@intrinsic
def total(_: Any, row: Any) -> Any:
    """The sum of one row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (lanes,) = _rows(context, builder, row, args[0])
        for half in (8, 4, 2, 1):
            lanes = builder.fadd(lanes, _shuffle(builder, lanes, lanes, [i ^ half for i in range(LANES)]))
        return builder.extract_element(lanes, _I32(0))

    return types.float32(row), emit


def _elementwise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        height = max(kind.height for kind in (left, right) if isinstance(kind, Block))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            sides = (_rows(context, builder, *side, height) for side in zip(signature.args, args, strict=True))
            return cgutils.pack_array(builder, [operation(builder, a, b) for a, b in zip(*sides, strict=True)])

        return Block(height)(left, right), emit

    return apply


def _define(symbols: Sequence[Any], instruction: str) -> None:
    apply = _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba wants the lambda's very signature
        if isinstance(left, Block) or isinstance(right, Block):
            return lambda left, right: apply(left, right)

    for symbol in symbols:
        overload(symbol)(choose)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub], "fsub")
_define([operator.mul], "fmul")
_define([operator.truediv], "fdiv")
minimum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
