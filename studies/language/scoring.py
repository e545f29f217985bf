"""Scoring each trained model's repetition and loss: clean, after insertions, and under spikes."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from actstress.injection.hooks import ValueSite
from actstress.language import generation
from actstress.language.generation import Decoding, LanguageModel
from actstress.models.blueprint import find_site_modules
from actstress.models.checkpoints import get_checkpoint_path
from actstress.models.loading import load_checkpoint
from actstress.support.parallel import Progress, map_parallel
from studies.language.params import (
    COPY_PROBABILITY,
    GREEDY_REPETITION,
    LOSS_INCREASE_PREFIX,
    LOW_TEMPERATURE,
    MODELS_FILE,
    NGRAM_SIZE,
    REAL_TEXT_REPETITION,
    REPETITION_PREFIX,
    SAMPLED_REPETITION,
    SELF_REINFORCEMENT,
    LanguageParams,
)
from studies.language.text import Corpus, slice_windows

SPIKE_SITES = ("pre_activation", "post_activation", "residual")
INSERTED_COPY_COUNT = 4
RECOVERY_SEGMENT_COUNT = 8  # the loss increase is averaged over each segment of the continuation

ScoreRow = tuple[str, float, float]  # measure, level, value


class DegenerationScorer:
    """Scores one model on windows of the test text.

    A window is a prompt of a quarter of the context, followed by a continuation of half of it.

    Attributes:
        samples: For each repetition measure scored so far, the first window's prompt and
            continuation. Under spikes, it holds those of the last layer at the highest level.
    """

    def __init__(self, network: Any, params: LanguageParams, corpus: Corpus, seed: int) -> None:
        self._params = params
        self._corpus = corpus
        self._seed = seed
        self._model = LanguageModel(network.create_decoder)
        self._site_modules = find_site_modules(network)
        self._prompt_size = params.train.context // 4
        windows = slice_windows(corpus.test, 3 * self._prompt_size, params.stress.windows)
        self._windows = torch.tensor(windows).to(network.head.weight.device)
        self._prompts = self._windows[:, : self._prompt_size]
        self._continuations = self._windows[:, self._prompt_size :]
        self._uniforms = generation.draw_uniforms(seed, self._continuations)
        self._clean_losses = self._model.compute_losses(self._windows, self._prompt_size)
        self.samples: dict[str, dict[str, str]] = {}

    def iter_scores(self) -> Iterator[ScoreRow]:
        """Yield every measure at each of its levels, and fill `samples`."""
        repetition = self._measure_repetition("real text", self._prompts, self._continuations)
        yield REAL_TEXT_REPETITION, 0, repetition
        yield self._score_generation(GREEDY_REPETITION, 0, self._model, self._prompts)
        yield self._score_generation(SAMPLED_REPETITION, 0, self._model, self._prompts)
        yield from self._iter_reinforcement_scores()
        yield from self._iter_recovery_scores()
        yield from self._iter_spike_scores()

    def _iter_reinforcement_scores(self) -> Iterator[ScoreRow]:
        """Score a phrase's probability, with the number of its earlier copies as the level."""
        # One token less per copy, so that the prefix fits in the context too.
        phrase_size = self._params.train.context // generation.COPY_COUNT - 1
        prefixes = self._windows[:, :2]
        phrases = self._windows[:, 2 : 2 + phrase_size]
        probabilities = generation.compute_copy_probabilities(self._model, prefixes, phrases)
        mean_probabilities = probabilities.mean(0).tolist()
        for copy_count, probability in enumerate(mean_probabilities):
            yield COPY_PROBABILITY, copy_count, probability
            if copy_count > 1:  # the increase from the first copy is copying, not reinforcement
                yield SELF_REINFORCEMENT, copy_count, probability - mean_probabilities[1]

    def _iter_recovery_scores(self) -> Iterator[ScoreRow]:
        """Score the model after repeats, or random tokens, are inserted into the prompt.

        They go before the prompt's last phrase, so that no context is lost. The level of a loss
        increase is the position in the continuation at which its segment ends.
        """
        insert_index = self._prompt_size - self._prompt_size // INSERTED_COPY_COUNT
        repeats = self._windows[:, insert_index : self._prompt_size].tile(INSERTED_COPY_COUNT)
        noise = generation.draw_random_tokens(self._seed, len(self._corpus.alphabet), repeats)
        extended_prompt_size = 2 * self._prompt_size
        for name, inserted_tokens in {"repeats": repeats, "noise": noise}.items():
            windows = _insert_tokens(self._windows, insert_index, inserted_tokens)
            prompts = windows[:, :extended_prompt_size]
            condition = f"after {name}"
            yield self._score_generation(
                f"{REPETITION_PREFIX} {condition}", 0, self._model, prompts
            )
            losses = self._model.compute_losses(windows, extended_prompt_size)
            segments = (losses - self._clean_losses).mean(0).chunk(RECOVERY_SEGMENT_COUNT)
            for segment_index, increases in enumerate(segments):
                end_position = (segment_index + 1) * len(increases)
                yield f"{LOSS_INCREASE_PREFIX} {condition}", end_position, increases.mean().item()

    def _iter_spike_scores(self) -> Iterator[ScoreRow]:
        """Score the model under a spike at each site and level, in one layer at a time."""
        for site_name, level in product(SPIKE_SITES, sorted(self._params.stress.spikes)):
            condition = f"under spike at {site_name}"
            for module_path, site in self._site_modules[site_name].items():
                hooks = generation.create_spike_hooks(
                    [ValueSite(module_path, site)], level, self._seed, site.units
                )
                model = self._model.add_hooks(hooks)
                yield self._score_generation(
                    f"{REPETITION_PREFIX} {condition}", level, model, self._prompts
                )
                losses = model.compute_losses(self._windows, self._prompt_size)
                mean_increase = (losses - self._clean_losses).mean().item()
                yield f"{LOSS_INCREASE_PREFIX} {condition}", level, mean_increase

    def _score_generation(
        self, measure: str, level: float, model: LanguageModel, prompts: Tensor
    ) -> ScoreRow:
        """Continue `prompts` [windows, tokens] with `model`, and score the result's repetition."""
        decoding = Decoding() if measure == GREEDY_REPETITION else Decoding(LOW_TEMPERATURE)
        continuations = model.generate(prompts, decoding, self._uniforms)
        return measure, level, self._measure_repetition(measure, prompts, continuations)

    def _measure_repetition(self, measure: str, prompts: Tensor, continuations: Tensor) -> float:
        """Return the mean percentage of repeated n-grams, and set `samples[measure]`."""
        self.samples[measure] = {
            "measure": measure,
            "prompt": repr(self._corpus.decode_tokens(prompts[0].tolist())),
            "text": repr(self._corpus.decode_tokens(continuations[0].tolist())),
        }
        return float(generation.compute_repetition(continuations, NGRAM_SIZE).mean())


def score_language_models(
    params: LanguageParams, model_directory: Path, device: torch.device
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Score every checkpoint that `train_language_models` wrote to `model_directory`.

    Returns:
        The scores, as `measure`, `level` and `value`, and the first seed's text samples. Both have
        the columns `checkpoint`, `activation` and `seed`. A diverged model's values are NaN.
    """
    corpus = Corpus()
    model_rows = pd.read_csv(model_directory / MODELS_FILE).to_dict("records")
    progress = Progress(f"score language models on {device}", len(model_rows))

    def score_checkpoint(row: dict[Any, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
        keys = {key: row[key] for key in ("checkpoint", "activation", "seed")}
        directory = model_directory / row["checkpoint"] / row["activation"]
        path = get_checkpoint_path(directory, row["seed"])
        network = load_checkpoint(path, allow_imports=True).to(device)
        scorer = DegenerationScorer(network, params, corpus, row["seed"])
        scores = pd.DataFrame(scorer.iter_scores(), columns=["measure", "level", "value"])
        if not np.isfinite(row["validation_loss"]):
            scores["value"] = np.nan
        samples = pd.DataFrame(scorer.samples.values())
        progress.advance()
        return scores.assign(**keys), samples.assign(**keys)

    results = map_parallel(model_rows, score_checkpoint, device, progress)
    score_tables, sample_tables = zip(*results, strict=True)
    samples = pd.concat(sample_tables)
    return pd.concat(score_tables), samples[samples["seed"] == samples["seed"].min()]


def _insert_tokens(windows: Tensor, index: int, tokens: Tensor) -> Tensor:
    """Insert `tokens` [windows, count] before position `index` of `windows` [windows, length]."""
    return torch.cat([windows[:, :index], tokens, windows[:, index:]], 1)
