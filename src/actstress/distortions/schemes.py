"""The schemes of `quantize` by name, each with its distortion and its labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from actstress.distortions import quantization
from actstress.distortions.distortion import Distortion

DEFAULT_SCHEME = "static"

QUANTIZE = Distortion(
    quantization.quantize_static,
    "quantize",
    label="bits",
    levels=(0, 8, 6, 4, 3),
    axis="falling",
    min_level=2,
    max_level=24,  # the precision of float32
    integer_levels=True,
    random=False,
    differentiable=False,
    needs_units=False,
    needs_weight_units=True,
)


@dataclass(frozen=True)
class Scheme:
    """A number format, with its rule for choosing scales.

    Attributes:
        distortion: The distortion `quantize` under this scheme.
        label: The scheme's name in a report, for any bit width.
        description: A phrase that completes "rounds to".
        name_template: Its name at one bit width, which replaces `{bits}`.
        weight_name_template: The same for weights, if it differs.
    """

    distortion: Distortion
    label: str
    description: str
    name_template: str
    weight_name_template: str = ""

    def format_name(self, bit_width: float, is_weight: bool = False) -> str:
        """Return the name at `bit_width` bits, such as `MXFP4` or `int8 per token`."""
        template = (is_weight and self.weight_name_template) or self.name_template
        return template.format(bits=int(bit_width))


def _create_row_quantizer(
    function: Callable[..., Any], bit_widths: tuple[int, ...] = (), **fields: Any
) -> Distortion:
    """Create a `quantize` with scales per row or block. `bit_widths` restricts its levels."""
    defaults: dict[str, Any] = {
        "levels": (0, *bit_widths) if bit_widths else QUANTIZE.levels,
        "allowed_levels": bit_widths,
        "needs_units": True,
        "needs_statistics": False,
        "scales_embedding_rows": True,
    }
    return replace(QUANTIZE, function=function, **defaults | fields)


SCHEMES = {
    "static": Scheme(
        QUANTIZE,
        "static int",
        "integers, on one affine grid for values and a symmetric grid per unit for weights",
        "static int{bits}",
    ),
    "per_tensor": Scheme(
        replace(QUANTIZE, function=quantization.quantize_per_tensor, needs_weight_units=False),
        "per-tensor int",
        "symmetric integers, with one scale per tensor",
        "int{bits} per tensor",
    ),
    "dynamic": Scheme(
        _create_row_quantizer(quantization.quantize_dynamic),
        "dynamic int",
        "symmetric integers, with a scale per position for values and per unit for weights",
        "int{bits} per token",
        "int{bits} per channel",
    ),
    "group": Scheme(
        _create_row_quantizer(quantization.quantize_groups, accepts_values=False),
        "grouped int",
        f"integers, with a scale and an offset per group of {quantization.GROUP_SIZE} weights",
        f"int{{bits}} in groups of {quantization.GROUP_SIZE}",
    ),
    "fp8": Scheme(
        _create_row_quantizer(quantization.quantize_fp8, (8,)),
        "FP8",
        "E4M3 floats, with a scale per position for values and per unit for weights",
        "FP8",
    ),
    "mx": Scheme(
        _create_row_quantizer(quantization.quantize_mx, tuple(quantization.MX_ELEMENT_FORMATS)),
        "MX",
        f"small floats, with a power-of-two scale per block of {quantization.MX_BLOCK_SIZE}",
        "MXFP{bits}",
    ),
    "nvfp4": Scheme(
        _create_row_quantizer(quantization.quantize_nvfp4, (4,), needs_statistics=True),
        "NVFP4",
        f"E2M1 floats, with an E4M3 scale per block of {quantization.NVFP4_BLOCK_SIZE}",
        "NVFP4",
    ),
}
