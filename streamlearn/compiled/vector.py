"""A value of 16 floats for compiled code, which LLVM maps onto whatever registers the CPU has.

Spelling the lanes out, instead of leaving loops to the auto-vectoriser, keeps accumulators in
registers, needs no remainder loops or aliasing checks, and fixes the order of every sum.

Vectors have `+ - * /`, unary minus and `abs`. Wherever a vector is expected beside another, a
number stands for 16 copies of itself. An index is an integer or a tuple of them, and names the
first of 16 neighbours in a C-contiguous array. Pad with `padded`: only NUMBA_BOUNDSCHECK=1 checks bounds.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

from streamlearn.compiled.compiling import primitive

LANES = 16
_CACHE_LINE_BYTES = 64
_INT32 = ir.IntType(32)

# For annotations: a vector exists only inside compiled code.
Vector = Any


def padded(length: int) -> int:
    """Round up to whole vectors."""
    return -(-length // LANES) * LANES


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return zeros that start on a cache line, so that no load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


_SINGLE, _DOUBLE = _VectorType(types.float32), _VectorType(types.float64)


def _common_type(*kinds: Any) -> Any:
    """The one vector type among vectors and numbers, or None."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Integer | types.Float)}
    return vectors.pop() if len(vectors) == 1 and vectors <= {_SINGLE, _DOUBLE} else None


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(lanes))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if kind == wanted:
        return value
    number = context.cast(builder, value, kind, wanted.dtype)
    first = builder.insert_element(context.get_value_type(wanted)(ir.Undefined), number, _INT32(0))
    return _shuffle(builder, first, [0] * LANES)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `emit(builder, *vectors)` into code that takes vectors and numbers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = _common_type(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, kind, wanted) for value, kind in pairs))

    return lower


def _operation(emit: Callable[..., Any], *kinds: Any, result: Any = None) -> Any:
    common = _common_type(*kinds)
    return None if common is None else ((result or common)(*kinds), _lowering(emit))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        full_name = f"llvm.{name}.v{LANES}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), vectors)

    return emit


def _define_operators() -> None:
    for name in ("add", "sub", "mul", "truediv"):
        lower = _lowering(getattr(ir.IRBuilder, "f" + name.removeprefix("true")))
        for function in (getattr(operator, name), getattr(operator, "i" + name)):
            type_callable(function)(lambda _: lambda a, b: _common_type(a, b))
            lower_builtin(function, _VectorType, _VectorType)(lower)
            lower_builtin(function, _VectorType, types.Number)(lower)
            lower_builtin(function, types.Number, _VectorType)(lower)
    for function, emit in ((operator.neg, ir.IRBuilder.fneg), (abs, _llvm("fabs"))):
        type_callable(function)(lambda _: lambda a: _common_type(a))
        lower_builtin(function, _VectorType)(_lowering(emit))


_define_operators()


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and isinstance(array.dtype, types.Float)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    indices = [(values[1], index_type)]
    if isinstance(index_type, types.BaseTuple):
        indices = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    if len(indices) != array_type.ndim:
        raise TypeError(f"{len(indices)} indices for {array_type}")
    array = context.make_array(array_type)(context, builder, values[0])
    offsets = [context.cast(builder, index, kind, types.intp) for index, kind in indices]
    pointer_to = partial(cgutils.get_item_pointer, context, builder, array_type, array)
    if context.enable_boundscheck:
        for lane in (0, LANES - 1):
            pointer_to([*offsets[:-1], builder.add(offsets[-1], offsets[-1].type(lane))], boundscheck=True)
    return builder.bitcast(pointer_to(offsets), context.get_value_type(_VectorType(array_type.dtype)).as_pointer())


@primitive
def load(_: Any, array: Any, index: Any) -> Any:
    """Read a vector from a float32 or float64 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (_VectorType(array.dtype)(array, index), lower) if _is_floats(array) else None


@primitive
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector to an array of its own precision."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    fits = _is_floats(array) and vector == _VectorType(array.dtype)
    return (types.none(array, index, vector), lower) if fits else None


@primitive
def add_pair(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add two float32 numbers to neighbours in an array, in one operation."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.VectorType(ir.FloatType(), 2)
        pointer = builder.bitcast(_address(context, builder, signature, values), kind.as_pointer())
        pair = builder.insert_element(
            builder.insert_element(kind(ir.Undefined), values[2], _INT32(0)), values[3], _INT32(1)
        )
        builder.store(builder.fadd(builder.load(pointer, align=4), pair), pointer, align=4)

    return types.none(array, index, types.float32, types.float32), lower


@primitive
def splat(_: Any, number: Any) -> Any:
    """16 float32 copies of a number."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[0], signature.args[0], _SINGLE)

    return _SINGLE(number), lower


@primitive
def widen(_: Any, a: Any) -> Any:
    """float32 lanes as float64."""
    return _operation(lambda b, x: b.fpext(x, ir.VectorType(ir.DoubleType(), LANES)), a, result=_DOUBLE)


@primitive
def narrow(_: Any, a: Any) -> Any:
    """float64 lanes rounded to float32."""
    return _operation(lambda b, x: b.fptrunc(x, ir.VectorType(ir.FloatType(), LANES)), a, result=_SINGLE)


@primitive
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, in one instruction where the CPU has it."""
    return _operation(_llvm("fmuladd"), a, b, c)


@primitive
def sqrt(_: Any, a: Any) -> Any:
    return _operation(_llvm("sqrt"), a)


@primitive
def nearest(_: Any, a: Any) -> Any:
    """The nearest whole numbers."""
    return _operation(_llvm("rint"), a)


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@primitive
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`."""
    return _operation(_if_less, a, b, then, otherwise)


@primitive
def if_equal(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a == b else otherwise`."""
    return _operation(
        lambda builder, x, y, *sides: builder.select(builder.fcmp_ordered("==", x, y), *sides), a, b, then, otherwise
    )


@primitive
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The lesser in each lane, and `b` where either is NaN."""
    return _operation(lambda builder, x, y: _if_less(builder, x, y, x, y), a, b)


@primitive
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater in each lane, and `b` where either is NaN."""
    return _operation(lambda builder, x, y: _if_less(builder, y, x, x, y), a, b)


@primitive
def lanes_less(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says whether a < b in lane i."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", x, y), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return _operation(emit, a, b, result=types.int64)


def _reduction(combine: Callable[..., Any], kind: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            low, high = (_shuffle(builder, vector, list(range(at, at + half))) for at in (0, half))
            vector = combine(builder, low, high)
        return builder.extract_element(vector, _INT32(0))

    return _operation(emit, kind, result=getattr(kind, "dtype", None))


@primitive
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes, by halves."""
    return _reduction(ir.IRBuilder.fadd, a)


@primitive
def least(_: Any, a: Any) -> Any:
    """The smallest lane."""
    return _reduction(lambda builder, x, y: _if_less(builder, x, y, x, y), a)


@primitive
def as_exponent(_: Any, a: Any) -> Any:
    """2 ** (n - 127), where n is the low byte of each float32 lane's bits."""

    def emit(builder: Any, x: Any) -> Any:
        integers = ir.VectorType(_INT32, LANES)
        return builder.bitcast(builder.shl(builder.bitcast(x, integers), integers([23] * LANES)), x.type)

    return _operation(emit, a) if a == _SINGLE else None


@primitive
def count_bits(_: Any, bits: Any) -> Any:
    """How many bits of an int64 are set."""
    return types.int64(types.int64), lambda _context, builder, _signature, values: builder.ctpop(values[0])


@primitive
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask the CPU to start loading the item at a flat offset. One outside the array does no harm."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        item = builder.gep(data, [context.cast(builder, values[1], offset, types.intp)])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # To read, into every level of the cache, as data.
        builder.call(function, [builder.bitcast(item, cgutils.voidptr_t), _INT32(0), _INT32(3), _INT32(1)])

    return types.none(array, offset), lower
