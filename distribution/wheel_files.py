"""Usage: wheel_files.py DATA SCRIPTS PACKAGES

Turns the installation in DATA into those three folders of a wheel, with no path of this machine's
in it but that of its MPI.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from elf import Elf

SOURCE = Path(__file__).resolve().parents[1]

C_RUNTIME = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util))\.so")
CPP_RUNTIME = re.compile(r"lib(stdc\+\+|gcc_s)\.so")
# The worker loads the user's torch first, and that loads CUDA's libraries.
OF_TORCH = re.compile(r"lib(torch|c10|cudart|cupti)")
# With some thirty more, HDF5 needs these for files on S3, which packrun never opens.
FOR_S3 = re.compile(r"lib(curl|crypto)\b")


def loaded_by(binary: Path) -> dict[str, Path]:
    listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout
    return {name: Path(file) for name, file in re.findall(r"(\S+) => (/.*) \(0x", listing)}


def leave_out_s3(binary: Elf, files: dict[str, Path]) -> None:
    for name in filter(FOR_S3.match, binary.needed()):
        binary.do_without(name, Elf(files[name]))


def add_libraries(binary: Elf, files: dict[str, Path], carried: dict[str, Elf]) -> None:
    for name in binary.needed():
        if name in carried or C_RUNTIME.match(name) or OF_TORCH.match(name):
            continue
        if name not in files:
            sys.exit(f"{name} is not found. Load the modules that packrun was built with")
        # That of a compiler from conda or a module is newer than the system's.
        if CPP_RUNTIME.match(name) and str(files[name].resolve()).startswith(("/lib", "/usr/lib")):
            continue
        library = carried[name] = Elf(files[name])
        if name.startswith("libhdf5"):
            leave_out_s3(library, files)
        add_libraries(library, files, carried)


def carry_libraries(paths: list[Path], folder: Path) -> None:
    binaries = {path: Elf(path) for path in paths}
    carried: dict[str, Elf] = {}
    for path, binary in binaries.items():
        files = loaded_by(path)
        leave_out_s3(binary, files)  # CMake links whatever HDF5 needs
        add_libraries(binary, files, carried)
    # A process has one library of a name, and Python's modules and MPI need their own of these.
    names = {name: "pkr" + name[3:] for name in carried if not CPP_RUNTIME.match(name)}

    folder.mkdir()
    for name, library in carried.items():
        library.rename(names)
        if library.search_path():
            library.set_search_path(["$ORIGIN"], is_binding=True)
        library.save(folder / names.get(name, name))
    for path, binary in binaries.items():
        binary.rename(names)
        binary.set_search_path([f"$ORIGIN/{os.path.relpath(folder, path.parent)}"], is_binding=True)
        binary.save(path)


def leave_mpi_to_the_site(path: Path) -> None:
    """After LD_LIBRARY_PATH come the MPI of this build, the environment's, and the system's."""
    module = Elf(path)
    of_build = [
        folder
        for folder in module.search_path()
        if os.path.isdir(folder) and not Path(folder).resolve().is_relative_to(SOURCE)
    ]
    module.set_search_path([*of_build, "$ORIGIN"], is_binding=False)
    module.save(path)


def main(data: Path, scripts: Path, packages: Path) -> None:
    binaries = [data / "bin/packrun", data / "lib/libpackrun-worker.so"]
    carry_libraries(
        binaries + sorted(data.glob("lib/packrun/*.so")), data / "lib/packrun-libraries"
    )
    for module in data.glob("lib/libpackrun-mpi.so"):
        leave_mpi_to_the_site(module)

    shutil.move(data / "bin/packrun", scripts)
    template = (SOURCE / "distribution/packrun-python.in").read_text()
    (scripts / "packrun-python").write_text(template.replace("@PACKRUN_PYTHON@", "python"))
    (scripts / "packrun-python").chmod(0o755)
    # The first copy stays, since any interpreter can be given that folder without its neighbours.
    shutil.copytree(data / "share/packrun/python", packages, dirs_exist_ok=True)

    shutil.rmtree(data / "bin")
    shutil.rmtree(data / "share/modulefiles")
    (data / "lib/cmake/packrun/packrunPaths.cmake").unlink()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
