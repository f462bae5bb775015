"""Loads the worker's library, but only on the torch that it was built for."""

import ctypes
import os
import re
import sys
from typing import NamedTuple, NoReturn

of_worker: list[str] = []  # its library's path, in a process that is one


class Torch(NamedTuple):
    """What the worker was built for."""

    version: str
    cuda: str  # the major version; empty for a CPU build, which any torch of that version serves

    def refuse(self, fault: str) -> NoReturn:
        wanted = f"torch {self.version}" + (f" for CUDA {self.cuda}" if self.cuda else "")
        sys.exit(
            f"{sys.executable} {fault}.\nThis packrun was built for {wanted}: install that there, "
            "set PACKRUN_PYTHON to an interpreter that has it, or build packrun again"
        )

    def check(self, version: str, cuda: str | None) -> None:
        """Takes `torch.__version__` and `torch.version.cuda`."""
        if re.split(r"[^\d.]|\.dev|\.post", version)[0] != self.version:
            self.refuse(f"has torch {version}")
        if self.cuda not in ("", str(cuda).partition(".")[0]):
            self.refuse(f"has torch {version} " + (f"for CUDA {cuda}" if cuda else "without CUDA"))


def _release_of(cpp_runtime: str) -> int:
    with open(cpp_runtime, "rb") as file:
        return max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", file.read())), default=0)


def load_newest_cpp_runtime(packruns: str) -> None:
    """A process has only the first libstdc++ that it loads, and both torch and packrun need it."""
    files = [packruns, f"{sys.base_prefix}/lib/libstdc++.so.6"]
    if found := [file for file in files if os.path.isfile(file)]:
        ctypes.CDLL(max(found, key=_release_of))


def load(path: str, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path, mode)
    except OSError as error:
        sys.exit(
            f"{sys.executable} cannot load packrun's worker ({error}).\n"
            "Set PACKRUN_PYTHON to the interpreter whose torch this packrun was built on"
        )
