"""Loading and wrapping a Transformers model, and splitting a text into token windows for it."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D
from transformers.utils import cached_file

from actstress.language.generation import Decoder, LanguageModel
from actstress.support.errors import UserError
from actstress.support.torch_internals import apply_onednn_linear, has_onednn_linear

MIN_WINDOW_TOKENS = 16
MAX_WINDOW_TOKENS = 128
MIN_WINDOW_COUNT = 8  # windows are the sampling units, so a small token budget shortens them
CLEAN_TO_INJECTED_RATIO = 8  # clean windows per window under fault injection
TOKENIZER_PROBE_TEXT = "a b"
CACHE_TOLERANCE_NATS = 0.005  # rounding error is well below this


def load_model(model_name: str, device: torch.device) -> tuple[Any, Any]:
    """Load a causal language model in float32 and eval mode, without running repository code.

    Args:
        model_name: A hub name or a local directory.
        device: The device to which the model is moved.

    Returns:
        The model and its tokenizer.

    Raises:
        UserError: If loading fails, weights are missing, or the tokenizer does not fit the model.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, loading_info = transformers.AutoModelForCausalLM.from_pretrained(
            model_name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, trust_remote_code=False)
    except Exception as error:  # the hub, file formats and tokenizers raise unrelated types
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"cannot load model {model_name!r}: {cause} Pass the hub name or directory of a "
            "causal language model that needs no custom code"
        ) from None
    if missing_keys := loading_info["missing_keys"]:
        raise UserError(
            f"model {model_name!r} lacks the weight {min(missing_keys)}; pass a complete causal "
            "language model"
        )
    probe_tokens = tokenizer(TOKENIZER_PROBE_TEXT, add_special_tokens=False)["input_ids"]
    embedding_count = _get_embedding_count(model)
    if not probe_tokens or tokenizer.vocab_size > embedding_count:
        raise UserError(
            f"model {model_name!r} has no matching tokenizer: it has {tokenizer.vocab_size:,} "
            f"tokens and encodes {TOKENIZER_PROBE_TEXT!r} as {probe_tokens}; expected at most "
            f"{embedding_count:,} tokens and a non-empty encoding. Save the model's tokenizer in "
            "its directory"
        )
    model.config.use_cache = False
    return model.to(device).eval(), tokenizer


def create_audit_windows(
    text: str, text_path: Path, model: Any, tokenizer: Any, token_count: int
) -> Tensor:
    """Return an even number of token windows [windows, length], evenly spaced over `text`.

    Each half of them holds about `CLEAN_TO_INJECTED_RATIO` times `token_count` tokens, or fewer
    if the text is too short. `text_path` names the text in error messages.
    """
    tokens = tokenize_text(text, text_path, tokenizer, MIN_WINDOW_TOKENS)
    prefix_length = len(_get_special_prefix(tokenizer))
    max_length = min(MAX_WINDOW_TOKENS, get_max_length(model))
    token_budget = min(token_count, len(tokens) // 2)
    target_length = min(max(token_budget // MIN_WINDOW_COUNT, MIN_WINDOW_TOKENS), max_length)
    content_length = min(target_length - prefix_length, len(tokens) // 2)
    available_per_half = len(tokens) // content_length // 2
    requested_per_half = CLEAN_TO_INJECTED_RATIO * max(token_count // target_length, 1)
    window_count = 2 * min(available_per_half, requested_per_half)
    window_length = prefix_length + content_length
    return sample_windows(tokens, text_path, model, tokenizer, window_length, window_count)


def get_max_length(model: Any) -> int:
    """Return the model's context length in tokens, or `sys.maxsize` if it declares none."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", sys.maxsize)


def tokenize_text(text: str, text_path: Path, tokenizer: Any, min_token_count: int) -> Tensor:
    """Return the token IDs [tokens] of `text`, without special tokens.

    Raises:
        UserError: If there are fewer than `min_token_count`. The message names `text_path`.
    """
    tokens = torch.tensor(tokenizer(text, add_special_tokens=False)["input_ids"])
    if len(tokens) < min_token_count:
        raise UserError(
            f"{text_path} has {len(tokens):,} tokens; expected at least {min_token_count:,}. Use "
            "a longer text"
        )
    return tokens


def sample_windows(
    tokens: Tensor,
    text_path: Path,
    model: Any,
    tokenizer: Any,
    window_length: int,
    max_window_count: int,
) -> Tensor:
    """Return evenly spaced, disjoint windows [windows, window_length] of `tokens` [tokens].

    Each starts with the special tokens that `tokenizer` prepends to a text.

    Raises:
        UserError: If `model` has no embedding for a token. The message names `text_path`.
    """
    prefix = _get_special_prefix(tokenizer)
    content_length = window_length - len(prefix)
    segments = tokens.unfold(0, content_length, content_length)
    window_count = min(max_window_count, len(segments))
    segment_indices = np.linspace(0, len(segments) - 1, window_count).astype(int)
    windows = torch.cat([prefix.expand(window_count, -1), segments[segment_indices]], 1)
    max_token = int(windows.max())
    embedding_count = _get_embedding_count(model)
    if max_token >= embedding_count:
        raise UserError(
            f"the model has no embedding for the token {tokenizer.decode([max_token])!r} (ID "
            f"{max_token}; expected below {embedding_count}). Resize its embeddings, or remove "
            f"that token from {text_path}"
        )
    return windows.to(model.device)


def wrap_language_model(model: Any) -> LanguageModel:
    """Adapt a Transformers `model` to `LanguageModel`, suppressing its end-of-sequence tokens."""

    def create_decoder() -> Decoder:
        cache = None

        def decode(tokens: Tensor, position_count: int) -> Tensor:
            nonlocal cache
            outputs = model(tokens, cache=cache, use_cache=True, logits_to_keep=position_count)
            if (cache := outputs.get("cache")) is None:
                raise UserError(
                    f"the model ({type(model).__name__}) returns no key-value cache, which "
                    "--loops requires; omit --loops, or use another model"
                )
            return outputs.logits[:, -position_count:]

        return decode

    valid_tokens = range(_get_embedding_count(model))
    eos_tokens = np.ravel(model.generation_config.eos_token_id).tolist()
    return LanguageModel(create_decoder, [token for token in eos_tokens if token in valid_tokens])


@torch.no_grad()
def check_cache_accuracy(model: Any, tokens: Tensor) -> None:
    """Raise `UserError` if cached decoding of `tokens` [1, tokens] differs from an uncached pass.

    The tokens are decoded both singly and in chunks, as `LanguageModel` decodes them.
    """
    decode = wrap_language_model(model).create_decoder()
    midpoint = tokens.shape[1] // 2
    chunks = tokens.tensor_split([1, midpoint, midpoint + 1, midpoint + 2], dim=1)
    actual = torch.cat([decode(chunk, chunk.shape[1]) for chunk in chunks], 1).log_softmax(2)
    expected = model(tokens, use_cache=False).logits.log_softmax(2)
    if not torch.allclose(actual, expected, rtol=0, atol=CACHE_TOLERANCE_NATS):
        max_difference = (actual - expected).abs().max().item()
        raise UserError(
            f"the model's cache changes its log-probabilities by up to {max_difference:.2g} nats, "
            f"as with state-space layers; expected at most {CACHE_TOLERANCE_NATS}. Omit --loops, "
            "or use a model with attention in every layer"
        )


def get_revision(model_name: str) -> str | None:
    """Return the commit hash of a model loaded from the hub, or None for a local directory."""
    if Path(model_name).is_dir():
        return None
    return Path(str(cached_file(model_name, "config.json", local_files_only=True))).parent.name


def enable_onednn(model: Any) -> None:
    """Run the linear layers of a CPU `model` on oneDNN, if available: twice as fast on AMD CPUs."""
    if model.device.type == "cpu" and has_onednn_linear():
        for layer in model.modules():
            if type(layer) in (nn.Linear, Conv1D):
                weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
                layer.forward = partial(apply_onednn_linear, weight, layer.bias)


def _get_embedding_count(model: Any) -> int:
    return len(model.get_input_embeddings().weight)


def _get_special_prefix(tokenizer: Any) -> Tensor:
    """Return the token IDs that `tokenizer` prepends to a text. They may not be its `bos_token`."""
    encoding = tokenizer(TOKENIZER_PROBE_TEXT, return_special_tokens_mask=True)
    prefix_length = encoding["special_tokens_mask"].index(0)
    return torch.tensor(encoding["input_ids"][:prefix_length], dtype=torch.long)
