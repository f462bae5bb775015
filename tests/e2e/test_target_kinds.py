"""Whole numbers are classes only where nothing suggests that they are quantities."""

import numpy as np
import pandas as pd
from houses import csv, statistics
from test_data import arrays

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 2)).astype("f4")
VISITS = np.clip((X[:, 0] * 3 + 8).round(), 0, 19).astype(int)
ROWS = np.arange(400)


def column(folder, name, y, **keys):
    table = pd.DataFrame(X, columns=["a", "b"]).assign(price=y)
    return {
        "name": name,
        "model": "mlp",
        "dataset": csv(folder, train=(f"{name}.csv", table)),
    } | keys


def array(folder, name, y, **keys):
    return {"name": name, "model": "mlp", "dataset": arrays(folder, name, train=(X, y))} | keys


def test_counts_and_ages_must_say_what_they_are(packrun, tmp_path):
    halves = np.where(ROWS == 7, 0.5, ROWS % 3)
    stray = arrays(tmp_path, "stray", train=(X, ROWS % 3), test=(X + 1, halves))
    refused = {
        f"to {VISITS.max()}, and the largest are rare": column(tmp_path, "visits", VISITS),
        "from 0 to 10, and the largest are rare": array(
            tmp_path, "counts", np.minimum(RANDOM.geometric(0.35, 400) - 1, 10)
        ),
        "from 1 to 60\n": column(tmp_path, "ages", 1 + ROWS % 60),
        "from 0 to 15, with gaps": column(tmp_path, "doses", ROWS % 4 * 5),
        "from 3 to 8\n": array(tmp_path, "ratings", 3 + ROWS % 6),
        "holds 0.5, in sample 7 of `test`": {"model": "mlp", "dataset": stray},
    }
    said = packrun.refusal(list(refused.values()))
    assert [message for message in refused if message not in said] == [], said
    assert said.count("state `target: values`") == len(refused)


def test_ordinary_labels_and_stated_intents_need_no_other_key(packrun, tmp_path):
    unbalanced = np.repeat([0, 1, 2, 3], [300, 70, 22, 8])
    scaled = column(tmp_path, "scaled", VISITS)
    scaled["dataset"]["normalize_y"] = True
    kinds = {
        "classes": [
            column(tmp_path, "rare", ROWS < 9),
            column(tmp_path, "digits", RANDOM.integers(0, 10, 400)),
            column(tmp_path, "cultivars", 1 + ROWS % 3),
            column(tmp_path, "unbalanced", unbalanced),
            array(tmp_path, "many", ROWS % 40),
            column(tmp_path, "entropy", VISITS, loss="cross_entropy"),
            column(tmp_path, "f1", VISITS, metrics=["f1_macro"]),
        ],
        "values": [
            column(tmp_path, "mae", VISITS, loss="mae"),
            column(tmp_path, "rmse", VISITS, metrics=["rmse"]),
            scaled,
        ],
    }
    run = packrun.run([*kinds["classes"], *kinds["values"]], "save.weights=last")
    ids = run.jobs.set_index("name").id
    for kind, jobs in kinds.items():
        for job in jobs:
            assert statistics(run, ids[job["name"]])["target"]["kind"] == kind, job["name"]
