"""The `evaluate@DISTORTION` stages: score every checkpoint under one distortion."""

from actstress.data.dataset import Dataset
from actstress.distortions.params import validate_distortion
from actstress.evaluation.params import EvaluateParams
from actstress.experiments.checkpoint_set import CheckpointSet
from actstress.experiments.scoring import evaluate_distortion
from actstress.models.params import ModelParams
from actstress.pipeline.stage import run_stage
from actstress.support.devices import select_device
from actstress.support.paths import CHECKPOINT_DIRECTORY, RAW_DATA_DIRECTORY, SCORE_DIRECTORY
from actstress.support.schema import UniqueTuple
from actstress.training.params import TrainParams

with run_stage() as stage:
    checkpoints = CheckpointSet(
        CHECKPOINT_DIRECTORY,
        stage.validate_params(UniqueTuple[str], "activations"),
        stage.validate_params(ModelParams, "model"),
        stage.validate_params(TrainParams, "train"),
        Dataset.load(RAW_DATA_DIRECTORY),
        select_device(),
    )
    evaluate_params = stage.validate_params(EvaluateParams, "evaluate")
    name = stage.item
    distortion_params = validate_distortion(name, stage.raw_params["distortions"][name])
    score_path = SCORE_DIRECTORY / f"{name}.csv"
    has_ece = stage.read_plan("evaluate").get("has_ece", False)
    evaluate_distortion(checkpoints, evaluate_params, name, distortion_params, score_path, has_ece)
