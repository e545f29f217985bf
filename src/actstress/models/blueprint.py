"""The interface for network builders: `Blueprint` specifies a network, and `Site` marks a value.

A builder is a class or function that takes a `Blueprint` and returns an `nn.Module`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from actstress.activations import list_layer_activations
from actstress.activations.modules import create_activation, get_projection_count
from actstress.models.params import ModelParams
from actstress.support.schema import is_dotted_path

NORM_EPSILON = 1e-5

# Maps a site and its value to a new value. Both values have the unit axis last.
Intervention = Callable[["Site", Tensor], Tensor]


@dataclass(frozen=True)
class Blueprint:
    """The specification of a network's architecture, which is passed to its builder.

    Args:
        activation_name: The activation under test: a built-in name or a dotted path. In
            `"gelu-tanh"`, the second name is the last layer's and the first is every other's.
        model: The `model` params: `width`, `depth`, `norm` and the rest.
        inputs: The shape of one example: `(columns,)`, `(channels, height, width)` or `(tokens,)`.
        classes: The number of logits.
    """

    activation_name: str
    model: ModelParams
    inputs: tuple[int, ...]
    classes: int

    @property
    def activation_names(self) -> list[str]:
        """The name of each layer's activation."""
        return list_layer_activations(self.activation_name, len(self.model.widths))

    @property
    def plugins(self) -> list[str]:
        """The dotted paths that are imported to build the network."""
        names = dict.fromkeys([self.model.kind, *self.activation_name.split("-")])
        return [name for name in names if is_dotted_path(name)]

    @property
    def external_names(self) -> list[str]:
        """The parts that actstress does not define: the `plugins`, and a timm model."""
        return [self.model.kind, *self.plugins] if self.model.timm_name else self.plugins

    def activation(self, layer: int, units: int, axis: int = -1) -> nn.Module:
        """Create a new module of a layer's activation.

        Args:
            layer: The layer's index. An index of `model.depth` or more selects the last layer.
            units: The number of output units.
            axis: The unit axis of the module's input: 1 for a convolution's channels.
        """
        return create_activation(self._get_activation_name(layer), units, axis)

    def projections(self, layer: int) -> int:
        """Return the number of inputs per unit of a layer's activation: 2 if gated, else 1.

        Args:
            layer: The layer's index, as for `activation`.
        """
        return get_projection_count(self._get_activation_name(layer))

    def norm(self, units: int) -> nn.Module:
        """Create a normalization layer of the type `model.norm`, over the last axis.

        Args:
            units: The size of the last axis.
        """
        norm_classes = {
            "layer": nn.LayerNorm,
            "rms": nn.RMSNorm,
            "batch": BatchNorm,
            "none": nn.Identity,
        }
        return norm_classes[self.model.norm](units, NORM_EPSILON)

    def _get_activation_name(self, layer_index: int) -> str:
        names = self.activation_names
        return names[min(layer_index, len(names) - 1)]


class BatchNorm(nn.BatchNorm1d):
    """Batch normalization of [..., units], over all axes but the last."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).view_as(x)


class Site(nn.Module):
    """An identity module that marks its input as a value that can be distorted.

    Args:
        name: The name that `evaluate.sites` selects, in any case. Among the sites with one name,
            the k-th is in layer k.
        units: The number of units.
        axis: The value's unit axis. Its size is `units`, or twice that before a gated activation.
    """

    def __init__(self, name: str, units: int, axis: int = -1) -> None:
        super().__init__()
        self.name = name.lower()  # site names in params are lowercased too
        self.units = units
        self.axis = axis
        self.intervention: Intervention | None = None

    def forward(self, value: Tensor) -> Tensor:
        if self.intervention is None:
            return value
        return self.intervention(self, value.movedim(self.axis, -1)).movedim(-1, self.axis)

    def extra_repr(self) -> str:
        return f"{self.name}, units={self.units}"


def find_site_modules(network: nn.Module) -> dict[str, dict[str, Site]]:
    """Return `{site name: {module path: site}}`, with each name's sites in layer order."""
    sites: dict[str, dict[str, Site]] = {}
    for path, module in network.named_modules():
        if isinstance(module, Site):
            sites.setdefault(module.name, {})[path] = module
    return sites


def set_intervention(network: nn.Module, intervention: Intervention | None) -> None:
    """Install `intervention` at every site of `network`. None removes the current one."""
    for module in network.modules():
        if isinstance(module, Site):
            module.intervention = intervention
