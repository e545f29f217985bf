"""Finding all of a model's hidden activations, and the sites at which a clamp can follow them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from actstress.activations.detection import find_activation_modules, is_layer
from actstress.injection.functional import FunctionInterceptor
from actstress.injection.hooks import INPUT_SUFFIX, FunctionSite, ValueSite, register_hooks
from actstress.injection.model import WrappedModel
from actstress.support.tensors import OperationTracer

ActivationSite = ValueSite | FunctionSite


@dataclass
class Activations:
    """The values in which an audit flips bits, and the sites that it clamps.

    Attributes:
        sites: The values, in execution order.
        clamp_sites: The module inputs and outputs that the clamp covers.
        unclamped_sites: Those of `sites` that reach none of `clamp_sites` before a weight.
        interceptor: Hooks the function sites, if there are any.
    """

    sites: Sequence[ActivationSite]
    clamp_sites: Sequence[ValueSite]
    unclamped_sites: Sequence[ActivationSite] = field(default_factory=list)
    interceptor: FunctionInterceptor | None = None

    @contextmanager
    def register_hook(
        self, sites: Collection[ActivationSite], hook: Callable[[Any, Tensor], Tensor | None]
    ) -> Iterator[None]:
        """Call `hook(site, value)` at `sites`, before any earlier hook, in the block's one pass."""
        value_sites = [site for site in sites if isinstance(site, ValueSite)]
        with ExitStack() as hooks:
            hooks.enter_context(register_hooks((site, partial(hook, site)) for site in value_sites))
            if self.interceptor and len(value_sites) < len(sites):
                hooks.enter_context(
                    self.interceptor.register_hook(
                        lambda site, value: hook(site, value) if site in sites else None
                    )
                )
            yield


def find_activations(
    model: WrappedModel, inputs: Any, default_sites: Sequence[ValueSite]
) -> Activations:
    """Find the activation modules and functions that run between two weight matrices.

    `defend` hooks only modules. So an activation that is not one of `default_sites` is clamped
    where its data flow first reaches one of those, or else at the input of the next layer.

    Args:
        model: The audited model.
        inputs: A batch's inputs, on which the model is traced.
        default_sites: The result of `find_activation_sites`. They are always clamped, and they
            stand in for the activations if the model has no elementwise ones.
    """
    modules = dict(model.module.named_modules())
    with model.prepare_passes(inputs) as passes:
        activation_modules = find_activation_modules(model.module, passes.run_pass)
        interceptor = FunctionInterceptor(model.module, activation_modules)
        tracer = _DataFlowTracer()
        with ExitStack() as hooks:
            # At one site, a later hook runs first.
            for name, module in modules.items():
                if is_layer(module):
                    layer_input = ValueSite(name + INPUT_SUFFIX, module, is_named_explicitly=False)
                    hooks.enter_context(
                        layer_input.register_hook(partial(tracer.enter_layer, layer_input))
                    )
            for site in default_sites:
                hooks.enter_context(site.register_hook(partial(tracer.clamp_value, site)))
            for name, module in modules.items():
                if module in activation_modules:
                    output = ValueSite(name, module, is_named_explicitly=False)
                    hooks.enter_context(
                        output.register_hook(partial(tracer.add_activation, output))
                    )
            hooks.enter_context(OperationTracer(tracer.trace_operation))
            hooks.enter_context(interceptor.register_hook(tracer.add_activation))
            passes.run_pass()
    sites = list(dict.fromkeys(tracer.hidden_sites))
    if not sites:
        return Activations(default_sites, default_sites)
    clamp_sites = list(dict.fromkeys([*default_sites, *tracer.clamp_sites]))
    unclamped_sites = [site for site in sites if not tracer.is_clamped(site)]
    return Activations(sites, clamp_sites, unclamped_sites, interceptor)


class _DataFlowTracer:
    """Follows each activation's output through one pass, until it reaches a clamp or a weight."""

    def __init__(self) -> None:
        self.hidden_sites: list[ActivationSite] = []
        self.clamp_sites: list[ValueSite] = []
        self._clamped_indices: set[int] = set()
        self._has_applied_weight = False
        self._calls: list[ActivationSite] = []
        self._pending_indices: set[int] = set()  # of the `_calls` that have reached neither
        self._derived_weights = WeakIdKeyDictionary()  # a set, such as of transposed parameters
        self._sources = WeakIdKeyDictionary()  # by tensor, the indices of the calls it depends on

    def is_clamped(self, site: ActivationSite) -> bool:
        """Return whether each hidden call of `site` reached a clamp before any weight."""
        calls = enumerate(self.hidden_sites)
        return all(index in self._clamped_indices for index, other in calls if other == site)

    def add_activation(self, site: ActivationSite, value: Tensor) -> None:
        if self._has_applied_weight:  # otherwise it preprocesses the input
            self._pending_indices.add(len(self._calls))
            self._sources[value] = self._get_sources([value]) | {len(self._calls)}
            self._calls.append(site)

    def clamp_value(self, site: ValueSite, value: Tensor) -> None:
        if indices := self._get_sources([value]):
            self._pending_indices -= indices
            self._clamped_indices |= indices
            self.clamp_sites.append(site)

    def enter_layer(self, input_site: ValueSite, value: Tensor) -> None:
        self.clamp_value(input_site, value)
        self._apply_weight()

    def trace_operation(self, _: str, operands: list[Tensor], result: Tensor) -> None:
        indices = self._get_sources(operands)
        weights = [x for x in operands if isinstance(x, nn.Parameter) or x in self._derived_weights]
        if weights and len(weights) == len(operands):
            self._derived_weights[result] = None
        elif any(weight.squeeze().dim() > 1 for weight in weights):
            self._apply_weight()
            self._pending_indices -= indices
        elif indices:
            self._sources[result] = indices

    def _apply_weight(self) -> None:
        self._has_applied_weight = True
        self.hidden_sites = list(self._calls)

    def _get_sources(self, values: list[Tensor]) -> set[int]:
        indices = set().union(*(self._sources.get(value, ()) for value in values))
        return indices & self._pending_indices
