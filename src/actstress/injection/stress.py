"""`actstress.stress`: scoring any model under injected faults."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pydantic import NonNegativeInt
from torch import nn

from actstress.distortions import MASKS
from actstress.distortions.input_range import InputRange
from actstress.evaluation.params import FILL_MODES, MaskCount
from actstress.injection.batches import Forward
from actstress.injection.calibration import (
    Calibration,
    Defence,
    find_defences,
    split_calibration_batches,
)
from actstress.injection.injector import InjectionContext, Target
from actstress.injection.input_injector import InputInjector, split_distortions
from actstress.injection.model import wrap_model
from actstress.injection.outputs import OutputSelector
from actstress.injection.runner import InjectionRunner
from actstress.injection.scoring import Metric, Scorer
from actstress.injection.sites import Patterns
from actstress.injection.targets import find_calibration_sites, find_targets, parse_distortions
from actstress.support.errors import make_unknown_name_error
from actstress.support.schema import validate_value

DEFAULT_STRESS_LEVELS = {name: distortion.levels for name, distortion in MASKS.items()}


@dataclass(frozen=True)
class ResolvedTargets:
    """An internal value of `sites`: targets that each have their own distortions."""

    targets: list[Target]


def stress(
    model: nn.Module,
    data: Iterable[Any],
    sites: Patterns | Mapping[str, Patterns] | None = None,
    distortions: Mapping[Any, Any] = DEFAULT_STRESS_LEVELS,
    masks: int = 16,
    seed: int = 0,
    *,
    metric: str | Metric = "auto",
    output: OutputSelector = None,
    axis: int | None = None,
    forward: Forward | None = None,
    fill: str = "zero",
    defences: Mapping[Any, Defence] | None = None,
    calibration: Iterable[Any] | None = None,
    input_range: Any = (0, 1),
    ece: bool = False,
) -> pd.DataFrame:
    """Score a model with one site at a time distorted. The model is unchanged afterwards.

    Args:
        model: Any module. It runs in eval mode, on its own device.
        data: An iterable of batches: `(inputs, targets)` pairs, mappings with `labels`, or inputs
            alone, which are scored against the clean prediction.
        sites: Module names, globs or types. `name` is the module's output, `name:input` its input
            and `name:weight` a parameter. A mapping names site groups, whose sites are distorted
            together.
            It may be omitted if every distortion acts on the input.
        distortions: Maps each distortion to its levels. A key is a name, a `Distortion`, or a
            function `(width, level, generator)` that returns a multiplier per unit. Level 0 is no
            distortion.
        masks: The maximum number of draws per level. If there are no more distinct masks than
            that, each is used once.
        seed: The random seed of the draws, which equal the pipeline's draws for that seed.
        metric: `"classification"`, `"next_token"`, `"auto"` to infer which of them applies, or a
            function `(outputs, targets)` that returns a number, values to average, or a mapping
            from names to those.
        output: The index or key of the output to score, or a function that selects it.
        axis: The unit axis of the sites' values, overriding the one that `actstress.sites` shows.
            It also applies to a weight whose layer type does not determine the axis.
        forward: A function `(model, inputs)` to call instead of the model, as for text generation.
        fill: With `"zero"`, masks multiply each unit's value. With `"mean"`, a deleted unit takes
            its mean. With `"centred"`, masks multiply only the deviation from that mean.
        defences: Maps sites to `"clamp"`, `"unit_clamp"`, `"soft_cap"`, or a function from a tensor
            to a tensor. A defence is applied after the distortion, and at level 0 too.
        calibration: The batches from which the sites' means, SDs and ranges are computed. The
            default is all of `data`, or its first 1,000 examples if it can be iterated only once.
        input_range: The `(low, high)` of the model's inputs, each a number or one per channel. The
            levels of corruptions and attacks are shares of it, and their results are clipped to it.
        ece: Whether to add the column `ece`: the top class's expected calibration error in percent.

    Returns:
        A row per draw: `distortion`, `site`, `level`, `mask`, then the metrics, by default
        `accuracy` in percent and `loss`. With no labels there is `output_error` too: each output's
        RMS change over its clean SD across examples, averaged over the outputs.

    Raises:
        UserError: If an argument is invalid, or the logits or a unit axis cannot be inferred.
    """
    max_draws = validate_value(MaskCount, masks, "masks")
    seed = validate_value(NonNegativeInt, seed, "seed")
    input_levels, site_levels = split_distortions(parse_distortions(distortions))
    input_range = InputRange.from_argument(input_range)
    if fill not in FILL_MODES:
        raise make_unknown_name_error("fill", fill, FILL_MODES)
    with wrap_model(model, forward, seed, axis) as wrapped_model:
        if isinstance(sites, ResolvedTargets):
            targets = sites.targets
        else:
            targets = find_targets(model, sites, site_levels) if site_levels else []
        defences_by_site = find_defences(model, defences)
        scorer = Scorer(wrapped_model, metric, output, has_ece=ece)
        calibration_sites = find_calibration_sites(targets, defences_by_site, fill)
        calibration_batches, batches = split_calibration_batches(wrapped_model, data, calibration)
        statistics = Calibration(wrapped_model, calibration_sites, calibration_batches)
        context = InjectionContext(wrapped_model, statistics, max_draws, fill)
        input_injector = InputInjector(input_levels, input_range, scorer)
        runner = InjectionRunner(context, targets, scorer, defences_by_site, input_injector)
        for batch in batches:
            runner.score_batch(batch)
    input_injector.check_flat_examples()
    return runner.to_table()
