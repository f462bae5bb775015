"""The `torchscript` plugin computes what PyTorch does, or refuses."""

import copy
import pickletools
import random
import struct
import zipfile

import pytest
import pytorch_models as models
import torch
import torchvision
from pytorch_models import FEATURES, VOCABULARY
from pytorch_reference import (
    BATCH,
    CLASSES,
    ONE_STEP,
    Case,
    Data,
    check_outputs,
    check_refusals,
    save_plainly,
    train_and_check,
)
from torch import nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


class WithDefault(models.Headed):
    capturable = False

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, features, scale: float = 2.0):
        self.calls += 1
        hidden = self.body(features) * scale
        return self.head(hidden), {"hidden": hidden}


class WarmingUp(models.Headed):
    """Assigns to a number and to a buffer."""

    capturable = False

    def __init__(self):
        super().__init__()
        self.steps = 0
        self.register_buffer("scale", torch.ones(FEATURES))

    def forward(self, x):
        hidden = self.body(x) * self.scale
        if self.training:
            self.steps += 1
            self.scale = self.scale + hidden.detach().abs().mean(0) / self.steps
        return self.head(hidden)


class OnItsDevice(models.Headed):
    capturable = False  # it copies a list from the host

    def forward(self, x):
        ramp = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], device=x.device)
        return self.head(self.body(x.mul_(2)) * ramp + torch.ones(x.shape[0], 1, device=x.device))


@pytest.fixture
def features(tmp_path):
    torch.manual_seed(0)
    return Data(tmp_path / "features", (FEATURES,))


def scripted(model, path):
    torch.jit.script(copy.deepcopy(model)).save(path)
    return str(path)


def traced(model, data, path, training):
    model = copy.deepcopy(model).train(training)
    first = copy.deepcopy(model.state_dict())
    trace = torch.jit.trace(model, data.example, check_trace=False)
    trace.load_state_dict(first)  # tracing has updated batch norm
    trace.save(path)
    return str(path)


def entry(path, eval_path=None):
    return {"plugin": "torchscript", "path": str(path)} | (
        {"eval_path": eval_path} if eval_path else {}
    )


def job(data, path, eval_path=None, **keys):
    return {"model": entry(path, eval_path) | keys, "dataset": data.entry, "batch_size": BATCH}


def test_scripted_models_train_as_in_pytorch(packrun_anywhere, tmp_path, features):
    def case(name, model, data=features, **settings):
        return Case(name, model, data, entry(scripted(model, tmp_path / f"{name}.pt")), **settings)

    shape = (3, 64, 64)
    resnet = models.with_warm_statistics(torchvision.models.resnet18(num_classes=CLASSES), shape)
    cases = [
        case("resnet18", resnet, Data(tmp_path / "images", shape), **ONE_STEP),
        case("lstm", models.Recurrent(), Data(tmp_path / "series", (5, FEATURES))),
        case("tied", models.Tied(), Data(tmp_path / "tokens", (7,), ids=VOCABULARY)),
        case("mode", models.TestsItsMode()),
        case("assigning", WarmingUp()),
        case("modeless", OnItsDevice()),
        case("default", WithDefault(), output_names=["output.0", "output.1.hidden"]),
    ]
    assert "warning" not in train_and_check(packrun_anywhere, cases)


def test_traces_of_both_modes_train_as_in_pytorch(packrun_anywhere, tmp_path, features):
    cases = []
    for model in (models.normalised(), models.TestsItsMode(), OnItsDevice()):
        name = type(model).__name__
        paths = [traced(model, features, tmp_path / f"{name}{m}.pt", m) for m in (True, False)]
        cases.append(Case(name, model, features, entry(*paths)))
    assert "warning" not in train_and_check(packrun_anywhere, cases)


def test_a_lone_training_trace_of_torchs_layers_is_evaluated_with_its_switches_off(
    packrun, tmp_path, features
):
    def case(dropout):
        model = models.with_warm_statistics(models.normalised(dropout), (FEATURES,))
        path = traced(model, features, tmp_path / f"{dropout}.pt", training=True)
        return Case("traced", model, features, entry(path))

    assert "warning" not in train_and_check(packrun, [case(0.0)])
    dropping = case(0.5)
    run = packrun.run([dropping.evaluation_job()], output="scored")
    check_outputs(run, dropping, dropping.model, "cpu")


def test_jobs_on_one_file_keep_their_own_weights(packrun, tmp_path, features):
    model = models.normalised()
    path = scripted(model, tmp_path / "net.pt")
    cases = [Case(f"for {count}", model, features, entry(path), count) for count in (1, 2, 3)]
    assert "warning" not in train_and_check(packrun, cases)


def test_a_trace_made_on_a_gpu_runs_on_the_cpu(packrun, tmp_path, features):
    model = OnItsDevice()
    source = traced(model, features, tmp_path / "cpu.pt", training=False)
    on_cpu, on_gpu = (b"X" + struct.pack("<I", len(name)) + name for name in (b"cpu", b"cuda:0"))
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "gpu.pt", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b'torch.device("cpu")', b'torch.device("cuda:0")')
            if name.endswith(".pkl"):
                content = content.replace(on_cpu, on_gpu)
            new.writestr(name, content)
    with zipfile.ZipFile(tmp_path / "gpu.pt") as new:
        assert "cuda:0" in [value for _, value, _ in pickletools.genops(new.read("cpu/data.pkl"))]
        assert any(b'"cuda:0"' in new.read(name) for name in new.namelist())

    case = Case("gpu", model, features, entry("gpu.pt") | {"mode": "eval"})
    check_outputs(packrun.run([case.evaluation_job()]), case, model, "cpu")


def test_what_cannot_run_exactly_is_refused(packrun, tmp_path, features):
    def trace(name, model, training):
        return traced(model, features, tmp_path / f"{name}.pt", training)

    training = trace("training", models.normalised(), True)
    linear = nn.Linear(FEATURES, CLASSES)
    torch.save(linear.state_dict(), tmp_path / "state.pt")
    check_refusals(
        packrun,
        {
            "evaluation mode .*, so it cannot be trained": job(
                features, trace("evaluation", models.normalised(), False)
            ),
            r"training mode \(aten::batch_norm is on\)": job(features, training, training),
            "draws random numbers": job(
                features, trace("depth", models.StochasticDepth(), True), mode="both"
            ),
            "updates 'mean'": job(features, trace("mean", models.Averaging(), True), mode="both"),
            "not the model of 'path'": job(features, training, trace("other", linear, False)),
            "nothing for the model's input 'group'": job(
                features, scripted(models.TwoInputs(), tmp_path / "two.pt")
            ),
            "shapes cannot be multiplied": job(Data(tmp_path / "wide", (9,)), training),
            r"model\.float\(\)": job(
                features, scripted(nn.Linear(FEATURES, CLASSES).double(), tmp_path / "double.pt")
            ),
            "give it as the job's 'weights'": job(features, "state.pt"),
            "use the plugin 'exported'": job(
                features, save_plainly(linear, features.example, tmp_path / "linear.pt2")
            ),
        },
    )


def test_a_trace_of_the_users_code_must_state_its_mode(packrun, tmp_path, features):
    def scoring(path):
        return job(features, path) | {"task": "eval"}

    def trace(name, model):
        return traced(model, features, tmp_path / f"{name}.pt", training=True)

    testing = trace("testing", models.TestsItsMode())
    torch.jit.load(testing).eval().save(tmp_path / "relabelled.pt")
    around_script = models.TestsItsMode()
    around_script.body = torch.jit.script(nn.Sequential(nn.Dropout(0.0), around_script.body))
    torch.jit.trace(around_script, features.example).save(tmp_path / "around.pt")
    paths = [testing, "relabelled.pt", "around.pt", trace("dropping", models.Dropping())]

    said = packrun.refusal([*map(scoring, paths), job(features, "relabelled.pt")])
    assert said.count("so scores could be wrong") == len(paths) + 1


def test_damaged_files_get_an_error(packrun, tmp_path, features):
    path = scripted(models.normalised(), tmp_path / "whole.pt")
    whole = (tmp_path / "whole.pt").read_bytes()
    with zipfile.ZipFile(path) as archive:
        entries = [info for info in archive.infolist() if info.compress_size > 0]
    generator = random.Random(0)
    refusals = {}
    for i in range(40):
        if i % 4 == 0:
            damaged = whole[: generator.randrange(len(whole))]
        else:
            info = generator.choice(entries)
            start = (
                info.header_offset
                + 30
                + sum(struct.unpack_from("<HH", whole, info.header_offset + 26))
            )
            damaged = bytearray(whole)
            damaged[start + generator.randrange(info.compress_size) // 2] ^= 0xFF
        (tmp_path / f"damaged{i}.pt").write_bytes(damaged)
        refusals[f"damaged{i}.pt: "] = job(features, f"damaged{i}.pt")
    check_refusals(packrun, refusals)
