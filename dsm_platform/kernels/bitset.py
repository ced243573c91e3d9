"""A 1,024-bit set as one LLVM vector value, for Numba kernels. In memory it is 16 int64 words."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.datamodel import models
from numba.extending import intrinsic, overload, register_model

WORD_COUNT = 16
BIT_COUNT = 64 * WORD_COUNT
VECTOR_TYPE = ir.VectorType(ir.IntType(64), WORD_COUNT)


class BitsetType(types.Type):  # type: ignore[misc]
    """The Numba type of a bitset, which supports `&`, `|` and `^`."""

    def __init__(self) -> None:
        super().__init__("Bitset")


BITSET = BitsetType()


@register_model(BitsetType)
def _make_data_model(manager: Any, numba_type: Any) -> Any:
    return models.PrimitiveModel(manager, numba_type, VECTOR_TYPE)


def _get_row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, VECTOR_TYPE.as_pointer()), [row])


@intrinsic
def load_bitset(_: Any, bitsets: Any, row: Any) -> Any:
    """Return one row of a (rows, WORD_COUNT) array as a bitset."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, bitsets, *args), align=8)

    return BITSET(bitsets, types.int64), generate_code


@intrinsic
def store_bitset(_: Any, bitsets: Any, row: Any, bitset: Any) -> Any:
    """Write `bitset` to one row of a (rows, WORD_COUNT) array."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_row_pointer(context, builder, bitsets, *args[:2]), align=8)
        return context.get_dummy_value()

    return types.void(bitsets, types.int64, BITSET), generate_code


@intrinsic
def make_empty_bitset(_: Any) -> Any:
    """Return a bitset with no bit set."""
    return BITSET(), lambda *_: ir.Constant(VECTOR_TYPE, None)


@intrinsic
def has_any_bit(_: Any, bitset: Any) -> Any:
    """Return whether any bit of `bitset` is set."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide_integer = ir.IntType(BIT_COUNT)
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], wide_integer), wide_integer(0))

    return types.boolean(BITSET), generate_code


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """Return the number of set bits in an int64."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


def _overload_operator(operation: Any, emit_instruction: Callable[..., Any]) -> None:
    """Implement the binary `operation` on bitsets with a method of `ir.IRBuilder`."""

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit_instruction(builder, *args)

        return BITSET(BITSET, BITSET), generate_code

    @overload(operation)
    def select_implementation(left: Any, right: Any) -> Any:
        def apply_operator(left: Any, right: Any) -> Any:
            return apply_instruction(left, right)

        return apply_operator if left == BITSET else None


_overload_operator(operator.and_, ir.IRBuilder.and_)
_overload_operator(operator.or_, ir.IRBuilder.or_)
_overload_operator(operator.xor, ir.IRBuilder.xor)
