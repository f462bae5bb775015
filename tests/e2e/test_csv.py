"""The csv dataset, on files that pandas and NumPy wrote. tests/unit/csv has the finer points."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from linear_probe import check_refusals, check_samples
from test_data import echo_job, inputs_seen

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
    datasets["german.csv"]["encoding"] = "windows-1252"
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
        check_samples(packrun, {f"numpy-{classes}": csv("data.txt")}, x, y, classes)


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


def test_what_a_file_leaves_open_is_refused_with_its_key(packrun):
    rows = range(12)
    files = {
        "polish": "a,label\n1,Kraków\n2,Łódź\n".encode("cp1250"),
        "ages": b"a,label\n1.5,41\n2.5,unknown\n3.5,52\n",
        "ids": "".join(["a,id,label\n", *(f"0.5,{7 * n},{n // 6}\n" for n in rows)]).encode(),
        "cases": b"a,label\n1,cat\n2,Cat\n3,dog\n",
        "gaps": b"a,label\n1,cat\n2,NA\n3,dog\n",
        "bare": b"5.5,1\n3.5,0\n",
        "commas": b"a\tlabel\n1,5\t0\n2.500\t1\n",
        "points": b"a\tlabel\n1.234\t0\n",
        "unlabelled": b"a,b\n1,2\n,3\n",
    }
    for name, content in files.items():
        (packrun.folder / name).write_bytes(content)
    predicted = {"test": {"path": "unlabelled"}, "missing": "drop"}
    said = check_refusals(
        packrun,
        {
            "polish: line 2 is not valid UTF-8": csv("polish", "train"),
            "row 3, column 'label': 'unknown' is text in a column of": csv("ages", "train"),
            "the column 'id' only numbers the rows": csv("ids", "train"),
            "'Cat' and 'cat' differ only in case": csv("cases", "train"),
            "the label 'NA' may mark a missing value": csv("gaps", "train"),
            "may be a sample or the names of the columns": csv("bare", "train", y="1"),
            "points: row 2, column 'a': '1.234' could hold": csv("commas", "train") | csv("points"),
            "predictions no longer line up": csv("commas", "train") | predicted,
        },
    )
    for key in ["encoding", "missing_values", "exclude", "ignore_case", "header", "decimal"]:
        assert f"'{key}'" in said
    assert "8 errors" in said


def test_keys_settle_what_a_file_leaves_open(packrun):
    names, x, y = np.array(["Kraków", "Łódź"]), np.arange(12) / 4, np.arange(12) % 2
    table = pd.DataFrame({"a": x, "label": names[y]})
    unknown = pd.DataFrame({"a": [1, -999], "label": ["unknown", names[0]]})
    twins = [f"{name}\u200b" if row < 6 else name for row, name in enumerate(names[y])]
    tables = {
        "ids": table.assign(id=range(12)),
        "twins": table.assign(label=twins),
        "cases": table.assign(label=[*table.label[:6].str.upper(), *table.label[6:]]),
        "words": table.assign(label=np.array(["NA", "None"])[y]),
        "gaps": pd.concat([table, unknown]),
    }
    for name, each in tables.items():
        each.to_csv(packrun.folder / name, index=False)
    table.to_csv(packrun.folder / "polish", encoding="cp1250")
    table.to_csv(packrun.folder / "bare", header=False, index=False)
    keys = {
        "polish": {"encoding": "windows-1250"},
        "ids": {"exclude": ["id"]},
        "twins": {},
        "cases": {"ignore_case": True},
        "words": {"labels": ["NA", "None"], "missing": "drop"},
        "gaps": {"missing_values": ["unknown", -999], "missing": "drop"},
        "bare": {"header": False, **csv("bare", y=1)},
    }
    datasets = {name: csv(name) | {"labels": names.tolist()} | keys[name] for name in keys}
    check_samples(packrun, datasets, x[:, None], y, classes=2)


def test_categories_and_timestamps_reach_the_model_whole(packrun):
    kinds = ["007", "250.1", "250.10", "7", "NA", "None", "café"]
    cells = [*kinds, "café\u200b", ""]
    times = 1_700_000_000 + np.arange(len(cells)) * 3.0
    table = pd.DataFrame({"kind": cells, "time": times, "label": times / 7})
    table.loc[2, "time"] = np.nan
    table.to_csv(packrun.folder / "data.csv", index=False)
    table[::-1].to_csv(packrun.folder / "reversed.csv", index=False)
    data = csv("reversed.csv", "train") | csv("data.csv")
    data |= {"categorical": ["kind"], "missing": "mean", "normalize": "standard"}
    run = packrun.run([echo_job("echo", data)])
    filled = table.time.fillna(table.time.mean())
    expected = np.c_[
        np.eye(8)[[*range(7), 6, 7], :7], (filled - filled.mean()) / filled.std(ddof=0)
    ]
    np.testing.assert_allclose(inputs_seen(run, "echo"), expected, atol=1e-5)


def test_weights_refuse_their_names_in_another_spelling(packrun):
    trained = "town,label\n" + "Köln,café\nBern,tea\n" * 4
    scored = "town,label\nKöln,café\nBern,tea\n"
    files = {"train": trained, "composed": scored, "upper": scored.replace("Köln", "KÖLN")}
    files["town"] = scored.replace("Köln", unicodedata.normalize("NFD", "Köln"))
    for name, text in (files | {"decomposed": unicodedata.normalize("NFD", scored)}).items():
        (packrun.folder / name).write_text(text, encoding="utf-8")
    data = csv("train", "train") | {"categorical": ["town"]}

    def jobs(*names):
        score = {"task": "eval", "from": "fit"}
        fit = {"name": "fit", "model": "mlp", "dataset": data}
        overlap = {"allow_overlap": True}
        return [fit, *(score | {"name": name, "dataset": csv(name) | overlap} for name in names)]

    assert set(packrun.run(jobs("composed")).jobs.state) == {"done"}
    for name in ("decomposed", "town"):
        assert "has letters stored in parts" in packrun.refusal(jobs(name))
    assert "has the category 'KÖLN', and the weights know it as" in packrun.refusal(jobs("upper"))
