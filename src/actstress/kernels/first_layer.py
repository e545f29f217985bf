"""The first linear layer, computed from unscaled stored inputs with a different batch per seed.

A kernel computes `weight @ inputs[rows].mT` and its gradient. `weight` is [seeds, units, inputs],
`inputs` is [examples, inputs], and `rows` holds example indices, [seeds, batch].
"""

__lazy_modules__ = ["actstress.kernels.sparse"]

from importlib.util import find_spec
from math import ceil
from typing import Any, Protocol

import torch
from torch import Tensor

from actstress.kernels.sparse import SparseKernel
from actstress.support.devices import get_gpu_properties

# The number of input values read per epoch above which the sparse kernel amortizes its start-up.
# The epoch count is excluded, so that a shorter run is an exact prefix of a longer one.
MIN_SPARSE_WORKLOAD = 4e7
MAX_SPARSE_INPUT_SIZE = 2**14
# The sparse kernel is faster than the dense one if the fraction of non-zero inputs is low, or if
# the layer is so narrow that copying a batch dominates the cost.
MAX_SPARSE_DENSITY = 0.55
MAX_NARROW_UNIT_COUNT = 64


class Kernel(Protocol):
    """An implementation of the product, bound to the stored inputs."""

    def forward(self, weight: Tensor, rows: Tensor) -> Tensor:
        """Compute the product: [seeds, units, batch]."""

    def backward(self, grad: Tensor, rows: Tensor) -> Tensor:
        """Compute the weight's gradient from `grad`, the gradient of the product."""


class KernelProduct(torch.autograd.Function):
    """Exposes a `Kernel` to autograd. Only `weight` gets a gradient."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, weight: Tensor, rows: Tensor) -> Tensor:
        ctx.kernel = kernel
        ctx.rows = rows
        return kernel.forward(weight.detach().contiguous(), rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, ctx.kernel.backward(grad.contiguous(), ctx.rows), None


class FirstLayer:
    """Applies stacked weights to the rows `scale * inputs[rows] - 1`.

    Args:
        kernel_name: "dense", "sparse" or "triton".
        inputs: The stored training inputs, [examples, inputs].
        example_shape: The shape of one example before flattening.
        scale: The factor that maps the stored inputs to the network's range, before the offset.
    """

    def __init__(
        self, kernel_name: str, inputs: Tensor, example_shape: tuple[int, ...], scale: float
    ) -> None:
        self._inputs = inputs
        self._scale = scale
        self._kernel: Kernel | None = None
        if kernel_name == "sparse":
            self._kernel = SparseKernel(inputs, example_shape)
        elif kernel_name == "triton":
            from actstress.kernels.gathered import GatheredKernel

            self._kernel = GatheredKernel(inputs)

    def __call__(self, weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
        """Return the layer's output, [seeds, units, batch]. `bias` is [seeds, units]."""
        if self._kernel:
            product = KernelProduct.apply(self._kernel, weight, rows)
        else:
            product = compute_dense_product(self._inputs, weight, rows)
        # W(scale·x − 1) + b, rearranged so that the stored inputs need no scaling.
        offset = (bias - weight.sum(-1))[..., None]
        return offset.add(product, alpha=self._scale)


def list_kernels(inputs: Tensor, seed_count: int, unit_count: int) -> list[str]:
    """List the names of the kernels that suit this device and workload, fastest first."""
    if inputs.is_cuda:
        has_bfloat16_tensor_cores = get_gpu_properties(inputs.device).capability >= (8, 0)
        if has_bfloat16_tensor_cores and find_spec("triton"):
            return ["triton", "dense"]
        return ["dense"]
    workload = inputs.numel() * seed_count * ceil(unit_count / 16)
    if workload <= MIN_SPARSE_WORKLOAD or inputs.shape[1] > MAX_SPARSE_INPUT_SIZE:
        return ["dense"]
    is_sparse_faster = (
        unit_count <= MAX_NARROW_UNIT_COUNT
        or inputs.count_nonzero() < MAX_SPARSE_DENSITY * inputs.numel()
    )
    return ["sparse", "dense"] if is_sparse_faster else ["dense"]


def compute_dense_product(inputs: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
    """Compute `weight @ inputs[rows].mT` by copying each seed's batch."""
    batches = inputs.index_select(0, rows.flatten()).unflatten(0, rows.shape)
    return weight @ batches.float().mT
