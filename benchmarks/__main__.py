"""Benchmark this project against its peers, and regenerate the docs from the results."""

import json
import re
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

from actstress.support.devices import describe_hardware, select_device
from actstress.support.schema import import_object
from docs import generate

ROOT = Path(__file__).parents[1]
RESULTS_PATH = Path(__file__).with_name("results.json")
# The function that measures each section. It is imported on use, so that a section needs only its
# own peers to be installed.
SECTIONS = {
    "training": "benchmarks.training.measure_training",
    "shapes": "benchmarks.training.measure_shapes",
    "networks": "benchmarks.networks.measure_networks",
    "evaluation": "benchmarks.evaluation.measure_evaluation",
    "pipeline": "benchmarks.commands.measure_pipeline",
    "thousand_seeds": "benchmarks.commands.measure_thousand_seeds",
    "stress": "benchmarks.stress.measure_stress",
    "attacks": "benchmarks.attacks.measure_attacks",
    "sweep": "benchmarks.sweep.measure_sweep",
    "sensitivity": "benchmarks.audit.measure_sensitivity",
    "audit_revisions": "benchmarks.audit.measure_audit_revisions",
    "deployment": "benchmarks.deployment.measure_deployment",
    "generation": "benchmarks.generation.measure_generation",
}
DEFAULT_SECTIONS = {
    "cpu": [
        "training",
        "shapes",
        "networks",
        "evaluation",
        "pipeline",
        "stress",
        "attacks",
        "sweep",
        "sensitivity",
        "audit_revisions",
        "deployment",
        "generation",
    ],
    "cuda": ["training", "evaluation", "thousand_seeds", "stress"],
}
GPU_TEST_PATTERN = re.compile(r"mark\.gpu|, device[,)]")


def run_gpu_tests() -> None:
    """Run the GPU tests in one process. Other test files may import packages that are missing."""
    test_files = [
        path
        for path in sorted(ROOT.glob("tests/**/test_*.py"))
        if GPU_TEST_PATTERN.search(path.read_text("utf-8"))
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *map(str, test_files)]
    subprocess.run(command, cwd=ROOT, check=True)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    device = select_device(arguments.device)
    results = json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else {}
    if device.type == "cuda" and not arguments.only:
        run_gpu_tests()
    for section in arguments.only or DEFAULT_SECTIONS[device.type]:
        print(f"measuring {section}", flush=True)
        measure_section = import_object(SECTIONS[section])
        rows_json = json.dumps(measure_section(device))
        rows = json.loads(rows_json, parse_float=lambda text: round(float(text), 4))
        hardware = "{processor}, torch {torch}".format(**describe_hardware(device))
        results.setdefault(device.type, {})[section] = {"hardware": hardware, "rows": rows}
        RESULTS_PATH.write_text(json.dumps(results, indent=1) + "\n")
    generate.main()


if __name__ == "__main__":
    main()
