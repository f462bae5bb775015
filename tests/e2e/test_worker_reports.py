"""What a worker tells the scheduler: the size of a job, its profile and its progress."""

import pytest
from worker_console import Worker, of_type

TRAINED = {
    "model": {"plugin": "mlp", "hidden": [16], "dropout": 0.1},
    "fuse": "never",
    "dataset": {"plugin": "synthetic", "train": 1000, "val": 50, "test": 70, "shape": [8]},
    "batch_size": 32,
    "epochs": 40,
    "save": {"weights": "last"},
}
SCORED = {
    "task": "eval",
    "untrained": True,
    "model": TRAINED["model"],
    "dataset": TRAINED["dataset"],
}
UNSCORED = TRAINED | {"dataset": {"plugin": "synthetic", "train": 1000, "shape": [8]}}
WEIGHT_BYTES = 4 * (8 * 16 + 16 + 16 * 10 + 10)


def probe(worker, index, **fields):
    messages = worker.attempt(index, probe_only=True, wants_profile=True, **fields)
    assert [message["type"] for message in messages] == ["profiled", "probe_ended"], messages
    return messages[0]["profile"]


def test_an_inspection_counts_steps_and_batches(packrun):
    stepped = UNSCORED | {"dataset": TRAINED["dataset"], "steps": 10, "validate_every": 4}
    del stepped["epochs"]
    with Worker(packrun, [TRAINED, stepped, SCORED]) as worker:
        counts = [
            (job["training_steps"], job["scoring_batches"], job["batch_size"])
            for job in worker.jobs
        ]
    assert counts == [(40 * 32, 40 * 2 + 3, 32), (10, 3 * 2 + 3, 32), (0, 1, 70)]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    "mode", ["cpu", *(pytest.param(mode, marks=pytest.mark.gpu) for mode in ("eager", "lanes"))]
)
def test_a_probe_profiles_a_job(packrun, packrun_gpu, mode, streams):
    where = packrun if mode == "cpu" else packrun_gpu
    if streams:
        where.env["PACKRUN_RESIDENT_MB"] = "0"
    with Worker(where, [TRAINED, UNSCORED, SCORED], mode) as worker:
        trained, unscored, scored = profiles = [probe(worker, index) for index in range(3)]
    for profile in profiles:
        assert profile["fits_lane"] == (mode == "lanes")
        for name in ("step", "host", "setup", "load"):
            assert profile[f"{name}_seconds"] > 0
        assert (profile["activation_bytes"] > 0) == (mode != "cpu")
    assert (scored["data_seconds"] > 0) == streams
    assert (trained["state_bytes"], scored["state_bytes"]) == (3 * WEIGHT_BYTES, WEIGHT_BYTES)
    assert trained["scoring_seconds"] > 0
    assert unscored["scoring_seconds"] == 0
    assert scored["scoring_seconds"] > 0


def test_a_short_trial_gives_the_launch_time_of_a_long_job(packrun_any_gpu):
    """Its profile is cached, and would otherwise keep few of the long ones on a GPU."""
    job = {key: value for key, value in UNSCORED.items() if key != "epochs"}
    with Worker(packrun_any_gpu, [job | {"steps": 8}, job | {"steps": 10**6}]) as worker:
        assert probe(worker, 0)["host_seconds"] == probe(worker, 1)["host_seconds"]


def test_a_job_on_the_cpu_is_profiled_as_it_runs(packrun):
    plain = packrun.run([TRAINED])
    with Worker(packrun, [TRAINED]) as worker:
        (profiled,) = of_type(worker.attempt(0, wants_profile=True), "profiled")
    assert profiled["profile"]["step_seconds"] > 0
    assert profiled["profile"]["scoring_seconds"] > 0
    weights = worker.file("weights", 0)
    assert weights.read_bytes() == (plain.directory / "weights" / weights.name).read_bytes()


def test_progress_counts_the_steps_that_are_complete(packrun_anywhere):
    with Worker(packrun_anywhere, [UNSCORED | {"epochs": 10**6}]) as worker:
        messages = worker.attempt(0, 3000, keeps_state=False)
    reports = of_type(messages, "progress")
    for name in ("steps_done", "seconds"):
        values = [report[name] for report in reports]
        assert values == sorted(values)
    assert all(report["steps_done"] <= round(report["fraction"] * 32e6) for report in reports)
    assert not reports[0]["is_steady"]
    assert any(report["is_steady"] for report in reports)


@pytest.mark.gpu
def test_a_trace_names_its_kernels(packrun_gpu):
    with Worker(packrun_gpu, [TRAINED]) as worker:
        assert probe(worker, 0)["kernels"] == []
        profile = probe(worker, 0, wants_trace=True)
    names = [kernel["name"] for kernel in profile["kernels"]]
    assert any("packrun::" in name for name in names)
    assert all(0 < len(name) <= 200 for name in names)
    assert profile["timed_pair_gain"] == 0
    assert 1e10 < worker.gpu["bytes_per_second"] < 1e14
    assert worker.gpu["cache_bytes"] >= 2**20


@pytest.mark.gpu
def test_without_a_trace_two_copies_are_timed_and_no_result_changes(packrun_gpu):
    plain = packrun_gpu.run([TRAINED])
    packrun_gpu.env["PACKRUN_NO_TRACE"] = "1"
    with Worker(packrun_gpu, [TRAINED]) as worker:
        (profiled,) = of_type(worker.attempt(0, wants_profile=True, wants_trace=True), "profiled")
    assert profiled["profile"]["kernels"] == []
    assert 0 < profiled["profile"]["timed_pair_gain"] <= 2
    assert "two copies of the job are timed" in worker.log
    weights = worker.file("weights", 0)
    assert weights.read_bytes() == (plain.directory / "weights" / weights.name).read_bytes()
