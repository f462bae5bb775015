"""The Lightning workloads, at a tiny size: packrun and the peers do the same work."""

import math
import sys
from dataclasses import replace

import pytest
from harness import SOURCE_DIR

sys.path.append(str(SOURCE_DIR / "benchmarks"))

import contest
import inputs
from contenders import Trial
from manifests import read_jobs
from report import Report
from workloads import WORKLOADS


def timings(name, trial, *keys):
    return {key: contest.attempt(WORKLOADS[name].contender(key), trial) for key in keys}


def small_sweep(packrun, old="", new=""):
    text = WORKLOADS["lightning"].manifest.read_text().replace(old, new)
    text = text.replace("55_000", "3072").replace("epochs: 7", "epochs: 2")
    text = text[: text.index("model.lr")] + "{model.lr: [0.003], seed: [0, 1]}\n"
    (packrun.folder / "sweep.yaml").write_text(text)
    options = {"least_accuracy": 0.7, "timeout": 600, "packrun": packrun.program}
    return Trial(packrun.folder / "sweep.yaml", packrun.folder, "cpu", **options)


def test_the_peers_read_the_whole_sweep():
    jobs = read_jobs(WORKLOADS["lightning"].manifest)
    assert len({job.name for job in jobs}) == 64
    assert {job.kind.steps for job in jobs} == {7 * 860}


def test_a_pool_of_trainers_goes_on_after_a_failure_and_is_scaled(packrun):
    refused = timings(
        "lightning", small_sweep(packrun, "  epochs", "  ema: 0.9\n    epochs"), "pool:2"
    )
    assert "do not know ema" in refused["pool:2"].error
    trial = small_sweep(packrun)
    (part,) = timings("lightning", replace(trial, timed_seconds=1e-9), "pool:2").values()
    (whole,) = timings("lightning", replace(trial, timed_seconds=math.inf), "pool:2").values()
    assert (part.error, part.is_scaled) == ("", True)
    assert part.note.startswith("scaled from 12% of the steps")
    assert (whole.error, whole.is_scaled, len(whole.scores)) == ("", False, 2)


def test_packrun_learns_the_sweep(packrun):
    (timing,) = timings("lightning", small_sweep(packrun), "pack").values()
    assert (timing.error, len(timing.scores)) == ("", 2)


@pytest.mark.filterwarnings("ignore")
def test_checkpoints_get_the_numbers_of_trainer_test(packrun):
    inputs.make_checkpoints(packrun.folder, "cpu", checkpoints=1, images=24)
    manifest = WORKLOADS["checkpoints"].manifest
    trial = Trial(manifest, packrun.folder, "cpu", 0, 0, 1e-9, 600, packrun.program)
    found = timings("checkpoints", trial, "pack", "loop", "pool:2")
    assert [len(timing.scores) for timing in found.values()] == [40, 2, 40]
    assert found["pack"].scores == pytest.approx(found["pool:2"].scores, abs=1e-5)

    found["pool:2"].scores["32-GELU-step=5.ckpt shift3 loss"] += 0.002
    rows = Report({}, {"checkpoints": found}).rows("checkpoints")
    assert [key for key, row in rows.items() if row.error] == ["pool"]
