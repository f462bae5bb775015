"""The folders are layers: each may include only itself and those listed before it."""

import re
from pathlib import PurePosixPath

from harness import SOURCE_DIR

# docs/internals/architecture.md says what each folder holds.
LAYERS = """
    formats formats/text formats/archive formats/arrays formats/weights formats/csv formats/images
    formats/hdf5
    schedulers/cost schedulers/packing
    runner/support runner/support/text
    runner/job runner/protocol
    runner/manifest/yaml runner/manifest/keys runner/manifest/entries runner/manifest/expansion
    runner/manifest
    runner/results runner/results/hdf5 runner/results/print runner/results/query
    runner/record runner/keeper runner/node runner/validation
    runner/profiling runner/profiling/calibration
    runner/cluster/mpi runner/cluster/mpi/module runner/cluster
    runner/search runner/coordinator runner/simulator runner/slurm
    runner/views/profile runner/views/explain runner/views/status runner/views/html
    runner/cli/doctor runner/cli runner/cli/commands
    runner/worker/kernels runner/worker/kernels/conv_stage runner/worker/kernels/fused_mlp
    runner/worker/kernels/layers runner/worker/kernels/operators
    runner/worker/plan runner/worker/device
    runner/worker/plugin_host runner/worker/data runner/worker/state runner/worker/trunk
    runner/worker/steps runner/worker/checks runner/worker/running runner/worker
"""
ORDER = LAYERS.split()

# Of the folders before it, each of these groups may include only some.
ONLY = {
    "schedulers": ("schedulers",),
    "runner/worker": (
        "formats",
        "schedulers/cost",
        "runner/support",
        "runner/job",
        "runner/protocol",
        "runner/worker",
    ),
    "plugins": ("formats", "plugins"),
}


def includes():
    """Each file of the product, with each header of the product that it includes."""
    for top in ("formats", "schedulers", "plugins", "runner"):
        for path in sorted((SOURCE_DIR / top).rglob("*")):
            if path.suffix in {".h", ".cpp", ".cu", ".cuh"}:
                text = path.read_text(encoding="utf-8")
                for header in re.findall(r'^#include "(.+/.+)"', text, re.MULTILINE):
                    yield PurePosixPath(path.relative_to(SOURCE_DIR)), PurePosixPath(header)


def is_allowed(file, header):
    for group, allowed in ONLY.items():
        if file.is_relative_to(group) and not any(map(header.is_relative_to, allowed)):
            return False
    if file.is_relative_to("plugins"):
        return True
    folders = str(header.parent), str(file.parent)
    return set(folders) <= set(ORDER) and ORDER.index(folders[0]) <= ORDER.index(folders[1])


def test_includes_follow_the_order_of_the_folders():
    found = list(includes())
    assert len(found) > 1000
    wrong = [f"{file} includes {header}" for file, header in found if not is_allowed(file, header)]
    assert not wrong, "\n".join(wrong)


def test_the_page_on_architecture_names_only_files_that_exist():
    page = (SOURCE_DIR / "docs/internals/architecture.md").read_text(encoding="utf-8")
    paths = set(re.findall(r"`(\w+/[\w/.]*)`", page))
    assert len(paths) > 50
    found = {
        path
        for path in paths
        for root in (SOURCE_DIR, SOURCE_DIR / "runner")
        for suffix in ("", ".h", ".cpp")
        if (root / f"{path}{suffix}").exists()
    }
    assert paths == found
