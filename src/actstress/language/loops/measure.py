"""Measuring a pretrained model's repetition and unit dominance, under spikes and defences."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from math import sqrt
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from actstress.auditing.magnitudes import MagnitudeHistogram
from actstress.evaluation.defences import apply_soft_cap
from actstress.injection.hooks import ValueSite
from actstress.injection.sites import find_value_sites
from actstress.language import generation
from actstress.language.feed_forward import TRACE_TOKEN_COUNT, find_feed_forward_sites
from actstress.language.generation import Decoding, Hooks, LanguageModel
from actstress.language.loading import (
    check_cache_accuracy,
    enable_onednn,
    get_max_length,
    get_revision,
    load_model,
    sample_windows,
    tokenize_text,
    wrap_language_model,
)
from actstress.language.loops.params import (
    CALIBRATION_WINDOW_COUNT,
    CONTINUATION_LENGTH,
    MIN_PROMPT_COUNT,
    NGRAM_SIZE,
    NUCLEUS_TOP_P,
    PHRASE_LENGTH,
    PROMPT_LENGTH,
    LoopParams,
)
from actstress.language.loops.scores import (
    CONDITION_KEYS,
    GREEDY,
    NUCLEUS,
    ORDINARY_TOKENS,
    PENALTY,
    REFERENCE_TEXT,
    SOFT_CAP,
    SPIKE,
    UNCHANGED,
    LoopScores,
)
from actstress.support.errors import UserError
from actstress.support.parallel import Progress

BATCH_SIZE = 64  # windows
MIN_CAP_LIMIT = 1e-6
WINDOW_LENGTH = PROMPT_LENGTH + CONTINUATION_LENGTH
ALL_LAYERS = "every layer"
DECODINGS = {GREEDY: Decoding(), NUCLEUS: Decoding(temperature=1, top_p=NUCLEUS_TOP_P)}


class Variant(NamedTuple):
    """The model under one intervention, or none.

    Attributes:
        change: `UNCHANGED`, `SPIKE`, `SOFT_CAP` or `PENALTY`.
        layers: "first layer", "middle layer", "last layer" or `ALL_LAYERS`.
        level: The spike's level, the cap's percentile, or the repetition penalty.
        decodings: The continuations to score: keys of `DECODINGS`, or `REFERENCE_TEXT`.
    """

    change: str
    layers: str
    level: float
    decodings: tuple[str, ...]


class TopShareObserver:
    """Records the top unit's share of the energy at each site, through its `hooks`."""

    def __init__(self, sites: Sequence[ValueSite]) -> None:
        self._shares: list[list[Tensor]] = [[] for _ in sites]  # a [texts, tokens] per call
        self.hooks: Hooks = [
            (site, partial(self._record_shares, index)) for index, site in enumerate(sites)
        ]

    def compute_means(self) -> Tensor:
        """Return the mean share [sites, texts] over the continuation's tokens, in percent."""
        start_index = PROMPT_LENGTH - 1  # hooks skip token 0
        return torch.stack(
            [torch.cat(chunks, 1)[:, start_index:].mean(1) for chunks in self._shares]
        )

    def _record_shares(self, site_index: int, value: Tensor) -> None:
        self._shares[site_index].append(generation.compute_top_unit_share(value))


class BatchEvaluator:
    """Computes the rows of `LoopScores` for one batch of windows.

    Args:
        model: The model without hooks.
        histograms: The clean magnitudes of each feed-forward site, in layer order.
        windows: Token IDs [windows, WINDOW_LENGTH]: a prompt, then its reference continuation.
        first_example_index: The index of the first window. It also seeds the batch's draws.
    """

    def __init__(
        self,
        model: LanguageModel,
        histograms: dict[ValueSite, MagnitudeHistogram],
        windows: Tensor,
        first_example_index: int,
    ) -> None:
        self._model = model
        self._histograms = histograms
        self._sites = list(histograms)
        self._windows = windows
        self._seed = first_example_index
        self._prompts, self._references = windows.split([PROMPT_LENGTH, CONTINUATION_LENGTH], 1)
        self._uniforms = generation.draw_uniforms(self._seed, self._references)
        self._example_indices = range(first_example_index, first_example_index + len(windows))
        # Keyed by the values of `CONDITION_KEYS`.
        self._continuations: dict[tuple[str, str, str, float], Tensor] = {}

    def score_variant(self, variant: Variant) -> Iterator[pd.DataFrame]:
        """Yield rows of `LoopScores.texts` per decoding of `variant`, and store its texts."""
        sites = self._select_sites(variant.layers)
        model = self._model.add_hooks(self._create_hooks(variant, sites))
        penalty = variant.level if variant.change == PENALTY else 1
        observer = TopShareObserver(sites)
        losses = model.add_hooks(observer.hooks).compute_losses(
            self._windows, PROMPT_LENGTH, penalty
        )
        reference_scores = {
            "loss": losses.mean(1).tolist(),
            "share": observer.compute_means().mean(0).tolist(),
        }
        for decoding_name in variant.decodings:
            if decoding_name == REFERENCE_TEXT:
                continuations = self._references
            else:
                decoding = DECODINGS[decoding_name]._replace(repetition_penalty=penalty)
                continuations = model.generate(self._prompts, decoding, self._uniforms)
            condition = (decoding_name, variant.change, variant.layers, variant.level)
            self._continuations[condition] = continuations
            keys = dict(zip(CONDITION_KEYS, condition, strict=True), example=self._example_indices)
            repetition = generation.compute_repetition(continuations, NGRAM_SIZE)
            table = pd.DataFrame(keys | {"repetition": repetition} | reference_scores)
            # Tokens generated from NaN logits are meaningless, so their repetition is NaN too.
            yield table.assign(repetition=table["repetition"].where(table["loss"].notna()))

    def measure_copy_probabilities(self) -> pd.DataFrame:
        """Return rows of `LoopScores.chances`, for a phrase from the start of each window."""
        prefixes = self._windows[:, :2]
        phrases = self._windows[:, 2 : 2 + PHRASE_LENGTH]
        probabilities = generation.compute_copy_probabilities(self._model, prefixes, phrases)
        return self._to_long_table(probabilities.T, "copies")

    def measure_top_shares(self, vocabulary_size: int, penalty: float) -> Iterator[pd.DataFrame]:
        """Yield rows of `LoopScores.shares` for each type of continuation of the same prompts.

        `score_variant` must have run for the unchanged model and for the repetition `penalty`.
        """
        repeated_phrases = self._prompts[:, -PHRASE_LENGTH:].tile(CONTINUATION_LENGTH)[
            :, :CONTINUATION_LENGTH
        ]
        continuations = {
            ORDINARY_TOKENS: self._references,
            "one token": self._prompts[:, -1:].tile(CONTINUATION_LENGTH),
            "one phrase": repeated_phrases,
            "greedy": self._continuations[GREEDY, UNCHANGED, ALL_LAYERS, 0],
            "random": generation.draw_random_tokens(self._seed, vocabulary_size, self._references),
            "penalised": self._continuations[GREEDY, PENALTY, ALL_LAYERS, penalty],
        }
        for name, tokens in continuations.items():
            observer = TopShareObserver(self._sites)
            self._model.add_hooks(observer.hooks).forward(torch.cat([self._prompts, tokens], 1))
            yield self._to_long_table(observer.compute_means(), "layer").assign(tokens=name)

    def decode_samples(self, decode_tokens: Callable[[Tensor], str]) -> pd.DataFrame:
        """Return `LoopScores.samples`: the first window's text under each condition so far."""
        rows = [
            (*condition, repr(decode_tokens(continuations[0])))
            for condition, continuations in self._continuations.items()
        ]
        table = pd.DataFrame(rows, columns=[*CONDITION_KEYS, "text"])
        return table.assign(prompt=repr(decode_tokens(self._prompts[0])))

    def _select_sites(self, layers: str) -> list[ValueSite]:
        if layers == ALL_LAYERS:
            return self._sites
        layer_indices = {"first layer": 0, "middle layer": len(self._sites) // 2, "last layer": -1}
        return [self._sites[layer_indices[layers]]]

    def _create_hooks(self, variant: Variant, sites: list[ValueSite]) -> Hooks:
        if variant.change == SPIKE:
            spike_hooks = generation.create_spike_hooks(sites, variant.level, self._seed)
            rescale_hooks = [(site, partial(_undo_attenuation, variant.level)) for site in sites]
            return [*spike_hooks, *rescale_hooks]
        if variant.change == SOFT_CAP:
            cap_hooks = []
            for site in sites:
                limit = max(self._histograms[site].get_percentile(variant.level), MIN_CAP_LIMIT)
                cap_hooks.append((site, partial(apply_soft_cap, limit=limit)))
            return cap_hooks
        return []

    def _to_long_table(self, values: Tensor, index_column: str) -> pd.DataFrame:
        """Convert `values` [rows, examples] to the columns `index_column`, `example`, `value`."""
        table = pd.DataFrame(values.tolist(), columns=self._example_indices)
        return table.rename_axis(index_column).reset_index().melt(index_column, var_name="example")


def measure_loops(
    model_name: str, text: str, text_path: Path, params: LoopParams, device: torch.device
) -> LoopScores:
    """Load a pretrained model, and measure it under every variant that `params` defines.

    Args:
        model_name: A hub name or a local directory.
        text: The text from which prompts and calibration windows are taken.
        text_path: The file that `text` came from, for error messages.
        params: The number of prompts, and the levels of each intervention.
        device: The device on which the model runs.
    """
    network, tokenizer = load_model(model_name, device)
    calibration_windows, windows = _split_windows(
        text, text_path, network, tokenizer, params.prompts
    )
    site_names = find_feed_forward_sites(network, windows[:1, :TRACE_TOKEN_COUNT])["feed_forward"]
    sites = find_value_sites(network, site_names)
    enable_onednn(network)
    check_cache_accuracy(network, windows[:1])
    model = wrap_language_model(network)
    variants = _list_variants(params)
    histograms = _measure_magnitudes(model, sites, calibration_windows)
    text_tables: list[pd.DataFrame] = []
    probability_tables: list[pd.DataFrame] = []
    share_tables: list[pd.DataFrame] = []
    progress = Progress(f"search for loops on {device}", len(windows) * (len(variants) + 2))
    with closing(progress):
        for batch_index, batch in enumerate(windows.split(BATCH_SIZE)):
            evaluator = BatchEvaluator(model, histograms, batch, batch_index * BATCH_SIZE)
            for variant in variants:
                text_tables += evaluator.score_variant(variant)
                progress.advance(len(batch))
            probability_tables.append(evaluator.measure_copy_probabilities())
            share_tables += evaluator.measure_top_shares(
                tokenizer.vocab_size, max(params.penalties)
            )
            progress.advance(2 * len(batch))
            if batch_index == 0:
                samples = evaluator.decode_samples(tokenizer.decode)
    metadata = {
        "name": model_name,
        "revision": get_revision(model_name),
        "layers": len(sites),
        "weights": network.num_parameters(),
    }
    return LoopScores(
        texts=pd.concat(text_tables, ignore_index=True),
        chances=pd.concat(probability_tables, ignore_index=True),
        shares=pd.concat(share_tables, ignore_index=True),
        samples=samples,
        model=pd.DataFrame([metadata]),
    )


def _list_variants(params: LoopParams) -> list[Variant]:
    """List the unchanged model, then each intervention from its weakest level to its strongest."""
    spiked_layers = ("first layer", "middle layer", "last layer", ALL_LAYERS)
    spikes = product(spiked_layers, sorted(params.spikes))
    cap_percentiles = sorted(params.caps, reverse=True)
    return [
        Variant(UNCHANGED, ALL_LAYERS, 0, (REFERENCE_TEXT, NUCLEUS, GREEDY)),
        *(Variant(SPIKE, layers, level, (NUCLEUS, GREEDY)) for layers, level in spikes),
        *(Variant(SOFT_CAP, ALL_LAYERS, percentile, (GREEDY,)) for percentile in cap_percentiles),
        *(Variant(PENALTY, ALL_LAYERS, penalty, (GREEDY,)) for penalty in sorted(params.penalties)),
    ]


def _undo_attenuation(level: float, spiked_value: Tensor) -> Tensor:
    """Rescale `spiked_value` [..., units] so that its non-dominant units are unchanged.

    The article's mask attenuates those units, which could cause loops by itself.
    """
    unit_count = spiked_value.shape[-1]
    return spiked_value / sqrt((1 - level) * unit_count / (unit_count - 1))


def _measure_magnitudes(
    model: LanguageModel, sites: Sequence[ValueSite], windows: Tensor
) -> dict[ValueSite, MagnitudeHistogram]:
    histograms = {site: MagnitudeHistogram() for site in sites}
    hooks = [(site, histogram.add_values) for site, histogram in histograms.items()]
    model.add_hooks(hooks).forward(windows)
    return histograms


def _split_windows(
    text: str, text_path: Path, network: Any, tokenizer: Any, max_prompt_count: int
) -> tuple[Tensor, Tensor]:
    """Return the windows that calibrate the soft caps, and those that provide the prompts.

    Each set is [windows, WINDOW_LENGTH], and spans the whole of `text`.
    """
    max_length = get_max_length(network)
    if max_length < WINDOW_LENGTH:
        raise UserError(
            f"the model's context length is {max_length} tokens; --loops requires at least "
            f"{WINDOW_LENGTH}. Use a model with a longer context"
        )
    min_token_count = (CALIBRATION_WINDOW_COUNT + MIN_PROMPT_COUNT) * WINDOW_LENGTH
    tokens = tokenize_text(text, text_path, tokenizer, min_token_count)
    max_window_count = CALIBRATION_WINDOW_COUNT + max_prompt_count
    windows = sample_windows(tokens, text_path, network, tokenizer, WINDOW_LENGTH, max_window_count)
    is_calibration = torch.zeros(len(windows), dtype=torch.bool)
    is_calibration[torch.linspace(1, len(windows) - 1, CALIBRATION_WINDOW_COUNT).long()] = True
    return windows[is_calibration], windows[~is_calibration]
