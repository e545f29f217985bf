"""The attack of adversarial training (Madry et al. 2018, arXiv:1706.06083)."""

__lazy_modules__ = ["actstress.kernels.attack_step"]

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil, inf

import torch
from torch import Tensor, nn

from actstress.data.scaling import INPUT_HIGH, INPUT_LOW
from actstress.distortions.draw import create_draw_keys, hash_positions
from actstress.kernels.attack_step import run_attack_step
from actstress.models.blueprint import Blueprint
from actstress.models.build import construct_network
from actstress.support.errors import UserError, format_error
from actstress.support.seeding import seed_torch
from actstress.training.learners import Learner, StackedLearner
from actstress.training.params import AdversarialParams

TOTAL_STEP_FACTOR = 2.5  # the sum of the step sizes, in units of epsilon
INT16_PER_HASH = 4
MIN_FUSED_INPUT_COUNT = 2e6  # the values in a training set that amortize Numba's start-up
MAX_FUSED_UNIT_COUNT = 24  # for a wider layer, torch's matrix products are faster


class TrainingAttack:
    """Projected gradient ascent on the cross-entropy of `learner`, from a random start.

    The start is a hash of the seed and the step index, so a CUDA graph can capture the attack.
    """

    def __init__(self, learner: Learner, params: AdversarialParams) -> None:
        self._learner = learner
        self._step_count = params.steps
        self._radius = params.epsilon * (INPUT_HIGH - INPUT_LOW)
        self._step_size = TOTAL_STEP_FACTOR * self._radius / params.steps
        is_table = len(learner.training_data.info.shape) == 1
        self._bounds = (-inf, inf) if is_table else (INPUT_LOW, INPUT_HIGH)
        device = learner.training_data.device
        (self._seed_keys,) = create_draw_keys(learner.seeds, "adversarial start", 1).to(device)

    def perturb_inputs(self, inputs: Tensor, labels: Tensor, step_index: Tensor) -> Tensor:
        """Return adversarial inputs for a batch of `learner.get_batch`, with the same shape.

        `step_index` is the index of the training step, a scalar on the device.
        """
        perturbed = self.sample_offsets(inputs, step_index).add_(inputs).clamp_(*self._bounds)
        with _use_eval_mode(self._learner.network):
            self._run_steps(perturbed, inputs, labels)
        return perturbed

    def sample_offsets(self, inputs: Tensor, step_index: Tensor) -> Tensor:
        """Sample the random start's offset from each element of `inputs`, uniformly in the ball."""
        element_count = inputs.numel() // len(self._seed_keys)  # per seed
        positions = torch.arange(ceil(element_count / INT16_PER_HASH), device=inputs.device)
        step_keys = hash_positions(self._seed_keys, step_index)
        # Hashing is slow, so each hash supplies several numbers, unlike in `Draw.uniform`.
        integers = hash_positions(step_keys[:, None], positions).view(torch.int16)
        return integers[:, :element_count].float().mul_(self._radius / 2**15).view(inputs.shape)

    def _run_steps(self, perturbed: Tensor, inputs: Tensor, labels: Tensor) -> None:
        """Update `perturbed` in place, within the ball around the clean `inputs`."""
        lower = (inputs - self._radius).clamp_(*self._bounds)
        upper = (inputs + self._radius).clamp_(*self._bounds)
        for _ in range(self._step_count):
            leaf = perturbed.detach().requires_grad_()
            losses = self._learner.compute_batch_losses(leaf, labels)
            (grad,) = torch.autograd.grad(losses.sum(), leaf)
            perturbed.add_(grad.contiguous().sign_(), alpha=self._step_size).clamp_(lower, upper)


class FusedAttack(TrainingAttack):
    """The same attack on a `StackedLearner`, with its first layer and steps in one CPU kernel."""

    def _run_steps(self, perturbed: Tensor, inputs: Tensor, labels: Tensor) -> None:
        assert isinstance(self._learner, StackedLearner)
        linear = self._learner.network.blocks[0].linear
        weight = linear.weight.detach().contiguous()
        limits = torch.tensor([self._step_size, self._radius, *self._bounds])
        product = weight @ perturbed.mT  # [seeds, units, batch]
        for _ in range(self._step_count):
            leaf = product.detach().requires_grad_()
            losses = self._learner.compute_losses_from_hidden(leaf + linear.bias[..., None], labels)
            (grad,) = torch.autograd.grad(losses.sum(), leaf)
            tensors = perturbed, inputs, weight, grad.contiguous(), product, limits
            run_attack_step(*(tensor.numpy() for tensor in tensors))


def is_fused_attack_faster(stored_inputs: Tensor, unit_count: int) -> bool:
    """Return whether `FusedAttack` suits the training inputs and the first layer's width."""
    is_large = stored_inputs.numel() >= MIN_FUSED_INPUT_COUNT
    return not stored_inputs.is_cuda and is_large and unit_count <= MAX_FUSED_UNIT_COUNT


def check_input_gradient(blueprint: Blueprint, inputs: Tensor) -> None:
    """Raise `UserError` unless the network's logits have a gradient for the CPU batch `inputs`."""
    hint = "set train.adversarial.epsilon to 0"
    if not inputs.is_floating_point():
        raise UserError(
            f"train.adversarial needs floating-point inputs, but they are {inputs.dtype} tokens; "
            f"{hint}"
        )
    if not blueprint.external_names:
        return
    network = construct_network(blueprint, seed=0)
    leaf = inputs.detach().requires_grad_()
    try:
        with _use_eval_mode(network), seed_torch(0, "inspection"):
            torch.autograd.grad(network(leaf.clone()).sum(), leaf)
    except Exception as error:  # a plug-in may raise any exception
        raise UserError(
            "train.adversarial needs the gradient of the logits with respect to the inputs, but "
            f"{' with '.join(blueprint.external_names)} gives none in eval mode "
            f"({format_error(error)}); make it differentiable, or {hint}"
        ) from None


@contextmanager
def _use_eval_mode(network: nn.Module) -> Iterator[None]:
    """Disable dropout, training noise and updates of running statistics within the block.

    Recurrent layers keep their mode, because cuDNN has no backward pass for them in eval mode.
    """
    modules = [
        module
        for module in network.modules()
        if module.training and not isinstance(module, nn.RNNBase)
    ]
    for module in modules:
        module.training = False
    try:
        yield
    finally:
        for module in modules:
            module.training = True
