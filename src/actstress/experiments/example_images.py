"""A few test images at each level of each corruption, for a report's figure."""

__lazy_modules__ = ["actstress.evaluation.corrupted_inputs", "actstress.support.devices"]

from collections.abc import Iterable

from actstress.config.params import Params
from actstress.data.dataset import Dataset
from actstress.data.scaling import INPUT_HIGH, INPUT_LOW
from actstress.distortions import DISTORTIONS
from actstress.distortions.params import is_corruption
from actstress.evaluation.corrupted_inputs import corrupt_test_inputs
from actstress.evaluation.subset import select_test_examples
from actstress.support.devices import CPU
from actstress.support.example_images import ExampleImages

EXAMPLE_COUNT = 4


def list_corruption_names(params: Params) -> list[str]:
    """List the keys of `params.distortions` that are built-in corruptions."""
    return [
        name
        for name, entry in params.distortions.items()
        if (distortion := DISTORTIONS.get(entry.function or name)) and is_corruption(distortion)
    ]


def create_example_images(all_params: Iterable[Params], data: Dataset) -> ExampleImages:
    """Corrupt a few test examples at level 0 and at each level in `all_params`.

    The result is empty if `data` is a table.

    Raises:
        UserError: If a corruption does not apply to `data`.
    """
    data = select_test_examples(data, EXAMPLE_COUNT)
    examples: ExampleImages = {}
    for params in all_params:
        for name in list_corruption_names(params):
            distortion = params.distortions[name].create_distortion(name)
            for level in (0.0, *params.distortions[name].levels):
                inputs = corrupt_test_inputs(data, distortion, level, CPU)
                if data.info.image:
                    fractions = (inputs - INPUT_LOW) / (INPUT_HIGH - INPUT_LOW)
                    pixels = fractions.mul_(255).round_().clamp_(0, 255).byte()
                    examples[name, level] = pixels.view(-1, *data.info.image).numpy()
    return examples
