"""The user's modules that a module may import, read from its source."""

import ast
import functools
import importlib.util
import os
from collections.abc import Iterable, Iterator

from packrun._worker import loading

_NEVER_TRUE = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def _files_below(folders: list[str], parts: Iterable[str]) -> Iterator[str]:
    for part in parts:
        file, folders = loading.find_in(folders, part)
        if file is not None:
            yield file


def files_named(module: str) -> set[str]:
    """The user's files that an import of it runs: its own, and those of the packages above it."""
    top, *parts = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return set()
    if spec is None:
        return set()
    files = [spec.origin] if spec.has_location and spec.origin else []
    files += _files_below(list(spec.submodule_search_locations or []), parts)
    return {os.path.abspath(file) for file in files if loading.is_users(file)}


def _nodes_that_run(node: ast.AST) -> Iterator[ast.AST]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


@functools.cache
def _names_imported(file: str) -> list[tuple[int, str]]:
    """Each with the number of its leading dots."""
    try:
        tree = ast.parse(loading.source_of(file))
    except (SyntaxError, ValueError):
        return []  # whoever imports it is told
    names = []
    for node in _nodes_that_run(tree):
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = f"{node.module}." if node.module else ""
            names += [(node.level, start + alias.name) for alias in node.names]
        elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
            function = getattr(node.func, "attr", getattr(node.func, "id", ""))
            if function in ("import_module", "__import__"):
                name = str(node.args[0].value)
                names.append((len(name) - len(name.lstrip(".")), name.lstrip(".")))
    return names


def files_imported_by(file: str) -> set[str]:
    """Also those imported in a function, which may first run long after the job was checked."""
    files: set[str] = set()
    for dots, name in _names_imported(file) if file.endswith(".py") else []:
        if dots == 0:
            files |= files_named(name)
        else:
            package = os.path.normpath(os.path.join(file, *[os.pardir] * dots))
            files.update(_files_below([package], ["__init__"]))
            files.update(_files_below([package], name.split(".")))
    return files
