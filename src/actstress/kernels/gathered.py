"""A Triton GPU kernel that fuses the gather of each seed's rows into the matrix product.

It uses tensor cores at float32 accuracy: a uint8 is exact in bfloat16, and a float32 is the sum of
three bfloat16 terms. Inputs that are not uint8 take three TF32 products instead, which is slower.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_SIZE = 64  # along both the example axis and the input axis


class GatheredKernel:
    """The `Kernel` for CUDA devices.

    Args:
        inputs: The stored inputs, [examples, inputs].
        split_dtype: The type of the three terms that a float32 is split into. Tests override it,
            because Triton's interpreter multiplies bfloat16 incorrectly.
    """

    def __init__(self, inputs: Tensor, split_dtype: Any = tl.bfloat16) -> None:
        self._inputs = inputs
        self._split_dtype = split_dtype

    def forward(self, weight: Tensor, rows: Tensor) -> Tensor:
        return self._launch(weight, rows, backward=False)

    def backward(self, grad: Tensor, rows: Tensor) -> Tensor:
        return self._launch(grad, rows, backward=True)

    def _launch(self, left: Tensor, rows: Tensor, backward: bool) -> Tensor:
        """Compute `left @ inputs[rows].mT`, or `left @ inputs[rows]` if `backward`."""
        seed_count, unit_count, _ = left.shape
        batch_size = rows.shape[1]
        output_size = self._inputs.shape[1] if backward else batch_size
        output = left.new_empty(seed_count, unit_count, output_size)
        constants = get_kernel_constants(self._inputs, unit_count, backward, self._split_dtype)
        grid = (
            triton.cdiv(output_size, TILE_SIZE),
            triton.cdiv(unit_count, constants["UNIT_TILE_SIZE"]),
            seed_count,
        )
        compute_gathered_product[grid](self._inputs, rows, left, output, batch_size, **constants)
        return output


def get_kernel_constants(
    inputs: Tensor, unit_count: int, is_backward: bool, split_dtype: Any
) -> dict[str, Any]:
    """Return the `tl.constexpr` arguments of `compute_gathered_product`."""
    return {
        "INPUT_SIZE": inputs.shape[1],
        "UNIT_COUNT": unit_count,
        "UNIT_TILE_SIZE": min(max(triton.next_power_of_2(unit_count), 16), 64),
        "TILE_SIZE": TILE_SIZE,
        "IS_BACKWARD": is_backward,
        "SPLIT_DTYPE": split_dtype if inputs.dtype == torch.uint8 else None,
    }


@triton.jit
def compute_gathered_product(
    inputs: tl.tensor,  # [examples, inputs]
    rows: tl.tensor,  # [seeds, batch]
    left: tl.tensor,  # forward: [seeds, units, inputs]; backward: [seeds, units, batch]
    output: tl.tensor,  # forward: [seeds, units, batch]; backward: [seeds, units, inputs]
    batch_size: tl.tensor,
    INPUT_SIZE: tl.constexpr,
    UNIT_COUNT: tl.constexpr,
    UNIT_TILE_SIZE: tl.constexpr,
    TILE_SIZE: tl.constexpr,
    IS_BACKWARD: tl.constexpr,
    SPLIT_DTYPE: tl.constexpr,
) -> None:
    """Compute one tile of one seed's `output`, by reducing over the last axis of `left`."""
    seed_index = tl.program_id(2).to(tl.int64)
    unit_indices = (tl.program_id(1) * UNIT_TILE_SIZE + tl.arange(0, UNIT_TILE_SIZE))[None, :]
    output_indices = tl.program_id(0) * TILE_SIZE + tl.arange(0, TILE_SIZE)
    output_size = INPUT_SIZE if IS_BACKWARD else batch_size
    reduction_size = batch_size if IS_BACKWARD else INPUT_SIZE
    accumulator = tl.zeros((TILE_SIZE, UNIT_TILE_SIZE), tl.float32)
    for start in range(0, reduction_size, TILE_SIZE):
        reduction_indices = start + tl.arange(0, TILE_SIZE)
        example_indices = reduction_indices if IS_BACKWARD else output_indices
        column_indices = (output_indices if IS_BACKWARD else reduction_indices)[None, :]
        # Beyond the batch this selects row 0, whose products are zero or are not stored.
        row_pointers = rows + seed_index * batch_size + example_indices
        row_indices = tl.load(row_pointers, example_indices < batch_size, 0).to(tl.int64)
        input_pointers = inputs + row_indices[:, None] * INPUT_SIZE + column_indices
        input_tile = tl.load(input_pointers, column_indices < INPUT_SIZE, 0).to(tl.float32)
        if IS_BACKWARD:
            input_tile = tl.trans(input_tile)  # [output, reduction], as in the forward pass
        load_mask = (unit_indices < UNIT_COUNT) & (reduction_indices[:, None] < reduction_size)
        left_rows = left + (seed_index * UNIT_COUNT + unit_indices) * reduction_size
        left_tile = tl.load(left_rows + reduction_indices[:, None], load_mask, 0)
        accumulator = _add_product(accumulator, left_tile, input_tile, SPLIT_DTYPE)
    store_mask = (unit_indices < UNIT_COUNT) & (output_indices[:, None] < output_size)
    output_rows = output + (seed_index * UNIT_COUNT + unit_indices) * output_size
    tl.store(output_rows + output_indices[:, None], accumulator, store_mask)


@triton.jit
def _add_product(
    accumulator: tl.tensor, left: tl.tensor, inputs: tl.tensor, SPLIT_DTYPE: tl.constexpr
) -> tl.tensor:
    """Compute `accumulator + inputs @ left`.

    `left` is split into three terms of `SPLIT_DTYPE`. If that is None, TF32 is used instead.
    """
    if SPLIT_DTYPE is None:
        accumulator = tl.dot(inputs, left, accumulator, input_precision="tf32x3")
    else:
        exact_inputs = inputs.to(SPLIT_DTYPE)
        high_term = left.to(SPLIT_DTYPE)
        remainder = left - high_term.to(tl.float32)
        middle_term = remainder.to(SPLIT_DTYPE)
        low_term = (remainder - middle_term.to(tl.float32)).to(SPLIT_DTYPE)
        # Adding the smallest term first limits the rounding error.
        accumulator = tl.dot(exact_inputs, low_term, accumulator)
        accumulator = tl.dot(exact_inputs, middle_term, accumulator)
        accumulator = tl.dot(exact_inputs, high_term, accumulator)
    return accumulator
