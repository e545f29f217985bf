"""One training step of a learner, run eagerly or replayed from a CUDA graph.

To be capturable, a step copies nothing to the host, uses no host-side random numbers, and keeps
its counters in tensors.
"""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from actstress.models.blueprint import set_intervention
from actstress.support.torch_internals import get_buffer_dict
from actstress.training.adversarial import TrainingAttack
from actstress.training.augmentation import Augmenter
from actstress.training.learners import Learner
from actstress.training.noise import NoiseInjector, list_training_noise
from actstress.training.optimizer import OPTIMIZERS
from actstress.training.params import TrainParams, compute_learning_rate

WARMUP_STEP_COUNT = 2  # eager steps per batch size, so that libraries initialize before a capture


class TrainingStep:
    """Updates the weights of `learner` once per call. The schedule spans `step_count` calls.

    If `attack` is given, it replaces the inputs of each batch, after any augmentation.

    Attributes:
        loss_sum: Each seed's loss, summed over the examples since it was last zeroed: [seeds].
    """

    def __init__(
        self,
        learner: Learner,
        params: TrainParams,
        step_count: int,
        attack: TrainingAttack | None = None,
    ) -> None:
        self.learner = learner
        device = learner.training_data.device
        self.optimizer = OPTIMIZERS[params.optimizer](learner.network, params, learner.is_stacked)
        self.loss_sum = torch.zeros(len(learner.seeds), dtype=torch.float64, device=device)
        self._step_index = torch.zeros((), dtype=torch.int64, device=device)
        self._constant_lr = params.lr
        self._lr_schedule = None
        if params.schedule != "constant":
            learning_rates = [
                compute_learning_rate(params.schedule, params.lr, step / step_count)
                for step in range(1, step_count + 1)
            ]
            self._lr_schedule = torch.tensor(learning_rates, device=device)
        self._noise_injector = None
        if list_training_noise(params):
            self._noise_injector = NoiseInjector(params, learner.seeds, learner.is_stacked, device)
            set_intervention(learner.network, self._noise_injector)
        self._augmenter = None
        if params.augment:
            image_shape = learner.training_data.info.shape
            self._augmenter = Augmenter(params.augment, image_shape, learner.seeds, device)
        self._attack = attack
        self._label_smoothing = params.label_smoothing

    def __call__(self, rows: Tensor) -> None:
        """Train each seed on one batch. `rows` holds the example indices, [seeds, batch]."""
        if self._noise_injector:
            self._noise_injector.start_step(self._step_index)
        losses = self._compute_losses(rows.contiguous())
        learning_rate: float | Tensor = self._constant_lr
        if self._lr_schedule is not None:
            learning_rate = self._lr_schedule.take(self._step_index)
        # Seeds share no weights, so the gradient of the sum is each seed's separate gradient.
        self.optimizer.step(losses.sum(), learning_rate)
        self.loss_sum.add_(losses.detach(), alpha=rows.shape[1])
        self._step_index.add_(1)

    def _compute_losses(self, rows: Tensor) -> Tensor:
        if not (self._augmenter or self._attack):
            return self.learner.compute_losses(rows, self._label_smoothing)
        inputs, labels = self.learner.get_batch(rows)
        if self._augmenter:
            inputs = self._augmenter.augment_images(inputs, self._step_index)
        if self._attack:
            inputs = self._attack.perturb_inputs(inputs, labels, self._step_index)
        return self.learner.compute_batch_losses(inputs, labels, self._label_smoothing)


class CapturedStep(TrainingStep):
    """A step that replays a CUDA graph on a dedicated stream, so small networks overlap."""

    def __init__(
        self,
        learner: Learner,
        params: TrainParams,
        step_count: int,
        attack: TrainingAttack | None = None,
    ) -> None:
        super().__init__(learner, params, step_count, attack)
        self._stream = torch.cuda.Stream(self.loss_sum.device)
        self._warmup_counts: Counter[int] = Counter()  # by batch size
        self._graphs: dict[int, tuple[Any, Tensor]] = {}  # batch size -> (graph, its static input)

    def __call__(self, rows: Tensor) -> None:
        batch_size = rows.shape[1]
        with torch.cuda.stream(self._stream):
            if self._warmup_counts[batch_size] < WARMUP_STEP_COUNT:
                self._warmup_counts[batch_size] += 1
                return super().__call__(rows)
            if batch_size not in self._graphs:
                static_rows = rows.new_zeros(rows.shape)
                self._graphs[batch_size] = self._capture_graph(static_rows), static_rows
            graph, static_rows = self._graphs[batch_size]
            static_rows.copy_(rows)
            return graph.replay()

    def _capture_graph(self, static_rows: Tensor) -> Any:
        """Capture one step. Raise `RuntimeError` if it synchronizes or assigns an attribute."""
        graph = torch.cuda.CUDAGraph()
        previous_attributes = _collect_attributes(self.learner.network)
        with torch.cuda.graph(graph, stream=self._stream), _forbid_synchronization():
            super().__call__(static_rows)
        for name, value in _collect_attributes(self.learner.network).items():
            if value is not previous_attributes.get(name):
                raise RuntimeError(f"each step assigns {name}, which a graph replay cannot do")
        return graph


def _collect_attributes(network: nn.Module) -> dict[str, object]:
    """Return the instance attributes and buffers of every submodule, by dotted path."""
    attributes = {}
    for path, module in network.named_modules():
        for name, value in (vars(module) | get_buffer_dict(module)).items():
            attributes[f"{path}.{name}"] = value
    return attributes


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Make torch raise on a synchronizing call, such as `item`, before it reaches the driver.

    The driver would abort the capture, after which torch 2.11's allocator stays in capture mode.
    """
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
