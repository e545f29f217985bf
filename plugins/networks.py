"""An example network plug-in. In params.yaml:

model: {kind: plugins.networks.post_norm_mlp}
"""

from math import prod

from torch import nn

from actstress import Blueprint, Site


def post_norm_mlp(blueprint: Blueprint) -> nn.Module:
    """Build an MLP that normalizes after each activation. The built-in MLP does so before it."""
    network = nn.Sequential(nn.Flatten())
    input_size = prod(blueprint.inputs)
    width = blueprint.model.width
    for layer_index in range(blueprint.model.depth):
        network.append(nn.Linear(input_size, width * blueprint.projections(layer_index)))
        network.append(Site("pre_activation", width))
        network.append(blueprint.activation(layer_index, width))
        network.append(Site("pre_norm", width))
        network.append(blueprint.norm(width))
        input_size = width
    return network.append(nn.Linear(width, blueprint.classes))
