"""The real ranks, scheduler and journal, over a worker that only pretends to have GPUs."""

import json

import pytest
from harness import mpirun, pretend_gpus
from harness import pretend_jobs as jobs


@pytest.fixture
def pretend(packrun):
    def run(jobs, gpus, *arguments, **options):
        pretend_gpus(packrun, gpus)
        return packrun.run(jobs, *arguments, **options)

    return run


def test_three_ranks_divide_eight_gpus(pretend):
    rows = pretend([jobs("small", 600, ms=50)], 8, launcher=mpirun(3)).jobs
    assert set(rows.state) == {"done"}
    by_gpu = rows.groupby("device_used")
    assert len(by_gpu) == 8
    assert set(by_gpu["rank"].nunique()) == set(by_gpu.test_process.nunique()) == {1}
    assert sorted(by_gpu["rank"].first().value_counts()) == [2, 3, 3]
    assert rows.max_co_runners.max() == 31
    # A worker has its three standard descriptors and its channel, and nothing of MPI's.
    assert set(rows.test_descriptors) == {4}
    assert set(rows.test_sees_mpi) == {0}


@pytest.mark.parametrize(
    ("policy", "percent", "neighbours"),
    [("pack", 2, 5), ("pack", 95, 0), ("exclusive", 2, 0), ("fixed:3", 95, 2)],
)
def test_policies(pretend, policy, percent, neighbours):
    run = pretend([jobs("a", 6, ms=200, percent=percent)], 1, "--policy", policy)
    assert run.jobs.max_co_runners.max() == neighbours
    decisions = run.table("decisions")
    assert sorted(decisions.query("action in ('start', 'pack')").job) == sorted(run.jobs.id)
    assert all(decisions.reason)


def test_a_crash_among_packed_jobs_is_charged_to_its_job(pretend):
    run = pretend([jobs("calm", 4, ms=300), jobs("bad", 1, fault="crash")], 1, status=1)
    assert list(run.jobs.state) == ["done"] * 4 + ["failed"]
    assert list(run.jobs.attempts) == [1] * 5
    assert "Segmentation fault" in run.jobs.error[4]


def test_running_out_of_memory_is_a_failure_only_alone(pretend):
    entries = [jobs("calm", 2, ms=300), jobs("a", 1, fault="cramped"), jobs("b", 1, fault="huge")]
    rows = pretend(entries, 1, status=1).jobs
    assert list(rows.state) == ["done", "done", "done", "failed"]
    assert rows.error[3].endswith("to itself: out of memory")


def test_eager_jobs_have_workers_of_their_own_and_cpu_jobs_run_beside(pretend):
    entries = [
        jobs("lanes", 3),
        jobs("eager", 3, fault="eager", ms=50),
        jobs("cpu", 2, ms=1) | {"device": "cpu"},
    ]
    run = pretend(entries, 1)
    rows = run.jobs.set_index("name")
    assert set(rows.state) == {"done"}
    assert not set(rows.test_process["lanes"]) & set(rows.test_process["eager"])
    assert set(rows.device_used["eager"]) == {"cuda:0"}
    assert set(rows.device_used["cpu"]) == {"cpu"}


def test_a_rank_that_cannot_start_a_worker_stops_the_run(packrun):
    """Rank 1's worker program removes itself, and rank 1 needs one for each of two GPUs."""
    fake = packrun.build_dir / "tests" / "support" / "fake_worker" / "fake-worker"
    for rank, first in enumerate(["", 'rm "$0"']):
        wrapper = packrun.folder / f"worker{rank}"
        wrapper.write_text(f'#!/bin/sh\n{first}\nexec "{fake}"\n')
        wrapper.chmod(0o755)
    packrun.env["FAKE_GPUS"] = "4"
    choose = ["sh", "-c", 'PACKRUN_WORKER=./worker$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
    run = packrun.run([jobs("a", 8, ms=50)], status=75, launcher=[*mpirun(2), *choose])
    assert "cannot start ./worker1" in run.process.stderr
    assert "failed" not in set(run.jobs.state)


def test_a_packing_that_loses_is_undone_with_no_work_lost(pretend):
    run = pretend([jobs("a", 2, ms=1500, fault="thrash")], 1)
    decisions = run.table("decisions").set_index("action")
    assert decisions.measured_gain["measure"] < 1 < decisions.predicted_gain["measure"]
    stopped = run.jobs.set_index("id").loc[decisions.job["undo"]]
    assert stopped.test_first_fraction > 0
    assert (stopped.state, stopped.attempts) == ("done", 1)
    assert not (run.directory / "checkpoints").exists()


def test_a_second_run_has_cached_profiles_and_starts_the_longest_job_first(pretend):
    entries = [jobs("short", 2, ms=20), jobs("long", 1, ms=100)]
    first, second = (pretend(entries, 1, output=name) for name in ("first", "second"))
    assert "profile" in set(first.table("decisions").action)
    decisions = second.table("decisions")
    assert list(decisions.action) == ["start", "pack", "pack"]
    assert decisions.job[0] == second.jobs.id[2]


def test_device_any_uses_a_core_beside_a_busy_gpu(pretend):
    entry = jobs("a", 20, ms=200) | {"device": "any", "share": "never"}
    assert set(pretend([entry], 1).jobs.device_used) == {"cpu", "cuda:0"}


def plan(packrun, entries, gpus, *arguments):
    pretend_gpus(packrun, gpus)
    return json.loads(packrun("plan", packrun.manifest(entries), "--json", *arguments).stdout)


def work_seconds(planned):
    return planned["makespan_seconds"] - planned["startup_seconds"]


def test_plan_follows_the_devices_and_the_policy(packrun):
    entries = [jobs("a", 8, ms=3_600_000)]
    in_turn = plan(packrun, entries, 1, "--policy", "exclusive")
    assert in_turn["jobs"] == 8
    assert work_seconds(in_turn) == pytest.approx(8 * 3600, rel=0.01)
    assert in_turn["time_limit"].startswith("10:0")
    on_four = plan(packrun, entries, 1, "--policy", "exclusive", "--devices", 4)
    assert on_four["devices"] == "4 x Fake GPU"
    assert work_seconds(on_four) == pytest.approx(2 * 3600, rel=0.01)
    packed = plan(packrun, entries, 1)
    assert packed["groups"][0]["max_co_runners"] > 0
    assert 3600 < work_seconds(packed) < work_seconds(in_turn) / 1.1
    assert not (packrun.folder / "runs").exists()


def test_plan_without_a_gpu_uses_cached_profiles_or_else_cores(packrun):
    entries = [jobs("a", 8, ms=86_400_000)]
    on_cores = plan(packrun, entries, 0, "--devices", 2)
    assert on_cores["devices"] == "2 CPU cores"
    assert "for CPU cores" in on_cores["note"]
    assert on_cores["time_limit"].startswith("5-00:")
    plan(packrun, entries, 1)
    cached = plan(packrun, entries, 0, "--devices", 2)
    assert cached["devices"] == "2 x Fake GPU"
    assert "cached profiles of the Fake GPU" in cached["note"]
    assert "--time=" in packrun("plan", packrun.manifest(entries)).stdout
    packrun("plan", packrun.manifest(entries), "--devices", 0, status=2)
