"""An example activation plug-in. In params.yaml:

activations: [gelu, plugins.activations.Snake]
"""

import torch
from torch import Tensor, nn


class Snake(nn.Module):
    """x + sin²(ax) / a, with a trainable frequency a for each unit (Ziyin et al. 2020)."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.log_frequency = nn.Parameter(torch.zeros(units))

    def forward(self, x: Tensor) -> Tensor:  # [..., units]
        frequency = self.log_frequency.exp()
        return x + (frequency * x).sin().square() / frequency
