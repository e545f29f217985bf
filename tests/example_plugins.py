"""Valid and invalid plug-ins, as users might write them. Tests name them by dotted path."""

import random
from functools import partial
from math import prod

import torch
from torch import nn

from actstress import Attack, Distortion, Site, replace_activations

# Valid activations.

leaky_relu_factory = partial(nn.LeakyReLU, 0.2)
softplus_module = nn.Softplus(beta=3)


class RandomGain(nn.Module):
    """Has random initial weights, operates in place, and takes a mean over the whole batch."""

    def __init__(self, units):
        super().__init__()
        self.gain = nn.Parameter(0.5 + torch.rand(units))

    def forward(self, x):
        return self.gain * x.relu_() - 0.1 * x.mean()


class DataDependentBranch(nn.Module):
    """Branches on a tensor's value, which neither `torch.vmap` nor a CUDA graph supports."""

    def forward(self, x):
        return x.tanh() if x.abs().max() > 0 else x


class InPlaceRunningMax(nn.Module):
    """Updates a buffer in place, which a CUDA graph can replay."""

    def __init__(self):
        super().__init__()
        self.register_buffer("running_max", torch.ones(()))

    def forward(self, x):
        if self.training:
            self.running_max.lerp_(x.detach().abs().max(), 0.1)
        return x.relu() / self.running_max.clone()


class ReassignedRunningMax(InPlaceRunningMax):
    """Reassigns its buffer, which a CUDA graph cannot replay."""

    def forward(self, x):
        if self.training:
            self.running_max = self.running_max.lerp(x.detach().abs().max(), 0.001)
        return x.relu() / self.running_max


class PythonStepCounter(nn.Module):
    """Counts steps in a Python attribute, which a CUDA graph cannot replay."""

    step_count = 0

    def forward(self, x):
        self.step_count += self.training
        return x.relu() * (1 + self.step_count / 1e4)


class PairwiseLinear(nn.Module):
    """Contains a linear layer, which it initializes to the identity."""

    def __init__(self, units=2):
        super().__init__()
        if units % 2:
            raise ValueError(f"units must be even; got {units}")
        self.mix = nn.Linear(2, 2)
        nn.init.eye_(self.mix.weight)

    def forward(self, x):
        return self.mix(x.unflatten(-1, (-1, 2))).flatten(-2).relu()


# Invalid activations.


def drop_odd_units(x):
    return x[..., ::2]


def overwrite_saved_tensor(x):
    """Modify the sigmoid's output in place, so that only the backward pass fails."""
    return x.sigmoid().mul_(2)


class UnregisteredTensorActivation(nn.Module):
    """Stores a tensor that is not a buffer, so `to(device)` leaves it on the CPU."""

    def __init__(self, units):
        super().__init__()
        self.slopes = torch.ones(units)

    def forward(self, x):
        return self.slopes * x


# Valid builders.


def build_dropout_cnn(blueprint):
    width = blueprint.model.width
    return nn.Sequential(
        nn.LazyConv2d(width, 5, 4),
        Site("pre_norm", width, axis=1),
        nn.BatchNorm2d(width),
        blueprint.activation(0, width, axis=1),
        nn.Dropout(),
        nn.Flatten(),
        nn.LazyLinear(blueprint.classes),
    )


def build_batch_norm_mlp(blueprint):
    """Build a network that uses batch statistics, and so fails on a batch of size 1."""
    width = blueprint.model.width
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(784, width, bias=False),
        Site("pre_norm", width),
        nn.BatchNorm1d(width, track_running_stats=False),
        blueprint.activation(0, width),
        nn.Linear(width, blueprint.classes),
    )


def build_with_capitalized_site(blueprint):
    return nn.Sequential(nn.Flatten(), Site("Pixels", 784), nn.Linear(784, blueprint.classes))


class RecurrentNetwork(nn.Module):
    """A GRU over the rows of a 28 × 28 image, followed by self-attention."""

    def __init__(self, blueprint):
        super().__init__()
        self.norm = nn.LayerNorm((28, 28))
        self.rows = nn.GRU(28, 8, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 1, batch_first=True)
        self.site = Site("pre_norm", 8)
        self.head = nn.Linear(8, blueprint.classes)

    def forward(self, images):
        x, _ = self.rows(self.norm(images.view(-1, 28, 28)))
        return self.head(self.site(self.attention(x, x, x)[0][:, -1]))


class InPlaceInputNetwork(nn.Sequential):
    """Rescales its inputs in place, and has a batch norm with running statistics."""

    def __init__(self, blueprint):
        hidden_layers = nn.Linear(784, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh()
        super().__init__(nn.Flatten(), *hidden_layers, nn.Linear(8, blueprint.classes))

    def forward(self, images):
        return super().forward(images.mul_(0.5))


class BinarizedInputNetwork(InPlaceInputNetwork):
    """Has no gradient with respect to its inputs."""

    def forward(self, images):
        return super().forward((images > 0).float())


# Invalid builders.


def build_with_wrong_class_count(blueprint):
    return nn.Sequential(nn.Flatten(), Site("pre_norm", 784), nn.Linear(784, 3))


def build_with_wrong_input_size(blueprint):
    return nn.Sequential(nn.Flatten(), nn.Linear(5, blueprint.classes))


def build_with_wrong_unit_count(blueprint):
    return nn.Sequential(nn.Flatten(), Site("pre_norm", 9), nn.Linear(784, blueprint.classes))


def build_with_half_unit_count(blueprint):
    return nn.Sequential(nn.Flatten(), Site("pre_norm", 392), nn.Linear(784, blueprint.classes))


def build_without_sites(blueprint):
    return nn.Sequential(nn.Flatten(), nn.Linear(prod(blueprint.inputs), blueprint.classes))


def build_non_module(blueprint):
    return "mlp"


class BareWeightNetwork(nn.Module):
    """Has a weight [inputs, outputs] outside any `torch.nn` layer, so its unit axis is unknown."""

    def __init__(self, blueprint):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(784, 6) / 28)
        self.head = nn.Linear(6, blueprint.classes)

    def forward(self, x):
        return self.head(x.flatten(1) @ self.weight)


# Valid distortions.


def subtract_scaled_mean(value, level, draw):
    return value - level * value.mean()


INVERT_INPUT = Distortion(lambda value, level, draw: 1 - value, "invert", acts_on_input=True)


def drop_with_torch_rng(value, level, draw):
    return value * (torch.rand_like(value) >= level)


def blur_rows(value, level, draw):
    _, _, _, _ = value.shape  # raises unless it is [batch, height, width, channels]
    return value.lerp(value.roll(1, 1), level)


# Invalid distortions.


def omit_draw_parameter(value, level):
    return value


def shift_with_python_rng(value, level, draw):
    return value + level * random.random()


def scale_in_place(value, level, draw):
    return value.mul_(1 - level)


def _step_along_gradient(model, inputs, labels, level):
    loss = nn.functional.cross_entropy(model(inputs.requires_grad_()), labels)
    (gradient,) = torch.autograd.grad(loss, inputs)
    return (inputs + level * gradient.sign()).clamp(0, 1)


GRADIENT_ATTACK = Attack(_step_along_gradient)
OVERSHOOTING_ATTACK = Attack(lambda model, inputs, labels, level: (inputs + 2 * level).clamp(0, 1))


def build_with_shared_relu(blueprint):
    from torchvision.models.resnet import BasicBlock  # slow to import

    block = BasicBlock(1, 2, downsample=nn.Conv2d(1, 2, 1))
    network = nn.Sequential(block, nn.Flatten(), nn.Linear(2 * 28 * 28, blueprint.classes))
    example = torch.zeros(2, *blueprint.inputs)
    return replace_activations(network, blueprint.activation_name, example)
