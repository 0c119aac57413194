"""Fixed-length SIMD vectors of floats for Numba kernels.

Numba vectorizes neither table lookups nor sums across short rows, and the projectors consist of
both. These intrinsics emit LLVM's portable vector types, so they compile for any CPU.

A vector's length must be a compile-time constant, so it is passed as a tuple of that length: see
`make_lanes`. Arrays are 1D, and bounds are not checked. Vectors support + - *, `np.minimum`,
`np.maximum` and `np.exp`, so the same formula works on arrays, scalars and vectors. The result has
the type of the left vector operand; a scalar or a shorter vector is repeated elementwise to match.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tomo_scmd.runtime.jit import inline_function

Lanes = tuple[int, ...]

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def make_lanes(count: int) -> Lanes:
    """Return a tuple whose Numba type encodes the lane count `count`."""
    return (0,) * count


_EIGHT_LANES = make_lanes(8)
# The float32 lanes that this CPU shuffles in one instruction. Numba's cache key includes the CPU.
MAX_LANE_COUNT = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8


class Vector(types.Type):
    """The Numba type of a SIMD vector with `count` lanes of `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


def _get_llvm_type(dtype: Any, count: int) -> Any:
    return ir.VectorType(ir.FloatType() if dtype == types.float32 else ir.DoubleType(), count)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _get_llvm_type(vector.dtype, vector.count))


def _select_lanes(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    """Select the lanes at the indices `order` from the concatenation of `first` and `second`."""
    indices = list(order)
    mask = ir.Constant(ir.VectorType(_INT32, len(indices)), indices)
    return builder.shuffle_vector(first, second, mask)


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _load_vector(builder: Any, address: Any, dtype: Any, count: int) -> Any:
    return builder.load(
        builder.bitcast(address, _get_llvm_type(dtype, count).as_pointer()), align=4
    )


def _call_llvm_function(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), arguments
    )


@intrinsic
def zeros(_: Any, array: Any, like: Any) -> Any:
    """Return a vector of len(like) zeros with the dtype of `array`."""

    def codegen(*_: Any) -> Any:
        return ir.Constant(_get_llvm_type(array.dtype, like.count), None)

    return Vector(array.dtype, like.count)(array, like), codegen


@intrinsic
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """Return array[index : index + len(like)] as a vector."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _get_address(context, builder, array, *values[:2])
        return _load_vector(builder, address, array.dtype, like.count)

    return Vector(array.dtype, like.count)(array, types.intp, like), codegen


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array`, starting at `index`."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _get_address(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return types.void(array, types.intp, Vector(array.dtype, vector.count)), codegen


@intrinsic
def store_streaming(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Like `store`, for a whole aligned cache line, which then is neither read nor cached.

    Call `flush_streaming_stores` before another thread reads the array.
    """

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _get_address(context, builder, array, *values[:2])
        pointer = builder.bitcast(address, values[2].type.as_pointer())
        instruction = builder.store(values[2], pointer, align=64)
        instruction.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(array, types.intp, Vector(array.dtype, vector.count)), codegen


@intrinsic
def flush_streaming_stores(_: Any) -> Any:
    return types.void(), lambda _, builder, *__: builder.fence("seq_cst") and None


@intrinsic
def insert_lane(_: Any, vector: Any, lane: Any, value: Any) -> Any:
    """Return `vector` with `value` in `lane`."""

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.insert_element(values[0], values[2], values[1])

    return vector(vector, types.intp, vector.dtype), codegen


@intrinsic
def extract_lane(_: Any, vector: Any, lane: Any) -> Any:
    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), codegen


@intrinsic
def rotate_pairs(_: Any, vector: Any) -> Any:
    """Multiply by -i, with each pair of lanes as the real and imaginary part of a number."""

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        order = ((lane ^ 1) + lane % 2 * vector.count for lane in range(vector.count))
        return _select_lanes(builder, values[0], builder.fneg(values[0]), order)

    return vector(vector), codegen


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    """Return the vector whose even lanes are `even` and whose odd lanes are `odd`."""

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        order = (lane // 2 + lane % 2 * even.count for lane in range(2 * even.count))
        return _select_lanes(builder, *values, order)  # type: ignore[call-arg]

    return Vector(even.dtype, 2 * even.count)(even, even), codegen


@intrinsic
def deinterleave(_: Any, vector: Any) -> Any:
    """Invert `interleave`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        orders = (range(parity, vector.count, 2) for parity in (0, 1))
        halves = [_select_lanes(builder, values[0], values[0], order) for order in orders]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(Vector(vector.dtype, vector.count // 2), 2)(vector), codegen


@intrinsic
def tile(_: Any, vector: Any, like: Any) -> Any:
    """Repeat `vector` as a whole, to a length of len(like)."""

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        order = (lane % vector.count for lane in range(like.count))
        return _select_lanes(builder, values[0], values[0], order)

    return Vector(vector.dtype, like.count)(vector, like), codegen


@intrinsic
def sum_tiles(_: Any, vector: Any, like: Any) -> Any:
    """Return the sum of the consecutive pieces of len(like) lanes: the adjoint of `tile`."""

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        pieces = (
            _select_lanes(builder, values[0], values[0], range(start, start + like.count))
            for start in range(0, vector.count, like.count)
        )
        return functools.reduce(lambda a, b: builder.fadd(a, b, flags=_FMA_FLAGS), pieces)

    return Vector(vector.dtype, like.count)(vector, like), codegen


@inline_function
def load_partial(array: Any, index: int, count: int, like: Lanes) -> Any:
    """Like `load`, but read at most `count` values. The other lanes are zero."""
    if count >= len(like):
        return load(array, index, like)
    vector = zeros(array, like)
    for lane in range(len(like)):
        if lane < count:
            vector = insert_lane(vector, lane, array[index + lane])
    return vector


@inline_function
def store_partial(array: Any, index: int, count: int, vector: Any, like: Lanes) -> None:
    """Like `store`, but write at most `count` of the len(like) lanes."""
    if count >= len(like):
        store(array, index, vector)
        return
    for lane in range(len(like)):
        if lane < count:
            array[index + lane] = extract_lane(vector, lane)


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, added in lane order."""

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        elements = (
            builder.extract_element(values[0], _INT32(lane)) for lane in range(vector.count)
        )
        return functools.reduce(builder.fadd, elements)

    return vector.dtype(vector), codegen


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch array[index] into the cache. An out-of-bounds `index` is harmless."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_get_address(context, builder, array, *values), cgutils.voidptr_t)
        is_write, high_locality, is_data = _INT32(0), _INT32(3), _INT32(1)
        _call_llvm_function(
            builder, "llvm.prefetch.p0", ir.VoidType(), address, is_write, high_locality, is_data
        )

    return types.void(array, types.intp), codegen


@intrinsic
def gather(
    _: Any, array: Any, shift: Any, row_indices: Any, start: Any, row_lanes: Any, tap_lanes: Any
) -> Any:
    """Gather rows of `array`, viewed with len(row_lanes) columns, into 8-lane vectors.

    Returns len(tap_lanes) vectors. Vector k concatenates the rows row_indices[start + i] +
    shift + k, for i in range(8 // len(row_lanes)).
    """
    width = row_lanes.count

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = _get_address(
            context, builder, array, values[0], builder.mul(values[1], _INT64(width))
        )
        table = _get_address(context, builder, row_indices, *values[2:4])
        pieces = []
        for lane in range(8 // width):
            index = builder.zext(builder.load(builder.gep(table, [_INT64(lane)])), _INT64)
            address = builder.gep(base, [builder.mul(index, _INT64(width))])
            pieces.append(_load_vector(builder, address, array.dtype, width * tap_lanes.count))
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [_select_lanes(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        orders = np.arange(8 * tap_lanes.count).reshape(-1, tap_lanes.count, width).swapaxes(0, 1)
        vectors = [
            _select_lanes(builder, pieces[0], pieces[0], order.ravel().tolist()) for order in orders
        ]
        return context.make_tuple(builder, signature.return_type, vectors)

    result = types.UniTuple(Vector(array.dtype, 8), tap_lanes.count)
    return result(array, types.intp, row_indices, types.intp, row_lanes, tap_lanes), codegen


@inline_function
def to_fixed_point(position: float) -> int:
    """Convert to 32.32 fixed point. A float conversion in each lookup would double its time."""
    return int(position * 2.0**32)


@intrinsic
def shuffle_neighbors(_: Any, window: Any, next_window: Any, position: Any, offsets: Any) -> Any:
    """Like `load_neighbors`, from vectors of any length loaded at floor(position) and one later."""
    count = window.count

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        float_type, int_type = values[3].type, ir.VectorType(_INT32, count)
        # A lane's top bits are the index into the window, and the others are the fractional part.
        bits = count.bit_length() - 1
        shift, one = ir.Constant(int_type, [32 - bits] * count), 2 ** (32 - bits)
        low_bits = builder.bitcast(builder.trunc(values[2], _INT32), ir.VectorType(_INT32, 1))
        positions = builder.add(
            builder.lshr(
                _select_lanes(builder, low_bits, low_bits, [0] * count),
                ir.Constant(int_type, [bits] * count),
            ),
            builder.fptoui(
                builder.fmul(values[3], ir.Constant(float_type, [one] * count)), int_type
            ),
        )
        indices, endpoints = builder.lshr(positions, shift), []
        for source in values[:2]:
            selected = ir.Constant(float_type, None)
            for lane in map(_INT32, range(count)):
                value = builder.extract_element(source, builder.extract_element(indices, lane))
                selected = builder.insert_element(selected, value, lane)
            endpoints.append(selected)
        fraction = builder.sitofp(
            builder.and_(positions, ir.Constant(int_type, [one - 1] * count)), float_type
        )
        fraction = builder.fmul(fraction, ir.Constant(float_type, [1 / one] * count))
        return context.make_tuple(builder, signature.return_type, [*endpoints, fraction])

    return types.UniTuple(window, 3)(window, window, types.int64, window), codegen


@inline_function
def load_neighbors(array: Any, index: int, position: int, offsets: Any) -> Any:
    """Return (left values, right values, fractions) for interpolating array[index:] in 8 lanes.

    The coordinates are the fixed-point `position` plus `offsets`, which range from 0 to 7. Within
    that range, two loads and two shuffles replace a gather.
    """
    start = index + (position >> 32)
    return shuffle_neighbors(
        load(array, start, _EIGHT_LANES), load(array, start + 1, _EIGHT_LANES), position, offsets
    )


@inline_function
def interpolate(array: Any, index: int, position: int, offsets: Any) -> Any:
    """Linearly interpolate array[index:] at the eight coordinates of `load_neighbors`."""
    before, after, fraction = load_neighbors(array, index, position, offsets)
    return before + fraction * (after - before)


def _convert_operand(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    if not isinstance(source, Vector):
        value = builder.bitcast(
            context.cast(builder, value, source, target.dtype), _get_llvm_type(target.dtype, 1)
        )
    elif source.dtype != target.dtype:
        value = builder.fpext(value, _get_llvm_type(target.dtype, source.count))
    order = (lane * value.type.count // target.count for lane in range(target.count))
    return _select_lanes(builder, value, value, order)


def _register_binary_operator(function: Any, combine: Callable[[Any, Any, Any], Any]) -> None:
    @type_callable(function)
    def _(_: Any) -> Any:
        return lambda a, b: next((type_ for type_ in (a, b) if isinstance(type_, Vector)), None)

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values, signature.args, strict=True)
        return combine(
            builder,
            *(
                _convert_operand(context, builder, *operand, signature.return_type)
                for operand in operands
            ),
        )


_FMA_FLAGS = ["contract"]
_register_binary_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FMA_FLAGS))
_register_binary_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FMA_FLAGS))
_register_binary_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FMA_FLAGS))
# A NaN in the left operand propagates, so that a diverging run can be detected.
_register_binary_operator(
    np.maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a)
)
_register_binary_operator(
    np.minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a)
)
type_callable(np.exp)(lambda _: lambda type_: type_ if isinstance(type_, Vector) else None)


@lower_builtin(np.exp, Vector)
def _lower_exp(_: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = signature.return_type
    return _call_llvm_function(
        builder, f"llvm.exp.v{vector.count}f{vector.dtype.bitwidth}", values[0].type, *values
    )
