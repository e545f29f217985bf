"""Finding a model's sites: by name, glob or type, or by default."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from inspect import ismethod
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from actstress.activations.detection import find_activation_modules, is_layer
from actstress.distortions import Distortion
from actstress.injection.axes import get_weight_layout, record_calls
from actstress.injection.hooks import INPUT_SUFFIX, AnySite, ValueSite, WeightSite
from actstress.injection.model import wrap_model
from actstress.models.blueprint import Site
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.tensors import is_distortable

Pattern = str | type[nn.Module]  # a site name, a glob or a module type
Patterns = Pattern | Iterable[Pattern]


def sites(model: nn.Module, example: Any) -> pd.DataFrame:
    """List the module inputs and outputs that `stress` can distort, in execution order.

    Args:
        model: Any module. It runs once in eval mode, and is unchanged afterwards.
        example: One batch of inputs: a tensor, a tuple of positional arguments, or a mapping of
            keyword arguments.

    Returns:
        A row per `site`, with its module's `type`, the unit `axis` and its `width` in the first
        call (NA if the axis cannot be inferred), and the number of `calls`.
    """
    sites_by_name = {site.name: site for site in find_value_sites(model, ["*" + INPUT_SUFFIX, "*"])}
    with (
        wrap_model(model) as wrapped_model,
        wrapped_model.prepare_passes(example) as passes,
        record_calls(sites_by_name.values()) as calls,
    ):
        passes.run_pass()
    rows = []
    for name, site_calls in calls.items():
        axis, shape = site_calls[0]
        width = None if axis is None else shape[axis]
        type_name = type(sites_by_name[name].module).__name__
        rows.append((name, type_name, axis, width, len(site_calls)))
    table = pd.DataFrame(rows, columns=["site", "type", "axis", "width", "calls"])
    return table.astype({"axis": "Int64", "width": "Int64"})


def find_sites(model: nn.Module, patterns: Patterns) -> list[AnySite]:
    """Find the sites of `model` that match any of `patterns`, with no duplicate names."""
    modules = dict(model.named_modules(remove_duplicate=False))
    if any(isinstance(module, torch.jit.ScriptModule) for module in modules.values()):
        raise UserError(
            "`model` contains a TorchScript module, which does not support hooks; pass the "
            "original model"
        )
    if isinstance(patterns, str) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    sites_by_name: dict[str, AnySite] = {}
    for pattern in patterns:
        for site in _match_pattern(modules, pattern):
            if site.is_named_explicitly or site.name not in sites_by_name:
                sites_by_name[site.name] = site
    if not sites_by_name:
        raise UserError(
            "`sites` is empty; expected at least one of those that "
            "`actstress.sites(model, example)` lists"
        )
    return list(sites_by_name.values())


def find_value_sites(model: nn.Module, patterns: Patterns) -> list[ValueSite]:
    """Return the result of `find_sites`, or raise `UserError` if it includes a weight."""
    matched_sites = find_sites(model, patterns)
    for site in matched_sites:
        if isinstance(site, WeightSite):
            raise UserError(f"site {site.name!r} is a weight; expected a module's output or input")
    return [site for site in matched_sites if isinstance(site, ValueSite)]


def find_activation_sites(
    model: nn.Module, example: Any, per_layer: bool = True
) -> list[ValueSite]:
    """Find the hidden activations, from forward passes on the inputs `example`.

    They are the modules that `find_activation_modules` finds before the last layer. If those are
    called at most once in all, the activations are not modules, and the inputs of all layers but
    the first stand in. With `per_layer`, they also stand in for one module that all layers share.
    """
    if not list(model.children()):
        return []
    all_sites = sites(model, example)
    table = all_sites.dropna().query("width > 1")
    modules = {name: model.get_submodule(name.removesuffix(INPUT_SUFFIX)) for name in table["site"]}
    # A shared module has several names, of which only the first is used.
    first_names = {(modules[name], name.endswith(INPUT_SUFFIX)): name for name in reversed(modules)}
    names = [name for name in modules if name in first_names.values()]
    layer_inputs = [name for name in names if _is_layer_input(model, name)]
    hidden_names = names[: names.index(layer_inputs[-1])] if layer_inputs else []
    hidden_outputs = [name for name in hidden_names if not name.endswith(INPUT_SUFFIX)]
    activations = [name for name in hidden_outputs if _is_post_activation_site(modules[name])]
    if not activations:
        with wrap_model(model) as wrapped_model, wrapped_model.prepare_passes(example) as passes:
            activation_modules = find_activation_modules(model, passes.run_pass)
        activations = [name for name in hidden_outputs if modules[name] in activation_modules]
    call_count = table.loc[table["site"].isin(activations), "calls"].sum()
    if call_count <= 1 or (per_layer and len(activations) == 1):
        # Found in `all_sites`, since `table` omits a model input that has one channel.
        model_input = next(filter(partial(_is_layer_input, model), all_sites["site"]), None)
        hidden_inputs = [name for name in layer_inputs if name != model_input]
        activations = max(activations, hidden_inputs, key=len)
    return [ValueSite(name, modules[name], is_named_explicitly=False) for name in activations]


def find_weight_matrices(model: nn.Module) -> list[WeightSite]:
    """Find each parameter with `weight` in its name and two or more axes, except in norms."""
    return [
        WeightSite(f"{module_name}:{parameter_name}", module, is_named_explicitly=False)
        for module_name, module in model.named_modules()
        if not isinstance(module, nn.LayerNorm | nn.RMSNorm)
        for parameter_name, parameter in module.named_parameters(recurse=False)
        if "weight" in parameter_name and parameter.dim() > 1
    ]


def find_distortable_weights(model: nn.Module) -> list[WeightSite]:
    """Find the matrices that can be distorted, embeddings included. A tied one counts once."""
    sites_by_pointer: dict[int, WeightSite] = {}
    for site in find_weight_matrices(model):
        if _is_distortable_weight(site.weight) and not site.weight.is_meta:
            sites_by_pointer.setdefault(site.weight.data_ptr(), site)
    return list(sites_by_pointer.values())


def find_default_weight_sites(model: nn.Module) -> list[WeightSite]:
    """Find the matrices that can be distorted and have a known unit axis, except embeddings."""
    return [
        site
        for site in find_weight_matrices(model)
        if _is_distortable_weight(site.weight)
        and not (site.weight.is_meta or isinstance(site.module, nn.Embedding))
        and get_weight_layout(site, None).axis is not None
    ]


def list_weight_site_names(network: nn.Module, distortion: Distortion) -> list[str]:
    """List the names of the sites that `evaluate.sites: weights` selects.

    If `distortion` is a mask, the last matrix is omitted, because its units are the classes.
    """
    names_by_pointer: dict[int, str] = {}  # a tied weight counts once
    for site in find_weight_matrices(network):
        names_by_pointer.setdefault(site.weight.data_ptr(), site.name)
    names = list(names_by_pointer.values())
    return names[:-1] if distortion.mask_sampler and len(names) > 1 else names


def _match_pattern(modules: Mapping[str, nn.Module], pattern: Any) -> list[AnySite]:
    """Find the sites that one `pattern` matches among `modules`, which are keyed by name."""
    # The root module has no name, and a container such as a ModuleList is never called.
    callable_modules = {
        name: module
        for name, module in modules.items()
        if name and type(module).forward is not nn.Module.forward
    }
    if isinstance(pattern, type):
        return _match_type(callable_modules, pattern)
    if not isinstance(pattern, str):
        raise UserError(
            f"a site pattern has type {type(pattern).__name__}; expected a module's name, a glob "
            "or a module class. `actstress.sites` lists the names"
        )
    module_pattern = pattern if pattern in modules else pattern.partition(":")[0]
    suffix = pattern.removeprefix(module_pattern)
    is_named_explicitly = module_pattern in modules
    if is_named_explicitly:
        names = [module_pattern]
    else:
        names = [name for name in callable_modules if fnmatchcase(name, module_pattern)]
    if not names:
        raise make_unknown_name_error("site", module_pattern, callable_modules)
    if suffix in ("", INPUT_SUFFIX):
        return [ValueSite(name + suffix, modules[name], is_named_explicitly) for name in names]
    parameter_name = suffix.removeprefix(":")
    owner_names = [name for name in names if _has_weight(name, modules[name], parameter_name)]
    if not owner_names:
        choices = ["input", *_list_parameter_names(modules[names[0]])]
        raise UserError(
            f"site {module_pattern!r} has no parameter {parameter_name!r}; expected one of "
            f"{choices} after the colon"
        )
    return [WeightSite(name + suffix, modules[name], is_named_explicitly) for name in owner_names]


def _match_type(modules: Mapping[str, nn.Module], module_type: type) -> list[AnySite]:
    sites_by_module: dict[nn.Module, AnySite] = {}  # a shared module has several names, one site
    for name, module in modules.items():
        if isinstance(module, module_type):
            sites_by_module.setdefault(module, ValueSite(name, module, is_named_explicitly=False))
    if not sites_by_module:
        raise UserError(
            f"`model` has no {module_type.__name__} module; `actstress.sites` lists its types"
        )
    return list(sites_by_module.values())


def _has_weight(module_name: str, module: nn.Module, parameter_name: str) -> bool:
    """Return whether `module` has the named weight. Raise `UserError` if it is not distortable."""
    weight = getattr(module, parameter_name, None)
    site_name = f"{module_name}:{parameter_name}"
    if not (isinstance(weight, Tensor) or ismethod(weight)):  # a method in a quantized layer
        return False
    if not isinstance(weight, Tensor) or parameter_name not in _list_parameter_names(module):
        raise UserError(
            f"site {site_name!r} is not a parameter: it is a buffer, or is pruned, parametrised or "
            "quantised. Convert it to a parameter, as prune.remove does, or name other sites"
        )
    if weight.is_meta:
        raise UserError(
            f"site {site_name!r} is offloaded to the meta device; load that module, or distort its "
            "output"
        )
    if not _is_distortable_weight(weight.data):
        raise UserError(
            f"site {site_name!r} is a {type(weight.data).__name__} of {weight.dtype}; expected a "
            "dense torch.Tensor of floats with 16 or more bits, so distort its module's output"
        )
    return True


def _list_parameter_names(module: nn.Module) -> list[str]:
    return [name for name, _ in module.named_parameters(recurse=False, remove_duplicate=False)]


def _is_layer_input(model: nn.Module, site_name: str) -> bool:
    module = model.get_submodule(site_name.removesuffix(INPUT_SUFFIX))
    return site_name.endswith(INPUT_SUFFIX) and is_layer(module)


def _is_distortable_weight(weight: Tensor) -> bool:
    return type(weight) is Tensor and weight.layout == torch.strided and is_distortable(weight)


def _is_post_activation_site(module: nn.Module) -> bool:
    return isinstance(module, Site) and module.name == "post_activation"
