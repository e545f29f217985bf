"""Measuring `actstress.sensitivity` against fault injection, at full size and as a smoke run."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import kl_div

import actstress
from actstress.support.devices import CPU
from actstress.support.seeding import seed_torch
from studies.fingerprints import compute_finite_means
from studies.params import ValidationModelParams
from studies.pretrained import (
    SMOKE_TEXT_LENGTH,
    compute_corpus_checksum,
    read_corpus,
    save_smoke_model,
)
from studies.records import Plan, StagePlans

SITE_FAULT_COLUMNS = ["site", "distortion", "level"]
MILD_LEVELS = {"deletion": [0.1], "jitter": [0.25], "quantize": [8, 4]}
SEVERE_LEVELS = {"deletion": [0.5], "jitter": [1], "quantize": [3]}
IMAGE_SIZE = 128  # pixels per side
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_SD = [0.229, 0.224, 0.225]
PASSAGE_WORD_COUNT = 20
MAX_PASSAGE_TOKENS = 16


def validate_model(settings: ValidationModelParams, device: torch.device) -> pd.DataFrame:
    """Return the KL divergence from the clean outputs, for each site, distortion and level.

    The column `estimate` comes from `actstress.sensitivity`, and `first` and `second` from two
    calls of `actstress.stress`. The three use independent draws.
    """
    if settings.task == "images":
        model, inputs = _load_image_task(settings)
    else:
        model, inputs = _load_text_task(settings)
    model = model.to(device).eval()
    inputs = inputs.to(device)
    with torch.no_grad():
        clean_log_probabilities = _to_log_probabilities(model(inputs))
    batches = [(inputs, clean_log_probabilities)]
    conditions = [
        ("activations", "mild", settings.values, MILD_LEVELS, settings.draws),
        ("activations", "severe", settings.values, SEVERE_LEVELS, settings.draws // 4),
        ("weights", "mild", settings.weights, MILD_LEVELS, settings.draws // 2),
    ]
    tables = []
    for kind, severity, sites, levels, draw_count in conditions:
        estimates = actstress.sensitivity(model, [inputs], sites, levels, draw_count, seed=0)
        table = estimates.set_index(SITE_FAULT_COLUMNS)["kl"].to_frame("estimate")
        for seed, column in enumerate(["first", "second"], start=1):
            scores = actstress.stress(
                model, batches, sites, levels, draw_count, seed, metric=_compute_kl
            )
            table[column] = scores.groupby(SITE_FAULT_COLUMNS)["score"].mean()
        tables.append(table.reset_index().assign(kind=kind, severity=severity))
    return pd.concat(tables, ignore_index=True)


def plan_validation(settings_by_label: dict[str, ValidationModelParams]) -> dict[str, StagePlans]:
    """Return the plans of each model's stage. All run the same code, so they share a smoke run."""
    with TemporaryDirectory(prefix="actstress-") as model_directory:
        save_smoke_model(Path(model_directory), read_corpus()[:SMOKE_TEXT_LENGTH])
        smoke_settings = ValidationModelParams(
            name=model_directory,
            task="next token",
            examples=4,
            values=("*.mlp.act",),
            weights=("*.mlp.c_fc:weight",),
            draws=4,
        )
        divergences = validate_model(smoke_settings, CPU)
    fingerprint = {
        f"{column} under {distortion}": compute_finite_means(rows, column, group_by="site")
        for distortion, rows in divergences.groupby("distortion")
        for column in ("estimate", "first")
    }
    checksum = compute_corpus_checksum()
    plans_by_stage: dict[str, StagePlans] = {}
    for label, settings in settings_by_label.items():
        plan = Plan(settings=settings, data=checksum, fingerprint=fingerprint)
        plans_by_stage[label] = {f"validation/{label}": plan}
    return plans_by_stage


def _to_log_probabilities(outputs: Any) -> Tensor:
    return getattr(outputs, "logits", outputs).log_softmax(-1)


def _compute_kl(outputs: Any, clean_log_probabilities: Tensor) -> Tensor:
    """Compute KL(clean ‖ outputs) over the last axis, for each example or token."""
    log_probabilities = _to_log_probabilities(outputs)
    terms = kl_div(log_probabilities, clean_log_probabilities, reduction="none", log_target=True)
    return terms.sum(-1)


def _load_image_task(settings: ValidationModelParams) -> tuple[nn.Module, Tensor]:
    """Load a timm model, and crops [examples, 3, size, size] of scikit-learn's two photographs."""
    import timm
    from sklearn.datasets import load_sample_images
    from torchvision.transforms import v2

    photos = [torch.tensor(photo).permute(2, 0, 1) / 255 for photo in load_sample_images().images]
    transform = v2.Compose(
        [v2.RandomResizedCrop(IMAGE_SIZE), v2.Normalize(IMAGENET_MEAN, IMAGENET_SD)]
    )
    with seed_torch(0, "crops"):
        images = torch.stack([transform(photos[index % 2]) for index in range(settings.examples)])
    return timm.create_model(f"hf_hub:{settings.name}", pretrained=True), images


def _load_text_task(settings: ValidationModelParams) -> tuple[nn.Module, Tensor]:
    """Load a Transformers model, and the first tokens [examples, tokens] of corpus passages."""
    model_classes = {
        "sentiment": transformers.AutoModelForSequenceClassification,
        "next token": transformers.AutoModelForCausalLM,
    }
    model = model_classes[settings.task].from_pretrained(settings.name, dtype=torch.float32)
    model.config.use_cache = False
    words = read_corpus().split()
    offsets = [2 * PASSAGE_WORD_COUNT * index for index in range(settings.examples)]
    passages = [" ".join(words[offset : offset + PASSAGE_WORD_COUNT]) for offset in offsets]
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.name)
    token_ids = tokenizer(passages, truncation=True, max_length=MAX_PASSAGE_TOKENS).input_ids
    return model, torch.tensor(token_ids)
