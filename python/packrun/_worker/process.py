"""Turns the interpreter into a worker."""

import ctypes
import importlib.util
import io
import os
import subprocess
import sys
from typing import Any, NoReturn

from packrun._worker import libraries, loading

# As in runner/protocol. A rank learns of its worker's end when the first is closed.
_CHANNEL, _ACTIVITY = 3, 4


class _JobOutput(io.RawIOBase):
    """Writes through C's stderr, which the worker tags with the job of the calling thread."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        libc = ctypes.CDLL(None)
        self._stream = ctypes.c_void_p.in_dll(libc, "stderr")
        self._fwrite = libc.fwrite
        self._fwrite.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_void_p]

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        text = bytes(data)
        self._fwrite(text, 1, len(text), self._stream)
        return len(text)

    def close(self) -> None:
        """Stays open, since the worker's other jobs print too."""


def _job_stream(descriptor: int) -> Any:
    raw: Any = _JobOutput(descriptor)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


def _end_children_with_this_process() -> None:
    """The rank kills this process group, but cannot if it is killed itself."""
    theirs, ours = os.pipe()
    subprocess.Popen(
        ["/bin/sh", "-c", "trap '' INT TERM USR1 USR2 HUP; read -r _; kill -s KILL 0"],
        stdin=theirs,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ).returncode = 0  # it is never waited for
    os.close(theirs)

    def let_go() -> None:
        with open(os.devnull, "rb") as nothing:
            for descriptor in (ours, _CHANNEL):
                os.dup2(nothing.fileno(), descriptor, inheritable=False)

    os.register_at_fork(after_in_child=let_go)
    for descriptor in (_CHANNEL, _ACTIVITY):
        os.set_inheritable(descriptor, False)


def _import_torch(wanted: libraries.Torch) -> None:
    try:
        import torch
    except Exception as error:
        wanted.refuse(f"cannot import torch ({error})")
    wanted.check(torch.__version__, torch.version.cuda)
    if importlib.util.find_spec("numpy") is None:
        sys.exit(f"{sys.executable} has no numpy. Install it there, or set PACKRUN_PYTHON")


def serve(
    library_path: str, cpp_runtime: str, torch_version: str, cuda: str, folder: str, copies: str
) -> NoReturn:
    # First, since a handler of `logging` keeps the stream that it finds.
    sys.stdout, sys.stderr = _job_stream(1), _job_stream(2)
    _end_children_with_this_process()
    libraries.load_newest_cpp_runtime(cpp_runtime)
    with loading.collecting_seldom():
        _import_torch(libraries.Torch(torch_version, cuda))
        library = libraries.load(library_path)
        libraries.of_worker.append(library_path)
        # Before the user's modules, which could hide any of the same name.
        from packrun._worker import plugin, sources

        del sys.argv[1:]  # a script may parse them when it is imported
        loading.install(folder, copies)
        sources.install()
        plugin.install(library)
    os._exit(library.packrun_worker_main())
