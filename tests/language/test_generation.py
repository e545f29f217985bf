"""Tests of text generation and scoring, against uncached forward passes."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from actstress.distortions import sample_masks
from actstress.injection.hooks import ValueSite
from actstress.language import generation
from actstress.language.generation import Decoding, LanguageModel
from actstress.models.blueprint import Blueprint
from actstress.models.build import construct_network
from actstress.models.params import ModelParams

TEXTS = torch.randint(7, (5, 24), generator=torch.Generator().manual_seed(0))


def build_gpt():
    blueprint = Blueprint(
        "gelu", ModelParams(kind="induction_gpt", width=16, depth=2, heads=4), (32,), 7
    )
    network = construct_network(blueprint, seed=0).eval().requires_grad_(False)
    for block in network.blocks:  # so that predictions depend on more than the last token
        block.attention.qkv.weight *= 4
        block.attention.mix.weight *= 4
    return network


def build_constant_model(probabilities):
    """Build a model that predicts `probabilities` at every position."""
    logits = torch.tensor(probabilities).log()

    def decode(tokens, position_count):
        return logits.repeat(len(tokens), position_count, 1)

    return LanguageModel(lambda: decode)


@pytest.mark.parametrize("max_logit_count", [1, 3 * 5 * 7, 10**6])
def test_chunked_losses_match_single_pass(max_logit_count, device, monkeypatch):
    monkeypatch.setattr(generation, "MAX_LOGIT_COUNT", max_logit_count)
    network = build_gpt().to(device)
    texts = TEXTS.to(device)
    expected = F.cross_entropy(network(texts)[:, 3:-1].mT, texts[:, 4:], reduction="none")
    torch.testing.assert_close(
        LanguageModel(network.create_decoder).compute_losses(texts, 4), expected
    )


def test_greedy_generation_matches_uncached_passes(device):
    network = build_gpt().to(device)
    prompts = TEXTS[:, :6].to(device)
    uniforms = torch.zeros(5, 9).to(device)
    actual = LanguageModel(network.create_decoder).generate(prompts, Decoding(), uniforms)
    expected = prompts
    for _ in range(9):
        expected = torch.cat([expected, network(expected)[:, -1:].argmax(2)], 1)
    assert actual.equal(expected[:, 6:])


@pytest.mark.parametrize(
    ("decoding", "expected"),
    [
        (Decoding(temperature=1), [0.15, 0, 0.5, 0.05, 0.3]),
        (Decoding(temperature=0.5), np.array([225, 0, 2500, 25, 900]) / 3650),
        (Decoding(temperature=1, top_p=0.9), np.array([15, 0, 50, 0, 30]) / 95),
        (Decoding(temperature=1, top_p=0.6), np.array([0, 0, 50, 0, 30]) / 80),
    ],
)
def test_sampled_token_frequencies_match_probabilities(decoding, expected):
    model = build_constant_model([0.15, 0, 0.5, 0.05, 0.3])
    uniforms = torch.arange(2000)[:, None] / 2000
    tokens = model.generate(torch.zeros(2000, 2).long(), decoding, uniforms)
    frequencies = tokens.flatten().bincount(minlength=5) / 2000
    assert frequencies.tolist() == pytest.approx(expected, abs=0.001)
    assert (frequencies == 0).tolist() == [probability == 0 for probability in expected]


def test_repetition_penalty_applies_only_to_earlier_tokens():
    model = build_constant_model([0.5, 0.25, 0.25])
    losses = model.compute_losses(torch.tensor([[0, 0, 1, 1]]), 2, repetition_penalty=2)
    assert losses.neg().exp()[0].tolist() == pytest.approx([1 / 3, 1 / 9])


def test_hooks_apply_in_order_and_skip_first_token():
    network = build_gpt()
    site = ValueSite("", network.blocks[0].post_activation)
    hooks = [(site, lambda x: x + 1), (site, lambda x: 3 * x)]
    actual = LanguageModel(network.create_decoder).add_hooks(hooks).compute_losses(TEXTS, 2)
    assert not site.module._forward_hooks
    site.module.register_forward_hook(lambda _, __, x: torch.cat([x[:, :1], 3 * x[:, 1:] + 3], 1))
    expected = F.cross_entropy(network(TEXTS)[:, 1:-1].mT, TEXTS[:, 2:], reduction="none")
    torch.testing.assert_close(actual, expected)


def test_spike_hooks_apply_spike_mask_with_separate_unit_per_text(device):
    sites = [ValueSite(name, None) for name in "ab"]
    ones = torch.ones(40, 3, 10, device=device)
    (_, first_hook), (_, second_hook) = generation.create_spike_hooks(sites, 0.7, seed=1)
    mask = sample_masks("spike", 0.7, 10, 1, 0)[0]
    expected = np.tile(np.sort(mask), (40, 3, 1))
    assert first_hook(ones).sort().values.cpu().numpy() == pytest.approx(expected)

    dominant_units = first_hook(ones).argmax(2)
    assert (dominant_units == dominant_units[:, :1]).all()
    assert len(dominant_units.unique()) > 5
    assert not second_hook(ones).argmax(2).equal(dominant_units)
    (_, lower_level_hook), _ = generation.create_spike_hooks(sites, 0.3, seed=1)
    assert lower_level_hook(ones).argmax(2).equal(dominant_units)

    shares = generation.compute_top_unit_share(first_hook(ones))
    assert shares.flatten().tolist() == pytest.approx([70] * 120)
    (_, gated_hook), _ = generation.create_spike_hooks(sites, 0.7, seed=1, unit_count=10)
    assert gated_hook(ones.tile(2)).equal(first_hook(ones).tile(2))


def test_compute_repetition_returns_seq_rep_n():
    texts = torch.tensor([[1, 2, 1, 2, 1, 2, 1], [1, 2, 3, 4, 5, 6, 7], [1] * 7])
    assert generation.compute_repetition(texts, 4).tolist() == [50, 0, 75]


def test_copy_probabilities_exclude_first_token_of_phrase():
    network = build_gpt()
    prefixes = TEXTS[:, :2]
    phrases = TEXTS[:, 2:5]
    model = LanguageModel(network.create_decoder)
    actual = generation.compute_copy_probabilities(model, prefixes, phrases)
    context = torch.cat([prefixes, phrases, phrases, phrases[:, :2]], 1)
    probabilities = network(context)[:, -2:].softmax(2).gather(2, phrases[:, 1:, None])
    torch.testing.assert_close(actual[:, 2], 100 * probabilities.mean((1, 2)))
