"""AdamW and SGD, with a step that a CUDA graph can capture.

They call torch's fused functions. Its classes import the compiler, which takes about a second.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from actstress.activations.modules import find_activation_parameters
from actstress.training.params import TrainParams

SGD_MOMENTUM = 0.9
CLIPPING_EPSILON = 1e-6  # as in `torch.nn.utils.clip_grad_norm_`


class Optimizer(ABC):
    """Updates the weights of `network`, with the weight decay and gradient clipping of `params`.

    An activation's parameters get no weight decay, which would pull it towards another function.
    With `is_stacked`, every weight has a leading seed axis.

    Attributes:
        first_moments: The running sum or mean of each weight's gradients.
    """

    def __init__(self, network: nn.Module, params: TrainParams, is_stacked: bool = False) -> None:
        self._params = params
        self._is_stacked = is_stacked
        self._weights: list[Tensor] = [
            weight for weight in network.parameters() if weight.requires_grad
        ]
        self.first_moments = [torch.zeros_like(weight) for weight in self._weights]
        activation_parameters = find_activation_parameters(network)
        self._indices_by_decay: dict[float, list[int]] = {}
        for index, weight in enumerate(self._weights):
            weight_decay = 0.0 if weight in activation_parameters else params.weight_decay
            self._indices_by_decay.setdefault(weight_decay, []).append(index)

    def step(self, loss: Tensor, learning_rate: float | Tensor) -> None:
        """Differentiate the scalar `loss`, and update the weights in place."""
        raw_grads = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        grads = list(map(_match_strides, self._weights, raw_grads))
        if max_norm := self._params.max_grad_norm:
            grads = _clip_gradients(grads, max_norm, self._is_stacked)
        with torch.no_grad():
            for weight_decay, indices in self._indices_by_decay.items():
                self._update_weights(indices, _select(grads, indices), learning_rate, weight_decay)

    @abstractmethod
    def _update_weights(
        self, indices: list[int], grads: list[Tensor], lr: float | Tensor, weight_decay: float
    ) -> None:
        """Update the weights at `indices`, whose gradients are `grads`."""


class AdamW(Optimizer):
    """The step of `torch.optim.AdamW`, whose weight decay is decoupled from the gradient."""

    def __init__(self, network: nn.Module, params: TrainParams, is_stacked: bool = False) -> None:
        super().__init__(network, params, is_stacked)
        self._second_moments = [torch.zeros_like(weight) for weight in self._weights]
        self._step_counts = [weight.new_zeros(()) for weight in self._weights]

    def _update_weights(
        self, indices: list[int], grads: list[Tensor], lr: float | Tensor, weight_decay: float
    ) -> None:
        adam(
            _select(self._weights, indices),
            grads,
            exp_avgs=_select(self.first_moments, indices),
            exp_avg_sqs=_select(self._second_moments, indices),
            max_exp_avg_sqs=[],
            state_steps=_select(self._step_counts, indices),
            lr=lr,
            beta1=self._params.betas[0],
            beta2=self._params.betas[1],
            eps=1e-8,
            weight_decay=weight_decay,
            decoupled_weight_decay=True,
            fused=True,
            capturable=grads[0].is_cuda,
            amsgrad=False,
            maximize=False,
        )


class SGD(Optimizer):
    """The step of `torch.optim.SGD` with Nesterov momentum. Weight decay joins the gradient."""

    def _update_weights(
        self, indices: list[int], grads: list[Tensor], lr: float | Tensor, weight_decay: float
    ) -> None:
        sgd(
            _select(self._weights, indices),
            grads,
            list(_select(self.first_moments, indices)),
            lr=lr,
            momentum=SGD_MOMENTUM,
            dampening=0,
            nesterov=True,
            weight_decay=weight_decay,
            fused=True,
            maximize=False,
        )


OPTIMIZERS: dict[str, type[Optimizer]] = {"adamw": AdamW, "sgd": SGD}


def _select(tensors: list[Tensor], indices: list[int]) -> list[Tensor]:
    return [tensors[index] for index in indices]


def _clip_gradients(grads: list[Tensor], max_norm: float, is_stacked: bool) -> list[Tensor]:
    """Scale each seed's gradients to a total norm of at most `max_norm`."""
    if is_stacked:
        seed_norms = [grad.reshape(len(grad), -1).norm(dim=1) for grad in grads]
        total_norm = torch.stack(seed_norms).norm(dim=0)  # [seeds]
    else:
        total_norm = torch.nn.utils.get_total_norm(grads)
    scale = (max_norm / (total_norm + CLIPPING_EPSILON)).clamp(max=1)
    if is_stacked:
        return [grad * scale.view(-1, *[1] * (grad.dim() - 1)) for grad in grads]
    return [grad * scale for grad in grads]


def _match_strides(weight: Tensor, grad: Tensor) -> Tensor:
    """Return `grad` with the strides of `weight`: a fused step reads both in memory order."""
    return grad if grad.stride() == weight.stride() else torch.empty_like(weight).copy_(grad)
