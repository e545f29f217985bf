"""The training backends, and selection of the fastest one that matches the eager backend."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from actstress.kernels.first_layer import FirstLayer, list_kernels
from actstress.models.blueprint import Blueprint
from actstress.support.devices import synchronize_device
from actstress.training.adversarial import FusedAttack, TrainingAttack, is_fused_attack_faster
from actstress.training.examples import ClassificationData, TrainingData, iter_batch_orders
from actstress.training.learners import Learner, SingleSeedLearner, StackedLearner
from actstress.training.params import TrainParams
from actstress.training.step import WARMUP_STEP_COUNT, CapturedStep, TrainingStep

# Relative to the norm of the eager result. A deep network's rounding error stays well below it.
MAX_RELATIVE_ERROR = 1e-2


@dataclass(frozen=True)
class TrainingBackend:
    """How training steps are executed.

    Attributes:
        first_layer: If set, seeds are stacked in one `StackedMLP` that uses this first layer.
        uses_cuda_graphs: Whether each step is captured as a CUDA graph and replayed.
        attack_class: The implementation of the attack, if `train.adversarial` is enabled.
    """

    first_layer: FirstLayer | None = None
    uses_cuda_graphs: bool = False
    attack_class: type[TrainingAttack] = TrainingAttack

    def create_steps(
        self,
        blueprint: Blueprint,
        params: TrainParams,
        training_data: TrainingData,
        seeds: Sequence[int],
        batches_per_epoch: int = 1,
    ) -> list[TrainingStep]:
        """Initialize the networks. Return one step for all seeds if stacked, else one per seed."""
        learners: list[Learner]
        if self.first_layer and isinstance(training_data, ClassificationData):
            learners = [StackedLearner(blueprint, seeds, training_data, self.first_layer)]
        else:
            learners = [SingleSeedLearner(blueprint, seed, training_data) for seed in seeds]
        step_class = CapturedStep if self.uses_cuda_graphs else TrainingStep
        step_count = params.epochs * batches_per_epoch
        steps = []
        for learner in learners:
            attack = None
            if params.adversarial.epsilon:
                attack = self.attack_class(learner, params.adversarial)
            steps.append(step_class(learner, params, step_count, attack))
        return steps


EAGER_BACKEND = TrainingBackend()


def run_steps(steps: Sequence[TrainingStep], rows: Tensor) -> None:
    """Train each seed on one batch. `rows` holds the example indices, [seeds, batch]."""
    for step, step_rows in zip(steps, rows.chunk(len(steps)), strict=True):
        step(step_rows)


def select_backend(
    blueprint: Blueprint, params: TrainParams, training_data: TrainingData, can_stack: bool
) -> TrainingBackend:
    """Return the fastest backend whose losses and gradients match those of `EAGER_BACKEND`.

    Stacked backends are candidates only if `can_stack`. A note is printed for each that fails.
    """
    expected = None
    for name, create_backend in _iter_candidate_backends(
        blueprint, params, training_data, can_stack
    ):
        if expected is None:
            expected = _run_check_steps(EAGER_BACKEND, blueprint, params, training_data)
        try:
            backend = create_backend()
            actual = _run_check_steps(backend, blueprint, params, training_data)
            if all(map(_is_close, actual, expected)):
                return backend
            cause = "its losses or gradients differ from the eager step's"
        except Exception as error:  # a driver, a compiler or a plug-in may raise any exception
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
        print(f"note: training disables {name}, which failed its check ({cause})")
    return EAGER_BACKEND


def _supports_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def _iter_candidate_backends(
    blueprint: Blueprint, params: TrainParams, training_data: TrainingData, can_stack: bool
) -> Iterator[tuple[str, Callable[[], TrainingBackend]]]:
    """Yield the name and factory of each applicable optimized backend, fastest first."""
    can_capture = _supports_cuda_graphs(training_data.device)
    stackable_data = (
        training_data if can_stack and isinstance(training_data, ClassificationData) else None
    )
    if stackable_data:
        unit_count = blueprint.model.widths[0]
        kernel_names = ["dense"]  # the others read the stored inputs as they are
        is_adversarial = bool(params.adversarial.epsilon)
        if not (is_adversarial or params.augment):
            kernel_names = list_kernels(stackable_data.stored_inputs, params.seeds, unit_count)
        elif is_adversarial and is_fused_attack_faster(stackable_data.stored_inputs, unit_count):
            factory = partial(_create_stacked_backend, stackable_data, "dense", False, FusedAttack)
            yield "the fused attack kernel", factory
        for kernel_name in kernel_names:
            name = f"stacked seeds on the {kernel_name} kernel"
            yield name, partial(_create_stacked_backend, stackable_data, kernel_name, can_capture)
    if can_capture:
        yield "CUDA graphs", partial(TrainingBackend, uses_cuda_graphs=True)
    if can_capture and stackable_data:
        factory = partial(_create_stacked_backend, stackable_data, "dense", uses_cuda_graphs=False)
        yield "stacked seeds", factory


def _create_stacked_backend(
    training_data: ClassificationData,
    kernel_name: str,
    uses_cuda_graphs: bool,
    attack_class: type[TrainingAttack] = TrainingAttack,
) -> TrainingBackend:
    scale = training_data.data.scaling.scale
    first_layer = FirstLayer(
        kernel_name, training_data.stored_inputs, training_data.info.shape, scale
    )
    return TrainingBackend(first_layer, uses_cuda_graphs, attack_class)


def _run_check_steps(
    backend: TrainingBackend, blueprint: Blueprint, params: TrainParams, training_data: TrainingData
) -> tuple[Tensor, Tensor]:
    """Run a few steps for up to two seeds, with `lr=0` so that rounding errors do not compound.

    Returns:
        The summed losses, [seeds], and the optimizer's first moments, [seeds, parameters].
    """
    seeds = range(min(params.seeds, 2))
    step_count = WARMUP_STEP_COUNT + 2 if _supports_cuda_graphs(training_data.device) else 1
    frozen_params = params.model_copy(update={"lr": 0.0, "epochs": step_count})
    steps = backend.create_steps(blueprint, frozen_params, training_data, seeds)
    for order in iter_batch_orders(training_data, seeds, step_count):
        synchronize_device(training_data.device)
        run_steps(steps, order[:, : params.get_batch_size(training_data.examples_per_epoch)])
        synchronize_device(training_data.device)
    first_moments = []
    for step in steps:
        seed_count = len(step.learner.seeds)
        flat_moments = [moment.reshape(seed_count, -1) for moment in step.optimizer.first_moments]
        first_moments.append(torch.cat(flat_moments, 1))
    return torch.cat([step.loss_sum for step in steps]), torch.cat(first_moments)


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    if not expected.isfinite().all():  # a network that overflows at once gives no reference
        return True
    error_norm = (actual - expected).double().norm()
    return bool(error_norm <= MAX_RELATIVE_ERROR * expected.double().norm())
