"""What large inputs add to the start of a run. It needs no GPU, and 10 GB of disk and of memory."""

import json
from pathlib import Path

import numpy as np
from contenders import PACKRUN, Timing, timed

WIDTH = 25_000
SAMPLES_PER_FILE = 10_000  # a gigabyte
REPEATS = 5


def write_manifest(folder: Path, files: int, samples: int) -> Path:
    """One step of training on each of the files."""
    folder.mkdir()
    draw = np.random.default_rng(0)
    for index in range(files):
        np.save(folder / f"x{index}.npy", draw.random((samples, WIDTH), dtype=np.float32))
    np.save(folder / "y.npy", np.arange(samples) % 2)
    job = {
        "model": {"plugin": "mlp", "hidden": []},
        "dataset": {"plugin": "npy", "train": {"y": "y.npy"}},
        "steps": 1,
        "sweep": {"grid": {"dataset.train.x": {"glob": "x*.npy"}}},
    }
    (folder / "inputs.yaml").write_text(json.dumps({"jobs": [job]}))
    return folder / "inputs.yaml"


def inputs(folder: Path, gigabytes: int = 10) -> list[Timing]:
    """The same command after a finished run, with tiny files and with large ones."""
    cache = folder / "cache"

    def start(manifest: Path, *, has_hashes: bool = True) -> float:
        if not has_hashes:
            (cache / "file-hashes").unlink()
        command = [PACKRUN, "run", manifest, "--device", "cpu", "--output", manifest.parent / "out"]
        return timed(command, manifest.parent, {"PACKRUN_CACHE": str(cache)})[0]

    def median_start(manifest: Path, *, has_hashes: bool = True) -> float:
        return float(np.median([start(manifest, has_hashes=has_hashes) for _ in range(REPEATS)]))

    tiny = write_manifest(folder / "tiny", gigabytes, 2)
    large = write_manifest(folder / "large", gigabytes, SAMPLES_PER_FILE)
    for manifest in (tiny, large):
        start(manifest)
    known = median_start(large)
    unknown = median_start(large, has_hashes=False)
    rate = f"hashing runs at {gigabytes / (unknown - known):.1f} GB/s"
    return [
        Timing("again, tiny inputs", median_start(tiny)),
        Timing(f"again, {gigabytes} GB", known),
        Timing(f"again, {gigabytes} GB not yet hashed", unknown, note=rate),
    ]
