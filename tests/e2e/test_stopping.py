"""A job can be stopped and resumed in another worker, and that changes no result."""

import shutil

import numpy as np
import pytest
import torch
from harness import SOURCE_DIR
from safetensors.torch import load_file, save_file
from worker_console import Worker, history_of, of_type

IMAGES = {"plugin": "synthetic", "train": 203, "val": 150, "test": 90, "shape": [1, 8, 8]}
ENDLESS = {
    "model": {"plugin": "mlp", "hidden": [8]},
    "dataset": {"plugin": "synthetic", "train": 100000, "shape": [4]},
    "batch_size": 1,
    "steps": 10**9,
}
# The job whose checkpoint is kept as a sample of version 1.
SMALL = {
    "model": {"plugin": "mlp", "hidden": [4], "dropout": 0.1},
    "fuse": "never",
    "dataset": {"plugin": "synthetic", "train": 1000, "val": 8, "shape": [3], "classes": 2},
    "batch_size": 1,
    "epochs": 4,
    "save": {"weights": "best"},
}
SAMPLE = SOURCE_DIR / "tests" / "compatibility" / "checkpoint_v1.safetensors"


def varied_jobs(device):
    """Each is long enough to be caught part of the way."""
    length = {"emulated": 1, "cpu": 4, "cuda": 40}[device]
    scored = 1201 if device == "emulated" else 12001
    saves = {"weights": "best", "predictions": True}
    trained = {"dataset": IMAGES, "batch_size": 16, "save": saves, "validate_every": "5 steps"}
    trained["metrics"] = ["f1_macro", "auroc", "top5"]
    return [
        trained
        | {
            "model": {"plugin": "convnet", "channels": [4], "kernel": 3, "dropout": 0.3},
            "augment": {"crop_padding": 1, "flip": True},
            "schedule": {"name": "cosine", "warmup_steps": 10},
            "early_stop": {"metric": "val_f1_macro"},
            "epochs": 5 * length,
        },
        trained
        | {
            "model": {"plugin": "counting_norm"},
            "optimizer": {"name": "sgd", "lr": 0.01, "momentum": 0.9},
            "save": {"weights": "last"},
            "epochs": 15 * length // 2,
        },
        {
            "task": "eval",
            "untrained": True,
            "model": {"plugin": "mlp", "hidden": [8]},
            "dataset": {"plugin": "synthetic", "test": scored, "shape": [4]},
            "batch_size": 2,
            "metrics": ["auroc", "top5"],
            "save": {"predictions": True},
        },
    ]


def check_same_result(worker, index, messages, run):
    """The messages of a job's last attempt, and its files, are those of the plain run."""
    job_id = worker.jobs[index]["id"]
    outcome = messages[-1]["outcome"]
    row = run.jobs.set_index("id").loc[job_id]
    assert outcome["error"] == ""
    assert outcome["metrics"] == row.filter(regex="^(train|val|test)_").dropna().to_dict()

    table = run.table("history")
    expected = [row.dropna().to_dict() for _, row in table[table.job == job_id].iterrows()]
    assert expected == [
        {"job": job_id, "epoch": point["epoch"], "step": point["step"]} | point["metrics"]
        for point in history_of(messages)
    ]
    for folder in ("weights", "predictions"):
        driven = worker.file(folder, index)
        plain = run.directory / folder / driven.name
        assert driven.exists() == plain.exists()
        assert not plain.exists() or driven.read_bytes() == plain.read_bytes()


def first_steps_done(messages):
    return of_type(messages, "progress")[0]["steps_done"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_job_that_is_stopped_again_and_again_gives_the_same_bits(packrun_everywhere, streams):
    jobs = varied_jobs(packrun_everywhere.device)
    plain = packrun_everywhere.run(jobs)
    if streams:
        packrun_everywhere.env["PACKRUN_RESIDENT_MB"] = "0"
    attempts = [[] for _ in jobs]
    for shares in ((0.02, 0.1, 0.17, 0.25), (0.33, 0.41, 0.5, 0.7, 1, None)):
        with Worker(packrun_everywhere, jobs) as worker:
            for index, (job, earlier) in enumerate(zip(worker.jobs, attempts, strict=True)):
                steps = job["training_steps"] or job["scoring_batches"]
                for share in shares:
                    if not earlier or earlier[-1][-1]["type"] == "stopped":
                        stop_at = share and share * steps
                        earlier.append(worker.attempt(index, stop_at, resumes=bool(earlier)))
        assert "cannot be used" not in worker.log

    for index, (*stopped, last) in enumerate(attempts):
        assert 0 < stopped[0][-1]["fraction"] < 1
        assert all(messages[-1]["has_state"] for messages in stopped)
        assert first_steps_done(stopped[1]) > 0
        check_same_result(worker, index, last, plain)


def test_a_checkpoint_that_cannot_be_used_means_starting_again(packrun):
    jobs = [SMALL, SMALL | {"seed": 1}]
    plain = packrun.run(jobs)

    def rewritten(file, change):
        tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
        change(tensors)
        save_file(tensors, file)

    with Worker(packrun, jobs) as worker:
        file, other = (worker.file("checkpoints", index) for index in (0, 1))
        for index in (0, 1):
            assert worker.attempt(index, 500)[-1]["has_state"]
        whole = file.read_bytes()
        damages = [
            file.unlink,
            lambda: file.write_bytes(whole[: len(whole) // 2]),
            lambda: rewritten(file, lambda tensors: tensors["model.0"].add_(1)),
            lambda: rewritten(file, lambda tensors: tensors.pop("optimizer")),
            lambda: rewritten(file, lambda tensors: tensors.update(version=torch.tensor(2))),
            lambda: shutil.copy(other, file),
        ]
        for damage in damages:
            file.write_bytes(whole)
            damage()
            check_same_result(worker, 0, worker.attempt(0, resumes=True), plain)
    assert worker.log.count("starts from its first step") == len(damages)
    for cause in ("its checksum is wrong", "it is of version 2", "it is of the job"):
        assert cause in worker.log


def test_a_checkpoint_of_a_model_or_data_that_has_changed_is_not_used(packrun):
    def job_on(samples, width):
        np.save(packrun.folder / "x.npy", np.ones((samples, width)))
        np.save(packrun.folder / "y.npy", np.arange(samples) % 2)
        return [ENDLESS | {"dataset": {"plugin": "npy", "train": {"x": "x.npy", "y": "y.npy"}}}]

    for samples, width in ((5000, 3), (5000, 4), (4000, 4)):
        with Worker(packrun, job_on(samples, width)) as worker:
            assert worker.attempt(0, 10, resumes=True)[-1]["has_state"]
        if (samples, width) == (5000, 4):
            assert "`model.0` does not fit" in worker.log
    assert "data has another size" in worker.log


def test_a_gpu_goes_on_from_a_checkpoint_of_the_cpu(packrun_any_gpu):
    plain = packrun_any_gpu.run([SMALL])
    for mode in ("lanes", "eager"):
        with Worker(packrun_any_gpu, [SMALL], mode) as worker:
            worker.file("checkpoints", 0).parent.mkdir(exist_ok=True)
            shutil.copy(SAMPLE, worker.file("checkpoints", 0))
            messages = worker.attempt(0, resumes=True)
        assert "its checkpoint was made on cpu" in worker.log
        assert first_steps_done(messages) > 1000
        # It draws other dropout masks.
        loss = messages[-1]["outcome"]["metrics"]["train_loss"]
        assert loss == pytest.approx(plain.job.train_loss, rel=0.25)


@pytest.mark.parametrize(("fuse", "tolerance"), [("never", 1e-3), ("auto", 0.25)])
def test_a_checkpoint_of_version_1_is_still_read(packrun, fuse, tolerance):
    plain = packrun.run([SMALL])
    with Worker(packrun, [SMALL | {"fuse": fuse}]) as worker:
        worker.file("checkpoints", 0).parent.mkdir()
        shutil.copy(SAMPLE, worker.file("checkpoints", 0))
        messages = worker.attempt(0, resumes=True)
    assert "cannot be used" not in worker.log
    assert first_steps_done(messages) > 1000
    losses = [point["metrics"]["train_loss"] for point in history_of(messages)]
    assert ("continues fused" in worker.log) == (fuse == "auto")
    # Another CPU rounds differently, and fused steps draw other masks.
    assert losses == pytest.approx(list(plain.table("history").train_loss), rel=tolerance)


def test_a_job_can_be_dropped_at_any_stage(packrun_everywhere):
    jobs = [ENDLESS, SMALL]
    with Worker(packrun_everywhere, jobs) as worker:
        for keeps_state in (False, True):
            worker.send("start", 0)
            worker.send("stop", 0, keeps_state=keeps_state)
            while (answer := worker.receive())["type"] == "progress":
                pass
            assert answer["type"] == "stopped"
            assert keeps_state or not answer["has_state"]

        assert worker.attempt(0, 50)[-1]["has_state"]
        assert not worker.attempt(0, 100, keeps_state=False, resumes=True)[-1]["has_state"]

        worker.send("stop", 0)
        worker.send("start", 1)
        while (answer := worker.receive())["type"] != "ended":
            assert answer["index"] == 1


def test_a_job_that_cannot_be_saved_goes_on(packrun_anywhere):
    jobs = [SMALL | {"model": {"plugin": "mischief", "does": "skip"}}, SMALL]
    plain = packrun_anywhere.run(jobs)
    mode = "cpu" if packrun_anywhere.device == "cpu" else "eager"
    with Worker(packrun_anywhere, jobs, mode) as worker:
        (worker.directory / "checkpoints").write_text("in the way of the folder")
        causes = ["declares", "cannot be saved"]
        for index, cause in enumerate(causes):
            messages = worker.attempt(index, 10)
            (refusal,) = of_type(messages, "refused")
            assert cause in refusal["reason"]
            check_same_result(worker, index, messages, plain)
