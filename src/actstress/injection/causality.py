"""Testing whether a language model is causal: no logit depends on a later token."""

from collections.abc import Callable

import torch
from torch import Tensor

from actstress.support.errors import UserError


def is_causal(
    predict: Callable[[Tensor], Tensor], tokens: Tensor, clean_logits: Tensor, token_mask: Tensor
) -> bool:
    """Change the longest sequence's last token, and test that no earlier logit changes.

    Args:
        predict: Maps tokens [examples, positions] to logits [examples, positions, classes].
        tokens: The original tokens.
        clean_logits: The result of `predict(tokens)`.
        token_mask: True where a token is not padding, [examples, positions].

    Raises:
        UserError: If the logits of another sequence change.
    """
    row_index = int(token_mask.sum(1).argmax())
    position = int(token_mask[row_index].cumsum(0).argmax())
    last_token = tokens[row_index, position]
    other_tokens = tokens[token_mask & (tokens != last_token)]
    fallback_token = int(last_token == 0)
    changed_tokens = tokens.clone()
    changed_tokens[row_index, position] = other_tokens[0] if len(other_tokens) else fallback_token

    logit_changes = (predict(changed_tokens) - clean_logits).nan_to_num(0)
    max_changes = logit_changes.abs().amax(-1) * token_mask  # [examples, positions]
    relative_tolerance = min(100 * torch.finfo(clean_logits.dtype).eps, 0.05)
    tolerance = max_changes[row_index, position] * relative_tolerance
    max_changes[row_index, position] = 0
    if (max_changes[torch.arange(len(max_changes)) != row_index] > tolerance).any():
        raise UserError(
            f"a token in row {row_index} changed the logits of other rows; expected independent "
            "sequences, so pass a function as `metric`"
        )
    return not (max_changes > tolerance).any()
