"""Benchmark of `actstress.stress` against a plain hook loop and against MRFI."""

import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchvision.models import resnet18
from transformers import GPT2Config, GPT2LMHeadModel

import actstress
from actstress.distortions import sample_masks

NOISE_LEVELS = (0, 0.5, 1)
BIT_FLIP_PROBABILITIES = (0, 1e-6, 1e-5)
DRAW_COUNT = 12
MIN_TIMED_SECONDS = 1
# The schemes that plain torch can express, as `distortions`. `SCHEME_HOOKS` has their peers.
SCHEME_DISTORTIONS = {
    scheme: {"function": "quantize", "scheme": scheme, "levels": [8]}
    for scheme in ("dynamic", "fp8", "mx")
}

MaskShapes = dict[str, tuple[int, ...]]  # the shape of a mask that broadcasts at each site


class Workload(NamedTuple):
    """A model and the batch that it is scored on."""

    model: nn.Module
    inputs: Tensor
    targets: Tensor

    def compute_loss(self, outputs: Any) -> float:
        """Return the mean loss. Accuracy is computed too, so that a peer does `stress`'s work."""
        logits = outputs
        labels = self.targets
        if hasattr(outputs, "logits"):
            logits = outputs.logits[:, :-1].flatten(0, 1)
            labels = labels[:, 1:].flatten()
        (logits.argmax(1) == labels).float().mean().item()
        return cross_entropy(logits, labels).item()


def measure_stress(device: torch.device) -> list[dict[str, Any]]:
    """Time `stress` and its peers, and check that the hook loop gives the same losses."""
    workloads = _create_workloads(device)
    for workload in workloads.values():
        workload.compute_loss(workload.model.eval()(workload.inputs))  # warm-up
    resnet = workloads["ResNet-18"]
    convolution_shapes: MaskShapes = {
        name: (module.out_channels, 1, 1)
        for name, module in resnet.model.named_modules()
        if isinstance(module, nn.Conv2d)
    }
    feed_forward_shapes = {f"transformer.h.{layer}.mlp.act": (3072,) for layer in range(12)}
    cases: list[tuple[str, str, Any]] = [
        ("Tiny MLP", "first layer", {"0": (10,)}),
        ("The article's", "first layer", {"0": (10,)}),
        ("ResNet-18", "first convolution", {"conv1": convolution_shapes["conv1"]}),
        ("ResNet-18", "all 20 convolutions", convolution_shapes),
        ("GPT-2", "first feed-forward layer", {"transformer.h.0.mlp.act": (3072,)}),
        ("GPT-2", "all 12 feed-forward layers", feed_forward_shapes),
    ]
    rows = []
    for model_name, sites_label, mask_shapes in cases:
        workload = workloads[model_name]
        peer_seconds, expected = time_function(partial(_run_hook_loop, workload, mask_shapes))
        stress_seconds, actual = time_function(
            partial(_run_stress, workload, list(mask_shapes), {"noise": NOISE_LEVELS})
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
        rows.append(_build_row(model_name, sites_label, "hook loop", peer_seconds, stress_seconds))
    gpt2, sites = workloads["GPT-2"], list(feed_forward_shapes)
    peer_seconds, expected = time_function(partial(_run_scheme_hook_loop, gpt2, sites))
    stress_seconds, actual = time_function(partial(_run_stress, gpt2, sites, SCHEME_DISTORTIONS))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    sites_label = "all 12 feed-forward layers, int8 per token, FP8 and MXFP8"
    rows.append(_build_row("GPT-2", sites_label, "hook loop", peer_seconds, stress_seconds))
    if find_spec("mrfi"):
        sites = list(convolution_shapes)
        peer_seconds, _ = time_function(partial(_run_mrfi_loop, resnet, sites))
        stress_seconds, _ = time_function(
            partial(_run_stress, resnet, sites, {"bitflip": BIT_FLIP_PROBABILITIES})
        )
        sites_label = "all 20 convolutions, bit flips"
        rows.append(_build_row("ResNet-18", sites_label, "MRFI", peer_seconds, stress_seconds))
    return rows


def time_function(
    function: Callable[[], Any], min_seconds: float = MIN_TIMED_SECONDS
) -> tuple[float, Any]:
    """Call `function` until `min_seconds` pass. Return the median seconds and the last result."""
    durations: list[float] = []
    while sum(durations) < min_seconds:
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations)), result


def _quantize_int8_per_token(value: Tensor, axis: int) -> Tensor:
    scales = (value.abs().amax(axis, keepdim=True) / 127.5).clamp(min=torch.finfo().eps)
    return (value * scales.reciprocal()).round().clamp(-128, 127) * scales


def _quantize_fp8(value: Tensor, axis: int) -> Tensor:
    return _round_to_e4m3(value, value.abs().amax(axis, keepdim=True) / 448)


def _quantize_mxfp8(value: Tensor, axis: int) -> Tensor:
    blocks = value.unflatten(axis, (-1, 32))
    scales = (blocks.abs().amax(axis + 1, keepdim=True).log2().floor() - 8).exp2()
    return _round_to_e4m3(blocks, scales).view_as(value)


def _round_to_e4m3(value: Tensor, scales: Tensor) -> Tensor:
    scales = scales.clamp(min=torch.finfo().tiny)
    return (value / scales).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scales


# Each maps a value and its non-negative unit axis to the quantized value.
SCHEME_HOOKS = (_quantize_int8_per_token, _quantize_fp8, _quantize_mxfp8)


def _create_workloads(device: torch.device) -> dict[str, Workload]:
    torch.manual_seed(0)
    batch_factor = 1 if device.type == "cpu" else 16
    tokens = torch.randint(50257, (batch_factor, 48))
    images = torch.randn(2 * batch_factor, 3, 224, 224)
    image_labels = torch.randint(1000, (2 * batch_factor,))
    cpu_workloads = {
        "Tiny MLP": _create_mlp_workload(input_count=10, example_count=32),
        "The article's": _create_mlp_workload(input_count=784, example_count=10_000),
        "ResNet-18": Workload(resnet18(), images, image_labels),
        "GPT-2": Workload(GPT2LMHeadModel(GPT2Config(use_cache=False)), tokens, tokens),
    }
    return {
        name: Workload(model.to(device), inputs.to(device), targets.to(device))
        for name, (model, inputs, targets) in cpu_workloads.items()
    }


def _create_mlp_workload(input_count: int, example_count: int) -> Workload:
    model = nn.Sequential(
        nn.Linear(input_count, 10), nn.LayerNorm(10), nn.GELU(), nn.Linear(10, 10)
    )
    inputs = torch.randn(example_count, input_count)
    return Workload(model, inputs, torch.randint(10, (example_count,)))


@torch.no_grad()
def _run_hook_loop(workload: Workload, mask_shapes: MaskShapes) -> list[float]:
    """Return the loss for each site, level and draw. Like `stress`, score the clean model once."""
    clean_loss = workload.compute_loss(workload.model(workload.inputs))
    losses = []
    for site, shape in mask_shapes.items():
        module = workload.model.get_submodule(site)
        losses.append(clean_loss)
        for level in NOISE_LEVELS[1:]:
            masks = torch.from_numpy(sample_masks("noise", level, shape[0], DRAW_COUNT, 0))
            for mask in masks.float().to(workload.inputs.device).view(-1, *shape):
                with module.register_forward_hook(lambda _, __, output, mask=mask: output * mask):
                    losses.append(workload.compute_loss(workload.model(workload.inputs)))
    return losses


@torch.no_grad()
def _run_scheme_hook_loop(workload: Workload, sites: list[str]) -> list[float]:
    """Return the loss for each of `SCHEME_HOOKS` at each site of [examples, tokens, units]."""
    losses = []
    for quantize, site in product(SCHEME_HOOKS, sites):
        module = workload.model.get_submodule(site)
        with module.register_forward_hook(lambda _, __, output, hook=quantize: hook(output, 2)):
            losses.append(workload.compute_loss(workload.model(workload.inputs)))
    return losses


@torch.no_grad()
def _run_mrfi_loop(workload: Workload, sites: list[str]) -> None:
    """Enable one layer's injector at a time, as MRFI's layer-wise examples do."""
    from mrfi import MRFI, EasyConfig

    injector_config = {
        "type": "activation_out",
        "enabled": False,
        "module_type": ["Conv2d"],
        "selector": {"method": "RandomPositionByRate", "rate": 0},
        "error_mode": {"method": "FloatRandomBitFlip", "floattype": "float32"},
    }
    mrfi_model = MRFI(deepcopy(workload.model), EasyConfig({"faultinject": [injector_config]}))
    workload.compute_loss(mrfi_model(workload.inputs))
    for site in sites:
        site_config = mrfi_model.model.get_submodule(site).FI_config.activation_out[0]
        site_config.enabled = True
        for probability in BIT_FLIP_PROBABILITIES[1:]:
            site_config.selector.args.rate = 32 * probability  # MRFI's rate is per value, not bit
            for _ in range(DRAW_COUNT):
                workload.compute_loss(mrfi_model(workload.inputs))
        site_config.enabled = False


def _run_stress(workload: Workload, sites: list[str], distortions: dict[str, Any]) -> list[float]:
    data = [(workload.inputs, workload.targets)]
    return actstress.stress(workload.model, data, sites, distortions, DRAW_COUNT)["loss"].tolist()


def _build_row(
    model_name: str, sites_label: str, peer_name: str, peer_seconds: float, stress_seconds: float
) -> dict[str, Any]:
    return {
        "Model": model_name,
        "Sites": sites_label,
        "Peer": peer_name,
        "Peer (s)": peer_seconds,
        "stress (s)": stress_seconds,
        "Speed-up": peer_seconds / stress_seconds,
    }
