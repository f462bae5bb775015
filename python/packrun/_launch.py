"""`packrun run` and `packrun submit`."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from packrun import _command, _manifest
from packrun._command import Ending, Error, StrPath
from packrun._results import Run

if TYPE_CHECKING:
    from typing_extensions import Unpack

Manifest = StrPath | Mapping[str, Any]


class JobsFailed(Error):
    """The run has ended, but some job failed or was skipped. `run` has the results."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message, 1)
        self.run = run


class RunOptions(TypedDict, total=False):
    """The options of these names that `packrun run` and `packrun submit` both have."""

    device: str | None
    policy: str | None
    rerun: bool
    retry_failed: bool


def _launch(
    start: Sequence[str],
    manifest: Manifest,
    overrides: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    *,
    quiet: bool,
    last_words: Sequence[str] = (),
) -> Ending:
    if _manifest.IMPORTS_SCRIPT in os.environ:
        raise Error(
            "the jobs import this script for its classes, so it must start them only under "
            '`if __name__ == "__main__":`'
        )
    writer = _manifest.Writer()
    file = Path.cwd() / "<dict>"  # so that paths and modules are found from here

    def reword(text: str) -> str:
        """Names a place by its keys, since the user has not seen the lines."""
        return re.sub(
            re.escape(f"{file} (as submitted)") + r"(?::(\d+))?(?::\d+)?",
            lambda found: (writer.places[int(found[1]) - 1] if found[1] else "") or "manifest",
            text,
        )

    with tempfile.TemporaryDirectory(prefix="packrun-") as folder:
        variables = {}
        if isinstance(manifest, Mapping):
            output = options["output"] or manifest.get("output")
            name = Path(os.path.abspath(output)).name if output else "python"
            path = Path(folder, "manifest.frozen")
            path.write_bytes(_manifest.frozen(writer.text({"name": name, **manifest}), file))
        else:
            path = Path(manifest)
        words = [f"./{path}" if str(path).startswith("-") else str(path)]
        for key, value in (overrides or {}).items():
            words.append(f"{key}=" + writer.text(value, key).replace("\n", ""))
        for option, value in options.items():
            if value is not None and value is not False:
                flag = "--" + option.replace("_", "-")
                words.append(flag if value is True else f"{flag}={value}")
        if isinstance(manifest, Mapping) or writer.imports_script:
            variables["PYTHONPATH"] = _manifest.import_path()
        if writer.imports_script:
            variables[_manifest.IMPORTS_SCRIPT] = "1"
        command = [*start, *words, "--json", *last_words]
        return _command.follow(command, variables, reword, quiet=quiet)


def _run_of(ending: Ending, *, check: bool) -> Run:
    if ending.status in (0, 1) and ending.output:
        report = json.loads(ending.output)
        found = Run([report["directory"]], report.get("job_id"))
        if ending.status == 0 or not check:
            return found
        # From the summary on, which gives the causes.
        *_, summary = re.split(r"^(?=.*: \d+ done.*, in )", ending.said, flags=re.MULTILINE)
        raise JobsFailed(summary.strip(), found)
    raise Error(ending.said.strip() or f"packrun ended with status {ending.status}", ending.status)


def run(
    manifest: Manifest,
    output: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    launcher: Sequence[str] = (),
    check: bool = True,
    quiet: bool = False,
    **options: Unpack[RunOptions],
) -> Run:
    """Runs the jobs that have not finished, as `packrun run` does, and shows their progress.

    `manifest` is a file, or a dict whose paths start from the current directory. `overrides` sets
    dotted keys for every job, and `launcher` is such as `["mpirun", "-n", "4"]`.

    Raises Error if the manifest is refused or the run is cut short, and JobsFailed if a job fails,
    unless `check` is false.
    """
    start = [*map(str, launcher), _command.program(), "run"]
    return _run_of(
        _launch(start, manifest, overrides, {"output": output, **options}, quiet=quiet), check=check
    )


def submit(
    manifest: Manifest,
    output: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    array: int | None = None,
    sbatch: Sequence[str] = (),
    wait: bool = False,
    check: bool = True,
    quiet: bool = False,
    **options: Unpack[RunOptions],
) -> Run:
    """Queues the run in Slurm, as `packrun submit` does. `sbatch` are options for sbatch.

    The rest is as for `run`. Without `wait`, the Run has tables only once the job has started.
    """
    ending = _launch(
        [_command.program(), "submit"],
        manifest,
        overrides,
        {"output": output, "array": array, "wait": wait, **options},
        quiet=quiet,
        last_words=["--", *sbatch] if sbatch else [],
    )
    return _run_of(ending, check=check)
