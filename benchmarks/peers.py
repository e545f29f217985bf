"""Standard PyTorch training loops, with the same initial weights and batches as actstress."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.functional import cross_entropy

from actstress.config.params import Params
from actstress.data.dataset import Dataset
from actstress.models.blueprint import Blueprint
from actstress.models.build import construct_network, iter_initial_weights
from actstress.training.examples import create_training_data, iter_batch_orders
from actstress.training.params import AdversarialParams

TrainedWeights = list[Sequence[Any]]  # each seed's tensors or arrays, in `state_dict` order


class TrainingJob(NamedTuple):
    """The networks that every training method is timed on: all seeds of one activation."""

    activation: str
    params: Params
    data: Dataset
    device: torch.device

    @property
    def blueprint(self) -> Blueprint:
        info = self.data.info
        return Blueprint(self.activation, self.params.model, info.shape, info.classes)

    @property
    def batch_size(self) -> int:
        return self.params.train.get_batch_size(self.data.info.train_examples)

    def build_network(self, weights: Iterable[Any]) -> Any:
        """Build a network from `weights` in `state_dict` order. An MLP is an `nn.Sequential`."""
        network: Any = construct_network(self.blueprint, seed=0)
        if self.params.model.kind == "mlp":
            layers = []
            for block in network.blocks:
                layers += [block.linear, block.norm, block.activation]
            network = nn.Sequential(*layers, network.head)
        tensors = map(torch.as_tensor, weights)
        network.load_state_dict(dict(zip(network.state_dict(), tensors, strict=True)))
        return network.to(self.device)

    def iter_initial_networks(self) -> Iterator[nn.Module]:
        for weights in iter_initial_weights(self.blueprint, range(self.params.train.seeds)):
            yield self.build_network(weights.values())

    def load_split(self, split: str) -> tuple[Tensor, Tensor]:
        """Return the scaled inputs and the labels of "train" or "test", on the job's device."""
        raw_inputs = torch.from_numpy(getattr(self.data, f"x_{split}")).to(self.device)
        labels = torch.from_numpy(getattr(self.data, f"y_{split}")).to(self.device)
        inputs = self.data.to_network_inputs(raw_inputs)
        return inputs.flatten(1) if self.params.model.kind == "mlp" else inputs, labels.long()

    def iter_epoch_orders(self, seeds: Sequence[int]) -> Iterator[Tensor]:
        """Yield each epoch's example indices, [seeds, examples], on the CPU."""
        examples = create_training_data(self.data, torch.device("cpu"))
        return iter_batch_orders(examples, seeds, self.params.train.epochs)

    def iter_batch_indices(self, seeds: Sequence[int]) -> Iterator[Tensor]:
        """Yield each step's example indices, [seeds, batch], on the job's device."""
        for order in self.iter_epoch_orders(seeds):
            yield from order.to(self.device).long().split(self.batch_size, 1)


def train_sequentially(job: TrainingJob, is_optimized: bool = False) -> TrainedWeights:
    """Train one seed at a time, as in the article.

    With `is_optimized`, use fused Adam and `index_select`.
    """
    inputs, labels = job.load_split("train")
    trained_weights: TrainedWeights = []
    for seed, network in enumerate(job.iter_initial_networks()):
        optimizer = torch.optim.Adam(
            network.parameters(), job.params.train.lr, fused=is_optimized or None
        )
        for (batch_indices,) in job.iter_batch_indices([seed]):
            batch = inputs.index_select(0, batch_indices) if is_optimized else inputs[batch_indices]
            if job.params.train.adversarial.epsilon:
                batch = attack_batch(
                    network, batch, labels[batch_indices], job.params.train.adversarial
                )
            optimizer.zero_grad()
            cross_entropy(network(batch), labels[batch_indices]).backward()
            optimizer.step()
        trained_weights.append([weight.cpu() for weight in network.state_dict().values()])
    return trained_weights


def train_with_recipe(job: TrainingJob) -> TrainedWeights:
    """Train one seed at a time with any optimizer, clipping and augmentation, at torch's defaults.

    Images have the default memory format, and torchvision augments each one as it is loaded.
    """
    from torchvision.transforms import v2  # slow to import

    params = job.params.train
    inputs, labels = job.load_split("train")
    transforms = {
        "crop": v2.RandomCrop(inputs.shape[-1], padding=4, fill=-1),
        "flip": v2.RandomHorizontalFlip(),
    }
    optimizer_class: Any = torch.optim.AdamW
    if params.optimizer == "sgd":
        optimizer_class = partial(torch.optim.SGD, momentum=0.9, nesterov=True)
    trained_weights: TrainedWeights = []
    for network in job.iter_initial_networks():
        network.to(memory_format=torch.contiguous_format)
        optimizer = optimizer_class(
            network.parameters(), params.lr, weight_decay=params.weight_decay
        )
        for _ in range(params.epochs):
            for batch_indices in torch.randperm(len(inputs)).split(job.batch_size):
                batch = inputs[batch_indices]
                for name in params.augment:
                    batch = torch.stack([transforms[name](image) for image in batch])
                logits = network(batch).flatten(0, -2)
                optimizer.zero_grad()
                cross_entropy(logits, labels[batch_indices].flatten()).backward()
                if params.max_grad_norm:
                    nn.utils.clip_grad_norm_(network.parameters(), params.max_grad_norm)
                optimizer.step()
        trained_weights.append([weight.cpu() for weight in network.state_dict().values()])
    return trained_weights


def attack_batch(
    network: nn.Module, images: Tensor, labels: Tensor, params: AdversarialParams
) -> Tensor:
    """Return Madry's adversarial examples for `images` from −1 to 1, with torch's random start."""
    radius = 2 * params.epsilon
    perturbed = (images + torch.empty_like(images).uniform_(-radius, radius)).clamp(-1, 1)
    for _ in range(params.steps):
        loss = cross_entropy(network(perturbed.requires_grad_()), labels)
        (gradient,) = torch.autograd.grad(loss, perturbed)
        perturbed = perturbed.detach() + 2.5 * radius / params.steps * gradient.sign()
        perturbed = (images + (perturbed - images).clamp(-radius, radius)).clamp(-1, 1)
    return perturbed


def train_with_vmap(job: TrainingJob, is_compiled: bool = False) -> TrainedWeights:
    """Train all seeds at once with PyTorch's model ensembling recipe, optionally compiled."""
    inputs, labels = job.load_split("train")
    networks = [
        network.to(memory_format=torch.contiguous_format) for network in job.iter_initial_networks()
    ]
    weights, _ = stack_module_state(networks)
    compute_logits = vmap(partial(functional_call, deepcopy(networks[0]).to("meta")))

    def compute_loss(weights: Any, batch_indices: Tensor) -> Tensor:
        batch = inputs.index_select(0, batch_indices.flatten()).unflatten(0, batch_indices.shape)
        logits = compute_logits(weights, batch).flatten(0, 1)
        return cross_entropy(logits, labels[batch_indices].flatten()) * len(networks)

    if is_compiled:
        compute_loss = torch.compile(compute_loss, dynamic=False)
    optimizer = torch.optim.Adam(weights.values(), job.params.train.lr, fused=True)
    for batch_indices in job.iter_batch_indices(range(len(networks))):
        optimizer.zero_grad()
        compute_loss(weights, batch_indices.contiguous()).backward()
        optimizer.step()
    return list(zip(*(weight.detach().cpu() for weight in weights.values()), strict=True))
