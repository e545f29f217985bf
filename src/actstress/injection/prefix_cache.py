"""Caching the part of a forward pass that precedes a site, which is the same for every fault.

The outputs of the module calls that return before the site is reached are cached, and in later
passes on the batch those modules return them without running. A call that modifies or returns its
argument runs again instead. Other side effects cannot be detected, so each cache must first
reproduce the clean outputs exactly.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from actstress.injection.hooks import AnySite, ValueSite
from actstress.injection.interception import intercept_calls
from actstress.injection.model import WrappedModel
from actstress.support.tensors import (
    OperationTracer,
    clone_tensors,
    find_tensors,
    get_storage_pointer,
)
from actstress.support.torch_internals import (
    TreeSpec,
    get_tensor_version,
    tree_flatten,
    tree_unflatten,
)

CACHE_HIT_SECONDS = 10e-6  # the overhead of returning one cached output


@dataclass
class CachedOutput:
    """The flattened output of one module call.

    Attributes:
        leaves: The output's tensors and scalars.
        structure: How to nest `leaves`.
        needs_copy: Whether the model may modify a leaf in place, so that each pass needs a copy.
    """

    leaves: list[Any]
    structure: TreeSpec
    needs_copy: bool = True


# By module, in call order. None marks a call that must run again.
CachedCalls = dict[nn.Module, list[CachedOutput | None]]


class _CacheHit(NamedTuple):
    """A tensor that the cache returned to the model."""

    output: CachedOutput
    returned_tensor: Tensor  # `cached_tensor` or a copy of it
    cached_tensor: Tensor
    version: int  # of `returned_tensor`, when it was returned

    @property
    def has_new_version(self) -> bool:
        return get_tensor_version(self.returned_tensor) != self.version


class PrefixCache:
    """Skips the module calls of `model` that precede all of `sites`.

    For each batch, run the first pass with `record_pass`. Then enter `enable_if_exact`, and run
    the other passes with `run_cached`. If the model's `call_cache` is enabled, all of those passes
    use that instead.
    """

    def __init__(self, model: WrappedModel, sites: Sequence[AnySite]) -> None:
        self._sites = sites
        self._call_cache = model.call_cache
        hooked_modules = model.user_hooked_modules | {site.module for site in sites}
        cacheable_modules = _find_cacheable_modules(model.module, hooked_modules)
        self._cacheable_modules = list(dict.fromkeys(cacheable_modules))
        # A custom `forward` may generate text, where each call depends on the previous ones.
        self.is_enabled = model.forward is None
        self._cached_calls: CachedCalls = {}
        # The current pass.
        self._pending_calls: CachedCalls = {}  # in reverse order
        self._hits: list[_CacheHit] = []
        self._is_in_uncached_call = False

    def record_pass(self, run_pass: Callable[[], None], remaining_pass_count: int) -> None:
        """Call `run_pass`, and cache its prefix if that speeds up the batch's remaining passes."""
        self._cached_calls = {}
        if self._call_cache.is_enabled or not self.is_enabled or remaining_pass_count < 2:
            self.run_cached(run_pass)
            return
        recorder = _PrefixRecorder()
        with (
            recorder.stop_at_sites(self._sites),
            intercept_calls(self._cacheable_modules, recorder.record_call),
        ):
            run_pass()
        self.is_enabled = recorder.is_faster_with_cache(remaining_pass_count)
        if self.is_enabled:
            self._cached_calls = recorder.cached_calls

    @contextmanager
    def enable_if_exact(self, reproduces_clean_outputs: Callable[[], bool]) -> Iterator[bool]:
        """Let `run_cached` use the cache inside the block, if a clean pass with it is exact.

        Args:
            reproduces_clean_outputs: Runs a pass with no fault, and compares it with the clean one.

        Yields:
            Whether the cache is in use.
        """
        with intercept_calls(self._cached_calls, self._call_cached):
            if self._cached_calls and not self._verify_cache(reproduces_clean_outputs):
                self._cached_calls = {}
                self.is_enabled = False
            yield bool(self._cached_calls)
        self._cached_calls = {}
        self._hits = []

    def run_cached(self, run_pass: Callable[[], Any]) -> Any:
        """Return `run_pass()`, with the cached module calls skipped."""
        if self._call_cache.is_enabled:
            with self._call_cache.reuse(self._sites):
                return run_pass()
        if not self._cached_calls:
            return run_pass()
        self._pending_calls = {module: calls[::-1] for module, calls in self._cached_calls.items()}
        self._hits = []
        self._is_in_uncached_call = False
        try:
            return run_pass()
        finally:
            self._pending_calls = {}
            if any(hit.has_new_version and not hit.output.needs_copy for hit in self._hits):
                self._cached_calls = {}  # this pass is valid, but it modified a cached tensor

    def _verify_cache(self, reproduces_clean_outputs: Callable[[], bool]) -> bool:
        """Return whether a cached clean pass is exact, and update each output's `needs_copy`."""
        try:
            is_exact = self.run_cached(reproduces_clean_outputs)
        except Exception:  # the uncached pass succeeded, so the model needs a skipped side effect
            return False
        for hit in self._hits:
            hit.output.needs_copy = False
        for hit in self._hits:
            if hit.has_new_version or not torch.equal(hit.returned_tensor, hit.cached_tensor):
                hit.output.needs_copy = True
        return is_exact

    def _call_cached(self, module: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Return the next cached output of `module`, or call `forward` if there is none."""
        pending_calls = self._pending_calls.get(module)
        if self._is_in_uncached_call or not pending_calls:
            return forward(*args, **kwargs)
        cached_output = pending_calls.pop()
        if cached_output is None:
            self._is_in_uncached_call = True
            outputs = forward(*args, **kwargs)
            self._is_in_uncached_call = False
            return outputs
        leaves = list(cached_output.leaves)
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor):
                returned_tensor = leaf.clone() if cached_output.needs_copy else leaf
                version = get_tensor_version(returned_tensor)
                self._hits.append(_CacheHit(cached_output, returned_tensor, leaf, version))
                leaves[index] = returned_tensor
        return tree_unflatten(leaves, cached_output.structure)


class _PrefixRecorder:
    """Records the outermost module calls that return before any site is reached."""

    def __init__(self) -> None:
        self.cached_calls: CachedCalls = defaultdict(list)
        self._is_stopped = False
        self._is_in_call = False
        self._start_time = perf_counter()
        self._cached_seconds = 0.0

    def is_faster_with_cache(self, pass_count: int) -> bool:
        """Return whether `pass_count` cached passes save more time than the verification costs."""
        uncached_seconds = perf_counter() - self._start_time - self._cached_seconds
        call_count = sum(map(len, self.cached_calls.values()))
        saved_seconds_per_pass = self._cached_seconds - call_count * CACHE_HIT_SECONDS
        return pass_count * saved_seconds_per_pass > uncached_seconds

    @contextmanager
    def stop_at_sites(self, sites: Sequence[AnySite]) -> Iterator[None]:
        """Stop recording when the pass inside the block reaches any of `sites`."""
        with ExitStack() as hooks:
            weight_pointers = set()
            for site in sites:
                if isinstance(site, ValueSite):
                    hooks.enter_context(site.register_hook(self._stop_recording))
                else:
                    hooks.enter_context(site.module.register_forward_pre_hook(self._stop_recording))
                    weight_pointers.add(get_storage_pointer(site.weight))
            if weight_pointers:  # a tied weight can be read before its own module runs
                callback = partial(self._stop_on_weight_read, weight_pointers)
                hooks.enter_context(OperationTracer(callback))
            yield

    def record_call(self, module: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call `forward`, and record its outputs if it is an outermost call in the prefix."""
        if self._is_stopped or self._is_in_call:
            return forward(*args, **kwargs)
        arguments = find_tensors((args, kwargs))
        versions = list(map(get_tensor_version, arguments))
        self._is_in_call = True
        start_time = perf_counter()
        outputs = forward(*args, **kwargs)
        elapsed_seconds = perf_counter() - start_time
        self._is_in_call = False
        has_modified_arguments = list(map(get_tensor_version, arguments)) != versions
        cached_output = None if has_modified_arguments else _copy_outputs(outputs, arguments)
        if not self._is_stopped:
            self.cached_calls[module].append(cached_output)
            if cached_output:
                self._cached_seconds += elapsed_seconds
        return outputs

    def _stop_recording(self, *_: Any) -> None:
        self._is_stopped = True

    def _stop_on_weight_read(
        self, weight_pointers: set[int], operation: str, operands: list[Tensor], result: Tensor
    ) -> None:
        self._is_stopped |= not weight_pointers.isdisjoint(map(get_storage_pointer, operands))


def _copy_outputs(outputs: Any, arguments: list[Tensor]) -> CachedOutput | None:
    """Copy a call's `outputs`, or return None if a copy would not be equivalent.

    That is the case if they contain arbitrary objects, alias each other or `arguments`, or if any
    tensor is an inference tensor, which has no version counter.
    """
    leaves, structure = tree_flatten(outputs)
    tensors = find_tensors(leaves)
    is_copyable = all(leaf is None or isinstance(leaf, Tensor | int | float) for leaf in leaves)
    new_pointers = set(map(get_storage_pointer, tensors)) - set(map(get_storage_pointer, arguments))
    has_aliases = len(new_pointers) < len(tensors)
    has_inference_tensor = any(map(Tensor.is_inference, [*arguments, *tensors]))
    if not is_copyable or has_aliases or has_inference_tensor:
        return None
    return CachedOutput(clone_tensors(leaves), structure)


def _find_cacheable_modules(model: nn.Module, hooked_modules: set[nn.Module]) -> list[nn.Module]:
    """Find the modules of `model` that have no descendant in `hooked_modules`."""
    cacheable_modules = []

    def visit_module(module: nn.Module) -> bool:
        """Return whether `module` or any of its descendants is hooked."""
        child_results = [visit_module(child) for child in module.children()]
        has_hooked_descendant = any(child_results)
        if not has_hooked_descendant:
            cacheable_modules.append(module)
        return has_hooked_descendant or module in hooked_modules

    visit_module(model)
    return cacheable_modules
