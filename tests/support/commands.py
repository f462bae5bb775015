"""Command jobs for tests, and GPUs that only a stand-in for NVML knows of."""

import os
import shutil
import sys
from pathlib import Path

from live_run import is_running

# Without `site`, it starts in a few milliseconds.
PYTHON = [sys.executable, "-S"]


def shell(script, *words, **keys):
    """An entry. The script's braces are its own, and it gets `words` as $1 and on."""
    text = script.replace("{", "{{").replace("}", "}}")
    return {"command": ["sh", "-c", text, "sh", *words], **keys}


def seeds(count):
    return {"grid": {"seed": {"range": [0, count]}}}


def log_line(**metrics):
    """Shell text that appends them. A value may be such as `$1`."""
    members = ", ".join(f'\\"{name}\\": {value}' for name, value in metrics.items())
    return f'echo "{{{members}}}" >>"$PACKRUN_METRICS"'


def use_gpu(gibibytes, percent):
    """Shell text, from which on NVML counts the shell as a user of its GPU."""
    return f'echo $CUDA_VISIBLE_DEVICES {gibibytes} {percent} >"$FAKE_NVML/$$"'


def pretend_nvml(packrun, count, taken_gibibytes=0, exclusive=False):
    folder = packrun.folder / "nvml"
    folder.mkdir()
    (folder / str(os.getpid())).write_text(f"0 {taken_gibibytes} 0")
    (folder / "mode").write_text("3" if exclusive else "0")
    packrun.env.pop("CUDA_VISIBLE_DEVICES", None)
    packrun.env |= {
        "LD_LIBRARY_PATH": str(packrun.build_dir / "tests" / "support" / "fake_nvml"),
        "FAKE_NVML": str(folder),
        "FAKE_NVML_GPUS": str(count),
    }


def copy_example(name, folder):
    source = Path(__file__).resolve().parents[2] / "jobs" / name
    return Path(shutil.copytree(source, folder / name))


def processes_of(packrun):
    """Every living process that has this packrun's environment."""
    mark = f"PACKRUN_CACHE={packrun.env['PACKRUN_CACHE']}\0".encode()
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if mark in (entry / "environ").read_bytes() and is_running(entry.name):
                found.append(int(entry.name))
        except OSError:
            continue
    return found
