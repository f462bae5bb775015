"""Launches that need no Slurm, and the commands that are meant for it."""

import json
import os
import signal
import sys

import pytest
from harness import mpirun, pretend_gpus, pretend_jobs
from live_run import LiveRun, await_ends, children_of

QUICK = [pretend_jobs("quick", 4)]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_mpirun_binds_a_run_to_one_core_only_when_asked(packrun):
    pretend_gpus(packrun, 0)

    def cores(name, launcher):
        said = packrun.run(QUICK, output=name, launcher=launcher).process.stderr
        return said.split(" on ")[1].split(" CPU core")[0]

    one_rank = [word for word in mpirun(1) if word != "--oversubscribe"]
    assert cores("unasked", one_rank) == cores("alone", [])
    assert cores("asked", [*one_rank, "--bind-to", "hwthread"]) == "1"


def test_a_named_gpu_that_cannot_be_used_is_an_error(packrun):
    packrun.env["CUDA_VISIBLE_DEVICES"] = "GPU-00000000-0000-0000-0000-000000000000"
    jobs = [{"model": "mlp", "dataset": {"plugin": "synthetic", "train": 64}, "steps": 1}]
    refused = packrun.run(jobs, status=2)
    assert "names 1 GPU" in refused.process.stderr
    assert not refused.directory.exists()
    assert packrun.run(jobs, "--device", "cpu").job.state == "done"


def test_ranks_that_cannot_join_are_refused(packrun):
    # What each process sees under the mpirun of another MPI.
    packrun.env |= {"PMI_SIZE": "2", "PMI_RANK": "1"}
    pretend_gpus(packrun, 0)
    refused = packrun.run(QUICK, status=2)
    assert "MPI cannot join them" in refused.process.stderr
    assert not refused.directory.exists()


def test_submit_prints_a_script_where_there_is_no_slurm(packrun):
    pretend_gpus(packrun, 1)
    packrun.env["PATH"] = os.path.dirname(sys.executable) + "/nothing"
    manifest = packrun.manifest({"slurm": {"gpus": 2, "time": "1:00:00"}, "jobs": QUICK})
    script = packrun("submit", manifest, "epochs=2", "--rerun", "--print").stdout
    assert "#SBATCH --gpus=2\n" in script
    assert " epochs=2 " in script
    assert script.endswith(" --rerun\n")
    assert "no sbatch on PATH" in packrun("submit", manifest, status=2).stderr
    assert "epoch" in packrun("submit", manifest, "epoch=2", "--print", status=2).stderr


def test_requeueing_is_refused_outside_slurm(packrun):
    manifest = packrun.manifest(QUICK)
    assert "sbatch" in packrun("batch", manifest, status=2).stderr
    assert "sbatch" in packrun("run", manifest, "--requeue", status=2).stderr


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        (["-pgpu", "-t", "90m"], ["--partition=gpu", "--time=01:30:00", "--gpus=2"]),
        (["--part", "a b", "--mem-per-cpu=1G"], ['--partition="a b"', "--mem-per-cpu=1G"]),
        (["--site", "x", "--site-flag", "--exclusive"], ["--site=x", "--site-flag", "--exclusive"]),
        (["--array=0-3"], "packrun submit --array N"),
        (["epochs=1"], "no option of sbatch"),
        (["--time"], "needs a value"),
        (["--signal=TERM"], "USR1"),
        (["--a\nrm"], "no option"),
    ],
)
def test_options_after_two_dashes_are_for_sbatch(packrun, words, outcome):
    pretend_gpus(packrun, 1)
    manifest = packrun.manifest({"slurm": {"gpus": 2, "mem": "8G", "time": 5}, "jobs": QUICK})
    if isinstance(outcome, str):
        assert outcome in packrun("submit", manifest, "--print", "--", *words, status=2).stderr
        return
    lines = packrun("submit", manifest, "--print", "--", *words).stdout.splitlines()
    assert {f"#SBATCH {option}" for option in outcome} <= set(lines)
    assert ("#SBATCH --mem=8G" in lines) != ("--mem-per-cpu=1G" in outcome)


def test_a_variable_of_the_slurm_block_is_needed_only_to_submit(packrun):
    pretend_gpus(packrun, 1)
    manifest = packrun.manifest({"slurm": {"account": "${A}", "ntasks": "${N}"}, "jobs": QUICK})
    packrun.run(manifest)
    assert "'A' is not set" in packrun("submit", manifest, "--print", status=2).stderr
    packrun.env |= {"A": "lab", "N": "3"}
    lines = packrun("submit", manifest, "--print").stdout.splitlines()
    assert {"#SBATCH --account=lab", "#SBATCH --ntasks=3"} <= set(lines)


def test_an_array_has_no_task_without_work(packrun):
    pretend_gpus(packrun, 1)
    process = packrun("submit", packrun.manifest(QUICK), "--array", "9", "--print")
    assert "#SBATCH --array=0-3\n" in process.stdout
    assert process.stdout.endswith('--share="$SLURM_ARRAY_TASK_ID"/4\n')


def test_submit_tries_small_data_and_leaves_large_data_to_the_job(packrun, images_plugin):
    for name, count in (("few", 3), ("many", 600)):
        for index in range(count):
            folder = packrun.folder / name / ("cat", "dog")[index % 2]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{index}.png").write_text("no picture")

    def manifest(name):
        data = {"plugin": "images", "train": {"path": name}}
        return packrun.manifest([{"model": "mlp", "dataset": data}])

    assert "0.png" in packrun("submit", manifest("few"), "--print", status=2).stderr
    assert "in the allocation" in packrun("submit", manifest("many"), "--print").stderr
    assert "0.png" in packrun.refusal(manifest("many"))


def test_a_limit_on_processor_time_is_not_blamed_on_the_plugin(packrun):
    pretend_gpus(packrun, 1)
    manifest = packrun.manifest([pretend_jobs("busy", 1, fault="busy_check")])
    limited = ["bash", "-c", 'ulimit -t 1; exec "$@"', "bash"]
    said = packrun("validate", manifest, status=2, launcher=limited).stderr
    assert "`ulimit -t`" in said
    assert "plugin" not in said
    assert "`ulimit -t`" in packrun("submit", manifest, "--print", launcher=limited).stderr


def test_setup_runs_before_a_run_and_never_for_a_check(packrun):
    pretend_gpus(packrun, 0)
    entry = QUICK[0] | {"weights": "${MADE}/start.safetensors", "same_start": True}
    setup = [
        "mkdir made",
        "cd made",
        "export MADE=$PWD FAKE_GPUS=3",
        "cp ../given start.safetensors",
    ]
    (packrun.folder / "given").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    manifest = packrun.manifest({"setup": setup, "jobs": [entry]})
    assert "untried" in json.loads(packrun("validate", manifest, "--json").stdout)
    assert not (packrun.folder / "made").exists()
    assert "on 3 x Fake GPU" in packrun.run(manifest).process.stderr

    mistyped = {"setup": setup, "jobs": [entry | {"weights": "givn"}]}
    assert "does not exist" in packrun.refusal(mistyped)
    assert "quotes" in packrun.refusal(
        "setup:\n  - echo a: b\njobs: [{model: mlp, dataset: synthetic}]"
    )


@pytest.mark.parametrize("rank", [0, 1])
def test_a_frozen_rank_ends_the_run_and_loses_no_result(packrun, rank):
    pretend_gpus(packrun, 2)
    packrun.env |= {"PACKRUN_RANK_TIMEOUT": "3", "FAKE_FINISH": str(packrun.folder / "finish")}
    entries = [pretend_jobs("quick", 1), pretend_jobs("long", 4, ms=10**7)]
    with LiveRun(packrun, entries, launcher=mpirun(2)) as live:
        live.await_words("done quick")
        ranks = sorted(children_of(live.process.pid))
        os.kill(ranks[rank], signal.SIGSTOP)
        live.await_status(75)
        await_ends(ranks)
    assert f"ank {rank} has been silent for 3 s" in live.said
    (packrun.folder / "finish").touch()
    assert "4 done, 1 finished earlier" in packrun.run(entries).process.stderr
