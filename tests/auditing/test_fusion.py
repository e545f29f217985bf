"""Tests of `ConvolutionFuser`: which norms it folds, and that outputs keep their values."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

from actstress.auditing.fusion import ConvolutionFuser
from actstress.injection.batches import Batch
from actstress.injection.hooks import ValueSite
from actstress.injection.model import wrap_model
from actstress.injection.scoring import Scorer
from actstress.injection.weights import overwrite_weight
from actstress.support.tensors import OperationTracer


class TwoNormModel(nn.Module):
    """The output of `second` is also read beside its norm, so only `first` can be fused."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Conv2d(3, 96, 3, 2, 1), nn.Conv2d(96, 96, 3)
        self.first_norm, self.second_norm = nn.BatchNorm2d(96), nn.BatchNorm2d(96)
        for norm in (self.first_norm, self.second_norm):
            for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
                tensor.data.uniform_(0.5, 2)

    def forward(self, x):
        x = self.second(self.first_norm(self.first(x)).relu_())
        return (self.second_norm(x) + x).flatten(1)


def run_traced(model, inputs):
    """Return the outputs, and the number of batch norms that ran."""
    operations = []
    with OperationTracer(lambda name, *_: operations.append(name)):
        return model(inputs), operations.count("batch_norm")


@pytest.mark.parametrize("is_packed", [False, True])
def test_fused_model_matches_original_before_and_after_weight_fault(is_packed):
    model, inputs = TwoNormModel(), torch.randn(2, 3, 6, 6)
    with wrap_model(model) as wrapped_model:
        expected_clean = model(inputs)
        fuser = ConvolutionFuser(Scorer(wrapped_model, "auto", None), Batch(inputs, None))
        with fuser.fuse_layers([]), fuser.pack_kernels() if is_packed else nullcontext():
            actual_clean, norm_count = run_traced(model, inputs)
            overwrite_weight(model.first.weight.data[0, 0], torch.full((3, 3), 9.0))
            actual_faulty = model(inputs)
        expected_faulty, restored_norm_count = run_traced(model, inputs)
    assert (norm_count, restored_norm_count) == (1, 2)
    torch.testing.assert_close(actual_clean, expected_clean, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(actual_faulty, expected_faulty, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("site_name", "expected"), [("first", 2), ("first:input", 1)])
def test_fuse_skips_convolution_whose_output_is_a_site(site_name, expected):
    model, inputs = TwoNormModel(), torch.randn(2, 3, 6, 6)
    with wrap_model(model) as wrapped_model:
        fuser = ConvolutionFuser(Scorer(wrapped_model, "auto", None), Batch(inputs, None))
        with fuser.fuse_layers([ValueSite(site_name, model.first)]):
            assert run_traced(model, inputs)[1] == expected


def test_gradient_pass_applies_norm_once_if_convolution_runs_without_gradients():
    class FrozenStem(TwoNormModel):
        def forward(self, x):
            with torch.no_grad():
                x = self.first(x)
            return self.second(self.first_norm(x)).flatten(1)

    model, inputs = FrozenStem(), torch.randn(2, 3, 6, 6)
    with wrap_model(model) as wrapped_model:
        expected = model(inputs)
        fuser = ConvolutionFuser(Scorer(wrapped_model, "auto", None), Batch(inputs, None))
        with fuser.fuse_layers([]), torch.enable_grad():
            actual = model(inputs)
    torch.testing.assert_close(actual, expected)
