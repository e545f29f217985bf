"""Measure how the activation function changes a network's robustness."""

# Imported on first use, so that the CLI and the stages that do not need torch start without it.
__lazy_modules__ = [
    "actstress.auditing.audit",
    "actstress.auditing.defences",
    "actstress.distortions",
    "actstress.distortions.attacks",
    "actstress.distortions.draw",
    "actstress.experiments.api",
    "actstress.experiments.compare",
    "actstress.experiments.compare_models",
    "actstress.injection.sensitivity",
    "actstress.injection.sites",
    "actstress.injection.stress",
    "actstress.models.blueprint",
    "actstress.models.loading",
    "actstress.models.replacement",
    "actstress.reporting.figures.curves",
    "actstress.statistics.summary",
    "actstress.support.errors",
    "importlib.metadata",
]

from importlib.metadata import version

from actstress.auditing.audit import audit
from actstress.auditing.defences import defend, remove_defences
from actstress.distortions import Distortion
from actstress.distortions.attacks import Attack
from actstress.distortions.draw import Draw
from actstress.experiments.api import run, sweep
from actstress.experiments.compare import compare
from actstress.experiments.compare_models import compare_models
from actstress.injection.sensitivity import sensitivity
from actstress.injection.sites import sites
from actstress.injection.stress import stress
from actstress.models.blueprint import Blueprint, Site
from actstress.models.loading import load_checkpoint, prepare
from actstress.models.replacement import replace_activations
from actstress.reporting.figures.curves import plot
from actstress.statistics.summary import summarize
from actstress.support.errors import UserError

__all__ = [
    "Attack",
    "Blueprint",
    "Distortion",
    "Draw",
    "Site",
    "UserError",
    "audit",
    "compare",
    "compare_models",
    "defend",
    "load_checkpoint",
    "plot",
    "prepare",
    "remove_defences",
    "replace_activations",
    "run",
    "sensitivity",
    "sites",
    "stress",
    "summarize",
    "sweep",
]


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'actstress' has no attribute {name!r}")
    return version("actstress")
