"""The commented examples in jobs/, run by the commands that stand at their tops."""

import gzip
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
from harness import SOURCE_DIR, Run, cmake


def follow(packrun, example):
    """Returns the run, and the lines of the table that the last command printed."""
    shutil.copytree(
        SOURCE_DIR / "jobs", packrun.folder / "jobs", ignore=shutil.ignore_patterns("build")
    )
    for line in re.findall(r"^#   (.*)", (packrun.folder / "jobs" / example).read_text(), re.M):
        program, *words = shlex.split(line.replace("$PWD/build", str(packrun.build_dir)))
        if program == "cmake":
            # Unoptimised, it compiles sooner.
            cmake(packrun.folder, *words, *["-DCMAKE_BUILD_TYPE=None"] * ("-S" in words))
        else:
            process = packrun(*words)
            assert "warning" not in process.stderr
    (directory,) = (packrun.folder / "runs").iterdir()
    return Run(directory, process), process.stdout.split("\n\n")[0].splitlines()


def test_seeds(packrun):
    run, table = follow(packrun, "seeds.yaml")
    accuracy = run.jobs.groupby(["model.hidden", "model.dropout"]).test_accuracy
    assert list(accuracy.count()) == [5, 5, 5]
    assert (accuracy.std() > 0).all()
    assert accuracy.mean()["[128]", 0] > accuracy.mean()["[16]", 0]
    assert len(table) == 1 + 3


def test_a_random_search_with_asha(packrun):
    run, table = follow(packrun, "random-asha.yaml")
    jobs = run.jobs
    assert len(jobs) == 27
    assert jobs.steps_done.sum() < 0.6 * 27 * jobs.steps_done.max()
    best = jobs.loc[jobs.val_loss.idxmin()]
    assert best.test_accuracy > 0.95
    assert f"{best.val_loss:.4f}" in table[1]


def test_train_then_evaluate(packrun):
    run, table = follow(packrun, "train-then-evaluate.yaml")
    jobs = run.jobs
    assert list(jobs.state) == ["stopped"] * 2 + ["done"] * 6
    scores = jobs[jobs.name == "score"].groupby("from").test_accuracy
    assert scores.max()["fit"] < 0.3 < 0.8 < scores.min()["tune"]
    assert len(table) == 1 + 4


def test_an_evaluation_matrix(packrun):
    run, table = follow(packrun, "evaluation-matrix.yaml")
    scores = run.jobs[run.jobs.name == "score"]
    assert len(scores) == 9
    assert list(scores.test_accuracy > 0.9) == list(scores.dataset == scores["parent.dataset"])
    assert [len(row.split()) for row in table[-3:]] == [4, 4, 4]


def test_a_custom_plugin(packrun):
    jobs = follow(packrun, "custom-plugin/study.yaml")[0].jobs
    assert list(jobs["model.width"]) == [64, 48, 32]
    assert list(jobs.id) == ["69750b17c7793aaa", "75e1546b1e1553a4", "069eb5bad7f3ac86"]
    assert (jobs.test_accuracy > 0.9).all()
    assert jobs.val_openness.between(0.1, 0.9).all()


def test_the_asha_benchmark_on_stand_in_data(packrun):
    for seed, split in enumerate(("train", "t10k")):
        pixels = np.random.default_rng(seed).integers(256, size=(250, 2, 2), dtype=np.uint8)
        for name, array in (("images-idx3", pixels), ("labels-idx1", pixels[:, 0, 0] // 26)):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            file = packrun.folder / f"{split}-{name}-ubyte.gz"
            file.write_bytes(gzip.compress(header + array.tobytes()))
    script = SOURCE_DIR / "benchmarks" / "asha.py"
    folders = ["--data", packrun.folder, "--build-dir", packrun.build_dir]
    printed = subprocess.check_output(
        [sys.executable, script, "epochs=3", *folders], env=packrun.env, text=True
    )
    steps = [int(count) for count in re.findall(r"^\| \w+ \| (\d+) ", printed, re.M)]
    assert 64 <= steps[1] < steps[0] == 64 * 3
