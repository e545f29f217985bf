"""The audit's predictions for int8, beside the effect of really quantising with torchao."""

import tempfile
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div
from torchao.quantization import (
    Int8DynamicActivationInt8WeightConfig,
    Int8Tensor,
    Int8WeightOnlyConfig,
    quantize_,
)
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import actstress
from actstress.auditing.ranking import select_evenly_spaced
from actstress.auditing.sampling import sample_examples
from actstress.injection.model import wrap_model
from actstress.injection.scoring import Scorer
from benchmarks.audit_job import TEXT_PATH

# By the audit's `kind`: a label, and torchao's configuration.
CONFIGS = {
    "weights": ("weights", Int8WeightOnlyConfig),
    "both": ("weights and inputs", Int8DynamicActivationInt8WeightConfig),
}
WINDOW_LENGTH = 32  # tokens
# By label: the hub name, the model's class, and the number of windows, of which half are held out.
MODELS = {
    "DistilBERT": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        AutoModelForSequenceClassification,
        512,
    ),
    "distilgpt2": ("distilbert/distilgpt2", AutoModelForCausalLM, 32),
}


def measure_deployment(device: torch.device) -> list[dict[str, Any]]:
    """Compare the audit with torchao on two pretrained models."""
    rows = []
    text = TEXT_PATH.read_text("utf-8")
    for label, (hub_name, model_class, window_count) in MODELS.items():
        model = model_class.from_pretrained(hub_name, dtype=torch.float32).to(device).eval()
        starts = select_evenly_spaced(range(len(text) - 1000), window_count)
        passages = [text[start : start + 1000].partition("\n")[2] for start in starts]
        tokenizer = AutoTokenizer.from_pretrained(hub_name)
        encoding = tokenizer(passages, truncation=True, max_length=WINDOW_LENGTH)
        is_causal = model_class is AutoModelForCausalLM
        for row in compare_with_torchao(model, torch.tensor(encoding["input_ids"]), is_causal):
            columns = {"Model": label, "int8": row["quantized"], "Kept in float32": row["kept"]}
            for heading, name, template in [
                ("KL", "kl", "{:.2g}"),
                ("Changed (%)", "changed", "{:.1f}"),
                ("Rise in loss", "rise_in_loss", "{:z.3f}"),
            ]:
                values = [row[side].get(name) for side in ("predicted", "measured")]
                texts = ["–" if value is None else template.format(value) for value in values]
                has_labels = is_causal or name != "rise_in_loss"
                columns[heading] = " / ".join(texts) if has_labels else "–"
            rows.append(columns)
    return rows


def compare_with_torchao(model: Any, tokens: Tensor, is_causal: bool) -> list[dict[str, Any]]:
    """Audit `model` on `tokens` [examples, positions], and quantise it as the audit did.

    Returns:
        A row per deployment, with the `predicted` and `measured` scores on the audit's held-out
        examples. The rows that keep other layers than the advised ones have no prediction.
    """
    data = [(batch, batch) if is_causal else batch for batch in tokens.split(16)]
    with tempfile.TemporaryDirectory() as output_directory:
        report = actstress.audit(
            model,
            data,
            output_directory,
            scheme="dynamic",
            distortions={"quantize": [8]},
            examples=len(tokens),
            clean_examples=len(tokens),
        )
    with wrap_model(model) as wrapped_model:
        sample = sample_examples(Scorer(wrapped_model, "auto", None), data, len(tokens), seed=0)
    held_out = torch.cat([batch.inputs for batch in sample.held_out.iter_batches()])
    held_out = held_out.to(model.device)

    linear_model = _convert_to_linear(model)
    clean_logits = _predict_logits(linear_model, held_out, is_causal)
    torch.testing.assert_close(
        clean_logits, _predict_logits(model, held_out, is_causal), rtol=1e-3, atol=1e-3
    )
    embedding = linear_model.get_input_embeddings().weight
    tied_names = [
        name
        for name, module in linear_model.named_modules()
        if isinstance(module, nn.Linear) and module.weight is embedding
    ]
    site_names = report.layers["site"]
    layer_names = _get_layer_names(site_names[site_names.str.endswith(":weight")])
    assert layer_names == _get_layer_names(site_names[site_names.str.endswith(":input")])

    rows = []
    for kind, (label, config_class) in CONFIGS.items():
        advice = report.precision.set_index("kind").loc[kind]
        advised_names = _get_layer_names(advice["keep"].split(", "))
        other_names = [name for name in layer_names if name not in advised_names]
        for kept, kept_names, suffix in [
            ("none", [], ""),
            (f"the {len(advised_names)} advised", advised_names, "_kept"),
            ("as many others", select_evenly_spaced(other_names, len(advised_names)), None),
        ]:
            quantized_model = deepcopy(linear_model)
            actual = _quantize_layers(quantized_model, config_class(), tied_names + kept_names)
            expected = set(layer_names) - set(kept_names)
            assert actual == expected, f"only one side quantises {actual ^ expected}"
            logits = _predict_logits(quantized_model, held_out, is_causal)
            labels = held_out[:, 1:].flatten() if is_causal else clean_logits.argmax(1)
            measured = _score_logits(logits, clean_logits, labels)
            predicted = {} if suffix is None else {name: advice[name + suffix] for name in measured}
            rows.append(
                {"quantized": label, "kept": kept, "predicted": predicted, "measured": measured}
            )
    return rows


def _get_layer_names(site_names: Sequence[str]) -> list[str]:
    return [name.partition(":")[0] for name in site_names]


def _convert_to_linear(model: nn.Module) -> Any:
    """Return a copy of `model` with `nn.Linear` in place of `Conv1D`, which torchao skips."""
    model = deepcopy(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, Conv1D):
            linear = nn.Linear(*module.weight.shape, device="meta")
            linear.weight = nn.Parameter(module.weight.T.contiguous())
            linear.bias = module.bias
            model.set_submodule(name, linear)
    return model


def _quantize_layers(model: nn.Module, config: Any, kept_names: Sequence[str]) -> set[str]:
    """Quantise the linear layers other than `kept_names`, and return those that torchao changed."""
    quantize_(
        model, config, lambda layer, name: type(layer) is nn.Linear and name not in kept_names
    )
    return {
        name
        for name, module in model.named_modules()
        if isinstance(getattr(module, "weight", None), Int8Tensor)
    }


@torch.no_grad()
def _predict_logits(model: nn.Module, tokens: Tensor, is_causal: bool) -> Tensor:
    """Return [predictions, classes]. A causal model's last position has no label."""
    logits = model(tokens).logits
    return logits[:, :-1].flatten(0, 1) if is_causal else logits


def _score_logits(logits: Tensor, clean_logits: Tensor, labels: Tensor) -> dict[str, float]:
    log_q, log_p = logits.double().log_softmax(1), clean_logits.double().log_softmax(1)
    return {
        "kl": kl_div(log_q, log_p, reduction="batchmean", log_target=True).item(),
        "changed": 100 * (logits.argmax(1) != clean_logits.argmax(1)).float().mean().item(),
        "rise_in_loss": (cross_entropy(log_q, labels) - cross_entropy(log_p, labels)).item(),
    }
