"""Equivalent forward functions for layers whose CPU kernels are slow on certain shapes."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_DENSE_PIXEL_COUNT = 4  # of a convolution's input; above it, oneDNN is faster than a product
FLOATS_PER_CACHE_LINE = 16


def optimize_cpu_layers(network: nn.Module) -> None:
    """Replace the `forward` of each module of `network` whose type is in `FORWARD_FUNCTIONS`."""
    for module in network.modules():
        if type(module) in FORWARD_FUNCTIONS and "forward" not in vars(module):
            # A reference cycle would keep a finished seed's weights in memory.
            module.forward = partial(FORWARD_FUNCTIONS[type(module)], weakref.proxy(module))


def _apply_convolution(layer: nn.Conv2d, input: Tensor) -> Tensor:
    """Convolve a feature map of a few pixels as one matrix product, which skips the padding.

    An ImageNet architecture has such maps in its last stages, if its images are small.
    """
    is_small = input.dim() == 4 and input.shape[2] * input.shape[3] <= MAX_DENSE_PIXEL_COUNT
    is_supported = (
        layer.groups == 1
        and layer.padding_mode == "zeros"
        and (input.is_contiguous() or _is_channels_last(input))
    )
    if not (is_small and is_supported) or layer.kernel_size == (1, 1):
        return nn.Conv2d.forward(layer, input)
    selection = _create_selection_matrix(layer, input.shape[2:])
    output_height, output_width, _, _ = selection.shape
    # [output channels, kernel positions, channels]
    weight = layer.weight.permute(0, 2, 3, 1).flatten(1, 2)
    # [output channels, output pixels × input pixels, channels]
    matrix = selection.flatten(0, 2).to(weight.dtype) @ weight
    pixels = input.permute(0, 2, 3, 1).flatten(1)
    output = functional.linear(pixels, matrix.view(-1, pixels.shape[1]))
    output = output.view(len(input), -1, output_height, output_width)
    if layer.bias is not None:
        output = output + layer.bias[:, None, None].to(output.dtype)
    if input.is_contiguous() and layer.weight.is_contiguous():
        return output
    return output.contiguous(memory_format=torch.channels_last)


def _create_selection_matrix(layer: nn.Conv2d, input_size: torch.Size) -> Tensor:
    """Return 1 where a kernel position multiplies an input pixel for an output pixel, else 0.

    The shape is [output height, output width, input pixels, kernel positions].
    """
    images, kernels = (
        torch.eye(height * width).view(-1, 1, height, width)
        for height, width in (input_size, layer.kernel_size)
    )
    outputs = functional.conv2d(images, kernels, None, layer.stride, layer.padding, layer.dilation)
    return outputs.permute(2, 3, 0, 1)


def _apply_gelu(layer: nn.GELU, input: Tensor) -> Tensor:
    """Pass a channels-last `input` as a contiguous view, which selects oneDNN's faster kernel."""
    if not _is_channels_last(input):
        return nn.GELU.forward(layer, input)
    return nn.GELU.forward(layer, input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _apply_batch_norm(layer: nn.BatchNorm2d, input: Tensor) -> Tensor:
    """Avoid the channels-last kernel where its threads' sums would share a cache line."""
    has_false_sharing = layer.num_features < FLOATS_PER_CACHE_LINE and torch.get_num_threads() > 1
    if not (has_false_sharing and _is_channels_last(input)):
        return nn.BatchNorm2d.forward(layer, input)
    output = nn.BatchNorm2d.forward(layer, input.contiguous())
    return output.contiguous(memory_format=torch.channels_last)


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()


FORWARD_FUNCTIONS: dict[type[nn.Module], Callable[[Any, Tensor], Tensor]] = {
    nn.Conv2d: _apply_convolution,
    nn.GELU: _apply_gelu,
    nn.BatchNorm2d: _apply_batch_norm,
}
