"""Corruptions of the input, as a model receives them from `stress`."""

import pytest
import torch
from torch import nn
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

import actstress
from actstress import UserError

IMAGES = torch.rand(40, 3, 12, 12, generator=torch.Generator().manual_seed(0))
CORRUPTION_NAMES = ["gaussian_noise", "impulse_noise", "blur", "contrast", "brightness", "rotation"]


def get_model_inputs(name, level, images=IMAGES, batch_size=40, **options):
    """Return the inputs that a model gets under the corruption `name` at `level`."""
    received_batches = []

    def record_inputs(outputs, targets):
        received_batches.append(outputs.clone())
        return 0.0

    batches = [(batch, torch.zeros(len(batch))) for batch in images.split(batch_size)]
    actstress.stress(
        nn.Sequential(nn.Identity()),
        batches,
        distortions={name: [level]},
        metric=record_inputs,
        **options,
    )
    passes_per_batch = len(received_batches) // len(batches)  # the corrupted pass is the last
    return torch.cat(received_batches[passes_per_batch - 1 :: passes_per_batch])


@pytest.mark.parametrize(
    ("name", "level", "expected"),
    [
        ("blur", 0.5, functional.gaussian_blur(IMAGES, [5, 5], [0.5, 0.5])),
        ("brightness", 0.3, (IMAGES + 0.3).clamp(max=1)),
        ("contrast", 0.25, 0.75 * IMAGES + 0.25 * IMAGES.mean((2, 3), keepdim=True)),
    ],
)
def test_deterministic_corruption_matches_definition(name, level, expected):
    torch.testing.assert_close(get_model_inputs(name, level), expected)


def test_rotation_turns_each_image_in_one_of_both_directions():
    actual = get_model_inputs("rotation", 20)
    is_match = torch.stack(
        [
            (actual - functional.rotate(IMAGES, angle, InterpolationMode.BILINEAR))
            .abs()
            .amax((1, 2, 3))
            < 1e-5
            for angle in (20, -20)
        ]
    )
    assert is_match.any(0).all()
    assert is_match.sum(1).min() >= 10


def test_gaussian_noise_has_level_as_sd_and_is_clipped():
    gray_images = torch.full_like(IMAGES, 0.5)
    noise = get_model_inputs("gaussian_noise", 0.1, gray_images) - 0.5
    assert noise.std().item() == pytest.approx(0.1, rel=0.03)
    assert noise.mean().item() == pytest.approx(0, abs=0.003)
    assert get_model_inputs("gaussian_noise", 0.4).aminmax() == (0, 1)


def test_impulse_noise_sets_share_of_elements_to_either_limit():
    actual = get_model_inputs("impulse_noise", 0.2, torch.full_like(IMAGES, 0.5))
    shares = [(actual == value).float().mean().item() for value in (0, 0.5, 1)]
    assert shares == pytest.approx([0.1, 0.8, 0.1], abs=0.01)


@pytest.mark.parametrize("name", CORRUPTION_NAMES)
def test_corruption_is_independent_of_batch_size_and_seed(name):
    actual = get_model_inputs(name, 0.4, batch_size=13, seed=5)
    torch.testing.assert_close(actual, get_model_inputs(name, 0.4))


@pytest.mark.parametrize("name", CORRUPTION_NAMES)
def test_corruption_level_is_share_of_per_channel_input_range(name):
    low, high = torch.tensor([-2.0, 0, 10]), torch.tensor([2.0, 255, 11])

    def normalize(images):
        return low[:, None, None] + (high - low)[:, None, None] * images

    actual = get_model_inputs(name, 0.4, normalize(IMAGES), input_range=(low, high))
    torch.testing.assert_close(actual, normalize(get_model_inputs(name, 0.4)), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "images", "options", "message"),
    [
        ("blur", 4 * IMAGES - 2, {}, r"inputs run from -2 to 2.*`input_range`"),
        ("blur", IMAGES, {"input_range": (1, 0)}, "low < high"),
        ("blur", IMAGES, {"input_range": [(0, 1)] * 3}, "one number per channel"),
        ("blur", IMAGES, {"input_range": ([0, 0], [1, 1])}, "limits for 2 channels"),
        ("blur", IMAGES[..., :2], {}, "radius of 3 pixels"),
        ("rotation", IMAGES.flatten(1), {}, "rotation needs images"),
        ("gaussian_noise", IMAGES.long(), {}, "one floating-point tensor"),
    ],
)
def test_corruption_rejects_invalid_inputs(name, images, options, message):
    with pytest.raises(UserError, match=message):
        get_model_inputs(name, 1, images, **options)
