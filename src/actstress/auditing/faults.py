"""Planning an audit's faults: which distortions, at which levels, go to which sites."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from actstress.auditing.activation_values import Activations, find_activations
from actstress.auditing.auditor import to_per_example_distortion
from actstress.auditing.layers import QuantizedSites, find_quantized_sites
from actstress.distortions.schemes import DEFAULT_SCHEME, QUANTIZE, SCHEMES
from actstress.injection.calibration import Calibration
from actstress.injection.hooks import AnySite, ValueSite, WeightSite
from actstress.injection.injector import DistortionLevels, Target
from actstress.injection.model import WrappedModel
from actstress.injection.sensitivity import DEFAULT_SENSITIVITY_LEVELS
from actstress.injection.sites import Patterns, find_activation_sites, find_sites, find_value_sites
from actstress.injection.targets import parse_site_distortions
from actstress.support.errors import UserError, make_unknown_name_error


class AuditSites(NamedTuple):
    """Where an audit's faults go.

    Attributes:
        quantized: The sites that get `quantize`.
        distorted: The values that get the other distortions.
        flipped: The values that get bit flips and the clamp.
    """

    quantized: QuantizedSites
    distorted: Sequence[ValueSite]
    flipped: Activations

    def list_fault_sites(self) -> list[AnySite]:
        """List the quantised and the distorted sites. A site may occur twice."""
        return [*self.quantized.weights, *self.quantized.values, *self.distorted]


def resolve_distortions(
    distortions: Mapping[Any, Any] | None, scheme: str | None
) -> tuple[DistortionLevels, str]:
    """Validate the arguments `distortions` and `scheme` of `audit`.

    Returns:
        The levels above 0 of each distortion, whose masks are per example; and the scheme's name.
    """
    if scheme is not None and not (isinstance(scheme, str) and scheme in SCHEMES):
        raise make_unknown_name_error("scheme", str(scheme), SCHEMES)
    if distortions is None:
        distortions = dict(DEFAULT_SENSITIVITY_LEVELS)
        if bit_widths := SCHEMES[scheme or DEFAULT_SCHEME].distortion.allowed_levels:
            distortions[QUANTIZE.name] = bit_widths
    if scheme and isinstance(distortions, Mapping):
        distortions = _set_scheme(distortions, scheme)
    distortion_levels = {}
    scheme_names = {entry.distortion.function: name for name, entry in SCHEMES.items()}
    for distortion, levels in parse_site_distortions(distortions).items():
        if not any(levels):
            raise UserError(
                f"`distortions`: {distortion.name} needs a level above 0; got {list(levels)}"
            )
        if distortion.name == QUANTIZE.name and not (
            scheme := scheme_names.get(distortion.function)
        ):
            raise UserError(
                "`distortions` has a function of your own named 'quantize', but an audit expects "
                "one of its schemes under that name; rename the function"
            )
        distortion_levels[to_per_example_distortion(distortion)] = tuple(filter(None, levels))
    return distortion_levels, scheme or DEFAULT_SCHEME


def resolve_sites(
    model: WrappedModel, patterns: Patterns | None, activation_names: Sequence[str], inputs: Any
) -> AuditSites:
    """Find the sites of an audit.

    Args:
        model: The audited model.
        patterns: The argument `sites` of `audit`.
        activation_names: The activations, if they are known.
        inputs: A batch's inputs, on which the model is traced.
    """
    if patterns is None:
        quantized = find_quantized_sites(model, inputs)
        values = find_value_sites(model.module, activation_names) if activation_names else []
    else:
        sites = find_sites(model.module, patterns)
        values = [site for site in sites if isinstance(site, ValueSite)]
        weights = [site for site in sites if isinstance(site, WeightSite)]
        quantized = QuantizedSites(weights, values, is_user_selected=True)
    if values:
        return AuditSites(quantized, values, Activations(values, values))
    default_sites = find_activation_sites(model.module, inputs)
    if not default_sites:
        raise UserError(
            f"`model`: found no hidden layer in {type(model.module).__name__}; pass `sites` with "
            "at least one activation site. `actstress.sites` lists them"
        )
    activations = find_activations(model, inputs, default_sites)
    return AuditSites(quantized, default_sites if patterns is None else [], activations)


def build_targets(sites: AuditSites, distortions: DistortionLevels) -> list[Target]:
    """Build one target per site that has any distortion.

    Weights get only `quantize`: all examples would share a random weight fault, so one draw would
    be a poor estimate.
    """
    _check_weights_are_quantized(sites, distortions)
    quantized = sites.quantized
    targets: dict[str, Target] = {}
    for site in sites.list_fault_sites():
        is_quantized = site in quantized.weights or site in quantized.values
        site_distortions = {}
        for distortion, levels in distortions.items():
            if distortion.name != QUANTIZE.name:
                is_applied = site in sites.distorted
            else:
                is_supported = distortion.accepts_values or isinstance(site, WeightSite)
                is_applied = is_quantized and is_supported
            if is_applied:
                site_distortions[distortion] = levels
        if site_distortions:
            target = Target(site.name, [site], site_distortions, site.is_named_explicitly)
            targets.setdefault(site.name, target)
    return list(targets.values())


def drop_ineffective_levels(targets: list[Target], calibration: Calibration) -> list[Target]:
    """Drop each level that changes none of a site's units, so that it is not ranked as harmless."""
    effective_targets = []
    for target in targets:
        distortions = target.distortions
        if unit_counts := calibration.get_unit_counts(target.name) - {1}:
            distortions = {
                distortion: effective_levels
                for distortion, levels in distortions.items()
                if (effective_levels := distortion.select_effective_levels(levels, unit_counts))
            }
        if distortions:
            effective_targets.append(replace(target, distortions=distortions))
    if not effective_targets:
        requested_levels = {
            distortion.name: list(levels)
            for target in targets
            for distortion, levels in target.distortions.items()
        }
        raise UserError(
            f"`distortions` is {requested_levels}, and no level changes any unit of the audited "
            "sites; use higher levels"
        )
    return effective_targets


def _set_scheme(distortions: Mapping[Any, Any], scheme: str) -> dict[Any, Any]:
    """Return `distortions` with `scheme` in the entry of `quantize`."""
    key = next((key for key in distortions if str(key).lower() == QUANTIZE.name), None)
    if key is None:
        raise UserError(
            f"`scheme` is {scheme!r}, but `distortions` has only {list(distortions)}; add "
            "'quantize' with its levels, or omit `scheme`"
        )
    value = distortions[key]
    entry = dict(value) if isinstance(value, Mapping) else {"levels": value}
    if entry.get("scheme") not in (None, scheme):
        raise UserError(
            f"`scheme` is {scheme!r}, but `distortions` gives quantize the scheme "
            f"{entry['scheme']!r}; pass only one of them"
        )
    return {**distortions, key: entry | {"scheme": scheme}}


def _check_weights_are_quantized(sites: AuditSites, distortions: DistortionLevels) -> None:
    """Raise `UserError` for weights with no quantiser, or a weight-only scheme with no weights."""
    weights = sites.quantized.weights
    quantizer = next((key for key in distortions if key.name == QUANTIZE.name), None)
    if quantizer:
        if not quantizer.accepts_values and not weights:
            raise UserError(
                "`scheme` quantises only weights, but the audited sites include none; add sites "
                "such as 'name:weight' to `sites`, or use another scheme"
            )
        return
    for site in weights:
        if site.is_named_explicitly or not sites.distorted:
            raise UserError(
                f"`sites` includes the weight {site.name!r}, but `distortions` has only "
                f"{[distortion.name for distortion in distortions]}, and an audit only quantises "
                "weights; add `quantize`, or use `stress`"
            )
