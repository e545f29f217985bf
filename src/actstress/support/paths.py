"""The paths of a run's outputs, relative to its root directory."""

from pathlib import Path

RAW_DATA_DIRECTORY = Path("data/raw")
CHECKPOINT_DIRECTORY = Path("data/checkpoints")
SCORE_DIRECTORY = Path("data/scores")
REPORT_DIRECTORY = Path("reports")
CURVES_FILE = "curves.csv"  # training curves, in each activation's checkpoint directory
