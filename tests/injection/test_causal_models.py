"""`stress` on causal language models: next-token targets, padding and key-value caches."""

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import actstress
from actstress.support.errors import UserError

SITE = "transformer.h.1.mlp.act"


@pytest.fixture
def gpt():
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=30,
        n_positions=32,
        n_embd=16,
        n_layer=2,
        n_head=2,
        bos_token_id=0,
        eos_token_id=None,
        initializer_range=0.3,
    )
    return GPT2LMHeadModel(config).eval()


@pytest.fixture
def tokens():
    return torch.randint(1, 30, (2, 9), generator=torch.Generator().manual_seed(0))


def compute_scores(model, data, site=SITE, **options):
    """Return the last metric (by default the loss): clean, then under three spike masks."""
    scores = actstress.stress(model, data, site, {"spike": [0, 0.9]}, masks=3, **options)
    return scores.iloc[:, -1].tolist()


@pytest.mark.parametrize("site", [SITE, "transformer.h.0.attn", "lm_head:input"])
def test_stress_accepts_input_tokens_or_next_tokens_as_targets(site, gpt, tokens):
    losses = compute_scores(gpt, [(tokens, tokens)], site)
    assert losses[0] == pytest.approx(gpt(tokens, labels=tokens).loss.item())
    assert len(set(losses)) == 4
    assert compute_scores(gpt, [(tokens[:, :-1], tokens[:, 1:])], site) == pytest.approx(losses)


def test_sites_infers_axis_when_token_count_equals_width(gpt):
    table = actstress.sites(gpt, torch.ones(1, 16, dtype=torch.long)).set_index("site")
    assert table.loc[SITE, ["axis", "width"]].tolist() == [-1, 64]


def test_stress_rejects_unrelated_targets(gpt, tokens):
    with pytest.raises(UserError, match="neither the input tokens nor the next"):
        compute_scores(gpt, [(tokens, tokens.flip(1))])


@pytest.mark.parametrize("padding", [slice(5, None), slice(0, 4)], ids=["right", "left"])
def test_stress_does_not_score_padding(padding, gpt, tokens):
    token_mask = torch.ones_like(tokens)
    token_mask[1, padding] = 0
    inputs = {
        "input_ids": tokens * token_mask,
        "attention_mask": token_mask,
        "position_ids": (token_mask.cumsum(1) - 1).clamp(min=0),
    }
    unpadded_rows = [
        row[row_mask.bool()][None] for row, row_mask in zip(tokens, token_mask, strict=True)
    ]
    expected = compute_scores(gpt, [(row, row) for row in unpadded_rows])
    actual = compute_scores(gpt, [(inputs, tokens * token_mask)])
    assert actual == pytest.approx(expected, rel=1e-5)


def test_generation_scores_are_independent_of_key_value_cache(gpt, tokens):
    def score_generation(use_cache):
        def generate_tokens(model, prompts):
            return model.generate(prompts, max_new_tokens=8, do_sample=True, use_cache=use_cache)

        return compute_scores(
            gpt, [(tokens, None)], forward=generate_tokens, metric=lambda outputs, _: outputs
        )

    assert score_generation(use_cache=True) == score_generation(use_cache=False)
    assert len(set(score_generation(use_cache=True))) > 1


def test_stress_does_not_extend_key_value_cache_in_inputs(gpt, tokens):
    with torch.no_grad():
        cache = gpt(tokens[:, :4]).past_key_values
    data = [({"input_ids": tokens[:, 4:], "past_key_values": cache}, tokens[:, 4:])]
    labels = tokens.where(torch.arange(9) > 4, -100)
    expected = compute_scores(gpt, [(tokens, labels)])
    assert compute_scores(gpt, data) == pytest.approx(expected, rel=1e-5)
    assert cache.get_seq_length() == 4


def test_stress_scores_last_target_of_short_row_when_targets_mark_padding(gpt, tokens):
    token_mask = torch.arange(8) < torch.tensor([[8], [3]])
    inputs = {"input_ids": tokens[:, :-1] * token_mask, "attention_mask": token_mask.long()}
    unpadded_batches = [(tokens[:1, :8], tokens[:1, 1:]), (tokens[1:, :3], tokens[1:, 1:4])]
    actual = compute_scores(gpt, [(inputs, tokens[:, 1:].where(token_mask, -100))])
    assert actual == pytest.approx(compute_scores(gpt, unpadded_batches), rel=1e-5)
