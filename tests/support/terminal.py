"""Runs a program on a pseudo-terminal."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

from harness import TIME_LIMIT_SECONDS


def on_terminal(command, *, cwd, env, columns=80, typed=""):
    """All that it shows there until it ends."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    env = {key: value for key, value in env.items() if key != "COLUMNS"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    # A shell edits lines only on its controlling terminal.
    command = ["setsid", "--ctty", *map(str, command)]
    shown = b""
    with subprocess.Popen(command, cwd=cwd, env=env, **streams) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        try:
            while select.select([ours], [], [], TIME_LIMIT_SECONDS)[0]:
                shown += os.read(ours, 65536)
            process.kill()
        except OSError:
            pass  # the terminal's other end is closed
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode().replace("\r\n", "\n")
