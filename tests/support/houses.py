"""A table with text columns and gaps, and what scikit-learn makes of it."""

import json

import numpy as np
import pandas as pd
from safetensors import safe_open
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

CATEGORICAL = ["city", "zone"]
INPUTS = ["area", "city", "rooms", "zone"]
PREPARED = {
    "categorical": CATEGORICAL,
    "missing": "mean",
    "normalize": "standard",
    "normalize_y": True,
}


def houses(rows, seed):
    """No two rows have the same area, and one has a city of its own."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": 30 + random.permutation(rows) * 1.5,
            "city": random.choice(["Köln", "Bern", "St. Gallen, Ost", "none"], rows),
            "rooms": random.integers(1, 7, rows).astype(float),
            "zone": random.choice([2.0, 10.0, 1.0], rows),
        }
    )
    table["price"] = (1e6 + 3000 * table.area + 2e4 * random.normal(size=rows)).round(2)
    for column in ("city", "rooms", "zone"):
        table.loc[random.choice(rows, rows // 8, replace=False), column] = np.nan
    table.loc[3, "city"] = f"Aarau {seed}"
    return table


def csv(folder, **tables):
    """A data set with a file for each split. A split's value is a name and a table."""
    entry = {"plugin": "csv"}
    for split, (name, table) in tables.items():
        table.to_csv(folder / name, index=False)
        entry[split] = {"path": name} | ({"y": "price"} if "price" in table else {})
    return entry


def features(training_part, table):
    def step(column):
        if column not in CATEGORICAL:
            return make_pipeline(SimpleImputer(), StandardScaler())
        known = [sorted(training_part[column].dropna().unique())]
        return OneHotEncoder(categories=known, handle_unknown="ignore", sparse_output=False)

    transformer = make_column_transformer(*[(step(column), [column]) for column in INPUTS])
    return transformer.fit(training_part).transform(table)


def weights_file(run, job_id):
    return run.directory / "weights" / f"{job_id}.safetensors"


def statistics(run, job_id):
    with safe_open(weights_file(run, job_id), "pt") as file:
        return json.loads(file.metadata()["packrun.statistics"])
