"""Running a convolutional model in the channels-last memory format, which is faster on a CPU."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor, nn

from actstress.auditing.predictions import predict_batch
from actstress.injection.batches import Batch
from actstress.injection.scoring import Scorer
from actstress.support.tensors import get_storage_pointer

RELATIVE_TOLERANCE = 1e-4  # of the logits' norm; the format changes only the order of sums
MIN_WEIGHT_COUNT = 2**16  # over all kernels; a smaller model gains nothing


@contextmanager
def use_channels_last(scorer: Scorer, batch: Batch) -> Iterator[None]:
    """Replace the model's 2D kernels by channels-last copies, and put the originals back on exit.

    The model is left as it is if that changes its logits on `batch`, or makes it raise an error,
    as `Tensor.view` may.
    """
    model = scorer.model.module
    owner_counts = Counter(map(get_storage_pointer, model.parameters()))
    kernels = [
        weight
        for module in model.modules()
        if isinstance(module, nn.Conv2d)
        for weight in module.parameters(recurse=False)
        if is_convertible(weight.data) and owner_counts[get_storage_pointer(weight)] == 1
    ]
    with ExitStack() as cleanup:
        if sum(kernel.numel() for kernel in kernels) >= MIN_WEIGHT_COUNT:
            cleanup.enter_context(keep_if_equivalent(scorer, batch, _convert_kernels(kernels)))
        yield


@contextmanager
def keep_if_equivalent(
    scorer: Scorer, batch: Batch, optimization: AbstractContextManager[None]
) -> Iterator[None]:
    """Enter `optimization`, and leave it at once if the logits on `batch` change or it raises."""
    expected = predict_batch(scorer, batch).logits
    with ExitStack() as cleanup:
        cleanup.enter_context(optimization)
        try:
            error = (predict_batch(scorer, batch).logits - expected).norm()
            is_equivalent = bool(error <= RELATIVE_TOLERANCE * expected.norm())
        except Exception:  # the same pass succeeded without the optimization
            is_equivalent = False
        if not is_equivalent:
            cleanup.close()
        yield


@contextmanager
def _convert_kernels(kernels: Sequence[nn.Parameter]) -> Iterator[None]:
    with ExitStack() as cleanup:
        for kernel in kernels:
            cleanup.callback(setattr, kernel, "data", kernel.data)
            kernel.data = kernel.data.to(memory_format=torch.channels_last)
        yield


def is_convertible(weight: Tensor) -> bool:
    """Return whether `weight` is a plain float32 2D kernel on the CPU."""
    is_plain = type(weight) is Tensor and weight.layout == torch.strided
    is_cpu_kernel = (
        weight.device.type == "cpu" and weight.dim() == 4 and weight.dtype == torch.float32
    )
    return is_plain and is_cpu_kernel and not weight.is_inference()
