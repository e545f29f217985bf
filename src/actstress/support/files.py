"""Atomic writes of files and output directories.

Output is built at a staging path and then moved into place. `write_atomically` replaces a path
that only actstress writes. `update_output_directory` updates a directory that may also hold user
files. A file there is *managed* if the directory's manifest lists its path and current checksum,
and only managed files are replaced or removed.
"""

__lazy_modules__ = ["filelock"]

import csv
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from hashlib import file_digest
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from actstress.support.errors import UserError

METADATA_DIRECTORY = Path(".actstress")
MANIFEST_FILE = METADATA_DIRECTORY / "written.json"
# A git-ignored copy: `git checkout` reverts `MANIFEST_FILE`, but leaves a run's untracked files.
LOCAL_MANIFEST_FILE = METADATA_DIRECTORY / "local.json"

ManifestEntries = set[tuple[str, str]]  # (path relative to the output directory, SHA-256)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a staging path for a file or directory, which replaces `target` on success."""
    with _create_staging_paths(target) as (staging_path, backup_path):
        yield staging_path
        if target.is_dir():
            _move_atomically([(target, backup_path), (staging_path, target)])
        else:
            staging_path.replace(target)


@contextmanager
def update_output_directory(
    output_directory: Path, *, expected_names: Collection[str] = (), is_tracked: bool = False
) -> Iterator[Path]:
    """Yield an empty staging directory, whose files replace the managed files on success.

    Args:
        output_directory: The directory to update. User files in it are preserved.
        expected_names: Relative paths that the block will write. They are checked for conflicts
            before it starts, and existing results that lack one are rejected as another command's.
        is_tracked: Whether the directory is a stage's output, which DVC locks and git may rewrite.
            A conflicting user file is then renamed, since the stage cannot write elsewhere.

    Raises:
        UserError: Unless `is_tracked`, if a user file is at an output path, the directory holds
            another command's results, or another process is writing to it.
    """
    with nullcontext() if is_tracked else _lock_directory(output_directory):
        if not is_tracked:
            check_replaceable(output_directory, expected_names)
        base_path = output_directory / METADATA_DIRECTORY / "results"
        with _create_staging_paths(base_path) as (staging_directory, backup_directory):
            staging_directory.mkdir()
            yield staging_directory
            _replace_managed_files(
                staging_directory, output_directory, backup_directory, is_tracked
            )


def write_csv_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file as UTF-8 with LF line endings on every platform."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, with one trailing newline and no newline translation."""
    with write_atomically(path) as staging_path:
        staging_path.write_bytes(text.rstrip("\n").encode() + b"\n")


def write_json(path: Path, values: object) -> None:
    """Write `values` atomically as indented JSON."""
    write_text(path, json.dumps(values, indent=1))


def compute_file_checksum(path: Path, algorithm: str = "sha256") -> str:
    """Return the hex digest of a file's content under a `hashlib` algorithm."""
    with path.open("rb") as file:
        return file_digest(file, algorithm).hexdigest()


def remove_empty_directories(root: Path, removed_files: Iterable[Path]) -> None:
    """Remove the empty ancestors of `removed_files`, up to but excluding `root`."""
    directories = {
        parent for path in removed_files for parent in path.relative_to(root).parents[:-1]
    }
    for directory in sorted(directories, reverse=True):  # children before their parents
        with suppress(OSError):
            (root / directory).rmdir()


def check_replaceable(output_directory: Path, expected_names: Collection[str]) -> None:
    """Raise if a user file is at an output path, or the results are another command's."""
    manifest = _read_manifests(output_directory)
    listed_names = _get_names(manifest)
    managed_entries = _select_unmodified(output_directory, manifest)
    output_names = listed_names.union(expected_names)
    _raise_on_conflict(_find_conflicts(output_directory, output_names, managed_entries))
    missing_names = set(expected_names) - listed_names
    if managed_entries and missing_names:
        raise UserError(
            f"{output_directory} holds another command's results (they lack "
            f"{min(missing_names)}); choose another output directory"
        )


def _replace_managed_files(
    staging_directory: Path, output_directory: Path, backup_directory: Path, is_tracked: bool
) -> None:
    """Replace the managed files in `output_directory` with the staged ones. Roll back on error."""
    staged_names = (
        path.relative_to(staging_directory).as_posix() for path in staging_directory.rglob("*")
    )
    new_entries = _compute_entries(staging_directory, staged_names)
    known_entries = _read_manifests(output_directory) | new_entries
    old_entries = _select_unmodified(output_directory, known_entries)
    conflicting_paths = _find_conflicts(output_directory, _get_names(new_entries), old_entries)
    if not is_tracked:
        _raise_on_conflict(conflicting_paths)

    conflict_moves = [(path, _find_unused_path(path)) for path in conflicting_paths]
    backup_moves = [
        (output_directory / name, backup_directory / name) for name, _ in sorted(old_entries)
    ]
    output_moves = [
        (staging_directory / name, output_directory / name) for name, _ in sorted(new_entries)
    ]
    manifest_paths = [output_directory / MANIFEST_FILE]
    if is_tracked:
        manifest_paths.append(output_directory / LOCAL_MANIFEST_FILE)

    # If the process is killed during the moves, the next run treats both versions as managed.
    _write_manifests(manifest_paths, old_entries | new_entries)
    try:
        # In this order, old and new results never coexist.
        _move_atomically(conflict_moves + backup_moves + output_moves)
    except BaseException:
        _write_manifests(manifest_paths, old_entries)
        raise
    _write_manifests(manifest_paths, new_entries)
    remove_empty_directories(output_directory, (path for path, _ in backup_moves))
    for path, new_path in conflict_moves:
        print(f"note: {path} is not as actstress wrote it, so it was renamed to {new_path.name}")


def _compute_entries(directory: Path, names: Iterable[str]) -> ManifestEntries:
    """Return the entries of those `names` that are regular files in `directory`."""
    paths = {name: directory / name for name in names}
    return {
        (name, compute_file_checksum(path))
        for name, path in paths.items()
        if path.is_file() and not path.is_symlink()
    }


def _get_names(entries: ManifestEntries) -> set[str]:
    return {name for name, _ in entries}


def _select_unmodified(directory: Path, entries: ManifestEntries) -> ManifestEntries:
    """Return the `entries` whose file in `directory` still has the listed checksum."""
    return entries & _compute_entries(directory, _get_names(entries))


def _find_conflicts(
    directory: Path, names: set[str], managed_entries: ManifestEntries
) -> list[Path]:
    """Return the paths of those `names` that exist in `directory` but are not managed."""
    paths = [directory / name for name in sorted(names - _get_names(managed_entries))]
    return [path for path in paths if os.path.lexists(path)]


def _raise_on_conflict(conflicting_paths: Sequence[Path]) -> None:
    if conflicting_paths:
        raise UserError(
            f"{conflicting_paths[0]} was not written by actstress, or has been edited since; "
            "move it, or choose another output directory"
        )


def _find_unused_path(path: Path) -> Path:
    """Return the first sibling `STEM.yours-N.SUFFIX` of `path` that does not exist."""
    candidates = (path.with_stem(f"{path.stem}.yours-{index}") for index in count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def _read_manifests(directory: Path) -> ManifestEntries:
    """Merge the manifests of `directory`. A missing or invalid manifest lists no files."""
    entries: ManifestEntries = set()
    for manifest_file in (MANIFEST_FILE, LOCAL_MANIFEST_FILE):
        with suppress(FileNotFoundError, ValueError, TypeError):
            manifest = json.loads((directory / manifest_file).read_bytes())
            entries |= {(name, checksum) for name, checksum in manifest}
    return {(name, checksum) for name, checksum in entries if _is_subpath(Path(name))}


def _is_subpath(path: Path) -> bool:
    """Return whether `path` is relative and cannot leave its base directory."""
    return not path.anchor and ".." not in path.parts


def _write_manifests(manifest_paths: Iterable[Path], entries: ManifestEntries) -> None:
    # One entry per line keeps git diffs short.
    lines = ",\n".join(json.dumps(entry) for entry in sorted(entries))
    for path in manifest_paths:
        write_text(path, f"[\n{lines}\n]")


def _lock_directory(directory: Path) -> AbstractContextManager[object]:
    (directory / METADATA_DIRECTORY).mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(directory / METADATA_DIRECTORY / "lock").acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"another run is writing to {directory}; wait, or choose another output directory"
        ) from None


@contextmanager
def _create_staging_paths(target: Path) -> Iterator[tuple[Path, Path]]:
    """Yield two unused siblings of `target`: a staging path, and a backup path for old content."""
    staging_path = target.with_name(f".{target.name}.partial")
    backup_path = target.with_name(f".{target.name}.old.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_paths(staging_path, backup_path)  # a killed process may have left them
    try:
        yield staging_path, backup_path
        _remove_paths(backup_path)
    finally:
        _remove_paths(staging_path)


def _move_atomically(moves: Sequence[tuple[Path, Path]]) -> None:
    """Perform the (source, target) `moves` in order. On error, undo those that completed."""
    with ExitStack() as rollback:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            rollback.callback(_undo_move, source, target)
            shutil.move(source, target)
        rollback.pop_all()


def _undo_move(source: Path, target: Path) -> None:
    if not os.path.lexists(source):  # if it exists, the move did not complete
        shutil.move(target, source)


def _remove_paths(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
