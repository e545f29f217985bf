"""Running the steps of the language study, at full size and as a smoke run.

The learning rates and the seed count are selected on seeds that the reported results never use.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from actstress.reporting.markup import write_csv
from actstress.support.devices import CPU
from actstress.support.files import compute_file_checksum, write_json
from actstress.support.schema import ConfigModel
from studies.classifiers import probe_optimizer
from studies.fingerprints import Fingerprint, compute_finite_means, compute_text_checksums
from studies.language.params import (
    CHOICES_FILE,
    FIRST_PILOT_SEED,
    MODELS_FILE,
    PILOT_FILE,
    RATES_FILE,
    REQUIRED_ACTIVATIONS,
    SAMPLES_FILE,
    SCORES_FILE,
    SNAPSHOT_COUNT,
    LanguageParams,
    LanguageSeedParams,
    LanguageTrainParams,
    StudyChoices,
)
from studies.language.rules import (
    TEST_COLUMNS,
    average_over_levels,
    compute_required_seed_count,
    run_change_tests,
    run_floor_tests,
)
from studies.language.scoring import score_language_models
from studies.language.text import CORPUS_PATH
from studies.language.training import train_language_models, tune_learning_rates
from studies.records import CHECKSUM_LENGTH, Plan, find_changes, record_scores

SMOKE_TRAIN_OVERRIDES = {
    "width": 16,
    "heads": 2,
    "context": 32,
    "batch_size": 4,
    "steps": SNAPSHOT_COUNT,
}
SMOKE_SEED_PARAMS = LanguageSeedParams(tuning=1, pilot=2, fewest=3, most=3)
SMOKE_WINDOW_COUNT = 4
TRAINING_PREFIX = "training"  # of the fingerprint quantities that do not depend on scoring


class TrainingStepSettings(ConfigModel):
    """The settings of a step that trains and does not score. `seeds` is the seed count."""

    train: LanguageTrainParams
    seeds: int
    rates: dict[str, float] | None = None


class PilotStepSettings(ConfigModel):
    """The settings of the pilot step, which both trains and scores."""

    language: LanguageParams
    rates: dict[str, float]


def run_language_study(
    plan: Plan[LanguageParams], work_directory: Path, output_directory: Path, device: torch.device
) -> None:
    """Tune the learning rates, run the pilot, train, and write the scores to `output_directory`.

    Each step before scoring caches its results in a subdirectory of `work_directory`, and is
    skipped while they are current.
    """
    params = plan.settings
    training_fingerprint = {
        name: values
        for name, values in plan.fingerprint.items()
        if name.startswith(TRAINING_PREFIX)
    }

    def run_step(name: str, settings: ConfigModel, write_results: Callable[[Path], None]) -> Path:
        is_training_only = isinstance(settings, TrainingStepSettings)
        fingerprint = training_fingerprint if is_training_only else plan.fingerprint
        step_plan = Plan(settings=settings, data=plan.data, fingerprint=fingerprint)
        step_directory = work_directory / name
        if find_changes(step_directory, step_plan):
            with record_scores(step_directory, step_plan) as staging_directory:
                write_results(staging_directory)
        return step_directory

    tuning_directory = run_step(
        "tuning",
        TrainingStepSettings(train=params.train, seeds=params.seeds.tuning),
        lambda directory: tune_learning_rates(
            params.train, params.seeds.tuning, directory / RATES_FILE, device
        ),
    )
    learning_rates = select_learning_rates(pd.read_csv(tuning_directory / RATES_FILE))
    pilot_directory = run_step(
        "pilot",
        PilotStepSettings(language=params, rates=learning_rates),
        lambda directory: run_pilot(params, learning_rates, directory, device),
    )
    seed_count = StudyChoices.from_directory(pilot_directory).seeds
    model_directory = run_step(
        "models",
        TrainingStepSettings(train=params.train, seeds=seed_count, rates=learning_rates),
        lambda directory: train_language_models(
            params.train, learning_rates, range(seed_count), directory, device
        ),
    )
    scores, samples = score_language_models(params, model_directory, device)
    write_csv(output_directory / SCORES_FILE, scores)
    write_csv(output_directory / SAMPLES_FILE, samples)
    for path in (
        tuning_directory / RATES_FILE,
        pilot_directory / PILOT_FILE,
        pilot_directory / CHOICES_FILE,
        model_directory / MODELS_FILE,
    ):
        shutil.copy(path, output_directory)


def plan_language(params: LanguageParams) -> Plan[LanguageParams]:
    """Return the study's plan, from a smoke run of all its steps with tiny models."""
    smoke_plan = Plan(settings=_create_smoke_params(params), data="", fingerprint={})
    with TemporaryDirectory(prefix="actstress-") as directory_name:
        directory = Path(directory_name)
        run_language_study(smoke_plan, directory, directory, CPU)
        smoke_fingerprint = _compute_fingerprint(directory)
    trainer_params = params.train.create_trainer_params(min(params.train.rates))
    optimizer_fingerprint = {f"{TRAINING_PREFIX} optimiser": probe_optimizer(trainer_params)}
    return Plan(
        settings=params,
        data=compute_file_checksum(CORPUS_PATH)[:CHECKSUM_LENGTH],
        fingerprint=optimizer_fingerprint | smoke_fingerprint,
    )


def select_learning_rates(tuning_losses: pd.DataFrame) -> dict[str, float]:
    """Return each activation's `rate` with the lowest mean `validation_loss` over seeds."""
    means = tuning_losses.groupby(["activation", "rate"], sort=False)["validation_loss"].mean()
    return dict(means.groupby("activation", sort=False).idxmin().tolist())


def estimate_seed_counts(pilot_scores: pd.DataFrame) -> pd.DataFrame:
    """Return the `sd` over seeds and the seed count `needed`, for each test of the claim.

    A test is omitted if GELU's mean does not exceed its floor, since it is unlikely to be run.
    """
    seed_means = average_over_levels(pilot_scores)
    change_tests = run_change_tests(seed_means)
    floor_tests = run_floor_tests(seed_means)
    tests_above_floor = floor_tests.loc[floor_tests["mean"] > floor_tests["floor"], TEST_COLUMNS]
    table = change_tests[[*TEST_COLUMNS, "sd"]].merge(tests_above_floor)
    return table.assign(
        needed=[compute_required_seed_count(sd, len(change_tests)) for sd in table["sd"]]
    )


def run_pilot(
    params: LanguageParams,
    learning_rates: dict[str, float],
    output_directory: Path,
    device: torch.device,
) -> None:
    """Train and score the pilot seeds, and write the seed count that the study needs."""
    pilot_seeds = range(FIRST_PILOT_SEED, FIRST_PILOT_SEED + params.seeds.pilot)
    pilot_rates = {activation: learning_rates[activation] for activation in REQUIRED_ACTIVATIONS}
    with TemporaryDirectory() as directory_name:
        model_directory = Path(directory_name)
        train_language_models(params.train, pilot_rates, pilot_seeds, model_directory, device)
        scores, _ = score_language_models(params, model_directory, device)
    estimates = estimate_seed_counts(scores)
    required_count = max([params.seeds.fewest, *estimates["needed"]])
    choices = StudyChoices(rates=learning_rates, seeds=min(required_count, params.seeds.most))
    write_csv(output_directory / PILOT_FILE, estimates)
    write_json(output_directory / CHOICES_FILE, choices.model_dump())


def _create_smoke_params(params: LanguageParams) -> LanguageParams:
    min_rate = min(params.train.rates)
    train_overrides = SMOKE_TRAIN_OVERRIDES | {"rates": (min_rate / 10, min_rate)}
    return LanguageParams(
        train=params.train.model_copy(update=train_overrides),
        seeds=SMOKE_SEED_PARAMS,
        stress=params.stress.model_copy(update={"windows": SMOKE_WINDOW_COUNT}),
    )


def _compute_fingerprint(directory: Path) -> Fingerprint:
    """Compute the fingerprint of the smoke run whose output files are in `directory`."""
    tuning_losses = pd.read_csv(directory / RATES_FILE)
    mean_losses = compute_finite_means(tuning_losses, "validation_loss", group_by="activation")
    fingerprint = {f"{TRAINING_PREFIX} rates": mean_losses}
    for activation, rows in pd.read_csv(directory / MODELS_FILE).groupby("activation", sort=False):
        fingerprint[f"{TRAINING_PREFIX} {activation}"] = compute_finite_means(rows, "test_loss")
    for measure, rows in pd.read_csv(directory / SCORES_FILE).groupby("measure", sort=False):
        fingerprint[str(measure)] = compute_finite_means(rows, "value")
    # Repetition is near 0 in such small models, so only their texts reveal a change in sampling.
    for measure, rows in pd.read_csv(directory / SAMPLES_FILE).groupby("measure", sort=False):
        fingerprint[f"texts for {measure}"] = compute_text_checksums(rows["text"])
    return fingerprint
