"""The plug-ins that params reference, and checksums of their files.

No import statement names a plug-in, so DVC cannot track it. Results depend on these checksums
instead, and editing a plug-in reruns only what used it.
"""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from actstress.config.imports import LIBRARY_DIRECTORY, find_imported_files
from actstress.config.params import Params
from actstress.distortions.params import DistortionParams
from actstress.models.params import ModelParams
from actstress.support.schema import import_object, is_dotted_path
from actstress.training.params import TrainParams

TIMM_BUILDER = "timm.create_model"  # timm counts as a plug-in, so that an upgrade retrains
MAX_LITERALS_PER_PATH = 3  # a plug-in may join a data file's path from several string literals


def list_network_plugins(activations: Iterable[str], model: ModelParams) -> list[str]:
    """Return the dotted paths among `model.kind` and `activations`, splitting hybrids."""
    components = [component for name in activations for component in name.split("-")]
    builder = TIMM_BUILDER if model.timm_name else model.kind
    return [name for name in (builder, *components) if is_dotted_path(name)]


def list_noise_plugins(train: TrainParams) -> list[str]:
    """Return the dotted path of the training distortion, if it is a plug-in with a level."""
    if train.mask.level and is_dotted_path(train.mask.distortion):
        return [train.mask.distortion]
    return []


def list_distortion_plugins(distortions: Iterable[DistortionParams]) -> list[str]:
    """Return the dotted paths among the functions of `distortions`."""
    return [
        entry.function for entry in distortions if entry.function and is_dotted_path(entry.function)
    ]


def list_plugins(params: Params) -> list[str]:
    """Return the dotted paths of all plug-ins that `params` use."""
    return [
        *list_network_plugins(params.activations, params.model),
        *list_noise_plugins(params.train),
        *list_distortion_plugins(params.distortions.values()),
    ]


def compute_plugin_checksums(dotted_paths: Iterable[str]) -> dict[str, str]:
    """Return a checksum per plug-in, over its files and the editable library modules it imports."""
    library_roots = [] if is_installed(LIBRARY_DIRECTORY) else [LIBRARY_DIRECTORY.parent]
    return {
        dotted_path: _compute_checksum(find_plugin_files(dotted_path, library_roots))
        for dotted_path in sorted(set(dotted_paths))
    }


def compute_code_checksums(all_params: Iterable[Params]) -> dict[str, str]:
    """Return the checksum of the library, under "actstress", and of each plug-in in use."""
    dotted_paths = [path for params in all_params for path in list_plugins(params)]
    return {"actstress": _compute_library_checksum()} | compute_plugin_checksums(dotted_paths)


def is_installed(path: Path) -> bool:
    """Return whether `path` is in a directory of installed packages."""
    return "site-packages" in path.parts or "dist-packages" in path.parts


def find_plugin_files(dotted_path: str, extra_roots: Sequence[Path] = ()) -> list[Path]:
    """Import a plug-in, and list the files that its behavior depends on.

    For an installed plug-in, these are all files of its package. Otherwise they are its module,
    the modules that it imports from its import root or `extra_roots`, and their data files.
    """
    exporting_module = dotted_path.rpartition(".")[0]
    defining_module = getattr(import_object(dotted_path), "__module__", None) or exporting_module
    files = []
    for module_name in dict.fromkeys([exporting_module, defining_module]):
        module_file = getattr(sys.modules.get(module_name), "__file__", None)
        source_path = Path(module_file or "").resolve()
        if source_path.suffix != ".py":
            continue
        module_path = source_path.parent if source_path.name == "__init__.py" else source_path
        import_root = module_path.parents[module_name.count(".")]
        package_name = module_name.partition(".")[0]
        if package_name == "torch":  # no stage depends on the rest of torch's files
            files.append(source_path)
        elif is_installed(import_root):  # following imports would reach every installed package
            files += _list_files(import_root / package_name) or [source_path]
        else:
            code_files = find_imported_files(source_path, [import_root, *extra_roots])
            data_files = {
                data_file.resolve()
                for code_file in code_files
                if not code_file.is_relative_to(LIBRARY_DIRECTORY)
                for data_file in _find_data_files(code_file, import_root)
            }
            files += [*code_files, *sorted(data_files, key=Path.as_posix)]
    return files


@cache
def _compute_library_checksum() -> str:
    source_files = (file for file in _list_files(LIBRARY_DIRECTORY) if file.suffix == ".py")
    return _compute_checksum(source_files)


def _compute_checksum(files: Iterable[Path]) -> str:
    """Hash the contents of `files`, in order."""
    digest = sha256()
    for file in files:
        # Normalize line endings, as a cluster worker may run another operating system.
        content = file.read_bytes().replace(b"\r\n", b"\n")
        digest.update(sha256(content).digest())
    return digest.hexdigest()[:16]


def _list_files(directory: Path) -> list[Path]:
    """List the files under `directory` recursively, sorted and without bytecode caches."""
    paths = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return sorted(filter(Path.is_file, paths), key=Path.as_posix)


def _find_data_files(source_path: Path, import_root: Path) -> Iterator[Path]:
    """Yield the files that a module may read, except Python files and hidden files.

    These are the files in its package's directory or, for a top-level module, those with its stem,
    and any file whose path its string literals spell.
    """
    if source_path.parent == import_root:
        files = list(import_root.glob(f"{source_path.stem}.*"))
    else:
        files = _list_files(source_path.parent)
    literals = {
        node.value
        for node in ast.walk(ast.parse(source_path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    directories = {source_path.parent, Path.cwd()}
    for _ in range(MAX_LITERALS_PER_PATH):
        paths = {directory / literal for directory in directories for literal in literals}
        files += filter(os.path.isfile, paths)
        directories = set(filter(os.path.isdir, paths))
    for file in files:
        if file.is_file() and file.suffix != ".py" and not file.name.startswith("."):
            yield file
