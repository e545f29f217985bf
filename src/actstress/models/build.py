"""Construction of a network from a blueprint, and each seed's initial weights."""

from collections.abc import Iterable, Iterator
from math import prod, sqrt

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from actstress.activations.modules import find_activation_parameters
from actstress.models.blueprint import Blueprint
from actstress.models.checkpoints import Weights
from actstress.models.cnn import CNN
from actstress.models.external import find_external_builder
from actstress.models.gpt import GPT
from actstress.models.induction_gpt import InductionGPT
from actstress.models.mlp import MLP
from actstress.models.params import STUDY_GPT_KIND
from actstress.models.resnet import ResNet
from actstress.models.transformer import ViT
from actstress.support.errors import UserError
from actstress.support.seeding import create_rng, seed_torch

BUILDERS = {
    "mlp": MLP,
    "cnn": CNN,
    "resnet": ResNet,
    "vit": ViT,
    "gpt": GPT,
    STUDY_GPT_KIND: InductionGPT,
}
INITIALIZED_LAYER_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Embedding)
GPT2_INIT_STD = 0.02


def construct_network(blueprint: Blueprint, seed: int) -> nn.Module:
    """Call the builder with torch's generator seeded by `seed`. `model.init` is not applied.

    Returns:
        The network in training mode, with any lazy parameters materialized.
    """
    model = blueprint.model
    builder = BUILDERS[model.kind] if model.is_built_in else find_external_builder(model)
    with seed_torch(seed, "builder"):
        network = builder(blueprint)
        if not isinstance(network, nn.Module):
            raise UserError(
                f"the builder returns {type(network).__name__}; expected a torch.nn.Module"
            )
        if any(map(nn.parameter.is_lazy, network.parameters())):
            network.eval()(torch.zeros(2, *blueprint.inputs))
    return network.train()


def build_network(blueprint: Blueprint, weights: Weights) -> nn.Module:
    """Construct the network, in training mode, and load `weights` into it."""
    network = construct_network(blueprint, seed=0)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    return network


def get_weights(network: nn.Module) -> Weights:
    """Copy the `state_dict` of `network` into NumPy arrays."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def iter_initial_weights(blueprint: Blueprint, seeds: Iterable[int]) -> Iterator[Weights]:
    """Yield each seed's initial weights, sampled as `model.init` specifies.

    With `init: pytorch`, a network that is not built in keeps its own initialization.
    """
    model = blueprint.model
    should_resample = model.is_built_in or model.init != "pytorch"
    network = None
    for seed in seeds:
        # Every random weight of a built-in MLP is resampled below, so all seeds reuse one module.
        if network is None or model.kind != "mlp" or blueprint.plugins:
            network = construct_network(blueprint, seed)
            builder_weights = get_weights(network)
        sampled_weights = _sample_weights(network, model.init, seed) if should_resample else {}
        yield builder_weights | sampled_weights


def _sample_weights(network: nn.Module, init: str, seed: int) -> Weights:
    """Sample each tensor from a generator keyed by its name, independently of other layers.

    Layers inside an activation are skipped, and keep the activation's initialization.
    """
    weights = {}
    activation_parameters = find_activation_parameters(network)
    for path, layer in network.named_modules():
        if isinstance(layer, INITIALIZED_LAYER_TYPES) and layer.weight not in activation_parameters:
            fan_in = prod(layer.weight.shape[1:])
            for name, tensor in layer.named_parameters(path, recurse=False):
                rng = create_rng(seed, f"init {name}")
                values = _sample_tensor(rng, init, tuple(tensor.shape), fan_in)
                weights[name] = values.astype(np.float32, order="C")
    return weights


def _sample_tensor(
    rng: np.random.Generator, init: str, shape: tuple[int, ...], fan_in: int
) -> NDArray[np.float64]:
    """Sample a weight, or a bias if `shape` has one axis, under the scheme `init`."""
    if init == "pytorch":
        return rng.uniform(-1, 1, shape) / sqrt(fan_in)
    if len(shape) == 1:
        return np.zeros(shape)
    if init == "xavier":
        fan_out = prod(shape) // shape[1]
        return rng.uniform(-1, 1, shape) * sqrt(6 / (fan_in + fan_out))
    if init == "he":
        return rng.standard_normal(shape) * sqrt(2 / fan_in)
    if init == "gpt2":
        return rng.standard_normal(shape) * GPT2_INIT_STD
    return _sample_orthogonal_matrix(rng, shape[0], fan_in).reshape(shape)


def _sample_orthogonal_matrix(
    rng: np.random.Generator, row_count: int, column_count: int
) -> NDArray[np.float64]:
    tall_shape = max(row_count, column_count), min(row_count, column_count)
    q, r = np.linalg.qr(rng.standard_normal(tall_shape))
    # The sign correction makes the distribution uniform over orthogonal matrices.
    tall_matrix: NDArray[np.float64] = q * np.sign(r.diagonal())
    return tall_matrix if row_count >= column_count else tall_matrix.T
