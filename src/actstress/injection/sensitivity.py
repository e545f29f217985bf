"""`actstress.sensitivity`: the effect of each fault at each site, from a few backward passes.

With g the gradient of an output at a site, a fault changes that output by about
⟨g, distorted − clean⟩. This is attribution patching (Nanda 2023; Kramár et al. 2024), and the
Fisher sensitivity of mixed-precision quantizers.
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import pandas as pd
from pydantic import NonNegativeInt
from torch import nn

from actstress.distortions import Distortion
from actstress.distortions.hardware import INTEGER_FORMATS, bitflip, single_bit
from actstress.evaluation.params import MaskCount
from actstress.injection.calibration import Calibration, split_calibration_batches
from actstress.injection.estimator import SensitivityEstimator
from actstress.injection.injector import InjectionContext
from actstress.injection.model import wrap_model
from actstress.injection.outputs import OutputSelector
from actstress.injection.scoring import Scorer
from actstress.injection.sites import Patterns
from actstress.injection.targets import (
    find_calibration_sites,
    find_default_targets,
    find_targets,
    parse_site_distortions,
)
from actstress.support.errors import UserError
from actstress.support.schema import validate_value

DEFAULT_SENSITIVITY_LEVELS = {"deletion": (0.1,), "jitter": (0.25,), "quantize": (8, 4)}


def sensitivity(
    model: nn.Module,
    data: Iterable[Any],
    sites: Patterns | Mapping[str, Patterns] | None = None,
    distortions: Mapping[Any, Any] = DEFAULT_SENSITIVITY_LEVELS,
    masks: int = 16,
    seed: int = 0,
    *,
    metric: str = "auto",
    output: OutputSelector = None,
    axis: int | None = None,
    calibration: Iterable[Any] | None = None,
) -> pd.DataFrame:
    """Estimate the effect of each distortion at each site from gradients, with no injection.

    The same arguments give the same draws as in `stress`. The model and its gradients are unchanged
    afterwards.

    Args:
        model: A differentiable module whose outputs do not depend on earlier passes. It runs in
            eval mode, on its own device.
        data: An iterable of batches, as in `stress`. Labels are optional.
        sites: Module names, globs, types or named site groups, as in `stress`. The default is each
            hidden activation, and each weight of a linear, convolutional, attention or recurrent
            layer.
        distortions: The levels of each distortion, as in `stress`. Bit flips need the format
            `int8` or `uint8`.
        masks: The maximum number of draws per level. The estimates are means over the draws.
        seed: The random seed of the draws.
        metric: `"classification"`, `"next_token"`, or `"auto"` to infer which of them applies.
        output: The index or key of the logits in the model's outputs, or a function that selects
            them.
        axis: The unit axis, as in `stress`. By default it is inferred.
        calibration: The batches from which the sites' statistics are computed, as in `stress`.

    Returns:
        A row per `site`, `distortion` and `level`. `kl` estimates the KL divergence from the clean
        model, in nats per prediction. `agreement` estimates the percentage of predictions that
        are unchanged, and is NaN if an example has several predictions.

    Raises:
        UserError: If an argument is invalid, or a first-order estimate does not apply.
    """
    max_draws = validate_value(MaskCount, masks, "masks")
    seed = validate_value(NonNegativeInt, seed, "seed")
    distortion_levels = parse_site_distortions(distortions)
    for distortion in distortion_levels:
        if is_float_bit_flip(distortion):
            raise UserError(
                f"`distortions`: {distortion.name} uses a float format, and a gradient cannot "
                "estimate the effect of a flipped float bit; use `stress`, or the format int8 "
                "or uint8"
            )
    if callable(metric):
        raise UserError(
            "`metric` is a function; `sensitivity` expects 'auto', 'classification' or "
            "'next_token', so use `stress` for a custom metric"
        )
    with wrap_model(model, seed=seed, axis=axis) as wrapped_model:
        calibration_batches, batches = split_calibration_batches(wrapped_model, data, calibration)
        if sites is None:
            calibration_batches = iter(calibration_batches)
            first_batch = next(calibration_batches)
            targets = find_default_targets(model, first_batch.inputs, distortion_levels)
            calibration_batches = chain([first_batch], calibration_batches)
        else:
            targets = find_targets(model, sites, distortion_levels)
        calibration_sites = find_calibration_sites(targets, defences={}, fill="zero")
        statistics = Calibration(wrapped_model, calibration_sites, calibration_batches)
        scorer = Scorer(wrapped_model, metric, output)
        context = InjectionContext(wrapped_model, statistics, max_draws)
        estimator = SensitivityEstimator(context, targets, scorer)
        for batch in batches:
            estimator.add_batch(batch)
    return estimator.to_table()


def is_float_bit_flip(distortion: Distortion) -> bool:
    """Return whether `distortion` is `bitflip` or `single_bit` in a floating-point format."""
    function = getattr(distortion.function, "func", distortion.function)  # unwraps a `partial`
    number_format = getattr(distortion.function, "keywords", {}).get("format")
    return function in (bitflip, single_bit) and number_format not in INTEGER_FORMATS
