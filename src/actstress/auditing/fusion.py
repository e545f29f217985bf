"""Folding each batch norm into the convolution before it, which is faster on a CPU."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.utils.fusion import fuse_conv_bn_weights

from actstress.auditing.channels_last import MIN_WEIGHT_COUNT, is_convertible, keep_if_equivalent
from actstress.auditing.predictions import predict_batch
from actstress.injection.batches import Batch
from actstress.injection.hooks import INPUT_SUFFIX, AnySite, FunctionSite
from actstress.injection.interception import intercept_calls
from actstress.injection.scoring import Scorer
from actstress.injection.weights import get_overwrite_count
from actstress.support.tensors import OperationTracer
from actstress.support.torch_internals import apply_onednn_convolution, pack_convolution_weight


class ConvolutionFuser:
    """Runs each convolution and the batch norm that alone reads its output as one operation.

    A pass with gradients runs unfused. A fault in a kernel is folded in like the clean kernel.

    Args:
        scorer: Runs the model.
        batch: The inputs on which the model is traced, and on which its logits must not change.
    """

    def __init__(self, scorer: Scorer, batch: Batch) -> None:
        self._scorer = scorer
        self._batch = batch
        self._norms: dict[nn.Conv2d, nn.BatchNorm2d] = {}  # by convolution
        self._is_packing = False
        self._is_gradient_pass = False
        # By convolution: the key for which its folded weight and bias are valid, and those two.
        self._folded: dict[nn.Module, tuple[Any, Tensor, Tensor]] = {}

    @contextmanager
    def fuse_layers(self, sites: Sequence[AnySite | FunctionSite]) -> Iterator[None]:
        """Fuse in the block, except where that would change a value or weight at `sites`."""
        excluded_modules = self._scorer.model.user_hooked_modules | {
            site.module for site in sites if _is_changed_by_fusion(site)
        }
        self._norms = self._find_pairs(excluded_modules)
        modules = [*self._norms, *self._norms.values()]
        with ExitStack() as cleanup:
            if modules:
                root = [self._scorer.model.module]
                cleanup.enter_context(intercept_calls(root, self._start_pass))
                fusion = intercept_calls(modules, self._handle_call)
                cleanup.enter_context(keep_if_equivalent(self._scorer, self._batch, fusion))
            yield

    @contextmanager
    def pack_kernels(self) -> Iterator[None]:
        """Keep the fused kernels in oneDNN's layout, to which each call would convert them.

        That saves a third of a pass on one example. Unit axes cannot be inferred in the block.
        """
        with ExitStack() as cleanup:
            if self._norms:
                packing = self._enable_packing()
                cleanup.enter_context(keep_if_equivalent(self._scorer, self._batch, packing))
            yield

    @contextmanager
    def _enable_packing(self) -> Iterator[None]:
        self._is_packing = True
        try:
            yield
        finally:
            self._is_packing = False

    def _find_pairs(self, excluded_modules: set[nn.Module]) -> dict[nn.Conv2d, nn.BatchNorm2d]:
        """Trace one pass, and return the norm of each convolution that can be fused."""
        modules = [x for x in self._scorer.model.module.modules() if x not in excluded_modules]
        convolutions: list[Any] = list(filter(_is_plain_convolution, modules))
        norms = list(filter(_is_plain_norm, modules))
        if not norms or sum(layer.weight.numel() for layer in convolutions) < MIN_WEIGHT_COUNT:
            return {}
        calls: dict[Any, list[Tensor]] = {}  # a convolution's outputs, or a norm's inputs
        read_counts: Counter[Tensor] = Counter()

        def record_call(module: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Tensor:
            output = forward(*args, **kwargs)
            value = output if isinstance(module, nn.Conv2d) else [*args, *kwargs.values()][0]
            calls.setdefault(module, []).append(value)
            return output

        with (
            intercept_calls([*convolutions, *norms], record_call),
            OperationTracer(lambda _, operands, __: read_counts.update(operands)),
        ):
            predict_batch(self._scorer, self._batch)
        values = {module: tensors[0] for module, tensors in calls.items() if len(tensors) == 1}
        norms_by_input: dict[Tensor, Any] = {values[x]: x for x in norms if x in values}
        return {
            layer: norms_by_input[output]
            for layer in convolutions
            if (output := values.get(layer)) in norms_by_input
            if read_counts[output] == 1 and output.dtype == torch.float32
        }

    def _start_pass(self, _: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The model may switch gradients off between a convolution and its norm.
        self._is_gradient_pass = torch.is_grad_enabled()
        return forward(*args, **kwargs)

    def _handle_call(self, module: Any, forward: Any, /, input: Tensor) -> Tensor:
        if self._is_gradient_pass:
            return forward(input)
        if module not in self._norms:  # the norm, which its convolution has applied
            return input
        geometry = module.padding, module.stride, module.dilation, module.groups
        packed_shape = input.shape if self._is_packing else None
        key = get_overwrite_count(module.weight), packed_shape
        if module not in self._folded or self._folded[module][0] != key:
            weight, bias = _fold_norm(module, self._norms[module])
            if packed_shape:
                weight = pack_convolution_weight(weight, geometry, packed_shape)
            self._folded[module] = key, weight, bias
        _, weight, bias = self._folded[module]
        if packed_shape:
            return apply_onednn_convolution(weight, bias, geometry, input)
        return conv2d(input, weight, bias, module.stride, module.padding, *geometry[2:])


def _fold_norm(convolution: Any, norm: Any) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of one convolution that equals `convolution` and then `norm`."""
    statistics = norm.running_mean, norm.running_var, norm.eps
    weight, bias = fuse_conv_bn_weights(
        convolution.weight, convolution.bias, *statistics, norm.weight, norm.bias
    )
    return weight.data, bias.data


def _is_changed_by_fusion(site: AnySite | FunctionSite) -> bool:
    """Return whether `site` is a convolution's output or bias, or any part of a norm."""
    if isinstance(site.module, nn.Conv2d):
        return not site.name.endswith((INPUT_SUFFIX, ":weight"))
    return isinstance(site.module, nn.BatchNorm2d)


def _is_plain_convolution(module: Any) -> bool:
    return (
        type(module) is nn.Conv2d
        and "forward" not in vars(module)
        and module.padding_mode == "zeros"
        and not isinstance(module.padding, str)
        and is_convertible(module.weight.data)
    )


def _is_plain_norm(module: Any) -> bool:
    return (
        type(module) is nn.BatchNorm2d
        and "forward" not in vars(module)
        and module.running_mean is not None
        and not module.training
    )
