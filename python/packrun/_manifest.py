"""Writes a manifest that is given as a dict."""

import json
import math
import os
import re
import site
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packrun._command import Error

# Set for a run whose workers import the script that started it.
IMPORTS_SCRIPT = "PACKRUN_IMPORTS_SCRIPT"

_OBJECT_KEYS = re.compile(r"model|loss|optimizer|schedule|dataset(\.(train|val|test))?")
_AROUND_JOB_KEY = re.compile(r"^(defaults\.|jobs\.(sweep\.\w+\.)?)|\.choice$")


def _quoted(text: str) -> str:
    """JSON's spelling, but for the surrogate pairs that YAML does not have."""
    spelt = json.dumps(text, ensure_ascii=False)
    return re.sub(r"[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", spelt)


class Writer:
    """Writes YAML with a line for each value, and knows whose each line is."""

    def __init__(self) -> None:
        self.places: list[str] = []
        self.lines: list[str] = []
        self.imports_script = False

    def text(self, value: Any, key: str = "") -> str:
        first = len(self.lines)
        self._add("", value, key, "")
        return "\n".join(self.lines[first:])

    def _line(self, text: str, place: str) -> None:
        self.lines.append(text)
        self.places.append(place)

    def _add(self, head: str, value: Any, place: str, tail: str) -> None:
        if callable(value) and not isinstance(value, Mapping):
            value = self._stand_in(value, place)
        elif hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
            value = value.tolist()
        if isinstance(value, Mapping):
            self._line(head + "{", place)
            for key, member in value.items():
                inner = f"{place}.{key}" if place else str(key)
                self._add(f" {self._scalar(key, inner)}: ", member, inner, ",")
            self._line(" }" + tail, place)
        elif isinstance(value, list | tuple | range):
            self._line(head + "[", place)
            for index, item in enumerate(value):
                self._add(" ", item, f"{place}[{index}]", ",")
            self._line(" ]" + tail, place)
        else:
            self._line(head + self._scalar(value, place) + tail, place)

    @staticmethod
    def _scalar(value: Any, place: str) -> str:
        if isinstance(value, str | os.PathLike):
            return _quoted(os.fspath(value))
        if isinstance(value, float) and not math.isfinite(value):
            return repr(value).replace("inf", ".inf").replace("nan", ".nan")
        if value is None or isinstance(value, int | float):
            return json.dumps(value)
        raise Error(
            f"{place}: a manifest cannot hold a {type(value).__qualname__}. To have an object "
            'made, write {"python": CLASS, "argument": VALUE, ...}'
        )

    def _stand_in(self, target: Any, place: str) -> Any:
        name = self._name_of(target, place)
        key = re.sub(r"\[\d+\]", "", place)
        key = _AROUND_JOB_KEY.sub("", re.sub(r"^datasets\.[^.]+", "dataset", key))
        if key.endswith(".python"):
            return name
        # As an argument it is passed on, and not called.
        return {"python": name} | ({} if _OBJECT_KEYS.fullmatch(key) else {"_partial_": True})

    def _name_of(self, target: Any, place: str) -> str:
        owner = getattr(target, "__self__", None)
        if isinstance(owner, type):  # a class method, which may be inherited
            return f"{self._name_of(owner, place)}.{target.__name__}"
        module = sys.modules.get(getattr(target, "__module__", None) or "")
        name = getattr(target, "__qualname__", "")
        # The functions that PyTorch has from C++ name a class that its module does not have.
        name = next(
            (each for each in (name, name.split(".")[-1]) if _has(module, each, target)), ""
        )
        if module is None or not name:
            raise Error(
                f"{place}: the jobs run in other processes, which cannot import this "
                f"{type(target).__qualname__}. Give a class or function from the top level of a "
                'module; for an object, write {"python": CLASS, "argument": VALUE, ...}'
            )
        if module.__name__ != "__main__":
            return f"{module.__name__}:{name}"
        script = Path(getattr(module, "__file__", None) or "")
        if script.suffix != ".py":
            raise Error(
                f"{place}: the jobs run in other processes, which cannot import `{name}` from a "
                "notebook or a prompt. Import it from a file, as `%%writefile net.py` makes"
            )
        self.imports_script = True
        return f"{module.__spec__.name if module.__spec__ else script.stem}:{name}"


def _has(owner: Any, name: str, target: Any) -> bool:
    for part in name.split("."):
        owner = getattr(owner, part, None)
    return owner is target


def frozen(text: str, file: Path) -> bytes:
    """As `packrun submit` keeps a manifest. It is read as if it lay at `file`."""
    path = os.fsencode(file).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'packrun-frozen 1\nfile "%b"\ntext %d\n%b' % (path, len(text), text.encode("ascii"))


def import_path() -> str:
    """PYTHONPATH for workers that are to import what this process can."""
    prefixes = (sys.prefix, sys.base_prefix, site.getuserbase())
    own = [Path(prefix, folder) for prefix in prefixes for folder in ("lib", "lib64")]
    added = [
        os.path.abspath(folder)
        for folder in sys.path
        if folder and not any(map(Path(folder).is_relative_to, own))
    ]
    return os.pathsep.join(filter(None, [*added, os.environ.get("PYTHONPATH")]))
