"""A private daemon of NVIDIA's Multi-Process Service. It changes no setting of the card."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contenders import Failure, Unavailable

CONTROL = "nvidia-cuda-mps-control"
TIMEOUT_SECONDS = 20


def control(environment: dict[str, str], *arguments: str, command: str = "") -> str:
    # To a file, because the daemon would hold a pipe open.
    with tempfile.TemporaryFile("w+") as output:
        try:
            process = subprocess.run(
                [CONTROL, *arguments],
                input=f"{command}\n".encode(),
                env=os.environ | environment,
                stdout=output,
                stderr=output,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"{CONTROL} did not answer {command or arguments[0]}") from None
        output.seek(0)
        answer = output.read().strip()
    if process.returncode != 0:
        raise Failure(f"{CONTROL} refused {command or arguments[0]}: {answer}")
    return answer


@contextmanager
def private_mps() -> Iterator[dict[str, str]]:
    """Gives its clients' environment, and fails afterwards if it served none of them."""
    if not shutil.which(CONTROL):
        raise Unavailable(f"{CONTROL} is not installed")
    # Not under TMPDIR, as a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="mps-", dir="/tmp", ignore_cleanup_errors=True) as root:
        pipes, logs = Path(root, "pipes"), Path(root, "logs")
        pipes.mkdir()
        logs.mkdir()
        environment = {"CUDA_MPS_PIPE_DIRECTORY": str(pipes), "CUDA_MPS_LOG_DIRECTORY": str(logs)}
        control(environment, "-d")
        try:
            # The daemon has the one GPU that is visible here, and its clients know that as 0.
            yield environment | {"CUDA_VISIBLE_DEVICES": "0"}
            # A client that cannot reach the daemon runs without it, and says nothing.
            servers = control(environment, command="get_server_list").split()
            if not any(word.isdigit() for word in servers):
                log = " ".join(path.read_text().strip()[-200:] for path in logs.glob("*.log"))
                raise Failure(f"no MPS server ran. {log}")
        finally:
            control(environment, command="quit")
