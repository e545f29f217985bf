"""An ordinary pre-norm GPT, with learned position embeddings."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from actstress.models.blueprint import Blueprint
from actstress.models.transformer import POSITION_INIT_STD, Attention, create_blocks


class GPT(nn.Module):
    """Maps tokens [batch, tokens] to the logits of each next token, [batch, tokens, classes]."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        (context_size,) = blueprint.inputs
        width = blueprint.model.width
        self.embed = TokenEmbedding(blueprint.classes, width)
        self.position = nn.Parameter(torch.empty(context_size, width))
        nn.init.normal_(self.position, std=POSITION_INIT_STD)
        self.blocks = create_blocks(blueprint, CausalAttention, has_fixed_size=True)
        self.norm = blueprint.norm(width)
        self.head = nn.Linear(width, blueprint.classes)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens) + self.position[: tokens.shape[1]]  # [batch, tokens, width]
        return self.head(self.norm(self.blocks(x)))


class CausalAttention(Attention):
    """Self-attention in which each token attends to itself and to earlier tokens."""

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


class TokenEmbedding(nn.Embedding):
    """An embedding whose gradient is deterministic on CUDA too."""

    def forward(self, tokens: Tensor) -> Tensor:
        if not (tokens.is_cuda and self.training):
            return super().forward(tokens)
        # On CUDA, a lookup's gradient is nondeterministic and a one-hot product's is deterministic.
        token_ids = torch.arange(self.num_embeddings, device=tokens.device)
        return (tokens[..., None] == token_ids).float() @ self.weight
