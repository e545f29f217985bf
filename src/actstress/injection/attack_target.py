"""A user's model as attack libraries expect it: from inputs between 0 and 1 to logits."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

from actstress.distortions.input_range import InputRange
from actstress.injection.gradient_leak import GradientLeak
from actstress.injection.model import disable_cudnn_for_rnns
from actstress.injection.scoring import Scorer
from actstress.support.errors import UserError
from actstress.support.seeding import seed_torch

PROBE_EXAMPLE_COUNT = 2
RANDOM_PROBE_COUNT = 16
INDEPENDENCE_TOLERANCE = 0.05  # relative to the logits; above the rounding of half precision
NO_GRADIENT_ADVICE = (
    "so a gradient attack would report a perfect score. Remove `no_grad`, `detach` and integer "
    "casts from the path between the input and the logits, or pass a gradient-free `Attack`"
)


class UnitRangeClassifier(nn.Module):
    """Maps inputs [examples, ...] from 0 to 1 to float32 logits [examples, classes].

    Args:
        scorer: Holds the user's model, and has read its outputs on a clean batch.
        input_range: The scale of the model's own inputs.

    Attributes:
        bounds: The limits to which adversarial inputs must be clipped.
        flat_count: The number of correct examples at which `pgd` found no gradient, in the latest
            `prepare_attack` block.
    """

    def __init__(self, scorer: Scorer, input_range: InputRange) -> None:
        super().__init__()
        self.module = scorer.model.module  # attack libraries read the parameters' device
        self.bounds = input_range.bounds
        self.flat_count = 0
        self.training = False
        self._scorer = scorer
        self._input_range = input_range
        self._leak: GradientLeak | None = None
        self._has_computed_gradient = False
        self._has_nonzero_gradient = False
        self._is_independence_checked = False
        if any(map(Tensor.is_inference, chain(self.parameters(), self.buffers()))):
            raise UserError(
                "`model` has tensors that were created under `torch.inference_mode`, which have no "
                "backward pass; create, load and move the model outside it"
            )

    def forward(self, inputs: Tensor, leak: float = 0) -> Tensor:
        """Compute the logits. `leak` is added to the slope of every activation."""
        if not leak:
            return self._compute_logits(inputs)
        if self._leak is None:
            examples = inputs[:PROBE_EXAMPLE_COUNT].detach()
            self._leak = GradientLeak(self.module, lambda: self._compute_logits(examples))
        with self._leak.register(leak):
            return self._compute_logits(inputs)

    def train(self, mode: bool = True) -> Self:
        """Ignore `mode`, so that an attack cannot switch the model out of eval mode."""
        return self

    def compute_gradient(self, logits: Tensor, weights: Tensor, inputs: Tensor) -> Tensor:
        """Return the gradient of `(weights * logits).sum()` at `inputs`, with 0 in place of NaN."""
        gradient = None
        if logits.requires_grad:
            (gradient,) = torch.autograd.grad(logits, inputs, weights, allow_unused=True)
        if gradient is None:
            raise UserError(f"`model`: the logits have no gradient, {NO_GRADIENT_ADVICE}")
        return gradient.nan_to_num_()

    @contextmanager
    def prepare_attack(
        self, inputs: Tensor, build_inputs: Callable[[Tensor], Any]
    ) -> Iterator[None]:
        """Enable `forward` on one batch, with the parameters frozen so that they get no `grad`.

        The model's state and torch's generators are restored on exit.

        Args:
            inputs: The batch's clean inputs, from 0 to 1.
            build_inputs: Maps a tensor in the model's own range to the model's arguments.

        Raises:
            UserError: If every gradient so far was zero, and so is the one at random inputs.
        """
        self._build_inputs = build_inputs
        self._rescale = self._input_range.create_rescaler(inputs)
        self.flat_count = 0
        with ExitStack() as restore:
            restore.enter_context(seed_torch(self._scorer.model.seed, "attack", inputs.device))
            restore.enter_context(disable_cudnn_for_rnns(self.module))
            restore.callback(self._revert_state, compare_all=True)
            for parameter in self.module.parameters():
                if parameter.requires_grad:
                    restore.callback(parameter.requires_grad_, True)
                    parameter.requires_grad_(False)
            yield
            if self._has_computed_gradient and not self._has_nonzero_gradient:
                self._check_gradient_at_random_inputs(inputs)

    @torch.no_grad()
    def check_independence(self, inputs: Tensor, attack_name: str) -> None:
        """Raise `UserError` if an example's logits depend on anything but that example.

        An attack that removes examples from the batch relies on this. Only one batch is checked.
        """
        if self._is_independence_checked:
            return
        self._is_independence_checked = True
        logits = self._compute_logits(inputs)
        tolerance = INDEPENDENCE_TOLERANCE * _compute_rms(logits)
        repeated_logits = self._call_model(inputs)  # from the state that the first pass left
        subset_logits = self._compute_logits(inputs[:PROBE_EXAMPLE_COUNT])
        for other_logits, cause in (
            (repeated_logits, "between two passes, as with random layers or a recurrent state"),
            (subset_logits, "with the batch, as with a batch norm that has no running statistics"),
        ):
            if _compute_rms(other_logits - logits[: len(other_logits)]) > tolerance:
                raise UserError(
                    f"`model`: an example's logits change {cause}; {attack_name} expects them to "
                    "depend only on that example, so use fgsm or an `Attack` for such models"
                )

    @torch.enable_grad()
    def _check_gradient_at_random_inputs(self, inputs: Tensor) -> None:
        """Distinguish a model with no gradient from a small batch of saturated examples."""
        for _ in range(RANDOM_PROBE_COUNT):
            point = torch.rand_like(inputs).requires_grad_()
            logits = self._compute_logits(point)
            if self.compute_gradient(logits, torch.randn_like(logits), point).any():
                return
        raise UserError(f"`model`: the gradient is zero at every input, {NO_GRADIENT_ADVICE}")

    def _compute_logits(self, inputs: Tensor) -> Tensor:
        """Run the model from its initial state."""
        self._revert_state()
        return self._call_model(inputs)

    def _call_model(self, inputs: Tensor) -> Tensor:
        values = self._rescale(inputs)
        if values.requires_grad and not self._has_nonzero_gradient:
            values.register_hook(self._record_gradient)  # which a user's attack triggers too
        outputs = self._scorer.model.call(self._build_inputs(values))
        return self._scorer.read_example_logits(outputs, inputs.shape[0])

    def _record_gradient(self, gradient: Tensor) -> None:
        self._has_computed_gradient = True
        self._has_nonzero_gradient |= bool(gradient.nan_to_num().any())

    def _revert_state(self, compare_all: bool = False) -> None:
        state = self._scorer.model.state
        if diff := state.compute_diff(compare_all):
            state.revert_diff(diff)


def _compute_rms(values: Tensor) -> Tensor:
    """Return the root mean square of `values`, in which NaN and infinity count as 0."""
    return values.nan_to_num(0, 0, 0).square().mean().sqrt()
