"""Gives orders to one real worker, in place of the scheduler."""

import json
import subprocess

LAST_WORDS = ("ended", "stopped", "attempt_failed", "probe_ended")


class Worker:
    """`mode` is `cpu`, or on a GPU `lanes` or `eager`. Jobs are known by their place in `jobs`."""

    def __init__(self, packrun, jobs, mode=None):
        build = packrun.build_dir
        self.directory = packrun.folder / "driven"
        self.directory.mkdir(exist_ok=True)
        self.process = subprocess.Popen(
            [
                build / "tests" / "support" / "worker_console" / "worker-console",
                packrun.manifest(jobs),
                self.directory,
                mode or ("cpu" if packrun.device == "cpu" else "lanes"),
            ],
            env={
                "PACKRUN_WORKER": str(build / "bin" / "packrun-worker"),
                **packrun.env,
                "PACKRUN_PLUGIN_PATH": f"{build}/tests/support/plugins:{build}/lib/packrun",
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        greeting = self.receive()
        self.jobs = greeting["jobs"]
        self.gpu = greeting.get("gpu")
        assert len(self.jobs) == len(jobs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def send(self, order, index, **fields):
        print(json.dumps({"type": order, "index": index} | fields), file=self.process.stdin)
        self.process.stdin.flush()

    def receive(self):
        line = self.process.stdout.readline()
        assert line, "the worker has died"
        return json.loads(line)

    def attempt(self, index, stop_at=None, keeps_state=True, **fields):
        """Runs a job until it ends, or is stopped once `stop_at` steps are done."""
        self.send("start", index, **fields)
        messages = []
        while not messages or messages[-1]["type"] not in LAST_WORDS:
            message = self.receive()
            if stop_at is not None and message.get("steps_done", -1) >= stop_at:
                self.send("stop", index, keeps_state=keeps_state)
                stop_at = None
            if message["index"] == index:
                messages.append(message)
        return messages

    def file(self, folder, index):
        return self.directory / folder / f"{self.jobs[index]['id']}.safetensors"

    @property
    def log(self):
        """Whole once the worker is closed."""
        path = self.directory / "worker.log"
        return path.read_text() if path.exists() else ""


def of_type(messages, wanted):
    return [message for message in messages if message["type"] == wanted]


def history_of(messages):
    return [message["point"] for message in of_type(messages, "reached")]
