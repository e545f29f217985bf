"""An example distortion plug-in. In params.yaml:

distortions: {drop: {function: plugins.distortions.drop, levels: [0, 0.1, 0.3]}}
"""

from torch import Tensor

from actstress import Draw


def drop(value: Tensor, level: float, draw: Draw) -> Tensor:
    """Zero each element of `value` [..., units] independently, with probability `level`."""
    return value * (draw.uniform() >= level)
