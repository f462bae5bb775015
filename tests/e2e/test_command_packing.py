"""Commands on GPUs, by what NVML says; MPS; jobs on several GPUs; GPUs that are not all ours."""

import json
import os
import sys
from pathlib import Path

import pytest
from commands import copy_example, log_line, pretend_nvml, processes_of, seeds, shell, use_gpu
from harness import SOURCE_DIR, Run, mpirun, pretend_gpus, pretend_jobs
from live_run import LiveRun, await_ends
from slurm_cluster import User

two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")


def measured(gibibytes, percent, count=3):
    """The first has a quiet start, and then works until something has been decided."""
    wait = "until grep -q 'keeps the [G]PU' out/journal; do sleep 0.1; done; sleep 0.3"
    return shell(
        f"sleep 0.3; {use_gpu(gibibytes, percent)}; {wait}", name="fit", sweep=seeds(count)
    )


def quickly(entry):
    """Beside it, a stream of other jobs makes the journal be written often."""
    return [entry, shell("sleep 0.25", name="tick", device="cpu", sweep=seeds(10))]


def most_together(run, name="fit"):
    return run.jobs[run.jobs.name == name].max_co_runners.max() + 1


def reasons(run, action):
    decisions = run.table("decisions")
    return "\n".join(decisions[decisions.action == action].reason)


@two_cores
def test_small_commands_share_once_the_first_has_been_measured(packrun):
    pretend_nvml(packrun, 1)
    run = packrun.run(quickly(measured(2, 20)))
    decisions = run.table("decisions")
    actions = list(decisions[decisions.device.str.endswith("cuda:0")].action)
    assert actions[:3] == ["start", "profile", "pack"]
    assert "busy 20% of the time, with 2.00 GiB" in reasons(run, "profile")
    assert "predicted to gain 2.00x" in " ".join(packrun("explain", "out", "fit").stdout.split())


@pytest.mark.parametrize(
    ("entry", "host", "reason"),
    [
        (measured(2, 98, 2), {}, "busy 98% of the time, so 2 together would gain nothing"),
        (measured(40, 20, 2), {}, "would not fit in the GPU's memory"),
        (measured(10, 20, 2), {"taken_gibibytes": 60}, "would not fit in the GPU's memory"),
        (measured(2, 20, 2), {"exclusive": True}, "admits only one process"),
    ],
    ids=["busy", "large", "taken", "exclusive"],
)
def test_others_run_in_turn(packrun, entry, host, reason):
    pretend_nvml(packrun, 1, **host)
    run = packrun.run(quickly(entry))
    assert most_together(run) == 1
    assert reason in reasons(run, "wait")


def test_a_shard_is_planned_as_its_part_of_the_card(packrun):
    pretend_nvml(packrun, 1)
    sinfo = packrun.folder / "sinfo"
    sinfo.write_text("#!/bin/sh\necho 'gpu:h100:2(S:0-1),shard:h100:16(S:0-1)'\n")
    sinfo.chmod(0o755)
    packrun.env |= {"PATH": f"{packrun.folder}:{os.environ['PATH']}", "SLURM_SHARDS_ON_NODE": "2"}
    run = packrun.run(quickly(measured(10, 20, 2)))
    assert "2 jobs together would not fit in the GPU's memory" in reasons(run, "wait")


def test_one_that_runs_out_of_memory_in_company_is_not_charged(packrun):
    pretend_nvml(packrun, 1)
    script = """touch on.$$; trap 'rm on.$$' EXIT; [ -e failed ] || until [ $(ls on.* | wc -l) = 3 ]
        do sleep 0.01; [ -e failed ] && exit; done
        [ $(ls on.* | wc -l) -lt 3 ] || { touch failed; echo CUDA out of memory; exit 1; }"""
    run = packrun.run([shell(script, sweep=seeds(4))], "--policy", "fixed:3")
    assert set(run.jobs.attempts) == {1}
    assert "it will run again, with more room" in reasons(run, "requeue")


def test_eager_jobs_take_turns_on_a_gpu_that_admits_one_process(packrun):
    pretend_nvml(packrun, 1, exclusive=True)
    pretend_gpus(packrun, 1)
    packrun.env["FAKE_EXCLUSIVE"] = str(packrun.folder / "context")
    entries = [pretend_jobs("eager", 3, ms=50, fault="eager"), pretend_jobs("lanes", 3, ms=50)]
    run = packrun.run(entries)
    assert set(run.jobs.state) == {"done"}
    assert most_together(run, "eager") == 1 < most_together(run, "lanes")


def pretend_mps(packrun):
    pretend_nvml(packrun, 2)
    control = packrun.folder / "nvidia-cuda-mps-control"
    control.write_text(
        f"""#!/bin/sh
        read order; echo "$1$order $CUDA_VISIBLE_DEVICES" >>{packrun.folder}/calls
        [ "$1" = -d ] || exit 0
        echo $CUDA_VISIBLE_DEVICES >$CUDA_MPS_PIPE_DIRECTORY/gpu; sleep 600 &
        """
    )
    control.chmod(0o755)
    packrun.env |= {"PATH": f"{packrun.folder}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "1"}


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_mps_server_is_private_and_always_removed(packrun, is_killed):
    pretend_mps(packrun)
    script = "echo $CUDA_MPS_PIPE_DIRECTORY $(cat $CUDA_MPS_PIPE_DIRECTORY/gpu) >s; mv s seen"
    entry = shell(script + "; sleep 600" * is_killed)
    with LiveRun(packrun, {"mps": True, "jobs": [entry]}) as run:
        run.wait_until((packrun.folder / "seen").exists)
        if not is_killed:
            run.await_status(0)
    await_ends(processes_of(packrun))
    folder, gpu = (packrun.folder / "seen").read_text().split()
    assert gpu == "1"
    assert not Path(folder).exists()
    assert (packrun.folder / "calls").read_text() == "-d 1\nquit 1\n"


def test_an_mps_server_that_fails_stops_the_run(packrun):
    pretend_mps(packrun)
    (packrun.folder / "nvidia-cuda-mps-control").write_text("#!/bin/sh\necho no pipes; exit 1\n")
    run = packrun.run({"mps": True, "jobs": [shell("true")]}, status=75)
    assert "exited with status 1: no pipes" in run.process.stderr
    assert run.job.state == "pending"


@pytest.mark.parametrize("ranks", [1, 2])
def test_jobs_on_several_gpus_have_them_to_themselves(packrun, ranks):
    pretend_gpus(packrun, "visible")
    packrun.env["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    script = f"""gpus=$(echo $CUDA_VISIBLE_DEVICES | tr , ' '); set -e
        for held in $gpus $MASTER_PORT; do mkdir held$held; done; sleep 0.1
        {log_line(seen="$(echo $gpus | wc -w)", first="${gpus%% *}")}
        for held in $gpus $MASTER_PORT; do rmdir held$held; done"""
    entry = shell(script, sweep={"grid": {"gpus": [1, 3, 2, 4], "seed": [0, 1]}})
    jobs = packrun.run([entry], launcher=mpirun(ranks) if ranks > 1 else ()).jobs
    assert list(jobs.seen) == list(jobs.gpus)
    assert set(jobs["first"]) <= {4, 5, 6, 7}
    said = packrun.run([shell("true", gpus=5)], output="five", status=2).process.stderr
    assert "asks for `gpus: 5`, but no rank sees more than 4" in said


def test_two_processes_over_gloo_match_one_on_slurms_gpus(packrun, slurm):
    pretend_gpus(packrun, "visible")
    packrun.env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = copy_example("several-gpus", packrun.folder) / "ddp.py"
    # torchrun itself is not on PATH in every installation.
    command = [sys.executable, "-m", "torch.distributed.run", str(script)]
    entry = {"command": command, "env": {"GLOO_SOCKET_IFNAME": "lo"}}
    job = User(packrun, slurm).start([entry | {"sweep": {"grid": {"gpus": [1, 2]}}}])
    job.await_end("COMPLETED")
    run = Run(packrun.folder / "out", None)
    one, two = (rows for _, rows in run.table("history").groupby("processes"))
    assert list(run.jobs.processes) == [1, 2]
    assert list(two.val_loss) == pytest.approx(list(one.val_loss), rel=1e-5)
    assert one.val_loss.nunique() == 3


def test_a_command_that_saves_on_slurms_warning_is_requeued(packrun, slurm):
    script = """[ ! -e "$1/saved" ] || exit 0
        trap 'touch "$1/saved"; exit' TERM; sleep 600 & touch ready; wait"""
    user = User(packrun, slurm)
    job = user.start([shell(script, "{dir}", device="cpu")])
    job.wait_until((packrun.folder / "ready").exists)
    user("scancel", "--batch", "--signal=USR1", job.number)
    job.await_end("COMPLETED")
    assert "Round 2" in job.said
    assert Run(packrun.folder / "out", None).job.attempts == 1


def test_a_plan_gives_each_job_its_gpus(packrun):
    pretend_nvml(packrun, 1)
    manifest = packrun.manifest([shell("true", gpus=2, timeout=100, sweep=seeds(4))])
    plan = json.loads(packrun("plan", manifest, "--devices", 5, "--json").stdout)
    assert 200 <= plan["makespan_seconds"] < 230


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize("mps", [False, True])
def test_a_real_script_is_measured_and_packed(packrun_gpu, mps):
    script = SOURCE_DIR / "benchmarks" / "own_script.py"
    options = ["--steps=6000", "--width=256", "--batch=64", "--seed={seed}"]
    entry = {"name": "fit", "command": [sys.executable, str(script), *options], "sweep": seeds(3)}
    run = packrun_gpu.run({"mps": mps, "jobs": [entry]})
    assert most_together(run) > 1, run.table("decisions").to_string()
    assert (run.jobs.train_loss < 0.1).all()
    await_ends(processes_of(packrun_gpu))
