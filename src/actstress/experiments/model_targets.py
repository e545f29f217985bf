"""Resolving the `sites` and `defences` of `compare_models` in each of its models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from actstress.distortions import Distortion
from actstress.distortions.pruning import PRUNE
from actstress.injection.hooks import INPUT_SUFFIX, AnySite, WeightSite
from actstress.injection.injector import DistortionLevels, Target
from actstress.injection.sites import find_activation_sites, find_default_weight_sites
from actstress.injection.targets import find_targets
from actstress.support.errors import UserError

ACTIVATION_GROUP = "activations"
WEIGHT_GROUP = "weights"


class TargetResolver:
    """Finds the targets and defences of each model, where types in a list are alternatives.

    Args:
        all_models: The models that are compared. Each type must match in at least one.
        example_inputs: The inputs of one batch.
    """

    def __init__(self, all_models: Iterable[nn.Module], example_inputs: Any) -> None:
        self._module_types = {type(module) for model in all_models for module in model.modules()}
        self._example_inputs = example_inputs
        self._first_activation_site: str | None = None

    def find_targets(
        self, model: nn.Module, sites: Any, distortions: DistortionLevels, is_split_by_kind: bool
    ) -> list[Target]:
        """Create the targets of `model`.

        Args:
            model: One of `all_models`.
            sites: The argument of `compare_models`.
            distortions: The distortions that act at sites.
            is_split_by_kind: Whether masks skip the weights, and `prune` skips the values.
        """
        if not distortions:
            return []
        if sites is None:
            sites = self._find_default_groups(model)
        elif isinstance(sites, Mapping):
            sites = {name: self._select_patterns(model, group) for name, group in sites.items()}
        else:
            sites = self._select_patterns(model, sites)
        targets = find_targets(model, sites, distortions)
        if is_split_by_kind:
            targets = [_remove_skipped_distortions(target) for target in targets]
        return [target for target in targets if target.distortions]

    def select_defences(self, model: nn.Module, defences: Any) -> Any:
        """Return the argument `defences` without the types that only other models have."""
        if not isinstance(defences, Mapping):
            return defences  # None, or `find_defences` rejects it
        return {
            tuple(self._select_patterns(model, key)): defences[key]
            for key in self._select_patterns(model, defences)
        }

    def _select_patterns(self, model: nn.Module, patterns: Any) -> list[Any]:
        """Drop the types that only other models have, if `model` has another of the types."""
        is_single = isinstance(patterns, str) or not isinstance(patterns, Iterable)
        patterns = [patterns] if is_single else list(patterns)
        types = [pattern for pattern in patterns if isinstance(pattern, type)]
        own_types = _select_matched_types(types, {type(module) for module in model.modules()})
        if not own_types:
            return patterns
        other_types = _select_matched_types(types, self._module_types) - own_types
        return [
            pattern
            for pattern in patterns
            if not (isinstance(pattern, type) and pattern in other_types)
        ]

    def _find_default_groups(self, model: nn.Module) -> dict[str, list[str]]:
        """Group all hidden activations of `model`, whatever their class, and all its weights."""
        groups: dict[str, Sequence[AnySite]] = {
            ACTIVATION_GROUP: find_activation_sites(model, self._example_inputs, per_layer=False),
            WEIGHT_GROUP: find_default_weight_sites(model),
        }
        for group_name, group_sites in groups.items():
            if not group_sites:
                raise UserError(
                    f"`sites` is None, but found no hidden {group_name} in {type(model).__name__}; "
                    "pass `sites` from those that `actstress.sites` lists"
                )
        self._check_activation_kind(groups[ACTIVATION_GROUP][0].name)
        return {name: [site.name for site in group_sites] for name, group_sites in groups.items()}

    def _check_activation_kind(self, site_name: str) -> None:
        """Raise `UserError` if one model's activation sites are outputs, and another's inputs."""
        first_name = self._first_activation_site = self._first_activation_site or site_name
        if site_name.endswith(INPUT_SUFFIX) != first_name.endswith(INPUT_SUFFIX):
            raise UserError(
                f"`sites` is None, and the first activation site is {site_name!r} here but "
                f"{first_name!r} in the first model: only some activations are modules, so the "
                "distortions would differ. Pass `sites` that all models have, as in "
                "{'activations': ['*.conv2:input'], 'weights': ['*conv*:weight']}"
            )


def _select_matched_types(types: Iterable[type], module_types: set[type[nn.Module]]) -> set[type]:
    return {base for base in types if any(issubclass(cls, base) for cls in module_types)}


def _remove_skipped_distortions(target: Target) -> Target:
    """Remove masks from weights, and `prune` and weight-only schemes from values."""
    is_weight = all(isinstance(site, WeightSite) for site in target.sites)

    def is_skipped(distortion: Distortion) -> bool:
        if is_weight:
            return bool(distortion.mask_sampler)
        return distortion.function is PRUNE.function or not distortion.accepts_values

    distortions = {key: levels for key, levels in target.distortions.items() if not is_skipped(key)}
    return replace(target, distortions=distortions)
