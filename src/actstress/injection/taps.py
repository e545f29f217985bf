"""Recording, in one forward pass, the autograd edges at which each site's gradient can be read."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from actstress.injection.hooks import ValueSite
from actstress.injection.injector import Injector, Target
from actstress.support.tensors import find_tensors, get_storage_pointer
from actstress.support.torch_internals import tree_map_only


class GradientTap(NamedTuple):
    """A tensor in a forward pass that a fault would change, and the edge of its gradient.

    A value is tapped at its site. A weight is tapped at the result of each operation that reads it,
    because the weight's own gradient is summed over the batch, and each example's is needed.

    Attributes:
        target: The target whose faults change the tensor.
        edge: Its edge in the autograd graph, or None if gradients were disabled.
        clean_value: The undistorted tensor.
        compute_distorted_value: Computes the tensor under an injector's selected fault.
        depends_on_inputs: False if the model computed the tensor from weights and buffers alone.
    """

    target: Target
    edge: GradientEdge | None
    clean_value: Tensor
    compute_distorted_value: Callable[[Injector], Tensor]
    depends_on_inputs: bool = True


@contextmanager
def record_taps(targets: Iterable[Target]) -> Iterator[list[GradientTap]]:
    """Enable gradients, and yield a list to which the pass in the block adds the targets' taps."""
    taps: list[GradientTap] = []
    targets_by_pointer: dict[int, list[Target]] = {}  # by the storage pointer of a weight
    with ExitStack() as hooks:
        for target in targets:
            for site_index, site in enumerate(target.sites):
                if isinstance(site, ValueSite):
                    hook = partial(_tap_value, taps, target, site_index)
                    hooks.enter_context(site.register_hook(hook))
                else:
                    pointer = get_storage_pointer(site.weight)
                    targets_by_pointer.setdefault(pointer, []).append(target)
        hooks.enter_context(torch.enable_grad())
        if targets_by_pointer:
            hooks.enter_context(_WeightTapRecorder(taps, targets_by_pointer))
        yield taps


class _WeightTapRecorder(TorchFunctionMode):
    """Appends to `taps` the results of each operation that reads a target's weight."""

    def __init__(
        self, taps: list[GradientTap], targets_by_pointer: dict[int, list[Target]]
    ) -> None:
        super().__init__()
        self._taps = taps
        self._targets_by_pointer = targets_by_pointer
        self._buffers = {  # such as a pruned layer's mask
            buffer
            for targets in targets_by_pointer.values()
            for target in targets
            for site in target.sites
            for buffer in site.module.buffers(recurse=False)
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        results = func(*args, **kwargs)
        operands = find_tensors((args, kwargs))
        pointers = set(map(get_storage_pointer, operands))
        targets = {
            target for pointer in pointers for target in self._targets_by_pointer.get(pointer, ())
        }
        clean_results = find_tensors(results)
        are_new_float_tensors = all(
            result.is_floating_point() and get_storage_pointer(result) not in pointers
            for result in clean_results
        )
        # A view of a weight counts as that weight, so the operation that reads the view is tapped.
        if not (targets and clean_results and are_new_float_tensors):
            return results

        saved_args, saved_kwargs = tree_map_only(Tensor, self._save_operand, (args, kwargs))

        def recompute_result(result_index: int, _: Injector) -> Tensor:
            # The injector has already distorted the weight in place.
            return find_tensors(func(*saved_args, **saved_kwargs))[result_index]

        depends_on_inputs = not all(self._is_weight(x) or x in self._buffers for x in operands)
        tapped_results = tree_map_only(Tensor, _add_graph_node, results)
        for result_index, tapped_result in enumerate(find_tensors(tapped_results)):
            edge = _get_edge(tapped_result)
            clean_value = clean_results[result_index].detach()
            compute_distorted_value = partial(recompute_result, result_index)
            self._taps += [
                GradientTap(target, edge, clean_value, compute_distorted_value, depends_on_inputs)
                for target in targets
            ]
        return tapped_results

    def _is_weight(self, operand: Tensor) -> bool:
        if isinstance(operand, nn.Parameter):
            return True
        return get_storage_pointer(operand) in self._targets_by_pointer

    def _save_operand(self, operand: Tensor) -> Tensor:
        """Keep a weight by reference, so that faults apply to it, and copy any other tensor."""
        return operand if self._is_weight(operand) else operand.detach().clone()


def _tap_value(
    taps: list[GradientTap], target: Target, site_index: int, value: Tensor
) -> Tensor | None:
    """Append a tap for a site's `value` to `taps`, and return the tensor that replaces it."""
    if not value.numel():
        return None
    clean_value = value.detach().clone()

    def compute_distorted_value(injector: Injector) -> Tensor:
        return injector.distort_value(site_index, clean_value)

    # The model may read an in-place module's value through an alias, so it is not copied.
    is_in_place = getattr(target.sites[site_index].module, "inplace", False) is True
    tapped_value = value if is_in_place and value.requires_grad else _add_graph_node(value)
    taps.append(GradientTap(target, _get_edge(tapped_value), clean_value, compute_distorted_value))
    return tapped_value


def _get_edge(value: Tensor) -> GradientEdge | None:
    return get_gradient_edge(value) if torch.is_grad_enabled() else None


def _add_graph_node(value: Tensor) -> Tensor:
    """Copy `value` into a new autograd node, which requires a gradient even if `value` does not."""
    return value + value.new_zeros((), requires_grad=True)
