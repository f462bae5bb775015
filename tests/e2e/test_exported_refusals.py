"""What `exported` cannot run exactly, it refuses at validation, with the remedy."""

import json
import re
import shutil
import zipfile

import pytest
import pytorch_models as models
import torch
from packrun_export import export
from pytorch_models import FEATURES, VOCABULARY
from pytorch_reference import BATCH, CLASSES, Data, check_refusals, save_plainly
from torch import nn
from torch.export import Dim


@pytest.fixture
def features(tmp_path):
    return Data(tmp_path / "features", (FEATURES,))


def job(path, data, eval_path=None, mode=None, **settings):
    model = {"plugin": "exported", "path": str(path)} | ({"mode": mode} if mode else {})
    if eval_path:
        model["eval_path"] = str(eval_path)
    return {"model": model, "dataset": data.entry, "batch_size": BATCH, **settings}


def edited(source, target, edit):
    """Copies an archive, calling `edit` on its first node."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("models/model.json"):
                model = json.loads(content)
                edit(model["graph_module"]["graph"]["nodes"][0])
                content = json.dumps(model)
            new.writestr(name, content)
    return target


def test_an_operator_that_does_not_repeat_names_the_key(packrun, tmp_path):
    class Unpooling(nn.Conv2d):
        def forward(self, x):
            pooled = nn.functional.max_pool2d(super().forward(x), 2, return_indices=True)
            return nn.functional.max_unpool2d(*pooled, 2).flatten(1)[:, :CLASSES]

    images = Data(tmp_path / "images", (1, 4, 4))
    path = tmp_path / "net.pt2"
    export(Unpooling(1, 1, 1), images.example, path)
    said = packrun.refusal([job(path, images)])
    assert re.search("max_unpool.* has no kernel that repeats.*`deterministic: false`", said)
    assert packrun.run([job(path, images, deterministic=False)]).job.state == "done"


def test_wrong_modes(packrun, tmp_path, features):
    def plain(name, model):
        return save_plainly(model, features.example, tmp_path / f"{name}.pt2")

    training = plain("training", models.normalised())
    evaluation = plain("evaluation", models.normalised().eval())
    declared = export(models.TestsItsMode(), features.example, tmp_path / "declared.pt2")
    check_refusals(
        packrun,
        {
            r"evaluation mode \(aten.batch_norm.default is off\), so it cannot be trained": job(
                evaluation, features
            ),
            r"training mode \(aten.batch_norm.default is on\)": job(training, features, training),
            "saved in evaluation mode, so it cannot be trained": job(
                declared["eval_path"], features
            ),
            "saved in training mode; save": job(declared["path"], features, declared["path"]),
            "draws random numbers in aten.bernoulli_.*'eval_path'": job(
                plain("depth", models.StochasticDepth()), features, mode="both"
            ),
            "updates 'mean'.*'eval_path'": job(
                plain("mean", models.Averaging()), features, mode="both"
            ),
            "not the model of 'path', which has no tensor": job(
                declared["path"], features, evaluation
            ),
        },
    )


def test_a_mode_that_cannot_be_known_must_be_stated(packrun, tmp_path, features):
    class Calibrated(nn.Module):
        """Leaves no trace in a training graph."""

        def forward(self, x):
            return x if self.training else x / 2

    def plain(name, model):
        return save_plainly(model, features.example, tmp_path / f"{name}.pt2")

    def helped(name, model):
        return export(model, features.example, tmp_path / f"{name}.pt2")

    def scoring(*arguments, **keys):
        return job(*arguments, task="eval", **keys)

    testing, dropping = plain("testing", models.TestsItsMode()), plain("drop", models.Dropping())
    hidden = plain("hidden", nn.Sequential(nn.Linear(FEATURES, CLASSES), Calibrated()))
    probe, scored = models.TestsItsMode(), models.TestsItsMode()
    probe.body = nn.BatchNorm1d(FEATURES).requires_grad_(False).eval()
    scored.body = nn.BatchNorm1d(FEATURES)
    alone, stale = (helped(name, models.TestsItsMode()) for name in ("alone", "stale"))
    other = helped("other", models.Dropping())
    shutil.move(alone["eval_path"], tmp_path / "moved.pt2")
    shutil.copy(other["eval_path"], stale["eval_path"])

    unknown = "does not show the model's mode.*'mode: eval'.*'eval_path'"
    lone = "saved in training mode, and its tests.*'mode: both'.*'eval_path'"
    refusals = [
        (unknown, scoring(testing, features)),
        (unknown, scoring(hidden, features)),
        (unknown, scoring(plain("probe", probe), features)),
        (lone, scoring(dropping, features)),
        (lone, scoring(alone["path"], features)),
        (lone, job(testing, features, mode="train")),
        (unknown, job(testing, features)),
        ("'mode' says .* so it cannot be trained", job(testing, features, mode="eval")),
        ("so 'mode' cannot be eval", scoring(dropping, features, mode="eval")),
        ("stale.eval.pt2 is not the evaluation graph", scoring(stale["path"], features)),
        ("exported from another model", job(alone["path"], features, other["eval_path"])),
    ]
    accepted = scoring(plain("scored", scored.eval()), features)
    errors = re.findall("error: .*", packrun.refusal([accepted, *(entry for _, entry in refusals)]))
    for (pattern, _), error in zip(refusals, errors, strict=True):
        assert re.search(pattern, error)


def test_a_graph_whose_gradients_may_be_wrong_is_only_scored(packrun, tmp_path, features):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 1)
        backward = staticmethod(lambda _, gradient: -gradient)

    class Adversarial(models.Headed):
        def forward(self, x):
            return self.head(Reversed.apply(self.body(x)))

    class Detaching(models.Headed):
        """None of its operators shows that it was decomposed."""

        def forward(self, x):
            return (x @ self.body.weight).detach() @ self.head.weight.T

    paths = {
        r"run_decompositions\(\)": save_plainly(
            Detaching(), features.example, tmp_path / "detaching.pt2", decompose=True
        ),
        "autograd.Function": save_plainly(Adversarial(), features.example, tmp_path / "a.pt2"),
    }
    jobs = {cause: job(path, features, path) for cause, path in paths.items()}
    check_refusals(packrun, jobs)
    packrun("validate", packrun.manifest([entry | {"task": "eval"} for entry in jobs.values()]))


def test_data_that_does_not_fit(packrun, tmp_path, features):
    class Parity(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.shape[0] % 2 == 0 else -x)

    def saved(name, model, example, batch=Dim.AUTO):
        program = torch.export.export(model, (example,), dynamic_shapes=[{0: batch}])
        torch.export.save(program, tmp_path / f"{name}.pt2")
        return f"{name}.pt2"

    linear = nn.Linear(FEATURES, CLASSES)
    images = saved("images", nn.Conv2d(3, CLASSES, 4), torch.zeros(2, 3, 4, 4))
    tokens = saved("tokens", models.Tied(), torch.zeros(2, FEATURES, dtype=torch.long))
    two = export(models.TwoInputs(), (torch.zeros(2), torch.zeros(2, 4)), tmp_path / "two.pt2")
    check_refusals(
        packrun,
        {
            "batch size of 1, and this job has a batch of .*dynamic batch dimension": job(
                saved("one", linear, features.example[:1]), features
            ),
            "batch size of 1 to 6, and this job has a batch of 8": job(
                saved("bounded", linear, features.example, Dim("batch", max=6)), features
            ),
            r"only valid where .*% 2\) == 0, which fails .* batch of 1": job(
                saved("parity", Parity(FEATURES, CLASSES), features.example[:2]), features
            ),
            r"shape \[3, 4, 4\], and the dataset's 'x' has \[6\]": job(images, features),
            "channels_last: true": job(images, Data(tmp_path / "hwc", (4, 4, 3))),
            "float64 weights.*as_float32": job(
                saved("double", nn.Linear(FEATURES, CLASSES).double(), features.example.double()),
                features,
            ),
            "takes integers": job(tokens, features),
            "ids up to 11, and the embedding .* has only 11 rows": job(
                tokens, Data(tmp_path / "ids", (FEATURES,), ids=VOCABULARY + 1)
            ),
            "nothing for the model's input 'group'": job(two["path"], features),
        },
    )


def test_operators_and_parameters_that_cannot_run(packrun, tmp_path, features):
    source = save_plainly(nn.Linear(FEATURES, CLASSES), features.example, tmp_path / "source.pt2")
    causes = {
        "torchvision.roi_align.default": "only PyTorch's own",
        "higher_order.while_loop": "plain tensor code",
        "aten.from_file.default": "only compute with tensors",
        "aten._print.default": "only compute with tensors",
        "aten.save.default": "does not have it",
        "aten.relu.default": "has no argument 'input'",
    }
    refusals = {}
    for op, cause in causes.items():
        path = tmp_path / f"{op}.pt2"
        edited(source, path, lambda node, op=op: node.update(target=f"torch.ops.{op}"))
        refusals[f"operator {re.escape(op)} is not supported.*{cause}"] = job(path, features)

    transposed = nn.Sequential(nn.Linear(FEATURES, CLASSES), nn.Linear(CLASSES, FEATURES))
    transposed[1].weight.data = transposed[0].weight.data.t()
    path = save_plainly(transposed, features.example, tmp_path / "transposed.pt2")
    refusals["'0.weight' and '1.weight' share memory"] = job(path, features)
    check_refusals(packrun, refusals)


def test_files_of_other_kinds_and_damaged_files(packrun, tmp_path, features):
    model = nn.Linear(FEATURES, CLASSES)
    save_plainly(model, features.example, tmp_path / "whole.pt2")
    whole = (tmp_path / "whole.pt2").read_bytes()
    torch.save(model.state_dict(), tmp_path / "state.pt")
    torch.jit.trace(model, features.example).save(tmp_path / "traced.pt")
    (tmp_path / "empty.pt2").touch()
    (tmp_path / "cut.pt2").write_bytes(whole[: len(whole) // 2])
    weights = model.weight.detach().numpy().tobytes()
    (tmp_path / "flipped.pt2").write_bytes(whole.replace(weights, weights[::-1]))
    with zipfile.ZipFile(tmp_path / "unfinished.pt2", "w") as unfinished:
        unfinished.writestr("unfinished/archive_format", "pt2")

    causes = {
        "state.pt": "give it as the job's 'weights'",
        "traced.pt": "use the plugin 'torchscript'",
        "empty.pt2": "not a .pt2 file",
        "cut.pt2": "cut short|truncated|damaged",
        "flipped.pt2": "checksum",
        "unfinished.pt2": "models/model.json.*save the model again",
    }
    check_refusals(
        packrun, {f"{name}: .*({cause})": job(name, features) for name, cause in causes.items()}
    )


def test_an_exported_batch_norm_refuses_a_last_batch_of_one(packrun, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(32, 10), torch.nn.BatchNorm1d(10))
    entry = export(model, torch.randn(4, 32), tmp_path / "m.pt2")
    said = packrun.refusal([{"model": entry, "dataset": {"plugin": "synthetic", "train": 33}}])
    assert "the last batch of `train`, which holds 1" in said
