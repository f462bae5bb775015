"""The shipped scripts, `packrun submit` and requeueing, on a real Slurm."""

import json
import os
import shutil

import pytest
from harness import SOURCE_DIR, Packrun, Run, pretend_gpus, pretend_jobs
from slurm_cluster import User, let_finish, pretending_user, results

SCRIPTS = SOURCE_DIR / "slurm"
QUICK = pretend_jobs("quick", 1)
# These go on until the test calls let_finish().
LONG = pretend_jobs("long", 2, ms=10**7)
# Each fills a GPU.
WIDE = pretend_jobs("wide", 8, ms=10**7, percent=100)


@pytest.fixture
def user(packrun, slurm):
    user = pretending_user(packrun, slurm)
    yield user
    let_finish(user)


def start_long_jobs(user, **options):
    job = user.start([LONG, QUICK], **{"gpus_per_node": 1, "cpus_per_task": 2} | options)
    job.await_words("done quick")
    return job


def check_resumed_to_the_end(job):
    job.await_words("Round 2")
    let_finish(job.user)
    job.await_end("COMPLETED")
    jobs = results(job.user).jobs
    assert set(jobs.state) == {"done"}
    assert set(jobs.attempts) == {1}
    assert (jobs[jobs.name == "long"].test_first_fraction > 0).all()
    assert job.said.count("done quick") == 1


@pytest.fixture(scope="module", autouse=True)
def one_minute_jobs(build_dir, tmp_path_factory, slurm):
    """Started first and looked at last, so that their minute passes during the other tests."""
    jobs = {}
    for name, signal in {"warning": "B:USR1@20", "deadline": "B:USR1@0"}.items():
        user = pretending_user(Packrun(build_dir, tmp_path_factory.mktemp(name), "cpu"), slurm)
        entries = [QUICK, pretend_jobs("long", 1, ms=10**7)]
        jobs[name] = user.start(entries, time=1, signal=signal, nodelist="n1", cpus_per_task=2)
    return jobs


def test_the_cpu_script_trains_with_nothing_on_path(packrun, slurm):
    # Laid out as a checkout is, wherever this build lies.
    shutil.copytree(SCRIPTS, packrun.folder / "a checkout" / "slurm")
    (packrun.folder / "a checkout" / "build").symlink_to(packrun.build_dir)
    manifest = packrun.manifest(
        [{"model": "mlp", "dataset": {"plugin": "synthetic", "train": 64}, "steps": 5}]
    )
    user = User(packrun, slurm)
    job = user.sbatch("a checkout/slurm/cpu.sbatch", manifest, "seed=3", "--output", "out")
    job.await_end("COMPLETED")
    assert results(user).job[["state", "seed", "steps_done"]].tolist() == ["done", 3, 5]


@pytest.mark.parametrize(
    ("script", "options", "gpus", "ranks"),
    [
        ("one-gpu", [], 1, 1),
        ("multi-node", [], 8, 2),
        ("multi-node", ["--ntasks-per-node=2", "-c2", "--gres=gpu:2"], 4, 4),
        ("cpu", ["--ntasks-per-node=2", "-c2", "--gpus-per-task=1"], 2, 2),
        ("one-gpu", ["--ntasks=3", "-c1"], 1, 1),
    ],
)
def test_each_allocated_gpu_works_for_one_rank(user, script, options, gpus, ranks):
    let_finish(user)
    manifest = user.packrun.manifest([WIDE])
    job = user.sbatch(*options, SCRIPTS / f"{script}.sbatch", manifest, "--output", "out")
    job.await_end("COMPLETED")
    assert f"on {gpus} x Fake GPU" in job.said
    jobs = results(user).jobs
    assert set(jobs.state) == {"done"}
    assert len(jobs.groupby(["rank", "device_used"])) == gpus
    assert jobs["rank"].nunique() == ranks


def test_mpirun_can_be_the_launcher(user):
    user.packrun.env["PACKRUN_LAUNCHER"] = os.environ.get("PACKRUN_TEST_MPIRUN", "mpirun")
    job = start_long_jobs(user, nodes=2, ntasks_per_node=1)
    assert "on 2 x Fake GPU" in job.said
    user("scancel", "--batch", "--signal=USR1", job.number)
    check_resumed_to_the_end(job)


def test_gpus_that_cannot_be_used_are_an_error(user):
    pretend_gpus(user.packrun, 0)
    manifest = user.packrun.manifest([QUICK])
    job = user.sbatch(SCRIPTS / "one-gpu.sbatch", manifest, "--output", "out")
    job.await_end("FAILED")
    assert "Slurm gave this job 1 GPU" in job.said
    assert not results(user).directory.exists()


def test_submit_waits_and_gives_the_status_of_the_run(user):
    process = user.submit({"name": "a", "slurm": {"gpus": 1}, "jobs": [QUICK]}, "--wait", "--json")
    report = json.loads(process.stdout)
    assert (report["state"], report["restarts"]) == ("COMPLETED", 0)
    assert "done quick" in process.stderr
    launches = Run(user.packrun.folder / "runs" / "a", None).table("provenance/launches")
    assert list(launches.slurm_job_id) == [report["job_id"]]
    user.submit([pretend_jobs("bad", 1, fault="crash")], "--wait", status=1)


def test_a_queued_job_runs_the_manifest_as_it_was_submitted(user):
    job = user.start([QUICK], hold=True)
    user.packrun.manifest("no longer a manifest")
    user("scontrol", "release", job.number)
    job.await_end("COMPLETED")
    assert results(user).job.state == "done"


@pytest.mark.parametrize(
    "text", ["a b 'c' \"d\" $(touch oops) `touch oops` #%j; hetjob é", "a\\b\ntouch oops"]
)
def test_names_and_paths_stay_text(user, text):
    root = user.packrun.folder
    user.packrun.folder /= text
    user.packrun.folder.mkdir()
    manifest = {"name": text, "slurm": {"comment": text, "job-name": text}, "jobs": [QUICK]}
    report = json.loads(user.submit(manifest, "--wait", "--json").stdout)
    shown = user("squeue", "-h", "--states=all", "-j", report["job_id"], "--format=%j|%k")
    assert shown == f"{text}|{text}"
    assert Run(user.packrun.folder / "runs" / text, None).job.state == "done"
    assert "done quick" in (root / report["log"]).read_text()
    assert not list(root.rglob("oops"))


def test_what_slurm_refuses_is_told(user):
    refused = user.submit({"slurm": {"partition": "nowhere"}, "jobs": [QUICK]}, status=2)
    assert "invalid partition" in refused.stderr


def test_status_finds_a_job_that_is_queued_or_requeued(user):
    def status(expected=0):
        process = user.packrun("status", "out", status=expected, launcher=user.slurm)
        return process.stdout + process.stderr

    job = user.start([QUICK], hold=True)
    assert f"queued (Slurm job {job.number} is PENDING: JobHeldUser)" in status()
    user("scancel", job.number)
    assert "no run has started" in status(2)

    job = start_long_jobs(user)
    assert "manifest: running" in status()
    (user.packrun.folder / "out" / "slurm" / "submitted").unlink()  # as after a plain sbatch
    user("scontrol", "requeuehold", job.number)
    job.wait_until(lambda: "manifest: queued" in status())
    user("scancel", job.number)
    job.await_end("CANCELLED")
    assert "The same command goes on with it" in status()


def test_a_warning_requeues_the_job_and_it_finishes(user):
    job = start_long_jobs(user, nodes=2)
    user("scancel", "--batch", "--signal=USR1", job.number)
    check_resumed_to_the_end(job)
    assert f"Slurm job {job.number} is requeued" in job.said


@pytest.mark.parametrize("partition", ["main", "grace"])
def test_a_preempted_job_comes_back_and_finishes(user, partition):
    job = start_long_jobs(user, partition=partition, nodelist="n2")
    user.sbatch("--partition=urgent", "--nodelist=n2", "--gres=gpu:4", "--wrap=true")
    check_resumed_to_the_end(job)


def test_scancel_saves_the_jobs_and_never_requeues(user):
    job = start_long_jobs(user)
    user("scancel", job.number)
    job.await_end("CANCELLED")
    assert job.field("RestartCnt") == "0"
    let_finish(user)
    user.start([LONG, QUICK], gpus=1).await_end("COMPLETED")
    assert list(results(user).jobs.test_first_fraction > 0) == [True, True, False]


def test_a_round_without_progress_is_the_last(user):
    job = user.start([pretend_jobs("stuck", 1, ms=10**7, fault="unsavable")])
    job.await_words("running 1 job")
    user("scancel", "--batch", "--signal=USR1", job.number)
    job.await_end("FAILED")
    assert "no job got any further" in job.said
    assert job.field("RestartCnt") == "0"


def test_doctor_finds_the_cluster(user):
    report = json.loads(user("packrun", "doctor", "--only", "slurm", "--json"))
    assert report["checks"][0]["status"] == "ok"
    said = user("srun", "--mpi=pmix", "-N2", "packrun", "doctor", "--only", "mpi")
    assert said.count("joined 2 ranks") == 1


@pytest.mark.parametrize(
    ("cause", "words"), [("warning", "Slurm's warning"), ("deadline", "time limit is near")]
)
def test_a_run_outlasts_a_real_time_limit(one_minute_jobs, cause, words):
    job = one_minute_jobs[cause]
    check_resumed_to_the_end(job)
    assert words in job.said
    assert "DUE TO TIME LIMIT" not in job.said
