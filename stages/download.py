"""The `download` stage: load the dataset and save it to `data/raw`."""

import json

from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams
from actstress.pipeline.stage import TASK_PATH, run_stage
from actstress.support.paths import RAW_DATA_DIRECTORY

with run_stage() as stage:
    data_params = stage.validate_params(DataParams, "data")
    text_context = json.loads(TASK_PATH.read_bytes())["text_context"]
    load_dataset(data_params, text_context).save(RAW_DATA_DIRECTORY)
