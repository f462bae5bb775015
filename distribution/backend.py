"""pip's build backend: scikit-build-core, pointed at the torch that the user already has."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from scikit_build_core import build

Settings = dict[str, Any]

build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
get_requires_for_build_wheel = build.get_requires_for_build_wheel

_PRINT_TORCH = (
    "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
)


def build_tag(torch_version: str, cuda: str) -> str:
    """The part of a wheel's name that states its torch. It must start with a digit."""
    return f"0torch{torch_version}" + (f"cu{cuda}" if cuda else "cpu")


def _stop(message: str) -> NoReturn:
    sys.exit(f"error: {message}")


def _output_of(*command: str) -> str:
    """Empty if it fails."""
    if shutil.which(command[0]) is None:
        return ""
    process = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return process.stdout.strip() if process.returncode == 0 else ""


def _ask(question: str, *words: str) -> str:
    """Uses the functions with which scripts/setup looks at the machine."""
    script = f"source scripts/lib/common.sh; source scripts/lib/detect.sh; {question}"
    return _output_of("bash", "-c", script, "bash", *words)


def _users_torch() -> str:
    if chosen := os.environ.get("LibTorch_ROOT"):  # noqa: SIM112
        return chosen
    # pip hides the user's packages with variables, which -E ignores. Other installers build in an
    # environment of their own, and the user's is then the caller's or the active one.
    interpreters = [[sys.executable], [sys.executable, "-E"]]
    caller = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes().split(b"\0")[0])
    if Path(caller).name.startswith("python"):
        if "/" in caller:
            caller = os.path.join(os.readlink(f"/proc/{os.getppid()}/cwd"), caller)
        interpreters.append([caller, "-E"])
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if name in os.environ:
            interpreters.append([f"{os.environ[name]}/bin/python", "-E"])
    for interpreter in interpreters:
        if folder := _output_of(*interpreter, "-c", _PRINT_TORCH):
            # Conda's package links to libraries in the environment, where its headers are too.
            return str(Path(folder, "lib/libtorch_cpu.so").resolve().parents[1])
    _stop(
        "packrun is built against your own PyTorch, and this environment has none. Run "
        "`pip install torch` first. If it comes from PYTHONPATH, which pip hides, set "
        "LibTorch_ROOT to its folder."
    )


def _choose_cuda(torch: str, wanted: str) -> tuple[str, str]:
    """The major version of CUDA and its nvcc. Both are empty for a CPU build."""
    if wanted not in ("ON", "OFF", "AUTO"):
        _stop("PACKRUN_CUDA must be ON, OFF or AUTO")
    major = _ask('torch_cuda "$1"', torch)
    if wanted == "ON" and not major:
        _stop(f"PACKRUN_CUDA=ON, but {torch} has no CUDA. Install a torch that has.")
    if wanted == "OFF" or not major:
        return "", ""
    if nvcc := _ask('find_nvcc "$1"', major):
        return major, nvcc
    if wanted == "ON" or _ask("has_gpu && echo yes"):
        _stop(
            f"a build for GPUs needs the nvcc of CUDA {major}, which is your torch's. Load "
            f"your site's module, or install NVIDIA's package cuda-toolkit-{major} (conda: "
            f"cuda-toolkit={major}). PACKRUN_CUDA=OFF builds for the CPU alone."
        )
    return "", ""


def _own_settings(wanted_cuda: str) -> Settings:
    torch = _users_torch()
    version = _ask('is_usable_torch "$1" OFF && torch_version "$1"', torch)
    if not version:
        _stop(f"{torch} is not torch 2.10 or newer. Run `pip install --upgrade torch` first.")
    if "CXX" not in os.environ and not (shutil.which("c++") or shutil.which("g++")):
        _stop("there is no C++ compiler. Install g++ 12 or newer (conda: cxx-compiler).")
    cuda, nvcc = _choose_cuda(torch, wanted_cuda)
    if nvcc:
        os.environ["CUDACXX"] = nvcc
    os.environ["CMAKE_BUILD_PARALLEL_LEVEL"] = _ask("parallel_jobs")
    return {
        "cmake.define.LibTorch_ROOT": torch,
        "cmake.define.PACKRUN_CUDA": "ON" if cuda else "OFF",
        "wheel.build-tag": build_tag(version, cuda),
    }


def _with_torch(settings: Settings | None) -> Settings:
    settings = settings or {}
    wanted_cuda = settings.get("cmake.define.PACKRUN_CUDA", os.environ.get("PACKRUN_CUDA", "AUTO"))
    return settings | _own_settings(wanted_cuda)


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings | None = None
) -> Any:
    return build.prepare_metadata_for_build_wheel(metadata_directory, _with_torch(config_settings))


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> Any:
    return build.build_wheel(wheel_directory, _with_torch(config_settings), metadata_directory)
