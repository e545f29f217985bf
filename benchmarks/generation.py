"""Benchmark of the text generation in `actstress llm --loops` against Transformers' `generate`.

Random weights of distilgpt2's size take as long as real ones, and need no download.
"""

import time
from copy import deepcopy
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from actstress.language.generation import draw_uniforms
from actstress.language.loading import enable_onednn, wrap_language_model
from actstress.language.loops.measure import DECODINGS
from actstress.language.loops.params import CONTINUATION_LENGTH, PROMPT_LENGTH
from actstress.support.devices import synchronize_device

PROMPT_COUNTS = (8, 64)


def measure_generation(device: torch.device) -> list[dict[str, Any]]:
    """Time both methods for each prompt count and decoding."""
    torch.manual_seed(0)
    peer_model: Any = GPT2LMHeadModel(GPT2Config(n_layer=6))
    actstress_model = deepcopy(peer_model.to(device).eval())
    enable_onednn(actstress_model)
    length_options = {"min_new_tokens": CONTINUATION_LENGTH, "max_new_tokens": CONTINUATION_LENGTH}
    rows = []
    for prompt_count in PROMPT_COUNTS:
        tokens = torch.randint(50_000, (prompt_count, PROMPT_LENGTH + CONTINUATION_LENGTH)).to(
            device
        )
        prompts = tokens[:, :PROMPT_LENGTH]
        uniforms = draw_uniforms(0, tokens[:, PROMPT_LENGTH:])
        for name, decoding in DECODINGS.items():
            sampling_options = {"do_sample": True, "top_p": decoding.top_p, "top_k": 0}
            options = length_options | (sampling_options if decoding.temperature else {})

            start_time = time.perf_counter()
            peer_model.generate(prompts, attention_mask=torch.ones_like(prompts), **options)
            synchronize_device(device)
            peer_seconds = time.perf_counter() - start_time

            start_time = time.perf_counter()
            wrap_language_model(actstress_model).generate(prompts, decoding, uniforms)
            synchronize_device(device)
            actstress_seconds = time.perf_counter() - start_time

            rows.append(
                {
                    "Prompts": str(prompt_count),
                    "Decoding": name,
                    "generate (s)": peer_seconds,
                    "actstress (s)": actstress_seconds,
                    "Speed-up": peer_seconds / actstress_seconds,
                }
            )
    return rows
