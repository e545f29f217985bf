"""Wrappers for torch's private APIs, so that a torch release can break only this file."""

import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import (
    TreeSpec,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_map_only,
    tree_unflatten,
)

__all__ = ["TreeSpec", "tree_flatten", "tree_leaves", "tree_map", "tree_map_only", "tree_unflatten"]

COMPILED_PREFIX = "_orig_mod."  # `torch.compile` prepends it to submodule names


def get_tensor_version(tensor: Tensor) -> int:
    """Return the count of in-place modifications, or 0 for an inference tensor, which has none."""
    return 0 if tensor.is_inference() else tensor._version


def get_buffer_dict(module: nn.Module) -> dict[str, Any]:
    """Return the module's internal buffer dict, not a copy."""
    return module._buffers


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def unwrap_compiled(model: nn.Module) -> nn.Module:
    """Return the original module of a `torch.compile` wrapper, or `model` if it is not one."""
    return getattr(model, "_orig_mod", model)


def is_compiler_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def apply_onednn_linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """Compute `x @ weight.T + bias` with oneDNN, on the CPU and without autograd."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@cache
def has_onednn_linear() -> bool:
    """Return whether `apply_onednn_linear` is available and correct in this torch build."""
    weight = torch.arange(6.0).view(3, 2).T
    bias = torch.ones(2)
    x = torch.arange(12.0).view(2, 2, 3)
    try:
        return torch.equal(apply_onednn_linear(weight, bias, x), x @ weight.T + bias)
    except (AttributeError, RuntimeError):
        return False


def pack_convolution_weight(weight: Tensor, geometry: Any, input_shape: torch.Size) -> Tensor:
    """Convert a 2D kernel to oneDNN's layout. `geometry` is (padding, stride, dilation, groups)."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, input_shape)


def apply_onednn_convolution(weight: Tensor, bias: Tensor, geometry: Any, x: Tensor) -> Tensor:
    """Convolve `x` with the result of `pack_convolution_weight`, without autograd."""
    return torch.ops.mkldnn._convolution_pointwise(x, weight, bias, *geometry, "none", [], "")
