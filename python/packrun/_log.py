"""Metrics from a script that packrun runs as a command."""

import json
import os
from collections.abc import Mapping
from typing import Any


def _number(value: Any) -> Any:
    """A tensor or a NumPy scalar as a number. Anything else is text, which packrun reports."""
    try:
        return value.item()
    except (AttributeError, RuntimeError, ValueError):
        return str(value)


def log(metrics: Mapping[str, Any] | None = None, /, **more: Any) -> None:
    """Adds a row to the job's history, as in `packrun.log(step=3, val_loss=0.2)`.

    It does nothing outside a command, or in any process of `torchrun` but the first.
    """
    path = os.environ.get("PACKRUN_METRICS")
    if not path or os.environ.get("RANK", "0") != "0":
        return
    line = json.dumps({**(metrics or {}), **more}, default=_number)
    # In one write, so that lines from several threads or processes stay whole.
    with open(path, "ab", buffering=0) as file:
        file.write(f"{line}\n".encode())
