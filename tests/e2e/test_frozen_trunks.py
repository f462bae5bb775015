"""A frozen trunk's features are computed once, and its weights are on a GPU once."""

import copy
import re
import signal

import pytest
import torch
from live_run import LiveRun, lengthened
from packrun_export import export
from python_reference import assert_same_weights, plain_loop, row_of, with_user_code
from pytorch_reference import CLASSES, Data
from torch import nn
from torch.nn import functional

GPUS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
PYTHON = {
    "dataset": {"python": "trunks:images"},
    "epochs": 17,
    "batch_size": 8,
    "shuffle": False,
    "optimizer": {"lr": 0.01},
    "save": {"weights": "last"},
}
# Whether features are kept. Where a trunk ends early, that depends on how much is left of it.
CAPTURED_QUIRKS = {
    "": True,
    "hook": True,
    "batch_size": True,
    "backward_write": True,
    "neighbour": False,
    "row": False,
    "pointer": False,
    "centre": None,
    "norm_trains": None,
    "teacher": None,
}
LATE_QUIRKS = ["late_turn", "late_write", "late_list", "late_in_place"]


def probe(quirk=""):
    return PYTHON | {"name": quirk or "plain", "model": {"python": "trunks:Probe", "quirk": quirk}}


def python_on(build_dir, folder, device):
    packrun = with_user_code(build_dir, folder, device)
    packrun.env["NVIDIA_TF32_OVERRIDE"] = "0"
    return packrun


def assert_as_in_pytorch(run, job):
    row = row_of(run, job["name"])
    losses, model = plain_loop(job)
    assert {key: row[key] for key in losses} == pytest.approx(losses, abs=1e-4), job["name"]
    assert_same_weights(run, row, model, 1e-3)


def bits(run, name):
    row = row_of(run, name)
    weights = {key: each.numpy().tobytes() for key, each in run.weights(row.id).items()}
    return row.train_loss, weights


def small_network():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Conv2d(4, 6, 3)),
        *(nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, CLASSES)),
    )
    model(torch.randn(8, 3, 6, 6))
    return model


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_head_on_kept_features_trains_as_in_pytorch(packrun_everywhere):
    packrun = packrun_everywhere
    data, model = Data(packrun.folder / "images", (3, 6, 6)), small_network()
    torch.jit.script(model).save(packrun.folder / "scripted.pt")
    base = {
        "dataset": data.entry,
        "model": export(model, data.example, packrun.folder / "small.pt2"),
        "trainable": ["7.*"],
        "epochs": 12,
        "batch_size": 5,
        "shuffle": False,
        "optimizer": {"name": "sgd", "lr": 0.5},
        "save": {"weights": "last"},
    }
    jobs = {
        "exported": {},
        "scripted": {"model": {"plugin": "torchscript", "path": "scripted.pt"}},
        "bf16": {"precision": "bf16"},
        "never": {"fuse": "never"},
        "brief": {"epochs": 2},
        "flipped": {"augment": {"flip": True}},
        "mixed": {"augment": {"mixup": 0.2}},
    }
    packrun.env["NVIDIA_TF32_OVERRIDE"] = "0"
    run = packrun.run([base | job | {"name": name} for name, job in jobs.items()])
    assert set(run.jobs.name[run.jobs.fused]) == {"exported", "scripted", "bf16"}
    assert not run.table("decisions").reason.str.contains("eagerly").any()

    tuned = copy.deepcopy(model).eval()
    optimizer = torch.optim.SGD(tuned[7].parameters(), 0.5)
    for x, y in list(zip(data.x["train"].split(5), data.y["train"].split(5), strict=True)) * 12:
        optimizer.zero_grad()
        functional.cross_entropy(tuned(x), y).backward()
        optimizer.step()
    for name, tolerance in {"exported": 1e-5, "scripted": 1e-5, "bf16": 0.05}.items():
        assert_same_weights(run, row_of(run, name), tuned, tolerance)


SHUFFLED = {
    "name": "shuffled",
    "model": {"plugin": "mlp", "hidden": [16, 16]},
    "dataset": {"plugin": "synthetic", "train": 50, "val": 20, "shape": [6], "classes": 3},
    "trainable": ["layers.2.*"],
    "untrained": True,
    "batch_size": 8,
    "epochs": 12,
    "ema": 0.9,
    "save": {"weights": "best"},
}


def test_kept_features_follow_the_order_the_data_and_the_weights_of_each_job(packrun_everywhere):
    packrun = packrun_everywhere
    folded = {"plugin": "synthetic", "train": 60, "shape": [6], "classes": 3, "folds": 3}
    images = {"plugin": "synthetic", "train": 24, "val": 8, "shape": [1, 8, 8], "classes": 3}
    convnet = {
        "model": {"plugin": "convnet", "channels": [4], "hidden": []},
        "trainable": ["layers.*"],
    }
    jobs = [
        SHUFFLED | {"name": "other-weights", "seed": 1},
        SHUFFLED | {"name": "other-rate", "optimizer": {"lr": 0.01}},
        SHUFFLED | {"name": "dropped", "drop_last": True},
        SHUFFLED | {"name": "folded", "dataset": folded | {"fold": 1}},
        SHUFFLED | {"name": "stages", "dataset": images, **convnet},
        SHUFFLED,
    ]
    packed = packrun.run(jobs)
    plain = packrun.run([job | {"fuse": "never"} for job in jobs], output="plain")
    assert packed.jobs.fused.all()
    for job in jobs:
        row, wanted = row_of(packed, job["name"]), row_of(plain, job["name"])
        assert row.val_loss == pytest.approx(wanted.val_loss, rel=1e-5)
        torch.testing.assert_close(packed.weights(row.id), plain.weights(row.id))

    packrun.env["PACKRUN_RESIDENT_MB"] = "0"
    streamed_alone = packrun.run([SHUFFLED], output="alone")
    assert streamed_alone.job.fused
    assert bits(streamed_alone, "shuffled") == bits(packed, "shuffled")


def assert_resumes_to_the_bit(packrun, job, length, method):
    job = job | {"name": "job", "checkpoint_every": "20ms"}
    (job,), whole = lengthened(packrun, [job], "whole", length)
    with LiveRun(packrun, [job]) as run:
        run.wait_until(lambda: run.checkpoints)
        run.process.send_signal(signal.SIGTERM)
        run.await_status(75)
    assert method in run.checkpoints[0].read_bytes()
    resumed = packrun.run([job])
    assert not resumed.table("decisions").action.isin(["restart", "requeue"]).any()
    assert bits(resumed, "job") == bits(whole, "job")


def test_a_job_with_kept_features_resumes_to_the_bit(packrun_everywhere):
    job = SHUFFLED | {"epochs": 400}
    assert_resumes_to_the_bit(packrun_everywhere, job, "epochs", b"with kept features")


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_python_model_gets_its_true_values_whatever_it_does(build_dir, tmp_path, device):
    packrun = python_on(build_dir, tmp_path, device)
    is_kept = CAPTURED_QUIRKS | dict.fromkeys(LATE_QUIRKS, True)
    if device == "emulated":  # which is slow, and starts a worker for each job that is not captured
        is_kept = {quirk: is_kept[quirk] for quirk in ("", "hook", "backward_write")}
    jobs = [(probe(quirk), kept) for quirk, kept in is_kept.items()]
    for batch_first in (True, False)[: packrun.size(2, 0)]:
        reader = {
            "name": f"reader-{batch_first}",
            "model": {"python": "trunks:Reader", "batch_first": batch_first},
            "dataset": {"python": "trunks:sentences"},
        }
        jobs.append((PYTHON | reader, True))
    if device == "cpu":  # where the masks are PyTorch's own
        jobs.append((probe("dropout"), True))
    # These two find that the trunk is not run.
    spies = [probe("late_count"), probe("late_pointer")] if device != "emulated" else []
    run = packrun.run([job for job, _ in jobs] + spies, status=1 if spies else 0)
    for job, kept in jobs:
        assert_as_in_pytorch(run, job)
        assert kept in (None, row_of(run, job["name"]).fused), job["name"]
    if spies:
        assert bits(run, "late_count") == bits(run, "plain")
        assert "set `fuse: never`" in run.jobs.set_index("name").error["late_pointer"]


@pytest.mark.parametrize("device", GPUS)
def test_jobs_share_one_copy_of_the_frozen_weights_that_none_writes(build_dir, tmp_path, device):
    packrun = python_on(build_dir, tmp_path, device)
    base = PYTHON | {"epochs": 2, "model": {"python": "trunks:Adapted"}}
    jobs = [
        base | {"name": "writer", "model": {"python": "trunks:Adapted", "writes": True}},
        base | {"name": "other-weights", "seed": 1},
        *(base | {"name": f"reader-{size}", "batch_size": size} for size in (7, 8)),
    ]
    # It outlasts the others, so that they all find its copy.
    keeper = base | {"name": "keeper", "epochs": 10**6}
    with LiveRun(packrun, [keeper, *jobs]) as run:
        run.wait_until(lambda: len(run.reported) == len(jobs))
        run.process.send_signal(signal.SIGTERM)
        run.await_status(75)
    log = "".join(file.read_text() for file in run.directory.glob("logs/*.log"))
    last_places = dict(re.findall(r"(\w+)\| base at (\d+)", log))
    places = {row["name"]: last_places[row.id] for _, row in run.jobs.iterrows()}
    assert places["keeper"] == places["reader-7"] == places["reader-8"]
    assert places["keeper"] not in (places["writer"], places["other-weights"])
    for job in jobs:
        assert_as_in_pytorch(run, job)


def test_shared_weights_change_no_bit(packrun_any_gpu):
    packrun = packrun_any_gpu
    job = SHUFFLED | {
        "model": {"plugin": "mlp", "hidden": [512, 512]},
        "trainable": ["layers.[02].*"],
        "epochs": 3,
        "sweep": {"grid": {"optimizer.lr": [0.001, 0.1]}},
    }
    packrun.env["PACKRUN_OVERLAP"] = "1"
    shared, own = (packrun.run([job | {"fuse": fuse}], output=fuse) for fuse in ("auto", "never"))
    assert not shared.jobs.fused.any()
    assert list(shared.jobs.val_loss) == list(own.jobs.val_loss)
    for job_id in shared.jobs.id:
        torch.testing.assert_close(shared.weights(job_id), own.weights(job_id), rtol=0, atol=0)


# A trunk of over a megabyte, whose features of one batch take 16 KiB.
CROPPED = {
    "model": {"plugin": "mlp", "hidden": [512, 512]},
    "dataset": {"plugin": "synthetic", "train": 43, "val": 8, "shape": [1, 4, 4], "classes": 3},
    "trainable": ["layers.2.*"],
    "untrained": True,
    "augment": {"crop_padding": 1, "flip": True},
    "batch_size": 8,
    "steps": 45,
    "validate_every": 1,
    "save": {"weights": "last"},
}
CROPPED_IN_PYTHON = PYTHON | {"augment": {"crop_padding": 1}, "epochs": 11}


def batches_from_others(packrun, run, name):
    log = packrun("logs", run.directory, row_of(run, name).id).stdout
    return int(re.findall(r"other jobs had run its trunk on (\d+) of", log)[-1])


def test_jobs_with_the_same_batches_share_their_trunks_passes(packrun_everywhere):
    packrun = packrun_everywhere
    packrun.env["PACKRUN_CORES"] = "1"  # so that the CPU has one worker
    plain = CROPPED | {"validate_every": 100}
    variants = {
        "first": {},
        "other-rate": {"optimizer": {"lr": 0.01}},
        "longer": {"steps": 50},
        "other-crops": {"augment": {"crop_padding": 2, "flip": True}},
        "in-order": {"shuffle": False},
        "dropped": {"drop_last": True},
        "mixed": {"augment": CROPPED["augment"] | {"mixup": 0.4}},
        "other-seed": {"seed": 1},
        "validating": {"validate_every": 1},
    }
    jobs = [plain | keys | {"name": name} for name, keys in variants.items()]
    shared = packrun.run(jobs)
    own = packrun.run([job | {"fuse": "never"} for job in jobs], output="own")
    assert shared.jobs.fused.all()
    for job in jobs:
        row, wanted = row_of(shared, job["name"]), row_of(own, job["name"])
        assert row.val_loss == pytest.approx(wanted.val_loss, rel=1e-5), job["name"]
        torch.testing.assert_close(shared.weights(row.id), own.weights(row.id))
    taken = {name: batches_from_others(packrun, shared, name) for name in variants}
    assert taken["first"] + taken["other-rate"] + taken["longer"] >= 45
    assert not any(
        taken[name] for name in ("other-crops", "in-order", "dropped", "mixed", "other-seed")
    )

    alone = packrun.run([jobs[1]], output="alone")
    assert batches_from_others(packrun, alone, "other-rate") == 0
    assert bits(alone, "other-rate") == bits(shared, "other-rate")


def test_a_ring_that_jobs_overwrite_for_each_other_changes_no_bit(packrun_any_gpu):
    packrun = packrun_any_gpu
    job = CROPPED | {"steps": packrun.size(3000, 1000), "validate_every": 10**6}
    jobs = [job | {"name": f"job-{at}", "optimizer": {"lr": 0.001 * at}} for at in (1, 2, 3)]
    jobs[2] |= {"accumulate": 2, "steps": job["steps"] // 2}
    in_turn = packrun.run(jobs, "--policy=exclusive", output="in-turn")
    packrun.env["PACKRUN_RESIDENT_MB"] = "0"  # the data streams, and the ring has 32 batches
    packed = packrun.run(jobs, "--policy=fixed:3")
    assert packed.jobs.max_co_runners.max() == 2
    for each in jobs:
        assert bits(packed, each["name"]) == bits(in_turn, each["name"])


def test_a_job_with_shared_passes_resumes_to_the_bit(packrun_everywhere):
    job = CROPPED | {"steps": 1000, "validate_every": 100}
    assert_resumes_to_the_bit(packrun_everywhere, job, "steps", b"with shared passes, folded")


def test_a_recurrent_trunks_features_are_kept_in_the_jobs_precision(build_dir, tmp_path):
    job = PYTHON | {
        "model": {"python": "trunks:Recurrent"},
        "dataset": {"python": "trunks:sentences"},
        "precision": "bf16",
        "sweep": {"grid": {"model.cell": ["RNN", "GRU", "LSTM"]}},
    }
    packrun = python_on(build_dir, tmp_path, "cpu")
    kept, own = (packrun.run([job | {"fuse": fuse}], output=fuse) for fuse in ("auto", "never"))
    assert kept.jobs.fused.all()
    assert list(kept.jobs.val_loss) == pytest.approx(list(own.jobs.val_loss), rel=1e-6)


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_python_model_shares_passes_in_bf16(build_dir, tmp_path, device):
    packrun = python_on(build_dir, tmp_path, device)
    job = CROPPED_IN_PYTHON | {
        "model": {"python": "trunks:Wide"},
        "precision": "bf16",
        "optimizer": "sgd",  # Adam would make a whole step of a gradient that is only rounding
        "sweep": {"grid": {"optimizer.lr": [0.001, 0.01]}},
    }
    shared, own = (packrun.run([job | {"fuse": fuse}], output=fuse) for fuse in ("auto", "never"))
    assert shared.jobs.fused.all()
    assert shared.jobs.captured.all() == (device != "cpu")
    assert list(shared.jobs.val_loss) == pytest.approx(list(own.jobs.val_loss), rel=1e-3)
    for job_id in shared.jobs.id:
        torch.testing.assert_close(shared.weights(job_id), own.weights(job_id), rtol=0, atol=1e-3)


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_shared_trunk_has_its_batch_norms_folded(build_dir, tmp_path, device):
    packrun = python_on(build_dir, tmp_path, device)
    job = CROPPED_IN_PYTHON | {
        "model": {"python": "trunks:Residual"},
        "optimizer": {"name": "sgd", "lr": 1},
    }
    tolerances = {"fp32": 1e-6, "bf16": 2e-3}
    jobs = [job | {"name": name, "precision": name} for name in tolerances]
    folded, own = (packrun.run(jobs, f"fuse={fuse}", output=fuse) for fuse in ("auto", "never"))
    for row in folded.jobs.itertuples():
        assert "folded into convolutions: 6\n" in packrun("logs", "auto", row.id).stdout
        torch.testing.assert_close(
            folded.weights(row.id), own.weights(row.id), rtol=0, atol=tolerances[row.name]
        )


def test_a_trunk_with_one_stride_for_both_axes_is_folded(packrun_anywhere):
    job = CROPPED | {"model": "resnet", "trainable": ["fc.*"], "validate_every": 100}
    run = packrun_anywhere.run([job], "dataset.shape=[3, 8, 8]")
    log = packrun_anywhere("logs", run.directory, run.jobs.id[0]).stdout
    assert "folded into convolutions: 20\n" in log
