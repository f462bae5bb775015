"""Only like jobs compete, and one rule ranks groups everywhere."""

import io
import json
import re

import pandas as pd

DATA = {"plugin": "synthetic", "train": 64, "test": 16, "shape": [6], "classes": 2}
FIT = {
    "name": "fit",
    "model": {"plugin": "mlp", "hidden": [8]},
    "dataset": DATA | {"val_fraction": 0.25},
    "optimizer": {"name": "sgd", "lr": 0.1},
    "batch_size": 16,
}
LOSSES = {"loss": ["cross_entropy", "bce"]}
FOLDS = {"dataset.val_fraction": [0], "dataset.folds": [2], "dataset.fold": [0, 1]}


def page_data(packrun, run):
    packrun("report", run.directory, "--output", "page.html")
    page = (packrun.folder / "page.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def test_from_best_refuses_unlike_candidates_and_only_those(packrun):
    rates = {"optimizer.lr": [0.1, 0.2]}
    seeds = {"dataset.seed": [0, 1]}
    own_val = {"dataset.val_fraction": [0], "dataset.val": [16]}
    contests = [
        ("`loss`", {"grid": LOSSES}, {}),
        ("`dataset.seed`", {"grid": seeds}, {"best": "test_accuracy"}),
        ("`dataset.train`", {"grid": {"dataset.train": [32, 64]}}, {}),
        ("`dataset.split_seed`", {"grid": {"dataset.split_seed": [0, 1]}}, {}),
        ("`dataset.fold`", {"grid": FOLDS | {"seed": [0, 1]}}, {"mean_over": "seed"}),
        (
            "`dataset.seed`",
            {"zip": {"dataset.seed": [0, 1, 2, 3], "optimizer.lr": [0.1, 0.1, 0.2, 0.2]}},
            {"mean_over": "dataset.seed"},
        ),
        (None, {"grid": LOSSES}, {"best": "val_accuracy"}),
        (None, {"grid": {"loss": [None, "cross_entropy"]}}, {}),
        (None, {"grid": {"dataset.normalize": ["none", "standard"]}}, {}),
        (None, {"grid": own_val | {"dataset.train": [32, 64]}}, {}),
        (None, {"grid": FOLDS}, {"best": "test_loss"}),
        (None, {"grid": FOLDS | rates}, {"mean_over": "dataset.fold"}),
        (None, {"grid": seeds}, {"across": "dataset.seed"}),
    ]
    entries = []
    for index, (_, sweep, keys) in enumerate(contests):
        entries.append(FIT | {"name": f"fit{index}", "epochs": index + 1, "sweep": sweep})
        entries.append({"from": {"job": f"fit{index}", "best": "val_loss"} | keys})
    report = json.loads(packrun("validate", packrun.manifest(entries), "--json", status=2).stdout)
    found = [re.findall("`[^`]*`", each["message"]) for each in report["diagnostics"]]
    assert [(names[0], *names[2:]) for names in found] == [
        (f"`fit{index}`", key) for index, (key, _, _) in enumerate(contests) if key
    ]


def test_asha_searches_each_data_set_apart_and_rankings_say_that_they_differ(packrun):
    grid = {"dataset.classes": [2, 10], "optimizer.lr": [0.1, 0.01, 0.001]}
    run = packrun.run([FIT | {"epochs": 9, "early_stop": "asha", "sweep": {"grid": grid}}])
    jobs = run.jobs
    assert jobs.val_loss[:3].max() < jobs.val_loss[3:].min()
    for _, alike in jobs.groupby("dataset.classes"):
        first = run.table("history").query("epoch == 1").set_index("job").val_loss[alike.id]
        assert alike.set_index("id").state[first.idxmin()] == "done"
        assert "stopped" in set(alike.state)

    def said(*arguments):
        process = packrun("results", run.directory, "--best", "val_loss", *arguments)
        return " ".join((process.stdout + process.stderr).split())

    remark = "measures differs with dataset.classes."
    assert remark in run.process.stderr
    assert remark in said()
    assert remark in said("--json")
    assert remark in said("--group-by", "dataset.classes")
    assert remark not in said("--group-by", "optimizer.lr")
    assert remark not in said("--where", "dataset.classes=2")
    assert all(remark in metric["remark"] for metric in page_data(packrun, run)["metrics"])


def test_no_ranking_prefers_a_setting_on_its_survivors(packrun):
    sweep = {"zip": {"epochs": [1, 1, 9, 9], "optimizer.lr": [0.01, 0.02, 0.1, 1e38]}}
    best = {"job": "fit", "best": "val_loss", "mean_over": "optimizer.lr"}
    run = packrun.run([FIT | {"sweep": sweep}, {"name": "refit", "from": best}])
    jobs = run.jobs
    assert list(jobs.state) == ["done", "done", "done", "diverged", "done"]
    assert jobs.val_loss.idxmin() == 2
    assert jobs.epochs[4] == 1

    def table(*arguments):
        command = ["results", run.directory, "--format", "csv", *arguments]
        return pd.read_csv(io.StringIO(packrun(*command).stdout))

    for order in (["--best", "val_loss"], ["--sort", "val_loss"], ["--sort", "val_loss_mean"]):
        groups = table("--group-by", "epochs", *order)
        assert (list(groups.epochs), list(groups.ranked)) == ([1, 9], [True, False])
    cells = table("--pivot", "epochs,name", "--metric", "val_loss")
    assert list(cells.fit.isna()) == [False, True]
    assert all(metric["lacking"] == [3] for metric in page_data(packrun, run)["metrics"])
