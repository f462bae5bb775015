"""The csv dataset, on files that pandas and NumPy wrote. tests/unit/csv has the finer points."""

import numpy as np
import pandas as pd
import pytest
from linear_probe import check_refusals, check_samples

NAMES = np.array(["ant, red", "bee", "café"])
INPUTS = ["größe", "unit price", "sold"]


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "größe": random.normal(size=30),
            "unit price": random.uniform(0, 5000, size=30).round(2),
            "sold": random.random(30) < 0.5,
            "label": NAMES[random.integers(3, size=30)],
        }
    )


def csv(path, split="test", **keys):
    return {"plugin": "csv", split: {"path": path, "y": "label", **keys}}


def classes_of(table):
    return np.searchsorted(NAMES, table.label)


def test_every_way_of_saving_gives_the_same_samples(packrun, table):
    ways = {
        "clean.csv": {"index": False},
        "index.csv": {},
        "excel.csv": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
        "german.csv": {"encoding": "cp1252", "sep": ";", "decimal": ","},
        "unicode.txt": {"encoding": "utf-16", "sep": "\t"},
        "quoted.csv": {"quoting": 1, "decimal": ","},
        "grouped.csv": {"float_format": "{:,}".format},
        "spaces.txt": {"sep": " ", "index": False},
        "small.csv.gz": {},
    }
    for name, keys in ways.items():
        table.to_csv(packrun.folder / name, **keys)
    titled = "Sales, by label\n\n" + table.to_csv() + ",,,,\n"
    (packrun.folder / "titled.csv").write_text(titled, encoding="utf-8")
    table.to_csv(packrun.folder / "tilde.csv", sep="~", decimal=",")
    datasets = {name: csv(name) for name in [*ways, "titled.csv"]}
    datasets["stated"] = {**csv("tilde.csv"), "delimiter": "~", "decimal": ","}
    check_samples(packrun, datasets, table[INPUTS], classes_of(table), classes=3)


def test_splits_share_columns_and_classes_by_name(packrun, table):
    table.to_csv(packrun.folder / "train.csv")
    table.assign(note="text").to_csv(packrun.folder / "noted.csv")
    test = table[table.label != NAMES[0]]
    test[["label", *reversed(INPUTS)]].assign(id="k").to_csv(packrun.folder / "test.csv")
    test.set_axis([*"abc", "label"], axis=1).to_csv(packrun.folder / "renamed.csv")
    train = csv("train.csv", "train")
    datasets = {
        "all": {**train, **csv("test.csv")},
        "listed": {**csv("noted.csv", "train", x=INPUTS), **csv("test.csv")},
        "listed-backwards": {**train, **csv("test.csv", x=INPUTS[::-1])},
        "renamed": {**train, **csv("renamed.csv", x=[*"abc"])},
    }
    check_samples(packrun, datasets, test[INPUTS], classes_of(test), classes=3)


def test_numeric_targets_are_classes_or_values(packrun):
    x = np.random.default_rng(0).normal(size=(20, 3))
    for y, classes in [(np.arange(20) % 4, 4), (x.sum(1), 0)]:
        np.savetxt(packrun.folder / "data.txt", np.column_stack([x, y]), header="a b c label")
        check_samples(packrun, {"numpy": csv("data.txt")}, x, y, classes)


def test_errors_name_the_file_and_the_place(packrun, table):
    table.to_csv(packrun.folder / "good.csv")
    table.drop(columns="sold").to_csv(packrun.folder / "narrow.csv")
    table.to_csv(packrun.folder / "cut.csv.gz")
    (packrun.folder / "cut.csv.gz").write_bytes((packrun.folder / "cut.csv.gz").read_bytes()[:-30])
    table.loc[4, "größe"] = np.nan
    table.to_csv(packrun.folder / "gap.csv")
    good = csv("good.csv", "train")
    check_refusals(
        packrun,
        {
            "gap.csv: row 6, column 'größe': the cell is empty": csv("gap.csv", "train"),
            "good.csv: there is no column 'class'": csv("good.csv", "train", y="class"),
            "narrow.csv: there is no column 'sold'": {**good, **csv("narrow.csv")},
            "lists 1 columns, but the first split has 3": {**good, **csv("good.csv", x=["sold"])},
            "cut.csv.gz: ": csv("cut.csv.gz", "train"),
            "takes its output size from 'y'": {
                "plugin": "csv",
                "train": {"path": "good.csv", "x": INPUTS},
            },
            "csv needs a split": {"plugin": "csv"},
            "'delimiter' must be tab, or one": {**good, "delimiter": "::"},
        },
    )


def test_doubtful_label_gets_a_warning(packrun):
    (packrun.folder / "data.csv").write_text("a,label\n1,0\n2,1\n3,l\n")
    manifest = packrun.manifest([{"model": {"plugin": "mlp"}, "dataset": csv("data.csv", "train")}])
    assert "row 4, column 'label': 'l' is text" in packrun("validate", manifest).stderr
