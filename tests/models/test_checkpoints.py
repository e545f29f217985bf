"""Reading and loading checkpoints: current, older, with plug-ins, and corrupt."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save
from torch import nn

import actstress
from actstress.models.checkpoints import read_checkpoint, write_checkpoint
from actstress.models.params import ModelParams
from actstress.support.errors import UserError
from actstress.training.params import TrainParams
from actstress.training.trainer import train_activation
from tests.reference import ReferenceMLP, scale_pixels

FORMAT_1_PATH = Path(__file__).with_name("format-1.safetensors")


def train_checkpoint(directory, data, activation="gelu", **model_params):
    """Train seed 0 for one epoch, and return the path of its checkpoint."""
    params = TrainParams(seeds=1, epochs=1, batch_size=50)
    model = ModelParams(**model_params)
    train_activation(activation, model, params, data, directory, torch.device("cpu"))
    return directory / "seed-0.safetensors"


def rewrite_checkpoint(path, weights=None, **metadata_updates):
    metadata, original_weights = read_checkpoint(path)
    metadata = metadata.model_copy(update=metadata_updates)
    write_checkpoint(path.parent, metadata, weights or original_weights)


@pytest.mark.parametrize(
    ("activation", "model_params"),
    [("gelu", {}), ("swiglu-tanh", {"depth": 3, "norm": "rms", "residual": True})],
)
def test_load_checkpoint_returns_standard_module(activation, model_params, data, tmp_path):
    path = train_checkpoint(tmp_path, data, activation, **model_params)
    rng_state = torch.get_rng_state()
    network = actstress.load_checkpoint(str(path))
    assert torch.equal(rng_state, torch.get_rng_state())
    assert type(network.blocks[0].linear) is nn.Linear
    assert not network.training
    metadata, weights = read_checkpoint(path)
    assert network.state_dict().keys() == weights.keys()
    expected = ReferenceMLP(activation, metadata.model, weights)(scale_pixels(data.x_test))
    torch.testing.assert_close(network(scale_pixels(data.x_test).view(-1, 1, 28, 28)), expected)


def test_loaded_network_allows_replacing_layers(data, tmp_path):
    path = train_checkpoint(tmp_path, data)
    network = actstress.load_checkpoint(path)
    metadata, weights = read_checkpoint(path)
    network.blocks[0].activation = nn.Tanh()
    inputs = scale_pixels(data.x_test)
    torch.testing.assert_close(
        network(inputs), ReferenceMLP("tanh", metadata.model, weights)(inputs)
    )


def test_load_checkpoint_accepts_format_1(data):
    network = actstress.load_checkpoint(FORMAT_1_PATH)
    is_correct = network(scale_pixels(data.x_test)).argmax(1) == torch.tensor(data.y_test)
    assert is_correct.float().mean() > 0.9


def test_read_checkpoint_migrates_format_1_metadata():
    metadata, _ = read_checkpoint(FORMAT_1_PATH)
    assert metadata.model == ModelParams()
    assert metadata.train == TrainParams().get_seed_settings(60_000)
    assert metadata.sites["pre_norm"] == (10,)


def test_format_2_gpt_keeps_language_study_attention():
    network = actstress.load_checkpoint(FORMAT_1_PATH.with_name("format-2-gpt.safetensors"))
    expected = [0.33466, 1.77326, -1.77983]  # from the release that wrote the file
    assert network(torch.arange(6)[None])[0, -1, :3].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("activation", "kind"),
    [("gelu-user_module.UserActivation", "mlp"), ("dyt", "user_module.UserNetwork")],
)
def test_load_checkpoint_imports_plugins_only_if_allowed(
    activation, kind, data, tmp_path, monkeypatch
):
    (tmp_path / "user_module.py").write_text(
        "from torch.nn import Softsign as UserActivation\n"
        "from actstress.models.cnn import CNN as UserNetwork"
    )
    monkeypatch.syspath_prepend(tmp_path)
    path = train_checkpoint(tmp_path / "out", data, activation, kind=kind, depth=2)
    del sys.modules["user_module"]
    with pytest.raises(UserError, match=r"needs user_module\..*pass allow_imports=True"):
        actstress.load_checkpoint(path)
    assert "user_module" not in sys.modules

    network = actstress.load_checkpoint(path, allow_imports=True)
    assert network(scale_pixels(data.x_test)).shape == (203, 10)
    _, weights = read_checkpoint(path)
    assert (network.head.weight.detach().numpy() == weights["head.weight"]).all()

    del sys.modules["user_module"]
    (tmp_path / "user_module.py").unlink()
    with pytest.raises(UserError, match="No module named 'user_module'"):
        actstress.load_checkpoint(path, allow_imports=True)


def test_read_checkpoint_defaults_to_constant_schedule(data, tmp_path):
    path = train_checkpoint(tmp_path, data)
    expected, _ = read_checkpoint(path)
    settings = {key: value for key, value in expected.train.items() if key != "schedule"}
    rewrite_checkpoint(path, format=2, train=settings)
    assert b"schedule" not in path.read_bytes()
    actual, _ = read_checkpoint(path)
    assert actual == expected


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a valid actstress"),
        (lambda path: path.write_bytes(b""), "not a valid actstress"),
        (lambda path: path.unlink(), "No such file"),
        (lambda path: torch.save({"weight": torch.ones(2)}, path), "not a valid actstress"),
        (lambda path: path.write_bytes(save({"weight": np.ones(2)})), "no actstress metadata"),
        (lambda path: rewrite_checkpoint(path, format=4), "its format is 4"),
        (
            lambda path: rewrite_checkpoint(path, {"head.bias": np.ones(10, np.float32)}),
            "do not match",
        ),
    ],
)
def test_load_checkpoint_rejects_corrupt_file(corrupt_file, message, data, tmp_path):
    path = train_checkpoint(tmp_path, data)
    corrupt_file(path)
    with pytest.raises(UserError, match=message):
        actstress.load_checkpoint(path)
