"""The benchmark's arithmetic, its reports, and what it does when a contender fails."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from harness import SOURCE_DIR

BENCH = SOURCE_DIR / "benchmarks"
sys.path.append(str(BENCH))

from bench import keys_to_run  # noqa: E402
from contenders import Failure, Timing, Trial, timed  # noqa: E402
from contest import attempt  # noqa: E402
from mps import CONTROL, private_mps  # noqa: E402
from packrun_contenders import steady_rate  # noqa: E402
from report import Report, markdown  # noqa: E402
from workloads import WORKLOADS  # noqa: E402

# Version 1, with made-up figures.
SAMPLE = """{"format": "packrun-bench", "version": 1, "machines": {"cuda": "a GPU"},
 "timings": {"tiny": {
  "pack": {"contender": "packrun", "seconds": 10.0, "steady_rate": 6000.0, "is_scaled": false,
           "scores": {"a": 1.0}, "note": "", "error": ""},
  "pool:8": {"contender": "pool of 8", "seconds": 40.0, "steady_rate": 1000.0, "is_scaled": true,
             "scores": {"a": 1.0}, "note": "scaled", "error": ""}}}}"""


def bench(*arguments):
    command = [sys.executable, BENCH / "bench.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_partial_runs_are_gathered_into_a_table_and_a_chart(tmp_path):
    (tmp_path / "all.json").write_text(SAMPLE)
    later = {
        "pack": Timing("packrun", error="failed: so the earlier timing stays"),
        "pool:16": Timing("pool of 16", 50, 2000),
        "mps:16": Timing("MPS", error="failed: a | b\nc"),
        "vmap": Timing("<vmap>", 20, 1500),
    }
    Report({"cuda": "a GPU"}, {"tiny": later}).write(tmp_path / "later.json")
    files = ["--json", tmp_path / "all.json", "--from", tmp_path / "later.json"]
    process = bench(*files, "--table", tmp_path / "table.md", "--chart", tmp_path / "chart.svg")

    assert process.stdout == (tmp_path / "table.md").read_text()
    assert process.stdout.splitlines()[4:8] == [
        "| `tiny` | packrun | 10.00 | 1.00 | 6,000 | 1.00 |  |",
        "| `tiny` | pool of 8 | 40.00 | 4.00 | 2,000 | 3.00 |"
        " scaled; best of sizes 8, 16; the rate is that of 16 |",
        "| `tiny` | MPS |  |  |  |  | failed: a \\| b c |",
        "| `tiny` | <vmap> | 20.00 | 2.00 | 1,500 | 4.00 |  |",
    ]
    assert "2.00 times as fast as the best of 2 peers (<vmap>)" in process.stdout
    assert len(Report.read(tmp_path / "all.json").timings["tiny"]) == 5
    svg = ElementTree.parse(tmp_path / "chart.svg")
    _, *bars = (float(each.get("width")) for each in svg.findall("{*}rect"))
    assert [bar / bars[0] for bar in bars] == [1, 0.25, 0.5]
    assert "40.0 s, scaled" in [each.text for each in svg.findall("{*}text")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a GPU", "another", "from another cannot join those from a GPU"),
        ('"version": 1', '"version": 2', "another format or version"),
        ("}}}}", "", "cannot read timings"),
    ],
)
def test_timings_that_do_not_belong_are_refused(tmp_path, old, new, message):
    (tmp_path / "all.json").write_text(SAMPLE)
    (tmp_path / "other.json").write_text(SAMPLE.replace(old, new))
    process = bench("--json", tmp_path / "all.json", "--from", tmp_path / "other.json")
    assert process.returncode == 1 and message in process.stderr
    assert (tmp_path / "all.json").read_text() == SAMPLE


def test_accuracies_must_agree_with_packruns():
    scores = {"pack": 0.5, "loop": 0.501, "vmap": 0.52, "fixed:2": 0.501, "exclusive": 0.5}
    timings = {key: Timing(key, 1, scores={"job": score}) for key, score in scores.items()}
    rows = Report({}, {"matrix": timings}).rows("matrix")
    assert [key for key, row in rows.items() if row.error] == ["vmap", "fixed:2"]


def test_the_hidden_share_of_validation():
    seconds_a_step = {"pack": 1.0, "in-turn": 1.2, "overlapped": 1.05}
    timings = {key: Timing(key, 1, 1 / seconds) for key, seconds in seconds_a_step.items()}
    table = markdown(Report({}, {"lone": timings}))
    assert "adds 20.0% in turn and 5.0% overlapped (pack), so overlap hides 75%" in table


def test_the_steady_rate_leaves_out_start_up_and_the_tail(tmp_path):
    records = [{"format": "packrun-journal"}]
    for job, end in (("a", 115), ("b", 140)):
        records.append({"type": "start", "job": job, "time": 100})
        for step in range(100, 1000, 100):
            records.append({"type": "point", "job": job, "step": step, "time": 105 + step / 100})
        records.append({"type": "end", "job": job, "steps_done": 1000, "time": end})
    (tmp_path / "journal").write_text("".join(f"00000000 {json.dumps(r)}\n" for r in records))
    assert steady_rate(tmp_path / "journal") == pytest.approx(200)


@pytest.mark.parametrize(
    ("only", "quick", "keys"),
    [
        (["peers"], True, "loop pool:2 mps:2 mps-graphs:2 vmap"),
        (["mps", "pack", "unfused"], False, "pack mps:2 mps:4"),
        (["pool:3", "policies"], True, "pool:3 exclusive fixed:2 fixed:4 plan"),
    ],
)
def test_contenders_are_chosen(only, quick, keys):
    assert list(keys_to_run(WORKLOADS["saturated"], only, quick)) == keys.split()


def test_a_quick_run_has_slow_peers_only_if_they_are_named():
    assert list(keys_to_run(WORKLOADS["bert"], None, True)) == ["pack", "eager"]
    assert list(keys_to_run(WORKLOADS["bert"], ["streams"], True)) == ["streams"]


def test_a_failure_is_a_row(tmp_path):
    trial = Trial(tmp_path / "absent.yaml", tmp_path, packrun="false")
    timing = attempt(WORKLOADS["tiny"].contender("pack"), trial)
    assert timing.error.startswith("failed: false ended with status 1")


def test_a_contender_that_hangs_is_stopped():
    with pytest.raises(Failure, match=r"did not finish in 0\.1 s"):
        timed(["sh", "-c", "sleep 4000 & sleep 4000"], timeout=0.1)


def test_a_missing_mps_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    timing = attempt(WORKLOADS["tiny"].contender("mps:2"), Trial(tmp_path, tmp_path))
    assert timing.error == f"not run: {CONTROL} is not installed"


def test_an_mps_daemon_that_served_nobody_is_a_failure_and_is_stopped(tmp_path, monkeypatch):
    script = f'#!/bin/sh\nread order\necho "$CUDA_MPS_PIPE_DIRECTORY $1$order" >>{tmp_path}/calls\n'
    (tmp_path / CONTROL).write_text(script)
    (tmp_path / CONTROL).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(Failure, match="no MPS server ran"), private_mps() as environment:
        pipes = environment["CUDA_MPS_PIPE_DIRECTORY"]
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls == [f"{pipes} {order}" for order in ("-d", "get_server_list", "quit")]
