"""Saving an audit's clamp to `defences.json`, and applying it to a model as hooks."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.linalg import norm
from torch import Tensor, nn

from actstress.evaluation.defences import apply_clamp, apply_soft_cap
from actstress.injection.hooks import ValueSite
from actstress.injection.sites import find_value_sites
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.files import write_json
from actstress.support.torch_internals import COMPILED_PREFIX, is_compiler_loaded, unwrap_compiled

DEFENCES_FILENAME = "defences.json"
DEFENCE_ATTRIBUTE = "_actstress_defence"  # holds the `_ModuleDefence` of a defended module
CLAMP = "clamp"
DEFENCE_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    CLAMP: apply_clamp,
    "soft_cap": apply_soft_cap,  # only in files from version 0.2
}
WEIGHT_SAMPLE_SIZE = 8  # elements per tensor, approximately
WEIGHT_RELATIVE_TOLERANCE = 0.05  # allows rounding to bfloat16 or to 8 bits

ClampLimits = Mapping[ValueSite, tuple[float, float]]  # (low, high) by site


@dataclass
class _DefenceHook:
    """A hook that `suspend_defences` can disable without removing it."""

    function: Callable[[Tensor], Tensor]
    is_enabled: bool = True

    def __call__(self, value: Tensor) -> Tensor | None:
        return self.function(value) if self.is_enabled else None


@dataclass
class _ModuleDefence:
    """The changes that `defend` made to one module.

    It is stored on that module, so the handles in a deep copy or a pickle refer to the copy.
    """

    hooks: list[_DefenceHook] = field(default_factory=list)
    handles: list[Any] = field(default_factory=list)
    used_nested_tensor: bool = False


def save_defences(
    output_directory: Path, model: nn.Module, limits: ClampLimits, recommended: str | None
) -> None:
    """Write `defences.json`: the `recommended` defence, the `limits` and a sample of weights."""
    arguments = {site.name: {"low": low, "high": high} for site, (low, high) in limits.items()}
    record = {
        "recommended": recommended,
        "defences": {CLAMP: {"function": CLAMP, "arguments": arguments}},
        "weights": _sample_weights(unwrap_compiled(model)),
    }
    write_json(output_directory / DEFENCES_FILENAME, record)


def defend(model: nn.Module, audit: str | PathLike[str], defence: str | None = None) -> ExitStack:
    """Register the defence that an audit recommends as hooks on a model.

    It replaces any earlier defence, including one inherited as a deep copy of a defended model.

    Args:
        model: The audited model, which is modified in place. It may be compiled.
        audit: The directory that `actstress.audit` wrote for this model.
        defence: The name of the defence. The default is the recommended one; `"clamp"` applies
            the clamp even if the audit did not recommend it.

    Returns:
        A context manager that removes the hooks on `close()`, or at the end of a `with` block.

    Raises:
        UserError: If `audit` holds no audit, the model's weights differ from the audited ones, or
            `defence` is None and the audit recommends no defence.
    """
    if not isinstance(audit, str | PathLike):
        raise UserError(
            f"`audit` has type {type(audit).__name__}; expected the path of the directory that "
            "`actstress.audit` wrote, not its return value"
        )
    path = Path(audit).expanduser() / DEFENCES_FILENAME
    model = unwrap_compiled(model)
    if not path.is_file():
        raise UserError(
            f"`audit`: {audit} has no {DEFENCES_FILENAME}; pass the directory that "
            "`actstress.audit` wrote"
        )
    record = json.loads(path.read_text("utf-8"))
    if not _has_audited_weights(model, record.get("weights", {})):
        raise UserError(
            f"`audit`: {audit} describes a model with other weights (expected a difference of at "
            f"most {WEIGHT_RELATIVE_TOLERANCE:.0%}); run `actstress.audit` on `model`"
        )
    defence_name = defence or record["recommended"]
    if defence_name is None:
        raise UserError(
            f"`defence` is {defence!r}, and the audit in {audit} recommends no defence; pass one "
            f"of {list(record['defences'])}"
        )
    if defence_name not in record["defences"]:
        raise make_unknown_name_error("defence", defence_name, record["defences"])
    settings = record["defences"][defence_name]
    arguments_by_site = {
        site_name.removeprefix(COMPILED_PREFIX): arguments
        for site_name, arguments in settings["arguments"].items()
    }
    sites = find_value_sites(model, list(arguments_by_site))

    remove_defences(model)
    defences: dict[nn.Module, _ModuleDefence] = {}
    for module in model.modules():
        # A `TransformerEncoder` would pass nested tensors, which no defence accepts.
        if getattr(module, "use_nested_tensor", False):
            _attach_defence(module, defences).used_nested_tensor = True
            module.use_nested_tensor = False  # type: ignore[assignment]
    for site in sites:
        function = DEFENCE_FUNCTIONS[settings["function"]]
        hook = _DefenceHook(partial(function, **arguments_by_site[site.name]))
        module_defence = _attach_defence(site.module, defences)
        module_defence.hooks.append(hook)
        module_defence.handles.append(site.register_hook(hook))
    _reset_compiler_cache()
    cleanup = ExitStack()
    cleanup.callback(_reset_compiler_cache)
    cleanup.callback(_detach_defences, defences)
    return cleanup


def remove_defences(model: nn.Module) -> None:
    """Remove every hook that `defend` registered on a model.

    Args:
        model: A defended model or a deep copy of one. It is modified in place.
    """
    _detach_defences(_find_defences(model))
    _reset_compiler_cache()


@contextmanager
def suspend_defences(model: nn.Module) -> Iterator[None]:
    """Disable the hooks that `defend` registered on `model` or any submodule, within the block."""
    defences = _find_defences(model) if isinstance(model, nn.Module) else {}
    with ExitStack() as cleanup:
        for defence in defences.values():
            for hook in defence.hooks:
                cleanup.callback(setattr, hook, "is_enabled", hook.is_enabled)
                hook.is_enabled = False
        yield


def _find_defences(model: nn.Module) -> dict[nn.Module, _ModuleDefence]:
    return {
        module: vars(module)[DEFENCE_ATTRIBUTE]
        for module in model.modules()
        if DEFENCE_ATTRIBUTE in vars(module)
    }


def _attach_defence(module: nn.Module, defences: dict[nn.Module, _ModuleDefence]) -> _ModuleDefence:
    """Get or create the `_ModuleDefence` of `module`, and add it to `defences`."""
    defences[module] = vars(module).setdefault(DEFENCE_ATTRIBUTE, _ModuleDefence())
    return defences[module]


def _detach_defences(defences: Mapping[nn.Module, _ModuleDefence]) -> None:
    """Undo `defend` in each module, unless a later call has replaced that defence."""
    for module, defence in defences.items():
        if vars(module).get(DEFENCE_ATTRIBUTE) is defence:
            del vars(module)[DEFENCE_ATTRIBUTE]
            for handle in defence.handles:
                handle.remove()
            if defence.used_nested_tensor:
                module.use_nested_tensor = True  # type: ignore[assignment]


def _reset_compiler_cache() -> None:
    """Force recompilation, because compiled code does not detect a change of hooks."""
    if is_compiler_loaded():
        torch.compiler.reset()


def _sample_weights(model: nn.Module) -> dict[str, list[float]]:
    """Return evenly spaced elements of each float weight and buffer, which identify the model."""
    samples = {}
    for name, tensor in model.state_dict().items():
        if type(tensor) is Tensor and tensor.is_floating_point() and not tensor.is_meta:
            stride = max(tensor.numel() // WEIGHT_SAMPLE_SIZE, 1)
            samples[name] = tensor.flatten()[::stride].nan_to_num(0, 0, 0).tolist()
    return samples


def _has_audited_weights(model: nn.Module, audited_samples: Mapping[str, list[float]]) -> bool:
    """Compare the model's weights with `audited_samples`, within `WEIGHT_RELATIVE_TOLERANCE`.

    Only names in both are compared: a weight that was since packed for int8 has no sample.
    """
    current_samples = _sample_weights(model)
    for name in audited_samples.keys() & current_samples.keys():
        expected = np.array(audited_samples[name])
        actual = np.array(current_samples[name])
        if len(actual) != len(expected):
            return False
        if norm(actual - expected) > WEIGHT_RELATIVE_TOLERANCE * norm(expected):
            return False
    return True
