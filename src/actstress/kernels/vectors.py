"""SIMD intrinsics for Numba, which does not auto-vectorize the sparse kernel's loops.

A block is `BLOCK_UNIT_COUNT` vectors of `LANE_COUNT` floats, which LLVM keeps in registers on any
CPU. Each intrinsic takes the Numba types of its arguments, and returns its signature and a function
that emits its LLVM IR.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANE_COUNT = 16
BLOCK_UNIT_COUNT = 10  # the weights of this many units, for 784 inputs, fit in the L1 cache

_IR_INT = ir.IntType(32)
_IR_FLOAT = ir.FloatType()
_IR_VECTOR = ir.VectorType(_IR_FLOAT, LANE_COUNT)
_IR_BLOCK = ir.ArrayType(_IR_VECTOR, BLOCK_UNIT_COUNT)
_IR_UNIT_ROW = ir.ArrayType(_IR_FLOAT, BLOCK_UNIT_COUNT)  # one float per unit


class _BlockType(types.Type):
    """The Numba type of a block."""


_BLOCK_TYPE = _BlockType("block")
register_model(_BlockType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _IR_BLOCK)
)


@intrinsic
def load_block(typing_context: Any, array: Any, index: Any) -> Any:
    """Load `array[index]`, of shape [BLOCK_UNIT_COUNT, LANE_COUNT], as a block."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, signature, args, _IR_BLOCK), align=4)

    return _BLOCK_TYPE(array, index), generate_ir


@intrinsic
def store_block(typing_context: Any, array: Any, index: Any, block: Any) -> Any:
    """Store `block` in `array[index]`."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _get_row_pointer(context, builder, signature, args, _IR_BLOCK)
        builder.store(args[2], pointer, align=4)

    return types.void(array, index, block), generate_ir


@intrinsic
def broadcast_to_units(typing_context: Any, array: Any, index: Any) -> Any:
    """Load the `LANE_COUNT` uint8s or floats of `array[index]` into every vector of a block."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row_type = ir.VectorType(context.get_data_type(array.dtype), LANE_COUNT)
        row = builder.load(_get_row_pointer(context, builder, signature, args, row_type), align=1)
        vector = builder.uitofp(row, _IR_VECTOR) if array.dtype == types.uint8 else row
        return cgutils.pack_array(builder, [vector] * BLOCK_UNIT_COUNT)

    return _BLOCK_TYPE(array, index), generate_ir


@intrinsic
def broadcast_to_lanes(typing_context: Any, array: Any, index: Any) -> Any:
    """Load a block whose vector for each unit has `array[index, unit]` in every lane."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = builder.load(_get_row_pointer(context, builder, signature, args, _IR_UNIT_ROW))
        unit_vectors = []
        for scalar in cgutils.unpack_tuple(builder, row):
            vector = builder.insert_element(_IR_VECTOR(None), scalar, _IR_INT(0))
            unit_vectors.append(_shuffle_lanes(builder, vector, vector, [0] * LANE_COUNT))
        return cgutils.pack_array(builder, unit_vectors)

    return _BLOCK_TYPE(array, index), generate_ir


@intrinsic
def store_lane_sums(typing_context: Any, array: Any, index: Any, block: Any) -> Any:
    """Sum each unit's vector of `block` over its lanes, into `array[index, unit]`."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        padding = [_IR_VECTOR(None)] * (LANE_COUNT - BLOCK_UNIT_COUNT)
        sums = cgutils.unpack_tuple(builder, args[2]) + padding
        while len(sums) > 1:  # a horizontal add reduces each pair of vectors to one
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = []
            for pair in pairs:
                even_lanes = _shuffle_lanes(builder, *pair, range(0, 2 * LANE_COUNT, 2))
                odd_lanes = _shuffle_lanes(builder, *pair, range(1, 2 * LANE_COUNT, 2))
                sums.append(builder.fadd(even_lanes, odd_lanes))
        unit_sums = _shuffle_lanes(builder, sums[0], sums[0], range(BLOCK_UNIT_COUNT))
        pointer = _get_row_pointer(context, builder, signature, args, _IR_UNIT_ROW)
        builder.store(unit_sums, builder.bitcast(pointer, unit_sums.type.as_pointer()), align=4)

    return types.void(array, index, block), generate_ir


@intrinsic
def add_product(typing_context: Any, accumulator: Any, left: Any, right: Any) -> Any:
    """Compute `accumulator + left * right` on blocks, with fused multiply-adds where available."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [cgutils.unpack_tuple(builder, block) for block in args]
        results = []
        for addend, left_vector, right_vector in zip(*operands, strict=True):
            product = builder.fmul(left_vector, right_vector, flags=["contract"])
            results.append(builder.fadd(addend, product, flags=["contract"]))
        return cgutils.pack_array(builder, results)

    return _BLOCK_TYPE(accumulator, left, right), generate_ir


@intrinsic
def prefetch_item(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch item `index` of the flattened `array`. The index may be out of bounds."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        item_type = context.get_data_type(array.dtype)
        item_pointer = _get_row_pointer(context, builder, signature, args, item_type)
        address = builder.bitcast(item_pointer, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _IR_INT, _IR_INT, _IR_INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The flags select a read, maximum temporal locality, and the data cache.
        builder.call(function, [address, _IR_INT(0), _IR_INT(3), _IR_INT(1)])

    return types.void(array, index), generate_ir


def _get_row_pointer(context: Any, builder: Any, signature: Any, args: Any, row_type: Any) -> Any:
    """Emit a pointer to row `args[1]` of the array `args[0]`, whose rows have `row_type`."""
    data_pointer = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data_pointer, row_type.as_pointer()), [index])


def _shuffle_lanes(builder: Any, first: Any, second: Any, indices: Sequence[int]) -> Any:
    """Emit a vector of the lanes `indices` of the concatenation of `first` and `second`."""
    index_vector = ir.VectorType(_IR_INT, len(indices))(list(indices))
    return builder.shuffle_vector(first, second, index_vector)
