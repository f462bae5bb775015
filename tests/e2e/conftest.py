"""Fixtures for tests that use packrun as its users do."""

import functools
import os
from pathlib import Path

import pytest
from harness import SOURCE_DIR, Packrun
from slurm_cluster import private_slurm

EVERYTHING_SKIPPED = 77
NO_GPU = "there is no GPU"


def pytest_addoption(parser):
    parser.addoption("--build-dir", type=Path, default=SOURCE_DIR / "build")


@functools.cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip(NO_GPU)


def fail_skip_in_ci(report):
    """CI installs all that the tests need, so a skip there is a check that has been lost."""
    if os.environ.get("CI") == "true" and report.skipped and NO_GPU not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def pytest_sessionfinish(session, exitstatus):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if hasattr(session.config, "workerinput"):
        return
    skipped = exitstatus == 0 and "skipped" in reporter.stats and "passed" not in reporter.stats
    if skipped or exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = EVERYTHING_SKIPPED


@pytest.fixture(scope="session")
def build_dir(request):
    return request.config.getoption("--build-dir").resolve()


@pytest.fixture
def packrun(build_dir, tmp_path):
    """packrun in an empty folder, where it sees no GPU."""
    return Packrun(build_dir, tmp_path, "cpu")


@pytest.fixture
def packrun_gpu(build_dir, tmp_path):
    """packrun on a GPU. A test that uses it carries the `gpu` mark."""
    return Packrun(build_dir, tmp_path, "cuda")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def packrun_anywhere(request, build_dir, tmp_path):
    """Runs the test twice: on the CPU, and on a GPU."""
    return Packrun(build_dir, tmp_path, request.param)


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def packrun_any_gpu(request, build_dir, tmp_path):
    """Runs the test twice: on the emulated GPU, and on a real one."""
    return Packrun(build_dir, tmp_path, request.param)


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def packrun_everywhere(request, build_dir, tmp_path):
    """Runs the test on the CPU, on the emulated GPU and on a real one."""
    return Packrun(build_dir, tmp_path, request.param)


@pytest.fixture
def images_plugin(build_dir):
    """Skips the test in a build without the dataset `images`."""
    if not (build_dir / "lib" / "packrun" / "images.so").exists():
        pytest.skip("this build found no libjpeg or no libpng")


@pytest.fixture(scope="module")
def slurm():
    """The words that run a command inside a private two-node cluster."""
    with private_slurm() as words:
        yield words


@pytest.fixture(scope="session")
def pretrained_resnet18():
    """The path of a safetensors file of ImageNet weights for torchvision's ResNet-18."""
    hub = pytest.importorskip("huggingface_hub")
    repository = "timm/resnet18.a1_in1k"
    try:
        return Path(hub.hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")
