"""Determining which positions of a site's value are padding."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

IGNORE_INDEX = -100  # the target that torch and Transformers do not score
# Transformers' module names. Cross-attention keys and values are in the decoder, but have the
# encoder's positions.
DECODER_PATTERN = re.compile(r"decoder|lm_head")
CROSS_ATTENTION_PATTERN = re.compile(r"(EncDecAttention|encoder_attn|crossattention\.self)\.[kv]")


def get_token_masks(inputs: Any, is_encoder_decoder: bool) -> list[Tensor]:
    """Return a batch's token masks, which are true where a token is not padding.

    Args:
        inputs: The model's arguments by name. Anything but a mapping has no token masks.
        is_encoder_decoder: Whether to append the decoder's mask.

    Returns:
        Masks of shape [examples, tokens], or an empty list if the batch has no padding.
    """
    if not isinstance(inputs, Mapping):
        return []
    tokens = inputs.get("input_ids")
    input_mask = inputs.get("attention_mask")
    if input_mask is None and inputs.get("src_key_padding_mask") is not None:
        input_mask = inputs["src_key_padding_mask"] == 0
    if tokens is not None:
        if input_mask is None:
            input_mask = torch.ones_like(tokens)
        else:  # with a key-value cache, the mask also covers earlier tokens
            input_mask = input_mask[..., -tokens.shape[-1] :]
    candidates = [input_mask]
    if is_encoder_decoder:
        decoder_mask = inputs.get("decoder_attention_mask")
        targets = inputs.get("labels", inputs.get("decoder_input_ids"))
        if decoder_mask is None and targets is not None:
            decoder_mask = targets != IGNORE_INDEX
        candidates.append(decoder_mask)
    token_masks = [
        candidate.bool()
        for candidate in candidates
        if isinstance(candidate, Tensor) and candidate.dim() == 2
    ]
    return [] if all(token_mask.all() for token_mask in token_masks) else token_masks


def get_position_mask(
    site_name: str, shape: Sequence[int], token_masks: list[Tensor]
) -> Tensor | None:
    """Broadcast one of `token_masks` to a site's value of `shape` [..., units].

    Returns:
        A boolean [...] that is true where a position is not padding, or None if no mask matches.
    """
    position_shape = tuple(shape[:-1])
    is_decoder = DECODER_PATTERN.search(site_name) and not CROSS_ATTENTION_PATTERN.search(site_name)
    # The encoder's and the decoder's masks may both match, so the site's own is tried first.
    for token_mask in token_masks[::-1] if is_decoder else token_masks:
        if (aligned_mask := _align_token_mask(token_mask, position_shape)) is not None:
            return aligned_mask.expand(position_shape)
    return None


def count_unpadded_elements(
    site_name: str, shape: Sequence[int], example_count: int, token_masks: list[Tensor]
) -> Tensor:
    """Count the non-padding elements in a value of `shape` [..., units], as [examples]."""
    position_mask = get_position_mask(site_name, shape, token_masks)
    if position_mask is None:
        return torch.full((example_count,), prod(shape) // example_count)
    return position_mask.reshape(example_count, -1).sum(1).cpu() * shape[-1]


def _align_token_mask(token_mask: Tensor, position_shape: tuple[int, ...]) -> Tensor | None:
    """Reshape `token_mask` to broadcast to `position_shape`, or return None if no axes match."""
    example_count, token_count = token_mask.shape
    if position_shape[:2] == (example_count, token_count):
        aligned_mask = token_mask
    elif position_shape[:3:2] == (example_count, token_count):  # [examples, heads, tokens]
        aligned_mask = token_mask[:, None]
    elif position_shape[:2] == (token_count, example_count):
        aligned_mask = token_mask.T
    elif position_shape == (example_count * token_count,):
        aligned_mask = token_mask.flatten()
    else:
        return None
    trailing_sizes = [1] * (len(position_shape) - aligned_mask.dim())
    return aligned_mask.reshape(*aligned_mask.shape, *trailing_sizes)
