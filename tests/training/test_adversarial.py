"""Adversarial training: agreement with plain PyTorch, its constraints, and its effect."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import actstress
from actstress.config.overrides import load_params
from actstress.config.run_config import get_group_name
from actstress.data.dataset import Dataset
from actstress.data.idx import read_idx_dataset
from actstress.experiments.checkpoint_set import CheckpointSet, iter_batches
from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network, iter_initial_weights
from actstress.models.params import ModelParams
from actstress.support.errors import UserError
from actstress.training import adversarial
from actstress.training.adversarial import FusedAttack, TrainingAttack
from actstress.training.backends import EAGER_BACKEND, TrainingBackend
from actstress.training.examples import ClassificationData
from actstress.training.params import TrainParams
from actstress.training.trainer import Trainer, train_activation
from tests.fake_graphs import FakeGraph, patch_cuda_graphs
from tests.reference import scale_pixels
from tests.training.test_backends import compute_loss_curves, create_language_task
from tests.training.test_trainer import create_blueprint, train_networks

CPU = torch.device("cpu")
ATTACK = {"epsilon": 0.1, "steps": 3}
PARAMS = TrainParams(seeds=2, epochs=2, batch_size=250, adversarial=ATTACK)
NOISY_PARAMS = PARAMS.model_copy(
    update={"dropout": 0.2, "mask": PARAMS.mask.model_copy(update={"level": 0.5})}
)
ROWS = torch.arange(100).view(2, 50)  # [seeds, batch]
FIRST_STEP = torch.tensor(0)


@pytest.fixture(params=[TrainingAttack, FusedAttack])
def attack_class(request, monkeypatch):
    """Each implementation of the attack. The trainer then selects it for an MLP."""
    if request.param is FusedAttack:
        monkeypatch.setattr(adversarial, "MIN_FUSED_INPUT_COUNT", 0)
    return request.param


def create_steps(blueprint, params, data, device=CPU):
    """Return the steps of the selected backend for seeds 0 and 1."""
    examples = ClassificationData(data, device)
    backend = Trainer(blueprint, params, examples).backend
    return backend.create_steps(blueprint, params, examples, range(2))


def perturb_batch(step, attack_class=TrainingAttack):
    """Return the clean and the adversarial inputs of `step` on `ROWS`."""
    inputs, labels = step.learner.get_batch(ROWS)
    attack = attack_class(step.learner, PARAMS.adversarial)
    return inputs, attack.perturb_inputs(inputs, labels, FIRST_STEP)


def attack_reference(network, images, labels, start_offsets):
    """Run Madry's attack with the settings of `ATTACK`, on `images` from 0 to 1."""
    perturbed = (images + start_offsets).clamp(0, 1)
    for _ in range(3):
        loss = cross_entropy(network(2 * perturbed.requires_grad_() - 1), labels)
        perturbed = perturbed + 2.5 * 0.1 / 3 * torch.autograd.grad(loss, perturbed)[0].sign()
        perturbed = (images + (perturbed - images).clamp(-0.1, 0.1)).clamp(0, 1).detach()
    return perturbed


@pytest.mark.parametrize(
    ("kind", "attack_class"),
    [
        ("mlp", TrainingAttack),
        ("mlp", FusedAttack),
        ("cnn", TrainingAttack),
        ("vit", TrainingAttack),
        ("tests.example_plugins.RecurrentNetwork", TrainingAttack),
        ("tests.example_plugins.InPlaceInputNetwork", TrainingAttack),
    ],
    indirect=["attack_class"],
)
def test_adversarial_step_matches_plain_pytorch(kind, attack_class, data, capsys):
    blueprint = create_blueprint(kind=kind)
    step = create_steps(blueprint, PARAMS, data)[-1]  # includes seed 1
    assert step.learner.is_stacked == (kind == "mlp")
    assert type(step._attack) is attack_class
    assert not capsys.readouterr().out  # no backend failed its check
    (single_step,) = EAGER_BACKEND.create_steps(blueprint, PARAMS, step.learner.training_data, [1])
    attack = TrainingAttack(single_step.learner, PARAMS.adversarial)
    (initial_weights,) = iter_initial_weights(blueprint, [1])
    reference = build_network(blueprint, initial_weights)
    optimizer = torch.optim.Adam(reference.parameters(), PARAMS.lr)
    images = (scale_pixels(data.x_train[50:100]).view(-1, 1, 28, 28) + 1) / 2
    labels = torch.tensor(data.y_train[50:100])

    for step_index in torch.arange(2):
        start_offsets = attack.sample_offsets(images, step_index) / 2
        perturbed = attack_reference(deepcopy(reference).eval(), images, labels, start_offsets)
        expected_loss = cross_entropy(reference(2 * perturbed - 1), labels)
        optimizer.zero_grad()
        expected_loss.backward()
        optimizer.step()
        step.loss_sum.zero_()
        step(ROWS[-len(step.learner.seeds) :])
        assert step.loss_sum[-1].item() / 50 == pytest.approx(expected_loss.item(), rel=1e-4)

    weights = step.learner.copy_weights()[-1]
    for name, expected in reference.state_dict().items():  # includes batch norm's statistics
        if not name.endswith(("qkv.bias", "in_proj_bias")):  # a key bias has no true gradient
            update_norm = np.linalg.norm(expected.numpy() - initial_weights[name])
            assert np.linalg.norm(weights[name] - expected.numpy()) <= 0.02 * update_norm, name


def test_random_start_is_uniform_and_independent_across_elements_seeds_and_steps(data):
    (step,) = create_steps(create_blueprint(), PARAMS, data)
    attack = TrainingAttack(step.learner, PARAMS.adversarial)
    inputs, _ = step.learner.get_batch(ROWS)
    offsets = torch.cat([attack.sample_offsets(inputs, index) for index in torch.arange(2)])
    series = offsets.view(4, -1, 4).mT.flatten(0, 1)  # [steps × seeds × numbers per hash, hashes]
    quantiles = torch.linspace(-0.2, 0.2, series.shape[1])
    assert (series.sort().values - quantiles).abs().max() < 0.01
    assert (series.corrcoef() - torch.eye(16)).abs().max() < 0.05


def test_attack_keeps_images_in_epsilon_ball_and_range(attack_class, data):
    (step,) = create_steps(create_blueprint(), PARAMS, data)
    inputs, perturbed = perturb_batch(step, attack_class)
    assert (perturbed - inputs).abs().max().item() == pytest.approx(0.2)  # 0.1 of −1 to 1
    assert (perturbed.min(), perturbed.max()) == (-1, 1)


def test_attack_moves_table_columns_by_share_of_range_without_clipping(attack_class):
    values = np.random.default_rng(0).normal(size=(100, 3)) * [1, 30, 1000]
    labels = (values[:, 0] > 0).astype(int)
    arrays = {"x_train": values, "y_train": labels, "x_test": values, "y_test": labels}
    table = Dataset.from_arrays("table", arrays)
    blueprint = Blueprint("gelu", ModelParams(), (3,), 2)
    (step,) = create_steps(blueprint, PARAMS, table)
    _, perturbed = perturb_batch(step, attack_class)
    low, high = np.array(table.info.low), np.array(table.info.high)
    raw_values = low + (perturbed.view(100, 3).numpy() + 1) / 2 * (high - low)
    np.testing.assert_allclose(abs(raw_values - values).max(0), 0.1 * (high - low), rtol=1e-4)
    assert perturbed.abs().max() > 2


def test_dropout_and_mask_apply_to_update_but_not_to_attack(data):
    (plain_step,) = create_steps(create_blueprint(), PARAMS, data)
    (noisy_step,) = create_steps(create_blueprint(), NOISY_PARAMS, data)
    assert perturb_batch(noisy_step)[1].equal(perturb_batch(plain_step)[1])
    plain_step(ROWS)
    noisy_step(ROWS)
    assert ((noisy_step.loss_sum - plain_step.loss_sum).abs() > 0.1).all()


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
def test_adversarial_seed_is_independent_of_chunk_and_device(kind, data, device):
    blueprint = create_blueprint(kind=kind, width=4)
    (actual,) = train_networks(blueprint, NOISY_PARAMS, data, device, seeds=range(1, 2))
    expected = train_networks(blueprint, NOISY_PARAMS, data)[1]
    np.testing.assert_allclose(actual.curve, expected.curve, rtol=1e-3)


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
def test_captured_adversarial_step_matches_eager_step(kind, data, monkeypatch):
    task = create_blueprint(kind=kind, width=4), NOISY_PARAMS, ClassificationData(data, CPU)
    first_layer = Trainer(*task).backend.first_layer
    patch_cuda_graphs(monkeypatch)
    actual = compute_loss_curves(*task, TrainingBackend(first_layer, uses_cuda_graphs=True))
    assert FakeGraph.replay_count >= 2
    np.testing.assert_allclose(actual, compute_loss_curves(*task), rtol=1e-6)


def test_adversarial_weights_are_independent_of_chunk_size(attack_class, data):
    (actual,) = train_networks(create_blueprint(), NOISY_PARAMS, data, seeds=range(1, 2))
    expected = train_networks(create_blueprint(), NOISY_PARAMS, data, seeds=range(4))[1]
    for name, weight in expected.weights.items():
        np.testing.assert_allclose(actual.weights[name], weight, atol=1e-5)


def test_adversarial_training_raises_accuracy_under_pgd():
    mnist = read_idx_dataset("mnist", ["bundled"])
    arrays = {
        key: values[: 10_000 if "train" in key else 300].copy() for key, values in mnist.items()
    }
    data = Dataset.from_arrays("mnist", arrays)
    blueprint = create_blueprint(width=32)
    batches = list(iter_batches(data, "test", 300))
    accuracies = []
    for epsilon in (0, 0.1):
        params = TrainParams(
            seeds=1, epochs=2, batch_size=100, adversarial=ATTACK | {"epsilon": epsilon}
        )
        (trained,) = train_networks(blueprint, params, data)
        network = build_network(blueprint, trained.weights)
        scores = actstress.stress(network, batches, distortions={"pgd": [0.1]}, input_range=(-1, 1))
        accuracies.append(scores["accuracy"].iloc[-1])
    assert accuracies[1] > accuracies[0] + 15


def test_group_name_depends_on_steps_only_if_epsilon_is_positive():
    names = [
        get_group_name(load_params(overrides=[f"train.adversarial={settings}"]))
        for settings in ("{steps: 3}", "{epsilon: 0.1}", "{epsilon: 0.1, steps: 3}")
    ]
    assert names == ["default", "epsilon-0.1", "epsilon-0.1+steps-3"]


@pytest.mark.parametrize(
    "other_attack", [{"epsilon": 0}, ATTACK | {"epsilon": 0.2}, ATTACK | {"steps": 4}]
)
def test_load_weights_rejects_checkpoint_of_other_attack(other_attack, data, tmp_path):
    train_activation("gelu", ModelParams(), PARAMS, data, tmp_path / "gelu", CPU)
    params = TrainParams(**PARAMS.model_dump() | {"adversarial": other_attack})
    checkpoints = CheckpointSet(tmp_path, ["gelu"], ModelParams(), params, data, CPU)
    with pytest.raises(UserError, match=r"has train\.adversarial"):
        checkpoints.load_weights("gelu", range(2))


def test_trainer_rejects_attack_on_tokens():
    blueprint, _, examples = create_language_task()
    with pytest.raises(UserError, match="needs floating-point inputs"):
        Trainer(blueprint, PARAMS, examples)


def test_trainer_rejects_attack_on_network_without_input_gradient(data):
    blueprint = create_blueprint(kind="tests.example_plugins.BinarizedInputNetwork")
    with pytest.raises(UserError, match="BinarizedInputNetwork gives none"):
        Trainer(blueprint, PARAMS, ClassificationData(data, CPU))


@pytest.mark.parametrize("name", ["gaussian_noise", "pgd", "tests.example_plugins.INVERT_INPUT"])
def test_training_mask_rejects_distortion_of_input(name, data):
    with pytest.raises(UserError, match="is a distortion of the input"):
        params = load_params(overrides=[f"train.mask={{distortion: {name}, level: 0.1}}"])
        Trainer(create_blueprint(), params.train, ClassificationData(data, CPU))
