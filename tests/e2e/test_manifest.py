"""Manifests, with the real plugins. tests/unit/manifest covers the rules one by one."""

import re

import numpy as np
import pytest
from harness import SOURCE_DIR

BLOBS = {"plugin": "synthetic", "train": 32, "test": 16, "shape": [4], "classes": 3}
SMALL = {"model": {"plugin": "mlp", "hidden": [4]}, "dataset": BLOBS}

MANY_MISTAKES = """\
datasets:
  flat: {plugin: synthetic, train: 32, shape: [8]}
  files: {plugin: idx, train: {x: images.idx}}
jobs:
  - {model: {plugin: mlp, hiden: [4]}, dataset: flat}
  - {model: mlp, dataset: flat, epochs: many}
  - {model: mlp, dataset: files}
  - {model: {plugin: resnet, depth: 19}, dataset: flat}
  - {model: convnet, dataset: flat, sweep: {grid: {seed: {range: [0, 50]}}}}
  - {model: synthetic, dataset: flat}
  - {model: mlp, dataset: flat}
"""


def error_lines(output):
    return [int(line) for line in re.findall(r"manifest\.yaml:(\d+):\d+: error", output)]


def test_every_mistake_is_reported_once_and_nothing_starts(packrun):
    (packrun.folder / "images.idx.gz").touch()
    run = packrun.run(MANY_MISTAKES, status=2)
    output = run.process.stderr
    assert error_lines(output) == [3, 5, 6, 8, 9, 10]
    assert "images.idx.gz'?" in output
    assert "did you mean 'model.hidden'?" in output
    assert not run.directory.exists()
    assert error_lines(packrun.refusal(MANY_MISTAKES)) == error_lines(output)


def test_a_file_that_is_no_plugin_is_named(packrun):
    (packrun.folder / "own.so").write_text("not a library")
    assert "'own.so' cannot be used" in packrun.refusal([{**SMALL, "model": "own.so"}])


def test_a_mistake_on_the_command_line_is_refused(packrun):
    output = packrun.refusal([SMALL], "lr=0.1")
    assert "command line: error: unknown key 'lr'" in output
    assert "'optimizer.lr'" in output


def test_the_example_in_the_manual_runs_with_overrides(packrun):
    example = re.search(
        r"```yaml\n(.*?)```", (SOURCE_DIR / "docs/reference/manifest.md").read_text(), re.S
    )
    jobs = packrun.run(example[1], "steps=2", "dataset.train=200").jobs
    assert list(jobs.name) == ["fit"] * 6 + ["linear"]
    assert list(jobs["optimizer.lr"]) == [0.1] * 3 + [0.03] * 3 + [0.001]
    assert list(jobs.seed) == [0, 1, 2, 0, 1, 2, 0]
    assert set(jobs.steps_done) == {2}
    assert set(jobs.dataset) == {"blobs"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_keeps_its_text(packrun, encoding):
    text = "jobs:\n  - name: café\n    model: mlp\n    dataset: {plugin: synthetic, train: 8}\n"
    path = packrun.folder / "windows.yaml"
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert packrun.run(path).job["name"] == "café"


def test_respelling_a_manifest_reruns_nothing(packrun):
    first = packrun.run([{**SMALL, "optimizer": {"lr": 0.01}, "steps": 10}]).job
    respelled = """
        datasets: {blobs: {plugin: synthetic, classes: 3, shape: 4, test: 16, train: 32, seed: 0}}
        defaults: {steps: 1e1, batch_size: 32, optimizer: adam}
        jobs: [{model: mlp, model.hidden: 4, dataset: blobs, optimizer.lr: 1e-2}]
    """
    second = packrun.run(respelled).job
    assert (second.id, second.seconds) == (first.id, first.seconds)


def test_checkpoints_are_scored_on_each_dataset(packrun):
    import torch
    from safetensors.torch import save_file

    project = packrun.folder / "study [1]"
    (project / "saved").mkdir(parents=True)
    for name, answer in [("epoch10", 1), ("epoch2", 0)]:
        tensors = {"layers.0.weight": torch.zeros(2, 3), "layers.0.bias": torch.eye(2)[answer]}
        save_file(tensors, project / "saved" / f"{name}.safetensors")
    inputs = np.ones((4, 3), np.float32)
    np.save(project / "x.npy", inputs)
    np.save(project / "y.npy", np.array([0, 0, 0, 1]))
    np.savez(project / "even.npz", images=inputs, labels=np.array([0, 1, 0, 1]))
    (project / "matrix.yaml").write_text("""
        datasets:
          skewed: {plugin: npy, test: {x: x.npy, y: y.npy}}
          even: {plugin: npy, test: {path: even.npz, x: images, y: labels}}
        jobs:
          - task: eval
            model: {plugin: mlp, hidden: []}
            sweep: {grid: {weights: {glob: saved/*.safetensors}, dataset: [skewed, even]}}
    """)
    jobs = packrun.run(project / "matrix.yaml").jobs
    assert list(zip(jobs.weights, jobs.dataset, jobs.test_accuracy, strict=True)) == [
        ("saved/epoch2.safetensors", "skewed", 0.75),
        ("saved/epoch2.safetensors", "even", 0.5),
        ("saved/epoch10.safetensors", "skewed", 0.25),
        ("saved/epoch10.safetensors", "even", 0.5),
    ]


def test_the_default_output_is_under_the_current_directory(packrun):
    packrun("run", packrun.manifest({"name": "../up", "jobs": [SMALL]}))
    assert (packrun.folder / "runs" / ".._up" / "results.h5").exists()
