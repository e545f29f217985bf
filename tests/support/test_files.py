"""Atomic writes, and the manifest that protects user files in an output directory."""

import json
import shutil
from hashlib import sha256

import pytest

from actstress.support.errors import UserError
from actstress.support.files import update_output_directory, write_atomically

parametrize_tracked = pytest.mark.parametrize("is_tracked", [False, True])


def write_files(directory, text_by_name):
    for name, text in text_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_outputs(output_directory, text_by_name, **options):
    """Write files as a command does, so that the manifest lists them."""
    with update_output_directory(output_directory, **options) as staging_directory:
        write_files(staging_directory, text_by_name)


def read_files(directory):
    """Return the text of each file by relative path, excluding `.actstress`."""
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in directory.rglob("*")
        if ".actstress" not in path.parts and path.is_file()
    }


def inject_move_error(monkeypatch, successful_move_count, error):
    """Make `shutil.move` raise `error` once, after `successful_move_count` calls."""
    original_move = shutil.move
    sources = []

    def move_or_raise(source, target):
        sources.append(source)
        if len(sources) == successful_move_count + 1:
            raise error
        original_move(source, target)

    monkeypatch.setattr(shutil, "move", move_or_raise)


@parametrize_tracked
def test_update_removes_stale_outputs_and_preserves_user_files(is_tracked, tmp_path):
    write_outputs(tmp_path, {"a": "1", "old/b": "1", "figures/c": "1"}, is_tracked=is_tracked)
    write_files(tmp_path, {"notes": "user text", "figures/copy": "1"})
    write_outputs(tmp_path, {"a": "2"}, is_tracked=is_tracked)
    assert read_files(tmp_path) == {"a": "2", "notes": "user text", "figures/copy": "1"}
    assert not (tmp_path / "old").exists()


@parametrize_tracked
@pytest.mark.parametrize("successful_move_count", [0, 1, 2, 3])
def test_update_rolls_back_when_interrupted(
    successful_move_count, is_tracked, tmp_path, monkeypatch
):
    write_outputs(tmp_path, {"a": "1", "b": "1"}, is_tracked=is_tracked)
    inject_move_error(monkeypatch, successful_move_count, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        write_outputs(tmp_path, {"a": "2", "c": "2"}, is_tracked=is_tracked)
    assert read_files(tmp_path) == {"a": "1", "b": "1"}
    write_outputs(tmp_path, {"d": "3"}, is_tracked=is_tracked)
    assert read_files(tmp_path) == {"d": "3"}


def test_update_replaces_files_left_by_killed_update(tmp_path, monkeypatch):
    output_directory = tmp_path / "out"
    snapshot_directory = tmp_path / "snapshot"  # the state after a kill between two moves
    original_move = shutil.move
    write_outputs(output_directory, {"a": "1"})

    def move_and_snapshot(source, target):
        original_move(source, target)
        if target == output_directory / "a":
            shutil.copytree(output_directory, snapshot_directory)

    monkeypatch.setattr(shutil, "move", move_and_snapshot)
    write_outputs(output_directory, {"a": "2", "b": "2"})
    write_outputs(snapshot_directory, {"c": "3"})
    assert read_files(snapshot_directory) == {"c": "3"}


def test_write_atomically_restores_directory_when_move_fails(tmp_path, monkeypatch):
    write_files(tmp_path, {"target/a": "1"})
    inject_move_error(monkeypatch, 1, PermissionError)
    with pytest.raises(PermissionError), write_atomically(tmp_path / "target") as staging_path:
        write_files(staging_path, {"b": "2"})
    assert read_files(tmp_path) == {"target/a": "1"}


@pytest.mark.parametrize("name", ["README.md", "edited"])
def test_update_rejects_known_conflict_on_entry(name, tmp_path):
    write_outputs(tmp_path, {"edited": "1"})
    write_files(tmp_path, {name: "user text"})
    context = update_output_directory(tmp_path, expected_names=["README.md"])
    with pytest.raises(UserError, match=f"{name} was not written"), context:
        pytest.fail("the block ran despite the conflict")


def test_update_preserves_user_file_on_conflict_at_exit(tmp_path):
    write_outputs(tmp_path, {"a": "1"})
    write_files(tmp_path, {"b": "user text"})
    with pytest.raises(UserError, match="b was not written"):
        write_outputs(tmp_path, {"a": "2", "b": "2"})
    assert read_files(tmp_path) == {"a": "1", "b": "user text"}


def test_tracked_update_renames_conflicting_files(tmp_path):
    for text in ("first", "second"):
        write_files(tmp_path, {"a.md": text})
        write_outputs(tmp_path, {"a.md": "output"}, is_tracked=True)
    expected = {"a.md": "output", "a.yours-1.md": "first", "a.yours-2.md": "second"}
    assert read_files(tmp_path) == expected


def test_tracked_update_replaces_outputs_after_git_reverts_manifest(tmp_path):
    manifest_path = tmp_path / ".actstress/written.json"
    write_outputs(tmp_path, {"a": "1"}, is_tracked=True)
    committed_manifest = manifest_path.read_text()
    write_outputs(tmp_path, {"a": "2", "untracked": "2"}, is_tracked=True)
    write_files(tmp_path, {"a": "1", manifest_path: committed_manifest})
    write_outputs(tmp_path, {"a": "3"}, is_tracked=True)
    assert read_files(tmp_path) == {"a": "3"}


def test_tracked_update_without_manifest_preserves_all_files(tmp_path):
    write_files(tmp_path, dict.fromkeys(["data.json", "summary.csv"], "old"))
    write_outputs(tmp_path, {"summary.csv": "new"}, is_tracked=True)
    expected = {"data.json": "old", "summary.yours-1.csv": "old", "summary.csv": "new"}
    assert read_files(tmp_path) == expected


def test_update_reads_single_line_manifest_and_ignores_outside_paths(tmp_path):
    entries = [[name, sha256(b"1").hexdigest()] for name in ("data/a", "../outside")]
    write_files(tmp_path, {"out/.actstress/written.json": json.dumps(entries)})
    write_files(tmp_path, {"out/data/a": "1", "outside": "1"})
    write_outputs(tmp_path / "out", {"b": "2"})
    assert read_files(tmp_path) == {"out/b": "2", "outside": "1"}


def test_update_rejects_concurrent_writer(tmp_path):
    with update_output_directory(tmp_path), pytest.raises(UserError, match="another run"):
        write_outputs(tmp_path, {"a": "1"})
