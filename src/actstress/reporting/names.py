"""Labels of activations, distortions, sites and settings. CSV files keep the keys."""

from collections.abc import Iterable, Mapping

import pandas as pd

from actstress.distortions.schemes import SCHEMES
from actstress.support.schema import is_dotted_path

ACRONYMS = ("ReLU", "ReLU1", "PReLU", "ELU", "GELU", "SiLU", "SwiGLU", "DyT")
ACRONYM_LABELS = {acronym.lower(): acronym for acronym in ACRONYMS}
SETTING_LABELS = {
    "train.lr": "learning rate",
    "train.mask.level": "level of training noise",
    "train.adversarial.epsilon": "adversarial training ε",
    "train.adversarial.steps": "attack steps in training",
    "data.name": "data set",
    "data.file": "data file",
    "model.kind": "network",
}
SITE_LABELS = {
    "pre_norm": "before the norm",
    "post_norm": "after the norm",
    "pre_activation": "before the activation",
    "post_activation": "after the activation",
    "residual": "on the residual stream",
    "weights": "on the weights",
    "activations": "on the activations",
    "input": "on the input",
}
DISTORTION_LABELS = {
    "quantize": "quantization",
    "prune": "pruning",
    "bitflip": "bit flips",
    "single_bit": "one bit flip",
    "gaussian_noise": "Gaussian noise",
    "impulse_noise": "impulse noise",
    "fgsm": "FGSM attack",
    "pgd": "PGD attack",
}


def get_activation_labels(keys: Iterable[str]) -> dict[str, str]:
    """Map each activation key to a label, such as `GELU` or `SiLU then Tanh`.

    Keys whose labels would collide map to themselves.
    """
    labels = {key: " then ".join(map(_format_activation_key, key.split("-"))) for key in keys}
    all_labels = list(labels.values())
    return {key: label if all_labels.count(label) == 1 else key for key, label in labels.items()}


def label_activations(table: pd.DataFrame, labels: dict[str, str]) -> pd.DataFrame:
    """Return `table` with each key in its `activation` column replaced by its label, if any."""
    return table.assign(activation=table["activation"].map(lambda key: labels.get(key, key)))


def get_distortion_label(name: str) -> str:
    return DISTORTION_LABELS.get(name, name)


def get_scheme_labels(schemes: Mapping[str, str | None]) -> dict[str, str]:
    """Map each distortion name that has a scheme in `schemes` to a label, such as `MX`.

    The label includes the name, as in `low (MX)`, if the user chose it or the scheme is repeated.
    """
    labels = {}
    for name, scheme in schemes.items():
        if scheme in SCHEMES:
            label = SCHEMES[scheme].label
            is_unique = list(schemes.values()).count(scheme) == 1 and label not in schemes
            is_name_redundant = is_unique and name in ("quantize", scheme)
            labels[name] = label if is_name_redundant else f"{name} ({label})"
    return labels


def capitalize_label(label: str) -> str:
    """Capitalize the first letter of `label`, and leave the others unchanged."""
    return label[:1].upper() + label[1:]


def get_setting_label(key: str) -> str:
    """Return the label of a dotted params key: `batch size` for `train.batch_size`."""
    default_label = key.partition(".")[2].replace("_", " ").replace(".", " ") or key
    return SETTING_LABELS.get(key, default_label)


def _format_activation_key(key: str) -> str:
    if is_dotted_path(key):
        return key.rpartition(".")[2]
    first_word, *other_words = key.split("_")
    words = [ACRONYM_LABELS.get(first_word, first_word.title())]
    words += [ACRONYM_LABELS.get(word, word) for word in other_words]
    return " ".join(words)
