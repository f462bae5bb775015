"""Usage: package.py BUILD OUTPUT

Writes a wheel of the finished build, and a source archive. It compiles and downloads nothing.
"""

import os
import re
import sys
from pathlib import Path

from backend import build_tag
from scikit_build_core import build


def main(build_dir: Path, output: Path) -> None:
    text = (build_dir / "CMakeCache.txt").read_text()
    cached = dict(re.findall(r"^(\w+):\w+=(.*)", text, re.MULTILINE))
    os.environ["CMAKE_EXECUTABLE"] = cached["CMAKE_COMMAND"]
    os.environ["PATH"] += os.pathsep + os.path.dirname(cached["CMAKE_MAKE_PROGRAM"])
    os.chdir(Path(__file__).resolve().parents[1])
    settings: dict[str, list[str] | str] = {
        "cmake.source-dir": "distribution/prebuilt",
        "cmake.define.PACKRUN_BUILD_DIR": str(build_dir),
        "wheel.build-tag": build_tag(cached["PACKRUN_TORCH_VERSION"], cached["PACKRUN_TORCH_CUDA"]),
    }
    for name in (build.build_wheel(str(output), settings), build.build_sdist(str(output))):
        print(output / name)


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
