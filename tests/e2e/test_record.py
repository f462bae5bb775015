"""The record survives kills, full disks, damage and second runs."""

import json
import re
import subprocess
import sys

import h5py
import pytest
from harness import pretend_gpus, pretend_jobs
from kill_at_random import JOBS, Trial
from live_run import LiveRun

ENDLESS = pretend_jobs("endless", 1, ms=10**9)
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
# The disk vanishes with its namespace, so what it holds is copied to `kept`.
ON_SMALL_DISK = """
mkdir -p disk && mount -t tmpfs -o "size=$0" none disk || exit
"$@"
status=$?
cp -a disk/out kept
exit $status
"""


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def done_in(packrun, directory):
    rows = json.loads(packrun("results", directory, "--json").stdout)
    return {row["name"] for row in rows if row["state"] == "done"}


def fill_disk(packrun, jobs, kibibytes):
    """Runs on a disk of that size, then on a large one. Returns the first exit status."""
    probe = [*PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "none", packrun.folder]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        pytest.skip("a small disk needs user and mount namespaces")
    launcher = [*PRIVATE_MOUNTS, "sh", "-c", ON_SMALL_DISK, f"{kibibytes}k"]
    with LiveRun(packrun, jobs, output="disk/out", launcher=launcher) as run:
        status = run.process.wait()
    assert status in (0, 2, 75), run.said
    assert status == 0 or "No space left on device" in run.said, run.said
    kept = (packrun.folder / "kept").rename(packrun.folder / f"kept{kibibytes}")
    assert not list(kept.rglob("*.tmp"))
    if reported := run.reported:
        assert reported <= done_in(packrun, kept)
    if (kept / "results.h5").exists():
        packrun("results", kept / "results.h5")
    assert list(packrun.run(jobs, output=kept).jobs.state) == ["done"] * len(jobs)
    return status


def test_a_disk_that_fills_at_any_stage_loses_nothing(packrun):
    pretend_gpus(packrun, 1)
    jobs = [pretend_jobs(f"job{index}", 1, ms=index) for index in range(100)]
    sizes = (4, 8, 32, 64, 96, 128, 144, 160, 192, 1024)
    assert {fill_disk(packrun, jobs, size) for size in sizes} == {0, 2, 75}


def test_weights_and_checkpoints_that_find_no_room_fail_no_job(packrun):
    jobs = [job | {"model": {"plugin": "mlp", "hidden": [2048]}} for job in JOBS[:4]]
    assert fill_disk(packrun, jobs, 512) == 75


def test_results_can_be_read_during_a_run_where_flock_fails(packrun):
    pretend_gpus(packrun, 1)
    packrun.env["LD_PRELOAD"] = str(packrun.build_dir / "tests/support/no_flock/libno_flock.so")
    results = packrun.folder / "out" / "results.h5"

    def opens_in_h5py(arguments):
        command = [sys.executable, "-c", f"import h5py; h5py.File({str(results)!r}, {arguments})"]
        return not subprocess.run(command, env=packrun.env, check=False).returncode

    with LiveRun(packrun, [ENDLESS]) as run:
        run.wait_until(results.exists)
        assert not opens_in_h5py("locking=True")
        assert opens_in_h5py("locking=False")
        assert "endless" in packrun("results", results).stdout
        assert "another packrun is running" in packrun.run([ENDLESS], status=2).process.stderr
        assert run.process.poll() is None


def test_a_reader_that_keeps_the_results_open_hinders_no_run(packrun):
    pretend_gpus(packrun, 1)
    with h5py.File(packrun.run([pretend_jobs("a", 1)]).directory / "results.h5") as held:
        assert len(packrun.run([pretend_jobs("a", 3)]).jobs) == 3
        assert list(held["jobs/state"].asstr()) == ["done"]


def test_damage_is_left_alone_and_the_advice_completes_the_run(packrun):
    pretend_gpus(packrun, 1)
    jobs = [pretend_jobs("a", 20)]
    directory = packrun.run(jobs).directory
    journal = bytearray((directory / "journal").read_bytes())
    journal[len(journal) * 3 // 4] ^= 1
    (directory / "journal").write_bytes(journal)
    before = contents(directory)
    said = packrun.run(jobs, status=2).process.stderr
    assert re.search(r"journal:\d+: this record is damaged", said)
    assert "is damaged" in packrun("status", directory, status=2).stderr
    assert contents(directory) == before
    subprocess.run(re.search("`(truncate .*?)`", said)[1].split(), cwd=directory, check=True)
    assert list(packrun.run(jobs).jobs.state) == ["done"] * 20


def test_results_of_a_newer_format_are_left_alone(packrun):
    pretend_gpus(packrun, 1)
    directory = packrun.run([pretend_jobs("a", 1)]).directory
    with h5py.File(directory / "results.h5", "r+") as file:
        file.attrs["format_version"] = 2
    before = contents(directory)
    assert "needs a newer packrun" in packrun.run([pretend_jobs("a", 2)], status=2).process.stderr
    assert contents(directory) == before


def test_kills_at_random_moments_change_no_result(packrun):
    tally = Trial(packrun, seed=0).run(kills=6)
    assert {tally[victim] for victim in ("worker", "rank", "everything")} == {2}
