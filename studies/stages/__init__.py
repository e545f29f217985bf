"""The scripts that `make studies`, `make validation` and `make language` run."""

import sys
from pathlib import Path

# Import this checkout's code, not whichever copy is installed.
REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(REPOSITORY_ROOT / "src"), str(REPOSITORY_ROOT)]
