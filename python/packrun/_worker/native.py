"""A wheel's `packrun-worker`. It loads torch's libraries without the seconds of `import torch`."""

import ctypes
import importlib.util
import os
import runpy
import sys
from typing import NoReturn

from packrun._worker import libraries


def serve(library_path: str, cpp_runtime: str, torch_version: str, cuda: str) -> NoReturn:
    wanted = libraries.Torch(torch_version, cuda)
    package = importlib.util.find_spec("torch")
    if package is None or package.origin is None:
        wanted.refuse("has no torch")
    folder = os.path.dirname(package.origin)
    found = runpy.run_path(f"{folder}/version.py")
    wanted.check(found["__version__"], found.get("cuda"))

    libraries.load_newest_cpp_runtime(cpp_runtime)
    # As `import torch` does: MKL's libraries find each other only among the global symbols.
    libraries.load(f"{folder}/lib/libtorch_global_deps.so", ctypes.RTLD_GLOBAL)
    libraries.load(f"{folder}/lib/libtorch_{'cuda' if cuda else 'cpu'}.so")
    os._exit(libraries.load(library_path).packrun_worker_main())


serve(*sys.argv[1:])
