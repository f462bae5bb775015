"""The five studies in jobs/, on small made-up data, with the commands that their comments give."""

import json
import re
import shlex
import shutil

import pytest
import torch
from harness import SOURCE_DIR


@pytest.fixture
def run_study(packrun_everywhere, monkeypatch):
    monkeypatch.syspath_prepend(SOURCE_DIR / "jobs" / "studies")
    import make_data

    packrun = packrun_everywhere
    packrun.env["DATA"] = str(packrun.folder)

    def run(study, *overrides, adjust_data=lambda folder: None):
        make_data.make(study, packrun.folder, small=True)
        adjust_data(packrun.folder)
        manifest = SOURCE_DIR / "jobs" / f"{study}.yaml"
        run = packrun.run(manifest, *overrides, output=f"runs/{study}")
        # An override of a swept key leaves fewer jobs, and a warning says so.
        warnings = [line for line in run.process.stderr.splitlines() if "warning:" in line]
        assert all("same as an earlier one" in line for line in warnings), warnings
        assert set(run.jobs.state) == {"done"}
        assert not run.table("decisions").reason.str.contains("eagerly").any()
        for command in re.findall(r"^#   packrun (results .*)", manifest.read_text(), re.MULTILINE):
            assert json.loads(packrun(*shlex.split(command), "--format", "json").stdout)
        return run

    return run


def test_cross_validation(run_study):
    jobs = run_study("cross-validation").jobs
    searches, refit = jobs[jobs.name == "cv"], jobs[jobs.name == "refit"].iloc[0]
    means = searches.groupby(["optimizer.lr", "model.hidden"]).val_rmse.mean()
    assert (len(searches), len(means)) == (100, 20)
    assert (refit["optimizer.lr"], refit["model.hidden"]) == means.idxmin()
    # The prices' noise is 10,000, and their deviation is 180,000.
    assert 10_000 < means.min() < 30_000


def test_checkpoint_metrics(run_study):
    jobs = run_study("checkpoint-metrics").jobs
    for metric in ("test_f1_macro", "test_auroc"):
        scores = jobs.pivot(index="weights", columns="dataset", values=metric)
        assert scores.shape == (3, 2)
        assert scores.clean.iloc[-1] > max(scores.clean.iloc[0], scores.noisy.iloc[-1])


@pytest.mark.usefixtures("images_plugin")
@pytest.mark.parametrize("backbone", ["made-up", "pretrained"])
# test_fine_tuning.py tunes the same head on the emulated GPU, which is slow.
@pytest.mark.parametrize(
    "packrun_everywhere", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)
def test_fine_tune(run_study, request, backbone):
    source = request.getfixturevalue("pretrained_resnet18") if backbone == "pretrained" else None
    first = {}

    def choose_backbone(folder):
        from safetensors.torch import load_file

        if source:
            shutil.copy(source, folder / "resnet18.pt")
        first.update(load_file(source) if source else torch.load(folder / "resnet18.pt"))

    small = ("dataset.resize=36", "dataset.crop=32", "batch_size=12", "seed=0")
    run = run_study("fine-tune", *small, adjust_data=choose_backbone)
    best = run.jobs.sort_values("val_f1_macro").iloc[-1]
    assert best.val_f1_macro > 0.6
    tuned = run.weights(best.id)
    changed = [name for name, tensor in first.items() if not tensor.equal(tuned[name])]
    assert sorted(changed) == ["fc.bias", "fc.weight"]


def test_autoencoder(run_study):
    jobs = run_study("autoencoder", "seed=0", "epochs=30").jobs
    explained = jobs[jobs.name == "plain"].groupby("model.hidden").val_r2.max()
    # The signals are mixed from four sources.
    assert explained.min() < 0.7 < 0.85 < explained.max()
    variational = jobs[jobs.name == "variational"]
    assert variational.val_r2.max() > 0.8
    assert (variational.val_kl > 0).all()


def test_language_model(run_study):
    jobs = run_study("language-model", "model.layers=1", "steps=60").jobs
    # A guess among the text's 30 bytes would score 30, and a model that saw its answers 1.
    assert 3 < jobs.val_perplexity.min() < 25
