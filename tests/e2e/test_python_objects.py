"""Python code from the manifest to the results: errors, output, inputs, and the interpreter."""

import json
import os
import py_compile
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import SOURCE_DIR, Run, mpirun

NET = """
import ctypes, logging, os, subprocess, sys, time, warnings
from pathlib import Path
import torch

class Net(torch.nn.Linear):
    def __init__(self, width=10, does="", **others):
        super().__init__(8, width)
        self.does, self.calls = does, 0
        if does == "talk":
            print("given", others)
            logging.warning("logged %s", others["word"])
            warnings.warn("warned")
        if does == "spawn":
            Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
            Path("ready").touch()
            time.sleep(600)

    def forward(self, x):
        self.calls += 1
        if self.calls == 50:
            {
                "raise": lambda: 1 / 0,
                "exit": lambda: sys.exit(0),
                "_exit": lambda: os._exit(0),
                "crash": lambda: ctypes.string_at(0),
                "hang": lambda: time.sleep(600),
            }.get(self.does, lambda: None)()
        return super().forward(x)

def strict(width):
    return Net(width // 0)
"""
DEFAULTS = "defaults: {dataset: {plugin: synthetic, train: 64, shape: [8]}, batch_size: 8}\n"


def with_net(packrun, *entries):
    (packrun.folder / "net.py").write_text(NET)
    return packrun.manifest(DEFAULTS + "jobs:\n" + "".join(f"  - {each}\n" for each in entries))


def test_validation_shows_each_mistake_at_its_line(packrun):
    manifest = with_net(
        packrun,
        "model: {python: 'net:strict', widht: 3}",
        "model: {python: 'net:strict', width: 3}",
        "model: {python: 'absent:Net'}",
        "{model: mlp, optimizer: {python: 'torch.optim:RMSprop', alhpa: 0.9}}",
        "{model: mlp, loss: {python: 'torch.nn:CrossEntropyLoss', smoothing: 0.1}}",
        "{model: mlp, schedule: {python: 'torch.optim.lr_scheduler:StepLR', stepsize: 1}}",
        "model: {python: 'net:Net'}",
    )
    report = json.loads(packrun("validate", manifest, "--json", status=2).stdout)
    said = {each["line"]: each["message"] for each in report["diagnostics"]}
    assert list(said) == [3, 4, 5, 6, 7, 8]
    for line, meant in {3: "width", 6: "alpha", 7: "label_smoothing", 8: "step_size"}.items():
        assert f"did you mean `{meant}`" in said[line]
    assert "return Net(width // 0)" in said[4]
    assert "ZeroDivisionError" in said[4]
    assert "PACKRUN_PYTHON" in said[5]


def test_each_job_has_its_arguments_as_columns_and_its_output_in_its_log(packrun_everywhere):
    packrun = packrun_everywhere
    run = packrun.run(
        with_net(
            packrun,
            "model: {python: 'net:Net', does: talk, rate: 1e-3, none: null,\n"
            "            sizes: {b: 1, a: [2]}}\n"
            "    sweep: {grid: {model.word: [one, '2']}}",
        )
    )
    jobs = run.jobs.set_index("model.word")
    assert list(jobs["model.rate"]) == [1e-3, 1e-3]
    for word, other in [("one", "2"), ("2", "one")]:
        log = packrun("logs", "out", jobs.id[word]).stdout
        given = {"none": None, "rate": 1e-3, "sizes": {"b": 1, "a": [2]}, "word": word}
        assert f"given {given}" in log
        assert f"logged {word}" in log
        assert "UserWarning: warned" in log
        assert f"logged {other}" not in log
    assert "torch==2." in run.table("provenance/launches").python_packages[0]


def test_a_model_that_goes_wrong_fails_alone(packrun):
    ways = ["raise", "exit", "_exit", "crash", "hang", "nothing"]
    manifest = with_net(
        packrun,
        "{model: {python: 'net:Net'}, steps: 60, hang_timeout: 5s, "
        f"sweep: {{grid: {{model.does: {ways}}}}}}}",
    )
    jobs = packrun.run(manifest, status=1).jobs.set_index("model.does")
    assert list(jobs.failure[ways]) == ["error", "error", "crash", "crash", "hang", ""]
    assert jobs.state["nothing"] == "done"
    assert 'net.py", line' in jobs.error["raise"]
    assert 'net.py", line' in jobs.error["crash"]
    assert "SystemExit" in jobs.error["exit"]


EDITED = {
    "first.py": """
import torch
from pathlib import Path

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(8, 10)
        if Path("edit").exists():  # as a user might, while the run goes on
            Path("scale.py").write_text("SCALE = 0")

    def forward(self, x):
        from scale import SCALE
        return super().forward(x) * SCALE
""",
    "second.py": """
import torch
from pathlib import Path

def make():
    return torch.nn.Linear(8, int((Path(__file__).parent / "classes.txt").read_text()))
""",
    "scale.py": "SCALE = 1",
    "classes.txt": "10",
}


def with_two_models(packrun):
    for name, text in EDITED.items():
        (packrun.folder / name).write_text(text)
    return packrun.manifest(
        DEFAULTS + "jobs:\n"
        "  - {name: first, model: {python: 'first:Net'}}\n"
        "  - {name: second, model: {python: 'second:make'}}\n"
    )


UNIFORM_LOSS = pytest.approx(2.302585)  # of outputs that are all 0


def test_an_edit_reruns_its_jobs_and_no_others(packrun):
    manifest = with_two_models(packrun)
    # Python itself would go on using this.
    py_compile.compile(
        packrun.folder / "scale.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    )
    before = packrun.run(manifest).jobs.set_index("name")
    (packrun.folder / "scale.py").write_text("SCALE = 0")
    run = packrun.run(manifest)
    after = run.jobs.set_index("name")
    assert "scale.py has changed" in run.process.stderr
    assert before.train_loss["first"] != UNIFORM_LOSS
    assert after.train_loss["first"] == UNIFORM_LOSS
    assert after.start_time["second"] == before.start_time["second"]


def test_a_submitted_run_keeps_its_code_on_every_rank(packrun):
    manifest = with_two_models(packrun)
    submitted = json.loads(
        packrun("submit", manifest, "--output", "out", "--print", "--json").stdout
    )
    assert "PACKRUN_PYTHON=/" in submitted["script"]
    (packrun.folder / "edit").touch()
    (packrun.folder / "second.py").unlink()
    process = packrun("run", submitted["frozen_manifest"], "--output", "out", launcher=mpirun(2))
    jobs = Run(packrun.folder / "out", process).jobs.set_index("name")
    assert list(jobs.state) == ["done", "done"]
    assert set(jobs["rank"]) == {0, 1} or len(os.sched_getaffinity(0)) == 1
    assert jobs.train_loss["first"] != UNIFORM_LOSS
    (packrun.folder / "edit").unlink()
    again = packrun.run(with_two_models(packrun)).jobs.set_index("name")
    assert list(again.start_time) == list(jobs.start_time)


def test_no_child_or_copy_outlives_a_killed_rank(packrun):
    manifest = with_net(packrun, "model: {python: 'net:Net', does: spawn}")
    env = packrun.env | {"TMPDIR": str(packrun.folder)}
    with subprocess.Popen([packrun.program, "validate", manifest], env=env) as rank:
        while not (packrun.folder / "ready").exists():
            assert rank.poll() is None
            time.sleep(0.05)
        (copies,) = packrun.folder.glob("packrun-code-*")
        rank.send_signal(signal.SIGKILL)
    command = Path("/proc", (packrun.folder / "child").read_text(), "cmdline")
    for _ in range(600):
        if not copies.exists() and (not command.exists() or not command.read_text()):
            return
        time.sleep(0.05)
    pytest.fail("the child still runs, or the copies of the modules are left")


@pytest.mark.parametrize(
    ("torch", "words"),
    [
        ("raise ImportError('no such luck')", "cannot import torch (no such luck)"),
        ("__version__ = '1.13.1'\nclass version: cuda = None", "has torch 1.13.1"),
    ],
)
def test_an_interpreter_that_does_not_fit_is_named(packrun, torch, words):
    (packrun.folder / "other").mkdir()
    (packrun.folder / "other" / "torch.py").write_text(torch)
    packrun.env["PYTHONPATH"] = "other"
    said = packrun.refusal(with_net(packrun, "model: {python: 'net:Net'}"))
    assert words in said
    assert "built for torch 2." in said
    assert "PACKRUN_PYTHON" in said


def test_only_python_code_needs_an_interpreter(packrun):
    packrun.env["PACKRUN_PYTHON"] = "/nowhere/python"
    assert packrun.run(with_net(packrun, "{name: python, model: mlp}")).job.state == "done"
    assert "/nowhere/python" in packrun.refusal(with_net(packrun, "model: {python: 'net:Net'}"))


def test_the_demo_in_python_learns(packrun):
    assert packrun.run(SOURCE_DIR / "jobs" / "demo-python.yaml").jobs.test_accuracy.min() > 0.5


GENERATING = """
import importlib.util, os, sys
from pathlib import Path
import torch

def net():
    # As Inductor writes and loads its modules.
    file = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "ab", "cabc.py")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("tuned = []")
    spec = importlib.util.spec_from_file_location("cabc", file)
    spec.loader.exec_module(sys.modules.setdefault("cabc", importlib.util.module_from_spec(spec)))
    return torch.nn.Linear(4, 2)

class Moved(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        x = torch.full((4,), index / 16)
        return (x.cuda() if index > 3 else x), index % 2
"""


def test_generated_code_is_no_input_and_a_sample_may_name_a_gpu(packrun):
    (packrun.folder / "generating.py").write_text(GENERATING)
    packrun.env["TORCHINDUCTOR_CACHE_DIR"] = str(packrun.folder / "scratch")
    job = {
        "model": {"python": "generating:net"},
        "dataset": {"train": {"python": "generating:Moved"}},
    }
    run = packrun.run([job])
    assert run.job.state == "done"
    copied = {path.name for path in (run.directory / "python-modules").rglob("*.py")}
    assert copied == {"generating.py"}
