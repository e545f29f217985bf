"""Queries and settings of the Python process."""

import gc
import sys


def is_notebook() -> bool:
    """Return whether the process is a Jupyter kernel."""
    return "ipykernel" in sys.modules


def freeze_gc() -> None:
    """Call `gc.freeze()` so that collections skip existing objects (about 0.5 s for torch's).

    No-op if `triton` is imported, since it would report frozen objects as leaks at exit.
    """
    if "triton" not in sys.modules:
        gc.freeze()
