"""The registry of distortions by name. Importing it does not import torch."""

from actstress.distortions.attacks import ATTACKS
from actstress.distortions.corruptions import CORRUPTIONS
from actstress.distortions.distortion import Distortion, MaskArray
from actstress.distortions.hardware import BITFLIP, JITTER, SINGLE_BIT
from actstress.distortions.masks import DELETION, NOISE, SPIKE
from actstress.distortions.pruning import PRUNE
from actstress.distortions.schemes import QUANTIZE
from actstress.support.errors import make_unknown_name_error
from actstress.support.schema import import_object, is_dotted_path

__all__ = ["DISTORTIONS", "MASKS", "Distortion", "find_distortion", "sample_masks"]

MASKS = {distortion.name: distortion for distortion in (DELETION, SPIKE, NOISE)}
HARDWARE_DISTORTIONS = {
    distortion.name: distortion for distortion in (JITTER, QUANTIZE, BITFLIP, SINGLE_BIT)
}
DISTORTIONS: dict[str, Distortion] = {
    **MASKS,
    **HARDWARE_DISTORTIONS,
    **{distortion.name: distortion for distortion in (PRUNE, *CORRUPTIONS, *ATTACKS)},
}


def find_distortion(name: str) -> Distortion:
    """Look up a built-in distortion, or import the function or `Distortion` at a dotted path."""
    if is_dotted_path(name):
        plugin = import_object(name)
        return plugin if isinstance(plugin, Distortion) else Distortion(plugin)
    if name not in DISTORTIONS:
        raise make_unknown_name_error("distortion", name, DISTORTIONS)
    return DISTORTIONS[name]


def sample_masks(name: str, level: float, unit_count: int, max_draws: int, seed: int) -> MaskArray:
    """Return up to `max_draws` masks [draws, units] of the distortion `MASKS[name]`."""
    return MASKS[name].sample_masks(level, unit_count, max_draws, seed)
