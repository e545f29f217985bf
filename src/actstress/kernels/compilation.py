"""Compilation of the Numba kernels."""

from typing import Any

from numba import njit


def compile_kernel(function: Any, **options: Any) -> Any:
    """Apply `njit` with `options`, and with an on-disk cache if possible."""
    try:
        return njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # no cache directory is writable
        return njit(nogil=True, **options)(function)
