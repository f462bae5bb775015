"""The built-in models, each against the same model in PyTorch."""

import h5py
import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

CLASSES = 5
SAMPLES = 12
BATCH_SIZE = 6
LEARNING_RATE = 1e-3
LENGTH = 7

torch.set_num_threads(1)  # as a job has; more only spin on a busy machine


class Convnet(nn.Module):
    def __init__(self, channels, kernel, paddings, widths):
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(channels[i], channels[i + 1], kernel, padding=padding)
            for i, padding in enumerate(paddings)
        )
        widths = [*widths, CLASSES]
        self.layers = nn.ModuleList(map(nn.Linear, widths, widths[1:]))

    def forward(self, x):
        x = x.reshape(len(x), -1, *x.shape[-2:])
        for conv in self.convs:
            x = functional.max_pool2d(conv(x).relu(), 2)
        x = x.flatten(1)
        for layer in self.layers[:-1]:
            x = layer(x).relu()
        return self.layers[-1](x)


def lenet():
    return Convnet([1, 6, 16], 5, [2, 0], [400, 120, 84])


class Branches(nn.Module):
    def __init__(self, towers, widths):
        super().__init__()
        self.towers = nn.ModuleList(
            nn.ModuleList(map(nn.Linear, widths, widths[1:])) for _ in range(towers)
        )
        self.head = nn.Linear(towers * widths[-1], CLASSES)

    def forward(self, x):
        tops = []
        for tower in self.towers:
            tops.append(x.flatten(1))
            for layer in tower:
                tops[-1] = layer(tops[-1]).relu()
        return self.head(torch.cat(tops, 1))


def resnet(depth, cifar_channels=None):
    model = torchvision.models.get_model(f"resnet{depth}", num_classes=CLASSES)
    if cifar_channels:
        model.conv1 = nn.Conv2d(cifar_channels, 64, 3, padding=1, bias=False)
        model.maxpool = nn.Identity()
    return model


class Transformer(nn.Module):
    def __init__(self, *, tokens=0, features=0, causal=False, pooled=True, **layer):
        super().__init__()
        layer = {"d_model": 64, "nhead": 4, "dim_feedforward": 256, **layer}
        width = layer["d_model"]
        self.causal, self.pooled = causal, pooled
        if tokens:
            self.tokens = nn.Embedding(tokens, width)
        else:
            self.projection = nn.Linear(features, width)
        self.positions = nn.Embedding(LENGTH, width)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(**layer, dropout=0, batch_first=True, norm_first=True),
            num_layers=2,
            norm=nn.LayerNorm(width),
            enable_nested_tensor=False,
        )
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x):
        x = (
            self.projection(x.reshape(len(x), LENGTH, -1))
            if x.is_floating_point()
            else self.tokens(x)
        )
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH) if self.causal else None
        x = self.encoder(x + self.positions.weight, mask)
        if self.pooled:
            x = x[:, -1] if self.causal else x.mean(1)
        return self.head(x)


def numbers(*shape):
    return torch.randn(SAMPLES, *shape)


def ids(count, *shape):
    """Whole numbers in a random order, which include the largest."""
    size = SAMPLES * int(np.prod(shape))
    return (count - 1 - torch.randperm(size) % count).reshape(SAMPLES, *shape)


# Each gives the model's settings, the same model in PyTorch, and inputs.
CASES = {
    "lenet": lambda: ({"plugin": "convnet"}, lenet(), numbers(1, 28, 28)),
    "lenet-no-channel": lambda: ({"plugin": "convnet"}, lenet(), numbers(28, 28)),
    "convnet-padded": lambda: (
        {"plugin": "convnet", "channels": [32, 64], "kernel": 3, "padding": "all", "hidden": [9]},
        Convnet([3, 32, 64], 3, [1, 1], [64 * 3 * 4, 9]),
        numbers(3, 13, 18),
    ),
    "convnet-unpadded": lambda: (
        {"plugin": "convnet", "channels": [4], "kernel": 4, "padding": "none", "hidden": []},
        Convnet([2, 4], 4, [0], [4 * 3 * 3]),
        numbers(2, 9, 10),
    ),
    "branches": lambda: (
        {"plugin": "branches", "towers": 5, "hidden": [9, 7]},
        Branches(5, [6, 9, 7]),
        numbers(2, 3),
    ),
    "resnet18": lambda: ({"plugin": "resnet"}, resnet(18), numbers(3, 40, 33)),
    "resnet34-cifar": lambda: (
        {"plugin": "resnet", "depth": 34, "stem": "cifar"},
        resnet(34, cifar_channels=1),
        numbers(1, 10, 10),
    ),
    "resnet50": lambda: ({"plugin": "resnet", "depth": 50}, resnet(50), numbers(3, 33, 33)),
    "tokens": lambda: ({"plugin": "transformer"}, Transformer(tokens=11), ids(11, LENGTH)),
    "tokens-causal": lambda: (
        {"plugin": "transformer", "causal": True, "vocabulary": 20},
        Transformer(tokens=20, causal=True),
        ids(11, LENGTH),
    ),
    "tokens-each-position": lambda: (
        {"plugin": "transformer", "causal": True},
        Transformer(tokens=11, causal=True, pooled=False),
        ids(11, LENGTH),
    ),
    "features": lambda: (
        {"plugin": "transformer", "width": 24, "heads": 3, "feedforward": 10, "activation": "gelu"},
        Transformer(features=3, d_model=24, nhead=3, dim_feedforward=10, activation="gelu"),
        numbers(LENGTH, 3),
    ),
    "series": lambda: ({"plugin": "transformer"}, Transformer(features=1), numbers(LENGTH)),
}


def dataset(folder, x, y, name="data.h5"):
    with h5py.File(folder / name, "w") as file:
        file["x"], file["y"] = x.numpy(), y.numpy()
    split = {"path": name, "x": "x", "y": "y"}
    splits = {"train": split, "test": split, "allow_overlap": True}
    return {"plugin": "hdf5", "target": "classes"} | splits


def scoring(model, data, **keys):
    return {"task": "eval", "model": model, "dataset": data, "save": {"predictions": True}, **keys}


def make_untidy(model):
    """Moves norms and biases off their first values, where a mix-up between them cannot show.

    The last scale of each residual branch is kept small, or a deep ResNet amplifies rounding.
    """
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.dim() == 1:
                tensor += torch.rand_like(tensor) / 10
            if name.endswith(("bn2.weight", "bn3.weight")):
                tensor /= 10


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("case", CASES)
def test_model_scores_and_trains_as_in_pytorch(packrun_anywhere, case):
    packrun = packrun_anywhere
    torch.manual_seed(0)
    model, reference, x = CASES[case]()
    y = ids(CLASSES) if getattr(reference, "pooled", True) else ids(CLASSES, LENGTH)
    make_untidy(reference)
    save_file(reference.state_dict(), packrun.folder / "start.safetensors")
    start = load_file(packrun.folder / "start.safetensors")
    data = dataset(packrun.folder, x, y)
    training = {
        "model": model,
        "dataset": data,
        "weights": "start.safetensors",
        "batch_size": BATCH_SIZE,
        "shuffle": False,
        "optimizer": {"name": "sgd", "lr": LEARNING_RATE},
        "save": {"weights": "last"},
    }
    run = packrun.run([scoring(model, data, weights="start.safetensors"), training])
    job_ids = run.jobs.set_index("task").id

    # On a GPU, PyTorch's default for convolutions is TF32.
    slack = 1 if packrun.device == "cpu" else 200
    logits = reference.eval()(x).detach()
    predictions = torch.from_numpy(run.predictions(job_ids["eval"]))
    assert predictions.shape == logits.shape
    assert relative_error(predictions, logits) < 2e-5 * slack

    optimizer = torch.optim.SGD(reference.train().parameters(), lr=LEARNING_RATE)
    for inputs, labels in zip(x.split(BATCH_SIZE), y.split(BATCH_SIZE), strict=True):
        optimizer.zero_grad()
        functional.cross_entropy(reference(inputs).flatten(0, -2), labels.flatten()).backward()
        optimizer.step()
    trained = run.weights(job_ids["train"])
    for name, expected in reference.state_dict().items():
        change = (expected - start[name]).double()
        error = relative_error((trained[name] - start[name]).double(), change)
        assert error < (0.02 if packrun.device == "cpu" else 0.3), name
    reference.load_state_dict(trained, strict=True)


@pytest.mark.parametrize("case", ["lenet", "resnet18", "tokens"])
def test_first_weights_are_drawn_as_in_pytorch(packrun, case):
    torch.manual_seed(0)
    model, reference, x = CASES[case]()
    job = {
        "model": model,
        "dataset": dataset(packrun.folder, x, ids(CLASSES)),
        "optimizer": {"name": "sgd", "lr": 0},
        "save": {"weights": "last"},
    }
    drawn = packrun.run([job]).weights()
    for name, expected in reference.named_parameters():
        if expected.std() == 0:
            assert torch.equal(drawn[name], expected), name
        elif expected.numel() >= 100:
            tolerance = 4 / expected.numel() ** 0.5
            assert drawn[name].std() == pytest.approx(expected.std().item(), rel=tolerance), name
            assert drawn[name].abs().max() < 1.5 * expected.abs().max(), name


@pytest.mark.parametrize("case", ["lenet", "tokens"])
def test_dropout_acts_only_in_training(packrun_anywhere, case):
    model, _, x = CASES[case]()
    data = dataset(packrun_anywhere.folder, x, ids(CLASSES))
    sweep = {"grid": {"model.dropout": [0, 0.5]}}
    frozen = {"name": "sgd", "lr": 0}
    job = {"model": model, "dataset": data, "optimizer": frozen, "sweep": sweep}
    jobs = packrun_anywhere.run([job]).jobs
    assert jobs.train_loss.nunique() == 2
    assert jobs.test_loss.nunique() == 1


def test_models_train_in_bf16_with_nearly_the_fp32_loss(packrun_anywhere):
    torch.manual_seed(0)
    jobs = []
    for case in ["lenet", "resnet18", "tokens", "features"]:
        model, _, x = CASES[case]()
        jobs.append(
            {
                "name": case,
                "model": model,
                "dataset": dataset(packrun_anywhere.folder, x, ids(CLASSES), f"{case}.h5"),
                "sweep": {"grid": {"precision": ["fp32", "bf16"]}},
            }
        )
    losses = packrun_anywhere.run(jobs).jobs.pivot(
        index="name", columns="precision", values="train_loss"
    )
    assert (losses.bf16 != losses.fp32).all()
    np.testing.assert_allclose(losses.bf16, losses.fp32, rtol=0.05)


def test_later_token_changes_no_earlier_prediction(packrun_anywhere):
    x, y = ids(11, LENGTH), ids(CLASSES, LENGTH)
    changed = x.clone()
    changed[:, 4] = (x[:, 4] + 1) % 11
    model = {"plugin": "transformer", "causal": True, "vocabulary": 11}
    run = packrun_anywhere.run(
        [
            scoring(
                model,
                dataset(packrun_anywhere.folder, tokens, y, f"{name}.h5"),
                name=name,
                untrained=True,
            )
            for name, tokens in {"before": x, "after": changed}.items()
        ]
    )
    before, after = map(run.predictions, run.jobs.id)
    np.testing.assert_array_equal(before[:, :4], after[:, :4])
    assert (before[:, 4:] != after[:, 4:]).any(axis=2).all()


def test_pretrained_resnet18_gives_torchvisions_logits(packrun, pretrained_resnet18):
    torch.manual_seed(0)
    x = functional.interpolate(torch.randn(4, 3, 28, 28), size=224, mode="bilinear")
    data = {**dataset(packrun.folder, x, torch.arange(4)), "classes": 1000}
    run = packrun.run([scoring({"plugin": "resnet"}, data, weights=str(pretrained_resnet18))])
    reference = torchvision.models.resnet18().eval()
    reference.load_state_dict(load_file(pretrained_resnet18))
    difference = np.abs(run.predictions() - reference(x).detach().numpy()).max()
    print("largest difference:", difference)
    assert difference < 1e-4


def test_models_that_do_not_fit_say_why(packrun):
    def synthetic(*shape):
        return {"plugin": "synthetic", "train": 8, "shape": list(shape)}

    tokens = dataset(packrun.folder, ids(11, LENGTH), ids(CLASSES))
    misfits = {
        "a sample has shape 784: store the samples as images": ("convnet", {}, synthetic(784)),
        "32x32x3, which looks like HxWxC: set 'channels_last": ("resnet", {}, synthetic(32, 32, 3)),
        "convolution 2 and its pooling need 6x6 pixels but get 4x4": (
            "convnet",
            {},
            synthetic(8, 8),
        ),
        "must be 18, 34 or 50, not 20": ("resnet", {"depth": 20}, synthetic(3, 8, 8)),
        "5 does not divide 64": ("transformer", {"heads": 5}, synthetic(4, 2)),
        "has shape 3x8x8; for images": ("transformer", {}, synthetic(3, 8, 8)),
        "holds the token 10: set it to at least 11": ("transformer", {"vocabulary": 10}, tokens),
        "'vocabulary' is for integer tokens": ("transformer", {"vocabulary": 9}, synthetic(4)),
    }
    errors = packrun.refusal(
        [
            {"model": {"plugin": plugin, **parameters}, "dataset": data}
            for plugin, parameters, data in misfits.values()
        ]
    )
    for message in misfits:
        assert message in errors


def test_batch_norm_refuses_one_value_for_each_channel(packrun):
    data = {"plugin": "synthetic", "train": 3, "shape": [3, 32, 32]}
    job = {"model": {"plugin": "resnet"}, "dataset": data, "batch_size": 2}
    assert "batch norm needs more than one sample" in packrun.refusal([job])
