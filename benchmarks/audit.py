"""Benchmarks of `actstress.sensitivity` against a hook loop, and of the default audit.

Only the comparison with an earlier revision downloads models. The others have random weights.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import kl_div
from torchvision.models import resnet18

import actstress
from benchmarks.stress import SCHEME_DISTORTIONS, SCHEME_HOOKS, time_function

DRAW_COUNT = 16
ROOT = Path(__file__).resolve().parents[1]
BASELINE_REVISION = os.environ.get("ACTSTRESS_BASELINE", "55fc928")
JOB_LABELS = {"resnet": "Default audit of ResNet-18", "llm": "actstress llm on distilgpt2"}

Fault = Callable[[Tensor], Tensor]


def measure_sensitivity(device: torch.device) -> list[dict[str, Any]]:
    """Time `sensitivity` and a hook loop at every ReLU of three ResNets."""
    torch.manual_seed(0)
    images = torch.randn(8, 3, 128, 128, device=device)
    models = {
        "ResNet-18, torchvision's": resnet18(),  # a block's two ReLUs are one module
        "ResNet-18, timm's": timm.create_model("resnet18"),
        "ResNet-34, timm's": timm.create_model("resnet34"),
    }
    default_faults: list[Fault] = [_delete_channels, _add_jitter] * DRAW_COUNT
    default_faults += [partial(_quantize_value, bit_count=8), partial(_quantize_value, bit_count=4)]
    cases: list[tuple[str, nn.Module, dict[str, Any], Sequence[Fault]]]
    cases = [(name, model, {}, default_faults) for name, model in models.items()]
    cases.append(
        (
            "ResNet-34, timm's, under int8 per token, FP8 and MXFP8",
            models["ResNet-34, timm's"],
            {"distortions": SCHEME_DISTORTIONS},
            [partial(hook, axis=1) for hook in SCHEME_HOOKS],
        )
    )
    rows = []
    for name, model, options, faults in cases:
        actstress.sensitivity(model.to(device).eval(), [images], nn.ReLU, masks=1)  # warm-up
        run_sensitivity = partial(
            actstress.sensitivity, model, [images], nn.ReLU, masks=DRAW_COUNT, **options
        )
        # Repeat for about as long as one hook loop takes.
        actstress_seconds, table = time_function(run_sensitivity, min_seconds=10)
        peer_seconds, _ = time_function(partial(_run_hook_loop, model, images, faults))
        rows.append(
            {
                "Model": name,
                "Sites": str(table["site"].nunique()),
                "Hook loop (s)": peer_seconds,
                "sensitivity (s)": actstress_seconds,
                "Speed-up": peer_seconds / actstress_seconds,
            }
        )
    return rows


def measure_audit_revisions(device: torch.device) -> list[dict[str, Any]]:
    """Time two audits of pretrained models, with this code and with that of `BASELINE_REVISION`."""
    archive_command = ["git", "archive", BASELINE_REVISION, "src"]
    archive = subprocess.run(archive_command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    rows = []
    with tempfile.TemporaryDirectory() as baseline_directory:
        with tarfile.open(fileobj=BytesIO(archive)) as archive_file:
            archive_file.extractall(baseline_directory, filter="data")
        for job_name, label in JOB_LABELS.items():
            seconds = _time_job(job_name, ROOT / "src", device)
            baseline_seconds = _time_job(job_name, Path(baseline_directory, "src"), device)
            rows.append(
                {
                    "Job": label,
                    f"At {BASELINE_REVISION} (s)": baseline_seconds,
                    "Now (s)": seconds,
                    "Speed-up": baseline_seconds / seconds,
                }
            )
    return rows


def _time_job(job_name: str, source_directory: Path, device: torch.device) -> float:
    """Run a job of `audit_job.py` in a process that imports actstress from `source_directory`."""
    arguments = [job_name, str(source_directory), str(device)]
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks.audit_job", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(source_directory)},
        check=True,
        stdout=subprocess.PIPE,
    )
    return float(process.stdout.splitlines()[-1])


@torch.no_grad()
def _run_hook_loop(model: nn.Module, images: Tensor, faults: Sequence[Fault]) -> None:
    """Measure the KL divergence at each ReLU, under each of `faults`."""
    clean_log_probs = model(images).log_softmax(1)
    relus = [module for module in model.modules() if isinstance(module, nn.ReLU)]
    for relu, fault in product(relus, faults):
        with relu.register_forward_hook(lambda _, __, output, fault=fault: fault(output)):
            log_probs = model(images).log_softmax(1)
            kl_div(log_probs, clean_log_probs, reduction="sum", log_target=True).item()


def _delete_channels(value: Tensor) -> Tensor:
    return value * (torch.rand(value.shape[1], 1, 1, device=value.device) > 0.1) / 0.9**0.5


def _add_jitter(value: Tensor) -> Tensor:
    return value + 0.25 * value.std() * torch.randn_like(value)


def _quantize_value(value: Tensor, bit_count: int) -> Tensor:
    step = value.max() / (2**bit_count - 1)
    return (value / step).round() * step
