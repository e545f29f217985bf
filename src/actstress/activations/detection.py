"""Recognizing layers by their weights, and activation modules by what they compute."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn

# The names of torch's operations, without underscores.
SIGMOID_FUNCTIONS = {"sigmoid", "hardsigmoid", "special_expit"}
NAMED_ACTIVATION_FUNCTIONS = {
    *SIGMOID_FUNCTIONS,
    *("relu", "relu6", "leaky_relu", "prelu", "rrelu", "threshold", "elu", "selu", "celu"),
    *("gelu", "silu", "mish", "hardswish", "softplus", "softshrink", "hardshrink"),
    *("tanh", "hardtanh", "softsign", "erf", "log_sigmoid"),
}
# These too can saturate, but are often numerical guards.
ACTIVATION_FUNCTIONS = {
    *NAMED_ACTIVATION_FUNCTIONS,
    *("minimum", "maximum", "clamp", "clamp_min", "clamp_max", "clip"),
    *("sign", "round", "floor", "ceil"),
}

PROBE_SDS = (0.3, 3, 30)  # so that a kink at any usual scale shows
MIN_PROBE_ELEMENTS = 4096  # makes a false positive unlikely
MIN_PROBE_TOLERANCE = 1e-4  # relative to the output


def is_layer(module: nn.Module) -> bool:
    """Return whether `module` is linear or convolutional, judged by its weight, for any library."""
    shape = getattr(getattr(module, "weight", None), "shape", ())
    if len(shape) < 2 or isinstance(module, nn.Embedding | nn.LayerNorm):
        return False
    is_broadcast_vector = sum(size > 1 for size in shape) < 2  # such as a gain of [1, units, 1]
    return not is_broadcast_vector or len(shape) == 2 or hasattr(module, "kernel_size")


@torch.no_grad()
def find_activation_modules(
    model: nn.Module, run_pass: Callable[[], object]
) -> dict[nn.Module, bool]:
    """Find the outermost modules that a pass calls and that are elementwise activations.

    Args:
        model: The module to search, in eval mode.
        run_pass: Runs `model` once on a few examples.

    Returns:
        For each activation module, in the order of `model.modules()`, whether it is in-place.
    """
    examples: dict[nn.Module, Tensor] = {}  # like an input of each module that keeps its shape
    excluded: set[nn.Module] = set()  # those with any other kind of call, or inside an activation

    def record_input(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if len(args) == 1 and not kwargs and _have_same_shape(args[0], output):
            examples.setdefault(module, args[0].new_zeros(()).expand(args[0].shape))
        else:
            excluded.add(module)

    with ExitStack() as hooks:
        for module in model.modules():
            if not any(map(_is_never_in_activation, module.modules())):
                hooks.enter_context(module.register_forward_hook(record_input, with_kwargs=True))
        run_pass()
    activations: dict[nn.Module, bool] = {}
    for module in model.modules():  # parents first
        is_candidate = module in examples and module not in excluded
        if is_candidate and is_elementwise_activation(module, examples[module]):
            probe = torch.full_like(examples[module], -1)
            activations[module] = module.forward(probe).data_ptr() == probe.data_ptr()
            excluded.update(module.modules())
    return activations


@torch.no_grad()
def is_elementwise_activation(module: nn.Module, example: Tensor) -> bool:
    """Test on random inputs that `module` is elementwise and not affine.

    Args:
        module: A module in eval mode that maps one tensor to a tensor of the same shape.
        example: An input that it accepts. Only its shape, dtype and device are used.
    """
    probe_examples = [example]
    if example.dim() > 1 and example.numel():
        row_count = ceil(MIN_PROBE_ELEMENTS / example[0].numel())
        probe_examples.insert(0, example[:1].expand(row_count, *example.shape[1:]))
    for probe_example in probe_examples:
        # The module may reject another batch size, or any input outside its domain.
        with suppress(RuntimeError, ValueError, AssertionError, IndexError):
            return _probe_activation(module, probe_example)
    return False


def _is_never_in_activation(module: nn.Module) -> bool:
    """Match layers, and also batch norm and dropout, which are elementwise in eval mode."""
    is_dropout = any(word in type(module).__name__ for word in ("Drop", "StochasticDepth"))
    return is_layer(module) or hasattr(module, "running_mean") or is_dropout


def _have_same_shape(inputs: Any, output: Any) -> bool:
    are_floats = all(isinstance(x, Tensor) and x.is_floating_point() for x in (inputs, output))
    return are_floats and inputs.shape == output.shape


def _probe_activation(module: nn.Module, example: Tensor) -> bool:
    generator = torch.Generator().manual_seed(0)
    shape = (3, *example.shape)
    sds = torch.tensor(PROBE_SDS)[torch.randint(len(PROBE_SDS), shape, generator=generator)]
    first, second, selector = (sds * torch.randn(shape, generator=generator)).to(example)
    second = second * 4  # so that the statistics of a norm differ between the inputs
    is_from_first = selector > 0
    inputs = first, second, first.where(is_from_first, second), (first + second) / 2
    of_first, of_second, of_mixed, of_mean = (module.forward(x.clone()).float() for x in inputs)

    tolerance = max(MIN_PROBE_TOLERANCE, 2 * torch.finfo(example.dtype).eps)

    def is_close(actual: Tensor, expected: Tensor) -> bool:
        error = (actual - expected).nan_to_num(0, 0, 0).norm()
        return bool(error <= tolerance * expected.nan_to_num(0, 0, 0).norm())

    is_elementwise = is_close(of_mixed, of_first.where(is_from_first, of_second))
    return is_elementwise and not is_close(of_mean, (of_first + of_second) / 2)
