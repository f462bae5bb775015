"""`packrun schema`, judged by a JSON Schema validator and against `packrun validate`."""

import json
import re

import pytest
import yaml
from harness import SOURCE_DIR, Packrun

jsonschema = pytest.importorskip("jsonschema")

HEAD = "defaults: {model: mlp, dataset: {plugin: synthetic, train: 8, val: 8, test: 8}}\njobs:\n"
GOOD = [
    "steps: 3e4, batch_size: 20_000, shuffle: 'no', name: 1.10, x-note: [anything]",
    "optimizer: {name: sgd, lr: 1e-3}, optimizer.momentum: .9, clip_grad_norm: null",
    "model: {plugin: mlp, hidden: 8}, model.dropout: 0.1, schedule: cosine, name: fit",
    "model: {plugin: mischief, does: nothing}, validate_every: 10 steps",
    "dataset: {normalize: {mean: 0, std: [1]}}, epochs: 2, early_stop: asha",
    "dataset.normalize.mean: 0, dataset.normalize: {std: 2}",
    "task: eval, batch_size: auto, from: fit, after: [fit]",
    "from: {job: [fit], best: 'min:val_loss'}",
    "sweep: {grid: {optimizer: [adam, {name: sgd}], seed: {range: [1, 3]}, model: {hidden: [4]}}}",
    "sweep: {zip: [{epochs: [3, 4], optimizer: {lr: [1, 2]}}], exclude: {epochs: 3}}",
    "sweep: {random: {samples: 2, seed: 1, optimizer: {lr: {log_uniform: [1e-3, 1]}}}}",
    "sweep: {random: {samples: 2, seed: {integer: [5, 99]}, precision: {choice: [fp32]}}}",
    "sweep: {search: {samples: 2, sampler: tpe, parallel: 1, epochs: {integer: [5, 6]}}}",
    "epochs: 7, tags: {group: wide}, tags.round: 2",
]
BAD = [
    "epoch: 3",
    "epochs: 0",
    "epochs: 2.5",
    "epochs: many",
    "seed: [1, 2]",
    "shuffle: maybe",
    "optimizer: adagrad",
    "optimizer: {learning_rate: 0.1}",
    "optimizer.betas: [0.9, 1]",
    "validate_every: 3 days",
    "model: {plugin: mlp, channels: [4]}",
    "model: {plugin: mlp, activation: rleu}",
    "dataset: {plugin: synthetic, train: {x: a.npy}}",
    "from: {job: job-1, bets: val_loss}",
    "sweep: {gird: {seed: [1]}}",
    "sweep: {grid: {epochs: [1, 0]}}",
    "sweep: {grid: {epochs: {uniform: [1, 2]}}}",
    "sweep: {random: {epochs: {integer: [1, 2]}}}",
    "sweep: {random: {samples: 2, optimizer.lr: {loguniform: [1, 2]}}}",
    "sweep: {search: {samples: 2, sampler: best, epochs: {integer: [5, 6]}}}",
    "sweep: {exclude: [{sed: 1}]}",
]


def manifest_of(entries):
    return HEAD + "".join(f"  - {{{keys}}}\n" for keys in entries)


@pytest.fixture(scope="module")
def schema(build_dir, tmp_path_factory):
    packrun = Packrun(build_dir, tmp_path_factory.mktemp("schema"), "cpu")
    del packrun.env["PACKRUN_PLUGIN_PATH"]
    written = json.loads(packrun("schema").stdout)
    jsonschema.Draft7Validator.check_schema(written)
    return jsonschema.Draft7Validator(written)


def test_it_accepts_what_validation_accepts(packrun, schema):
    packrun("validate", packrun.manifest(manifest_of(GOOD)))
    schema.validate(yaml.safe_load(manifest_of(GOOD)))


def test_it_accepts_python_objects(schema):
    entries = [
        "model: {python: 'net:Net', hidden: {a: [1]}}, loss: {python: 'l:L', delta: 1}",
        "dataset: {train: {python: 'd:D', transform: {python: 'd:t'}}}, model.width: null",
        "optimizer: {python: 'o:O', betas: x}, optimizer.alpha: 1, schedule.every: epoch",
        "schedule: {python: 's:S', T_max: 1}, sweep: {grid: {dataset: [{python: 'd:D', a: 1}]}}",
        "sweep: {grid: {loss.delta: [1, 2], optimizer.alpha: [1], loss: [mse, {python: 'l:L'}]}}",
    ]
    manifest = yaml.safe_load(manifest_of(entries))
    manifest["datasets"] = {"a": {"python": "d:D"}, "b": {"test": {"python": "d:D"}}}
    schema.validate(manifest)
    assert not schema.is_valid(yaml.safe_load(manifest_of(["loss: {python: Huber}"])))


def test_it_marks_the_lines_that_validation_refuses(packrun, schema):
    text = manifest_of(BAD)
    report = json.loads(packrun("validate", packrun.manifest(text), "--json", status=2).stdout)
    refused = {found["line"] - 3 for found in report["diagnostics"]}
    marked = {error.path[1] for error in schema.iter_errors(yaml.safe_load(text))}
    assert marked == refused == set(range(len(BAD)))
    assert not schema.is_valid({"jobs": [{}], "polcy": "pack"})
    assert schema.is_valid({"jobs": [{}], "slurm": {"cpus_per_task": 2, "--site": "x"}})
    assert not schema.is_valid({"jobs": [{}], "slurm": {"partiton": "gpu"}})


def test_it_accepts_every_example(schema):
    files = list((SOURCE_DIR / "jobs").rglob("*.yaml"))
    assert files
    for file in files:
        schema.validate(yaml.safe_load(file.read_text()))


def test_the_reference_names_every_key(schema):
    written = set(
        re.findall(r"`([\w.]+)[`:]", (SOURCE_DIR / "docs/reference/manifest.md").read_text())
    )
    top = schema.schema["properties"]
    entry = top["jobs"]["items"]["properties"]
    keys = {*top, *entry, *entry["sweep"]["properties"]}
    keys |= {f"from.{key}" for key in entry["from"]["anyOf"][1]["properties"]}
    # Groups are known by their keys, and plugins have pages of their own.
    groups = {key.rpartition(".")[0] for key in keys}
    assert {key for key in keys - groups if not key.startswith(("model.", "dataset."))} <= written
