"""Finished runs are found by their jobs' ids, so no id may change."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest
from harness import SOURCE_DIR, pretend_gpus

COMPATIBILITY = SOURCE_DIR / "tests" / "compatibility"
RECORDED = json.loads((COMPATIBILITY / "job_ids.json").read_text())
JOBS = SOURCE_DIR / "jobs"


def digest(ids):
    return f"{len(ids)} {hashlib.sha256(' '.join(ids).encode()).hexdigest()[:16]}"


def ids_of_the_examples(packrun):
    """The custom plugin's are checked where it is built."""
    manifests = sorted(set(JOBS.rglob("*.yaml")) - {JOBS / "custom-plugin" / "study.yaml"})
    for manifest in manifests:
        for variable, name in re.findall(r'\$\{(\w+)\}/([^\s",}]+)', manifest.read_text()):
            packrun.env[variable] = str(packrun.folder)
            file = packrun.folder / name.replace("*", "0")
            file.parent.mkdir(exist_ok=True)
            file.touch()
    packrun.env["PACKRUN_WORKER"] = str(packrun.build_dir / "bin" / "packrun-worker")
    packrun.env["PACKRUN_PLUGIN_PATH"] = str(packrun.build_dir / "lib" / "packrun")
    packrun.program = packrun.build_dir / "tests" / "support" / "job_ids" / "job-ids"
    process = packrun(*manifests)
    assert "error" not in process.stderr
    lines = process.stdout.splitlines()
    return {
        str(manifest.relative_to(JOBS)): digest(line.split())
        for manifest, line in zip(manifests, lines, strict=True)
    }


def ids_of_the_stages(packrun):
    """By entry: a digest of plain jobs' ids, and each placeholder's id with that of its job."""
    pretend_gpus(packrun, 1)
    packrun.env["FAKE_SCORES"] = "1"
    run = packrun.run(shutil.copy(COMPATIBILITY / "staged_ids.yaml", packrun.folder / "s.yaml"))
    events = [json.loads(line[9:]) for line in (run.directory / "journal").read_text().splitlines()]
    names = {each["job"]: each["name"] for each in events if each.get("type") == "job"}
    resolved = {each["job"]: each["as"] for each in events if each.get("type") == "settle"}
    (listed,) = (each["jobs"] for each in events if each.get("type") == "list")
    by_entry = {}
    for job in listed:
        by_entry.setdefault(names[job], []).append(job)
    return {
        name: [f"{job} {resolved.get(job)}" for job in jobs]
        if resolved.keys() & jobs
        else digest(jobs)
        for name, jobs in by_entry.items()
    }


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(),
    reason="the package dataset-fashion-mnist is not installed",
)
def test_the_examples_keep_their_ids(packrun, images_plugin):
    assert ids_of_the_examples(packrun) == RECORDED["examples"]


def test_stages_and_their_placeholders_keep_their_ids(packrun):
    assert ids_of_the_stages(packrun) == RECORDED["stages"]
