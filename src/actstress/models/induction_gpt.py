"""The language study's GPT, which learns to copy text at a small size."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from actstress.models.blueprint import Blueprint
from actstress.models.gpt import TokenEmbedding
from actstress.models.transformer import Attention, create_blocks

ROTARY_BASE = 10_000

# One layer's [keys, values], each [batch, heads, tokens, head size]. Empty before the first token.
KeyValueCache = list[Tensor]


class InductionAttention(Attention):
    """Causal self-attention, in which half of the heads have rotary position embeddings.

    The other heads have no position information, and attend to each token by the key of the
    preceding token. One of them can therefore act as an induction head, which retrieves what
    followed the current token earlier in the text. That otherwise takes two layers.
    """

    cos: Tensor
    sin: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        (context_size,) = blueprint.inputs
        pair_count = blueprint.model.width // self.head_count // 2
        self.rotary_head_count = (self.head_count + 1) // 2
        frequencies = ROTARY_BASE ** (-torch.arange(pair_count) / pair_count)
        angles = torch.zeros(self.head_count, context_size, pair_count)
        angles[: self.rotary_head_count] = torch.arange(context_size)[:, None] * frequencies
        self.register_buffer("cos", angles.cos().tile(2), persistent=False)
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], -1), persistent=False)

    def compute_attention(
        self, query: Tensor, key: Tensor, value: Tensor, cache: KeyValueCache | None = None
    ) -> Tensor:
        """Attend to the tokens in `cache` too, and append `key` and `value` to it in place."""
        cached_count = cache[0].shape[2] if cache else 0
        query = self._apply_rotary_embedding(query, cached_count)
        key = self._apply_rotary_embedding(key, cached_count)
        if cache:
            key = torch.cat([cache[0], key], 2)
            value = torch.cat([cache[1], value], 2)
        if cache is not None:
            cache[:] = key, value
        shifted_key = functional.pad(key[:, self.rotary_head_count :, :-1], (0, 0, 1, 0))
        key = torch.cat([key[:, : self.rotary_head_count], shifted_key], 1)
        if not cached_count:
            return functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        mask_shape = query.shape[2], key.shape[2]
        causal_mask = query.new_ones(mask_shape, dtype=torch.bool).tril(cached_count)
        return functional.scaled_dot_product_attention(query, key, value, causal_mask)

    def _apply_rotary_embedding(self, x: Tensor, start_position: int) -> Tensor:
        positions = slice(start_position, start_position + x.shape[2])
        return x * self.cos[:, positions] + x.roll(x.shape[3] // 2, 3) * self.sin[:, positions]


class InductionGPT(nn.Module):
    """A causal language model whose `InductionAttention` learns to copy with two small layers."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        width = blueprint.model.width
        self.embed = TokenEmbedding(blueprint.classes, width)
        self.blocks = create_blocks(blueprint, InductionAttention)
        self.norm = blueprint.norm(width)
        self.head = nn.Linear(width, blueprint.classes)

    def forward(self, tokens: Tensor, caches: list[KeyValueCache] | None = None) -> Tensor:
        x = self.embed(tokens)  # [batch, tokens, width]
        for layer_index, block in enumerate(self.blocks):
            x = block(x, caches[layer_index] if caches else None)
        return self.head(self.norm(x))  # [batch, tokens, classes]

    def create_decoder(self) -> Callable[[Tensor, int], Tensor]:
        """Create an incremental decoder with an empty key-value cache.

        Returns:
            A function of the next tokens [batch, tokens] and `position_count`. It returns the
            logits at the last positions: [batch, position_count, classes].
        """
        caches: list[KeyValueCache] = [[] for _ in self.blocks]
        return lambda tokens, position_count: self(tokens, caches)[:, -position_count:]
