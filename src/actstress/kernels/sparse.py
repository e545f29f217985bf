"""A Numba CPU kernel that reads each seed's rows without copying them, and skips zero patches.

Copying a seed's batch costs more than multiplying it. A patch is 16 inputs, which is one vector
instruction per unit. In an image it is 4 × 4 pixels, and 60% of MNIST's patches are all zero.

The inputs are stored like a compressed sparse row matrix whose entries are patches:

    columns        [patches, LANE_COUNT]  the input columns that form each patch
    row_starts     [examples + 1]         row r has the entries row_starts[r]:row_starts[r + 1]
    patch_indices  [entries]              each entry's index into `columns`
    values         [entries, LANE_COUNT]  each entry's input values
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from actstress.kernels import vectors
from actstress.kernels.compilation import compile_kernel
from actstress.kernels.vectors import BLOCK_UNIT_COUNT, LANE_COUNT

PATCH_SIDE_PIXELS = 4
PREFETCH_DISTANCE_ROWS = 4  # the hardware prefetcher cannot predict the random row order
PREFETCH_VALUE_COUNT = 384  # fixed, since a mispredicted branch costs more than excess prefetches
PREFETCH_STRIDE = 64  # uint8 values in a cache line

Array = NDArray[Any]


class SparseKernel:
    """The `Kernel` for sparse inputs or narrow layers on the CPU.

    Args:
        inputs: The stored inputs, [examples, inputs].
        example_shape: The shape of one example before flattening.
    """

    def __init__(self, inputs: Tensor, example_shape: tuple[int, ...]) -> None:
        dense_inputs = inputs.numpy()
        columns = _compute_patch_columns(example_shape)
        # Allocating for the worst case is free: pages that are never written use no memory.
        max_entry_count = len(dense_inputs) * len(columns) + 1
        row_starts = np.zeros(len(dense_inputs) + 1, np.int64)
        patch_indices = np.empty(max_entry_count, np.uint32)
        values = np.empty((max_entry_count, LANE_COUNT), dense_inputs.dtype)
        self._sparse_arrays = columns, row_starts, patch_indices, values
        self._input_size = dense_inputs.shape[1]
        _compress_inputs(dense_inputs, *self._sparse_arrays)

    def forward(self, weight: Tensor, rows: Tensor) -> Tensor:
        return self._run_kernel(_compute_product, weight, rows, rows.shape[1])

    def backward(self, grad: Tensor, rows: Tensor) -> Tensor:
        return self._run_kernel(_compute_weight_gradient, grad, rows, self._input_size)

    def _run_kernel(self, kernel: Any, left: Tensor, rows: Tensor, output_size: int) -> Tensor:
        output = torch.empty(*left.shape[:2], output_size)
        kernel(*self._sparse_arrays, rows.numpy(), left.numpy(), output.numpy())
        return output


def _compute_patch_columns(example_shape: tuple[int, ...]) -> Array:
    """Return each patch's columns, [patches, LANE_COUNT]. The last is padded with column 0."""
    column_order = np.arange(np.prod(example_shape))
    if len(example_shape) == 3:
        channel, y, x = np.indices(example_shape).reshape(3, -1)
        column_order = np.lexsort((x // PATCH_SIDE_PIXELS, y // PATCH_SIDE_PIXELS, channel))
    padded_order = np.pad(column_order, (0, -len(column_order) % LANE_COUNT))
    return padded_order.astype(np.uint32).reshape(-1, LANE_COUNT)


@compile_kernel
def _compress_inputs(
    inputs: Array, columns: Array, row_starts: Array, patch_indices: Array, values: Array
) -> None:
    """Fill `row_starts`, `patch_indices` and `values` with the non-zero patches of `inputs`."""
    entry_count = 0
    for row_index in range(len(inputs)):
        for patch_index in range(len(columns)):
            is_zero = True
            for lane in range(LANE_COUNT):
                is_padding = patch_index * LANE_COUNT + lane >= inputs.shape[1]
                column_index = columns[patch_index, lane]
                values[entry_count, lane] = 0 if is_padding else inputs[row_index, column_index]
                is_zero &= values[entry_count, lane] == 0
            patch_indices[entry_count] = patch_index
            entry_count += not is_zero  # the next patch overwrites a zero one
        row_starts[row_index + 1] = entry_count


@njit(inline="always")
def _prefetch_row(
    row_starts: Array, patch_indices: Array, values: Array, rows: Array, example_index: int
) -> None:
    """Prefetch the row that comes `PREFETCH_DISTANCE_ROWS` after `rows[example_index]`."""
    entry_index = row_starts[rows[min(example_index + PREFETCH_DISTANCE_ROWS, len(rows) - 1)]]
    vectors.prefetch_item(patch_indices, entry_index)
    for offset in range(0, PREFETCH_VALUE_COUNT, PREFETCH_STRIDE):
        vectors.prefetch_item(values, entry_index * LANE_COUNT + offset)


@njit(inline="always")
def _allocate_aligned_blocks(block_count: int) -> Array:
    """Allocate zeros of shape [block_count, BLOCK_UNIT_COUNT, LANE_COUNT], aligned to 64 bytes.

    A vector that spans two cache lines takes twice as long to load.
    """
    buffer = np.zeros((block_count * BLOCK_UNIT_COUNT + 1) * LANE_COUNT, np.float32)
    start = -np.int64(buffer.ctypes.data // 4) % LANE_COUNT
    stop = start + block_count * BLOCK_UNIT_COUNT * LANE_COUNT
    return buffer[start:stop].reshape(block_count, BLOCK_UNIT_COUNT, LANE_COUNT)


@compile_kernel
def _compute_product(
    columns: Array,
    row_starts: Array,
    patch_indices: Array,
    values: Array,
    rows: Array,
    weight: Array,
    output: Array,
) -> None:
    """Write `weight @ inputs[rows].mT` to `output`, [seeds, units, batch]."""
    seed_count, unit_count, _ = weight.shape
    batch_size = rows.shape[1]
    weight_blocks = _allocate_aligned_blocks(len(columns))
    sums = np.empty((batch_size, BLOCK_UNIT_COUNT), np.float32)
    zero_block = vectors.load_block(weight_blocks, 0)
    for seed_index in range(seed_count):
        for unit_start in range(0, unit_count, BLOCK_UNIT_COUNT):
            for unit_offset in range(min(BLOCK_UNIT_COUNT, unit_count - unit_start)):
                unit_weights = weight[seed_index, unit_start + unit_offset]
                for patch_index in range(len(columns)):
                    for lane in range(LANE_COUNT):
                        column_index = columns[patch_index, lane]
                        weight_blocks[patch_index, unit_offset, lane] = unit_weights[column_index]
            for example_index in range(batch_size):
                _prefetch_row(row_starts, patch_indices, values, rows[seed_index], example_index)
                row_index = rows[seed_index, example_index]
                accumulator = zero_block
                for entry_index in range(row_starts[row_index], row_starts[row_index + 1]):
                    # An unsigned index avoids Numba's check for negative indices.
                    weights = vectors.load_block(
                        weight_blocks, patch_indices[np.uintp(entry_index)]
                    )
                    patch = vectors.broadcast_to_units(values, entry_index)
                    accumulator = vectors.add_product(accumulator, weights, patch)
                vectors.store_lane_sums(sums, example_index, accumulator)
            for unit_offset in range(min(BLOCK_UNIT_COUNT, unit_count - unit_start)):
                unit_outputs = output[seed_index, unit_start + unit_offset]
                for example_index in range(batch_size):
                    unit_outputs[example_index] = sums[example_index, unit_offset]


@compile_kernel
def _compute_weight_gradient(
    columns: Array,
    row_starts: Array,
    patch_indices: Array,
    values: Array,
    rows: Array,
    grad: Array,
    output: Array,
) -> None:
    """Write `grad @ inputs[rows]` to `output`, [seeds, units, inputs].

    A batch's entries are bucketed by patch, so that each patch's gradient is summed in registers.
    """
    seed_count, unit_count, _ = output.shape
    batch_size = rows.shape[1]
    buckets = np.empty((len(columns), batch_size + 1, 2), np.uint32)  # (example, entry) indices
    sums = _allocate_aligned_blocks(len(columns))
    example_grads = np.zeros((batch_size, BLOCK_UNIT_COUNT), np.float32)
    zero_block = vectors.load_block(sums, 0)
    for seed_index in range(seed_count):
        bucket_sizes = np.zeros(len(columns), np.uint32)
        for example_index in range(batch_size):
            _prefetch_row(row_starts, patch_indices, values, rows[seed_index], example_index)
            row_index = rows[seed_index, example_index]
            for entry_index in range(row_starts[row_index], row_starts[row_index + 1]):
                bucket_index = patch_indices[np.uintp(entry_index)]
                bucket_size = bucket_sizes[bucket_index]
                buckets[bucket_index, bucket_size, 0] = example_index
                buckets[bucket_index, bucket_size, 1] = entry_index
                bucket_sizes[bucket_index] = bucket_size + 1
        for unit_start in range(0, unit_count, BLOCK_UNIT_COUNT):
            for unit_offset in range(min(BLOCK_UNIT_COUNT, unit_count - unit_start)):
                unit_grads = grad[seed_index, unit_start + unit_offset]
                for example_index in range(batch_size):
                    example_grads[example_index, unit_offset] = unit_grads[example_index]
            for patch_index in range(len(columns)):
                accumulator = zero_block
                for slot in range(bucket_sizes[patch_index]):
                    grads = vectors.broadcast_to_lanes(example_grads, buckets[patch_index, slot, 0])
                    patch = vectors.broadcast_to_units(values, buckets[patch_index, slot, 1])
                    accumulator = vectors.add_product(accumulator, grads, patch)
                vectors.store_block(sums, patch_index, accumulator)
            for unit_offset in range(min(BLOCK_UNIT_COUNT, unit_count - unit_start)):
                unit_outputs = output[seed_index, unit_start + unit_offset]
                # In reverse, so that column 0's gradient overwrites that of the padding lanes.
                for patch_index in range(len(columns) - 1, -1, -1):
                    for lane in range(LANE_COUNT - 1, -1, -1):
                        column_index = columns[patch_index, lane]
                        unit_outputs[column_index] = sums[patch_index, unit_offset, lane]
