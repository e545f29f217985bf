"""The CPU's replacement forward functions, against torch's own layers."""

import gc
import weakref
from copy import deepcopy

import pytest
import torch
from torch import nn

from actstress.training.cpu_layers import optimize_cpu_layers

MEMORY_FORMATS = [torch.contiguous_format, torch.channels_last]


def run_layer(layer, inputs):
    """Return the output, and the gradients of a random projection of it."""
    inputs = inputs.clone().requires_grad_()
    output = layer(inputs)
    projection = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, torch.autograd.grad(output, [inputs, *layer.parameters()], projection)


def assert_matches_original(layer, input_shape, memory_format):
    layer.to(memory_format=memory_format)
    inputs = torch.randn(input_shape).to(memory_format=memory_format)
    optimized_layer = deepcopy(layer)
    optimize_cpu_layers(optimized_layer)
    actual, expected = run_layer(optimized_layer, inputs), run_layer(layer, inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(optimized_layer.state_dict(), layer.state_dict())
    assert actual[0].is_contiguous(memory_format=memory_format)  # a model may call `view` on it


@pytest.mark.parametrize("memory_format", MEMORY_FORMATS)
@pytest.mark.parametrize("image_size", [(1, 1), (2, 2), (1, 3), (3, 3)])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": 1, "bias": False},
        {"kernel_size": 3, "padding": 1, "stride": 2},
        {"kernel_size": (3, 5), "padding": "same"},
        {"kernel_size": 3, "padding": (3, 2), "dilation": 2},
        {"kernel_size": 3, "padding": 1, "groups": 2},
        {"kernel_size": 3, "padding": 1, "padding_mode": "replicate"},
        {"kernel_size": 1},
    ],
)
def test_convolution_matches_torch(options, image_size, memory_format):
    assert_matches_original(nn.Conv2d(4, 6, **options), (5, 4, *image_size), memory_format)


@pytest.mark.parametrize("memory_format", MEMORY_FORMATS)
@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize("layer", [nn.GELU(), nn.GELU("tanh"), nn.BatchNorm2d(4)], ids=str)
def test_gelu_and_batch_norm_match_torch(layer, thread_count, memory_format, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    assert_matches_original(deepcopy(layer), (5, 4, 3, 2), memory_format)


@pytest.mark.parametrize("layer", [nn.Conv2d(4, 6, 3, padding=1), nn.BatchNorm2d(4)], ids=str)
def test_cropped_input_gives_contiguous_output(layer, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    optimize_cpu_layers(layer)
    assert layer(torch.randn(5, 4, 3, 3)[:, :, 1:, 1:]).is_contiguous()


def test_optimized_layer_is_freed_without_garbage_collection():
    layer = nn.Conv2d(4, 6, 3)
    optimize_cpu_layers(layer)
    reference = weakref.ref(layer)
    gc.disable()
    try:
        del layer
        assert reference() is None
    finally:
        gc.enable()


def test_subclass_and_instance_keep_their_forward():
    class Doubled(nn.GELU):
        def forward(self, x):
            return 2 * x

    patched_layer = nn.GELU()
    patched_layer.forward = torch.neg
    network = nn.Sequential(Doubled(), patched_layer)
    optimize_cpu_layers(network)
    assert network(torch.ones(1)) == -2
