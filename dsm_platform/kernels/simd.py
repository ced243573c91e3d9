"""Explicit SIMD intrinsics, for loops that Numba does not vectorise."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANE_COUNT = 64
AXES_PER_STEP = 8
OUTPUTS_PER_STEP = 4
CACHE_LINE_BYTES = 64


def allocate_aligned(shape: tuple[int, int], dtype: type) -> Any:
    """Return an uninitialised array aligned to a cache line.

    A vector that spans two cache lines takes two reads.
    """
    byte_count = shape[0] * shape[1] * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


def _get_row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    """Return a vector pointer to one row of a (rows, LANE_COUNT) array."""
    data = context.make_array(array_type)(context, builder, array).data
    vector_type = ir.VectorType(context.get_value_type(array_type.dtype), LANE_COUNT)
    return builder.gep(builder.bitcast(data, vector_type.as_pointer()), [row])


def _broadcast_scalar(builder: Any, value: Any) -> Any:
    undefined = ir.Constant(ir.VectorType(value.type, LANE_COUNT), ir.Undefined)
    first_lane = builder.insert_element(undefined, value, ir.IntType(32)(0))
    zero_indices = ir.Constant(ir.VectorType(ir.IntType(32), LANE_COUNT), None)
    return builder.shuffle_vector(first_lane, undefined, zero_indices)


@intrinsic
def compare_less_equal(_: Any, lanes: Any, row: Any, threshold: Any) -> Any:
    """Return the int64 whose bit i is set if `lanes[row, i] <= threshold`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_get_row_pointer(context, builder, lanes, args[0], args[1]), align=4)
        mask = builder.fcmp_ordered("<=", values, _broadcast_scalar(builder, args[2]))
        return builder.bitcast(mask, ir.IntType(LANE_COUNT))

    return types.int64(lanes, types.int64, types.float32), generate_code


@intrinsic
def add_squared_distances(
    _: Any, totals: Any, lower: Any, upper: Any, row: Any, point: Any, axis: Any
) -> Any:
    """Add to `totals[0]` each lane's squared distance from `point`, over AXES_PER_STEP axes.

    The axes start at `axis` in `point`, and at `row` in `lower` and `upper`. A lane is a bounding
    box, or a point if `upper` is None.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def load_row(array_type: Any, array: Any, index: Any) -> Any:
            pointer = _get_row_pointer(context, builder, array_type, array, index)
            return builder.load(pointer, align=4)

        int64 = ir.IntType(64)
        flags = ("fast",)
        point_data = context.make_array(point)(context, builder, args[4]).data
        total_pointer = _get_row_pointer(context, builder, totals, args[0], int64(0))
        total = builder.load(total_pointer, align=4)
        for step in map(int64, range(AXES_PER_STEP)):
            row_index = builder.add(args[3], step)
            axis_index = builder.add(args[5], step)
            query = _broadcast_scalar(builder, builder.load(builder.gep(point_data, [axis_index])))
            nearest = load_row(lower, args[1], row_index)
            if upper != types.none:
                bound = load_row(upper, args[2], row_index)
                capped = builder.select(builder.fcmp_ordered("<", query, bound), query, bound)
                is_above = builder.fcmp_ordered(">", capped, nearest)
                nearest = builder.select(is_above, capped, nearest)
            difference = builder.fsub(nearest, query, flags=flags)
            square = builder.fmul(difference, difference, flags=flags)
            total = builder.fadd(total, square, flags=flags)
        builder.store(total, total_pointer, align=4)
        return context.get_dummy_value()

    return types.void(totals, lower, upper, types.int64, point, types.int64), generate_code


@intrinsic
def add_masked(_: Any, lanes: Any, row: Any, bits: Any, value: Any) -> Any:
    """Add `value` to `lanes[row, i]` for each bit i that is set in `bits`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_row_pointer(context, builder, lanes, args[0], args[1])
        mask = builder.bitcast(args[2], ir.VectorType(ir.IntType(1), LANE_COUNT))
        addend = _broadcast_scalar(builder, args[3])
        addend = builder.select(mask, addend, ir.Constant(addend.type, None))
        builder.store(builder.add(builder.load(pointer, align=2), addend), pointer, align=2)
        return context.get_dummy_value()

    return types.void(lanes, types.int64, types.int64, lanes.dtype), generate_code


@intrinsic
def add_slices(_: Any, totals: Any, total_start: Any, values: Any, starts: Any, offset: Any) -> Any:
    """Add the slices of `values` at each of `starts` + `offset` to `totals` at `total_start`.

    A slice has OUTPUTS_PER_STEP elements. Indices are flat, and `starts` is a tuple.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slice_type = ir.VectorType(context.get_value_type(totals.dtype), OUTPUTS_PER_STEP)

        def get_slice_pointer(array_type: Any, array: Any, index: Any) -> Any:
            data = context.make_array(array_type)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [index]), slice_type.as_pointer())

        total_pointer = get_slice_pointer(totals, *args[:2])
        total = builder.load(total_pointer, align=8)
        for index in range(starts.count):
            start = builder.add(builder.extract_value(args[3], index), args[4])
            addend = builder.load(get_slice_pointer(values, args[2], start), align=8)
            total = builder.fadd(total, addend)
        builder.store(total, total_pointer, align=8)
        return context.get_dummy_value()

    return types.void(totals, types.int64, values, starts, types.int64), generate_code
