"""The repetition study on pretrained language models, and its smoke run on a tiny random one."""

import re
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from actstress.language.loops.measure import measure_loops
from actstress.language.loops.params import MIN_PROMPT_COUNT, LoopParams
from actstress.language.loops.scores import LoopScores
from actstress.support.devices import CPU
from actstress.support.seeding import create_rng
from studies.fingerprints import Fingerprint, compute_finite_means, compute_text_checksums
from studies.language.text import CORPUS_PATH
from studies.params import PretrainedModelParams, PretrainedParams
from studies.records import CHECKSUM_LENGTH, Plan, StagePlans

SMOKE_TEXT_LENGTH = 5000  # characters
SMOKE_WEIGHT_SD = 0.3


def read_corpus() -> str:
    """Read Tiny Shakespeare, with each single newline replaced by a space.

    GPT-2 has a very high loss after a single newline, so any cap would appear to improve it.
    """
    return re.sub(r"(?<!\n)\n(?!\n)", " ", CORPUS_PATH.read_text("utf-8"))


def compute_corpus_checksum() -> str:
    return sha256(read_corpus().encode()).hexdigest()[:CHECKSUM_LENGTH]


def score_model(settings: PretrainedModelParams, device: torch.device) -> LoopScores:
    """Measure one pretrained model's repetition on prompts from the corpus."""
    return measure_loops(settings.name, read_corpus(), CORPUS_PATH, settings.loops, device)


def plan_pretrained(params: PretrainedParams) -> dict[str, StagePlans]:
    """Return the plans of each model's stage. All run the same code, so they share a smoke run."""
    fingerprint = _compute_fingerprint(_score_smoke_model(params.loops))
    checksum = compute_corpus_checksum()
    plans_by_stage: dict[str, StagePlans] = {}
    for label, settings in params.settings_by_label.items():
        plan = Plan(settings=settings, data=checksum, fingerprint=fingerprint)
        plans_by_stage[label] = {f"pretrained/{label}": plan}
    return plans_by_stage


def save_smoke_model(directory: Path, text: str) -> None:
    """Save a tiny random GPT-2 to `directory`, with a tokenizer for the characters of `text`.

    Its weight matrices come from `create_rng`, so they do not depend on torch's generator.
    """
    vocabulary = {character: token for token, character in enumerate(sorted(set(text)))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, " "))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)
    config = transformers.GPT2Config(
        vocab_size=len(vocabulary), n_embd=16, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        if weight.dim() > 1:
            values = create_rng(0, name).normal(0, SMOKE_WEIGHT_SD, weight.shape)
            weight.copy_(torch.from_numpy(values))
    model.save_pretrained(directory)


def _score_smoke_model(params: LoopParams) -> LoopScores:
    text = read_corpus()[:SMOKE_TEXT_LENGTH]
    smoke_params = params.model_copy(update={"prompts": MIN_PROMPT_COUNT})
    with TemporaryDirectory(prefix="actstress-") as model_directory:
        save_smoke_model(Path(model_directory), text)
        return measure_loops(model_directory, text, CORPUS_PATH, smoke_params, CPU)


def _compute_fingerprint(scores: LoopScores) -> Fingerprint:
    """Reduce the smoke run's scores to one value per prompt for each quantity."""
    fingerprint = {
        "probabilities": compute_finite_means(scores.chances, "value", group_by="example"),
        "shares": compute_finite_means(scores.shares, "value", group_by="example"),
    }
    for change, rows in scores.texts.groupby("change", sort=False):
        for column in ("loss", "share", "repetition"):
            means = compute_finite_means(rows, column, group_by="example")
            fingerprint[f"{column} under {change}"] = means
    for decoding, rows in scores.samples.groupby("decoding", sort=False):
        fingerprint[f"texts, {decoding}"] = compute_text_checksums(rows["text"])
    return fingerprint
