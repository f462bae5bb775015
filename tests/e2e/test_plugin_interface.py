"""A model and a dataset that use the whole SDK, on today's headers and on version 1's."""

import pytest
import torch
from torch.testing import assert_close

TRAIN, TEST, BATCH, EPOCHS, LEARNING_RATE, TOLERANCE = 50, 21, 16, 3, 0.1, 0.75
FIRST_TEST_SAMPLE = 1000


def samples(first, count):
    ids = torch.arange(first, first + count)
    x = torch.outer(ids.double(), torch.arange(1, 5).double()).sin()
    group = ids % 3
    return x.float(), group, (x.sum(1) + group).float()


def forward(state, x, group):
    return (x @ state["weight"] + state["offsets"][group]).unbind(1)


def loss(mean, log_variance, y):
    return torch.nn.functional.gaussian_nll_loss(mean, y, log_variance.exp())


def train_in_pytorch():
    state = {
        "weight": torch.zeros(4, 2, requires_grad=True),
        "offsets": torch.zeros(3, 2, requires_grad=True),
    }
    optimizer = torch.optim.SGD(state.values(), lr=LEARNING_RATE)
    for _ in range(EPOCHS):
        for x, group, y in zip(*(field.split(BATCH) for field in samples(0, TRAIN)), strict=True):
            optimizer.zero_grad()
            loss(*forward(state, x, group), y).backward()
            optimizer.step()
    return {name: tensor.detach() for name, tensor in state.items()}


@pytest.mark.parametrize("folder", ["support/plugins", "compatibility/sdk_v1"])
def test_several_inputs_and_outputs_with_own_loss_and_metrics(packrun_anywhere, build_dir, folder):
    plugins = build_dir / "tests" / folder
    job = {
        "model": {"plugin": str(plugins / "two_outputs.so"), "tolerance": TOLERANCE},
        "dataset": {"plugin": str(plugins / "two_inputs.so"), "train": TRAIN, "test": TEST},
        "epochs": EPOCHS,
        "batch_size": BATCH,
        "shuffle": False,
        "optimizer": {"name": "sgd", "lr": LEARNING_RATE},
        "save": {"weights": "last", "predictions": True},
    }
    run = packrun_anywhere.run([job])

    state = train_in_pytorch()
    assert_close(run.weights(), {**state, "samples_seen": torch.tensor(float(TRAIN * EPOCHS))})

    x, group, y = samples(FIRST_TEST_SAMPLE, TEST)
    mean, log_variance = forward(state, x, group)
    near = ((mean - y).abs() < TOLERANCE).float().mean().item()
    assert 0 < near < 1
    assert run.job.test_near == pytest.approx(near, rel=1e-5)
    assert run.job.test_variance == pytest.approx(log_variance.exp().mean().item(), rel=1e-5)
    assert run.job.test_loss == pytest.approx(loss(mean, log_variance, y).item(), rel=1e-5)
    predictions = {name: torch.from_numpy(output) for name, output in run.predictions().items()}
    assert_close(predictions, {"mean": mean, "log_variance": log_variance})


def test_a_missing_input_is_named(packrun):
    job = {"model": {"plugin": "two_outputs"}, "dataset": {"plugin": "synthetic", "train": 8}}
    assert "needs an input 'group'" in packrun.refusal([job])
