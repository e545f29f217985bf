"""Tests of `actstress.defend` and `actstress.remove_defences`."""

import json
import pickle
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from torch import nn

import actstress
from actstress.support.errors import UserError
from tests.auditing.bottleneck import CLASS_COUNT, WIDTH, build_bottleneck_model, create_batches
from tests.synthetic import capture_figures

LEGACY_AUDIT_DIRECTORY = Path(__file__).with_name("audit-0.2")  # written by version 0.2
OUT_OF_RANGE_INPUT = torch.full((1, CLASS_COUNT), 1000.0)


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


def measure_bit_flip_accuracy(model):
    scores = actstress.stress(model, create_batches(100), ["1", "5"], {"bitflip": [1e-3]}, 4)
    return scores["accuracy"].mean()


@pytest.fixture(scope="module")
def audit_directory(tmp_path_factory):
    """An audit of the bottleneck model, which recommends the clamp."""
    directory = tmp_path_factory.mktemp("audit")
    model = build_bottleneck_model()
    actstress.audit(model, create_batches(128), directory, distortions={"jitter": [1]})
    return directory


@pytest.fixture
def model():
    return build_bottleneck_model()


def test_defend_improves_bit_flip_accuracy_until_closed(model, audit_directory):
    undefended_accuracy = measure_bit_flip_accuracy(model)
    assert undefended_accuracy < 85
    with actstress.defend(model, audit_directory):
        assert measure_bit_flip_accuracy(copy_by_pickle(model)) > 99
        model(torch.ones(1, CLASS_COUNT)).sum().backward()
    assert measure_bit_flip_accuracy(model) == undefended_accuracy


def test_defend_without_recommendation_requires_defence_name(model, tmp_path):
    actstress.audit(model, [torch.eye(CLASS_COUNT).repeat(2, 1)], tmp_path)
    with pytest.raises(UserError, match="recommends no defence"):
        actstress.defend(model, tmp_path)
    actstress.defend(model, tmp_path, "clamp")
    assert model(OUT_OF_RANGE_INPUT).max() == 2


def test_defend_rejects_changed_batch_norm_statistics(model, tmp_path):
    model.insert(1, nn.BatchNorm1d(WIDTH))
    actstress.audit(model, create_batches(4), tmp_path, distortions={"jitter": [1]})
    model[1].running_var /= 100
    with pytest.raises(UserError, match="a model with other weights"):
        actstress.defend(model, tmp_path, "clamp")


def test_defend_rejects_changed_weights_but_accepts_rounded_weights(audit_directory):
    changed_model = build_bottleneck_model()
    changed_model[6].weight.data *= 1.2
    with pytest.raises(UserError, match="a model with other weights"):
        actstress.defend(changed_model, audit_directory)
    rounded_model = build_bottleneck_model().bfloat16()
    actstress.defend(rounded_model, audit_directory)
    assert rounded_model(OUT_OF_RANGE_INPUT.bfloat16()).max() < 3


@torch.no_grad()
@pytest.mark.parametrize("is_argument_compiled", [False, True])
def test_defend_and_close_affect_already_compiled_model(
    model, audit_directory, is_argument_compiled
):
    compiled_model = torch.compile(model, backend="eager")
    assert compiled_model(OUT_OF_RANGE_INPUT).max() == 1000
    with actstress.defend(compiled_model if is_argument_compiled else model, audit_directory):
        assert compiled_model(OUT_OF_RANGE_INPUT).max() < 3
    assert compiled_model(OUT_OF_RANGE_INPUT).max() == 1000


def test_defend_reads_legacy_file_and_second_call_replaces_first(model):
    record = json.loads((LEGACY_AUDIT_DIRECTORY / "defences.json").read_text())
    expected = OUT_OF_RANGE_INPUT
    for arguments in record["defences"]["soft cap"]["arguments"].values():
        expected = arguments["limit"] * torch.tanh(expected / arguments["limit"])
    for _ in range(2):
        handle = actstress.defend(model, LEGACY_AUDIT_DIRECTORY, "soft cap")
        torch.testing.assert_close(model(OUT_OF_RANGE_INPUT), expected)
    handle.close()
    assert model(OUT_OF_RANGE_INPUT).max() == 1000


@torch.no_grad()
def test_defended_transformer_encoder_accepts_padding_mask(tmp_path):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1).eval()
    inputs = torch.randn(2, 3, 4)
    padding_mask = torch.tensor([[False, False, True], [False] * 3])
    wide_limits = {"layers.0.linear2:input": {"low": -99, "high": 99}}
    clamp = {"function": "clamp", "arguments": wide_limits}
    record = {"recommended": "clamp", "defences": {"clamp": clamp}}
    (tmp_path / "defences.json").write_text(json.dumps(record))
    with actstress.defend(encoder, tmp_path):
        actual = encoder(inputs, src_key_padding_mask=padding_mask)
        encoder_copy = deepcopy(encoder)
    assert not encoder_copy.use_nested_tensor
    actstress.defend(encoder_copy, tmp_path).close()
    assert encoder_copy.use_nested_tensor
    assert encoder.use_nested_tensor
    torch.testing.assert_close(actual[1:], encoder(inputs[1:]))


@pytest.mark.parametrize("copy_model", [deepcopy, copy_by_pickle])
def test_defend_replaces_and_removes_defence_of_copy(model, copy_model):
    # Unlike a clamp, a soft cap is not idempotent, so a duplicate hook would change the output.
    actstress.defend(model, LEGACY_AUDIT_DIRECTORY, "soft cap")
    expected = model(OUT_OF_RANGE_INPUT)
    model_copy = copy_model(model)
    with actstress.defend(model_copy, LEGACY_AUDIT_DIRECTORY, "soft cap"):
        assert torch.equal(model_copy(OUT_OF_RANGE_INPUT), expected)
    assert model_copy(OUT_OF_RANGE_INPUT).max() == 1000
    assert torch.equal(model(OUT_OF_RANGE_INPUT), expected)


def test_close_of_replaced_defence_keeps_later_defence(model, audit_directory):
    first_handle = actstress.defend(model, audit_directory)
    actstress.defend(model, audit_directory)
    first_handle.close()
    assert model(OUT_OF_RANGE_INPUT).max() < 3


@pytest.mark.parametrize(
    "transform_model",
    [lambda model: model, deepcopy, lambda model: torch.compile(model, backend="eager")],
)
def test_audit_of_defended_model_repeats_recommendation_and_keeps_clamp(
    model, audit_directory, transform_model, tmp_path, monkeypatch
):
    capture_figures(monkeypatch)
    actstress.defend(model, audit_directory)
    model = transform_model(model)
    actstress.audit(model, create_batches(128), tmp_path, distortions={"jitter": [1]})
    expected = (audit_directory / "tables/caps.csv").read_text()
    assert (tmp_path / "tables/caps.csv").read_text() == expected
    assert json.loads((tmp_path / "defences.json").read_text())["recommended"] == "clamp"
    assert model(OUT_OF_RANGE_INPUT).max() < 3


def test_failed_audit_of_defended_model_keeps_clamp(model, audit_directory, tmp_path):
    actstress.defend(model, audit_directory)
    with pytest.raises(UserError, match="at least 2 examples"):
        actstress.audit(model, create_batches(1), tmp_path)
    assert model(OUT_OF_RANGE_INPUT).max() < 3


def test_remove_defences_works_on_copy_with_changed_weights(model, audit_directory):
    actstress.defend(model, audit_directory)
    model_copy = deepcopy(model)
    next(model_copy.parameters()).data *= 2
    actstress.remove_defences(model_copy)
    assert model(OUT_OF_RANGE_INPUT).max() < 3 < model_copy(OUT_OF_RANGE_INPUT).max()
