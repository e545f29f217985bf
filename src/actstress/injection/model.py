"""Running repeatable forward passes of a user's model, and restoring its state afterwards."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import chain
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

from actstress.injection.batches import (
    Forward,
    find_encoder_decoders,
    get_forward_parameters,
    is_encoder_decoder,
    to_forward_arguments,
)
from actstress.injection.call_cache import CallCache
from actstress.injection.padding import get_token_masks
from actstress.injection.state import ModelState, StateDiff
from actstress.support.errors import UserError
from actstress.support.tensors import (
    are_tensors_equal,
    clone_tensors,
    create_nan_like,
    find_tensors,
)
from actstress.support.torch_internals import (
    get_tensor_version,
    has_forward_hooks,
    is_compiler_loaded,
    tree_flatten,
    tree_map_only,
    tree_unflatten,
)
from actstress.support.unit_axes import Axis


class WrappedModel:
    """A user's model, with the settings and initial state that make its passes repeatable.

    Attributes:
        module: The user's model.
        forward: The user's function `(model, inputs)` to call instead of the model, if any.
        seed: The seed of the draws, and of torch's generators in each pass.
        axis: The unit axis, if the user specified one.
        state: A snapshot of the model's initial state.
        device: The device to which inputs are moved.
        is_encoder_decoder: Whether the model is or contains a Transformers encoder-decoder.
        user_hooked_modules: The modules that had forward hooks before any injection.
        call_cache: Shares a clean pass's module calls among all sites, once an audit enables it.
    """

    def __init__(self, module: nn.Module, forward: Forward | None, seed: int, axis: Axis) -> None:
        self.module = module
        self.forward = forward
        self.seed = seed
        self.axis = axis
        self.state = ModelState(module)
        # Offloaded weights are on the meta device, and their modules' hooks move the inputs.
        devices = [tensor.device for tensor in _iter_tensors(module) if not tensor.is_meta]
        self.device = devices[0] if devices else torch.device("cpu")
        self._gpu_indices = {device.index for device in devices if device.type == "cuda"}
        self.is_encoder_decoder = is_encoder_decoder(module) or bool(find_encoder_decoders(module))
        self.user_hooked_modules = set(filter(has_forward_hooks, module.modules()))
        self.call_cache = CallCache(module)

    def call(self, inputs: Any) -> Any:
        """Run the model, or the user's `forward`, with no copying, reseeding or state tracking."""
        return (self.forward or _call_model)(self.module, inputs)

    @contextmanager
    def prepare_passes(self, inputs: Any) -> Iterator["ForwardPasses"]:
        """Yield the `ForwardPasses` for one batch's `inputs`.

        Torch's generator states are restored on exit, because a data loader may use them.
        """
        generators = [torch.default_generator]
        generators += [torch.cuda.default_generators[index] for index in self._gpu_indices]
        with ExitStack() as cleanup:
            for generator in generators:
                cleanup.callback(generator.set_state, generator.get_state())
            yield ForwardPasses(self, inputs, generators)


class ForwardPasses:
    """Runs the model repeatedly on one batch, with the same inputs and random numbers.

    Attributes:
        inputs: The batch's inputs, in the form in which the model is called.
        token_masks: The result of `get_token_masks` for those inputs.
    """

    def __init__(self, model: WrappedModel, inputs: Any, generators: list[torch.Generator]) -> None:
        self._model = model
        self._generators = generators
        self.inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
        if not model.forward:
            self.inputs = to_forward_arguments(model.module, self.inputs)
        named_inputs = self.inputs
        if type(self.inputs) is tuple and not model.forward:
            parameter_names = get_forward_parameters(model.module)
            named_inputs = dict(zip(parameter_names, self.inputs, strict=False))
        self.token_masks = get_token_masks(named_inputs, model.is_encoder_decoder)
        self._leaves, self._structure = tree_flatten(self.inputs)
        self._leaf_copies: list[Any] = [None] * len(self._leaves)

    def run_pass(
        self, state: StateDiff | None = None, compare_all: bool = False
    ) -> tuple[Any, StateDiff | None]:
        """Run one forward pass, then return the model to its initial state.

        Args:
            state: The state to start from, as an earlier pass returned it. None is the initial one.
            compare_all: Passed to `ModelState.compute_diff`.

        Returns:
            The outputs, and the state after the pass, or None if it equals the initial state.
        """
        model = self._model
        inputs = self._copy_inputs()
        for generator in self._generators:
            generator.manual_seed(model.seed)
        if state:
            model.state.apply_diff(state)
        outputs = model.call(inputs)
        diff = model.state.compute_diff(compare_all)
        if not diff:
            return outputs, None
        if diff.contents:  # the outputs may alias a tensor that `revert_diff` overwrites
            outputs = clone_tensors(outputs)
        model.state.revert_diff(diff)
        persistent_attributes = {
            key: value
            for key, value in diff.attributes.items()
            if key not in model.state.write_only_keys
        }
        if not persistent_attributes and not diff.contents:
            return outputs, None
        return outputs, StateDiff(persistent_attributes, diff.contents)

    def drop_write_only_state(self, outputs: Any, state: StateDiff) -> StateDiff | None:
        """Return `state`, or None if the next pass does not read it.

        Each pass reassigns a pruned weight, for example, and a copy per draw would exhaust memory.
        The test is whether a pass that starts from a state of NaN reproduces `outputs`.

        Args:
            outputs: The outputs of a clean pass.
            state: The state after that pass.
        """
        if state.contents or not all(map(_has_only_float_tensors, state.attributes.values())):
            return state
        nan_attributes = {
            key: tree_map_only(Tensor, create_nan_like, value)
            for key, value in state.attributes.items()
        }
        probe_outputs, _ = self.run_pass(StateDiff(nan_attributes, {}))
        if not are_tensors_equal(probe_outputs, outputs):
            return state
        self._model.state.write_only_keys.update(nan_attributes)
        return None

    def _copy_inputs(self) -> Any:
        """Copy the inputs, as a pass may modify a tensor in place or extend a key-value cache."""
        copies = self._leaf_copies
        for index, (leaf, copy) in enumerate(zip(self._leaves, copies, strict=True)):
            if not isinstance(leaf, Tensor):
                copies[index] = deepcopy(leaf)
            elif copy is None or get_tensor_version(copy):  # an unmodified copy is reused
                copies[index] = leaf.to(self._model.device, copy=True)
        if isinstance(self.inputs, Tensor):
            return copies[0]
        return tree_unflatten(copies, self._structure)


@contextmanager
def wrap_model(
    model: nn.Module, forward: Forward | None = None, seed: int = 0, axis: Axis = None
) -> Iterator[WrappedModel]:
    """Yield a `WrappedModel` that runs eagerly, in eval mode and without gradients.

    The modules' training flags and the model's state are restored on exit, also after an error.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"`model` has type {type(model).__name__}; expected a torch.nn.Module")
    if any(map(nn.parameter.is_lazy, _iter_tensors(model))):
        raise UserError(
            "`model` has lazy modules with uninitialized weights; run one forward pass first"
        )
    training_flags = {module: module.training for module in model.modules()}
    with torch.inference_mode(False), torch.no_grad(), _EAGER_MODE, ExitStack() as cleanup:
        cleanup.callback(_set_training_flags, training_flags)
        for module in training_flags:
            if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm:
                weight = module.weight.data  # `max_norm` renormalizes it in place
                cleanup.callback(weight.copy_, weight.clone())
        model.eval()
        wrapped_model = WrappedModel(model, forward, seed, axis)
        try:
            yield wrapped_model
        finally:
            if diff := wrapped_model.state.compute_diff(compare_all=True):
                wrapped_model.state.revert_diff(diff)


class _EagerMode:
    """Disables the attention fast path and `torch.compile`, which bypass hooks.

    These settings are global, so they are restored only when the last thread exits.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._reference_count = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._reference_count += 1
            was_enabled = torch.backends.mha.get_fastpath_enabled()
            self._cleanup.callback(torch.backends.mha.set_fastpath_enabled, was_enabled)
            torch.backends.mha.set_fastpath_enabled(False)
            if is_compiler_loaded():  # otherwise nothing is compiled, and the import is slow
                self._cleanup.enter_context(torch.compiler.set_stance("force_eager"))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._cleanup.close()


_EAGER_MODE = _EagerMode()


def _call_model(model: nn.Module, inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return model(**inputs)
    return model(*inputs) if type(inputs) is tuple else model(inputs)


def _set_training_flags(training_flags: Mapping[nn.Module, bool]) -> None:
    # Parents precede their children, which matters because `train` is recursive.
    for module, is_training in training_flags.items():
        if module.training != is_training:
            module.train(is_training)


def _iter_tensors(model: nn.Module) -> Iterator[Tensor]:
    return chain(model.parameters(), model.buffers())


def _has_only_float_tensors(values: Any) -> bool:
    """Return whether nested `values` contain tensors, all of which are floating-point."""
    tensors = find_tensors(values)
    return bool(tensors) and all(tensor.is_floating_point() for tensor in tensors)


@contextmanager
def disable_cudnn_for_rnns(model: nn.Module) -> Iterator[None]:
    """Disable cuDNN if `model` has a recurrent layer: it has no backward pass in eval mode."""
    was_enabled = torch.backends.cudnn.enabled
    if any(isinstance(module, nn.RNNBase) for module in model.modules()):
        torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled
