"""The README and the manual: their links lead somewhere, and their commands run as written."""

import os
import re
import sys
from pathlib import Path

import pytest
import yaml
from harness import SOURCE_DIR, Run
from slurm_cluster import User

DOCS = SOURCE_DIR / "docs"
PAGES = [*SOURCE_DIR.glob("*.md"), *DOCS.rglob("*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
INSTALLING = ("pip install", "scripts/")


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """The file and the anchor of each link that stays in the project."""
    for target in re.findall(r'(?:\]\(|src=")([^)"]+)', re.sub("`.*?`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_anchors_resolve():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    broken = [
        f"{page}: {file}#{anchor}"
        for page, file, anchor in found
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_leads_to_every_page():
    assert set(DOCS.rglob("*.md")) <= {file for file, _ in links(SOURCE_DIR / "README.md")}


def test_pages_that_the_source_names_exist():
    named = {
        name.decode()
        for folder in ("cmake", "jobs", "plugins", "python", "runner", "schedulers", "scripts")
        for file in (SOURCE_DIR / folder).rglob("*")
        if file.is_file() and file.suffix != ".pyc"
        for name in re.findall(rb"docs/[\w/-]+\.md", file.read_bytes())
    }
    assert len(named) > 5
    assert {name for name in named if not (SOURCE_DIR / name).exists()} == set()


def follow(page, user):
    """Writes each file that starts with its name, and types each command. Returns their output."""
    packrun = user.packrun
    folders = [packrun.program.parent, Path(sys.executable).parent, os.environ["PATH"]]
    packrun.env["PATH"] = ":".join(map(str, folders))
    packrun.env["PYTHONPATH"] = str(packrun.build_dir / "share" / "packrun" / "python")
    printed = []
    for language, text in blocks(page):
        if language not in {"sh", "console"}:
            (packrun.folder / re.match(r"# (\S+)\n", text)[1]).write_text(text)
            continue
        for line in re.findall(r"^\$ (.*)" if language == "console" else ".+", text, re.MULTILINE):
            if not line.startswith(INSTALLING):
                # The private Slurm grants GPUs that do not exist.
                device = " --device cpu" if line.startswith("packrun submit") else ""
                printed.append(user("bash", "-c", line + device))
    return printed


def test_the_readme_prints_what_it_shows(packrun):
    readme = SOURCE_DIR / "README.md"
    header, *rows = follow(readme, User(packrun, []))[-1].splitlines()
    shown = readme.read_text(encoding="utf-8").split(header + "\n")[1].split("```")[0]
    for ours, theirs in zip(rows, shown.splitlines(), strict=True):
        # Another processor may round differently.
        numbers = [[float(word) for word in line.split()] for line in (ours, theirs)]
        assert numbers[0] == pytest.approx(numbers[1], abs=0.03)


def test_the_tutorial_goes_through_slurm_to_a_data_frame(packrun, slurm):
    *_, frame = follow(DOCS / "start" / "tutorial.md", User(packrun, slurm))
    run = Run(packrun.folder / "runs" / "study", None)
    assert list(run.jobs.state) == ["done"] * 4
    assert set(run.jobs.host) <= {"n1", "n2"}
    means = run.jobs.groupby("optimizer.lr").test_accuracy.mean()
    assert means.max() > 0.9
    assert frame == str(means)


def test_the_pieces_of_a_study_run_together(packrun):
    pieces = [text for kind, text in blocks(DOCS / "how-to" / "studies.md") if kind == "yaml"]
    entries = [entry for piece in pieces for entry in yaml.safe_load(piece)]
    data = {"plugin": "synthetic", "train": 40, "test": 8, "classes": 2, "val_fraction": 0.2}
    defaults = {"model": {"plugin": "mlp", "hidden": [4]}, "dataset": data}
    jobs = packrun.run({"defaults": defaults, "jobs": entries}).jobs
    assert set(jobs.name) == {entry["name"] for entry in entries}
    assert set(jobs.state) <= {"done", "stopped"}
