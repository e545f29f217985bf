"""Applying a distortion of the input to one batch."""

from functools import partial

from torch import Tensor, nn

from actstress.distortions.distortion import Distortion
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import UnitStatistics
from actstress.support.errors import UserError

INPUT_SEED = 0  # every network gets the same corruption


def distort_inputs(
    distortion: Distortion,
    level: float,
    inputs: Tensor,
    bounds: tuple[float, float],
    offset: int = 0,
    attack_target: tuple[nn.Module, Tensor] | None = None,
) -> Tensor:
    """Return a distorted copy of `inputs`, clipped to `bounds`.

    Args:
        distortion: A distortion that `acts_on_input`.
        level: Its level, above 0.
        inputs: A batch [examples, ...], scaled by `InputRange.to_unit_range`.
        bounds: `InputRange.bounds`.
        offset: The number of input elements in earlier batches.
        attack_target: For an attack, the `UnitRangeClassifier` and the labels.
    """
    if distortion.needs_images and inputs.dim() != 4:
        raise UserError(
            f"{distortion.name} needs images of [examples, channels, height, width]; got inputs of "
            f"shape {tuple(inputs.shape)}. For those, use gaussian_noise or an attack"
        )
    sampler = DistortionSampler(distortion, level, 1, INPUT_SEED, inputs.shape[-1], inputs.device)
    get_statistics = partial(UnitStatistics.from_value, inputs)
    distorted = sampler.apply_draw(inputs, 0, get_statistics, offset, attack_target=attack_target)
    return distorted.clamp(*bounds)
