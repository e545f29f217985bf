"""Random generators that depend only on a seed and a purpose string."""

from __future__ import annotations

__lazy_modules__ = ["torch"]

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np
import torch

_TORCH_RNG_LOCK = RLock()


def create_rng(seed: int, purpose: str) -> np.random.Generator:
    """Create a generator that is independent of those for any other `seed` or `purpose`.

    It runs on the CPU, so its numbers are the same for every device.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode())))


@contextmanager
def seed_torch(seed: int, purpose: str, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators for user code, and restore their state on exit.

    It covers the CPU generator, and that of `device` if it is a GPU. Other threads that call this
    block until the exit.
    """
    torch_seed = int(create_rng(seed, purpose).integers(2**63))
    gpus = [device] if device and device.type == "cuda" else []
    with _TORCH_RNG_LOCK, torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(torch_seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(torch_seed)
        yield
