"""The inputs of a Python object: the user's modules that it imports, and the data that it reads."""

import collections
import contextlib
import dataclasses
import importlib
import importlib.metadata
import importlib.util
import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from packrun._worker import imports, loading

# Such an argument's path counts only as far as it is seen to be read.
_NAMES_OUTPUT = re.compile(
    r"(^|_)(out|outputs?|dest|save|logs?|logging|cache|tmp|temp|results?|export|plots?)"
    r"(dir|path|file|folder)?($|_)"
)
_ARCHIVES = (".gz", ".tgz", ".zip", ".tar", ".bz2", ".xz")
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/share/", "/usr/lib")
_MOST_FILES_OF_A_FOLDER = 16  # beyond which the folder stands for them


@dataclasses.dataclass
class _Seen:
    """What happened while one object was built, or one module ran."""

    modules: set[str] = dataclasses.field(default_factory=set)
    read: set[str] = dataclasses.field(default_factory=set)  # or listed
    written: set[str] = dataclasses.field(default_factory=set)


class _Watch(threading.local):
    seen: _Seen | None = None


_watch = _Watch()
# By a module's file, so that it counts for every job that imports it later, or an object's JSON.
_seen_by: dict[str, _Seen] = collections.defaultdict(_Seen)
_noted_packages: set[str] = set()


@contextlib.contextmanager
def _watching(owner: str | None) -> Iterator[None]:
    outer, _watch.seen = _watch.seen, _seen_by[owner] if owner else None
    try:
        yield
    finally:
        _watch.seen = outer


def _owner(spec: Any) -> str:
    return json.dumps(spec, sort_keys=True, default=repr)


def watching(spec: Any) -> contextlib.AbstractContextManager[None]:
    """What this thread imports and reads meanwhile counts for files_of(spec)."""
    return _watching(_owner(spec))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in {"open", "os.listdir", "os.scandir", "os.mkdir"} and (seen := _watch.seen):
        path = arguments[0]
        if not isinstance(path, str | bytes | os.PathLike):
            return
        # The import system lists each folder of sys.path.
        if event == "os.listdir" and "importlib" in sys._getframe(1).f_code.co_filename:
            return
        writes = event == "os.mkdir" or (event == "open" and arguments[2] & os.O_ACCMODE)
        (seen.written if writes else seen.read).add(os.path.abspath(os.fsdecode(path)))


def install() -> None:
    run_module, import_module = SourceFileLoader.exec_module, importlib.import_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        file = os.path.abspath(loader.path)
        is_users = loading.is_users(file)
        if is_users and _watch.seen:
            _watch.seen.modules.add(file)
        # What a package reads as it is imported belongs to no job.
        with _watching(file if is_users else None):
            run_module(loader, module)

    def watched_import(name: str, package: str | None = None) -> ModuleType:
        module = import_module(name, package)
        if _watch.seen:
            _watch.seen.modules |= imports.files_named(importlib.util.resolve_name(name, package))
        return module

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]
    importlib.import_module = watched_import
    sys.addaudithook(_audit)
    _note_packages()


def _parts_of(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every value within a spec, with the name of its argument."""
    yield name, value
    if isinstance(value, dict):
        for key, inner in value.items():
            if key not in ("python", "_keys_", "_packrun_"):
                yield from _parts_of(inner, key)
    elif isinstance(value, list):
        for item in value:
            yield from _parts_of(item, name)


def _within(paths: set[str], folder: str) -> set[str]:
    return {path for path in paths if path == folder or path.startswith(os.path.join(folder, ""))}


def _inputs_at(path: str, name: str, seen: _Seen, is_all_seen: bool) -> set[str]:
    """For an argument that names `path`. Native code reads unseen, so in doubt all of it counts."""
    read = _within(seen.read, path)
    if _NAMES_OUTPUT.search(name) or (not read and _within(seen.written, path)):
        return set()
    if loading.folder().is_relative_to(path):
        read.discard(path)
    elif not read or path in read or not is_all_seen:
        return {path}
    # Several data sets may be downloaded into one root.
    parts = {os.path.join(path, Path(each).relative_to(path).parts[0]) for each in read}
    return {each for each in parts if not loading.folder().is_relative_to(each)}


def _data_files(spec: Any, seen: _Seen, is_all_seen: bool) -> set[str]:
    # An archive that was just downloaded is not read the next time.
    seen.read = {
        path
        for path in seen.read
        if not (path in seen.written and path.endswith(_ARCHIVES))
        and not path.endswith((".py", ".pyc"))
        and os.path.exists(path)
    }
    inputs: set[str] = set()
    for name, value in _parts_of(spec):
        if isinstance(value, str) and value.strip("/") and os.path.exists(value):
            inputs |= _inputs_at(os.path.abspath(value), name, seen, is_all_seen)
    unnamed = collections.defaultdict(set)
    for path in seen.read.difference(*(_within(seen.read, each) for each in inputs)):
        if os.path.isfile(path) and loading.is_users(path) and not path.startswith(_SYSTEM_FOLDERS):
            unnamed[os.path.dirname(path)].add(path)
    for parent, files in unnamed.items():
        is_whole = len(files) > _MOST_FILES_OF_A_FOLDER or parent in seen.read
        inputs |= {parent} if is_whole and not loading.folder().is_relative_to(parent) else files
    return inputs


def _note_packages() -> None:
    """For the run's provenance, each as an empty file NAME==VERSION."""
    folder = loading.copies() / ".packages"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"python=={sys.version.split()[0]}").touch()
    for name in {name for name in list(sys.modules) if "." not in name} - _noted_packages:
        _noted_packages.add(name)
        attributes = getattr(sys.modules[name], "__dict__", {})
        file = attributes.get("__file__")
        if name in sys.stdlib_module_names or not file or loading.is_users(file):
            continue
        try:
            version: object = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            version = attributes.get("__version__")
        if isinstance(version, str):
            (folder / f"{name}=={version.replace('/', '-')}").touch()


def files_of(spec: Any) -> list[str]:
    """The inputs of the objects in `spec`, as absolute paths. Ask once they are built."""
    mappings = [value for _, value in _parts_of(spec) if isinstance(value, dict)]
    objects = [each["python"] for each in mappings if isinstance(each.get("python"), str)]
    pending = [file for name in objects for file in imports.files_named(name.partition(":")[0])]
    is_all_seen = not pending or any("download" in each for each in mappings)
    all_seen = _Seen()

    def take(owner: str) -> None:
        if seen := _seen_by.get(owner):
            pending.extend(seen.modules)
            all_seen.read |= seen.read
            all_seen.written |= seen.written

    for mapping in mappings:
        take(_owner(mapping))
    modules = set()
    while pending:
        if (file := pending.pop()) not in modules:
            modules.add(file)
            pending += imports.files_imported_by(file)
            take(file)
    _note_packages()
    return sorted(modules) + sorted(_data_files(spec, all_seen, is_all_seen))
