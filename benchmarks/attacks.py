"""Benchmark of `pgd` in `actstress.stress` against AutoAttack's APGD-CE followed by APGD-T.

The attack's constants were not chosen on these networks. Each row has a single ε, so that `pgd`
gains no time from skipping the examples that it misclassified at a lower one.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from pyautoattack import AutoAttack
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

import actstress
from actstress.activations.modules import create_activation
from actstress.data.idx import read_idx_dataset
from benchmarks.stress import time_function

TEST_EXAMPLE_COUNT = 500
CLASS_COUNT = 10
BATCH_SIZE = 128
LEARNING_RATE = 0.005
TRAINING_STEP_COUNT = 1000
ADVERSARIAL_STEP_COUNT = 5

Examples = tuple[Tensor, Tensor]  # images [examples, 1, height, width] from 0 to 1, and labels


class Case(NamedTuple):
    """A network to train and attack. `training_epsilon` is the ε of adversarial training."""

    name: str
    dataset: str
    create_model: Callable[[], nn.Module]
    epsilon: float
    training_epsilon: float = 0


def create_mlp(activation: str, *widths: int) -> nn.Module:
    """Create an MLP with no norm. `widths` starts with the number of inputs."""
    layers: list[nn.Module] = [nn.Flatten()]
    for input_width, width in pairwise(widths):
        layers += [nn.Linear(input_width, width), create_activation(activation, width)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], CLASS_COUNT))


def create_cnn(activation: str) -> nn.Module:
    """Create a CNN for images of 14 × 14 pixels."""
    layers: list[nn.Module] = []
    for input_width, width in pairwise((1, 8, 16)):
        layers += [nn.Conv2d(input_width, width, 3), nn.BatchNorm2d(width)]
        layers += [create_activation(activation, width), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, CLASS_COUNT))


CASES = (
    Case("MLP, ReLU, 128", "MNIST", partial(create_mlp, "relu", 784, 128), 0.04),
    Case("MLP, Sigmoid, 64 × 2", "MNIST", partial(create_mlp, "sigmoid", 784, 64, 64), 0.04),
    Case("MLP, ReLU1, 48 × 2", "MNIST", partial(create_mlp, "relu1", 784, 48, 48), 0.04),
    Case("MLP, Mish, 96 × 3", "Digits", partial(create_mlp, "mish", 64, 96, 96, 96), 0.08),
    Case("MLP, Softshrink, 24", "Digits", partial(create_mlp, "softshrink", 64, 24), 0.08),
    Case("MLP, ELU, 64, adversarial", "MNIST", partial(create_mlp, "elu", 784, 64), 0.15, 0.1),
    Case("CNN, SiLU", "MNIST, 14 × 14", partial(create_cnn, "silu"), 0.07),
    Case("CNN, ReLU, adversarial", "MNIST, 14 × 14", partial(create_cnn, "relu"), 0.15, 0.1),
)


@cache
def load_examples(dataset: str) -> tuple[Examples, Examples]:
    """Return the training and the test examples of a `Case.dataset`."""
    if dataset == "Digits":
        digits = load_digits()
        images, labels = torch.tensor(digits.images / 16).float(), torch.tensor(digits.target)
    else:
        arrays = read_idx_dataset("mnist", ["bundled"])
        images, labels = torch.tensor(arrays["x_train"]) / 255, torch.tensor(arrays["y_train"])
    images, labels = images[:, None], labels.long()
    if dataset == "MNIST, 14 × 14":
        images = functional.avg_pool2d(images, 2)
    split = len(labels) - TEST_EXAMPLE_COUNT
    return (images[:split], labels[:split]), (images[split:], labels[split:])


def perturb_batch(model: nn.Module, images: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    """Return the adversarial examples on which Madry et al. train."""
    low, high = (images - epsilon).clamp(min=0), (images + epsilon).clamp(max=1)
    point = low.lerp(high, torch.rand_like(images))
    for _ in range(ADVERSARIAL_STEP_COUNT):
        loss = functional.cross_entropy(model(point.requires_grad_()), labels)
        direction = torch.autograd.grad(loss, point)[0].sign()
        step_size = 2.5 * epsilon / ADVERSARIAL_STEP_COUNT
        point = (point.detach() + step_size * direction).clamp(low, high)
    return point


def train_model(case: Case, device: torch.device) -> nn.Module:
    """Train the network of `case`, and return it in eval mode with frozen parameters."""
    torch.manual_seed(0)
    all_images, all_labels = load_examples(case.dataset)[0]
    model = case.create_model().to(device)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    for rows in torch.randint(len(all_labels), (TRAINING_STEP_COUNT, BATCH_SIZE)):
        images, labels = all_images[rows].to(device), all_labels[rows].to(device)
        if case.training_epsilon:
            images = perturb_batch(model, images, labels, case.training_epsilon)
        optimizer.zero_grad()
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def compute_accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return 100 * (model(images).argmax(1) == labels).double().mean().item()


def run_apgd(model: nn.Module, images: Tensor, labels: Tensor, epsilon: float) -> float:
    """Return the accuracy under APGD-CE and APGD-T, with AutoAttack's standard settings."""
    attack = AutoAttack(model, eps=epsilon, seed=0, device=images.device)
    attack.attacks_to_run = ["apgd-ce", "apgd-t"]
    adversarial, _ = attack.run_standard_evaluation(images, labels, batch_size=len(labels))
    return compute_accuracy(model, adversarial, labels)


def run_pgd(model: nn.Module, images: Tensor, labels: Tensor, epsilon: float) -> float:
    """Return the accuracy under `pgd`."""
    scores = actstress.stress(model, [(images, labels)], distortions={"pgd": [epsilon]})
    return scores["accuracy"].iloc[-1]


def measure_attacks(device: torch.device) -> list[dict[str, Any]]:
    """Measure the accuracy and the duration of both attacks in each of the `CASES`."""
    rows = []
    for case in CASES:
        model = train_model(case, device)
        images, labels = (tensor.to(device) for tensor in load_examples(case.dataset)[1])
        arguments = model, images, labels, case.epsilon
        peer_seconds, peer_accuracy = time_function(partial(run_apgd, *arguments))
        # Repeat for as long as APGD takes, since the machine's speed varies within a second.
        seconds, accuracy = time_function(partial(run_pgd, *arguments), peer_seconds)
        rows.append(
            {
                "Network": case.name,
                "Data": case.dataset,
                "ε": str(case.epsilon),
                "Clean (%)": f"{compute_accuracy(model, images, labels):.1f}",
                "APGD (%)": f"{peer_accuracy:.1f}",
                "pgd (%)": f"{accuracy:.1f}",
                "APGD (s)": peer_seconds,
                "pgd (s)": seconds,
                "Speed-up": peer_seconds / seconds,
            }
        )
    return rows
