"""Tiles: small matrices of float32 that numba keeps in vector registers.

numba has no float16, no prefetch, and no way to hold a matrix of sums in registers across a loop. A tile has the
shape (height, LANES), and ``+ - * /`` broadcast as numpy's do. LLVM maps it to whatever vectors the CPU has.
Arrays are C-contiguous and are indexed flat, without bounds checks.

Most functions here are numba intrinsics, which can be called from compiled code only. The body of one runs while numba
compiles: it is given the *types* of the arguments, and returns a signature and a function ``emit`` that writes LLVM's
instructions. Where it returns nothing, numba refuses those types. Callers leave out the first parameter.

numba's cache does not see changes to this file: after one, delete ``~/.cache/nbmlm``.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from nbmlm_fairseq.jit import jit

LANES = 16

# Only a ``compiled`` function can be called from Python. The others have no wrapper for that, which is slow to compile.
compiled = jit(error_model="numpy")
inner = jit(error_model="numpy", no_cpython_wrapper=True)
inlined = jit(error_model="numpy", no_cpython_wrapper=True, forceinline=True)

_FLOAT_BYTES = 4
_TANH_LIMIT = 4.9  # a little beyond this, the continued fraction for tanh passes 1

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_HALVES = ir.VectorType(ir.HalfType(), LANES)
_SHORTS = ir.VectorType(ir.IntType(16), LANES)
_INTS = ir.VectorType(_I32, LANES)
_FUSE = ("contract", "nsz")  # lets LLVM fuse a product and a sum, but not reorder sums

# For converting float16 by hand.
_HALF_BIAS = 2.0**112  # the gap between the exponent biases of float32 and float16
_EXTRA_BITS = 13  # float32 has this many more bits of mantissa
_SIGN_AND_HALF_BITS = 0x8FFFE000  # of a float32: the sign, and the place of a float16's exponent and mantissa
_ROUNDING = 1 << (_EXTRA_BITS - 1)
_HALF_SIGN = 0x8000


class Tile(types.Type):
    """The numba type of a tile with ``height`` rows."""

    def __init__(self, height: int) -> None:
        self.height = height
        super().__init__(name=f"Tile({height})")


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    """Tells numba that a tile is an LLVM array of vectors."""

    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(_FLOATS, tile.height))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Return a register of the given lanes, where those of ``second`` are numbered from LANES."""
    return builder.shuffle_vector(first, second, ir.Constant(_INTS, list(lanes)))


def _broadcast(context: Any, builder: Any, kind: Any, number: Any) -> Any:
    """Return a register that holds the number in every lane."""
    as_float = context.cast(builder, number, kind, types.float32)
    in_first_lane = builder.insert_element(_FLOATS(None), as_float, _I32(0))
    return _shuffle(builder, in_first_lane, in_first_lane, [0] * LANES)


def _registers(context: Any, builder: Any, kind: Any, value: Any, height: int = 1) -> list[Any]:
    """Return a register for each row of a tile. A single row, or a number, is repeated ``height`` times."""
    if isinstance(kind, Tile):
        rows = [builder.extract_value(value, i) for i in range(kind.height)]
    else:
        rows = [_broadcast(context, builder, kind, value)]
    return rows * height if len(rows) == 1 else rows


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any, skip: int = 0) -> Any:
    """Return a pointer to ``array.flat[index + skip]``, for an intrinsic whose first arguments are those two."""
    array_type, index_type = signature.args[:2]
    array, index = args[:2]
    data = context.make_array(array_type)(context, builder, array).data
    index = context.cast(builder, index, index_type, types.int64)
    element = builder.gep(data, [builder.add(index, index.type(skip))])
    return builder.bitcast(element, kind.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call one of LLVM's own functions, whose result has the type ``result``."""
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def _converts_halves(context: Any) -> bool:
    """Return whether the CPU converts float16 itself. If not, LLVM would call a routine that numba does not link."""
    triple, _, features = context.codegen().magic_tuple()
    return "+f16c" in features or triple.startswith(("aarch64", "arm64"))


def _widen(context: Any, builder: Any, shorts: Any) -> Any:
    """Convert the bits of float16 to float32."""
    if _converts_halves(context):
        return builder.fpext(builder.bitcast(shorts, _HALVES), _FLOATS)
    shifted = builder.shl(builder.sext(shorts, _INTS), _INTS(_EXTRA_BITS))
    bits = builder.and_(shifted, _INTS(_SIGN_AND_HALF_BITS))
    return builder.fmul(builder.bitcast(bits, _FLOATS), _FLOATS(_HALF_BIAS))


def _narrow(context: Any, builder: Any, floats: Any) -> Any:
    """Convert float32 to the bits of float16."""
    if _converts_halves(context):
        return builder.bitcast(builder.fptrunc(floats, _HALVES), _SHORTS)
    bits = builder.bitcast(builder.fmul(floats, _FLOATS(1 / _HALF_BIAS)), _INTS)
    magnitude = builder.lshr(builder.add(bits, _INTS(_ROUNDING)), _INTS(_EXTRA_BITS))
    sign = builder.and_(builder.lshr(bits, _INTS(16)), _INTS(_HALF_SIGN))
    return builder.trunc(builder.or_(magnitude, sign), _SHORTS)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, height: Any) -> Any:
    """Return the tile of constant ``height`` that starts at ``index``, in float32 or in float16 viewed as uint16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(skip: int) -> Any:
            if array.dtype == types.float32:
                return builder.load(_address(context, builder, signature, args, _FLOATS, skip), align=4)
            shorts = builder.load(_address(context, builder, signature, args, _SHORTS, skip), align=2)
            return _widen(context, builder, shorts)

        return cgutils.pack_array(builder, [row(i * LANES) for i in range(height.literal_value)])

    if isinstance(height, types.IntegerLiteral) and array.dtype in (types.float32, types.uint16):
        return Tile(height.literal_value)(array, index, height), emit


@intrinsic
def store(_: Any, array: Any, index: Any, tile: Any) -> Any:
    """Write a tile from ``index`` on, to float32 or to float16 viewed as uint16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        *_, tile_value = args
        for i, row in enumerate(_registers(context, builder, tile, tile_value)):
            value = row if array.dtype == types.float32 else _narrow(context, builder, row)
            builder.store(value, _address(context, builder, signature, args, value.type, i * LANES), align=2)

    if array.mutable and array.dtype in (types.float32, types.uint16):
        return types.void(array, index, tile), emit


@intrinsic(prefer_literal=True)
def scatter(_: Any, array: Any, index: Any, stride: Any, tile: Any) -> Any:
    """Write a tile's rows from ``index`` on, a constant ``stride`` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        *_, tile_value = args
        for i, row in enumerate(_registers(context, builder, tile, tile_value)):
            builder.store(row, _address(context, builder, signature, args, _FLOATS, i * stride.literal_value), align=4)

    if isinstance(stride, types.IntegerLiteral) and array.dtype == types.float32:
        return types.void(array, index, stride, tile), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring one line of memory into the second-level cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        for_reading = _I32(0)
        second_level = _I32(2)
        data_cache = _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, second_level, data_cache)

    return types.void(array, index), emit


@intrinsic(prefer_literal=True)
def zeros(_: Any, height: Any) -> Any:
    """Return a tile of zeros, of constant ``height``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_FLOATS(None)] * height.literal_value)

    if isinstance(height, types.IntegerLiteral):
        return Tile(height.literal_value)(height), emit


@intrinsic(prefer_literal=True)
def load_column(_: Any, array: Any, index: Any, height: Any) -> Any:
    """Read one column of a stored float32 tile, from ``index`` down. Each of its numbers fills a row of the result."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        skips = range(0, height.literal_value * LANES, LANES)
        numbers = [builder.load(_address(context, builder, signature, args, ir.FloatType(), skip)) for skip in skips]
        return cgutils.pack_array(builder, [_broadcast(context, builder, types.float32, number) for number in numbers])

    if isinstance(height, types.IntegerLiteral) and array.dtype == types.float32:
        return Tile(height.literal_value)(array, index, height), emit


@intrinsic
def sqrt(_: Any, tile: Any) -> Any:
    """Return the square root of each number of a tile."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _registers(context, builder, tile, *args)
        return cgutils.pack_array(builder, [_call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, row) for row in rows])

    return tile(tile), emit


def _add_neighbours(builder: Any, first: Any, second: Any) -> Any:
    """Return one register with the sums of neighbouring lanes: those of ``first``, then those of ``second``."""
    even = _shuffle(builder, first, second, range(0, 2 * LANES, 2))
    odd = _shuffle(builder, first, second, range(1, 2 * LANES, 2))
    return builder.fadd(even, odd, flags=_FUSE)


@intrinsic
def row_sums(_: Any, tile: Any) -> Any:
    """Return ``tile.sum(axis=1)``, in the first lanes of one row. The other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _registers(context, builder, tile, *args)
        for _ in range(LANES.bit_length() - 1):  # each round halves the numbers that are left of a row
            if len(rows) % 2:
                rows.append(_FLOATS(None))
            rows = [_add_neighbours(builder, rows[i], rows[i + 1]) for i in range(0, len(rows), 2)]
        return cgutils.pack_array(builder, rows)

    return Tile(1)(tile), emit


@intrinsic
def column_sums(_: Any, tile: Any) -> Any:
    """Return ``tile.sum(axis=0)``, as one row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = _registers(context, builder, tile, *args)
        return cgutils.pack_array(builder, [reduce(lambda a, b: builder.fadd(a, b, flags=_FUSE), rows)])

    return Tile(1)(tile), emit


@intrinsic
def total(_: Any, row: Any) -> Any:
    """Return the sum of a tile that has one row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (lanes,) = _registers(context, builder, row, *args)
        for distance in (8, 4, 2, 1):
            partners = _shuffle(builder, lanes, lanes, [lane ^ distance for lane in range(LANES)])
            lanes = builder.fadd(lanes, partners)
        return builder.extract_element(lanes, _I32(0))

    return types.float32(row), emit


def _elementwise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    """Make an intrinsic of two tiles, or of a tile and a number, from ``operation(builder, register, register)``."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        height = max(kind.height for kind in (left, right) if isinstance(kind, Tile))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            left_type, right_type = signature.args
            left_value, right_value = args
            lefts = _registers(context, builder, left_type, left_value, height)
            rights = _registers(context, builder, right_type, right_value, height)
            return cgutils.pack_array(builder, [operation(builder, a, b) for a, b in zip(lefts, rights, strict=True)])

        return Tile(height)(left, right), emit

    return apply


def _define_operators(symbols: Sequence[Any], instruction: str) -> None:
    """Make Python's operators ``symbols`` compile to one of LLVM's instructions, where either side is a tile."""
    apply = _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba wants the lambda's very signature
        if isinstance(left, Tile) or isinstance(right, Tile):
            return lambda left, right: apply(left, right)

    for symbol in symbols:
        overload(symbol)(choose)


_define_operators([operator.add, operator.iadd], "fadd")
_define_operators([operator.sub], "fsub")
_define_operators([operator.mul], "fmul")
_define_operators([operator.truediv], "fdiv")
minimum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@inlined
def sigmoid(scores: Any) -> Any:
    """Return the sigmoid of a tile, to within 1e-4.

    It is ``(1 + tanh(score / 2)) / 2``, with tanh from Lambert's continued fraction.
    """
    x = maximum(minimum(scores * 0.5, _TANH_LIMIT), -_TANH_LIMIT)
    xx = x * x
    numerator = 0.5 * x * (135135 + xx * (17325 + xx * (378 + xx)))
    denominator = 135135 + xx * (62370 + xx * (3150 + xx * 28))
    return 0.5 + numerator / denominator


@inner
def aligned(size: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line, so that no row of a tile straddles two lines."""
    room = np.zeros(size + LANES, np.float32)
    skip = -(np.int64(room.ctypes.data) // _FLOAT_BYTES) % LANES
    return room[skip : skip + size]
