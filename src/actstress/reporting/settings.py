"""Generate the sentences that describe a report's network and distortions."""

from collections.abc import Iterable, Mapping
from typing import Any

from actstress.distortions.schemes import SCHEMES
from actstress.models.params import TIMM_PREFIX, TRANSFORMER_KINDS
from actstress.reporting.formatting import format_list
from actstress.reporting.names import capitalize_label, get_scheme_labels
from actstress.support.schema import is_dotted_path

DISTORTION_DESCRIPTIONS = {
    "deletion": "Deletion zeroes a share of the units.",
    "spike": "A spike amplifies one unit.",
    "noise": "Noise multiplies each unit by a random factor.",
    "jitter": "Jitter adds noise to each value.",
    "quantize": "Quantization rounds each value to a number of bits.",
    "prune": "Pruning zeroes the smallest values.",
    "gaussian_noise": "Gaussian noise is added to each element of the input.",
    "impulse_noise": "Impulse noise sets a share of the input to its lowest or highest value.",
    "blur": "Blur smooths each image.",
    "contrast": "Contrast moves each image towards its mean.",
    "brightness": "Brightness adds a constant to each image.",
    "rotation": "Rotation turns each image.",
    "fgsm": "FGSM attacks the input in one step, changing no element by more than ε.",
    "pgd": "PGD attacks the input in many steps, changing no element by more than ε.",
}
NETWORK_LABELS = {"mlp": "MLP", "cnn": "CNN", "vit": "vision transformer", "gpt": "GPT"}
NORM_LABELS = {"layer": "LayerNorm", "rms": "RMSNorm", "batch": "BatchNorm", "none": "no norm"}


def describe_setup(params: Mapping[str, Any], distortions: Iterable[str]) -> str:
    """Describe the network, its training and the distortions, in plain text.

    Args:
        params: Params as nested dicts. Any key may be absent.
        distortions: Distortion names. Those with no description and no `scheme` are skipped.
    """
    sentences = [
        _describe_network(params.get("model", {})),
        _describe_recipe(params.get("train", {})),
    ]
    if params.get("model", {}).get("kind") == "gpt" and "swiglu" in params.get("activations", ()):
        sentences.insert(1, "SwiGLU has two thirds of the units, and so as many weights.")
    if epsilon := params.get("train", {}).get("adversarial", {}).get("epsilon"):
        sentences.append(f"Training was adversarial, with ε = {epsilon:g} of the input's range.")
    schemes = {name: entry.get("scheme") for name, entry in params.get("distortions", {}).items()}
    descriptions = DISTORTION_DESCRIPTIONS | {
        name: f"{capitalize_label(label)} rounds to {SCHEMES[schemes[name]].description}."
        for name, label in get_scheme_labels(schemes).items()
    }
    sentences += [descriptions.get(name, "") for name in distortions]
    return " ".join(filter(None, sentences))


def _describe_network(model_params: Mapping[str, Any]) -> str:
    kind = model_params.get("kind", "")
    if is_dotted_path(kind):
        return f"The network is built by {kind}."
    if kind.startswith(TIMM_PREFIX):
        return f"The network is timm's {kind.removeprefix(TIMM_PREFIX)}, from random weights."
    if kind == "resnet":
        return _describe_resnet(model_params)
    if kind not in NETWORK_LABELS:
        return ""
    size_keys = ["width", "depth", "bottleneck"]
    has_no_bottleneck = "bottleneck" in model_params and model_params["bottleneck"] is None
    if not (has_no_bottleneck or model_params.get("depth", 1) > 1 or kind in TRANSFORMER_KINDS):
        size_keys.remove("width")  # the only hidden layer has the bottleneck's width
    phrases = [f"{key} {model_params[key]}" for key in size_keys if model_params.get(key)]
    if kind == "gpt" and "context" in model_params:
        phrases.append(f"a context of {model_params['context']} characters")
    if "norm" in model_params:
        phrases.append(NORM_LABELS[model_params["norm"]])
    return f"The {NETWORK_LABELS[kind]} has {format_list(phrases)}." if phrases else ""


def _describe_resnet(model_params: Mapping[str, Any]) -> str:
    name = f"ResNet-{6 * model_params['depth'] + 2}" if "depth" in model_params else "ResNet"
    phrases = [f"{model_params['width']} channels at first"] if "width" in model_params else []
    if "norm" in model_params:
        phrases.append(NORM_LABELS[model_params["norm"]])
    return f"The network is a {name}" + (f", with {format_list(phrases)}." if phrases else ".")


def _describe_recipe(train_params: Mapping[str, Any]) -> str:
    """Name the optimizer and the augmentations, unless they are the defaults."""
    phrases = ["SGD with momentum"] if train_params.get("optimizer") == "sgd" else []
    phrases += [f"random {name}s" for name in train_params.get("augment", ())]
    return f"Training used {format_list(phrases)}." if phrases else ""
