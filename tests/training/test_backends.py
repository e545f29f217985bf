"""Equivalence of the training backends, and the fallback when one fails its check."""

import numpy as np
import pytest
import torch

from actstress.data.info import TextInfo
from actstress.kernels import first_layer
from actstress.kernels.first_layer import FirstLayer
from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network, iter_initial_weights
from actstress.models.params import ModelParams
from actstress.support.devices import select_device
from actstress.support.parallel import Progress
from actstress.training import backends
from actstress.training.backends import EAGER_BACKEND, TrainingBackend, select_backend
from actstress.training.examples import ClassificationData, TextWindowData, iter_batch_orders
from actstress.training.optimizer import AdamW
from actstress.training.params import TrainParams
from actstress.training.step import CapturedStep
from actstress.training.trainer import Trainer
from studies.language.params import LanguageTrainerParams
from tests.fake_graphs import FakeGraph, StreamRaceDetector, patch_cuda_graphs

CPU = torch.device("cpu")
NOISY_PARAMS = TrainParams(
    seeds=2,
    epochs=4,
    batch_size=250,
    dropout=0.2,
    weight_decay=0.1,
    mask={"distortion": "spike", "level": 0.5, "site": "post_norm"},
)
LANGUAGE_PARAMS = LanguageTrainerParams(seeds=2, epochs=2, batch_size=4, lr=0.02, schedule="cosine")
TEXT_INFO = TextInfo(name="squares", alphabet="abcdefg", context=8)


def create_blueprint(activation="gelu", **model_params):
    return Blueprint(activation, ModelParams(**model_params), (1, 28, 28), 10)


def create_language_task(device=CPU):
    """Return the blueprint, params and examples of a GPT that predicts squares modulo 7."""
    blueprint = Blueprint("gelu", ModelParams(kind="induction_gpt", width=16, init="he"), (8,), 7)
    return (
        blueprint,
        LANGUAGE_PARAMS,
        TextWindowData(np.arange(500) ** 2 % 7, TEXT_INFO, 120, device),
    )


def compute_loss_curves(blueprint, params, examples, backend=None):
    """Train all seeds with `backend` or the selected one. Return losses, [seeds][epochs]."""
    trainer = Trainer(blueprint, params, examples)
    trainer.backend = backend or trainer.backend
    (networks,) = trainer.train_seeds(range(params.seeds), [params.epochs], Progress("", 1))
    return [network.curve for network in networks]


def enable_graphs_on_cpu(monkeypatch):
    """Install the fake CUDA graphs, and make `select_backend` try them on the CPU."""
    patch_cuda_graphs(monkeypatch)
    monkeypatch.setattr(backends, "_supports_cuda_graphs", lambda device: True)


@pytest.mark.parametrize("distortion", ["deletion", "spike", "noise", "jitter"])
def test_stacked_backend_draws_same_noise_as_eager(distortion, data, device):
    mask = NOISY_PARAMS.mask.model_copy(update={"distortion": distortion})
    params = NOISY_PARAMS.model_copy(update={"mask": mask})
    blueprint = create_blueprint("swiglu-gelu", depth=2)
    actual = compute_loss_curves(blueprint, params, ClassificationData(data, device))
    expected = compute_loss_curves(blueprint, params, ClassificationData(data, CPU), EAGER_BACKEND)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_training_noise_is_independent_across_steps_layers_and_examples(data):
    blueprint = create_blueprint("sigmoid", kind="cnn", depth=2, width=5)
    examples = ClassificationData(data, CPU)
    (step,) = EAGER_BACKEND.create_steps(blueprint, NOISY_PARAMS, examples, [0])
    multipliers = []

    def record_multipliers(site, args, output):
        multipliers.append(output / args[0])

    for block in step.learner.network.blocks:
        block.post_norm.register_forward_hook(record_multipliers)
        block.post_activation.register_forward_hook(record_multipliers)
    for _ in range(2):
        step(torch.arange(400)[None])

    # [steps × layers, examples, units]
    spike_masks = torch.stack([mask.detach().mean((2, 3)) for mask in multipliers[::2]])
    torch.testing.assert_close(spike_masks.square().sum(-1), torch.full((4, 400), 5.0))
    spiked_units = spike_masks.argmax(-1)
    assert spiked_units.flatten().bincount().min() > 250
    assert (spiked_units[1:] == spiked_units[0]).float().mean() == pytest.approx(0.2, abs=0.05)

    dropout_masks = multipliers[1::2]
    assert dropout_masks[0].round(decimals=4).unique().tolist() == [0, 1.25]
    is_dropped_twice = (dropout_masks[0] == 0) & (dropout_masks[2] == 0)
    assert is_dropped_twice.float().mean() == pytest.approx(0.04, abs=0.005)


def test_language_model_training_matches_torch_adam(device):
    blueprint, params, examples = create_language_task(device)
    actual = compute_loss_curves(blueprint, params, examples)[1]
    network = build_network(blueprint, *iter_initial_weights(blueprint, [1]))
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99))
    losses = []
    batches = torch.cat(list(iter_batch_orders(examples, [1], 2)), 1).cpu().view(60, 4)
    for step, window_starts in enumerate(batches, 1):
        decay = 0.1 + 0.45 * (1 + np.cos(np.pi * step / 60))
        optimizer.param_groups[0]["lr"] = 0.02 * min(step / 3, 1) * decay
        tokens = (window_starts[:, None].long() + torch.arange(9)) ** 2 % 7
        loss = torch.nn.functional.cross_entropy(network(tokens[:, :-1]).mT, tokens[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    assert actual == pytest.approx(np.reshape(losses, (2, 30)).mean(1), rel=1e-3)
    assert actual[1] < 0.7 * actual[0]


@pytest.mark.parametrize("kind", ["stacked", "mlp", "cnn", "vit", "gpt"])
def test_captured_step_matches_eager_step(kind, data, monkeypatch):
    patch_cuda_graphs(monkeypatch)
    examples = ClassificationData(data, CPU)
    blueprint = create_blueprint("dyt", kind="mlp" if kind == "stacked" else kind)
    task = create_language_task() if kind == "gpt" else (blueprint, NOISY_PARAMS, examples)
    layer = None
    if kind == "stacked":
        layer = FirstLayer("dense", examples.stored_inputs, (784,), data.scaling.scale)
    actual = compute_loss_curves(*task, TrainingBackend(layer, uses_cuda_graphs=True))
    assert FakeGraph.replay_count >= 8
    expected = compute_loss_curves(*task, TrainingBackend(layer))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_captured_steps_use_one_stream_per_seed_without_races(data, monkeypatch):
    enable_graphs_on_cpu(monkeypatch)
    params = TrainParams(seeds=2, epochs=2, batch_size=250)
    blueprint = create_blueprint(kind="cnn", width=2)
    with StreamRaceDetector(monkeypatch) as detector:
        compute_loss_curves(blueprint, params, ClassificationData(data, CPU))
    assert len(detector.used_streams) == 2 + 2  # two for the backend check, and two for training


def test_select_backend_rejects_replay_with_stale_batch(data, monkeypatch):
    enable_graphs_on_cpu(monkeypatch)
    original_call = CapturedStep.__call__

    def call_with_stale_rows(step, rows):
        batch_size = rows.shape[1]
        if batch_size in step._graphs:
            _, rows = step._graphs[batch_size]
        original_call(step, rows)

    monkeypatch.setattr(CapturedStep, "__call__", call_with_stale_rows)
    examples = ClassificationData(data, CPU)
    actual = select_backend(create_blueprint(), NOISY_PARAMS, examples, can_stack=False)
    assert actual == EAGER_BACKEND


@pytest.mark.parametrize(("gradient", "expected"), [([0.3, 0.4], [0.3, 0.4]), ([3, 4], [0.6, 0.8])])
def test_adamw_clips_gradient_only_above_max_norm(gradient, expected):
    weights = torch.nn.ParameterList(torch.zeros(1) for _ in gradient)
    optimizer = AdamW(weights, LANGUAGE_PARAMS)
    optimizer.step(torch.cat(list(weights)) @ torch.tensor(gradient).float(), 0.01)
    actual = 10 * torch.cat(optimizer.first_moments)  # the first moment is (1 − β₁) × gradient
    assert actual.tolist() == pytest.approx(expected, rel=1e-5)


def test_select_backend_falls_back_to_eager_if_capture_fails(data, monkeypatch, capsys):
    enable_graphs_on_cpu(monkeypatch)
    examples = ClassificationData(data, CPU)
    for activation, expected in (
        ("tanh", TrainingBackend(uses_cuda_graphs=True)),
        ("tests.example_plugins.DataDependentBranch", EAGER_BACKEND),
    ):
        blueprint = create_blueprint(activation)
        assert select_backend(blueprint, NOISY_PARAMS, examples, can_stack=False) == expected
    (message,) = capsys.readouterr().out.splitlines()
    assert "disables CUDA graphs" in message
    assert "not permitted when capturing" in message
    assert not FakeGraph.sync_debug_mode


@pytest.mark.parametrize(
    ("activation", "is_captured", "is_stacked"),
    [
        ("InPlaceRunningMax", True, False),
        ("ReassignedRunningMax", False, False),
        ("PythonStepCounter", False, True),
    ],
)
def test_trainer_skips_capture_if_forward_assigns_attribute(
    activation, is_captured, is_stacked, data, device, monkeypatch, capsys
):
    if device == CPU:
        enable_graphs_on_cpu(monkeypatch)
    blueprint = create_blueprint(f"tests.example_plugins.{activation}")
    backend = Trainer(blueprint, NOISY_PARAMS, ClassificationData(data, device)).backend
    assert backend.uses_cuda_graphs == is_captured
    assert bool(backend.first_layer) == is_stacked
    assert ("each step assigns" in capsys.readouterr().out) != is_captured


@pytest.mark.gpu
def test_gpu_capture_succeeds_after_failed_capture(data):
    examples = ClassificationData(data, select_device("cuda"))
    uncapturable_blueprint = create_blueprint("tests.example_plugins.DataDependentBranch")
    assert Trainer(uncapturable_blueprint, NOISY_PARAMS, examples).backend == EAGER_BACKEND
    assert Trainer(create_blueprint(), NOISY_PARAMS, examples).backend.uses_cuda_graphs
    assert torch.rand(2, device="cuda").isfinite().all()


@pytest.mark.parametrize(
    ("method_name", "factor"),
    [("forward", 1.1), ("backward", 1.1), ("forward", None)],  # multiplying by None raises
    ids=["wrong product", "wrong gradient", "exception"],
)
def test_trainer_reports_and_replaces_broken_kernel(method_name, factor, data, monkeypatch, capsys):
    from actstress.kernels.sparse import SparseKernel

    monkeypatch.setattr(first_layer, "MIN_SPARSE_WORKLOAD", 0)
    original_method = getattr(SparseKernel, method_name)
    monkeypatch.setattr(SparseKernel, method_name, lambda *args: original_method(*args) * factor)
    task = create_blueprint(), NOISY_PARAMS, ClassificationData(data, CPU)
    actual = compute_loss_curves(*task)
    (message,) = capsys.readouterr().out.splitlines()
    assert "sparse kernel, which failed its check" in message
    np.testing.assert_allclose(actual, compute_loss_curves(*task, EAGER_BACKEND), rtol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["mlp", "cnn", "vit"])
def test_gpu_training_uses_graphs_and_matches_cpu(kind, data, capsys):
    blueprint = create_blueprint(kind=kind)
    examples = ClassificationData(data, select_device("cuda"))
    assert Trainer(blueprint, NOISY_PARAMS, examples).backend.uses_cuda_graphs
    actual = compute_loss_curves(blueprint, NOISY_PARAMS, examples)
    assert not capsys.readouterr().out
    assert actual == compute_loss_curves(blueprint, NOISY_PARAMS, examples)
    expected = compute_loss_curves(blueprint, NOISY_PARAMS, ClassificationData(data, CPU))
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
