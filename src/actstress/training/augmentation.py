"""Random crops and flips of training images."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from actstress.data.scaling import INPUT_LOW
from actstress.distortions.draw import create_draw_keys, hash_positions

CROP_PADDING_PIXELS = 4


class Augmenter:
    """Crops and flips each image as torchvision's `RandomCrop` and `RandomHorizontalFlip` do.

    The random numbers are a hash of the seed, the step and the index in the batch. So a seed gives
    every activation the same images, and a CUDA graph can capture the step.

    Args:
        names: Any of "crop" and "flip".
        image_shape: (channels, height, width).
        seeds: The seeds whose batches are augmented together.
        device: The device of the images.
    """

    def __init__(
        self,
        names: Collection[str],
        image_shape: Sequence[int],
        seeds: Sequence[int],
        device: torch.device,
    ) -> None:
        self._padding = CROP_PADDING_PIXELS if "crop" in names else 0
        self._has_flip = "flip" in names
        self._image_shape = image_shape
        (self._seed_keys,) = create_draw_keys(seeds, "augmentation", 1).to(device)

    def augment_images(self, inputs: Tensor, step_index: Tensor) -> Tensor:
        """Augment `inputs`, which hold each seed's batch in turn, and keep their shape."""
        _, height, width = self._image_shape
        images = inputs.view(-1, *self._image_shape)
        tops, lefts, is_flipped = self.sample_transforms(len(images), step_index)
        padded = functional.pad(images, [self._padding] * 4, value=INPUT_LOW)
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)  # a view of every crop
        images = windows[torch.arange(len(images), device=images.device), :, tops, lefts]
        if self._has_flip:
            images = images.flip(3).where(is_flipped[:, None, None, None], images)
        return images.reshape(inputs.shape)

    def sample_transforms(self, image_count: int, step_index: Tensor) -> tuple[Tensor, ...]:
        """Sample each crop's top and left in the padded image, and each flip, all [images]."""
        positions = torch.arange(image_count // len(self._seed_keys), device=step_index.device)
        step_keys = hash_positions(self._seed_keys, step_index)
        numbers = hash_positions(step_keys[:, None], positions).flatten() >> 16  # drops weak bits
        offset_count = 2 * self._padding + 1
        tops, lefts = numbers % offset_count, numbers // offset_count % offset_count
        return tops, lefts, numbers < 0
