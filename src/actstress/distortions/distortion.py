"""The `Distortion` type, and the `MaskSampler` from which mask distortions are built."""

from __future__ import annotations

__lazy_modules__ = ["torch"]

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from math import inf
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from actstress.support.errors import UserError
from actstress.support.seeding import create_rng

if TYPE_CHECKING:
    from torch import Tensor

    from actstress.distortions.draw import Draw

INPUT_SITE = "input"  # the `site` of a distortion that acts on the input

MaskArray = NDArray[np.float64]  # [draws, units]


@dataclass(frozen=True)
class Distortion:
    """A function that distorts a tensor, with its levels and capabilities.

    Attributes:
        function: Maps `(value, level, draw)` to a distorted copy of `value` [..., units]. It is
            never called at level 0, which means no distortion.
        name: The name in results, which also seeds the draws. Defaults to `function.__name__`.
        label: The meaning of a level, as the label of a figure's x axis.
        levels: The default levels.
        axis: The scale of a figure's x axis. With `"falling"`, a lower level is more severe.
        min_level: The lowest valid level above 0.
        max_level: The highest valid level.
        integer_levels: Whether levels must be integers.
        allowed_levels: The only valid levels above 0. If empty, the three fields above decide.
        random: Whether `function` uses random numbers. If not, each level has one draw.
        differentiable: Whether `function` propagates gradients, as training with it requires.
        accepts_values: Whether it applies to a module's input or output. If not, only to weights.
        needs_units: Whether the unit axis of every distorted tensor must be known.
        needs_weight_units: Whether a weight's unit axis must be known even without `needs_units`.
        scales_embedding_rows: Whether an embedding's units are its rows instead of its columns, as
            for a quantizer with a scale per row.
        needs_statistics: Whether `function` may read `draw.clean`, which needs a calibration pass.
        min_units: The minimum number of units at a site.
        has_effect: Maps `(level, unit_count)` to False if the distortion is then the identity.
            For a weight and a distortion that is no mask, the count is of its elements.
        host_draws_per_element: The number of random values generated on the host per element at
            level 1. It limits how many elements are distorted at once.
        mask_sampler: The source of `draw.multipliers`, if the distortion is a per-unit mask.
        acts_on_input: Whether `value` is the model's input, scaled to the range 0 to 1, instead of
            a site's value. It then has one draw, which is the same for every network.
        needs_images: Whether that input must be [examples, channels, height, width].
        needs_model: Whether it is an attack, which reads `draw.attack_target`.
        stops_at_first_error: Whether an attack returns an example as soon as it is misclassified.
            It then stays wrong at higher levels, and every metric except accuracy is NaN.
    """

    function: Callable[..., Any]
    name: str = ""
    _: KW_ONLY
    label: str = "level"
    levels: tuple[float, ...] = ()
    axis: Literal["linear", "log", "falling"] = "linear"
    min_level: float = 0
    max_level: float = inf
    integer_levels: bool = False
    allowed_levels: tuple[float, ...] = ()
    random: bool = True
    differentiable: bool = True
    accepts_values: bool = True
    needs_units: bool = True
    needs_weight_units: bool = False
    scales_embedding_rows: bool = False
    needs_statistics: bool = True
    min_units: int = 1
    has_effect: Callable[[float, int], bool] = lambda level, unit_count: True
    host_draws_per_element: float = 0
    mask_sampler: MaskSampler | None = None
    acts_on_input: bool = False
    needs_images: bool = False
    needs_model: bool = False
    stops_at_first_error: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UserError(
                "a distortion's `function` must be callable as (value, level, draw); "
                f"got {self.function!r}"
            )
        if not self.name:
            object.__setattr__(self, "name", getattr(self.function, "__name__", "custom"))

    @property
    def is_plugin(self) -> bool:
        """Whether `function` is defined outside actstress.

        A plug-in is called on one network at a time, with torch's global generator seeded.
        """
        function = getattr(self.function, "func", self.function)  # unwraps a `functools.partial`
        return not str(getattr(function, "__module__", "")).startswith("actstress.")

    def __call__(self, value: Tensor, level: float, draw: Draw) -> Tensor:
        """Call `function`, check the shape of its result, and cast that to the dtype of `value`."""
        result = self.function(value, level, draw)
        if not torch.is_tensor(result) or result.shape != value.shape:
            actual = tuple(result.shape) if torch.is_tensor(result) else type(result).__name__
            raise UserError(
                f"{self.name} must return a tensor of its input's shape, {draw.shape}; got {actual}"
            )
        return result.to(value.dtype)

    def sample_masks(self, level: float, unit_count: int, max_draws: int, seed: int) -> MaskArray:
        """Return the masks [draws, units] of a distortion that has a `mask_sampler`.

        Args:
            level: The distortion's level. At 0, the only mask is all ones.
            unit_count: The number of units at the site.
            max_draws: The number of masks to sample. If there are at most this many distinct
                masks, each is returned once instead.
            seed: The seed of the random masks.
        """
        sampler = self.mask_sampler
        assert sampler, f"distortion {self.name} has no mask_sampler"
        if level == 0:
            return np.ones((1, unit_count))
        numbers = sampler.enumerate_numbers(max_draws, unit_count, level)
        if numbers is None:
            rng = create_rng(seed, f"masks {self.name}")
            numbers = sampler.sample_numbers(rng, max_draws, unit_count)
        with np.errstate(over="ignore"):  # huge noise overflows towards −∞, whose exp is 0
            return sampler.compute_multipliers(np, numbers, level)

    def select_effective_levels(
        self, levels: Sequence[float], unit_counts: Collection[int]
    ) -> tuple[float, ...]:
        """Return level 0, if present, and the `levels` that have an effect at any `unit_counts`."""
        return tuple(
            level
            for level in levels
            if level == 0 or any(self.has_effect(level, unit_count) for unit_count in unit_counts)
        )

    def check_level(self, level: float) -> None:
        """Raise `UserError` unless `level` is 0 or a valid level of this distortion."""
        if self.allowed_levels and level not in (0, *self.allowed_levels):
            choices = ", ".join(f"{choice:g}" for choice in self.allowed_levels)
            raise UserError(
                f"{self.name} level {level:g} is not allowed; use `levels` from [0, {choices}]"
            )
        is_in_range = level == 0 or self.min_level <= level <= self.max_level
        if not is_in_range or (self.integer_levels and level % 1):
            kind = "a whole level" if self.integer_levels else "a level"
            if self.max_level == inf:
                bounds = f"of {self.min_level:g} or more"
            else:
                bounds = f"from {self.min_level:g} to {self.max_level:g}"
            raise UserError(f"{self.name} level {level:g} is out of range; use {kind} {bounds}")

    def check_value_site(self, site_name: str) -> None:
        """Raise `UserError` if this distortion cannot apply to the value at `site_name`."""
        if not self.accepts_values:
            raise UserError(
                f"{self.name} applies only to weights, but site {site_name!r} is a value; use "
                "another `scheme`, or only weight sites: `weights` in evaluate.sites, or "
                "'name:weight' in `sites`"
            )


@dataclass(frozen=True)
class MaskSampler:
    """The functions that generate a mask distortion's per-unit multipliers.

    Attributes:
        compute_multipliers: Maps `(xp, numbers, level)` to multipliers with the shape of `numbers`,
            [..., units]. `xp` is the array library: NumPy for masks that all examples share, and
            torch for per-example masks.
        sample_numbers: Maps `(rng, draw_count, unit_count)` to random numbers [draws, units]. A
            draw has the same numbers at every level.
        enumerate_numbers: Maps `(max_draws, unit_count, level)` to the numbers of every distinct
            mask, or to None if there are more than `max_draws`.
    """

    compute_multipliers: Callable[[Any, Any, float], Any]
    sample_numbers: Callable[[np.random.Generator, int, int], Any]
    enumerate_numbers: Callable[[int, int, float], MaskArray | None] = lambda *_: None

    def apply(self, value: Tensor, level: float, draw: Draw) -> Tensor:
        """Multiply `value` [..., units] by `draw.multipliers`, or by a new mask per example."""
        multipliers = draw.multipliers
        if multipliers is None:
            inner_shape = [1] * (len(draw.shape) - 2)  # an example's positions share its mask
            numbers = draw.normal((draw.shape[0], *inner_shape, draw.units))
            multipliers = self.compute_multipliers(torch, numbers, level)
        product = value * tile_to_width(multipliers, value)  # in at least float32
        if product.dtype == value.dtype:
            return product
        max_value = torch.finfo(value.dtype).max  # saturate, so that a cast to half cannot overflow
        return product.clamp_(-max_value, max_value)


def create_mask(name: str, sampler: MaskSampler, **fields: Any) -> Distortion:
    """Create a distortion that multiplies each unit. `fields` are passed to `Distortion`."""
    return Distortion(
        sampler.apply, name, mask_sampler=sampler, min_units=2, needs_statistics=False, **fields
    )


def tile_to_width(unit_values: Tensor, value: Tensor) -> Tensor:
    """Tile `unit_values` [..., units] to the last axis of `value` [..., projections * units].

    The two differ at the input of a gated activation, which has two projections per unit.
    """
    projection_count = value.shape[-1] // unit_values.shape[-1]
    return unit_values if projection_count == 1 else unit_values.tile(projection_count)
