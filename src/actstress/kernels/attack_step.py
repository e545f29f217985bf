"""A Numba CPU kernel for one step of an L∞ attack through a narrow first layer.

In torch, such a step is limited by memory bandwidth: it makes five passes over the batch. This
kernel makes one, and keeps each example's gradient in the L1 cache.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actstress.kernels.compilation import compile_kernel

Array = NDArray[Any]


@partial(compile_kernel, fastmath={"contract", "reassoc"})  # so that the sums vectorize
def run_attack_step(
    perturbed: Array, inputs: Array, weight: Array, grad: Array, product: Array, limits: Array
) -> None:
    """Move `perturbed` along the sign of its gradient, project it, and update `product`.

    Args:
        perturbed: The adversarial inputs, [seeds, batch, inputs]. Updated in place.
        inputs: The clean inputs, with the same shape.
        weight: The first layer's weight, [seeds, units, inputs].
        grad: The gradient of the loss with respect to `product`, [seeds, units, batch].
        product: Receives the new `weight @ perturbed.mT`, [seeds, units, batch].
        limits: The step size, the ball's radius, and the lowest and highest valid input.
    """
    seed_count, batch_size, input_size = inputs.shape
    unit_count = weight.shape[1]
    step_size, radius, low, high = limits[0], limits[1], limits[2], limits[3]
    zero = np.float32(0)
    row_grad = np.empty(input_size, np.float32)
    for seed_index in range(seed_count):
        for example_index in range(batch_size):
            row = perturbed[seed_index, example_index]
            clean_row = inputs[seed_index, example_index]
            row_grad[:] = 0
            for unit_index in range(unit_count):
                unit_weights = weight[seed_index, unit_index]
                unit_grad = grad[seed_index, unit_index, example_index]
                for index in range(input_size):
                    row_grad[index] += unit_grad * unit_weights[index]
            for index in range(input_size):
                change = step_size if row_grad[index] > 0 else zero
                change = -step_size if row_grad[index] < 0 else change
                lower = max(clean_row[index] - radius, low)
                upper = min(clean_row[index] + radius, high)
                row[index] = min(max(row[index] + change, lower), upper)
            for unit_index in range(unit_count):
                unit_weights = weight[seed_index, unit_index]
                total = zero
                for index in range(input_size):
                    total += row[index] * unit_weights[index]
                product[seed_index, unit_index, example_index] = total
