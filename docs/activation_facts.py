"""Measuring each activation's curve, range and largest slope, for docs/activations.md."""

from math import ceil

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from actstress.activations import ACTIVATION_FORMULAS
from actstress.activations.modules import create_activation
from actstress.reporting.figures.style import GRAY, PALETTE, create_panels, use_style
from actstress.reporting.formatting import format_number

PANEL_COLUMN_COUNT = 7


def build_activation_table() -> pd.DataFrame:
    """Tabulate each built-in activation's formula, range and largest slope, as text."""
    rows = []
    for name, formula in ACTIVATION_FORMULAS.items():
        near_extremes = _measure_extremes(name, max_input=1e3)
        far_extremes = _measure_extremes(name, max_input=1e6)
        minimum, maximum, max_slope = map(_format_limit, near_extremes, far_extremes)
        rows.append((name, formula, f"{minimum} to {maximum}", max_slope))
    return pd.DataFrame(rows, columns=["Name", "Formula", "Range", "Largest slope"])


@use_style()
def plot_activations() -> Figure:
    """Plot each built-in activation and its slope in a separate panel."""
    note = "Solid: the function. Dashed: its slope. swiglu and softmax: with a second input of 1."
    row_count = ceil(len(ACTIVATION_FORMULAS) / PANEL_COLUMN_COUNT)
    figure, grid = create_panels(
        row_count, PANEL_COLUMN_COUNT, (1.3, 1.2), left_margin=0.4, footnote=note
    )
    for name, axes in zip(ACTIVATION_FORMULAS, grid.flat, strict=False):
        x = torch.linspace(-3, 3, 601)
        values, slopes = _compute_values_and_slopes(name, x, second_input=1)
        axes.plot(x, slopes, color=GRAY, linestyle="--", linewidth=1)
        axes.plot(x, values, color=PALETTE[0])
        axes.set(title=name, ylim=(-2, 3))
    for axes in grid.flat[len(ACTIVATION_FORMULAS) :]:
        axes.set_visible(False)
    return figure


def _compute_values_and_slopes(name: str, x: Tensor, second_input: float) -> tuple[Tensor, Tensor]:
    """Return the first unit's output and derivative at each `x`, in a layer with two inputs."""
    x = x.double().requires_grad_()
    inputs = torch.stack([x, torch.full_like(x, second_input)], -1)
    values = create_activation(name, 2).double()(inputs)[:, 0]
    return values.detach(), torch.autograd.grad(values.sum(), x)[0]


def _measure_extremes(name: str, max_input: float) -> tuple[float, float, float]:
    """Return the minimum, maximum and largest absolute slope, on [-8, 8] and at ±`max_input`."""
    x = torch.cat([torch.linspace(-8, 8, 16001), torch.tensor([-max_input, max_input])])
    curves = [
        _compute_values_and_slopes(name, x, second_input)
        for second_input in (-max_input, 0, max_input)
    ]
    values, slopes = map(torch.cat, zip(*curves, strict=True))
    return values.min().item(), values.max().item(), slopes.abs().max().item()


def _format_limit(near_extreme: float, far_extreme: float) -> str:
    """Format an extreme. It is infinite if it differs between two large values of `max_input`."""
    if abs(far_extreme - near_extreme) > 0.01:
        return "∞" if far_extreme > 0 else "−∞"
    return format_number(far_extreme).rstrip("0").rstrip(".")
