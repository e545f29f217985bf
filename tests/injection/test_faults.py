"""Faults at value sites: draws, calibration, padding and site groups."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from tqdm import tqdm

import actstress
from actstress.injection.padding import get_position_mask, get_token_masks
from actstress.support.errors import UserError
from tests.injection.output_capture import capture_outputs

DISTORTIONS = {"jitter": [1], "quantize": [2], "bitflip": {"levels": [0.01], "format": "int8"}}
SIGN_BIT_FLIP = {"single_bit": {"levels": [1], "bits": [31]}}
# Pairs of functions: from [examples, tokens, 4] to a layout, and its inverse.
LAYOUTS = {
    "identity": (lambda x: x, lambda x: x),
    "flat": (lambda x: x.flatten(0, 1), lambda x: x.view(200, -1, 4)),
    "heads": (
        lambda x: x.view(200, -1, 2, 2).transpose(1, 2),
        lambda x: x.transpose(1, 2).flatten(2),
    ),
    "tokens first": (lambda x: x.transpose(0, 1), lambda x: x.transpose(0, 1)),
}


class LayoutModel(nn.Module):
    """Passes `values` [examples, tokens, 4] through `site` in one of the `LAYOUTS`."""

    def __init__(self, layout):
        super().__init__()
        self.site = nn.Identity()
        self.to_layout, self.from_layout = LAYOUTS[layout]

    def forward(self, values, attention_mask):
        return self.from_layout(self.site(self.to_layout(values)))


class SingleUseDataset(IterableDataset):
    def __init__(self, batches):
        self.batches = iter(batches)

    def __iter__(self):
        return self.batches


def iter_with_shared_buffer(batches):
    """Yield each batch in the same tensor, through a progress bar that has a length."""
    buffer = torch.empty_like(batches[0])
    return tqdm((buffer.copy_(batch) for batch in batches), total=len(batches))


@pytest.fixture
def data():
    return [(torch.randn(20, 5), torch.randint(3, (20,)))]


@pytest.fixture
def padded_batch():
    token_mask = torch.arange(6) < torch.randint(1, 7, (200, 1))
    values = torch.randn(200, 6, 4).where(token_mask[..., None], 99)
    return {"values": values, "attention_mask": token_mask}


@pytest.mark.parametrize("site", ["1", "3", "2:weight"])
def test_draws_are_independent_of_batch_size(site, mlp, data):
    mlp[3] = mlp[1]  # called twice
    ((inputs, labels),) = data
    small_batches = list(zip(inputs.split(7), labels.split(7), strict=True))
    distortions = DISTORTIONS | {"single_bit": {"levels": [2], "bits": [22, 31]}}
    expected = actstress.stress(mlp, data, site, distortions, masks=3)
    assert expected["mask"].tolist() == [0, 1, 2, 0, 0, 1, 2, 0, 1, 2]
    assert expected["loss"].nunique() == 10
    actual = actstress.stress(mlp, small_batches, site, distortions, masks=3)
    assert actual["loss"].tolist() == pytest.approx(expected["loss"].tolist(), rel=1e-5)


def test_calibration_defaults_to_all_data_and_can_be_overridden():
    model = nn.Sequential(nn.Identity())
    low_sd_batch = torch.randn(999, 9)
    high_sd_batch = 5 * torch.randn(999, 9)
    data = [low_sd_batch, high_sd_batch]
    cases = [(None, 13**0.5), ([high_sd_batch], 5), (iter([low_sd_batch]), 1)]
    for calibration, expected_sd in cases:
        outputs = capture_outputs(model, data, "0", {"jitter": [2]}, calibration=calibration)
        assert (outputs[-1] - high_sd_batch).std() == pytest.approx(2 * expected_sd, rel=0.03)


@pytest.mark.parametrize(
    "create_stream",
    [iter, iter_with_shared_buffer, lambda batches: DataLoader(SingleUseDataset(batches), None)],
)
def test_stream_is_calibrated_on_first_batches_and_scored_in_full(create_stream):
    batches = [sd * torch.randn(500, 9) for sd in (1, 5, 100)]
    model = nn.Sequential(nn.Identity())
    outputs = capture_outputs(model, create_stream(batches), "0", {"jitter": [2]})
    assert len(outputs) == 5
    assert outputs[0].std() == pytest.approx(53**0.5, rel=0.05)
    assert (outputs[-1] - batches[2]).std() == pytest.approx(2 * 13**0.5, rel=0.05)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_calibration_excludes_padding(layout, padded_batch):
    model = LayoutModel(layout)
    (outputs,) = capture_outputs(model, [padded_batch], "site", {"jitter": [1]}, axis=-1)
    changes = outputs - padded_batch["values"]
    assert changes[padded_batch["attention_mask"]].std() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ("model.encoder.layers.0.fc1", [True, True, True]),
        ("model.decoder.layers.0.fc1", [True, False, False]),
        ("model.decoder.layers.0.encoder_attn.k_proj", [True, True, True]),
    ],
)
def test_position_mask_distinguishes_encoder_from_decoder(site, expected):
    inputs = {"input_ids": torch.ones(1, 3), "labels": torch.tensor([[5, -100, -100]])}
    token_masks = get_token_masks(inputs, is_encoder_decoder=True)
    assert get_position_mask(site, (1, 3, 8), token_masks).tolist() == [expected]
    assert get_token_masks(inputs, is_encoder_decoder=False) == []


def test_calibration_uses_positional_attention_mask(padded_batch):
    data = [(tuple(padded_batch.values()), None)]
    (outputs,) = capture_outputs(LayoutModel("identity"), data, "site", {"jitter": [1]}, axis=-1)
    assert (outputs - padded_batch["values"]).std() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_bit_flip_uses_format_of_half_precision_value(dtype):
    model = nn.Sequential(nn.Identity())
    ones = torch.ones(300, 4, dtype=dtype)
    (outputs,) = capture_outputs(model, [ones], "0", {"single_bit": [1]})
    assert (outputs != ones).any(1).all()
    with pytest.raises(UserError, match="lacks the bits of float32"):
        capture_outputs(model, [ones], "0", {"bitflip": {"levels": [0.1], "format": "float32"}})


@pytest.mark.parametrize("layout", ["identity", "flat", "heads"])
def test_single_bit_flips_one_unpadded_element_per_example(layout, padded_batch):
    data = [padded_batch]
    (outputs,) = capture_outputs(LayoutModel(layout), data, "site", SIGN_BIT_FLIP, axis=-1)
    flip_counts = (outputs != padded_batch["values"]).sum(2)  # [examples, tokens]
    assert (flip_counts.sum(1) == 1).all()
    assert not flip_counts[~padded_batch["attention_mask"]].any()
    assert flip_counts.any(0).all()
    with pytest.raises(UserError, match="along the first axis"):
        capture_outputs(LayoutModel("tokens first"), data, "site", SIGN_BIT_FLIP)


def test_single_bit_selects_module_call_in_proportion_to_size():
    def call_twice(model, x):
        return torch.cat([model(x[:, :2]), model(x[:, 2:])], 1)

    model = nn.Sequential(nn.Identity())
    ones = torch.ones(4000, 8)
    (outputs,) = capture_outputs(model, [ones], "0", SIGN_BIT_FLIP, forward=call_twice)
    assert (outputs.sum(1) == 6).all()
    assert (outputs < 0).float().mean(0).tolist() == pytest.approx([1 / 8] * 8, abs=0.02)


def test_custom_distortion_receives_units_last_and_may_return_any_memory_layout():
    def drop_elements(value, level, draw):
        assert value.shape[-1] == draw.units == 4
        return (value * (draw.uniform() > level)).contiguous()

    model = nn.Sequential(nn.Conv1d(2, 4, 1))
    distortions = {actstress.Distortion(drop_elements): [0.3]}
    (outputs,) = capture_outputs(model, [torch.randn(99, 2, 50)], "0", distortions)
    assert outputs.is_contiguous()
    assert outputs.eq(0).float().mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("site", ["0", "0:input"])
def test_user_hook_runs_after_distortion(site):
    model = nn.Sequential(nn.Identity())
    if site == "0":
        model[0].register_forward_hook(lambda _, __, output: output.clamp(max=1))
    else:
        model[0].register_forward_pre_hook(lambda _, args: args[0].clamp(max=1))
    (outputs,) = capture_outputs(model, [torch.ones(1, 9)], site, {"spike": [0.9]})
    assert outputs.max() == 1 > outputs.min()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sites": "0:wieght"}, "no parameter 'wieght'"),
        ({"fill": "median"}, "unknown fill"),
        ({"defences": {"1": "clip"}}, "unknown defence"),
        ({"defences": {"0:weight": "clamp"}}, "is a weight"),
        ({"defences": "clamp"}, "`defences` must map sites.* got 'clamp'"),
        ({"calibration": []}, "`calibration` is empty"),
        ({"calibration": [torch.full((2, 5), torch.inf)]}, "not finite"),
        ({"distortions": {"quantize": [2.5]}}, "whole level"),
        ({"output": 1}, "has no item 1"),
    ],
)
def test_stress_rejects_invalid_option(overrides, message, mlp, data):
    arguments = {"sites": "0", "distortions": DISTORTIONS} | overrides
    with pytest.raises(UserError, match=message):
        actstress.stress(mlp, data, **arguments)


@pytest.mark.parametrize("mrfi_type", ["activation_out", "weight"])
def test_bitflip_matches_mrfi_in_rate_and_effect(mrfi_type):
    mrfi = pytest.importorskip("mrfi")
    np.random.seed(0)  # noqa: NPY002 (MRFI draws from the global generator)
    flip_probability = 1e-3
    draw_count = 500
    model = nn.Sequential(nn.Linear(8, 32), nn.Identity(), nn.Linear(32, 4))
    inputs = torch.randn(64, 8)
    clean_hidden = model[0](inputs).detach()
    labels = model(inputs).argmax(1)

    def run_model(model, inputs):
        return model[0](inputs), model(inputs)

    def compute_metrics(outputs, _):
        hidden, logits = outputs
        is_changed = hidden.view(torch.int32) != clean_hidden.view(torch.int32)
        is_correct = (logits.argmax(1) == labels) & logits.isfinite().all(1)
        return {"changed": is_changed.float().mean(), "correct": is_correct.float().mean()}

    site = "0:weight" if mrfi_type == "weight" else "0"
    distortions = {"bitflip": [flip_probability]}
    scores = actstress.stress(
        model, [inputs], site, distortions, draw_count, metric=compute_metrics, forward=run_model
    )
    mrfi_config = {
        "type": mrfi_type,
        "enabled": True,
        "module_name": ["0"],
        "selector": {"method": "RandomPositionByRate", "rate": 32 * flip_probability},  # per value
        "error_mode": {"method": "FloatRandomBitFlip", "floattype": "float32"},
    }
    if mrfi_type == "weight":
        mrfi_config["name"] = ["weight"]
    mrfi_wrapper = mrfi.MRFI(model, mrfi.EasyConfig({"faultinject": [mrfi_config]}))
    with torch.no_grad():
        mrfi_scores = [
            compute_metrics(run_model(mrfi_wrapper.model, inputs), None) for _ in range(draw_count)
        ]
    for metric in ("changed", "correct"):
        actual = scores[metric]
        expected = np.array([score[metric] for score in mrfi_scores])
        tolerance = 4 * np.hypot(expected.std(), actual.std()) / np.sqrt(draw_count)
        # The tolerance is tight enough to detect a factor of two.
        assert tolerance < 0.5 * min(expected.mean(), 1 - expected.mean())
        assert actual.mean() == pytest.approx(expected.mean(), abs=tolerance)


def test_site_group_enumerates_masks_in_different_order_per_site():
    model = nn.Sequential(nn.Identity(), nn.Identity())
    scores = actstress.stress(
        model,
        [torch.ones(1, 9)],
        {"group": nn.Identity},
        {"spike": [0.9]},
        metric=lambda mask_product, _: {"maximum": mask_product.max()},
    )
    assert len(scores) == 9
    assert (scores["maximum"] > 8).sum() < 5  # the draws in which the two spikes select one unit


def test_site_group_excludes_uncalled_match_with_warning():
    model = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.Flatten())
    data = [torch.randn(3, 2, 4)]
    with pytest.warns(UserWarning, match="excluded 0.self_attn.out_proj;"):
        actual = actstress.stress(model, data, {"all": nn.Linear})
    assert actual.equals(actstress.stress(model, data, {"all": ["0.linear1", "0.linear2"]}))
