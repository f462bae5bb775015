"""Jobs that are any program: their words, metrics, inputs and place in a study."""

import json
import math
import sys
import textwrap

import pytest
from commands import PYTHON, log_line, seeds, shell
from harness import SOURCE_DIR, mpirun

SHOW = """
    import json, os, sys
    with open(os.environ["PACKRUN_JOB_DIR"] + "/seen", "w") as file:
        json.dump([sys.argv[1:], dict(os.environ), os.getcwd()], file)
    """
AWKWARD = [
    "two words",
    "it's",
    'say "hi"',
    "$(touch pwned)",
    "`id`; *",
    "{seed} ${HOME}",
    "",
    "é\n",
]


def seen(run, job_id):
    return json.loads((run.directory / "jobs" / job_id / "seen").read_text())


def write(packrun, name, text):
    path = packrun.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(text))


def test_each_value_is_one_word_and_no_worker_starts(packrun):
    packrun.env["PACKRUN_WORKER"] = "/no/such/worker"
    write(packrun, "my script.py", SHOW)
    entry = {
        "name": "a 'name' $(x)",
        "command": [*PYTHON, "my script.py", "{params.text}", "--to={params.text}", "{name}"],
        "env": {"TEXT": "<{params.text}>"},
        "device": "cpu",
        "sweep": {"grid": {"params.text": AWKWARD}},
    }
    run = packrun.run([entry], output="out dir")
    for job_id, text in zip(run.jobs.id, AWKWARD, strict=True):
        words, variables, folder = seen(run, job_id)
        assert words == [text, f"--to={text}", entry["name"]]
        assert variables["TEXT"] == f"<{text}>"
        assert variables["CUDA_VISIBLE_DEVICES"] == ""
        assert folder == str(packrun.folder)
    assert not (packrun.folder / "pwned").exists()


def test_one_text_is_split_before_it_is_filled_in(packrun):
    write(packrun, "show.py", SHOW)
    run = packrun.run(f"""
        defaults: {{model: mlp, dataset: synthetic, epochs: 2}}
        jobs:
          - command: >-
              {sys.executable} -S show.py {{params.a}} "x {{params.b}}" '{{{{}}}}' {{params.c}}
              {{*params.c}} {{params.d}} {{params.e}} {{params.f}} {{params.g}} ${{HOME}} {{dir}}
            params: {{a: one two, b: 1e-3, c: [1, 2.0, z], d: 007, e: null, f: "1.10", g: True}}
        """)
    assert seen(run, run.job.id)[0] == [
        *["one two", "x 0.001", "{}", '[1,2.0,"z"]', "1", "2.0", "z", "007", "null", "1.10"],
        *["True", "${HOME}", str(run.directory / "jobs" / run.job.id)],
    ]
    assert (run.job.task, run.job["params.b"]) == ("command", 0.001)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{command: [echo, '{lr}'], params: {lr: 1}}", "did you mean '{params.lr}'"),
        ("{command: [echo], sweep: {grid: {lr: [1, 2]}}}", "as in 'params.lr'"),
        ("{command: [echo], colour: red}", "as in 'params.colour'"),
        ("{command: [echo], retires: 2}", "did you mean 'retries'"),
        ("{command: [echo, '{params.lr']}", "never closed"),
        ("{command: [echo], sweep: {grid: {params.lr: [1, 2]}}}", "'params.lr' never reaches"),
        ("{command: 'echo a && echo b'}", "`&&` would be passed to the program"),
        ("{command: [echo, {dir}]}", "in quotes"),
        ("{command: 'echo \"a'}", "a quote that is never closed"),
        ("{command: []}", "a program and its arguments"),
        ("{command: [no-such-program]}", "no program `no-such-program` on PATH"),
        ("{command: [sh, trian.sh]}", "the script `trian.sh` does not exist"),
        ("{command: [echo], inputs: ['data/*.csv']}", "matches nothing"),
        ("{command: [echo], epochs: 3}", "'epochs' does not apply when task is command"),
        ("{command: [echo], model: {hidden: 3}}", "'model' does not apply when task is command"),
        ("{command: [echo], env: {CUDA_VISIBLE_DEVICES: 1}}", "ask for GPUs with `gpus`"),
        ("{model: mlp, dataset: synthetic, params: {a: 1}}", "'params' does not apply"),
        ("{model: mlp, dataset: synthetic, gpus: 2}", "for a command or a model in Python"),
        ("{name: a, command: [echo]}, {from: a, model: mlp}", "only a command can go on from it"),
    ],
)
def test_mistakes_are_refused_with_their_place(packrun, entry, words):
    said = packrun.refusal(f"jobs: [{entry}]")
    assert "manifest.yaml:1:" in said
    assert words in said


def test_a_shared_parameter_must_reach_some_program(packrun):
    entries = [{"command": ["echo", "{params.lr}"]}, {"command": ["true"]}]
    manifest = packrun.manifest({"defaults": {"params": {"lr": 1}}, "jobs": entries})
    packrun("validate", manifest, "params.lr=2")
    assert (
        "'params.rl' never reaches" in packrun("validate", manifest, "params.rl=2", status=2).stderr
    )
    said = packrun.refusal({"defaults": {"params": {"lr": 1}}, "jobs": entries[1:]})
    assert "'params.lr' never reaches" in said


ARGPARSE = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    import packrun; packrun.log(loss=options.lr + options.seed)
    """
HYDRA = """
    import hydra
    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(config):
        import packrun; packrun.log(loss=config.optim.lr + config.seed)
    main()
    """


@pytest.mark.parametrize("kind", ["argparse", "hydra"])
def test_a_script_runs_a_sweep_with_one_added_line(packrun, kind):
    if kind == "hydra":
        pytest.importorskip("hydra")
    write(packrun, "train.py", HYDRA if kind == "hydra" else ARGPARSE)
    write(packrun, "conf/config.yaml", "{seed: 0, optim: {lr: 1}}")
    command = {
        "argparse": [*PYTHON, "train.py", "--lr={params.lr}", "--seed", "{seed}"],
        "hydra": [sys.executable, "train.py", "optim.lr={params.lr}", "seed={seed}"],
    }[kind] + ["hydra.run.dir={dir}"] * (kind == "hydra")
    grid = {"params.lr": [1e-5, 0.01, 0.1, 0.5], "seed": {"range": [0, 5]}}
    jobs = packrun.run([{"command": command, "inputs": "conf", "sweep": {"grid": grid}}]).jobs
    assert len(jobs) == 20
    assert list(jobs.loss) == list(jobs["params.lr"] + jobs.seed)
    best = packrun("results", "out", "--best", "loss").stdout
    assert "1e-05" in best
    assert "loss" in packrun("results", "out", "--group-by", "params.lr").stdout
    packrun("report", "out")


def test_bad_lines_are_reported_and_lose_no_other(packrun):
    lines = [
        '{"step": 1, "loss": 3, "val/acc": 0.5, "seconds": 99, "seed": 7}',
        "{broken",
        '{"step": 2, "loss": NaN, "note": "text", "val": {"f1": 0.25}}',
        "[1]",
        "",
        '{"step": 5, "epoch": 1, "loss": 1}',
    ]
    write(packrun, "lines", "\r\n".join(lines))
    run = packrun.run([shell('cat lines >>"$PACKRUN_METRICS"; echo hello', name="fit")])
    history = run.table("history")
    assert list(history.step) == [1, 2, 5]
    assert math.isnan(history.loss[1])
    job = run.job
    assert (job.state, job.loss, job.val_f1, job.steps_done) == ("done", 1, 0.25, 5)
    assert (job.seed, job.logged_seed, job.logged_seconds) == (0, 7, 99)
    assert f"{job.id}.jsonl:2: the line is not a JSON object" in run.process.stderr
    log = packrun("logs", "out", "fit").stdout
    assert all(f"{job.id}.jsonl:{line}: " in log for line in (2, 3, 4))
    assert "hello\n" in log


def test_failures_are_told_apart_and_retried_in_the_same_folder(packrun):
    again = f"""cd "$1"; {log_line(step=1, loss=9)}
        [ -e saved ] || {{ touch saved; {log_line(step=2, loss=8)}; exit 1; }}"""
    resumes = f"""cd "$1"; [ -e saved ] || {{ touch saved; {log_line(step=1, loss=9)}
        {log_line(step=2, loss=8)}; exit 1; }}; {log_line(step=2, loss=7)}"""
    entries = [
        shell("echo why >&2; exit 3", name="error"),
        shell("kill -SEGV $$", name="crash"),
        shell("sleep 600", name="timeout", timeout=0.2),
        shell("echo once; sleep 600", name="hang", hang_timeout=0.2),
        shell("echo CUDA out of memory; exit 1", name="memory", threads=1024),
        shell("true", name="skipped", after="error"),
        shell(again, "{dir}", name="again", retries=1),
        shell(resumes, "{dir}", name="resumes", retries=1),
    ]
    run = packrun.run(entries, status=1)
    jobs = run.jobs.set_index("name")
    kinds = ["error", "crash", "timeout", "hang", "memory"]
    assert list(jobs.failure[kinds]) == kinds
    assert jobs.error["error"] == "the command exited with status 3 after printing: why"
    assert list(jobs.state[-3:]) == ["skipped", "done", "done"]
    assert list(jobs.attempts[-2:]) == [2, 2]
    history = run.table("history")
    assert list(history[history.job == jobs.id["again"]].loss) == [9]
    assert list(history[history.job == jobs.id["resumes"]].loss) == [9, 7]


def test_changed_inputs_rerun_in_an_empty_folder_and_old_ones_come_back(packrun):
    script = f'ls "$1" >>ran; echo >>ran; cat data/* >"$1/made"; {log_line(total="$(cat data/*)")}'
    write(packrun, "job.sh", script)
    write(packrun, "data/a.csv", "1")
    entry = {"command": ["sh", "job.sh", "{dir}", "--log=ran"], "inputs": ["data/*.csv"]}

    def launch(*arguments):
        run = packrun.run([entry], *arguments)
        made = (run.directory / "jobs" / run.job.id / "made").read_text()
        return run.job.total, made, (packrun.folder / "ran").read_text()

    assert launch() == launch() == (1, "1", "\n")
    write(packrun, "data/b.csv", "2")
    assert launch() == (12, "12", "\n\n")
    (packrun.folder / "data" / "b.csv").unlink()
    assert launch() == (1, "1", "\n\n")
    assert launch("--rerun") == (1, "1", "\n\n\n")
    write(packrun, "job.sh", script + "\n")
    assert launch() == (1, "1", "\n\n\n\n")
    kept = packrun.folder / "out" / "superseded" / "jobs"
    assert sorted(path.read_text() for path in kept.glob("*/made")) == ["1", "1", "12"]


@pytest.mark.parametrize("inputs", ["models", "models/*", "models/**"])
def test_pythons_bytecode_is_no_input(packrun, inputs):
    write(packrun, "models/net.py", "open('ran', 'a').write('.')")
    entry = {"command": [*PYTHON, "-E", "-c", "import models.net"], "inputs": inputs}
    for _ in range(2):
        packrun.run([entry | {"sweep": seeds(3)}])
    assert (packrun.folder / "models" / "__pycache__").is_dir()
    assert (packrun.folder / "ran").read_text() == "..."


def test_a_named_file_that_the_command_writes_must_be_declared(packrun):
    write(packrun, "model.pt", "old")
    entry = shell('echo new >>"$1"', "model.pt")
    assert "list it in `outputs`" in packrun.run([entry], status=1).job.error
    assert packrun.run([entry | {"outputs": "*.pt"}]).job.state == "done"


def test_a_command_runs_again_after_the_jobs_that_it_follows(packrun):
    def launch(count):
        first = shell('echo "$1" >>parts', "{seed}", name="first", sweep=seeds(count))
        counts = log_line(parts='$(wc -l <"$1")')
        last = shell(f"echo >>ran; {counts}", "parts", name="last", after="first")
        jobs = packrun.run([first, last]).jobs.set_index("name")
        return jobs.parts["last"], len((packrun.folder / "ran").read_text())

    assert [launch(2), launch(2), launch(3)] == [(2, 1), (2, 1), (3, 2)]


def test_early_stopping_ends_at_the_deciding_line(packrun):
    curve = "; ".join(log_line(error_rate=rate) for rate in (5, 4, 4, 6, 1))
    rule = {"method": "patience", "patience": 2, "metric": "error_rate"}
    scores = log_line(epoch="$epoch", score="$((10 - $1))")
    entries = [
        shell(f"{curve}; sleep 600", name="waits", early_stop=rule),
        shell(curve, name="is over", early_stop=rule),
        shell(
            f"for epoch in 0 1 2 3; do {scores}; done",
            "{seed}",
            name="asha",
            threads=1024,
            early_stop={"method": "asha", "metric": "max:score", "reduction": 3},
            sweep=seeds(3),
        ),
    ]
    run = packrun.run(entries)
    assert list(run.jobs.state) == ["stopped", "stopped", "done", "stopped", "stopped"]
    assert list(run.jobs.error_rate[:2]) == [6, 6]
    assert list(run.jobs.steps_done) == [4, 4, 4, 1, 1]
    assert "ASHA stopped it" in packrun("explain", "out", run.jobs.id[4]).stdout


def test_all_params_as_json(packrun):
    entry = shell('echo "$ALL" >>"$PACKRUN_METRICS"', env={"ALL": "{params}"})
    job = packrun.run([entry | {"params": {"loss": 0.5, "size": 3}}]).job
    assert (job["loss"], job["size"]) == (0.5, 3)


def test_the_best_command_hands_on_its_folder_and_its_params(packrun):
    fit = shell(
        f'echo "$1" >"$3/model"; {log_line(score="$(($1 + $2))")}',
        *["{params.width}", "{seed}", "{dir}"],
        name="fit",
        sweep={"grid": {"params.width": [10, 30, 20], "seed": [1, 2]}},
    )
    best = {"job": "fit", "best": "max:score"}
    test = shell(
        log_line(found='$(cat "$1/model")', width="$2"),
        *["{parent.dir}", "{params.width}"],
        **{"name": "test", "from": best},
    )
    refit = {"name": "refit", "from": best | {"mean_over": "seed"}, "seed": 5}
    for _ in range(2):
        jobs = packrun.run([fit, test, refit]).jobs.set_index("name")
        assert (jobs.found["test"], jobs.width["test"], jobs.score["refit"]) == (30, 30, 35)
        assert set(jobs.attempts) == {1}


def test_a_search_draws_params(packrun):
    pytest.importorskip("optuna")
    search = {"samples": 4, "metric": "loss", "parallel": 2, "params.x": {"uniform": [0, 1]}}
    jobs = packrun.run([shell(log_line(loss="$1"), "{params.x}", sweep={"search": search})]).jobs
    assert list(jobs.loss) == list(jobs["params.x"])
    assert jobs.loss.nunique() == 4


def test_commands_and_models_share_a_run_on_two_ranks(packrun):
    data = {"plugin": "synthetic", "train": 64}
    model = {"name": "fit", "model": "mlp", "dataset": data, "loss": "cross_entropy"}
    size = log_line(loss=1, bytes='$(wc -c <"$1")', mpi="$(env | grep -c ^OMPI_)")
    after = shell(size, "{parent.weights}", **{"name": "size", "from": "fit"})
    run = packrun.run([model, after], launcher=mpirun(2))
    fit, sized = run.jobs.iloc
    assert sized.bytes == (run.directory / "weights" / f"{fit.id}.safetensors").stat().st_size
    assert (sized.mpi, sized.logged_loss, fit.loss) == (0, 1, "cross_entropy")


def test_a_plan_uses_the_time_of_an_earlier_run_and_runs_nothing(packrun):
    manifest = packrun.manifest([shell("echo >>ran; sleep 0.1", sweep=seeds(4))])

    def plan():
        return json.loads(packrun("plan", manifest, "--devices", 2, "--json").stdout)

    assert "or else a minute" in plan()["note"]
    assert 120 <= plan()["makespan_seconds"] < 150
    assert not (packrun.folder / "ran").exists()
    longest = packrun.run(manifest).jobs.seconds.max()
    assert 0.1 <= plan()["groups"][0]["seconds_alone"] < longest + 5
    assert "is a command" in packrun("profile", manifest, status=2).stderr


def test_an_input_on_a_nodes_own_disk_is_missing_only_for_a_run(packrun):
    manifest = packrun.manifest([shell("true", inputs="${SLURM_TMPDIR}/x.npy")])
    packrun("validate", manifest)
    assert "'SLURM_TMPDIR' is not set" in packrun("run", manifest, status=2).stderr


def test_the_examples_are_valid(packrun):
    assert packrun("validate", SOURCE_DIR / "jobs" / "scripts" / "sweep.yaml").stderr == ""


def test_the_benchmark_runs_every_command(packrun, monkeypatch):
    monkeypatch.syspath_prepend(SOURCE_DIR / "benchmarks")
    from command_jobs import empty_commands

    ours, xargs, _ = empty_commands(packrun.folder, 120, packrun.program)
    assert "a second" in ours.note
    assert "its rate" in xargs.note
