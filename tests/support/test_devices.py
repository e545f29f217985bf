"""Device selection, torch flags, and behavior on old or small GPUs, which are mocked."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import actstress
from actstress.distortions import DISTORTIONS
from actstress.evaluation.stacked import MAX_FLIPS_PER_TILE, MAX_TILE_ELEMENTS, compute_tile_size
from actstress.kernels import first_layer
from actstress.models.blueprint import Blueprint
from actstress.models.build import construct_network
from actstress.models.params import ModelParams
from actstress.support.devices import CPU, GpuProperties, select_device, use_device
from actstress.support.errors import UserError, handle_command_errors
from actstress.training import trainer
from actstress.training.examples import ClassificationData
from actstress.training.params import TrainParams

CUDA = torch.device("cuda")
FLAG_CHECK_SCRIPT = """
import torch
from contextlib import suppress
from actstress.support.devices import use_device
backends = torch.backends

def read_flags():
    operators = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    return [operator.fp32_precision for operator in operators] + [backends.cudnn.benchmark]

for setup in (
    "pass",
    "backends.fp32_precision = 'tf32'; backends.cudnn.benchmark = True",
    "backends.fp32_precision = 'none'; torch.set_float32_matmul_precision('medium')",
):
    exec(setup)
    expected = read_flags()
    with suppress(InterruptedError), use_device("cpu"):
        assert read_flags() == ["ieee", "ieee", "ieee", False], setup
        assert not backends.cudnn.allow_tf32 and not backends.cuda.matmul.allow_tf32
        raise InterruptedError
    assert read_flags() == expected, setup
assert torch.get_float32_matmul_precision() == "medium"
"""


def test_select_device_skips_or_rejects_gpu_without_kernels(monkeypatch, capsys):
    def raise_kernel_error(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nSearch for more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    assert select_device("auto") == CPU
    assert "no kernel image is available), so the CPU is used" in capsys.readouterr().out
    with pytest.raises(UserError, match="torch cannot run on cuda"):
        select_device("cuda")


def test_handle_command_errors_exits_on_out_of_memory_and_reraises_bugs():
    with pytest.raises(SystemExit, match="error: out of memory"), handle_command_errors():
        raise torch.OutOfMemoryError("CUDA out of memory")
    with pytest.raises(RuntimeError, match="a bug"), handle_command_errors():
        raise RuntimeError("a bug")


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "dense"), ((8, 0), "triton")])
def test_triton_kernel_requires_bfloat16_tensor_cores(capability, expected, monkeypatch):
    monkeypatch.setattr(
        first_layer, "get_gpu_properties", lambda device: GpuProperties(capability=capability)
    )
    monkeypatch.setattr(first_layer, "find_spec", lambda name: True)
    inputs = SimpleNamespace(is_cuda=True, device=CUDA)
    assert first_layer.list_kernels(inputs, 20, 10)[0] == expected


def test_seed_chunk_size_scales_with_gpu_memory(data, monkeypatch):
    examples = ClassificationData(data, CPU)
    blueprint = Blueprint("gelu", ModelParams(width=512), (784,), 10)
    mlp_trainer = trainer.Trainer(blueprint, TrainParams(batch_size=512), examples)
    examples.device = CUDA
    chunk_sizes = {}
    for memory_gib in (2, 4, 80):
        gpu = GpuProperties(memory_bytes=memory_gib * 2**30)
        monkeypatch.setattr(trainer, "get_gpu_properties", lambda device, gpu=gpu: gpu)
        chunk_sizes[memory_gib] = max(map(len, mlp_trainer.split_seeds(range(5000))))
    assert chunk_sizes[4] == pytest.approx(2 * chunk_sizes[2], abs=1)
    # The memory budget is 1.6 GiB on the 4 GiB GPU, and is capped at 8 GiB on the 80 GiB one.
    assert chunk_sizes[80] == pytest.approx(5 * chunk_sizes[4], rel=0.1)


def test_tile_size_limits_bit_flip_count():
    bitflip = DISTORTIONS["bitflip"]
    flip_count = compute_tile_size(CUDA, bitflip, 0.1) * 32 * 0.1
    assert flip_count == pytest.approx(MAX_FLIPS_PER_TILE, abs=4)
    assert compute_tile_size(CUDA, bitflip, 1e-5) == MAX_TILE_ELEMENTS["cuda"]
    assert compute_tile_size(CPU, bitflip, 1) == MAX_TILE_ELEMENTS["cpu"]


@pytest.mark.gpu
def test_trainer_error_suggests_register_buffer_for_tensor_attribute(data):
    blueprint = Blueprint(
        "tests.example_plugins.UnregisteredTensorActivation", ModelParams(), (1, 28, 28), 10
    )
    with pytest.raises(
        UserError, match=r"UnregisteredTensorActivation fails on cuda.*register_buffer"
    ):
        trainer.Trainer(blueprint, TrainParams(), ClassificationData(data, select_device("cuda")))


@pytest.mark.gpu
def test_gpt_gradient_on_gpu_is_deterministic_and_matches_cpu():
    blueprint = Blueprint("gelu", ModelParams(kind="gpt", width=16), (64,), 7)
    # Above 3,072 tokens, the backward pass of an embedding lookup uses atomic additions.
    tokens = torch.arange(64 * 64).view(64, 64) ** 2 % 7

    def compute_gradient(device):
        network = construct_network(blueprint, seed=0).to(device)
        network(tokens.to(device)).square().mean().backward()
        return network.embed.weight.grad.cpu()

    actual = compute_gradient(select_device("cuda"))
    assert actual.equal(compute_gradient(select_device("cuda")))
    torch.testing.assert_close(actual, compute_gradient(CPU), rtol=1e-3, atol=1e-6)


def test_use_device_disables_and_restores_tf32_set_by_either_api():
    subprocess.run([sys.executable, "-c", FLAG_CHECK_SCRIPT], check=True)  # flags are process-wide


@pytest.mark.parametrize("entry_point", ["run", "sweep"])
def test_python_api_restores_torch_flags(entry_point, npz_path, device, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    torch.backends.cuda.enable_mem_efficient_sdp(True)
    settings = {"data.file": npz_path, "activations": ["gelu"], "train": {"seeds": 1, "epochs": 1}}
    grid_arguments = [{"evaluate.masks": [1, 2]}] if entry_point == "sweep" else []
    getattr(actstress, entry_point)(*grid_arguments, settings, tmp_path, device=str(device))
    assert torch.backends.cudnn.benchmark
    assert torch.backends.cuda.mem_efficient_sdp_enabled()


@pytest.mark.gpu
def test_use_device_keeps_or_restores_current_gpu(monkeypatch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    torch.cuda.set_device(1)
    try:
        for name, expected_index in (("cuda", 1), ("cuda:0", 0)):
            with use_device(name):
                assert torch.cuda.current_device() == expected_index
            assert torch.cuda.current_device() == 1
    finally:
        torch.cuda.set_device(0)
