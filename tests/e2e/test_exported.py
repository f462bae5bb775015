"""The `exported` plugin computes what PyTorch does."""

import re
import zipfile

import numpy as np
import pt2_sample
import pytest
import pytorch_models as models
import torch
import torchvision
from packrun_export import export
from pytorch_models import FEATURES, VOCABULARY
from pytorch_reference import (
    CLASSES,
    ONE_STEP,
    Case,
    Data,
    check_outputs,
    save_plainly,
    saved_outputs,
    train_and_check,
)
from safetensors.torch import load_file, save_file
from torch import nn

IMAGE = (3, 64, 64)


def exported_case(folder, name, model, data, **settings):
    return Case(name, model, data, export(model, data.example, folder / f"{name}.pt2"), **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exported")


@pytest.fixture(scope="module")
def features(folder):
    return Data(folder / "features", (FEATURES,))


@pytest.fixture(scope="module")
def architectures(folder):
    torch.manual_seed(0)
    images = Data(folder / "images", IMAGE)
    tokens = Data(folder / "tokens", (7,), ids=VOCABULARY)
    vision = {
        "resnet18": torchvision.models.resnet18(num_classes=CLASSES),
        "mobilenet_v2": torchvision.models.mobilenet_v2(num_classes=CLASSES, dropout=0),
    }
    return [
        *(
            exported_case(
                folder, name, models.with_warm_statistics(model, IMAGE), images, **ONE_STEP
            )
            for name, model in vision.items()
        ),
        exported_case(folder, "transformer", models.Encoder(), tokens),
        exported_case(folder, "lstm", models.Recurrent(), Data(folder / "series", (5, FEATURES))),
        exported_case(folder, "tied", models.Tied(), tokens),
    ]


@pytest.fixture(scope="module")
def constructs(folder, features):
    torch.manual_seed(0)
    kinds = [
        models.TestsItsMode,
        models.StochasticDepth,
        models.Sizes,
        models.Constants,
        models.Averaging,
        models.Mixed,
        models.ReadsValues,
    ]
    cases = [exported_case(folder, kind.__name__, kind(), features) for kind in kinds]
    several = models.SeveralOutputs()
    return [*cases, exported_case(folder, "several", several, features, output_names=several.NAMES)]


def test_architectures_train_as_in_pytorch(packrun_anywhere, architectures):
    assert "warning" not in train_and_check(packrun_anywhere, architectures).lower()


def test_constructs_train_as_in_pytorch(packrun_anywhere, constructs):
    assert "warning" not in train_and_check(packrun_anywhere, constructs).lower()


def test_a_lone_training_export_of_torchs_layers_is_evaluated_with_its_switches_off(
    packrun_anywhere, tmp_path, features
):
    torch.manual_seed(0)
    cases, scored = [], []
    for decompose in (False, True):
        for dropout, group in ((0.0, cases), (0.5, scored)):
            name = f"{decompose}-{dropout}"
            model = models.with_warm_statistics(models.normalised(dropout), (FEATURES,))
            path = save_plainly(model, features.example, tmp_path / f"{name}.pt2", decompose)
            group.append(Case(name, model, features, {"plugin": "exported", "path": path}))

    assert "warning" not in train_and_check(packrun_anywhere, cases)
    run = packrun_anywhere.run([case.evaluation_job() for case in scored], output="scored")
    for case in scored:
        check_outputs(run, case, case.model, packrun_anywhere.device)


class Shifted(models.Headed):
    """Only its training graph has a constant."""

    def forward(self, x):
        return self.head(x) + torch.tensor([9.0, 0, -9]) if self.training else self.head(x)


def remove_pair(path):
    """Leaves the note as the helper's first release wrote it."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, re.sub(rb', "pair": "\w+"', b"", content))


def test_the_evaluation_graph_is_the_twin_beside_the_file_or_as_stated(packrun, tmp_path, features):
    def plain(name, model, mode):
        path = save_plainly(model, features.example, tmp_path / f"{name}.pt2")
        return Case(name, model, features, {"plugin": "exported", "path": path, "mode": mode})

    torch.manual_seed(0)
    twin = exported_case(tmp_path, "twin", models.TestsItsMode(), features)
    unmarked = exported_case(tmp_path, "unmarked", Shifted(), features)
    del twin.entry["eval_path"]
    remove_pair(unmarked.entry["path"])
    remove_pair(unmarked.entry.pop("eval_path"))
    older = {"plugin": "exported", "path": str(pt2_sample.SAMPLES / "torch-2.10.pt2")}
    cases = [
        twin,
        unmarked,
        Case("older", pt2_sample.Sample(), features, older, output_names=["logits", "extra.1"]),
        plain("evaluation", models.TestsItsMode().eval(), "eval"),
        plain("both", models.Dropping(), "both"),
    ]
    run = packrun.run([case.evaluation_job() for case in cases])
    for case in cases:
        check_outputs(run, case, case.model, "cpu")
    assert "warning" not in run.process.stderr


def test_a_backbone_in_evaluation_mode_trains_as_in_pytorch(packrun, tmp_path, features):
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    torch.manual_seed(0)
    body = [nn.Linear(FEATURES, 8), nn.BatchNorm1d(8), nn.Dropout()]
    model = nn.Sequential(nn.Sequential(*body).eval(), nn.Linear(8, CLASSES))
    case = exported_case(tmp_path, "frozen", model, features)
    case.model = nn.Sequential(Frozen(*body), model[1])
    train_and_check(packrun, [case])


def test_an_exported_mlp_trains_to_the_same_bits_as_mlp(packrun_anywhere, tmp_path, features):
    class Mlp(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(FEATURES, 32), nn.Linear(32, CLASSES)])

        def forward(self, x):
            hidden = self.layers[0](x.flatten(1)).relu()
            return self.layers[1](nn.functional.dropout(hidden, 0.25, self.training))

    model = Mlp()
    save_file(model.state_dict(), tmp_path / "first.safetensors")
    entries = [
        export(model, features.example, tmp_path / "mlp.pt2"),
        {"plugin": "mlp", "hidden": [32], "dropout": 0.25},
    ]
    defaults = {"dataset": features.entry, "weights": "first.safetensors", "batch_size": 4}
    jobs = [
        {"model": entry, "steps": 90, "fuse": "never", "save": {"weights": "last"}}
        for entry in entries
    ]
    run = packrun_anywhere.run({"defaults": defaults, "jobs": jobs})

    exported, built_in = (run.weights(job) for job in run.jobs.id)
    torch.testing.assert_close(exported, built_in, rtol=0, atol=0)
    assert not torch.equal(exported["layers.0.weight"], model.layers[0].weight)


def test_jobs_on_one_file_keep_their_own_weights_and_dropout(packrun_anywhere, tmp_path):
    data = Data(tmp_path, (5, FEATURES))
    case = exported_case(tmp_path, "lstm", models.Recurrent(dropout=0.5), data, epochs=20)
    job = {**case.training_job(), "seed": 2}
    alone = packrun_anywhere.run([job], output="alone")
    del job["seed"]
    job["same_start"] = True
    swept = packrun_anywhere.run([{**job, "sweep": {"grid": {"seed": [0, 1, 2, 3]}}}])

    by_seed = swept.jobs.set_index("seed").id
    torch.testing.assert_close(swept.weights(by_seed[2]), alone.weights(), rtol=0, atol=0)
    assert not torch.equal(swept.weights(by_seed[1])["head.bias"], alone.weights()["head.bias"])


def test_bf16_trains_a_float32_export(packrun_anywhere, architectures):
    (case,) = (case for case in architectures if case.name == "transformer")
    job = {**case.training_job(), "sweep": {"grid": {"precision": ["fp32", "bf16"]}}}
    losses = packrun_anywhere.run([job]).jobs.set_index("precision").train_loss
    assert losses["bf16"] != losses["fp32"]
    assert losses["bf16"] == pytest.approx(losses["fp32"], rel=0.05)


def test_inputs_bind_by_name_and_are_cast(packrun, tmp_path):
    model = models.TwoInputs()
    entry = export(model, {"group": torch.zeros(2), "x": torch.zeros(2, 4)}, tmp_path / "two.pt2")
    dataset = {"plugin": "two_inputs", "train": 5}
    job = {"task": "eval", "split": "train", "save": {"predictions": True}}
    run = packrun.run([{**job, "name": "two", "model": entry, "dataset": dataset}])

    ids = torch.arange(5)
    expected = model(ids % 3, torch.outer(ids, torch.arange(1.0, 5)).sin()).detach()
    actual = saved_outputs(run, Case("two", model, None, entry))["output"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_other_precisions_and_axes_of_size_one_are_converted(packrun, tmp_path, features):
    cases = []
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        model = nn.Sequential(nn.Flatten(), nn.Linear(FEATURES, CLASSES)).to(dtype)
        entry = export(model, features.example[:, None].to(dtype), tmp_path / f"{dtype}.x.pt2")
        entry["as_float32"] = dtype == torch.float64
        cases.append(Case(str(dtype), model.float(), features, entry))
    assert "will run in float32" in train_and_check(packrun, cases)


def test_a_fixed_batch_size_works_where_every_batch_has_it(packrun, tmp_path, features):
    model = nn.Linear(FEATURES, CLASSES)
    torch.export.save(torch.export.export(model, (features.example,)), tmp_path / "fixed.pt2")
    case = Case("fixed", model, features, {"plugin": "exported", "path": "fixed.pt2"})
    run = packrun.run([{**case.evaluation_job(), "batch_size": 3}])
    check_outputs(run, case, model, "cpu")
    assert "warning" not in run.process.stderr


def test_pretrained_resnet18_gives_pytorchs_logits(packrun, tmp_path, pretrained_resnet18):
    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(pretrained_resnet18))
    data = Data(tmp_path, (3, 224, 224))
    data.entry["classes"] = 1000
    entry = export(model, data.example, tmp_path / "resnet18.pt2", training=False)
    case = Case("resnet18", model, data, entry)
    actual = saved_outputs(packrun.run([case.evaluation_job()]), case)["output"]

    with torch.no_grad():
        difference = np.abs(actual - model(data.x["test"]).numpy()).max()
    print(f"largest difference of a logit: {difference:.2e}")
    assert difference < 1e-4


def test_files_of_the_oldest_and_the_newest_pytorch_train(packrun, features):
    cases = []
    for release in ("2.10", "2.14"):
        stem = pt2_sample.SAMPLES / f"torch-{release}"
        entry = {"plugin": "exported", "path": f"{stem}.pt2", "eval_path": f"{stem}.eval.pt2"}
        names = ["logits", "extra.1"]
        cases.append(Case(release, pt2_sample.Sample(), features, entry, output_names=names))
    train_and_check(packrun, cases)
