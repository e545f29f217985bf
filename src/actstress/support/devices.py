"""Device selection, and the torch flags that make results accurate and deterministic."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from actstress.support.errors import UserError

CPU = torch.device("cpu")
CPU_INFO_FILE = Path("/proc/cpuinfo")
PRECISION_FLAG = "fp32_precision"
_BACKENDS: Any = torch.backends  # its precision flags have no type annotations
REPRODUCIBILITY_FLAGS = (  # (backend, flag, value)
    (_BACKENDS.cuda.matmul, PRECISION_FLAG, "ieee"),
    (_BACKENDS.cudnn.conv, PRECISION_FLAG, "ieee"),
    (_BACKENDS.cudnn.rnn, PRECISION_FLAG, "ieee"),
    (_BACKENDS.mkldnn.matmul, PRECISION_FLAG, "ieee"),
    (_BACKENDS.mkldnn.conv, PRECISION_FLAG, "ieee"),
    (_BACKENDS.cudnn, "deterministic", True),
    (_BACKENDS.cudnn, "benchmark", False),
)


class GpuProperties(NamedTuple):
    """A GPU's total memory in bytes, and its CUDA compute capability as (major, minor)."""

    memory_bytes: int = 2**36
    capability: tuple[int, int] = (9, 0)


def select_device(name: str | None = None) -> torch.device:
    """Return the device `name`, else `$ACTSTRESS_DEVICE`, else a usable GPU, else the CPU.

    Also sets torch's global flags for float32 accuracy and determinism. `use_device` restores them.
    """
    device = _resolve_device(name)
    # Set both precision APIs: the legacy getters raise if the two disagree.
    _set_legacy_precision("highest", cudnn_allows_tf32=False)
    for backend, flag, value in REPRODUCIBILITY_FLAGS:
        setattr(backend, flag, value)
    if device.type == "cuda":
        torch.backends.cuda.enable_mem_efficient_sdp(False)  # its backward is nondeterministic
        if device.index is not None:
            torch.cuda.set_device(device.index)  # Triton launches kernels on the current device
    return device


@contextmanager
def use_device(name: str | None = None) -> Iterator[torch.device]:
    """Call `select_device`, and restore the caller's torch flags and current GPU on exit."""
    cuda = torch.backends.cuda
    with ExitStack() as cleanup:
        for backend, flag, _ in REPRODUCIBILITY_FLAGS:
            cleanup.callback(_restore_flag, backend, flag, getattr(backend, flag))
        cleanup.callback(_set_legacy_precision, *_get_legacy_precision())
        cleanup.callback(cuda.enable_mem_efficient_sdp, cuda.mem_efficient_sdp_enabled())
        gpu_index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        device = select_device(name)
        if device.index is not None:
            cleanup.callback(torch.cuda.set_device, gpu_index)
        yield device


def get_gpu_properties(device: torch.device) -> GpuProperties:
    """Query a GPU. Return the defaults if CUDA is not initialized, as when tests mock it."""
    if not torch.cuda.is_initialized():
        return GpuProperties()
    properties = torch.cuda.get_device_properties(device)
    return GpuProperties(properties.total_memory, (properties.major, properties.minor))


def describe_hardware(device: torch.device) -> dict[str, str]:
    """Return the `processor` name and `torch` version, on which a result's last digits depend."""
    if device.type == "cuda":
        processor = torch.cuda.get_device_name(device)
    else:
        cpu_info = CPU_INFO_FILE.read_text() if CPU_INFO_FILE.exists() else ""
        match = re.search(r"model name\s*: (.*)", cpu_info)
        cpu_name = match[1] if match else platform.machine()
        instruction_set = torch.backends.cpu.get_cpu_capability()
        processor = f"{os.cpu_count()} cores of {cpu_name} ({instruction_set})"
    return {"processor": processor, "torch": torch.__version__.partition("+")[0]}


def synchronize_device(device: torch.device) -> None:
    """Wait for all CUDA streams of `device`. No-op on the CPU."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _resolve_device(name: str | None) -> torch.device:
    """Convert `name` to a device that torch can run on. `auto` falls back to the CPU."""
    name = (name or os.environ.get("ACTSTRESS_DEVICE") or "auto").lower()
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if not gpu_names or name not in ("auto", "cuda", *gpu_names):
        choices = ", ".join(["auto", "cpu", *gpu_names])
        raise UserError(f"device {name!r} is not available on this machine; choose from {choices}")
    device = torch.device("cuda" if name == "auto" else name)
    try:
        torch.ones(2, device=device).sum().item()  # this torch build may lack kernels for the GPU
    except RuntimeError as error:
        cause = f"torch cannot run on {device} ({str(error).splitlines()[0]})"
        if name != "auto":
            raise UserError(
                f"{cause}; install a torch build for this GPU, or set the device to cpu"
            ) from None
        print(f"note: {cause}, so the CPU is used")
        return CPU
    return device


def _get_legacy_precision() -> tuple[str, bool]:
    """Read torch's legacy TF32 settings. A getter that raises yields the setting's default.

    The getters can raise if only the `fp32_precision` API has been used.
    """
    matmul_precision = "highest"
    cudnn_allows_tf32 = True
    with suppress(RuntimeError):
        matmul_precision = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn_allows_tf32 = torch.backends.cudnn.allow_tf32
    return matmul_precision, cudnn_allows_tf32


def _set_legacy_precision(matmul_precision: str, cudnn_allows_tf32: bool) -> None:
    torch.set_float32_matmul_precision(matmul_precision)
    torch.backends.cudnn.allow_tf32 = cudnn_allows_tf32


def _restore_flag(backend: object, flag: str, value: object) -> None:
    # An inherited precision reads the same as an explicit one, so try inheriting ("none") first.
    if flag == PRECISION_FLAG:
        setattr(backend, flag, "none")
    if getattr(backend, flag) != value:
        setattr(backend, flag, value)
