"""Memoizing a clean pass's module calls, for all faulty passes on the same batch.

A module that contains no fault returns its recorded outputs if its arguments equal the recorded
ones. That skips the calls before a fault, and those after a fault whose effect has vanished.
Unlike a `PrefixCache`, one recording serves every site, but it holds all of the pass's values.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from actstress.activations.detection import is_layer
from actstress.injection.hidden_inputs import has_hidden_inputs
from actstress.injection.hooks import AnySite, FunctionSite, ValueSite, WeightSite
from actstress.injection.interception import intercept_calls
from actstress.support.tensors import are_tensors_equal, find_tensors, get_storage_pointer
from actstress.support.torch_internals import (
    TreeSpec,
    get_tensor_version,
    has_forward_hooks,
    tree_flatten,
    tree_unflatten,
)

# Modules that map each row of [..., features] separately. Transformers' `Conv1D` is linear.
ROW_WISE_CLASS_NAMES = ("torch.nn.modules.linear.Linear", "transformers.pytorch_utils.Conv1D")
MIN_ROW_WISE_WEIGHT_COUNT = 2**18  # below this, selecting rows costs more than it saves
SCALAR_TYPES = (int, float, str, type(None))


class _Snapshot(NamedTuple):
    """References to flattened values, which are valid until one is modified in place."""

    leaves: list[Any]
    structure: TreeSpec
    versions: list[int]

    @property
    def is_valid(self) -> bool:
        return _get_versions(self.leaves) == self.versions


class _RecordedCall(NamedTuple):
    arguments: _Snapshot
    outputs: _Snapshot
    output_copy: Tensor | None  # of a layer, whose output an in-place activation may overwrite


class CallCache:
    """Records one clean pass of `model` in `record`, and reuses its calls in `reuse`.

    It caches nothing until `enable_if_exact` has succeeded.
    """

    def __init__(self, model: nn.Module) -> None:
        self.is_enabled = False
        self._model = model
        self._parents: dict[nn.Module, list[nn.Module]] = defaultdict(list)
        for parent in model.modules():
            for child in parent.children():
                self._parents[child].append(parent)
        self._user_hooked_modules = list(filter(has_forward_hooks, model.modules()))
        self._calls: dict[nn.Module, list[_RecordedCall | None]] = {}  # in call order
        self._counting_modules: set[nn.Module] = set()  # a call changes a numeric attribute
        self._is_recording = False
        self._weight_pointers: set[int] = set()
        # The current pass. `_uncached_modules` is None outside `reuse`.
        self._uncached_modules: set[nn.Module] | None = None
        self._call_counts: Counter[nn.Module] = Counter()
        self._row_tolerance = 0.0
        self._overwritten_layers: dict[nn.Module, bool] = {}

    def enable_if_exact(self, run_pass: Callable[[], tuple[Any, Any]]) -> None:
        """Enable the cache unless the model has state, randomness, side effects or hidden inputs.

        Args:
            run_pass: Runs a clean pass, and returns its outputs and the model's state or None.
        """
        generators = [torch.default_generator, *torch.cuda.default_generators]
        self.is_enabled = True
        with self.record():
            expected, state = run_pass()
            is_exact = not state and not any(map(_has_advanced, generators))
            modules = list(self._parents)
            site_lists: list[Sequence[AnySite | FunctionSite]] = [
                [],  # reuses the outermost calls
                [ValueSite("", module) for module in modules],  # the innermost
                [FunctionSite("", module) for module in modules if is_layer(module)],  # no layer
            ]
            for sites in site_lists:
                try:
                    with self.reuse(sites):
                        is_exact = is_exact and are_tensors_equal(run_pass()[0], expected)
                except Exception:  # the uncached pass succeeded
                    is_exact = False
        self.is_enabled = is_exact and not has_hidden_inputs(self._model, run_pass)

    @contextmanager
    def record(self) -> Iterator[None]:
        """Record the first pass in the block, which must be clean, until the block ends."""
        self._is_recording = self.is_enabled
        self._weight_pointers = set(map(get_storage_pointer, self._model.parameters()))
        modules = self._model.modules() if self.is_enabled else []
        try:
            with intercept_calls(modules, self._handle_call):
                yield
        finally:
            self._calls = {}
            self._is_recording = False

    @contextmanager
    def reuse(
        self, sites: Sequence[AnySite | FunctionSite], row_tolerance: float = 0
    ) -> Iterator[None]:
        """Reuse recorded calls in the block's one pass, which has faults or defences at `sites`.

        Hooks that were registered elsewhere since this cache was created may be skipped. A large
        linear layer ignores a change to a row of its input of up to `row_tolerance` times its norm.
        """
        self._row_tolerance = row_tolerance
        pending = [self._model, *(site.module for site in sites if isinstance(site, FunctionSite))]
        pending += self._counting_modules  # a skipped call would not advance its counter
        pointers = {get_storage_pointer(s.weight) for s in sites if isinstance(s, WeightSite)}
        if pointers:  # a tied weight has several owners
            pending += [
                module
                for module in self._parents
                if not pointers.isdisjoint(map(get_storage_pointer, module.parameters(False)))
            ]
        # A module's hooks run outside its `forward`, so only its ancestors must run.
        for module in [*(site.module for site in sites), *self._user_hooked_modules]:
            pending += self._parents.get(module, [])
        self._uncached_modules = set()
        while pending:
            module = pending.pop()
            if module not in self._uncached_modules:
                self._uncached_modules.add(module)
                pending += self._parents.get(module, [])
        self._call_counts.clear()
        try:
            yield
        finally:
            self._uncached_modules = None

    def _handle_call(self, module: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_recording:
            return self._record_call(module, forward, args, kwargs)
        if self._uncached_modules is None or module in self._uncached_modules:
            return forward(*args, **kwargs)
        # Skipped calls shift this index. That only causes a miss, as the arguments are compared.
        call_index = self._call_counts[module]
        self._call_counts[module] += 1
        calls = self._calls.get(module, [])
        call = calls[call_index] if call_index < len(calls) else None
        if call is None or not call.arguments.is_valid:
            return forward(*args, **kwargs)
        if call.output_copy is None and not call.outputs.is_valid:
            return forward(*args, **kwargs)
        leaves, structure = tree_flatten((args, kwargs))
        if structure != call.arguments.structure:
            return forward(*args, **kwargs)
        if all(map(_are_leaves_equal, leaves, call.arguments.leaves)):
            if call.output_copy is not None:
                return call.output_copy.clone()
            return tree_unflatten(call.outputs.leaves, call.outputs.structure)
        if len(args) == len(leaves) == 1 and _is_large_row_wise_layer(module):
            return _recompute_changed_rows(forward, args[0], call, self._row_tolerance)
        return forward(*args, **kwargs)

    def _record_call(self, module: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        arguments = _take_snapshot((args, kwargs), self._weight_pointers)
        numeric_attributes = _get_numeric_attributes(module)
        outputs = forward(*args, **kwargs)
        if _get_numeric_attributes(module) != numeric_attributes:
            self._counting_modules.add(module)
        if module is self._model:
            self._finish_recording()
            return outputs
        call = None
        results = _take_snapshot(outputs, self._weight_pointers)
        if arguments and results and _are_new(results, arguments):
            may_be_overwritten = self._overwritten_layers.get(module, True)
            needs_copy = may_be_overwritten and isinstance(outputs, Tensor) and is_layer(module)
            call = _RecordedCall(arguments, results, outputs.clone() if needs_copy else None)
        self._calls.setdefault(module, []).append(call)
        return outputs

    def _finish_recording(self) -> None:
        """Note which outputs the pass overwrote, so that later recordings copy only those."""
        self._is_recording = False
        for module, calls in self._calls.items():
            self._overwritten_layers[module] = any(_is_overwritten(call) for call in calls if call)


def _take_snapshot(values: Any, weight_pointers: set[int]) -> _Snapshot | None:
    """Return None if `values` hold an object or a tensor whose changes cannot be detected.

    That includes a view of a weight, since a fault overwrites weights with no new version.
    """
    leaves, structure = tree_flatten(values)
    is_trackable = all(
        isinstance(leaf, SCALAR_TYPES)
        or (type(leaf) is Tensor and leaf.layout == torch.strided and not leaf.is_inference())
        for leaf in leaves
    )
    if is_trackable and weight_pointers.isdisjoint(map(get_storage_pointer, find_tensors(leaves))):
        return _Snapshot(leaves, structure, _get_versions(leaves))
    return None


def _get_numeric_attributes(module: nn.Module) -> dict[str, float]:
    return {name: value for name, value in vars(module).items() if isinstance(value, int | float)}


def _is_overwritten(call: _RecordedCall) -> bool:
    """Return whether the outputs have changed, also by a write that increments no version."""
    copy = call.output_copy
    return not (call.outputs.is_valid and (copy is None or copy.equal(call.outputs.leaves[0])))


def _get_versions(leaves: list[Any]) -> list[int]:
    return [get_tensor_version(leaf) for leaf in leaves if isinstance(leaf, Tensor)]


def _are_new(outputs: _Snapshot, arguments: _Snapshot) -> bool:
    """Return whether `outputs` have a tensor, and none that is a view of one of `arguments`."""
    output_pointers = set(map(get_storage_pointer, find_tensors(outputs.leaves)))
    argument_pointers = map(get_storage_pointer, find_tensors(arguments.leaves))
    return bool(output_pointers) and output_pointers.isdisjoint(argument_pointers)


def _are_leaves_equal(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor):
        return first is second or (first.dtype == second.dtype and torch.equal(first, second))
    return bool(first == second)


def _has_advanced(generator: torch.Generator) -> bool:
    """Return whether `generator` has produced a random number since it was seeded."""
    seeded = torch.Generator(generator.device).manual_seed(generator.initial_seed())
    return not torch.equal(generator.get_state(), seeded.get_state())


def _is_large_row_wise_layer(module: Any) -> bool:
    class_name = f"{type(module).__module__}.{type(module).__name__}"
    return class_name in ROW_WISE_CLASS_NAMES and module.weight.numel() >= MIN_ROW_WISE_WEIGHT_COUNT


def _recompute_changed_rows(
    forward: Any, inputs: Tensor, call: _RecordedCall, tolerance: float
) -> Tensor:
    """Apply `forward` only to the rows of `inputs` [..., features] that differ from `call`'s.

    In a causal model, those are the tokens from the fault's position on.
    """
    (recorded_inputs,) = call.arguments.leaves
    if inputs.shape != recorded_inputs.shape or inputs.dim() < 2:
        return forward(inputs)
    max_distances = tolerance * recorded_inputs.float().norm(dim=-1) if tolerance else 0
    is_changed = ~((inputs - recorded_inputs).float().norm(dim=-1) <= max_distances)  # or NaN
    if is_changed.all():
        return forward(inputs)
    outputs = (call.outputs.leaves[0] if call.output_copy is None else call.output_copy).clone()
    outputs[is_changed] = forward(inputs[is_changed])
    return outputs
