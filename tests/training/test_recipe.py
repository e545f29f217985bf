"""Each network and training recipe, step for step against a plain PyTorch loop."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.transforms import functional as TF

from actstress.data.text import create_text_dataset
from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network, iter_initial_weights
from actstress.models.params import ModelParams
from actstress.support.errors import UserError
from actstress.support.parallel import Progress
from actstress.support.seeding import create_rng
from actstress.training.augmentation import Augmenter
from actstress.training.backends import TrainingBackend
from actstress.training.examples import create_training_data
from actstress.training.params import TrainParams
from actstress.training.trainer import Trainer
from tests.fake_graphs import FakeGraph, patch_cuda_graphs
from tests.reference import ReferenceGPT, ReferenceMLP, ReferenceResNet, scale_pixels

CPU = torch.device("cpu")
IMAGE_SHAPE = (1, 28, 28)
VISION_RECIPE = TrainParams(
    seeds=2,
    epochs=2,
    batch_size=150,  # leaves a last batch of one
    optimizer="sgd",
    lr=0.05,
    schedule="step",
    weight_decay=0.2,
    max_grad_norm=0.5,
    augment=["crop", "flip"],
    label_smoothing=0.1,
)
TEXT = "".join(f"{number} squared is {number**2}.\n" for number in range(60))


def train_networks(blueprint, params, data, device=CPU, backend=None):
    trainer = Trainer(blueprint, params, create_training_data(data, device))
    trainer.backend = backend or trainer.backend
    (networks,) = trainer.train_seeds(range(params.seeds), [params.epochs], Progress("", 1))
    return networks


def iter_image_batches(data, params, seed, batch_sizes):
    """Yield the batches of all epochs, cropped and flipped one image at a time by torchvision."""
    augmenter = Augmenter(params.augment, IMAGE_SHAPE, [seed], CPU)
    rng = create_rng(seed, "batch order")
    orders = [torch.tensor(rng.permutation(len(data.x_train))) for _ in range(params.epochs)]
    batches = [rows for order in orders for rows in order.split(batch_sizes)]
    for step_index, rows in enumerate(batches):
        images = torch.tensor(data.x_train)[rows].view(-1, *IMAGE_SHAPE)
        transforms = augmenter.sample_transforms(len(rows), torch.tensor(step_index))
        for index, (top, left, is_flipped) in enumerate(zip(*transforms, strict=True)):
            if "crop" in params.augment:
                images[index] = TF.crop(TF.pad(images[index], 4), top, left, 28, 28)
            if "flip" in params.augment and is_flipped:
                images[index] = TF.hflip(images[index])
        yield scale_pixels(images.numpy()), torch.tensor(data.y_train)[rows]


def run_plain_loop(network, batches, params):
    """Train `network` in place with torch's optimizers, scheduler, loss and clipping."""
    groups = [{"params": [], "weight_decay": decay} for decay in (params.weight_decay, 0)]
    for name, parameter in network.named_parameters():
        groups["activation" in name]["params"].append(parameter)
    if params.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, params.lr, momentum=0.9, nesterov=True)
    else:
        optimizer = torch.optim.AdamW(groups, params.lr)
    milestones = [len(batches) // 2, 3 * len(batches) // 4] if params.schedule == "step" else []
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones)
    for inputs, labels in batches:
        logits = network(inputs).flatten(0, -2)
        loss = F.cross_entropy(logits, labels.flatten(), label_smoothing=params.label_smoothing)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), params.max_grad_norm or np.inf)
        optimizer.step()
        scheduler.step()


def assert_same_update(actual, expected, initial):
    """Compare the weights in order, relative to their change in training."""
    tensors = zip(actual.items(), expected.state_dict().values(), initial.values(), strict=True)
    for (name, actual_array), expected_tensor, initial_array in tensors:
        expected_array = expected_tensor.numpy()
        if name.endswith("qkv.bias"):  # the key bias's gradient is only rounding error
            continue
        # A shift that a batch norm cancels changes only by rounding error.
        tolerance = 0.01 * np.linalg.norm(expected_array - initial_array) + 1e-6
        assert np.linalg.norm(actual_array - expected_array) <= tolerance, name


@pytest.mark.parametrize(
    ("activation", "model_params", "build_reference"),
    [
        ("dyt", {"norm": "batch", "depth": 2}, ReferenceMLP),
        ("dyt", {"kind": "resnet", "norm": "batch", "width": 4}, ReferenceResNet),
        ("dyt", {"kind": "cnn", "norm": "batch", "width": 4}, None),
        ("dyt", {"kind": "timm:test_resnet", "norm": "batch"}, None),
    ],
    ids=["stacked mlp", "resnet", "cnn", "timm"],
)
def test_vision_recipe_matches_plain_loop(
    activation, model_params, build_reference, data, device, capsys
):
    if "timm" in model_params.get("kind", ""):
        pytest.importorskip("timm")
    blueprint = Blueprint(activation, ModelParams(**model_params), IMAGE_SHAPE, 10)
    params = VISION_RECIPE.model_copy(update={"seeds": 2 if build_reference else 1})
    for metadata, weights, _ in train_networks(blueprint, params, data, device):
        (initial,) = iter_initial_weights(blueprint, [metadata.seed])
        reference = build_network(blueprint, initial)
        if build_reference:
            reference = build_reference(activation, blueprint.model, initial)
        batches = list(iter_image_batches(data, params, metadata.seed, [150, 150, 150, 151]))
        run_plain_loop(reference, batches, params)
        assert_same_update(weights, reference, initial)
    assert not capsys.readouterr().out  # no backend failed its check


@pytest.mark.parametrize("augment", [[], ["crop"], ["flip"]])
def test_adamw_spares_activation_parameters_from_weight_decay(augment, data, device):
    params = TrainParams(
        seeds=2, epochs=1, batch_size=100, weight_decay=30, augment=augment, label_smoothing=0.3
    )
    blueprint = Blueprint("dyt", ModelParams(), IMAGE_SHAPE, 10)
    _, weights, _ = train_networks(blueprint, params, data, device)[1]
    (initial,) = iter_initial_weights(blueprint, [1])
    reference = ReferenceMLP("dyt", blueprint.model, initial)
    run_plain_loop(reference, list(iter_image_batches(data, params, 1, 100)), params)
    assert_same_update(weights, reference, initial)


@pytest.mark.parametrize("activation", ["gelu", "swiglu"])
def test_gpt_matches_plain_loop(activation, device):
    data = create_text_dataset("squares", TEXT, context=8)
    model = ModelParams(kind="gpt", width=12, depth=2, heads=3, context=8)
    blueprint = Blueprint(activation, model, data.info.shape, data.info.classes)
    params = TrainParams(seeds=1, epochs=2, batch_size=20, weight_decay=0.1, max_grad_norm=0.3)
    ((_, weights, _),) = train_networks(blueprint, params, data, device)

    (initial,) = iter_initial_weights(blueprint, [0])
    reference = ReferenceGPT(activation, model, initial)
    tokens = torch.tensor([sorted(set(TEXT)).index(character) for character in TEXT])
    window_count = (len(TEXT) * 9 // 10 - 1) // 8
    rng = create_rng(0, "batch order")
    batches = []
    for _ in range(params.epochs):
        offsets = torch.tensor(rng.integers(8 * window_count - 7, size=window_count))
        windows = tokens[offsets[:, None] + torch.arange(9)]
        batches += [(batch[:, :-1], batch[:, 1:]) for batch in windows.split(20)]
    run_plain_loop(reference, batches, params)
    assert_same_update(weights, reference, initial)


def test_augmentations_are_uniform_and_independent_across_steps_and_seeds():
    augmenter = Augmenter(["crop", "flip"], IMAGE_SHAPE, [0, 1], CPU)
    codes = []
    for step_index in range(2):
        tops, lefts, is_flipped = augmenter.sample_transforms(64_800, torch.tensor(step_index))
        codes += (18 * tops + 2 * lefts + is_flipped).chunk(2)
    counts = codes[0].bincount()
    assert len(counts) == 9 * 9 * 2
    assert 130 < counts.min() < counts.max() < 270  # 200 ± 5 SDs
    for other_codes in codes[1:]:
        assert (other_codes == codes[0]).float().mean() == pytest.approx(1 / 162, abs=0.002)


@pytest.mark.parametrize("kind", ["resnet", "plugin"])
def test_captured_recipe_matches_eager_step(kind, data, monkeypatch):
    patch_cuda_graphs(monkeypatch)
    kind = "tests.example_plugins.build_with_shared_relu" if kind == "plugin" else kind
    blueprint = Blueprint("prelu", ModelParams(kind=kind, norm="batch", width=2), IMAGE_SHAPE, 10)
    params = VISION_RECIPE.model_copy(update={"seeds": 1})
    backend = TrainingBackend(uses_cuda_graphs=True)
    ((_, _, actual),) = train_networks(blueprint, params, data, backend=backend)
    assert FakeGraph.replay_count == 4
    ((_, _, expected),) = train_networks(blueprint, params, data)
    assert actual == pytest.approx(expected, rel=1e-6)


def test_training_rejects_batch_norm_with_single_examples(data):
    blueprint = Blueprint("gelu", ModelParams(norm="batch"), IMAGE_SHAPE, 10)
    with pytest.raises(UserError, match=r"needs a train\.batch_size of 2 or more"):
        train_networks(blueprint, TrainParams(batch_size=1), data)


def test_training_rejects_augmentation_of_text():
    data = create_text_dataset("squares", TEXT, context=8)
    blueprint = Blueprint("gelu", ModelParams(kind="gpt"), data.info.shape, data.info.classes)
    with pytest.raises(UserError, match="squares has no images"):
        train_networks(blueprint, TrainParams(augment="flip"), data)
