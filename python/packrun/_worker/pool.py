"""Processes that read a data set, so that its code neither holds the GIL nor draws for a job."""

import contextlib
import gc
import os
import pickle
import signal
import socket
import threading
import warnings
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch

from packrun._worker.errors import report
from packrun._worker.objects import SettingError
from packrun._worker.tensors import dumps

# A child closes them, so that each process ends when the worker closes its own.
_ends: "weakref.WeakSet[Any]" = weakref.WeakSet()


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _serve(connection: Connection, targets: dict[str, Any]) -> NoReturn:
    # The mode that keeps tensors on the host makes transforms several times slower, so it waits
    # until something has failed without it. A call sets its own seeds, and can be repeated.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    unused_modes = [torch.overrides._pop_mode()]

    def call(name: str, method: str, arguments: Any) -> Any:
        try:
            return getattr(targets[name], method)(*arguments)
        except (AssertionError, RuntimeError):
            if not unused_modes:
                raise
        torch.overrides._push_mode(unused_modes.pop())
        return call(name, method, arguments)

    with contextlib.suppress(EOFError, OSError):
        while True:
            question = pickle.loads(connection.recv_bytes())
            try:
                answer = dumps((None, call(*question)))
            except BaseException as error:
                message = error.message if isinstance(error, SettingError) else report(error)
                answer = dumps((message, None))
            connection.send_bytes(answer)
    os._exit(0)


def _fork_on_request(control: socket.socket, targets: dict[str, Any]) -> NoReturn:
    """Has one thread, so its children never inherit a lock that is held."""
    try:
        gc.freeze()  # garbage may hold tensors of a GPU, which a child cannot free
        for end in list(_ends):
            end.close()
        torch.set_num_threads(1)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if os.fork() == 0:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _serve(Connection(descriptors[0]), targets)
            os.close(descriptors[0])
    finally:
        os._exit(0)


class Process:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        _ends.add(connection)

    def call(self, split: str, method: str, *arguments: Any) -> Any:
        try:
            self.connection.send_bytes(pickle.dumps((split, method, arguments)))
            error, result = pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            self.connection.close()
            error = f"a process crashed or exited while it read `{split}`"
        if error is not None:
            raise SettingError(f"dataset.{split}", error)
        return result


class Pool:
    """Has up to a process for each core, each with `targets` as they are now. For any thread."""

    def __init__(self, targets: dict[str, Any]) -> None:
        self._control, theirs = socket.socketpair()
        _ends.add(self._control)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of threads
            self._parent_of_all = os.fork()
        if self._parent_of_all == 0:
            _fork_on_request(theirs, targets)
        theirs.close()
        self._idle: list[Process] = []
        self._room = threading.Semaphore(cores())

    def start(self) -> Process:
        """One for the caller alone, which ends with its connection."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        return Process(Connection(ours.detach()))

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Process]:
        with self._room:
            try:
                process = self._idle.pop()
            except IndexError:
                process = self.start()
            try:
                yield process
            finally:
                if not process.connection.closed:
                    self._idle.append(process)

    def close(self) -> None:
        for process in self._idle:
            process.connection.close()
        self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        os.waitpid(self._parent_of_all, 0)
