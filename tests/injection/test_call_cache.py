"""Tests of `CallCache`: which calls it skips, and that outputs stay exact."""

import pytest
import torch
from torch import nn

from actstress.injection.hooks import ValueSite, WeightSite
from actstress.injection.model import wrap_model


class CountingLinear(nn.Linear):
    call_count = 0

    def forward(self, x):
        CountingLinear.call_count += 1
        return super().forward(x)


class RandomShift(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


class UntrackedDoubling(nn.Module):
    def forward(self, x):
        x.data.mul_(2)  # increments no version counter
        return x


def run_faulty_pass(model, inputs, site, hook=None, row_tolerance=0):
    """Return a pass's outputs with and without the cache, and its `CountingLinear` calls."""
    with wrap_model(model) as wrapped, wrapped.prepare_passes(inputs) as passes:
        cache = wrapped.call_cache
        cache.enable_if_exact(passes.run_pass)
        assert cache.is_enabled
        with cache.record():
            passes.run_pass()
            if hook:
                site.register_hook(hook)
            else:
                site.weight.add_(1)
            CountingLinear.call_count = 0
            with cache.reuse([site], row_tolerance):
                actual = passes.run_pass()[0]
            call_count = CountingLinear.call_count
        return actual, passes.run_pass()[0], call_count


@pytest.mark.parametrize(("hook", "expected_count"), [(lambda x: x + 1, 1), (torch.clone, 0)])
def test_cache_skips_calls_before_fault_and_after_ineffective_fault(hook, expected_count):
    layers = [[CountingLinear(4, 4), nn.ReLU(inplace=True)] for _ in range(3)]
    model = nn.Sequential(*(nn.Sequential(*pair) for pair in layers))
    site = ValueSite("1.1", model[1][1])
    actual, expected, call_count = run_faulty_pass(model, torch.randn(5, 4), site, hook)
    assert torch.equal(actual, expected)
    assert call_count == expected_count


def test_cache_reruns_every_owner_of_tied_weight():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    model[0].weight = model[2].weight
    site = WeightSite("2:weight", model[2])
    actual, expected, _ = run_faulty_pass(model, torch.randn(5, 4), site)
    assert torch.equal(actual, expected)


def test_cache_reruns_module_whose_argument_is_view_of_faulty_weight():
    class Model(nn.Sequential):
        def forward(self, x):
            return x + self[1](self[0].weight[:2])

    model = Model(nn.Embedding(5, 4), nn.Linear(4, 4))
    site = WeightSite("0:weight", model[0])
    actual, expected, _ = run_faulty_pass(model, torch.randn(2, 4), site)
    assert torch.equal(actual, expected)


def test_cache_recomputes_only_changed_rows_of_large_layer(monkeypatch):
    model = nn.Sequential(nn.Linear(4, 512), nn.Linear(512, 512))
    input_shapes = []
    linear = nn.functional.linear

    def record_shape(inputs, *parameters):
        input_shapes.append(inputs.shape)
        return linear(inputs, *parameters)

    monkeypatch.setattr(nn.functional, "linear", record_shape)
    shift = (torch.arange(6) >= 4).float()[:, None]
    site = ValueSite("0", model[0])
    actual, expected, _ = run_faulty_pass(model, torch.randn(1, 6, 4), site, shift.add)
    torch.testing.assert_close(actual, expected)
    assert input_shapes[-3] == (2, 512)


@pytest.mark.parametrize(
    ("factor", "row_tolerance", "is_ignored"),
    [(1.001, 0.01, True), (1.1, 0.01, False), (torch.nan, 0.01, False), (1 + 2**-20, 0, False)],
)
def test_cache_ignores_row_change_only_within_tolerance(factor, row_tolerance, is_ignored):
    model = nn.Sequential(nn.Linear(4, 512), nn.Linear(512, 512))
    inputs = torch.randn(3, 4)
    clean_outputs = model(inputs)
    site = ValueSite("0", model[0])
    actual, _, _ = run_faulty_pass(model, inputs, site, lambda x: x * factor, row_tolerance)
    assert torch.equal(actual, clean_outputs) == is_ignored


@pytest.mark.parametrize("module", [RandomShift(), UntrackedDoubling()])
def test_cache_stays_disabled_for_random_model_or_untracked_write(module):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), module, nn.Linear(4, 4))
    with wrap_model(model) as wrapped, wrapped.prepare_passes(torch.randn(2, 4)) as passes:
        wrapped.call_cache.enable_if_exact(passes.run_pass)
    assert not wrapped.call_cache.is_enabled


@pytest.mark.parametrize("source", ["hook", "closure"])
def test_cache_stays_disabled_if_module_reads_tensor_that_is_not_its_argument(source):
    encoder = nn.Linear(4, 4)
    tensors = {"closure": encoder.weight}
    encoder.register_forward_hook(lambda _, __, output: tensors.update(hook=output))

    class Decoder(nn.Module):
        def forward(self, x):
            return x @ tensors[source]

    class Model(nn.ModuleList):
        def forward(self, x):
            return self[0](x) + self[1](x)

    model = Model([encoder, Decoder()])
    with wrap_model(model) as wrapped, wrapped.prepare_passes(torch.eye(4)) as passes:
        wrapped.call_cache.enable_if_exact(passes.run_pass)
        assert not wrapped.call_cache.is_enabled
