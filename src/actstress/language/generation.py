"""Generating and scoring text with a causal language model under hooks, and repetition metrics."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from math import inf
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from actstress.distortions.masks import SPIKE
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import UnitStatistics
from actstress.injection.hooks import Hook, ValueSite, register_hooks
from actstress.support.seeding import create_rng

MAX_LOGIT_COUNT = 2**26  # in memory at once
COPY_COUNT = 8  # copies of a phrase in `compute_copy_probabilities`

# decode(tokens, n) appends tokens [texts, tokens] to a key-value cache, and returns the logits
# [texts, n, vocabulary] of the last n positions.
Decoder = Callable[[Tensor, int], Tensor]
# Hooks in the order of application. Each receives a value [texts, tokens, units].
Hooks = Sequence[tuple[ValueSite, Hook]]


class Decoding(NamedTuple):
    """How the next token is selected from the logits."""

    temperature: float = 0  # 0 is greedy decoding
    top_p: float = 1  # the probability mass of nucleus sampling
    repetition_penalty: float = 1  # 1 is no penalty


@dataclass(frozen=True)
class LanguageModel:
    """A causal language model with hooks.

    Attributes:
        create_decoder: Returns a decoder with an empty key-value cache.
        suppressed_tokens: Token IDs that are never generated, so that no text ends early.
        hooks: Applied at every token except index 0, which holds the very large attention-sink
            activations that large models need.
    """

    create_decoder: Callable[[], Decoder]
    suppressed_tokens: Sequence[int] = ()
    hooks: Hooks = ()

    def add_hooks(self, hooks: Hooks) -> Self:
        """Return a copy that applies `hooks` after the existing ones."""
        return replace(self, hooks=[*self.hooks, *hooks])

    def generate(self, prompts: Tensor, decoding: Decoding, uniforms: Tensor) -> Tensor:
        """Generate a continuation [texts, length] of each prompt.

        Args:
            prompts: Token IDs [texts, tokens].
            decoding: How each token is selected.
            uniforms: Random numbers in [0, 1) of shape [texts, length], one per generated token.
        """
        texts = prompts
        uncached_tokens = prompts[:, 1:]
        with self._start_decoder(prompts) as (decode, _):
            for step_uniforms in uniforms.T:
                logits = decode(uncached_tokens, 1)[:, 0]  # [texts, vocabulary]
                for token in self.suppressed_tokens:
                    logits[:, token] = -inf
                _apply_repetition_penalty(logits, texts, decoding.repetition_penalty)
                uncached_tokens = _sample_tokens(logits, decoding, step_uniforms[:, None])
                texts = torch.cat([texts, uncached_tokens], 1)
        return texts[:, prompts.shape[1] :]

    def compute_losses(
        self, texts: Tensor, start_index: int, repetition_penalty: float = 1
    ) -> Tensor:
        """Compute the cross-entropy [texts, tokens − start_index] of each scored token.

        Args:
            texts: Token IDs [texts, tokens].
            start_index: The position of the first scored token, at least 2.
            repetition_penalty: The penalty on tokens that occur earlier in the text.
        """
        losses = []
        cached_count = 1
        with self._start_decoder(texts) as (decode, vocabulary_size):
            chunk_size = max(MAX_LOGIT_COUNT // (len(texts) * vocabulary_size), 1)
            for chunk_start in range(start_index, texts.shape[1], chunk_size):
                targets = texts[:, chunk_start : chunk_start + chunk_size]
                target_count = targets.shape[1]
                input_end = chunk_start + target_count - 1
                logits = decode(texts[:, cached_count:input_end], target_count)
                cached_count = input_end
                for offset in range(target_count):
                    context = texts[:, : chunk_start + offset]
                    _apply_repetition_penalty(logits[:, offset], context, repetition_penalty)
                flat_losses = cross_entropy(
                    logits.flatten(0, 1), targets.flatten(), reduction="none"
                )
                losses.append(flat_losses.view_as(targets))
        return torch.cat(losses, 1)

    def forward(self, texts: Tensor) -> None:
        """Run the model on `texts` [texts, tokens], only to call its hooks."""
        with self._start_decoder(texts) as (decode, _):
            decode(texts[:, 1:], 1)

    @contextmanager
    def _start_decoder(self, texts: Tensor) -> Iterator[tuple[Decoder, int]]:
        """Run a new decoder on the first token of `texts`, and then register the hooks.

        Yields:
            The decoder and the vocabulary size.
        """
        hooks = [(site, partial(_apply_hook, hook, len(texts))) for site, hook in self.hooks]
        with torch.no_grad():
            decode = self.create_decoder()
            vocabulary_size = decode(texts[:, :1], 1).shape[-1]
            with register_hooks(reversed(hooks)):
                yield decode, vocabulary_size


def compute_repetition(texts: Tensor, ngram_size: int) -> NDArray[np.float64]:
    """Compute seq-rep-n [texts]: the percentage of a text's n-grams that occur earlier in it."""
    ngrams = texts.unfold(1, ngram_size, 1).tolist()
    distinct_counts = np.array([len(set(map(tuple, text_ngrams))) for text_ngrams in ngrams])
    return 100 * (1 - distinct_counts / len(ngrams[0]))


def compute_copy_probabilities(model: LanguageModel, prefixes: Tensor, phrases: Tensor) -> Tensor:
    """Compute the mean probability of a phrase's tokens after 0, 1, … earlier copies of it.

    The phrase's first token is excluded, because the first copy does not predict that a second
    one will start.

    Args:
        model: The model to score.
        prefixes: Token IDs [texts, tokens] that precede the first copy.
        phrases: Token IDs [texts, phrase length].

    Returns:
        Percentages [texts, COPY_COUNT].
    """
    texts = torch.cat([prefixes, phrases.tile(COPY_COUNT)], 1)
    probabilities = model.compute_losses(texts, prefixes.shape[1]).neg().exp()
    return 100 * probabilities.unflatten(1, (COPY_COUNT, -1))[:, :, 1:].mean(2)


def draw_uniforms(seed: int, like: Tensor) -> Tensor:
    """Draw the `uniforms` for `LanguageModel.generate`, with the shape and device of `like`.

    All conditions with one `seed` share them, so that comparisons are paired.
    """
    uniforms = create_rng(seed, "sampling").random(tuple(like.shape), np.float32)
    return torch.from_numpy(uniforms).to(like.device)


def draw_random_tokens(seed: int, vocabulary_size: int, like: Tensor) -> Tensor:
    """Draw uniformly random token IDs, with the shape and device of `like`."""
    tokens = create_rng(seed, "random tokens").integers(vocabulary_size, size=tuple(like.shape))
    return torch.from_numpy(tokens).to(like.device)


def create_spike_hooks(
    sites: Sequence[ValueSite], level: float, seed: int, unit_count: int | None = None
) -> Hooks:
    """Create a hook per site that applies a spike, with a separate dominant unit per text.

    Args:
        sites: The sites to distort.
        level: The spike's level. It does not affect which unit is dominant.
        seed: The random seed that selects the dominant units.
        unit_count: The number of units. The default is the size of the value's last axis, which
            is larger before a gated activation.
    """

    @cache
    def get_sampler(
        site_name: str, text_count: int, mask_size: int, device: torch.device
    ) -> DistortionSampler:
        rng = create_rng(seed, f"spikes {site_name}")
        text_seeds = rng.integers(2**63, size=text_count).tolist()
        return DistortionSampler(SPIKE, level, 1, text_seeds, mask_size, device)

    def apply_spike(site_name: str, value: Tensor) -> Tensor:
        sampler = get_sampler(site_name, len(value), unit_count or value.shape[-1], value.device)
        return sampler.apply_draw(value, slice(1), partial(UnitStatistics.from_value, value))[0]

    return [(site, partial(apply_spike, site.name)) for site in sites]


def compute_top_unit_share(value: Tensor) -> Tensor:
    """Compute the largest unit's percentage of the energy (sum of squares) at each token.

    `value` is [texts, tokens, units]. The result is [texts, tokens], and 0 where the energy is 0.
    """
    energy = value.square()
    return (100 * energy.amax(-1) / energy.sum(-1)).nan_to_num()


def _apply_hook(hook: Hook, text_count: int, value: Tensor) -> Tensor | None:
    """Call `hook` on `value` as [texts, tokens, units]. Some models flatten the first two axes."""
    output = hook(value.reshape(text_count, -1, value.shape[-1]))
    return None if output is None else output.reshape(value.shape)


def _apply_repetition_penalty(logits: Tensor, context: Tensor, penalty: float) -> None:
    """Penalise `logits` [texts, vocabulary] in place, at the token IDs in `context`.

    This is the penalty of Keskar et al. (2019), as Transformers implements it.
    """
    if penalty != 1:
        context_logits = logits.gather(1, context)
        penalized_logits = torch.where(
            context_logits < 0, context_logits * penalty, context_logits / penalty
        )
        logits.scatter_(1, context, penalized_logits)


def _sample_tokens(logits: Tensor, decoding: Decoding, uniforms: Tensor) -> Tensor:
    """Select token IDs [texts, 1] by inverse transform sampling with `uniforms` [texts, 1]."""
    if decoding.temperature == 0:
        return logits.argmax(1, keepdim=True)
    probabilities = (logits / decoding.temperature).softmax(1)
    if decoding.top_p < 1:
        sorted_probabilities = _sort_rows(probabilities)
        is_excluded = sorted_probabilities.cumsum(1) <= 1 - decoding.top_p
        min_probabilities = sorted_probabilities.gather(1, is_excluded.sum(1, keepdim=True))
        probabilities *= probabilities >= min_probabilities
    cumulative_probabilities = probabilities.cumsum(1)
    # 1 − uniform is above 0, so a token with probability 0 is never selected.
    thresholds = (1 - uniforms) * cumulative_probabilities[:, -1:]
    return (cumulative_probabilities < thresholds).sum(1, keepdim=True)


def _sort_rows(values: Tensor) -> Tensor:
    """Sort ascending along the last axis. On a CPU, NumPy is several times as fast as torch."""
    if values.is_cuda:
        return values.sort().values
    return torch.from_numpy(np.sort(values.numpy()))
