"""The command's exit status and error output."""

import subprocess
import sys

import pytest


def test_command_exits_silently_with_triton_imported():
    pytest.importorskip("triton")
    script = "import triton; from actstress.cli import main; main()"
    process = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
