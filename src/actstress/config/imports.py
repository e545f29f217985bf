"""Static analysis of the source files that a module imports."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

LIBRARY_DIRECTORY = Path(__file__).resolve().parents[1]

QualifiedName = tuple[str, ...]  # the components of a dotted name


def find_imported_files(source_path: Path, roots: Sequence[Path]) -> list[Path]:
    """List `source_path` and its transitive imports under `roots`, without executing them.

    The result is sorted, and omits files that hold no code besides a docstring.
    """
    trees: dict[Path, ast.Module] = {}
    pending_paths = [source_path]
    while pending_paths:
        path = pending_paths.pop()
        if path in trees:
            continue
        trees[path] = ast.parse(path.read_bytes())
        if path == LIBRARY_DIRECTORY / "__init__.py":  # its lazy imports reach every module
            continue
        for name in _iter_imported_names(trees[path], _get_package_name(path, roots)):
            pending_paths += _find_module_files(name, roots)
    return sorted((path for path, tree in trees.items() if _has_code(tree)), key=Path.as_posix)


def _has_code(tree: ast.Module) -> bool:
    docstring_count = 0 if ast.get_docstring(tree) is None else 1
    return len(tree.body) > docstring_count


def _get_package_name(path: Path, roots: Sequence[Path]) -> QualifiedName:
    """Return the package of `path` under the first root that contains it, or () if none does."""
    for root in roots:
        if path.is_relative_to(root):
            return path.parent.relative_to(root).parts
    return ()


def _iter_imported_names(tree: ast.AST, package: QualifiedName) -> Iterator[QualifiedName]:
    """Yield the module's `package`, and the absolute name of everything that `tree` imports."""
    yield package
    for node in _walk_runtime_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base_package = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ((*base_package, *module, alias.name) for alias in node.names)


def _walk_runtime_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, except those inside `if TYPE_CHECKING` statements."""
    yield node
    if not (isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")):
        for child in ast.iter_child_nodes(node):
            yield from _walk_runtime_nodes(child)


def _find_module_files(name: QualifiedName, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the source files of the module `name` and of its parent packages."""
    for root in roots:
        for length in range(1, len(name) + 1):
            stem = root.joinpath(*name[:length])
            yield from filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py")))
