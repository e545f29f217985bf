"""DVC's `check` stage: validation and cleanup before any training."""

__lazy_modules__ = ["actstress.experiments.preflight"]

from collections.abc import Collection
from pathlib import Path

from actstress.config.params import Params, print_baseline_note
from actstress.config.plugins import (
    compute_plugin_checksums,
    list_distortion_plugins,
    list_network_plugins,
    list_noise_plugins,
    list_plugins,
)
from actstress.data.dataset import Dataset
from actstress.experiments.example_images import create_example_images
from actstress.experiments.preflight import run_preflight
from actstress.pipeline.dvc_cache import DvcCache
from actstress.pipeline.stage import PLAN_DIRECTORY
from actstress.support.example_images import ExampleImages, save_example_images
from actstress.support.files import (
    compute_file_checksum,
    remove_empty_directories,
    update_output_directory,
    write_json,
)
from actstress.support.paths import CHECKPOINT_DIRECTORY, RAW_DATA_DIRECTORY, SCORE_DIRECTORY


def run_checks(params: Params) -> None:
    """Run the preflight if needed, remove stale outputs, and write the stages' plans."""
    # The preflight imports torch, and a plain MLP under built-in distortions of a site needs none.
    may_mismatch_data = params.model.kind != "mlp" or params.train.augment
    example_images = None
    if list_plugins(params) or may_mismatch_data or _has_input_distortion(params):
        data = Dataset.load(RAW_DATA_DIRECTORY)
        run_preflight(params, data)
        example_images = create_example_images([params], data)
    print_baseline_note(params)
    remove_stale_outputs(CHECKPOINT_DIRECTORY, params.activations)
    remove_stale_outputs(SCORE_DIRECTORY, [f"{name}.csv" for name in params.distortions])
    write_plans(params, example_images)


def _has_input_distortion(params: Params) -> bool:
    distortions = (entry.create_distortion(name) for name, entry in params.distortions.items())
    return any(distortion.acts_on_input for distortion in distortions)


def write_plans(params: Params, example_images: ExampleImages | None = None) -> None:
    """Write each later stage's plan: a DVC dependency that holds its plug-ins' checksums.

    An evaluation's plan also says if it needs the ECE, so no other `report` param invalidates it.
    The report's `example_images` are stored beside the plans, so that it needs no torch.
    """
    plugins_by_stage = {
        "checked": [],  # an empty plan, which orders training after this stage
        "report": list_distortion_plugins(params.distortions.values()),
    }
    noise_plugins = list_noise_plugins(params.train)
    for name in params.activations:
        network_plugins = list_network_plugins([name], params.model)
        plugins_by_stage[f"train@{name}"] = network_plugins + noise_plugins
    all_network_plugins = list_network_plugins(params.activations, params.model)
    for name, distortion_params in params.distortions.items():
        distortion_plugins = list_distortion_plugins([distortion_params])
        plugins_by_stage[f"evaluate@{name}"] = all_network_plugins + distortion_plugins
    with update_output_directory(PLAN_DIRECTORY, is_tracked=True) as staging_directory:
        for stage_name, plugins in plugins_by_stage.items():
            plan: dict[str, object] = dict(compute_plugin_checksums(plugins))
            if stage_name.startswith("evaluate@") and params.report.needs_ece:
                plan["has_ece"] = True
            write_json(staging_directory / f"{stage_name}.json", plan)
        if example_images:
            save_example_images(staging_directory, example_images)


def remove_stale_outputs(directory: Path, current_names: Collection[str]) -> None:
    """Remove the stage outputs in `directory` whose names are not in `current_names`.

    DVC leaves a removed stage's outputs in place, where they change the hash of a directory that
    other stages depend on. A file is removed only if DVC recorded that a stage wrote that content
    at that path, and its cache can restore the file.
    """
    candidate_paths = {
        path.as_posix() for path in directory.glob("*") if path.name not in current_names
    }
    if not candidate_paths:
        return
    removed_files = []
    for path, md5 in set(DvcCache().find_restorable_files(candidate_paths)):
        if path.is_file() and compute_file_checksum(path, "md5") == md5:
            path.unlink()
            removed_files.append(path)
    remove_empty_directories(directory, removed_files)
