"""The models of user_code/fusable.py as cases, exported or from Python."""

import shutil

import torch
from python_reference import USER_CODE, imported, seeded
from pytorch_reference import Case, save_plainly


def names_in(*tables):
    return [name for table in tables for name in imported({"python": f"fusable:{table}"})]


def python_case(folder, name, data):
    shutil.copy(USER_CODE / "fusable.py", folder)
    entry = {"python": "fusable:make", "_args_": [name]}
    return Case(f"python-{name}", seeded(entry, 0), data, entry)


def exported_case(folder, name, data):
    torch.manual_seed(0)
    model = imported({"python": "fusable:make"})(name).train()
    entry = {"plugin": "exported", "mode": "both"}
    entry["path"] = save_plainly(model, data.example, folder / f"{name}.pt2")
    return Case(f"exported-{name}", model, data, entry)
