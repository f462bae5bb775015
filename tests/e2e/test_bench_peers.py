"""The benchmark's peers do the work that packrun does, and do it right."""

import gc
import json
import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import SOURCE_DIR
from torch.nn import functional

sys.path.append(str(SOURCE_DIR / "benchmarks"))

import peer
from contenders import Trial, Unavailable
from manifests import EvalSet, Job, Kind, Model, read_jobs
from networks import build, initialise
from workloads import WORKLOADS

# vmap warns when it has to loop over the copies, which no expert would leave so.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")
anywhere = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])

# Each has a short batch or a short last epoch, and the first has several stretches in an epoch.
MLP = Kind(Model("mlp", (16,), "tanh"), 4, 60, (12,), 171, "sgd", 0.9)
LENET = Kind(Model("convnet"), 8, 5, (1, 28, 28), 20, "adam")
RESNET = Kind(Model("resnet"), 4, 3, (3, 16, 16), 8, "sgd", 0.9)


@pytest.fixture
def arithmetic():
    """The peers' settings, but without TF32, whose rounding would hide small faults."""
    gc.collect()  # a graph of the last test that is destroyed during a capture breaks it
    threads = torch.get_num_threads()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        peer.use_packruns_arithmetic(threads=1)
        yield
    torch.set_num_threads(threads)
    torch.set_deterministic_debug_mode("default")
    torch.autograd.set_multithreading_enabled(True)


def train_plainly(job, trainer, orders):
    """Returns the first and the last weights."""
    kind = job.kind
    network = build(kind.model, kind.shape, trainer.device)
    torch.manual_seed(job.seed)
    initialise(network)
    first = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    if kind.optimizer == "sgd":
        optimizer = torch.optim.SGD(network.parameters(), job.lr, kind.momentum)
    else:
        optimizer = torch.optim.Adam(network.parameters(), job.lr)
    for batch in [batch for order in orders for batch in order.split(kind.batch_size)][
        : kind.steps
    ]:
        optimizer.zero_grad()
        functional.cross_entropy(network(trainer.x[batch]), trainer.y[batch]).backward()
        optimizer.step()
    return first, network.state_dict()


@anywhere
@pytest.mark.parametrize(
    ("kind", "copies", "graphs"),
    [
        *((kind, 1, graphs) for kind in (MLP, LENET) for graphs in (False, True)),
        *((kind, 3, True) for kind in (MLP, LENET)),
        (RESNET, 1, True),
    ],
    ids=lambda value: value.model.plugin if isinstance(value, Kind) else None,
)
def test_a_peer_trains_as_plain_pytorch_does(arithmetic, device, kind, copies, graphs):
    jobs = tuple(Job(kind, seed, lr) for seed, lr in enumerate([1e-4, 1e-4, 3e-4][:copies]))
    trainer = peer.runner_for(jobs, peer.Method(device, graphs, math.inf))
    orders = []
    shuffle = trainer.shuffle
    trainer.shuffle = lambda: orders.append(shuffle()) or orders[-1]
    for _ in range(2):  # nothing of one job may be left in the next
        orders.clear()
        trainer.start(jobs)
        assert trainer.run(math.inf) == kind.steps

    columns = torch.stack(orders).view(len(orders), kind.samples, copies).unbind(2)
    every_order = [tuple(order.tolist()) for column in columns for order in column]
    assert len(set(every_order)) == len(every_order) > 1
    assert all(sorted(order) == list(range(kind.samples)) for order in every_order)
    for index, job in enumerate(jobs):
        first, expected = train_plainly(job, trainer, columns[index])
        if copies == 1:
            actual = trainer.network.state_dict()
        else:
            actual = {name: tensor[index] for name, tensor in trainer.stack.tensors.items()}
        for name, tensor in expected.items():
            error, change = ((tensor - each[name]).float().norm() for each in (actual, first))
            assert error < 0.02 * change, name
    assert list(trainer.scores()) == [job.name for job in jobs]


@anywhere
@pytest.mark.parametrize(
    ("plugin", "copies", "graphs"),
    [("convnet", 1, False), ("convnet", 1, True), ("convnet", 2, True), ("resnet", 1, True)],
)
def test_a_peer_scores_as_plain_pytorch_does(arithmetic, tmp_path, device, plugin, copies, graphs):
    torch.manual_seed(0)
    model, shape = Model(plugin, padding="none"), (3, 16, 16)
    x = torch.randint(256, (40, 3, 1, 1), dtype=torch.uint8).expand(-1, *shape)
    guesses = []
    for index in range(2):
        network = build(model, shape, "cpu").eval()
        # An untrained network would give every sample the same class.
        last = network.fc if plugin == "resnet" else network.layers[-1]
        last.bias.data -= network(x / 255).mean(0).detach()
        guesses.append(network(x / 255).argmax(1))
        torch.save(network.state_dict(), tmp_path / f"{index}.pt")
    np.save(tmp_path / "x.npy", x.numpy())
    np.save(tmp_path / "y.npy", guesses[0].numpy())
    kind = Kind(model, 16, 1, test_sets=(EvalSet("set", tmp_path / "x.npy", tmp_path / "y.npy"),))
    jobs = [Job(kind, weights=tmp_path / f"{index}.pt") for index in range(2)]
    units = [tuple(jobs)] if copies == 2 else [(job,) for job in jobs]

    scores = peer.work(units, peer.Method(device, graphs, math.inf)).scores
    agreement = int((guesses[0] == guesses[1]).sum()) / 40
    assert len(set(guesses[0].tolist())) > 2 and agreement < 0.5
    assert scores == pytest.approx({"0.pt set": 1, "1.pt set": agreement}, abs=0.03)


def test_the_networks_are_those_of_the_plugins(packrun):
    shape = (3, 20, 20)
    x = torch.randn(10, *shape)
    np.save(packrun.folder / "x.npy", x.numpy())
    np.save(packrun.folder / "y.npy", np.arange(10))
    models = [
        (MLP.model, {"hidden": [16], "activation": "tanh"}),
        (LENET.model, {}),
        (RESNET.model, {"depth": 18, "stem": "cifar"}),
    ]
    entries, expected = [], []
    for model, parameters in models:
        network = build(model, shape, "cpu").eval()
        torch.save(network.state_dict(), packrun.folder / f"{model.plugin}.pt")
        expected.append(network(x).detach())
        plugin = {"plugin": model.plugin, **parameters}
        entries.append({"model": plugin, "weights": f"{model.plugin}.pt"})
    dataset = {"plugin": "npy", "test": {"x": "x.npy", "y": "y.npy"}}
    defaults = {"task": "eval", "dataset": dataset, "save": {"predictions": True}}
    run = packrun.run({"defaults": defaults, "jobs": entries})
    for job, logits in zip(run.jobs.id, expected, strict=True):
        np.testing.assert_allclose(run.predictions(job), logits, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "jobs", "steps"),
    [
        ("tiny", 256, 256 * 20_000),
        ("lenet", 64, 64 * 3 * 938),
        ("saturated", 4, 4 * 200),
        ("mixed", 54, 32 * 4000 + 16 * 938 + 4 * 500 + 100 + 200),
        ("lone", 1, 40_000),
        ("cpu", 16, 16 * 20_000),
    ],
)
def test_the_peers_read_every_job(name, jobs, steps):
    read = read_jobs(WORKLOADS[name].manifest)
    assert (len({job.name for job in read}), peer.steps_of(read)) == (jobs, steps)


def test_the_peers_refuse_a_key_that_they_would_ignore(tmp_path):
    manifest = tmp_path / "lone.yaml"
    manifest.write_text(WORKLOADS["lone"].manifest.read_text() + "    precision: bf16\n")
    with pytest.raises(ValueError, match="do not know precision"):
        read_jobs(manifest)


def test_left_out_steps_are_added_at_the_measured_rate():
    tallies = [peer.Tally(100, 2, waited_seconds=1), peer.Tally(300, 2)]
    assert peer.Stage(tallies, 2, whole_steps=4000).seconds_to_add == 18 - 0.5


def small_sweep(folder, device, **settings):
    entry = {
        "model": {"plugin": "mlp", "hidden": [32]},
        "dataset": {"plugin": "synthetic", "train": 500, "shape": [16]},
        "optimizer": {"name": "sgd", "lr": 0.02, "momentum": 0.9},
        "batch_size": 25,
        "steps": 200,
        "sweep": {"grid": {"seed": {"range": [0, 4]}}},
    }
    (folder / "sweep.yaml").write_text(json.dumps({"jobs": [entry | settings]}))
    # The deadline has passed at once, so each process does the least that it may.
    return Trial(folder / "sweep.yaml", folder, device, timed_seconds=1e-9, timeout=600)


@anywhere
@pytest.mark.alone
def test_a_pool_is_timed_on_part_of_the_work(tmp_path, device):
    pool = WORKLOADS["tiny"].contender("mps-graphs:2")
    try:
        timing = replace(pool, mps=device == "cuda").run(small_sweep(tmp_path, device))
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert (timing.error, timing.is_scaled, len(timing.scores)) == ("", True, 2)
    assert timing.note.startswith("scaled from 10% of the steps")


def test_a_peer_that_learns_nothing_has_no_result(tmp_path):
    trial = small_sweep(tmp_path, "cpu", optimizer={"name": "sgd", "lr": 0})
    timing = WORKLOADS["tiny"].contender("pool:3").run(replace(trial, timed_seconds=math.inf))
    assert (timing.is_scaled, len(timing.scores)) == (False, 4)
    assert "did not learn" in timing.error


def test_packrun_is_timed_on_part_of_the_work(packrun_anywhere):
    trial = small_sweep(packrun_anywhere.folder, packrun_anywhere.device)
    contender = WORKLOADS["tiny"].contender("exclusive")
    timing = contender.run(replace(trial, packrun=packrun_anywhere.program))
    assert (timing.error, timing.is_scaled, len(timing.scores)) == ("", True, 1)
    assert timing.note.startswith("scaled from 25.0% of the steps")
