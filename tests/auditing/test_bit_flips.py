"""Tests of an audit's bit flips: where they fall, their rates, and what the clamp covers."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import actstress
from actstress.auditing.flip_sampling import FlipSampler, flip_element
from actstress.injection.call_cache import CallCache
from tests.auditing.bottleneck import CLASS_COUNT, WIDTH, build_bottleneck_model, create_batches
from tests.synthetic import capture_figures


class FunctionalModel(nn.Module):
    """The bottleneck model, with a function in place of its first activation module."""

    def __init__(self, activate, is_read_by_module=True):
        super().__init__()
        self.first, _, self.second, *rest = build_bottleneck_model()
        self.head = nn.Sequential(*rest)
        self.activate = activate
        self.is_read_by_module = is_read_by_module

    def forward(self, x):
        x = self.activate(self.first(x))
        return self.head(self.second(x) if self.is_read_by_module else x @ self.second.weight.T)


class PaddedModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 4)
        self.body = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
        nn.init.zeros_(self.body[0].weight)
        nn.init.ones_(self.body[0].bias)  # 1.0 with its top exponent bit set is infinite

    def forward(self, input_ids, attention_mask):
        return self.body(self.embedding(input_ids))


def apply_relu_in_place(x):
    x.relu_()
    return x


def select_rate(report, kind="activations", site="all", bit="all", clamped=False):
    rates = report.flip_rates.set_index(["kind", "site", "bit", "clamped"]).sort_index()
    return rates.loc[kind, site, bit, clamped]


def read_limits(directory):
    return json.loads((directory / "defences.json").read_text())["defences"]["clamp"]["arguments"]


@pytest.fixture
def run_audit(tmp_path, monkeypatch):
    capture_figures(monkeypatch)

    def run(model, data, **options):
        return actstress.audit(model, data, tmp_path, distortions={"jitter": [0.25]}, **options)

    return run


@torch.no_grad()
def enumerate_flip_rate(model, inputs, layer_indices):
    """Flip each float32 bit of each element after the given layers; return the percent changed."""
    changes = []
    for layer_index in layer_indices:
        values = model[: layer_index + 1](inputs)
        expected = model(inputs).argmax(1)
        for bit_index in range(32):
            masks = (torch.eye(values.shape[1]).long() << bit_index).int()[:, None]
            logits = model[layer_index + 1 :]((values.view(torch.int32) ^ masks).view(torch.float))
            changes.append(((logits.argmax(2) != expected) | ~logits.isfinite().all(2)).flatten())
    return 100 * torch.cat(changes).float().mean().item()


def test_flip_rate_weights_layers_by_element_count(run_audit):
    model = build_bottleneck_model()
    data = create_batches(128)
    inputs = torch.cat([batch_inputs for batch_inputs, _ in data])
    expected = enumerate_flip_rate(model, inputs, [1, 3, 5])
    narrow_layer_rate = enumerate_flip_rate(model, inputs, [3])
    report = run_audit(model, data, examples=128, draws=2)
    rate = select_rate(report)
    assert rate["mean"] == pytest.approx(expected, rel=0.1)
    assert rate["ci_low"] < expected < rate["ci_high"] < narrow_layer_rate
    narrow_rate = select_rate(report, site="3")
    assert narrow_rate["ci_low"] < narrow_layer_rate < narrow_rate["ci_high"]


@pytest.mark.parametrize(
    ("activate", "expected_site"),
    [
        (F.relu, "relu(first)"),
        (F.gelu, "gelu(first)"),
        (torch.tanh, "tanh(first)"),
        (apply_relu_in_place, "relu(first)"),
    ],
)
def test_functional_activation_is_flipped_and_clamped(run_audit, tmp_path, activate, expected_site):
    model = FunctionalModel(activate)
    report = run_audit(model, create_batches(128))
    assert select_rate(report, site=expected_site)["mean"] > 1
    assert select_rate(report, site=expected_site, clamped=True)["mean"] == 0
    assert list(read_limits(tmp_path)) == ["second:input", "head.0", "head.2"]
    assert "cannot clamp" not in report.finding
    inputs = []
    with (
        actstress.defend(model, tmp_path),
        model.second.register_forward_hook(lambda _, args, __: inputs.append(args[0])),
    ):
        model(torch.full((1, CLASS_COUNT), 1000.0))
    assert inputs[0].max() < 3


def test_finding_names_activation_that_no_module_reads(run_audit, tmp_path):
    report = run_audit(FunctionalModel(F.relu, is_read_by_module=False), create_batches(128))
    assert "cannot clamp these activations, which no layer module reads: relu(" in report.finding
    assert list(read_limits(tmp_path)) == ["head.0", "head.2"]


def test_transformer_layer_activations_are_flipped_but_not_model_input_or_output(run_audit):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2)
            self.head = nn.Linear(4, 3)

        def forward(self, x):
            return self.head(self.encoder(x.clamp(-1, 1)).mean(1)).sigmoid()

    flips = run_audit(Model(), [torch.randn(16, 3, 4)]).flips.query("kind == 'activations'")
    assert set(flips["site"]) == {f"gelu(encoder.layers.{index}.linear1)" for index in range(2)}


def test_flips_avoid_padding(run_audit):
    token_mask = (torch.arange(12) < 2).expand(16, -1).long()
    data = [{"input_ids": torch.randint(9, (16, 12)), "attention_mask": token_mask}]
    report = run_audit(PaddedModel(), data)
    assert select_rate(report, bit="top exponent")["mean"] == pytest.approx(100)


def test_weight_flips_are_reported_and_leave_weights_unchanged(run_audit):
    model = build_bottleneck_model()
    report = run_audit(model, create_batches(128), examples=128)
    weight_flips = report.flips.query("kind == 'weights'")
    assert set(weight_flips["site"]) == {f"{index}:weight" for index in (0, 2, 4, 6)}
    # The last layer follows every clamp.
    last_counts = weight_flips.query("site == '6:weight'")[["changed", "changed_clamped"]].sum()
    assert last_counts["changed"] == last_counts["changed_clamped"] > 0
    assert "The clamp does not protect the weights. A flip in a weight changed" in report.finding
    torch.testing.assert_close(
        model.state_dict(), build_bottleneck_model().state_dict(), rtol=0, atol=0
    )


def test_clamp_after_relu_is_recommended_for_int8_but_not_uint8(run_audit):
    # A flipped sign makes a unit negative, which the affine grid of a ReLU cannot represent.
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 2, bias=False))
    model[0].weight.data = torch.tensor([[1.0, 0], [0, 1], [0, 0]])
    model[0].bias.data.zero_()
    model[2].weight.data = torch.tensor([[1.0, 0, 2], [0, 1, -2]])
    data = [torch.eye(2).repeat(64, 1)]
    symmetric, affine = (run_audit(model, data, format=name) for name in ("int8", "uint8"))
    assert symmetric.finding.startswith("In symmetric int8")
    assert symmetric.recommended == "clamp"
    assert affine.finding.startswith("In affine uint8")
    assert affine.recommended is None
    assert select_rate(affine, clamped=True)["mean"] == select_rate(affine)["mean"] > 0


@pytest.mark.parametrize("activate", [F.relu, apply_relu_in_place])
def test_call_cache_does_not_change_results(run_audit, monkeypatch, activate):
    model = FunctionalModel(activate)
    model.head[1].weight.data = torch.rand(WIDTH, CLASS_COUNT)
    cached = run_audit(model, create_batches(32))
    monkeypatch.setattr(CallCache, "enable_if_exact", lambda *_: None)
    uncached = run_audit(model, create_batches(32))
    assert cached.capped["changed"].any()
    assert cached.capped.equals(uncached.capped)
    assert cached.scores.equals(uncached.scores)


def test_flip_sampler_weights_sum_to_element_shares():
    sampler = FlipSampler({"mantissa": 10}, "float32", 100, np.random.default_rng(0))
    flips = [flip for index in range(100) for flip in sampler.sample_flips(index, [900, 0, 100])]
    weights = np.bincount(
        [flip.site_index for flip in flips], [flip.sampling_weight for flip in flips]
    )
    assert weights / weights.sum() == pytest.approx([0.9, 0, 0.1], abs=0.002)
    assert {flip.bit_index for flip in flips} == set(range(23))


@pytest.mark.parametrize(
    ("format", "bit_index", "expected"),
    [("float32", 31, -3), ("bfloat16", 7, 6), ("int8", 7, -254), ("uint8", 7, 131)],
)
def test_flip_element_decodes_flipped_bit(format, bit_index, expected):
    value = torch.tensor(2.0 if format == "int8" else 3.0)
    value_range = (0.0, 254.0 if format == "int8" else 255.0)
    assert flip_element(value, bit_index, format, value_range) == pytest.approx(expected)
