"""Arrays, everyday submitting, and what goes wrong on clusters, on a real Slurm."""

import json
import os
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from harness import SOURCE_DIR, Packrun, Run, pretend_jobs
from slurm_cluster import BatchJob, let_finish, pretending_user, results
from terminal import on_terminal

SCRIPTS = SOURCE_DIR / "slurm"
QUICK = pretend_jobs("quick", 1)
LONG = pretend_jobs("long", 2, ms=10**7) | {"checkpoint_every": 0.2}
WIDE = pretend_jobs("wide", 8, ms=10**7, percent=100)


@pytest.fixture
def user(packrun, slurm):
    user = pretending_user(packrun, slurm)
    yield user
    let_finish(user)


def ask(user, *arguments, status=0):
    return user.packrun(*arguments, status=status, launcher=user.slurm)


def submitted(user, manifest, *arguments):
    number = user.submit(manifest, "--output", "out", *arguments).stdout.strip()
    return BatchJob(user, number, user.packrun.folder / "out" / "slurm")


def counts(user):
    return json.loads(ask(user, "status", "out", "--json").stdout)["counts"]


def script(user, name, text):
    path = user.packrun.folder / name
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return path


def test_an_array_of_three_gives_the_results_of_one_run(user):
    user.packrun.env["FAKE_SCORES"] = "1"
    entries = [pretend_jobs("fit", 9), pretend_jobs("rivals", 3, ms=5)]
    entries.append({"name": "final", "from": {"job": "rivals", "best": "max:test_score"}})
    whole = user.packrun.run(entries, output="whole")
    manifest = {"slurm": {"gpus": 1}, "jobs": entries}
    process = user.submit(manifest, "--output", "out", "--array", "3", "--wait", "--json")
    report = json.loads(process.stdout)
    assert (report["state"], report["shares"]) == ("COMPLETED", 3)
    assert all(f"share {index}/3: running" in process.stderr for index in range(3))
    columns = ["id", "name", "state", "attempts", "test_score"]
    assert results(user).jobs[columns].equals(whole.jobs[columns])
    assert results(user).table("provenance/launches").slurm_job_id.nunique() == 3
    assert "manifest: finished\n13 jobs: 13 done" in ask(user, "status", "out").stdout


def test_an_array_is_cancelled_and_finished_by_one_of_another_size(user):
    # Only two of its tasks fit at once.
    manifest = {"slurm": {"gpus": 4}, "jobs": [pretend_jobs("long", 6, ms=10**7), QUICK]}
    job = submitted(user, manifest, "--array", "3")
    first = BatchJob(user, f"{job.number}_0", job.log.parent)
    first.wait_until(lambda: counts(user)["running"] == 4 and counts(user)["done"] == 1)
    said = ask(user, "status", "out").stdout
    assert f"running in 2 of 3 shares (Slurm job {job.number}_2 is PENDING" in said
    assert "packrun cancel out" in user.submit(manifest, "--output", "out", status=2).stderr

    assert ask(user, "cancel", "out").stderr.count("cancelled Slurm job") == 3
    assert user("squeue", "-h", "-j", job.number) == ""
    let_finish(user)
    said = user.submit(manifest, "--output", "out", "--array", "2", "--wait").stderr
    assert said.count("running 3 jobs") == 2
    jobs = results(user).jobs
    assert (set(jobs.state), set(jobs.attempts)) == ({"done"}, {1})
    assert (jobs.test_first_fraction > 0).sum() == 4
    assert "done quick" not in said


def test_options_go_typed_over_the_manifests_over_the_variables(user):
    user.packrun.env |= {"SBATCH_PARTITION": "grace", "SBATCH_TIMELIMIT": "9", "A": "lab 7"}
    user.packrun.env |= {"SBATCH_MEM_PER_CPU": "5", "SBATCH_ARRAY_INX": "0-1", "SBATCH_WAIT": "1"}
    user.packrun.env |= {"SBATCH_OUTPUT": "/nowhere/log", "SBATCH_QOS": ""}
    block = {"time": "4h", "mem": "100M", "comment": "${A}", "gpus": 1, "cpus-per-task": 1}
    job = submitted(user, {"slurm": block, "jobs": [QUICK]}, "--", "-H", "-c", "3", "--gres=gpu:2")
    fields = ["Partition", "TimeLimit", "MinMemory", "Comment", "NumCPUs", "ArrayTaskID", "STDOUT"]
    assert [job.field(name) for name in fields] == [
        *("grace", "4:00:00", "100M", "lab 7", "3", "N/A"),
        str(job.log.with_name("slurm-%j.out")),
    ]
    user("scontrol", "release", job.number)
    job.await_end("COMPLETED")
    assert "on 2 x Fake GPU" in job.said


def test_a_second_submission_is_refused_until_the_first_is_cancelled(user):
    stale = user.start([QUICK], hold=True)
    corrected = [pretend_jobs("corrected", 1, ms=1)]
    refused = user.submit(corrected, "--output", "out", status=2).stderr
    assert f"Slurm job {stale.number} is PENDING" in refused
    chained = submitted(user, corrected, "--", f"--dependency=afterany:{stale.number}")

    shutil.copytree(user.packrun.folder / "out", user.packrun.folder / "copy")
    assert "nothing is queued or running" in ask(user, "cancel", "copy").stderr
    assert stale.field("State") == "PENDING"
    ask(user, "cancel", "out")
    assert {stale.field("State"), chained.field("State")} <= {"CANCELLED", "COMPLETED"}
    assert stale.field("State") == "CANCELLED"
    user.submit(corrected, "--output", "out", "--wait")
    assert results(user).job["name"] == "corrected"


def test_setup_runs_once_on_each_node_and_sets_up_every_rank(user):
    del user.packrun.env["FAKE_GPUS"]
    let_finish(user)
    manifest = {
        "slurm": {"nodes": 2, "ntasks-per-node": 2, "gpus-per-node": 2},
        "setup": ["hostname >> hosts", "export FAKE_GPUS=visible"],
        "jobs": [WIDE],
    }
    assert "on 4 x Fake GPU" in user.submit(manifest, "--wait").stderr
    assert sorted((user.packrun.folder / "hosts").read_text().split()) == ["n1", "n2"]

    manifest["setup"] = ["echo staging", '[ "$(hostname)" = n1 ]', "touch went-on-$(hostname)"]
    said = user.submit(manifest, "--wait", "--output", "out", status=2).stderr
    assert '`setup` failed on n2: `[ "$(hostname)" = n1 ]` exited with status 1' in said
    assert [path.name for path in user.packrun.folder.glob("went-on-*")] == ["went-on-n1"]
    assert "staging" in ask(user, "logs", "out").stdout


def test_data_that_setup_copies_to_the_node_is_trained_on(user):
    del user.packrun.env["PACKRUN_WORKER"]
    user.packrun.env["SLURM_TMPDIR"] = "/of/this/shell"
    folder = user.packrun.folder
    np.save(folder / "x.npy", np.random.default_rng(0).random((16, 4), dtype="f4"))
    np.save(folder / "y.npy", np.arange(16) % 2)
    data = {"plugin": "npy", "train": {"x": "${SLURM_TMPDIR}/x.npy", "y": "${STAGE}/y.npy"}}
    manifest = {
        "setup": ["export SLURM_TMPDIR=/dev/shm STAGE=/dev/shm", "cp x.npy y.npy $STAGE"],
        "jobs": [{"model": "mlp", "dataset": data, "steps": 2}],
    }
    said = user.submit(manifest, "--output", "out", "--wait").stderr
    assert "tried on their data in the allocation" in said
    assert results(user).job.steps_done == 2


def test_an_exclusive_job_gets_the_gpus_of_its_nodes(user):
    let_finish(user)
    for nodes in (1, 2):
        manifest = {"slurm": {"exclusive": True, "nodes": nodes}, "jobs": [WIDE]}
        assert f"on {4 * nodes} x Fake GPU" in user.submit(manifest, "--wait", "--rerun").stderr


def test_a_cpu_job_can_be_submitted_from_a_gpu_shell(user):
    from_shell = ["srun", "--gpus=2", "--ntasks=1", "--cpus-per-task=3", "--nodelist=n1"]
    user.packrun.env["FAKE_GPUS"] = "0"
    manifest = user.packrun.manifest([QUICK])
    user(*from_shell, "packrun", "submit", manifest, "--wait")
    number = user(
        *from_shell, "sbatch", "--parsable", "-c1", SCRIPTS / "cpu.sbatch", manifest, "--rerun"
    )
    BatchJob(user, number, user.packrun.folder).await_end("COMPLETED")


def test_ranks_behind_a_wrapper_join_under_an_interactive_shell(user):
    wrapper = script(user, "wrapper", '"$@"\nexit $?')
    manifest = user.packrun.manifest([QUICK])
    lines = [
        f"packrun run {manifest} --output typed",
        f"srun --overlap --mpi=pmix -n2 {wrapper} packrun run {manifest} --output wrapped",
        "exit",
    ]
    shell = [*user.slurm, "srun", "--pty", "--mpi=none", "-n2", "bash", "--norc", "-i"]
    place = {"cwd": user.packrun.folder, "env": user.packrun.env}
    shown = on_terminal(shell, typed="; ".join(lines) + "\n", **place)
    for name, ranks in (("typed", "1"), ("wrapped", "2")):
        launches = Run(user.packrun.folder / name, None).table("provenance/launches")
        assert list(launches.ranks) == [ranks], shown


def test_one_task_needs_no_srun_as_in_a_container(user):
    image = user.packrun.folder / "image"
    image.mkdir()
    inside = script(user, "inside", f'PATH={image} exec {user.packrun.program} batch "$@"')
    manifest = user.packrun.manifest([QUICK])
    job = user.sbatch("--gpus=1", inside, manifest, "--output", "out")
    job.await_end("COMPLETED")
    assert results(user).job.device_used == "cuda:0"
    job = user.sbatch("--nodes=2", inside, manifest)
    job.await_end("FAILED")
    assert "PACKRUN_LAUNCHER" in job.said


def test_the_status_is_the_runs_whatever_srun_says(user):
    # As srun does when a worker of its step was killed for lack of memory.
    user.packrun.env["PACKRUN_LAUNCHER"] = str(script(user, "launcher", 'srun "$@"\nexit 1'))
    user.submit([QUICK], "--wait")


def test_ranks_that_cannot_join_are_not_taken_for_lost(user):
    # srun kills the late rank when the other one has refused, and reports that signal.
    late = script(user, "late", '[[ $SLURM_PROCID == 0 ]] && exec sleep 60\nexec "$@"')
    user.packrun.env["PACKRUN_LAUNCHER"] = f"srun --mpi=none -K1 {late}"
    job = submitted(user, {"slurm": {"nodes": 2, "ntasks-per-node": 1}, "jobs": [QUICK]})
    job.await_end("FAILED")
    assert job.said.count("MPI cannot join them") == 1
    assert "lost" not in job.said


def test_a_cancelled_step_keeps_its_time_to_save(user):
    slow = script(
        user, "slow", "trap 'sleep 2; echo saved; exit' TERM\necho ready\nsleep 60 & wait"
    )
    user.packrun.env["PACKRUN_LAUNCHER"] = f"srun {slow}"
    job = submitted(user, [QUICK])
    job.await_words("ready")
    ask(user, "cancel", "out")
    assert "saved" in job.said


def test_a_heterogeneous_job_uses_all_its_parts(user):
    let_finish(user)
    batch = script(
        user, "batch", f"exec packrun batch {user.packrun.manifest([WIDE])} --output out"
    )
    number = user("sbatch", "--parsable", "-N1", "--gres=gpu:1", ":", "-N1", "--gres=gpu:2", batch)
    job = BatchJob(user, number, user.packrun.folder)
    job.await_end("COMPLETED")
    assert "on 3 x Fake GPU" in job.said
    assert set(results(user).jobs.host) == {"n1", "n2"}


def test_an_idle_node_is_remarked_on(user):
    job = user.sbatch("-N2", "--wrap", f"packrun run {user.packrun.manifest([QUICK])} --output out")
    job.await_end("COMPLETED")
    assert "has 2 nodes, and the run uses only 1" in job.said
    assert "packrun batch" in ask(user, "status", "out").stdout


def test_a_directory_that_the_nodes_do_not_see_is_named(user):
    assert "only this host sees" in user.submit([QUICK], "--output", "/dev/shm/x", status=2).stderr
    manifest = user.packrun.manifest([QUICK])
    (user.packrun.folder / "local").mkdir()
    mount = f"cd {user.packrun.folder} && mount -t tmpfs local local"
    submit = f"{mount} && packrun submit {manifest} --output local/x --wait"
    said = user(
        "unshare",
        "--mount",
        "sh",
        "-c",
        f"{submit} 2>&1; echo $?; packrun status local/x 2>&1 || true",
    )
    assert said.count("does not see this directory") == 2
    assert "\n2\n" in said

    # Each node of this cluster has a /dev/shm of its own.
    launcher = [*user.slurm, "srun", "--mpi=pmix", "-K1", "-N2"]
    refused = user.packrun.run([QUICK], output="/dev/shm/x", status=2, launcher=launcher)
    assert "n2 does not see /dev/shm/x" in refused.process.stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_a_run_spares_the_login_node(user):
    user.packrun.env["FAKE_GPUS"] = "0"

    def cores(*launcher):
        said = user.packrun.run([QUICK], "--rerun", launcher=launcher).process.stderr
        return int(said.split(" CPU core")[0].split()[-1])

    assert cores(*user.slurm) == min(max(cores() // 4, 1), 4)
    assert cores(*user.slurm, "env", "PACKRUN_CORES=2") == 2
    assert cores(*user.slurm, "srun", "-c2") == 2


def test_queued_and_unstarted_runs_do_not_hide_the_others(user):
    user.packrun.run([QUICK], output="runs/done")
    user.submit([QUICK], "--output", "runs/printed", "--print")
    user.submit({"slurm": {"hold": True}, "jobs": [QUICK]}, "--output", "runs/queued")
    paths = [f"runs/{name}" for name in ("done", "printed", "queued")]
    shown = ask(user, "results", *paths, "--json")
    assert len(json.loads(shown.stdout)) == 1
    assert "runs/queued is left out" in shown.stderr
    ask(user, "report", *paths, "--output", user.packrun.folder / "report.html")
    lines = [line.split()[:2] for line in ask(user, "status", *paths).stdout.splitlines()]
    assert lines == [
        list(pair) for pair in zip(paths, ["finished", "unstarted", "queued"], strict=True)
    ]
    listed = json.loads(ask(user, "status", *paths, "nowhere", "--json", status=2).stdout)
    assert [run["state"] for run in listed] == ["finished", "unstarted", "queued", "unreadable"]
    ask(user, "cancel", *paths)


def test_the_advice_of_status_works_and_logs_follows_it_to_the_end(user):
    job = submitted(user, [LONG], "--rerun", "--", "--gpus=1")
    job.wait_until(lambda: counts(user)["running"] == 2)
    ask(user, "cancel", "out")
    advice = ask(user, "status", "out").stdout.split("goes on with it: ")[1]
    user("bash", "-c", advice)
    follow = [*map(str, user.slurm), "packrun", "logs", "out", "--follow"]
    place = {"cwd": user.packrun.folder, "env": user.packrun.env}
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True, **place) as logs:
        seen = Counter()
        for line in logs.stdout:
            seen.update(word for word in ("running 2 jobs on 1 x", "] done long") if word in line)
            if seen["running 2 jobs on 1 x"] == 2:
                let_finish(user)
    assert (logs.returncode, seen["] done long"]) == (0, 2)
    assert (results(user).jobs.test_first_fraction > 0).all()


def test_rounds_have_a_cap(user):
    job = submitted(user, [LONG], "--max-rounds", "1")
    job.wait_until(lambda: counts(user)["running"] > 0)
    user("scancel", "--batch", "--signal=USR1", job.number)
    job.await_end("FAILED")
    assert "round 1 is the last that --max-rounds allows" in job.said


# The signal, the rank that gets it, how many there are, and the launcher.
LOSSES = [
    ("KILL", 0, 1, ""),
    ("KILL", 1, 2, ""),
    ("KILL", 1, 2, "mpirun"),
    ("STOP", 0, 1, ""),
    ("STOP", 0, 2, ""),
    ("STOP", 1, 2, ""),
]


@pytest.fixture(scope="module")
def stricken_jobs(build_dir, tmp_path_factory, slurm):
    """All at once, so that they wait for their requeues together."""
    jobs = {}
    for loss in LOSSES:
        _, _, ranks, launcher = loss
        user = pretending_user(Packrun(build_dir, tmp_path_factory.mktemp("lost"), "cpu"), slurm)
        user.packrun.env |= {"PACKRUN_RANK_TIMEOUT": "5", "FAKE_GPUS": "0"}
        if launcher:
            user.packrun.env["PACKRUN_LAUNCHER"] = os.environ.get("PACKRUN_TEST_MPIRUN", launcher)
        manifest = {
            "slurm": {"nodelist": ["n1", "n2"][:ranks], "nodes": ranks, "ntasks-per-node": 1},
            "setup": ["echo $PPID > pid-$(hostname)"],
            "jobs": [LONG | {"checkpoint_every": 1}],
        }
        jobs[loss] = submitted(user, manifest)
    for (signal, rank, ranks, _), job in jobs.items():
        folder = job.user.packrun.folder
        job.wait_until(
            lambda folder=folder, ranks=ranks: (
                len(list(folder.glob("out/checkpoints/[!.]*"))) == ranks
            )
        )
        job.user("kill", f"-{signal}", (folder / f"pid-n{rank + 1}").read_text().strip())
    return jobs


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: "-".join(map(str, loss)))
def test_a_lost_or_frozen_rank_leads_to_a_requeue(stricken_jobs, loss):
    job = stricken_jobs[loss]
    job.await_words("Round 2")
    let_finish(job.user)
    job.await_end("COMPLETED")
    jobs = results(job.user).jobs
    assert (set(jobs.state), set(jobs.attempts)) == ({"done"}, {1})
    assert (jobs.test_first_fraction > 0).sum() == loss[2]
