"""A classifier with a known bottleneck layer, and labelled batches for it."""

import torch
from torch import nn

CLASS_COUNT = 4
UNITS_PER_CLASS = 64
WIDTH = CLASS_COUNT * UNITS_PER_CLASS


def build_bottleneck_model():
    """Build an MLP in which each class has one unit at site `3`, and 64 at sites `1` and `5`."""
    expansion = torch.eye(CLASS_COUNT).repeat(UNITS_PER_CLASS, 1)
    reduction = expansion.T / UNITS_PER_CLASS
    layers = []
    for weight in (expansion, reduction, expansion, reduction):
        linear = nn.Linear(*weight.T.shape, bias=False)
        linear.weight.data = weight.clone()
        layers += [linear, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def create_batches(example_count):
    """Return (inputs, labels) batches of up to 25 noisy one-hot examples."""
    generator = torch.Generator().manual_seed(example_count)
    labels = torch.randint(CLASS_COUNT, (example_count,), generator=generator)
    noise = 0.2 * torch.rand(example_count, CLASS_COUNT, generator=generator)
    inputs = torch.eye(CLASS_COUNT)[labels] + noise
    return list(zip(inputs.split(25), labels.split(25), strict=True))
