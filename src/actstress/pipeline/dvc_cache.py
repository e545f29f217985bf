"""Lookup of the stage outputs that DVC's cache can restore."""

import json
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

import yaml

LOCK_FILE = Path("dvc.lock")
# Base loaders keep scalars as strings, so an all-digit checksum is not parsed as an integer.
STRING_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class DvcCache:
    """A read-only view of DVC's cache. If DVC changes the cache layout, it finds no files.

    It reads the cache directly because the public `DVCFileSystem` covers only existing stages.
    """

    def __init__(self) -> None:
        command = [sys.executable, "-m", "dvc", "cache", "dir"]
        self._directory = Path(subprocess.check_output(command, text=True).strip())

    def find_restorable_files(self, output_paths: Collection[str]) -> Iterator[tuple[Path, str]]:
        """Yield the path and MD5 of each cached file that a stage wrote in `output_paths`."""
        for output_path, output_md5 in self._find_recorded_outputs(output_paths):
            md5_by_path = {Path(output_path): output_md5}
            object_path = self._get_object_path(output_md5)
            if output_md5.endswith(".dir") and object_path.is_file():
                entries = json.loads(object_path.read_bytes())
                md5_by_path = {
                    Path(output_path, entry["relpath"]): entry["md5"] for entry in entries
                }
            for path, md5 in md5_by_path.items():
                if self._get_object_path(md5).is_file():
                    yield path, md5

    def _find_recorded_outputs(self, output_paths: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yield each (path, MD5) that the lock file or the run cache lists for `output_paths`."""
        # The run cache retains experiments that a `git checkout` has removed from the lock file.
        run_cache_paths = self._directory.glob("runs/*/*/*")
        for path in filter(Path.is_file, (LOCK_FILE, *run_cache_paths)):
            text = path.read_text("utf-8")
            if not any(output_path in text for output_path in output_paths):
                continue  # parsing every file would be slow
            document = yaml.load(text, STRING_LOADER)
            stages = document["stages"].values() if path == LOCK_FILE else [document]
            for stage in stages:
                for output in stage.get("outs", ()):
                    if output["path"] in output_paths:
                        yield output["path"], output["md5"]

    def _get_object_path(self, md5: str) -> Path:
        return self._directory / "files/md5" / md5[:2] / md5[2:]
