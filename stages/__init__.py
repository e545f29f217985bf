"""One script per DVC stage."""

import gc
import sys
from pathlib import Path

# A queued or --temp experiment must run its own copy of the code, not the installed one.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

gc.disable()  # speeds up the imports; `run_stage` enables it again
