"""Tests of the audit's quantisation: its schemes, its layers, and its agreement with torchao."""

from copy import deepcopy
from functools import partial

import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import kl_div

import actstress
from actstress.auditing.layers import find_quantized_sites
from actstress.injection.model import wrap_model
from actstress.support.errors import UserError
from tests.synthetic import capture_figures


class AttentionModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 9)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.block(self.embedding(tokens)))


def build_model():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv1d(3, 40, 3), nn.ReLU(), nn.Conv1d(40, 20, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(40, 5)),
    )


@pytest.fixture
def inputs():
    return torch.randn(8, 3, 5, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def run_audit(tmp_path, monkeypatch, inputs):
    """Audit on `inputs`, each of which occurs in both halves of the sample."""
    capture_figures(monkeypatch)
    return partial(actstress.audit, data=[inputs.repeat_interleave(2, 0)], out=tmp_path)


@pytest.mark.parametrize(
    ("scheme", "expected_levels", "name"),
    [
        ("per_tensor", {8, 4}, "int8 per tensor"),
        ("mx", {8, 6, 4}, "MXFP6"),
        ("nvfp4", {4}, "NVFP4"),
    ],
)
def test_audit_with_scheme_names_it_and_matches_stress_on_all_layers(
    run_audit, inputs, tmp_path, scheme, expected_levels, name, device
):
    model = build_model().to(device)
    report = run_audit(model, scheme=scheme)
    assert set(report.formats["level"]) == expected_levels
    assert f"With weights and activations in {name}, " in report.finding
    assert report.finding.startswith("With weights")
    page = (tmp_path / "README.md").read_text()
    assert f"| Weights in {name} |" in page
    assert page.index("figures/formats.png") < page.index("figures/flips.png")
    assert set(report.layers.query("distortion == 'quantize'")["scheme"]) == {scheme}

    clean = model(inputs.to(device)).detach().log_softmax(1)
    weights, values = ["[025]:weight"], ["[025]:input"]
    expected = actstress.stress(
        model,
        [inputs],
        {"weights": weights, "activations": values, "both": weights + values},
        {"quantize": {"scheme": scheme, "levels": [4]}},
        metric=lambda x, _: kl_div(x.log_softmax(1), clean, reduction="batchmean", log_target=True),
    )
    actual = report.formats.query("level == 4").set_index("kind").loc[expected["site"], "kl"]
    assert actual.tolist() == pytest.approx(expected["score"].tolist(), rel=0.02, abs=1e-6)


def test_default_audit_names_static_scheme_and_quantizes_only_layers(run_audit):
    report = run_audit(build_model())
    assert "With weights and activations in static int8, " in report.finding
    sites = report.layers.groupby("distortion")["site"].agg(set)
    assert sites["jitter"] == {"1", "3"}
    assert sites["quantize"] == {f"{name}:{end}" for name in "025" for end in ("weight", "input")}


def test_audit_with_group_scheme_quantizes_only_weights(run_audit):
    report = run_audit(build_model(), scheme="group")
    assert set(report.layers.query("distortion == 'quantize'")["kind"]) == {"weights"}
    assert set(report.formats["kind"]) == set(report.precision["kind"]) == {"weights"}
    assert "With weights in int4 in groups of 128, " in report.finding


def test_audit_reads_scheme_from_distortions(run_audit):
    report = run_audit(build_model(), distortions={"quantize": {"scheme": "fp8"}})
    assert "in FP8" in report.finding


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "int8"}, "unknown scheme"),
        ({"scheme": "fp8", "distortions": {"quantize": [4]}}, "level 4 is not allowed"),
        ({"scheme": "mx", "distortions": {"jitter": [1]}}, "`scheme` is 'mx'.*add 'quantize'"),
        ({"scheme": "mx", "distortions": {"quantize": {"scheme": "fp8"}}}, "only one of them"),
        ({"scheme": "group", "sites": "1"}, "quantises only weights"),
    ],
)
def test_audit_with_unsuitable_scheme_raises(run_audit, options, message):
    with pytest.raises(UserError, match=message):
        run_audit(build_model(), **options)


def test_find_quantized_sites_omits_tied_head_and_attention_inputs():
    with wrap_model(AttentionModel(), axis=1) as model:
        sites = find_quantized_sites(model, torch.zeros(2, 4).long())
    assert [(site.name, site.axis) for site in sites.values] == [
        ("block.linear1:input", -1),
        ("block.linear2:input", -1),
    ]
    assert len(sites.weights) == 4
    assert sites.tied_layer_names == ["head"]
    assert sites.weight_only_layer_names == ["block.self_attn", "block.self_attn.out_proj"]


def test_audit_report_names_layers_that_keep_their_precision(run_audit, tmp_path):
    run_audit(AttentionModel(), data=[torch.randint(9, (4, 5))], scheme="fp8")
    page = (tmp_path / "README.md").read_text()
    assert "keep their precision too: head." in page
    assert "In 2 layers only the weights are quantised" in page


@pytest.mark.parametrize("is_causal", [True, False])
def test_audit_predicts_torchao_int8_with_and_without_kept_layers(is_causal, monkeypatch):
    pytest.importorskip("torchao")
    from benchmarks.deployment import compare_with_torchao

    capture_figures(monkeypatch)
    torch.manual_seed(0)
    options = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 1}
    options |= {"num_attention_heads": 2, "initializer_range": 0.3}
    if is_causal:
        config = transformers.GPT2Config(**options, bos_token_id=0, eos_token_id=0)
        model = transformers.GPT2LMHeadModel(config)
    else:
        config = transformers.DistilBertConfig(**options, hidden_dim=64, num_labels=8)
        model = transformers.DistilBertForSequenceClassification(config)
    rows = compare_with_torchao(model.eval(), torch.randint(1, 40, (8, 12)), is_causal)
    predicted_rows = [row for row in rows if row["predicted"]]
    assert len(predicted_rows) == 4
    for row in predicted_rows:
        # A row's most negative input is the tie −127.5, which rounding error can tip either way.
        tolerance = 1e-3 if row["quantized"] == "weights" else 0.1
        assert row["predicted"]["kl"] == pytest.approx(row["measured"]["kl"], rel=tolerance)
    for uniform, mixed in (predicted_rows[:2], predicted_rows[2:]):
        assert mixed["measured"]["kl"] < uniform["measured"]["kl"]


def test_audit_of_replaced_activations_equals_audit_without_call_cache(run_audit, monkeypatch):
    from torchvision.models.resnet import BasicBlock

    torch.manual_seed(0)
    model = nn.Sequential(BasicBlock(4, 4), BasicBlock(4, 4), nn.Flatten(), nn.Linear(36, 3))
    images = torch.randn(8, 4, 3, 3)
    actstress.replace_activations(model, nn.PReLU, images)
    for index, module in enumerate(x for x in model.modules() if isinstance(x, nn.PReLU)):
        module.weight.data.fill_(index / 4)  # so that a call of the wrong instance shows
    actual = run_audit(deepcopy(model), data=[images])
    monkeypatch.setattr("actstress.injection.call_cache.CallCache.enable_if_exact", lambda *_: None)
    expected = run_audit(model, data=[images])
    assert actual.layers.query("distortion == 'jitter'")["site"].nunique() == 4
    assert actual.layers.equals(expected.layers)
    assert actual.capped.equals(expected.capped)
