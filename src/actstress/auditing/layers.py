"""Finding what a deployment quantises: the weights and inputs of linear and convolution layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import nn

from actstress.activations.detection import is_layer
from actstress.injection.axes import get_declared_axis, record_calls
from actstress.injection.hooks import INPUT_SUFFIX, AnySite, ValueSite, WeightSite
from actstress.injection.model import WrappedModel
from actstress.injection.sites import find_default_weight_sites
from actstress.support.tensors import get_storage_pointer


class QuantizedSites(NamedTuple):
    """The sites that an audit quantises.

    Attributes:
        weights: The weights. One that several layers share occurs once.
        values: The layers' inputs, or the values that the user's `sites` name.
        tied_layer_names: The layers that are omitted because they share an embedding's weight.
        weight_only_layer_names: The layers whose weights are included but whose inputs are not.
        input_only_layer_names: The reverse, as for a parametrised weight.
        is_user_selected: Whether the user's `sites` replaced the default.
    """

    weights: Sequence[WeightSite]
    values: Sequence[ValueSite]
    tied_layer_names: Sequence[str] = ()
    weight_only_layer_names: Sequence[str] = ()
    input_only_layer_names: Sequence[str] = ()
    is_user_selected: bool = False


def find_quantized_sites(model: WrappedModel, inputs: Any) -> QuantizedSites:
    """Find each layer's weight, and its input if a pass on `inputs` calls it as a module.

    An output layer that is tied to an embedding is omitted, because overwriting its weight would
    quantise the embedding too.
    """
    modules = dict(model.module.named_modules())
    embedding_pointers = {
        get_storage_pointer(weight)
        for module in modules.values()
        if isinstance(module, nn.Embedding | nn.EmbeddingBag)
        for weight in module.parameters(recurse=False)
    }
    weights_by_pointer: dict[int, WeightSite] = {}
    tied_names = []
    weight_sites = find_default_weight_sites(model.module)
    for site in weight_sites:
        if get_storage_pointer(site.weight) not in embedding_pointers:
            weights_by_pointer.setdefault(site.weight.data_ptr(), site)
        elif is_layer(site.module):
            tied_names.append(get_layer_name(site))
    input_sites = [
        ValueSite(name + INPUT_SUFFIX, module, False, get_declared_axis(module))
        for name, module in modules.items()
        if name and name not in tied_names
        if is_layer(module) and not isinstance(module, nn.EmbeddingBag)
    ]
    with model.prepare_passes(inputs) as passes, record_calls(input_sites, model.axis) as calls:
        passes.run_pass()
    input_sites = [site for site in input_sites if site.name in calls]
    weights = list(weights_by_pointer.values())
    called_names = set(map(get_layer_name, input_sites))
    uncalled_names = [name for name in map(get_layer_name, weights) if name not in called_names]
    input_only_names = sorted(called_names - set(map(get_layer_name, weight_sites)))
    return QuantizedSites(
        weights, input_sites, tied_names, list(dict.fromkeys(uncalled_names)), input_only_names
    )


def get_layer_name(site: AnySite) -> str:
    """Return the name of the module to which `site` belongs."""
    return site.name.partition(":")[0]
