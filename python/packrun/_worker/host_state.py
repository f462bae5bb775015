"""What Python code keeps from one step to the next: attributes, containers, closures, generators.

A graph freezes all of it, and a checkpoint must hold it.
"""

import collections
import enum
import functools
import operator
import pickle
import random
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from packrun._worker import loading
from packrun._worker.tensors import HOST

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)

_ATOMS = frozenset(
    {
        type(None),
        bool,
        int,
        float,
        complex,
        str,
        bytes,
        range,
        torch.dtype,
        torch.device,
        torch.Size,
    }
)
# A longer container or array is taken for data, and only its length is watched.
_MOST_ITEMS = 20_000
_MOST_ARRAY_BYTES = 1 << 20
# Their objects change as they are read, or belong to the whole process.
_OPAQUE_PACKAGES = frozenset(
    [
        "_io",
        "_thread",
        "abc",
        "asyncio",
        "concurrent",
        "datasets",
        "enum",
        "h5py",
        "logging",
        "matplotlib",
        "multiprocessing",
        "packrun",
        "pandas",
        "pathlib",
        "queue",
        "rich",
        "threading",
        "tokenizers",
        "tqdm",
        "typing",
        "wandb",
        "weakref",
    ]
)
_OPAQUE_MODULES = ("torch._dynamo.co", "torch._ops", "torch.utils.data", "torch.utils.tensorboard")
_MODULE_HOOKS = frozenset(name for name in vars(torch.nn.Module()) if "hooks" in name)
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, types.MappingProxyType)
_MISSING = object()


@functools.cache
def is_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return isinstance(file, str) and loading.is_users(file)


@functools.cache
def _is_opaque(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    return (
        package in _OPAQUE_PACKAGES or str(kind.__module__).startswith(_OPAQUE_MODULES)
    ) and not is_users_module(kind.__module__)


class _Position:
    """An iterator as it was. One that cannot be copied is known by its frame."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator = iterator
        if frame := getattr(iterator, "gi_frame", None):
            self.mark: Any = frame.f_lasti, [id(each) for each in frame.f_locals.values()]
            return
        try:
            self.mark = pickle.dumps(iterator)
        except Exception:
            self.mark = id(iterator), getattr(iterator, "_num_yielded", None)


@functools.cache
def _is_iterator(kind: type) -> bool:
    """Of those whose position is in no attribute."""
    is_file = hasattr(kind, "fileno")
    return hasattr(kind, "__next__") and not is_file and not is_users_module(kind.__module__)


def _held(value: Any) -> Any:
    kind: type = type(value)
    return _Position(value) if _is_iterator(kind) else value


def _released(value: Any) -> Any:
    if not isinstance(value, _Position):
        return value
    return pickle.loads(value.mark) if isinstance(value.mark, bytes) else value.iterator


def same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    kind = type(one)
    if kind is not type(other):
        return False
    if kind in _ATOMS or isinstance(one, np.generic | types.MethodType):
        return bool(one == other)
    if kind is tuple:
        return len(one) == len(other) and all(map(same, one, other))
    if kind is _Position:
        return bool(one.mark == other.mark)
    return kind in (dict, list) and not one and not other


def generator_state(generator: Any) -> bytes:
    if isinstance(generator, torch.Generator):
        return bytes(generator.get_state().numpy())
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    is_numpys = isinstance(generator, np.random.RandomState)
    return pickle.dumps(generator.get_state() if is_numpys else generator.getstate())


def set_generator_state(generator: Any, state: bytes) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = pickle.loads(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(pickle.loads(state))
    else:
        generator.setstate(pickle.loads(state))


def version_of(tensor: torch.Tensor) -> int:
    """How often it has been written to, as far as torch counts."""
    return 0 if tensor.is_inference() else tensor._version


def storage_of(tensor: torch.Tensor | None) -> int | None:
    """Equal for tensors that share memory. None for one that has none of its own."""
    if tensor is None or torch.nn.parameter.is_lazy(tensor) or not torch._C._has_storage(tensor):
        return None
    return int(tensor.untyped_storage()._cdata)


class Holder:
    """One mutable object, and a shallow copy of what it held: its items by key."""

    __slots__ = ("_members", "is_attributes", "is_long", "items", "path", "target")

    def __init__(
        self, path: str, target: Any, is_attributes: bool = False, is_thorough: bool = False
    ) -> None:
        self.path, self.target, self.is_attributes = path, target, is_attributes
        is_container = isinstance(target, dict | list | set | collections.deque)
        self.is_long = not is_thorough and (
            (is_container and len(target) > _MOST_ITEMS)
            or (isinstance(target, np.ndarray) and target.nbytes > _MOST_ARRAY_BYTES)
        )
        self.items = self.read()
        is_plain = not self.is_long and _Position not in map(type, self.items.values())
        self._members = self._members_now() if is_plain else None

    def _members_now(self) -> tuple[Any, ...] | None:
        """Not of a subclass, which may hide its methods."""
        found: Any = getattr(self.target, "__dict__", None) if self.is_attributes else self.target
        if type(found) in _MAPPINGS:
            return *found, *found.values()
        return tuple(found) if type(found) in (list, set, collections.deque) else None

    def read(self) -> dict[Any, Any]:
        target = self.target
        if self.is_attributes:
            found = getattr(target, "__dict__", None)
            if found is None:
                kind: type = type(target)
                slots = _slots_of(kind)
                found = {name: getattr(target, name) for name in slots if hasattr(target, name)}
            if isinstance(target, types.ModuleType | type):
                found = {name: each for name, each in found.items() if _is_own(name, each)}
            return {name: _held(value) for name, value in found.items()}
        if isinstance(target, torch.Tensor):
            if torch.nn.parameter.is_lazy(target) or target.layout != torch.strided:
                return {}
            version = version_of(target) if target.device == HOST else 0
            return {"tensor": (target.data_ptr(), version), "requires_grad": target.requires_grad}
        if isinstance(target, types.CellType):
            return {} if target == types.CellType() else {"": _held(target.cell_contents)}
        if isinstance(target, GENERATORS):
            return {"state": generator_state(target)}
        if self.is_long:
            return {"length": len(target)}
        if isinstance(target, np.ndarray):
            is_data = target.dtype.hasobject or isinstance(target, np.memmap)
            return {} if is_data else {"array": target.tobytes()}
        if isinstance(target, dict):
            return {key: _held(value) for key, value in target.items()}
        return dict.fromkeys(target) if isinstance(target, set) else dict(enumerate(target))

    def changes(self, ignored: frozenset[str] = frozenset()) -> tuple[dict[Any, Any], list[Any]]:
        """The items that are new or other, and the keys that are gone."""
        # Nearly all are as they were, which this shows quickly.
        if (
            self._members is not None
            and (members := self._members_now()) is not None
            and len(members) == len(self._members)
            and all(map(operator.is_, members, self._members))
        ):
            return {}, []
        now, old = self.read(), self.items
        changed = {
            key: value
            for key, value in now.items()
            if (before := old.get(key, _MISSING)) is not value
            and not same(before, value)
            and key not in ignored
        }
        return changed, [key for key in old if key not in now]

    def apply(self, changed: dict[Any, Any], gone: list[Any]) -> None:
        target = self.target
        if self.is_long:
            return
        if isinstance(target, torch.Tensor):
            if "requires_grad" in changed and target.is_leaf:
                target.requires_grad_(changed["requires_grad"])
        elif self.is_attributes and (isinstance(target, type) or not hasattr(target, "__dict__")):
            for name, value in changed.items():
                setattr(target, name, _released(value))
            for name in gone:
                delattr(target, name)
        elif self.is_attributes or isinstance(target, dict):
            items = vars(target) if self.is_attributes else target
            for key in gone:
                items.pop(key, None)
            for key, value in changed.items():
                items[key] = _released(value)
        elif isinstance(target, types.CellType):
            target.cell_contents = _released(changed.get(""))
        elif isinstance(target, GENERATORS):
            set_generator_state(target, changed["state"])
        elif isinstance(target, np.ndarray):
            target[...] = np.frombuffer(changed["array"], target.dtype).reshape(target.shape)
        else:
            items = self.read() | changed
            for key in gone:
                items.pop(key, None)
            target.clear()
            if isinstance(target, set):
                target.update(items)
            else:
                target.extend(items[index] for index in range(len(items)))

    def undo(self) -> tuple[dict[Any, Any], list[Any]] | None:
        """Makes the object as it was, and returns the changes that it had."""
        changed, gone = self.changes()
        if not changed and not gone:
            return None
        old = {key: self.items[key] for key in (*changed, *gone) if key in self.items}
        self.apply(old, [key for key in changed if key not in self.items])
        return changed, gone

    def path_of(self, key: Any) -> str:
        if self.is_attributes or self.path.endswith(("._modules", "._parameters", "._buffers")):
            return f"{self.path}.{key}"
        if not isinstance(self.target, dict | list | collections.deque):
            return self.path
        return f"{self.path}[{key!r}]" if type(key) in _ATOMS else f"{self.path}[...]"


@functools.cache
def _slots_of(kind: type) -> list[str]:
    stated = (vars(each).get("__slots__", ()) for each in kind.__mro__)
    names = (name for each in stated for name in ([each] if isinstance(each, str) else each))
    return [name for name in names if name[:2] != "__"]


def _is_own(name: str, value: Any) -> bool:
    """Of a module or class: not Python's bookkeeping, nor a submodule that an import has added."""
    return not name.startswith(("__", "_abc_")) and not isinstance(value, types.ModuleType)


class HostState:
    """All that can be reached from some named objects, as it is now."""

    def __init__(self, roots: Mapping[str, Any], then: Mapping[str, Any] | None = None) -> None:
        """Each of `then` is walked by itself, so that paths do not depend on which others exist.

        With `then`, nothing within `roots` is too long to be held.
        """
        self.holders: list[Holder] = []
        self.objects: dict[str, Any] = {}  # by a path that is the same in every process
        self._empty: list[Any] = []  # hooks and tensors' attributes, too many to hold
        self._defaults: dict[types.FunctionType, Any] = {}
        seen: set[int] = set()
        self._is_thorough = then is not None
        self._walk(roots, seen)
        self._is_thorough = False
        for name, value in (then or {}).items():
            self._walk({name: value}, seen)

    def _walk(self, roots: Mapping[str, Any], seen: set[int]) -> None:
        pending = collections.deque(roots.items())
        while pending:
            path, value = pending.popleft()
            if type(value) in _ATOMS or id(value) in seen:
                continue
            seen.add(id(value))
            while path in self.objects:
                path += "'"
            self.objects[path] = value
            self._visit(path, value, pending, is_root=path in roots)

    def _visit(
        self, path: str, value: Any, pending: collections.deque[tuple[str, Any]], is_root: bool
    ) -> None:
        def hold(is_attributes: bool = False) -> None:
            self.holders.append(holder := Holder(path, value, is_attributes, self._is_thorough))
            for key, item in holder.items.items():
                if type(item) in _ATOMS:
                    continue
                if is_attributes and key in _MODULE_HOOKS and not item:
                    self._empty.append(item)
                elif not isinstance(item, _Position):
                    pending.append((holder.path_of(key), item))

        kind: type = type(value)
        if isinstance(value, (torch.Tensor, np.ndarray, set, *GENERATORS)):
            if not isinstance(value, random.SystemRandom):
                self.holders.append(Holder(path, value, is_thorough=self._is_thorough))
            if isinstance(value, torch.Tensor) and (vars(value) or self._is_thorough):
                pending.append((f"{path}.__dict__", vars(value)))
            elif isinstance(value, torch.Tensor):
                self._empty.append(vars(value))
        elif isinstance(value, tuple):
            pending.extend((f"{path}[{at}]", each) for at, each in enumerate(value[:_MOST_ITEMS]))
        elif isinstance(value, dict | list | collections.deque | types.CellType):
            hold()
        elif isinstance(value, types.MethodType):
            pending += [(f"{path}.__self__", value.__self__), (f"{path}()", value.__func__)]
        elif isinstance(value, functools.partial):
            pending.append((f"{path}()", (value.func, value.args, value.keywords)))
        elif isinstance(value, staticmethod | classmethod):
            pending.append((f"{path}()", value.__func__))
        elif isinstance(value, types.FunctionType):
            if is_users_module(value.__module__):
                hold(is_attributes=True)
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                pending.extend((f"{path}.{name}", cell) for name, cell in cells)
                pending.append((f"{path}.__defaults__", value.__defaults__))
                self._defaults[value] = value.__defaults__
        elif isinstance(value, type):
            if is_users_module(value.__module__) and not isinstance(value, enum.EnumMeta):
                hold(is_attributes=True)
        elif is_root or not (isinstance(value, types.ModuleType) or _is_opaque(kind)):
            has_attributes = hasattr(value, "__dict__") or _slots_of(kind)
            if has_attributes:
                hold(is_attributes=True)

    def renew(self) -> bool:
        """Takes in new numbers and texts. False if other objects may now be reached."""
        for at, holder in enumerate(self.holders):
            changed, gone = holder.changes()
            if changed or gone:
                values = *changed.values(), *map(holder.items.get, changed)
                if gone or holder.is_long or not _ATOMS.issuperset(map(type, values)):
                    return False
                self.holders[at] = Holder(holder.path, holder.target, holder.is_attributes)
        return not self.has_grown() and all(
            function.__defaults__ is old for function, old in self._defaults.items()
        )

    def has_grown(self) -> bool:
        """In a place that no holder looks at."""
        return any(self._empty)

    def tensors(self) -> list[torch.Tensor]:
        return [each.target for each in self.holders if isinstance(each.target, torch.Tensor)]

    def undo(self) -> None:
        for holder in self.holders:
            holder.undo()


def readable(path: str) -> str:
    for inner in ("._modules", "._parameters", "._buffers"):
        path = path.replace(inner + ".", ".")
    return path
