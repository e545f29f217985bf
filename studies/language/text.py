"""Tiny Shakespeare as windows of character tokens, with a trigram baseline.

The text is in the public domain. Andrej Karpathy assembled it, for github.com/karpathy/char-rnn.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from actstress.data.info import TextInfo
from actstress.data.text import read_text, tokenize_text
from actstress.training.examples import TextWindowData

Tokens = NDArray[np.int64]

CORPUS_PATH = Path(__file__).with_name("tinyshakespeare.txt")
MIN_PERIOD_TOKENS = 4
SMOOTHING_CANDIDATES = (0.1, 0.3, 1, 3, 10, 30)


class Corpus:
    """The tokenized text: the first 90% is `train`, the next 5% `validation`, the rest `test`."""

    def __init__(self) -> None:
        self.alphabet, tokens = tokenize_text(read_text(CORPUS_PATH))
        split_indices = [len(tokens) * 90 // 100, len(tokens) * 95 // 100]
        self.train, self.validation, self.test = np.split(tokens.astype(np.int64), split_indices)

    def create_info(self, context: int, periodic: float = 0) -> TextInfo:
        """Describe windows of `context` tokens, of which the fraction `periodic` repeat."""
        return TextInfo(
            name="tinyshakespeare", alphabet=self.alphabet, context=context, periodic=periodic
        )

    def decode_tokens(self, tokens: Iterable[int]) -> str:
        return "".join(self.alphabet[token] for token in tokens)

    def compute_trigram_loss(self) -> float:
        """Return a trigram model's test loss in nats, with its smoothing tuned on `validation`."""
        vocabulary_size = len(self.alphabet)
        trigram_counts = np.zeros((vocabulary_size,) * 3)
        np.add.at(trigram_counts, _get_trigram_indices(self.train), 1)

        def compute_loss(tokens: Tokens, smoothing: float) -> float:
            # Unigram, bigram and trigram counts are each smoothed toward the previous order.
            probabilities = np.full(vocabulary_size, 1 / vocabulary_size)
            for counts in (trigram_counts.sum((0, 1)), trigram_counts.sum(0), trigram_counts):
                totals = counts.sum(-1, keepdims=True) + smoothing
                probabilities = (counts + smoothing * probabilities) / totals
            return float(-np.log(probabilities[_get_trigram_indices(tokens)]).mean())

        best_smoothing = min(
            SMOOTHING_CANDIDATES, key=lambda smoothing: compute_loss(self.validation, smoothing)
        )
        return compute_loss(self.test, best_smoothing)


class PeriodicWindowData(TextWindowData):
    """Windows of which the fraction `info.periodic` repeat, which trains a model to copy.

    A periodic window repeats its first `period` tokens to its end. A row index encodes both the
    offset and the period, as `offset + offset_count * (context + 1 - period)`. Other windows have
    the period `context + 1`.
    """

    def draw_order(self, generator: np.random.Generator) -> NDArray[np.int64]:
        row_count = self.examples_per_epoch
        context = self.info.context
        offsets = super().draw_order(generator)
        periods = generator.integers(MIN_PERIOD_TOKENS, context // 2, size=row_count, endpoint=True)
        is_periodic = generator.random(row_count) < self.info.periodic
        return offsets + self.offset_count * is_periodic * (context + 1 - periods)

    def get_token_indices(self, rows: Tensor) -> Tensor:
        offsets = rows % self.offset_count
        periods = len(self.positions) - rows // self.offset_count
        return offsets[:, None] + self.positions % periods[:, None]


def slice_windows(tokens: Tokens, window_size: int, window_count: int) -> Tokens:
    """Return evenly spaced windows of `tokens`, [window_count, window_size]."""
    offsets = np.linspace(0, len(tokens) - window_size, window_count).astype(int)
    return tokens[offsets[:, None] + np.arange(window_size)]


def _get_trigram_indices(tokens: Tokens) -> tuple[Tokens, Tokens, Tokens]:
    """Return the first, second and third token of every trigram, to index a 3-D array."""
    return tokens[:-2], tokens[1:-1], tokens[2:]
