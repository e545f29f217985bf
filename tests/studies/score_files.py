"""Saving synthetic scores in the layout that a study's stage writes."""

from studies.params import SEEDS_FILE, get_run_directory_name
from studies.records import SCORE_DIRECTORY, Plan, record_scores


def save_run_scores(root, run, scores):
    """Write `scores` to the score directory of `run` under `root`, with a record of its params."""
    plan = Plan(settings=run.params, data="", fingerprint={})
    with record_scores(
        root / SCORE_DIRECTORY / get_run_directory_name(run), plan
    ) as staging_directory:
        scores.drop(columns="mask").to_csv(staging_directory / SEEDS_FILE, index=False)
