"""The context in which a script runs as a DVC stage."""

import gc
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from actstress.support.errors import UserError, handle_command_errors
from actstress.support.runtime import freeze_gc
from actstress.support.schema import read_params_file, validate_value

PLAN_DIRECTORY = Path("stages/plans")
TASK_PATH = Path("stages/task.json")
POLL_INTERVAL_SECONDS = 0.1


class Stage:
    """The running DVC stage.

    Attributes:
        raw_params: The content of `params.yaml`, not yet validated.
    """

    def __init__(self) -> None:
        self.raw_params = read_params_file(Path("params.yaml"))

    @property
    def item(self) -> str:
        """The `foreach` item, such as `gelu` in `train@gelu`.

        It is read from `$DVC_STAGE` rather than the command line, so no shell interprets a param.
        """
        stage_name = os.environ.get("DVC_STAGE", "")
        item = stage_name.partition("@")[2]
        if not item:
            raise UserError(
                f"$DVC_STAGE is {stage_name!r}, expected STAGE@ITEM; "
                "this script is a DVC stage, so run it with `dvc repro`"
            )
        return item

    def read_plan(self, stage_name: str) -> dict[str, Any]:
        """Read the plan that `check` wrote for this item of the stage `stage_name`."""
        return json.loads((PLAN_DIRECTORY / f"{stage_name}@{self.item}.json").read_bytes())

    def validate_params[T](self, schema: type[T], *keys: str) -> T:
        """Convert the section under the nested `keys`, or the whole file, to the type `schema`."""
        section: Any = self.raw_params
        for key in keys:
            section = section.get(key, {})
        return validate_value(schema, section, ".".join(keys))


@contextmanager
def run_stage() -> Iterator[Stage]:
    """Run the block as a DVC stage, which prints one-line errors and exits if DVC does."""
    freeze_gc()
    gc.enable()  # `stages/__init__.py` disables it during imports
    threading.Thread(target=_exit_when_orphaned, daemon=True).start()
    with handle_command_errors():
        yield Stage()


def _exit_when_orphaned() -> None:
    """Exit this process when DVC exits, or it could write into the next run's output."""
    with suppress(psutil.NoSuchProcess):
        dvc_child = psutil.Process()
        parent = dvc_child.parent()
        if parent and parent.cmdline()[-2:-1] == ["-c"]:  # DVC started it through `sh -c`
            dvc_child = parent
        dvc_pid = dvc_child.ppid()
        while dvc_child.ppid() == dvc_pid:
            time.sleep(POLL_INTERVAL_SECONDS)
    os._exit(1)
