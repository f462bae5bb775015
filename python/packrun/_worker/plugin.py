"""The Python end of runner/worker/plugin_host/python_object.h.

The worker calls a method of a numbered object, with keyword arguments in JSON and named tensors.
Tensors cross as pointers, so nothing here is compiled against Python.
"""

import contextlib
import ctypes
import gc
import itertools
import json
import operator
import sys
from typing import Any

import torch

from packrun._worker import context, lines
from packrun._worker.datasets import Data
from packrun._worker.errors import NotCapturableError, report
from packrun._worker.jobs import make_job
from packrun._worker.objects import SettingError
from packrun._worker.tensors import Tensors


class _NamedTensor(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("tensor", ctypes.c_void_p))


_Answer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
_Call = ctypes.CFUNCTYPE(
    ctypes.c_bool,
    ctypes.c_int64,
    ctypes.c_char_p,
    ctypes.c_char_p,
    ctypes.POINTER(_NamedTensor),
    ctypes.c_size_t,
    _Answer,
    ctypes.c_void_p,
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class _Root:
    """Object 0, which makes and drops the others."""

    key = "model"
    leave = staticmethod(context.leave)
    where = staticmethod(lines.current)

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {0: self}
        self._numbers = itertools.count(1)

    def _keep(self, made: Any) -> int:
        self.objects[number := next(self._numbers)] = made
        return number

    def dataset(self, **arguments: Any) -> int:
        try:
            return self._keep(Data(**arguments))
        except SettingError:
            raise
        except Exception as error:
            raise SettingError("dataset", report(error)) from None

    def reader(self, dataset: int, split: str) -> int:
        return self._keep(self.objects[dataset].reader(split))

    def job(self, dataset: int, **arguments: Any) -> int:
        return self._keep(make_job(self.objects[dataset] if dataset else None, **arguments))

    def drop(self, number: int) -> None:
        self.objects.pop(number).close()


_root = _Root()


def _run(target: Any, method: str, arguments: dict[str, Any]) -> Any:
    # Without the mark, a method runs none of the user's code, and any thread may call it.
    is_users = method.startswith("*")
    with target.context.entered() if is_users else contextlib.nullcontext():
        return operator.attrgetter(method.lstrip("*"))(target)(**arguments)


@_Call  # type: ignore[untyped-decorator]
def _call(
    number: int, method: bytes, text: bytes, given: Any, count: int, answer: Any, to: int
) -> bool:
    target = _root.objects[number]
    try:
        arguments = json.loads(text) or {}
        if count:
            wrap = torch._C._wrap_tensor_impl  # type: ignore[attr-defined]
            arguments["tensors"] = {
                each.name.decode(): wrap(_new_capsule(each.tensor, None, None))
                for each in given[:count]
            }
        result = _run(target, method.decode(), arguments)
        if isinstance(result, Tensors):
            for name, tensor in result.items():
                answer(to, name.encode(), tensor._cdata)
        elif result is not None:
            answer(to, json.dumps(result).encode(), None)
    except BaseException as error:
        sys.settrace(None)
        if isinstance(error, SettingError):
            failure = {"key": error.key, "message": error.message}
        elif isinstance(error, NotCapturableError):
            failure = {"key": "", "message": str(error)}
        else:
            failure = {"key": target.key, "message": report(error)}
        answer(to, json.dumps(failure, ensure_ascii=False).encode(errors="replace"), None)
        return False
    return True


def install(library: ctypes.CDLL) -> None:
    """Gives the worker in `library` the function through which it calls Python."""
    context.install()
    gc.freeze()  # a full collection would go through all of torch, while every job waits
    library.packrun_worker_set_python(_call)
