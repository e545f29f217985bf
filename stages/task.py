"""The `task` stage: record whether the model reads a text, and in windows of what length."""

from actstress.models.params import ModelParams
from actstress.pipeline.stage import TASK_PATH, run_stage
from actstress.support.files import write_json

with run_stage() as stage:
    model_params = stage.validate_params(ModelParams, "model")
    write_json(TASK_PATH, {"text_context": model_params.text_context})
