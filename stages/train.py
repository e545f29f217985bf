"""The `train@ACTIVATION` stages: train every seed of one activation."""

from actstress.data.dataset import Dataset
from actstress.models.params import ModelParams
from actstress.pipeline.stage import run_stage
from actstress.support.devices import select_device
from actstress.support.paths import CHECKPOINT_DIRECTORY, RAW_DATA_DIRECTORY
from actstress.training.params import TrainParams
from actstress.training.trainer import train_activation

with run_stage() as stage:
    model_params = stage.validate_params(ModelParams, "model")
    train_params = stage.validate_params(TrainParams, "train")
    train_activation(
        stage.item,
        model_params,
        train_params,
        Dataset.load(RAW_DATA_DIRECTORY),
        CHECKPOINT_DIRECTORY / stage.item,
        select_device(),
    )
