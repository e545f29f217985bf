"""Corrupting a data set's test inputs, once for all networks."""

import torch
from torch import Tensor

from actstress.data.dataset import Dataset
from actstress.data.info import AnyInfo
from actstress.data.scaling import INPUT_HIGH, INPUT_LOW
from actstress.distortions import Distortion
from actstress.distortions.input_range import InputRange
from actstress.distortions.inputs import distort_inputs

MAX_BATCH_ELEMENTS = {"cpu": 2**17, "cuda": 2**24}  # by device type; a CPU batch fits in the cache


def get_input_range(info: AnyInfo) -> InputRange:
    """Return the range `info.low` to `info.high`, as the networks see it.

    Only images are clipped to it. A test example may exceed it, as it is that of the training set.
    """
    low, high = torch.tensor([[INPUT_LOW], [INPUT_HIGH]])
    return InputRange(low, high, is_bounded=info.image is not None, is_checked=False)


@torch.no_grad()
def corrupt_test_inputs(
    data: Dataset, distortion: Distortion, level: float, device: torch.device
) -> Tensor:
    """Return the network inputs [examples, inputs] that `stress` would score, on the CPU.

    Args:
        data: The data set whose `x_test` is corrupted.
        distortion: A distortion that acts on the input, and is no attack.
        level: Its level. At 0, the inputs are only scaled.
        device: The device that computes the corruption.
    """
    input_range = get_input_range(data.info)
    corrupted = torch.empty(data.x_test.shape)
    batch_size = max(1, MAX_BATCH_ELEMENTS[device.type] // data.info.inputs)
    for start in range(0, len(corrupted), batch_size):
        rows = slice(start, start + batch_size)
        inputs = data.scaling.to_network_inputs(torch.from_numpy(data.x_test[rows]).to(device))
        if level:
            clean = input_range.to_unit_range(inputs.view(-1, *data.info.shape))
            offset = start * data.info.inputs
            distorted = distort_inputs(distortion, level, clean, input_range.bounds, offset)
            inputs = input_range.from_unit_range(distorted).flatten(1)
        corrupted[rows] = inputs
    return corrupted
