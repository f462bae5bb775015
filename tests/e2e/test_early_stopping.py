"""`patience` and ASHA, with real training."""

import signal

import torch
from harness import mpirun
from live_run import LiveRun

DATA = {"plugin": "synthetic", "train": 64, "val": 64, "test": 32, "shape": [16]}
JOB = {"model": {"plugin": "mlp", "hidden": [16]}, "dataset": DATA, "batch_size": 16}
OVERFITTING = JOB | {"optimizer": {"lr": 0.05}, "epochs": 200, "save": {"weights": "last"}}


def search(samples, **keys):
    """Within these bounds a higher rate is better at every epoch."""
    return [
        JOB
        | {
            "name": "search",
            "optimizer": "sgd",
            "epochs": 27,
            "early_stop": "asha",
            "sweep": {"random": {"samples": samples, "optimizer.lr": {"uniform": [0.001, 0.05]}}},
        }
        | keys
    ]


def culls(run):
    decisions = run.table("decisions")
    return decisions[decisions.action == "cull"]


def check_against_full_search(packrun, run, samples, share):
    full = packrun.run(search(samples), "early_stop=none", output="full")
    jobs, all_jobs = run.jobs, full.jobs
    assert set(jobs.state) == {"done", "stopped"}
    assert jobs.val_loss.min() == all_jobs.val_loss.min()
    assert jobs.steps_done.sum() <= share * all_jobs.steps_done.sum()
    assert sorted(culls(run).job) == sorted(jobs.id[jobs.state == "stopped"])
    assert jobs.test_loss.notna().all()
    losses = full.table("history").set_index(["job", "step"]).val_loss
    assert list(jobs.val_loss) == list(losses[zip(all_jobs.id, jobs.steps_done, strict=True)])


def test_patience_ends_a_job_as_if_it_had_been_given_those_steps(packrun_anywhere):
    stop = {"method": "patience", "patience": 3}
    run = packrun_anywhere.run([OVERFITTING | {"early_stop": stop, "validate_every": "6 steps"}])
    assert run.job.state == "stopped"
    history = run.table("history").dropna(subset="val_loss")
    assert history.val_loss.argmin() == len(history) - 4
    assert history.step.iloc[-1] == run.job.steps_done

    steps = f"steps={run.job.steps_done}"
    exact = packrun_anywhere.run([OVERFITTING], steps, output="exact")
    torch.testing.assert_close(run.weights(), exact.weights(), rtol=0, atol=0)
    assert run.job.test_loss == exact.job.test_loss


def test_asha_finds_the_best_job_in_a_third_of_the_steps(packrun_anywhere):
    # On a GPU, all start together.
    run = packrun_anywhere.run(search(64), "--policy", "fixed:64")
    check_against_full_search(packrun_anywhere, run, 64, share=1 / 3)
    said = packrun_anywhere("explain", run.directory, culls(run).job.iloc[0]).stdout
    assert "ASHA stopped it" in " ".join(said.split())


def test_asha_compares_across_ranks_and_ignores_jobs_that_diverge(packrun):
    rates = [1e38, 0.05, 1e37, 0.04, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001]
    entries = search(0, sweep={"grid": {"optimizer.lr": rates}})
    jobs = packrun.run(entries, launcher=mpirun(2)).jobs
    assert list(jobs.state[:3]) == ["diverged", "done", "diverged"]
    assert list(jobs.state[-3:]) == ["stopped"] * 3


def test_stops_stand_through_more_samples_and_a_second_run_for_weights(packrun):
    first = packrun.run(search(12)).jobs
    assert "stopped" in set(first.state)
    run = packrun.run(search(16, save={"weights": "last"}))
    assert "running 16 jobs" in run.process.stderr
    kept = ["id", "state", "steps_done", "val_loss"]
    assert run.jobs[kept][:12].equals(first[kept])
    assert len(list(run.directory.glob("weights/*"))) == 16


def test_a_killed_search_goes_on_with_what_it_had_decided(packrun):
    # The endless job keeps the run alive until it is killed, and is then left out.
    endless = JOB | {"after": "search", "steps": 10**9, "validate_every": "1e9 steps"}
    with LiveRun(packrun, [*search(20), endless]) as killed:
        journal = killed.directory / "journal"
        killed.wait_until(lambda: journal.exists() and journal.read_text().count('"cull"') >= 3)
        killed.process.send_signal(signal.SIGKILL)
    check_against_full_search(packrun, packrun.run(search(20)), 20, share=2 / 3)


def test_validation_refuses_what_could_never_be_judged(packrun):
    no_val = JOB | {"dataset": DATA | {"val": 0}, "early_stop": "asha"}
    typo = JOB | {"epochs": 3, "early_stop": {"method": "asha", "metric": "val_f1"}}
    said = packrun.refusal([no_val, typo, JOB | {"name": "short", "early_stop": "asha"}])
    assert "a `val` split or a `val_fraction`" in said
    assert "no metric `val_f1`" in said
    assert "val_accuracy" in said
    assert "ASHA cannot stop jobs of `short`" in said
