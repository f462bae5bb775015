"""Runs one random search in full and with ASHA, and compares what they find and what they cost."""

import argparse
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import h5py
from contenders import BUILD_DIR, timed

MANIFEST = Path(__file__).resolve().parents[1] / "jobs" / "bench" / "asha.yaml"


@dataclass
class Search:
    seconds: float
    steps: int
    stopped: int
    most_at_once: int
    # Of the job with the best validation accuracy, in percent.
    val_accuracy: float
    test_accuracy: float


def search(build_dir: Path, output: Path, overrides: list[str]) -> Search:
    packrun = build_dir / "bin" / "packrun"
    seconds, _ = timed([packrun, "run", MANIFEST, *overrides, "--output", output, "--rerun"])
    with h5py.File(output / "results.h5") as file:
        jobs = file["jobs"]
        states = list(jobs["state"].asstr()[:])
        ranked = [row for row, state in enumerate(states) if state in ("done", "stopped")]
        best = max(ranked, key=jobs["val_accuracy"][:].__getitem__)
        return Search(
            seconds,
            int(jobs["steps_done"][:].sum()),
            states.count("stopped"),
            int(jobs["max_co_runners"][:].max()) + 1,
            100 * jobs["val_accuracy"][best],
            100 * jobs["test_accuracy"][best],
        )


def report(full: Search, halved: Search) -> str:
    lines = [
        "| Search | Steps | Stopped | Most at once | Seconds | Best val % | Its test % |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    for name, run in (("full", full), ("ASHA", halved)):
        lines.append(
            f"| {name} | {run.steps:,} | {run.stopped} | {run.most_at_once} | {run.seconds:.1f}"
            f" | {run.val_accuracy:.2f} | {run.test_accuracy:.2f} |"
        )
    lines.append(
        f"\nASHA took {halved.steps / full.steps:.1%} of the steps. Its best job is"
        f" {halved.val_accuracy - full.val_accuracy:+.2f} points from the full search's on val,"
        f" and {halved.test_accuracy - full.test_accuracy:+.2f} on test."
    )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="set for every job")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, help="keep the two runs in this folder")
    parser.add_argument("--build-dir", type=Path, default=BUILD_DIR)
    options = parser.parse_args()
    os.environ["FASHION_MNIST"] = str(options.data.resolve())
    # With no method, its other keys would be refused.
    shared = [text for text in options.overrides if not text.startswith("early_stop.")]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.output or Path(scratch)
        full = search(options.build_dir, folder / "full", [*shared, "early_stop=none"])
        halved = search(options.build_dir, folder / "asha", options.overrides)
    print(report(full, halved))


if __name__ == "__main__":
    main()
