"""Converting the arguments `sites` and `distortions` to targets."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from actstress.distortions import Distortion
from actstress.distortions.distortion import MaskArray, MaskSampler, create_mask
from actstress.distortions.params import Levels, validate_distortion
from actstress.injection.axes import get_weight_layout
from actstress.injection.calibration import Defence
from actstress.injection.hooks import AnySite, ValueSite
from actstress.injection.injector import DistortionLevels, Target
from actstress.injection.sites import find_activation_sites, find_default_weight_sites, find_sites
from actstress.support.errors import UserError
from actstress.support.schema import check_unique, validate_value

MaskFunction = Callable[[int, float, np.random.Generator], ArrayLike]  # (width, level, generator)


def parse_distortions(distortions: Mapping[Any, Any]) -> dict[Distortion, tuple[float, ...]]:
    """Validate the argument `distortions`, and return the levels of each `Distortion`."""
    if not isinstance(distortions, Mapping) or not distortions:
        raise UserError(
            "`distortions` must map names to levels, as in {'spike': [0, 0.9]}; got "
            f"{distortions!r}"
        )
    entries = [
        _parse_callable_entry(key, value) if callable(key) else _parse_named_entry(str(key), value)
        for key, value in distortions.items()
    ]
    check_unique(distortion.name for distortion, _ in entries)
    return dict(entries)


def parse_site_distortions(distortions: Mapping[Any, Any]) -> dict[Distortion, tuple[float, ...]]:
    """Call `parse_distortions`, and reject any distortion that acts on the input."""
    distortion_levels = parse_distortions(distortions)
    for distortion in distortion_levels:
        if distortion.acts_on_input:
            raise UserError(
                f"`distortions`: {distortion.name} acts on the input; expected distortions of a "
                "layer, so use `stress` for this one"
            )
    return distortion_levels


def find_targets(model: nn.Module, sites: Any, distortions: DistortionLevels) -> list[Target]:
    """Create a target for each site that `sites` matches or, if it is a mapping, each group."""
    if not isinstance(sites, Mapping) or not sites:
        matched_sites = find_sites(model, () if sites is None else sites)
        return [
            Target(site.name, [site], distortions, site.is_named_explicitly)
            for site in matched_sites
        ]
    return [
        Target(group_name, _deduplicate_sites(find_sites(model, patterns)), distortions)
        for group_name, patterns in sites.items()
    ]


def find_default_targets(
    model: nn.Module, example_inputs: Any, distortions: DistortionLevels
) -> list[Target]:
    """Create a target for each hidden activation and each default weight site of `model`.

    A weight's target omits the distortions for which it has too few units, and an activation's
    target those that apply only to weights.
    """
    value_distortions = {key: levels for key, levels in distortions.items() if key.accepts_values}
    targets = [
        Target(site.name, [site], value_distortions, is_named_explicitly=False)
        for site in find_activation_sites(model, example_inputs)
    ]
    for site in find_default_weight_sites(model):
        axis, shape = get_weight_layout(site, None)
        applicable_distortions = {
            distortion: levels
            for distortion, levels in distortions.items()
            if shape[axis or 0] >= distortion.min_units
        }
        targets.append(Target(site.name, [site], applicable_distortions, is_named_explicitly=False))
    if not targets:
        raise UserError(
            "`sites` is None, but `model` has no activation or layer of a known type; pass "
            "`sites` from those that `actstress.sites` lists"
        )
    return targets


def find_calibration_sites(
    targets: list[Target], defences: Mapping[ValueSite, Defence], fill: str
) -> set[ValueSite]:
    """Find the sites whose statistics a defence, the fill mode or a distortion may need."""
    sites = {site for site, defence in defences.items() if not callable(defence)}
    for target in targets:
        if fill != "zero" or any(distortion.needs_statistics for distortion in target.distortions):
            sites.update(site for site in target.sites if isinstance(site, ValueSite))
    return sites


def _parse_named_entry(name: str, value: Any) -> tuple[Distortion, tuple[float, ...]]:
    """Parse an entry whose `value` is a mapping as in params.yaml, or only the levels."""
    entry = dict(value) if isinstance(value, Mapping) else {"levels": value}
    if "function" not in entry:
        name = name.lower()
    if "levels" in entry:
        entry["levels"] = np.ravel(entry["levels"]).tolist()
    params = validate_distortion(name, entry)
    return params.create_distortion(name), params.levels


def _parse_callable_entry(key: Any, value: Any) -> tuple[Distortion, tuple[float, ...]]:
    """Parse an entry whose `key` is a `Distortion` or a `MaskFunction`, with levels as `value`."""
    distortion = key if isinstance(key, Distortion) else _wrap_mask_function(key)
    levels = validate_value(Levels, np.ravel(value).tolist(), distortion.name)
    if distortion is key:  # a mask function accepts any level
        for level in levels:
            distortion.check_level(level)
    return distortion, levels


def _wrap_mask_function(function: MaskFunction) -> Distortion:
    """Create a mask distortion from a `function` that draws its own random numbers."""
    name = getattr(function, "__name__", "custom")

    def pack_arguments(generator: np.random.Generator, draw_count: int, width: int) -> Any:
        """Defer the sampling to `draw_masks`, because `function` also needs the level."""
        return generator, draw_count, width

    def draw_masks(_: Any, arguments: Any, level: float) -> MaskArray:
        generator, draw_count, width = arguments
        # With one generator per mask, no mask depends on how many numbers the others consume.
        masks = [
            np.asarray(function(width, level, mask_generator), float)
            for mask_generator in generator.spawn(draw_count)
        ]
        for mask in masks:
            if mask.shape != (width,) or not np.isfinite(mask).all():
                raise UserError(
                    f"`distortions`: {name} must return {width} finite multipliers at this site; "
                    f"got shape {mask.shape} with {np.isfinite(mask).sum()} finite. Wrap a "
                    "function of the values themselves in `actstress.Distortion`"
                )
        return np.array(masks)

    return create_mask(name, MaskSampler(draw_masks, pack_arguments))


def _deduplicate_sites(sites: list[AnySite]) -> list[AnySite]:
    """Keep the first site of each tied weight or shared module, so that it is distorted once."""
    unique_sites: dict[Any, AnySite] = {}
    for site in sites:
        if isinstance(site, ValueSite):
            suffix = site.name.partition(":")[2]
            unique_sites.setdefault((site.module, suffix), site)
        else:
            unique_sites.setdefault(site.weight.data_ptr(), site)
    return list(unique_sites.values())
