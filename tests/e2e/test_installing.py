"""The wheel, the source archive and the prefix, all made from the build that is under test."""

import importlib.util
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from harness import CMAKE, PATH, SOURCE_DIR, Packrun, cmake, mpirun, scaffold_build_and_run
from image_files import encoded, noise

SEEDS = {
    "model": "mlp",
    "dataset": {"plugin": "synthetic", "train": 4000, "test": 200},
    "sweep": {"grid": {"seed": [0, 1]}},
}

SWEEP = """
import sys, h5py, packrun, packrun_export, torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        assert sys.prefix == PREFIX
        h5py.File("data.h5").close()  # h5py's HDF5, in one process with the dataset's

if __name__ == "__main__":
    data = {"plugin": "hdf5", "train": {"path": "data.h5", "x": "x", "y": "y"}, "val_fraction": 0.2}
    job = {"model": {"python": Net}, "dataset": data, "epochs": 10, "optimizer": {"lr": 0.05}}
    jobs = packrun.run({"jobs": [job | {"sweep": {"grid": {"seed": [0, 1]}}}]}, "out").jobs
    assert list(jobs.seed) == [0, 1] and (jobs.val_accuracy > 0.85).all(), jobs
    assert packrun.__file__.startswith(PREFIX)
"""


def call(*command, status=0, **options):
    process = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert process.returncode == status, process.stdout + process.stderr
    return process.stdout + process.stderr


def new_environment(folder):
    """The folder of its packages."""
    venv.create(folder, symlinks=True)
    return next(folder.glob("lib/python*/site-packages"))


def binaries(prefix):
    found = [*prefix.glob("lib/*.so"), *prefix.glob("lib/packrun/*.so"), prefix / "bin/packrun"]
    assert len(found) > 10
    return found


def libraries_of(binary):
    return [Path(file).resolve() for file in re.findall(r"=> (/.*) \(0x", call("ldd", binary))]


def search_path_of(binary):
    return re.findall(r"Library r(?:un)?path: \[(.*)\]", call("readelf", "-d", binary))


@pytest.fixture(scope="module")
def dist(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, SOURCE_DIR / "distribution/package.py", build_dir, folder)
    return folder


@pytest.fixture(scope="module")
def environment(dist, tmp_path_factory):
    """Has the wheel. Its torch is elsewhere, and its path has a space."""
    folder = tmp_path_factory.mktemp("environment") / "my env"
    shared = [path for path in sys.path if path.endswith("-packages")]
    (new_environment(folder) / "shared.pth").write_text("\n".join(shared))
    (wheel,) = dist.glob("*.whl")
    call(folder / "bin/python", "-m", "pip", "install", "--no-index", "--no-compile", wheel)
    return folder


@pytest.fixture
def installed(environment, tmp_path):
    return Packrun(environment, tmp_path, "cpu")


def test_the_wheel_runs_a_python_sweep_and_returns_its_data_frame(installed, environment):
    x = np.random.default_rng(0).normal(size=(512, 4)).astype("f4")
    with h5py.File(installed.folder / "data.h5", "w") as file:
        file.create_dataset("x", data=x, compression="gzip")
        file["y"] = (x[:, 0] > 0).astype("i8")
    (installed.folder / "sweep.py").write_text(f"PREFIX = {str(environment)!r}\n{SWEEP}")
    call(environment / "bin/python", "sweep.py", cwd=installed.folder, env=installed.env)


def test_the_command_uses_the_interpreter_that_it_was_installed_into(installed, environment):
    assert installed.program.read_bytes().startswith(b"\x7fELF")
    said = installed("doctor", "--only", "python")
    assert f"{environment}/bin/python runs the worker" in " ".join(said.stdout.split())


@pytest.mark.gpu
def test_the_wheel_packs_a_gpu(environment, tmp_path):
    jobs = Packrun(environment, tmp_path, "cuda").run([SEEDS]).jobs
    assert jobs.device.str.contains("cuda").all()
    assert (jobs.test_accuracy > 0.5).all()


@pytest.mark.usefixtures("images_plugin")
def test_two_ranks_of_the_wheel_decode_images(installed):
    for kind in ("png", "jpeg"):
        (installed.folder / "photos" / kind).mkdir(parents=True)
        (installed.folder / "photos" / kind / f"a.{kind}").write_bytes(encoded(noise(8, 8), kind))
    dataset = {"plugin": "images", "train": {"path": "photos"}}
    run = installed.run([SEEDS | {"dataset": dataset}], launcher=mpirun(2))
    assert list(run.jobs.state) == ["done", "done"]
    assert '"ranks":"2"' in (run.directory / "journal").read_text()


def test_a_plugin_builds_on_the_wheel(environment, tmp_path):
    assert scaffold_build_and_run(environment, tmp_path, "dataset", "mine").test_accuracy[0] > 0.9


def test_the_wheel_needs_only_the_runtimes_of_c_and_cpp(environment):
    for binary in binaries(environment):
        assert str(SOURCE_DIR) not in str(search_path_of(binary))
        if binary.name != "libpackrun-mpi.so":
            needed = re.findall(r"^\s*(lib\S+)\.so\S* => (?!.*my env)", call("ldd", binary), re.M)
            others = {name for name in needed if not re.match("lib(torch|c10|cudart|cupti)", name)}
            glibc = {"libc", "libm", "libdl", "libpthread", "librt", "libutil"}
            assert others <= glibc | {"libstdc++", "libgcc_s"}
    assert not list(environment.glob("lib/packrun-libraries/*curl*"))


def test_mpi_is_needed_only_under_a_launcher(installed, environment):
    module = environment / "lib/libpackrun-mpi.so"
    name = re.search(r"\[(libmpi\w*\.so[.\d]*)\]", call("readelf", "-d", module))[1]
    (installed.folder / name).touch()  # which hides the real one
    installed.env["LD_LIBRARY_PATH"] = str(installed.folder)
    assert list(installed.run([SEEDS]).jobs.state) == ["done", "done"]
    assert "one host needs no MPI" in installed("doctor", "--only", "mpi").stdout
    installed.env["PMI_SIZE"] = "2"
    said = installed.run([SEEDS], status=2).process.stderr
    assert re.search(f"several ranks need .*MPI.* cannot be loaded .*{name}", said)


@pytest.mark.parametrize("version", ["2.9.1+cu128", "{}1", None])
def test_any_other_torch_is_named(installed, dist, version):
    (wheel,) = dist.glob("*.whl")
    wanted = re.search(r"torch([\d.]+)", wheel.name)[1]
    packages = new_environment(installed.folder / "other")
    if version:
        version = version.format(wanted)
        (packages / "torch").mkdir()
        (packages / "torch/__init__.py").touch()
        (packages / "torch/version.py").write_text(f"__version__ = '{version}'\ncuda = None")
    installed.env["PACKRUN_PYTHON"] = str(installed.folder / "other/bin/python")
    said = installed.run([SEEDS], status=2).process.stderr
    assert (f"has torch {version}" if version else "has no torch") in said
    assert f"built for torch {wanted}" in said


def test_every_package_has_the_programs_version(installed, dist):
    version = installed("--version").stdout.split()[1]
    recipe = yaml.safe_load((SOURCE_DIR / "distribution/conda/recipe.yaml").read_text())
    assert recipe["package"]["version"] == version
    assert (dist / f"packrun-{version}.tar.gz").exists()


@pytest.fixture(scope="module")
def backend(dist, tmp_path_factory):
    """Calls a hook in the source archive, from an environment that has only scikit-build-core."""
    folder = tmp_path_factory.mktemp("source")
    with tarfile.open(next(dist.glob("*.tar.gz"))) as archive:
        assert not [name for name in archive.getnames() if re.match(r"[^/]*/(build|\.deps)/", name)]
    call("tar", "-xf", archive.name, "-C", folder)
    (source,) = folder.iterdir()
    packages = new_environment(folder / "isolated")
    for name in ("scikit_build_core", "packaging", "pathspec", "tomli", "exceptiongroup"):
        if module := importlib.util.find_spec(name):
            (packages / name).symlink_to(Path(module.origin).parent)
    hidden = ("VIRTUAL_ENV", "CONDA_PREFIX", "LibTorch_ROOT")
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    variables |= {"PYTHONPATH": "distribution", "PACKRUN_CUDA": "OFF", "CMAKE_EXECUTABLE": CMAKE}

    def hook(code, caller=(), status=0, **more):
        command = [*caller, folder / "isolated/bin/python", "-c", f"import backend; backend.{code}"]
        return call(*command, cwd=source, env=variables | more, status=status)

    return hook


def test_a_source_install_finds_the_users_torch(backend, environment, tmp_path):
    from torch import __version__ as version

    shell = ["sh", "-c", '"$@"; exit', "sh"]
    prepare = "prepare_metadata_for_build_wheel({!r})".format
    assert "pip install torch" in backend(prepare(str(tmp_path)), shell, status=1)
    backend(prepare(str(tmp_path / "active")), shell, VIRTUAL_ENV=str(environment))
    backend(prepare(str(tmp_path / "caller")))
    for way in ("active", "caller"):
        (facts,) = (tmp_path / way).glob("*/WHEEL")
        assert f"Build: 0torch{version.partition('+')[0]}cpu" in facts.read_text()


def test_a_source_install_names_the_package_that_it_lacks(backend, build_dir, tmp_path):
    cache = (build_dir / "CMakeCache.txt").read_text()
    known = re.findall(r"^(CMAKE_(?:C_COMPILER|CXX_COMPILER|PREFIX_PATH)):\w+=(.*)", cache, re.M)
    definitions = dict(known) | {"CMAKE_DISABLE_FIND_PACKAGE_yaml-cpp": "ON"}
    settings = {f"cmake.define.{name}": value for name, value in definitions.items()}
    said = backend(f"build_wheel({str(tmp_path)!r}, {settings})", status=1, PATH=PATH)
    assert "apt-get install libyaml-cpp-dev\n" in said


@pytest.fixture(scope="module")
def moved_prefix(build_dir):
    # Here it is on the file system of .deps, so hard links save copying torch.
    with tempfile.TemporaryDirectory(dir=build_dir) as name:
        folder = Path(name)
        cmake(folder, "--install", build_dir, "--prefix", folder / "first")
        yield (folder / "first").rename(folder / "moved here")


def test_a_model_builds_and_learns_on_a_moved_installation(moved_prefix, tmp_path):
    jobs = scaffold_build_and_run(moved_prefix, tmp_path, "model", "my-net")
    assert list(jobs["model.plugin"]) == ["my-net", "my-net"]
    assert (jobs.test_accuracy > 0.8).all()
    cache = (tmp_path / "my-net/build/CMakeCache.txt").read_text()
    assert f"LibTorch_CPU_LIBRARY:FILEPATH={SOURCE_DIR}/.deps" not in cache


def test_an_installation_needs_nothing_from_the_checkout(moved_prefix):
    assert (moved_prefix / "share/packrun/packrun_export.py").is_file()
    assert (moved_prefix / "share/packrun/docs/install.md").is_file()
    own = [
        path
        for top in ("bin", "include", "lib", "share")
        for path in (moved_prefix / top).rglob("*")
    ]
    assert not [path for path in own if path.is_symlink()]
    for config in (moved_prefix / "lib/cmake/packrun").iterdir():
        assert f"{SOURCE_DIR}/" not in config.read_text()
    for binary in [*binaries(moved_prefix), moved_prefix / "bin/packrun-worker"]:
        assert f"{SOURCE_DIR}/" not in str(search_path_of(binary))
        for library in libraries_of(binary):
            assert library.is_relative_to(moved_prefix) or not library.is_relative_to(SOURCE_DIR)
    code = "import importlib.util as u; print(u.find_spec('torch').origin)"
    torch = Path(call(moved_prefix / "bin/packrun-python", "-c", code).strip()).resolve()
    assert torch.is_relative_to(moved_prefix) or not torch.is_relative_to(SOURCE_DIR)


def test_the_modulefile_gives_the_command_and_the_python_package(moved_prefix, tmp_path):
    start = Path("/usr/share/modules/init/bash")
    if not start.exists():
        pytest.skip("Debian's environment-modules is not installed")
    (modulefile,) = moved_prefix.glob("share/modulefiles/packrun/*")
    (tmp_path / "site/packrun").mkdir(parents=True)
    (tmp_path / "site/packrun/1").symlink_to(modulefile)
    script = f"""
        . {start}; module use site; module load packrun
        packrun run "$1/share/packrun/jobs/demo-python.yaml" --output out &&
        packrun-python -c 'import packrun; print(list(packrun.load("out").jobs.state))'
    """
    variables = Packrun(moved_prefix, tmp_path, "cpu").env
    said = call("bash", "-c", script, "bash", moved_prefix, cwd=tmp_path, env=variables)
    assert str(["done"] * 4) in said
